description: Groups of the built-in worker, which does a real all-reduce over TCP and checks the result.

defaults:
  kind: ranks
  marks: ranks
  command: fabrun worker
  timeout: 3m

tests:
  - name: verified
    params:
      launcher: [builtin, mpirun, torchrun, srun]
    ranks: 10
    args: --steps 20 --counters
    expect_output: ^verified 20 all-reduces among 10 ranks
    counters:
      all_reduces: {per_rank: 20, total: 200}
    rules:
      - {if: launcher == 'builtin', marks: smoke}
      - {if: launcher == 'srun', requires: {check: sinfo --version, reason: Slurm is not set up here}}

  - name: three_killed
    marks: smoke
    ranks: 10
    args: --steps 0 --delay 5ms
    faults: {action: kill, random: 3, seed: 1, on_output: has joined}
    expect: no_deadlock

  - name: replica_group_replaced
    marks: smoke
    ranks: 6
    replica_group_size: 2
    max_restarts: 1
    args: --steps 20 --stall-rank 3
    faults: {action: kill, ranks: 3, on_output: has joined}
    expect_output: ^verified 20 all-reduces among 2 ranks
