description: lone programs, pairs and their outcomes
convention: plain
marks: {own: declared in this file}
lists: {codes: [[0, a], [61, b]]}
vars: {word: one}
anchors:
  - &listen [sh, -c, 'echo up']
defaults: {marks: pinned}
tests:
  - name: matrix
    description: named parameters, lists and rules
    kind: unit
    params:
      verbosity: {list: every_verbosity}
      "code,letter": {list: codes}
    with: {fixed: 7}
    vars: {own_word: two}
    when: verbosity != 3 or code == 0
    command: [sh, -c, 'echo {{word}} {{own_word}} {{fixed}} {{letter}} "$@" $LEVEL $EXTRA; exit {{code}}', sh]
    args: first
    env: {EXTRA: "{{role}}-{{rank}}-{{world_size}}-{{memory}}-{{provider}}-{{vars.word}}"}
    rules:
      - {if: letter == 'a', args: second, marks: own, timeout_at_least: 10m}
  - name: places
    convention: wrapped
    cwd: /
    pass_env: ["BO*"]
    command: [sh, -c, 'pwd; test -d "$0" -a -n "$BOX" -a {{port}} -gt 0 && echo {{good_address}} {{server_host}} "$@"', "{{tmp}}"]
    expect_output: ^/$
    forbid_output: never
    timeout: 90
    idle_timeout: 90
  - name: fixtures
    fixtures: listener
    command: [sh, -c, 'cat $GREETING; echo {{marker.output}} {{listener.address}}']
    requires:
      - sh
      - {program: cat}
      - {provider: imaginary}
      - {check: "false", fails: true}
      - {check: no-such-checker, if_installed: true}
      - {expr: server.answer == 42 and host.cores >= 1, reason: no answer}
    assert: [delta.client.answer == 0, before.host.answer == after.host.answer]
  - {name: unmet, command: "true", requires: no-such-program, remedy: fetch it}
  - {name: no_device, command: "true", memory: rocr, requires: {expr: host.rocr > 99}}
  - {name: negative, negative: true, command: [sh, -c, exit 61]}
  - {name: strict, strict: true, command: [sh, -c, exit 38]}
  - {name: own_skip, skip_codes: 77, command: [sh, -c, exit 77]}
  - {name: excused, allow_failure: true, command: "false", exclusive: true, last: true, busy: true}
  - {name: flaky, retries: 1, command: [sh, -c, 'test -e tried || { touch tried; exit 1; }']}
  - {name: missing, command: no-such-program, fixtures: []}
  - {name: excluded, command: echo unwanted}
  - {name: known_failure, command: "false"}
  - {name: opt_in, marks: later, command: "false"}
  - name: pair
    kind: client_server
    ready: {socket: true, output: up, after: 60s}
    ports: 19871
    stop_server: true
    server: {command: [sh, -c, 'echo up; exec sleep 600'], expect_output: up, memory: host}
    client: {command: echo, args: "{{client_address}} {{client_host}}", env: {A: b}, cwd: /, forbid_output: never, requires: sh, allow_failure: false}
  - {name: abandoned, ready: up, abandoned_codes: 9, server: [sh, -c, 'echo up; until test -e left; do sleep 0.01; done; exit 9'], client: [sh, -c, 'touch left; exit 61']}
  - name: many
    kind: multinode
    clients: 3
    clients_on: [client, server]
    start: sequential
    ready: up
    server: *listen
    client: echo {{rank}} of {{world_size}}
