defaults:
  binpath: /nonexistent
  env: {RACK: 1}
  command: env NAME={{host}}
hosts:
  - name: n[1-2]
    address: 127.0.0.[1-2]
  - name: n3
    ssh: me@127.0.0.3:2222
    nics: [nic0]
    resources: {licence: 2}
    env: {SLOW: 90}
