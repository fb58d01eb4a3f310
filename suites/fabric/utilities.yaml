description: >
  fi_info and fi_pingpong, which come with libfabric itself. A combination that a provider lacks
  comes back from the program as ENODATA.

defaults:
  marks: [libfabric]
  remedy: install libfabric's utilities (Debian and Ubuntu have libfabric-bin), or pass --binpath
  timeout: 2m

tests:
  - name: info
    kind: unit
    marks: [smoke]
    params:
      provider: &providers [tcp, udp, sockets, shm]
      endpoint: [msg, rdm, dgram]
    command: fi_info -p {{provider}} -t FI_EP_{{ endpoint | upper }}
    expect_output: "^provider: "

  - name: pingpong
    kind: client_server
    params:
      provider: *providers
      endpoint: [msg, rdm, dgram]
      mode: [msg, tagged]
    command: fi_pingpong -p {{provider}} -e {{endpoint}} -m {{mode}} -I 10 -S 1024 -c
    server: {args: "-B {{port}}"}
    client: {args: "-P {{port}} {{server_address}}"}
    expect_output: ^1k\s+10\s
    # The server looks for its provider only after the client has connected. If it finds none, the
    # client sees its control connection end (ECONNABORTED) or break (ECONNRESET).
    abandoned_codes: [103, 104]
    busy: true
    rules:
      - {if: "provider in ['tcp', 'udp'] and mode == 'msg'", marks: smoke}
