description: fabtests' lone programs.
convention: fabtests

defaults:
  kind: unit
  marks: [catalogue, pr_ci, py_default]

tests:
  - name: getinfo
    command: fi_getinfo_test -s {{ good_address if oob else server_address if runner == 'sh' else server_host }} {{good_address}}
    marks: [unit, sh, py_shm]

  - name: av
    command: fi_av_test -g {{good_address}} -n 1 -s {{ good_address if oob else server_host }}
    marks: [unit]

  - name: dom
    command: fi_dom_test -n 2
    marks: [unit, sh, py_efa, py_shm, py_sm2]

  - {name: eq, command: fi_eq_test, idle: true, marks: [unit, sh, py_efa, py_shm, py_sm2]}
  - {name: cq, command: fi_cq_test, marks: [unit, sh, py_shm, py_sm2]}
  - {name: mr, command: fi_mr_test, marks: [unit, sh, py_efa, py_shm, py_sm2]}
  - {name: cntr, command: fi_cntr_test, marks: [unit, sh, py_efa, py_shm, py_sm2]}

  - name: sighandler
    command: sighandler_test
    idle: true
    marks: [regression, sh, py_efa, py_shm, py_sm2]
    rules: {if: runner != 'sh', marks: unit}

  # A host name that does not resolve.
  - {name: dgram_g00n13s, command: fi_dgram g00n13s, negative: true, marks: [unit, negative, sh]}
  - {name: rdm_g00n13s, command: fi_rdm g00n13s, negative: true, marks: [unit, negative, sh]}
  - {name: msg_g00n13s, command: fi_msg g00n13s, negative: true, marks: [unit, negative, sh]}
