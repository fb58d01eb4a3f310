description: The efa provider's latency and bandwidth tests, with the data checked.
convention: fabtests

anchors:
  - &lengths [short, standard]
  - &fabrics [efa, efa-direct]
  - &completions [queue, counter]
  - &operations [read, writedata, write]
  - &two_way {list: two_way_memory}
  - &every_way {list: every_memory_direction}
  - &perf {list: "efa_perf_sizes{{ '_pr_ci' if 'pr_ci' in selected_by }}"}
  - &perf_efa {list: "perf_sizes{{ '_pr_ci' if 'pr_ci' in selected_by }}"}
  - &manual_progress --data-progress manual --control-progress unified
  - &one_semantic {completion_semantic: transmit_complete}
  - &small_queues
    - {if: tx_size, env: {FI_EFA_TX_SIZE: "{{tx_size}}"}}
    - {if: rx_size, env: {FI_EFA_RX_SIZE: "{{rx_size}}"}}
  - &blocking_waits
    - requires: {expr: server.completion_vectors > 1 and client.completion_vectors > 1, reason: the device cannot interrupt}
    - if: fabric == 'efa' and wait == 'fd'
      env: {FI_EFA_ENABLE_SHM_TRANSFER: 0}
      requires: {expr: server.host != client.host, reason: shm has no descriptor to wait on}

defaults:
  kind: client_server
  marks: [catalogue, py_efa]
  params:
    iteration_type: 5
    completion_semantic: [transmit_complete, delivery_complete]
    memory_type: host_to_host
    fabric: efa
  with: {datacheck_type: with_datacheck, needs_rma: false}
  when:
    - provider == 'efa'
    # A read completes in one way only. Reads and writes go in both directions.
    - not needs_rma or operation != 'read' or completion_semantic == 'delivery_complete'
    - not needs_rma or operation == 'writedata' or memory_type == 'host_to_host' or memory_type is not endingwith('_to_host')
  rules:
    - {if: memory_type == 'host_to_host', env: {FI_HMEM: system}}
    - {if: "'cuda' in memory_type", timeout_at_least: 1000}
    - {if: needs_rma and 'cuda' not in memory_type, timeout_at_least: 540}
    - if: needs_rma and completion_semantic == 'transmit_complete' and not one_semantic
      requires:
        {check: fi_efa_rdma_checker -o write, fails: true, if_installed: true, reason: RDMA writes always complete on delivery}
  vars: {one_semantic: false, operation: send}

tests:
  - name: rdm_pingpong
    command: fi_rdm_pingpong
    args: *manual_progress
    params: {iteration_type: *lengths, completion_type: *completions, memory_type: *two_way, "fabric,message_size": *perf}
    marks: pr_ci

  - name: rdm_pingpong_range
    command: fi_rdm_pingpong
    params: {memory_type: *two_way, "fabric,message_size": {list: efa_range_sizes}}
    marks: functional

  - name: rdm_pingpong_no_inject_range
    command: fi_rdm_pingpong -j 0
    params: {"fabric,message_size": {list: efa_inject_sizes}}
    marks: functional

  - name: rdm_pingpong_sread
    command: fi_rdm_pingpong -c {{wait}}
    params: {wait: [sread, fd], memory_type: *two_way, "fabric,message_size": *perf}
    marks: functional
    rules: *blocking_waits

  # The default window of 64 would register more pages than a host allows.
  - {name: rdm_pingpong_1G, command: fi_rdm_pingpong -W 1 -S 1073741824, with: {iteration_type: 2}, marks: [functional, serial]}

  - name: rdm_pingpong_no_mr_local
    command: fi_rdm_pingpong -M mr_local
    args: *manual_progress
    params:
      <<: &unregistered {iteration_type: *lengths, cached: [true, false], memory_type: *two_way, message_size: *perf_efa}
      completion_type: *completions
    marks: pr_ci
    rules: &mr_cache {if: not cached, env: {FI_EFA_MR_CACHE_ENABLE: 0}}

  - name: rma_pingpong_no_mr_local
    command: fi_rma_pingpong -o writedata -M mr_local
    args: *manual_progress
    params: *unregistered
    marks: pr_ci
    rules: *mr_cache

  - name: mr_exhaustion_rdm_pingpong
    command: fi_efa_exhaust_mr_reg_rdm_pingpong -S all
    requires: fi_efa_exhaust_mr_reg_rdm_pingpong
    timeout: 1000
    marks: [functional, serial, run_last]

  - name: rdm_tagged_pingpong
    command: fi_rdm_tagged_pingpong
    args: *manual_progress
    params: {iteration_type: *lengths, completion_type: *completions, memory_type: *two_way, message_size: *perf_efa}
    marks: pr_ci

  - name: rdm_tagged_pingpong_range
    command: fi_rdm_tagged_pingpong
    params: {memory_type: *two_way, message_size: {list: range_sizes}}
    marks: functional

  - name: rdm_tagged_pingpong_truncate_error
    description: The server's message is one byte too long for the client, which must see FI_ETRUNC.
    command: fi_rdm_tagged_pingpong
    server: {args: --timeout 1 -S 2000001, allow_failure: true}
    client: {args: --expect-error 265 -S 2000000}
    with: {needs_two_hosts: true}
    timeout: 15
    marks: functional

  - name: rdm_tagged_bw
    command: fi_rdm_tagged_bw -S all
    args: *manual_progress
    params: {iteration_type: *lengths, completion_type: *completions, memory_type: *every_way}

  - &tagged_range
    name: rdm_tagged_bw_range
    command: fi_rdm_tagged_bw
    params: {memory_type: *every_way, message_size: {list: range_sizes}}
    marks: functional

  - {<<: *tagged_range, name: rdm_tagged_bw_use_fi_more, args: "-w 0 --use-fi-more --sync-comp {{completion_semantic}}"}
  - {<<: *tagged_range, name: rdm_tagged_bw_no_inject_range, args: -j 0, params: {message_size: {list: inject_sizes}}}

  # The window of 128 is larger than the queues.
  - name: rdm_tagged_bw_small_tx_rx
    command: fi_rdm_tagged_bw -W 128 -S all
    params: {"tx_size,rx_size": [[64, 0], [0, 64], [64, 64], [43, 51]], completion_type: *completions, memory_type: *every_way}
    marks: functional
    rules: *small_queues

  - name: rdm_tagged_bw_small_recv_window
    command: fi_rdm_tagged_bw -W 128 -S all
    params: {completion_type: *completions, memory_type: *every_way}
    env: {FI_EFA_RECVWIN_SIZE: 1}
    marks: functional

  - name: unexpected_msg
    command: fi_unexpected_msg -e rdm -M {{count}}
    params: {message_size: [1, 512, 9000, 1048576], count: [1, 1024, 2048], memory_type: *every_way}
    when: message_size * 2 * count < 2 ** 32   # the most that one region can hold
    vars: {always_oob: true}
    timeout: 1800
    marks: [functional, pr_ci]
    rules:
      if: count > 1024 and (message_size > 4096 or memory_type != 'host_to_host' or completion_semantic == 'delivery_complete')
      requires: {expr: server.host != client.host, reason: shm holds only 1024 such unexpected messages}

  - name: implicit_av
    command: fi_efa_implicit_av_test -L -c 5 -S {{size}} {{ '-X' if path == 'unexpected' }} -S all
    params: {table: [full, limited], path: [expected, unexpected], size: [1, 1024, 8192, 24756]}
    with: *one_semantic
    requires: fi_efa_implicit_av_test
    marks: [functional, serial]
    rules:
      - {if: path == 'unexpected', requires: {expr: server.host != client.host, reason: shm needs posted receives}}
      - {if: table == 'limited', env: {FI_EFA_IMPLICIT_AV_SIZE: 3}, timeout: 30}
      - {if: table == 'limited' and path == 'unexpected', timeout: 15}
      - {if: table == 'full' or path == 'expected', marks: pr_ci}

  - name: rma_bw
    command: fi_rma_bw -e rdm -o {{operation}} {{ '--no-rx-cq-data' if cq_data == 'no_rx_cq_data' }}
    args: *manual_progress
    params:
      {operation: *operations, cq_data: [rx_cq_data, no_rx_cq_data], iteration_type: *lengths, memory_type: *every_way,
       "fabric,message_size": *perf}
    when: cq_data == 'rx_cq_data' or (operation == 'writedata' and fabric == 'efa-direct')
    with: &rma {needs_rma: true}
    marks: pr_ci

  - name: rma_bw_small_tx_rx
    command: fi_rma_bw -e rdm -W 128 -o {{operation}}
    args: *manual_progress
    params: {operation: *operations, "tx_size,rx_size": [[64, 0], [0, 64], [64, 64]], memory_type: *every_way, "fabric,message_size": *perf}
    with: *rma
    marks: unlisted
    rules: *small_queues

  - name: rma_bw_range
    command: fi_rma_bw -e rdm -o {{operation}}
    params: {operation: *operations, completion_type: *completions, memory_type: *every_way, "fabric,message_size": {list: efa_range_sizes}}
    when: completion_type == 'queue' or operation != 'writedata'   # a counter cannot see the remote data
    with: *rma
    marks: functional
    rules: {timeout_at_least: 1080}

  - name: rma_bw_range_no_inject
    command: fi_rma_bw -e rdm -j 0 -o {{operation}}
    params: {operation: *operations, message_size: {list: inject_sizes}}
    with: *rma
    marks: functional

  - name: rma_bw_sread
    command: fi_rma_bw -e rdm -c {{wait}} -o {{operation}}
    params: {operation: *operations, wait: [sread, fd], memory_type: *every_way, "fabric,message_size": *perf}
    with: *rma
    timeout: 1080
    marks: functional
    rules: *blocking_waits

  # Fewer iterations than a batch of 16, more than that, and more than the window of 64.
  - name: rma_bw_use_fi_more
    command: fi_rma_bw -e rdm -w 0 -j 0 --use-fi-more --sync-comp {{completion_semantic}} -o {{operation}}
    params: {operation: [writedata, write], iteration_type: [5, 48, 128], "fabric,message_size": {list: efa_inject_sizes}}
    with: *rma
    marks: functional

  - name: rma_bw_1G
    command: fi_rma_bw -e rdm -W 1 -w 0 -o {{operation}} -S 1073741824
    params: {operation: *operations, fabric: *fabrics}
    with: {<<: *rma, iteration_type: 1, datacheck_type: wout_datacheck}
    marks: [functional, serial]

  - name: rma_bw_large
    command: fi_rma_bw -e rdm -W 1 -o {{operation}} -S 67108864
    params: {operation: *operations, fabric: *fabrics}
    with: {<<: *rma, iteration_type: 2}
    marks: [functional, serial]

  - &posting
    name: efa_rma_bw_high_pps
    command: fi_efa_rma_bw -e rdm -o {{operation}} -S all
    args: --high-pps
    params: {operation: [write, writedata], memory_type: [host_to_host, cuda_to_cuda], fabric: *fabrics}
    with: {<<: [*rma, *one_semantic]}
    vars: {one_semantic: true}
    env: {FI_EFA_ENABLE_SHM_TRANSFER: 0}
    marks: [functional, pr_ci]

  - {<<: *posting, name: efa_rma_bw_batch, args: --post-list 16}

  - name: rma_pingpong
    command: fi_rma_pingpong -e rdm -o {{operation}}
    args: *manual_progress
    params: {operation: [writedata, read], iteration_type: *lengths, memory_type: *two_way, "fabric,message_size": *perf}
    with: *rma
    marks: pr_ci

  - &pingpong_range
    name: rma_pingpong_range
    command: fi_rma_pingpong -e rdm -o {{operation}}
    params: {memory_type: *two_way, "fabric,message_size": {list: efa_rma_pingpong_sizes}}
    with: {<<: *rma, operation: writedata}
    marks: functional

  - {<<: *pingpong_range, name: rma_pingpong_range_no_inject, args: -j 0, when: fabric == 'efa'}

  - name: rma_pingpong_wide_wqe
    command: fi_rma_pingpong -e rdm -E -o {{operation}} -j 64 -S 64 -S all
    params: {direct_path: [0, 1]}
    with: {<<: *rma, operation: writedata, fabric: efa-direct, completion_semantic: delivery_complete}
    vars: {always_oob: true}
    env: {FI_EFA_USE_DATA_PATH_DIRECT: "{{direct_path}}"}
    marks: functional
