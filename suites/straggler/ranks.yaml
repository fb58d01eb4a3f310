description: Looks for slow ranks with the built-in workload.

defaults:
  kind: straggler
  marks: straggler
  timeout: 3m

tests:
  # These two run on shared machines, whose cores can differ by far more than the usual threshold.
  - name: healthy
    marks: smoke
    ranks: 2
    threshold: 0.4

  - name: planted
    description: The detector's own check.
    marks: smoke
    ranks: 2
    args: --slow-rank 1 --slowdown 6
    threshold: 0.4
    expect_flagged: 1

  - name: one_gpu
    marks: [smoke, cuda_memory]
    ranks: 1
    memory: cuda
    args: --steps 0
    max_time: 3s
    report_interval: 1s
    expect_report: [GPU relative performance, GPU individual performance]

  - &minute
    name: every_host
    args: --steps 0
    max_time: 1m

  - {<<: *minute, name: every_gpu, marks: cuda_memory, ranks: {per_device: cuda}}
