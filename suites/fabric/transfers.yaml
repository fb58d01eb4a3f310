description: fabtests' latency and bandwidth programs, short and at full length.
convention: fabtests

anchors:
  - &lengths [short, standard]
  - &semantics [transmit_complete, delivery_complete]
  - &checks [wout_datacheck, with_datacheck]
  - &prefixes [wout_prefix, with_prefix]
  - &prefix_only_at_length {if: "prefix_type == 'wout_prefix' or iteration_type == 'standard'", marks: sh}

defaults:
  kind: client_server
  marks: [catalogue, pr_ci, py_default]
  params: {iteration_type: *lengths}

tests:
  - name: msg_pingpong
    command: fi_msg_pingpong
    params: {prefix_type: *prefixes, datacheck_type: *checks}
    rules: *prefix_only_at_length

  - {name: msg_bw, command: fi_msg_bw, params: {datacheck_type: *checks}, marks: sh}

  - name: rma_bw
    command: fi_rma_bw -e {{endpoint}} -o {{operation}}
    params: {endpoint: [msg, rdm], operation: [write, read, writedata], completion_semantic: *semantics}
    rules: {if: endpoint == 'rdm' or completion_semantic == 'transmit_complete', marks: sh}

  - name: rma_pingpong
    command: fi_rma_pingpong -e {{endpoint}} -o {{operation}}
    params: {endpoint: [msg, rdm], operation: [write, writedata], completion_semantic: *semantics}

  - {name: rdm_atomic, command: fi_rdm_atomic, params: {completion_semantic: *semantics}, marks: py_shm}
  - {name: rdm_cntr_pingpong, command: fi_rdm_cntr_pingpong, marks: sh}

  - name: multi_recv
    command: fi_multi_recv -e {{endpoint}}
    params: {endpoint: [rdm, msg]}
    vars: {always_oob: true}
    marks: [sh, py_shm]

  - name: rdm_pingpong
    command: fi_rdm_pingpong
    params: {prefix_type: *prefixes, datacheck_type: *checks, completion_semantic: *semantics}
    rules:
      - *prefix_only_at_length
      - {if: prefix_type == 'wout_prefix' and datacheck_type == 'with_datacheck', marks: py_sm2}

  - &tagged
    name: rdm_tagged_pingpong
    command: fi_rdm_tagged_pingpong
    params: {datacheck_type: *checks, completion_semantic: *semantics}
    marks: sh
    rules: {if: datacheck_type == 'with_datacheck', marks: py_sm2}

  - {<<: *tagged, name: rdm_tagged_bw, command: fi_rdm_tagged_bw}

  - name: rdm_bw_mt
    command: fi_rdm_bw_mt -n 4
    params: {datacheck_type: *checks, completion_semantic: *semantics}
    vars: {always_oob: true}
    skip_codes: [195, 218]   # it returns the negative errno

  - name: dgram_pingpong
    command: fi_dgram_pingpong
    params: {prefix_type: *prefixes}
    vars: {always_oob: true}
    rules: *prefix_only_at_length
