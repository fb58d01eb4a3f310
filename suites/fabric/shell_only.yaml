description: What only runfabtests.sh has.
convention: fabtests

defaults:
  kind: client_server
  marks: [catalogue, sh]

tests:
  - name: av
    kind: unit
    command: fi_av_test -g {{good_address}} -n 1 -s {{ good_address if oob else server_address }} -e {{endpoint}}
    params: {endpoint: [rdm, dgram]}
    marks: unit

  - {name: setopt, kind: unit, command: fi_setopt_test, marks: unit}

  - name: multi_mr
    command: fi_multi_mr -e {{endpoint}} -V
    params: {endpoint: [msg, rdm]}
    marks: functional

  - name: multi_ep
    command: >
      fi_multi_ep -e {{endpoint}} -v {{ '-A' if 'av' in shared }} {{ '-Q' if 'cq' in shared }}
      {{ '--threading' if threading != 'default' }} {{ threading if threading != 'default' }}
    params:
      threading: [default, completion]
      shared: [none, av, cq, av_cq]
      endpoint: [msg, rdm]
    when: shared != 'none' or threading != 'default'
    vars: {always_oob: true}
    marks: functional

  - name: unexpected_msg
    command: fi_unexpected_msg -e {{endpoint}} -I 10 -v
    params: {endpoint: [msg, rdm]}
    vars: {always_oob: true}
    marks: functional

  - name: inject_test
    command: fi_inject_test {{ '-N' if call == 'sendmsg' }} -A {{flag}} -v
    params: {flag: [inject, inj_complete], call: [post_tx, sendmsg]}
    marks: functional

  - {name: msg_flood, command: fi_flood -e msg -v -T 1, marks: functional}

  - name: rdm_multi_client
    command: fi_rdm_multi_client -C 10 -I 5
    params: {completion_semantic: &semantics [transmit_complete, delivery_complete]}
    marks: functional

  - name: rdm_atomic
    command: fi_rdm_atomic
    params: {length: [short, standard], check: [unchecked, checked], semantic: *semantics}
    rules:
      - {if: length == 'short', args: -I 5 -o all, marks: short}
      - {if: length == 'standard', args: -o all -I 1000, marks: standard}
      - {if: semantic == 'delivery_complete', args: -U}
      - {if: check == 'checked', args: -v}
      - {if: length == 'standard' and pin_core != '', args: "--pin-core {{pin_core}}"}

  - name: rdm_bw_mt
    command: fi_rdm_bw_mt -n {{threads}} {{ '-g' if direction == 'both_ways' }}
    params: {threads: [8, 16, 32], direction: [one_way, both_ways]}
    vars: {always_oob: true}
    skip_codes: [195, 218]   # it returns the negative errno
    marks: threaded
