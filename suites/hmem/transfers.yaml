description: fabtests' transfer programs over every memory direction, with the data checked.
convention: fabtests

defaults:
  kind: client_server
  marks: hmem
  params:
    memory_type: {list: every_memory_direction}
  with: {iteration_type: 5, datacheck_type: with_datacheck}

tests:
  - {name: pingpong, command: fi_rdm_pingpong}
  - {name: tagged_pingpong, command: fi_rdm_tagged_pingpong}
  - {name: bandwidth, command: fi_rdm_tagged_bw}
  - name: rma_bandwidth
    command: fi_rma_bw -e rdm -o {{operation}}
    params: {operation: [write, read, writedata]}
  - {name: rma_pingpong, command: fi_rma_pingpong -e rdm -o writedata}
