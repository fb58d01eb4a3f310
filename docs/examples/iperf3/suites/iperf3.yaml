tests:
  - name: transfer
    marks: smoke
    params:
      protocol: [tcp, udp]
      streams: [1, 4]
    requires: iperf3
    fixtures: iperf3_server
    exclusive: true   # the server takes one client at a time
    command: iperf3 --client {{iperf3_server.address}} --port {{iperf3_server.port}} --parallel {{streams}} --bytes 1M
    rules: {if: protocol == 'udp', args: --udp --bitrate 100M}
    expect_output: receiver$
    retries: 2        # between two clients the server closes its port for a moment
