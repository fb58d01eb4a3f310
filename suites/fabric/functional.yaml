description: fabtests' checks of behaviour between a server and a client.
convention: fabtests

defaults:
  kind: client_server
  # They send a few messages, and spend their time on their buffers.
  busy: false
  marks: [catalogue, pr_ci, py_default, functional]

tests:
  - name: av_xfer
    command: fi_av_xfer -e {{endpoint}}
    params: {endpoint: [rdm, dgram]}
    vars: {always_oob: true}
    marks: sh
    rules: {if: endpoint == 'rdm', marks: [py_shm, py_sm2]}

  - {name: cm_data, command: fi_cm_data, ports: 2710, marks: sh}

  - name: cq_data
    command: fi_cq_data -e {{endpoint}} -o {{operation}}
    params: {operation: [senddata, writedata], endpoint: [msg, rdm, dgram]}
    marks: sh

  - {name: dgram, command: fi_dgram, marks: sh}
  - {name: msg, command: fi_msg, marks: sh}
  - {name: msg_epoll, command: fi_msg_epoll, marks: sh}
  - {name: msg_sockets, command: fi_msg_sockets, marks: sh}

  - name: rdm
    command: fi_rdm
    params: {completion_semantic: &semantics [transmit_complete, delivery_complete]}
    marks: [sh, py_shm, py_sm2]

  - {name: rdm_rma_event, command: fi_rdm_rma_event, marks: sh}
  - {name: rdm_rma_trigger, command: fi_rdm_rma_trigger, vars: {always_oob: true}, marks: sh}

  - name: rdm_tagged_peek
    command: fi_rdm_tagged_peek
    vars: {always_oob: true}
    marks: [sh, py_shm]
    rules: {if: provider == 'shm' and runner != 'sh', timeout: 1800}

  - {name: scalable_ep, command: fi_scalable_ep, marks: sh}
  - {name: rdm_shared_av, command: fi_rdm_shared_av, marks: sh}

  - name: multi_mr
    command: fi_multi_mr -e {{endpoint}}
    params: {endpoint: [msg, rdm]}

  - {name: recv_cancel, command: fi_recv_cancel -e rdm -V, marks: [sh, py_efa]}

  - name: unexpected_msg
    command: fi_unexpected_msg -e {{endpoint}} -I 10
    params: {endpoint: [msg, rdm]}
    vars: {always_oob: true}

  - name: inject_test
    command: fi_inject_test {{ '-N' if call == 'sendmsg' }} -A {{flag}}
    params: {flag: [inject, inj_complete], call: [sendmsg, post_tx]}

  - name: rdm_bw_functional
    command: fi_flood -e rdm -v -T 1
    params: {completion_semantic: *semantics}
    marks: [sh, py_shm, py_sm2]
