description: A server and two clients.
convention: fabtests_multinode

defaults:
  marks: [catalogue, multinode]
  skip_codes: [195, 218]   # while starting up, these programs return the negative errno

tests:
  - name: multinode
    command: fi_multinode -x {{operation}} -n 3
    params: {operation: [msg, rma]}
    marks: [py_default, sh]

  - {name: multinode_coll, command: fi_multinode_coll, marks: py_default}
  - {name: multinode_coll_of_3, command: fi_multinode_coll -n 3, marks: sh}
