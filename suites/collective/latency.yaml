description: The small-message study on programs that run anywhere.

vars:
  cycles: 20

defaults:
  kind: benchmark
  marks: benchmark
  timeout: 5m

tests:
  - name: fi_pingpong
    variants:
      endpoint: [msg, rdm]
      mode: [msg, tagged]
    when: endpoint == 'rdm' or mode == 'msg'
    command: fi_pingpong -p {{provider}} -e {{endpoint}} -m {{mode}} -I 100
    server: {args: "-B {{port}}"}
    client: {args: "-P {{port}} {{server_address}}"}
    # One launch gives one sample of each size.
    launches: "{{cycles}}"
    abandoned_codes: [103, 104]
    remedy: install libfabric's utilities (Debian and Ubuntu have libfabric-bin), or pass --binpath

  - name: probe
    marks: probe
    variants:
      transport: [tcp, udp]
      mode: [pingpong, stream]
    args: --transport {{transport}} --mode {{mode}} --min-size 4 --max-size 64K --cycles {{cycles}}

  - name: counter_overhead
    description: What it costs the built-in worker to report a counter for each operation.
    params:
      "delay,steps": [[0ms, 2000], [1ms, 200], [10ms, 20]]
    variants:
      counting: [false, true]
    overhead: true
    ranks: 2
    command: fabrun worker --table --steps {{steps}} --delay {{delay}} {{ '--counters' if counting }}
