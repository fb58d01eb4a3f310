defaults: {marks: pinned}
tests:
  - name: counted
    kind: ranks
    ranks: {count: 4}
    resources: {cpu: 0.01}
    launcher: builtin
    launcher_args: []
    start_timeout: 90
    health_timeout: 90
    replica_group_size: 2
    command: [sh, -c, 'echo "@fabrun {\"counter\": \"n\"}"; echo {{local_rank}} {{local_world_size}} {{node_rank}}']
    counters:
      n: {total: "{{world_size}}", per_group: 2, per_rank: 1, per_process: 1}
  - name: replaced
    ranks: {per_host: 2}
    replica_group_size: 1
    max_restarts: 1
    command: [sh, -c, 'echo up; test $RANK.$RESTART_COUNT != 1. || exec sleep 600']
    faults: {action: kill, ranks: [1], on_output: up, after: 1ms}
  - name: survives
    ranks: 2
    command: fabrun worker --steps 0 --delay 5ms
    faults:
      - {action: delay, duration: 1ms, ranks: 0, on_output: has joined}
      - {action: kill, random: 1, seed: 3, on_output: has joined, after: 500ms}
    expect: no_deadlock
  - {name: per_device, ranks: {per_device: neuron}, command: "true"}
