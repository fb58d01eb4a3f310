description: What runfabtests.py has for the sm2 provider alone.
convention: fabtests

defaults:
  kind: client_server
  when:
    - provider == 'sm2'
    # Host memory with a completion queue is in transfers.yaml.
    - memory_type != 'host_to_host' or completion_type == 'counter'
  marks: [catalogue, py_sm2, pr_ci]
  with: {datacheck_type: with_datacheck}
  params:
    iteration_type: [short, standard]
    completion_semantic: [transmit_complete, delivery_complete]
    completion_type: [queue, counter]
    memory_type: [host_to_host, host_to_cuda, cuda_to_host, cuda_to_cuda]

tests:
  - {name: rdm_pingpong, command: fi_rdm_pingpong}
  - {name: rdm_tagged_pingpong, command: fi_rdm_tagged_pingpong}
  - {name: rdm_tagged_bw, command: fi_rdm_tagged_bw}
