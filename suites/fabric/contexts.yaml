description: Shared contexts. runfabtests.py has these in no test set.
convention: fabtests

tests:
  - name: shared_ctx
    kind: client_server
    command: fi_shared_ctx
    params:
      endpoint: [default, msg, rdm, dgram]
      unshared: [default, no_tx, no_rx]
    marks: [catalogue, unlisted]
    rules:
      - {if: endpoint != 'default', args: "-e {{endpoint}}"}
      - {if: unshared == 'no_tx', args: --no-tx-shared-ctx}
      - {if: unshared == 'no_rx', args: --no-rx-shared-ctx}
      - {if: endpoint != 'dgram', marks: [py_default, py_efa]}
      - {if: endpoint != 'rdm', marks: sh}
      - {if: runner == 'sh', marks: functional}
