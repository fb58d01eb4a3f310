description: Looks for a slow host, link or rack with the built-in probe.

vars:
  rounds: auto
  interface: ""
  time: 500ms
  streams: 2

defaults:
  kind: sweep
  marks: [sweep, probe]
  rounds: "{{rounds}}"
  interface: "{{interface}}"
  timeout: 1m

tests:
  - name: bandwidth
    params:
      scope: [pairs, hosts]
    over: "{{scope}}"
    args: --mode fill --time {{time}} --streams {{streams}}

  - name: latency
    # Healthy paths differ by the switches on them.
    threshold: 0.33
    args: --min-size 8 --max-size 8 --iterations 200 --cycles 5
