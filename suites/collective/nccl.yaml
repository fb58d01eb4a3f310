description: nccl-tests' all_reduce_perf.

vars:
  gpus: 4
  cycles: 20

defaults:
  marks: [nccl, cuda_memory]
  parser: nccl
  env: {NCCL_DEBUG: WARN}
  requires:
    - {expr: host.cuda > 0, reason: no cuda device}
    - all_reduce_perf
  remedy: build nccl-tests, then add its build directory to PATH or pass --binpath
  timeout: 30m

tests:
  - name: small_messages
    description: Latency and its stability under each algorithm and protocol.
    kind: benchmark
    marks: benchmark
    variants:
      algorithm: [Ring, Tree]
      protocol: [LL, LL128, Simple]
    fixtures: nccl_usage
    requires: {expr: host.cuda >= gpus}
    command: >
      all_reduce_perf -b 4 -e 64K -f 2 -g {{gpus}} -w 5 -n 20
      {{ '-N' if '-N,' in nccl_usage.output }} {{ cycles if '-N,' in nccl_usage.output }}
      -c 1 -z 0 -C 0 -a 3 -d float -o sum
      {{ '-I' if '-I,' in nccl_usage.output }} {{ 0 if '-I,' in nccl_usage.output }}
      {{ '-u' if '-u,' in nccl_usage.output }} {{ 0 if '-u,' in nccl_usage.output }}
    env:
      NCCL_ALGO: "{{algorithm}}"
      NCCL_PROTO: "{{protocol}}"
      NCCL_MIN_NCHANNELS: 12
      NCCL_MAX_NCHANNELS: 12

  - name: sweep
    description: Needs nccl-tests built with MPI.
    kind: sweep
    marks: sweep
    params:
      scope: [hosts, pairs]
    over: "{{scope}}"
    ranks: {per_device: cuda}
    launcher: mpirun
    command: all_reduce_perf -b 256M -e 256M -g 1 -w 5 -n 20 -c 1
