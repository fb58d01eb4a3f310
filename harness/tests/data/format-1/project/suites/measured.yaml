defaults: {marks: pinned}
tests:
  - name: planted
    kind: straggler
    ranks: 3
    resources: {cpu: 0.01}
    command: [sh, -c, 'yes "step took $((10 + $RANK / 2 * 5)) ms" | head -n 50']
    sample_pattern: (?<section>step) took (?<ms>\d+) ms
    sections: {step: cpu}
    warmup_samples: 2
    min_samples: 10
    report_interval: 1h
    max_time: 1h
    scores: [relative, individual]
    print_ranks: 1
    threshold: 0.9
    individual_threshold: 0.7
    floor: {step: 1s}
    stop_if_detected: false
    expect_flagged: [2]
    expect_report: rank 2
  - name: slow_rank
    kind: straggler
    ranks: 3
    resources: {cpu: 0.01}
    command: [sh, -c, 'yes "step took $((10 + $RANK / 2 * 5)) ms" | head -n 50']
    sample_pattern: step took (?<ms>\d+) ms
  - name: study
    kind: benchmark
    shape: unit
    variants: {algorithm: [ring, tree]}
    launches: 2
    warmup_launches: 1
    stability: {cv: 2%, max_size: 1M}
    command: [sh, -c, 'printf "8 B: %s us\n" 10 12 11 > {{tmp}}/out; echo "1024 B: {{ 20 if algorithm == "ring" else 30 }} us" >> {{tmp}}/out']
    output_file: "{{tmp}}/out"
    parser: '(?<size>\d+) B: (?<us>\d+) us'
    tolerance: 10%
    limits:
      - {size: 8, at_most: 1ms}
      - {min_size: 1K, max_size: 1M, variant: {algorithm: ring}, at_least: 1 MB/s}
  - name: cost
    kind: benchmark
    variants: {tracing: [false, true]}
    launches: 2
    overhead: true
    max_overhead: 50%
    stability: false
    parser: nccl
    limits: {placement: in_place, at_most: 1s}
    shape: unit
    command:
      - printf
      - '%s\n'
      - "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong"
      - 8 2 float sum -1 {{ 11 if tracing else 10 }} 0.1 0.2 0 9 0.1 0.3 0
      - "# Out of bounds values : 0 OK"
  - name: hosts
    kind: sweep
    over: hosts
    threshold: 0.5
    command: [sh, -c, 'echo took ${SLOW:-10} us']
    parser: took (?<us>\d+) us
