description: The OSU micro-benchmarks, under mpirun.

defaults:
  kind: benchmark
  marks: [benchmark, osu]
  parser: osu
  launcher: mpirun
  remedy: build the OSU micro-benchmarks, then add their directories to PATH or pass --binpath
  timeout: 10m

tests:
  - name: point_to_point
    description: Between two hosts, or within the only one.
    params:
      program: [osu_latency, osu_bw, osu_bibw]
    ranks: 2
    command: "{{program}}"

  - name: collective
    params:
      program: [osu_allreduce, osu_allgather, osu_alltoall, osu_barrier]
    ranks: {per_host: 2}
    command: "{{program}}"
