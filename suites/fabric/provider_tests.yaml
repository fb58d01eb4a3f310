description: What runfabtests.sh adds under -P.
convention: fabtests

defaults:
  marks: [catalogue, provider_tests]

tests:
  - {name: rnr_read_cq_error, kind: client_server, command: fi_efa_rnr_read_cq_error, when: provider == 'efa' and runner == 'sh'}

  - name: rnr_queue_resend
    kind: client_server
    when: provider == 'efa' and runner == 'sh' and operation != 'writedata'
    command: >
      fi_efa_rnr_queue_resend -c {{handshake}}
      {{ {'tagged': '-T', 'rma': '-o', 'atomic': '-A', 'msg': ''}[family] }} {{ operation if operation != 'send' }}
      {{ '-U' if semantic == 'delivery' }} -S {{size}}
    params:
      "handshake,family,operation,semantic,size": {list: rnr_packets}

  - name: nic_affinity
    kind: unit
    convention: fabtests_bare
    when: provider == 'verbs'
    # Each policy is held against what the program gives with none.
    command: [/bin/sh, -c, 'PATH=${1:+$1:}$PATH; expected=$($2 --test baseline) && $2 --expected $expected --test $3', sh,
              "{{binpath}}", fi_nic_affinity_test, "{{policy}}"]
    params:
      policy: [none_sanity, manual_sanity, manual_no_device, manual_invalid_device, manual_missing_config,
               manual_malformed_config, auto_sanity, auto_no_device, auto_invalid_device, invalid_policy]
