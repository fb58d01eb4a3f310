description: Looks for a slow host or link with the built-in probe.

tests:
  - name: bandwidth
    kind: sweep
    marks: [sweep, probe]
    params:
      scope: [pairs, hosts]
    over: "{{scope}}"
    args: --min-size 1M --max-size 1M --iterations 5 --cycles 3
    timeout: 2m
