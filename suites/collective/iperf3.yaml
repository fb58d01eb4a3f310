description: TCP and UDP throughput between two hosts, as the receiver counts it.

vars:
  seconds: 3
  udp_rate: 1G

defaults:
  kind: benchmark
  marks: [benchmark, iperf3]
  parser: iperf3
  server: iperf3 --server --one-off --bind {{server_address}} --port {{port}}
  client: iperf3 --client {{server_address}} --port {{port}} --time {{seconds}} --json
  remedy: install iperf3, or pass --binpath

tests:
  - name: tcp
    variants:
      streams: [1, 4]
      direction: [forward, reverse]
    client: {args: "--parallel {{streams}} {{ '--reverse' if direction == 'reverse' }}"}

  - name: udp
    client: {args: "--udp --bitrate {{udp_rate}}"}
