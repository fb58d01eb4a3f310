description: What runfabtests.py has for the shm provider alone.
convention: fabtests

anchors:
  - &lengths [short, standard]
  - &perf_sizes {list: "perf_sizes{{ '_pr_ci' if 'pr_ci' in selected_by }}"}
  - &operations [read, writedata, write]
  - &manual_progress --data-progress manual --control-progress unified
  # A read completes in one way only, and reads and writes go in both directions.
  - &rma_differs
    - operation != 'read' or completion_semantic == 'delivery_complete'
    - operation == 'writedata' or memory_type != 'cuda_to_host'

defaults:
  kind: client_server
  when: provider == 'shm'
  marks: [catalogue, py_shm]
  with: {datacheck_type: with_datacheck}
  params:
    completion_semantic: [transmit_complete, delivery_complete]
    memory_type: [host_to_host, host_to_cuda, cuda_to_cuda, cuda_to_host]

tests:
  - &transfer
    name: rdm_pingpong
    command: fi_rdm_pingpong
    args: *manual_progress
    params: {iteration_type: *lengths, completion_type: [queue, counter]}
    marks: pr_ci

  - {<<: *transfer, name: rdm_tagged_pingpong, command: fi_rdm_tagged_pingpong}
  - {<<: *transfer, name: rdm_tagged_bw, command: fi_rdm_tagged_bw, marks: []}

  - name: rma_bw
    command: fi_rma_bw -e rdm -o {{operation}}
    args: *manual_progress
    params: {operation: *operations, iteration_type: *lengths, message_size: *perf_sizes}
    when: *rma_differs
    timeout_at_least: 540
    marks: pr_ci

  - name: rma_bw_range
    command: fi_rma_bw -e rdm -o {{operation}}
    params: {operation: *operations, message_size: {list: range_sizes}}
    with: {iteration_type: 5}
    when: *rma_differs
    timeout_at_least: 540
    marks: functional

  - name: rma_pingpong
    command: fi_rma_pingpong -e rdm -o writedata
    args: *manual_progress
    params: {iteration_type: *lengths, message_size: *perf_sizes}
    marks: pr_ci

  - name: rma_pingpong_range
    command: fi_rma_pingpong -e rdm -o writedata
    params: {message_size: {list: rma_pingpong_sizes}}
    with: {iteration_type: 5}
    marks: functional

  - name: unexpected_msg
    command: fi_unexpected_msg -e rdm -M {{count}}
    params: {message_size: [1, 512, 9000], count: [1, 1024, 2048]}
    with: {iteration_type: 5}
    # Only injected messages can be unexpected beyond the receive queue's 1024 entries.
    when: >
      count <= 1024
      or (message_size <= 4096 and memory_type == 'host_to_host' and completion_semantic == 'transmit_complete')
    vars: {always_oob: true}
    timeout: 1800
    marks: [functional, pr_ci]
