description: RDMA bandwidth and latency between two hosts, on each host's first device.

defaults:
  kind: benchmark
  marks: [benchmark, perftest]
  parser: perftest
  requires: {check: "sh -c 'ls /sys/class/infiniband/*/ports'", reason: no RDMA device}
  server: {args: "--port {{port}}"}
  client: {args: "--port {{port}} {{server_address}}"}
  remedy: install perftest, or pass --binpath
  timeout: 10m

tests:
  - name: bandwidth
    params:
      operation: [write, read, send]
    command: ib_{{operation}}_bw --all --CPU-freq --report_gbits

  - name: latency
    params:
      operation: [write, read, send]
    command: ib_{{operation}}_lat --all --CPU-freq
