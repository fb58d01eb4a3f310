description: The built-in probe, which needs nothing installed.

tests:
  - name: sockets
    kind: client_server
    marks: [smoke, probe]
    params:
      transport: [tcp, udp, unix]
      mode: [pingpong, stream]
    command: fabrun probe --transport {{transport}} --mode {{mode}} --port {{port}} {{server_address}}
    server: {args: --listen}
    expect_output: ^verified \d+ messages
    timeout: 2m
    rules:
      - if: transport == 'unix'
        requires: {expr: server.host == client.host, reason: Unix sockets need both sides on one host}
