description: >
  fi_ubertest runs every combination in a configuration file and prints its own tally. Without
  --ubertest-config, the file is the provider's in the fabtests installation.
convention: fabtests_bare

anchors:
  - &config >-
    {{ ubertest_config or program_dir ~ '/../share/fabtests/test_configs/'
       ~ (provider | split(';') | reverse | join('/') if ';' in provider else provider ~ '/' ~ config) ~ '.test' }}

defaults:
  kind: client_server
  command: fi_ubertest
  marks: catalogue
  ports: [2710, 3000, 9228]
  expect_output: '^Success\s*: [1-9]'
  forbid_output: '^(EIO|ERROR)\s*: [1-9]'

tests:
  - name: ubertest
    params: {config: [quick, all, verify]}
    timeout: 1000
    server: {args: -x}
    client:
      args: [-u, *config, "{{server_host}}"]
      requires: {check: [/usr/bin/env, test, -r, *config], reason: no config file}
    marks: [py_default, py_shm, py_sm2]
    rules:
      - {if: config == 'quick', marks: [ubertest_quick, pr_ci]}
      - {if: config == 'all', marks: ubertest_all}
      - {if: config == 'verify', marks: ubertest_verify}

  - name: complex
    when: runner == 'sh' and ubertest_config
    args: "{{ '-f' if ubertest_fork }} {{ '-E' if oob }}"
    server: {args: -x}
    client: {args: "-u {{ubertest_config}} {{server_address}}"}
    forbid_output: '^ENOSYS\s*: [1-9]'
    marks: [sh, complex]
