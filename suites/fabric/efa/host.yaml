description: The efa tests that look at the host. Those that read its counters have it to themselves.
convention: fabtests

anchors:
  - &fabrics [efa, efa-direct]
  - &counters {expr: server.has_counters and client.has_counters, reason: the driver has no hardware counters}
  - &has_nics {expr: server.nics > 0 and client.nics > 0, reason: no EFA device}
  - &rdma_read {check: fi_efa_rdma_checker -o read, reason: the device has no RDMA read}
  - &one_message {fabric: efa, iteration_type: 1, warmup: 0, datacheck_type: with_datacheck, needs_two_hosts: true}

defaults:
  kind: client_server
  when: provider == 'efa'
  marks: [catalogue, py_efa]

tests:
  # Datagrams may be lost, which the program reports as ENODATA. Only the client is sure to send.
  - name: dgram_pingpong
    command: fi_dgram_pingpong -k
    params:
      iteration_type: [short, standard]
    args: "{{ '-S' if 'pr_ci' in selected_by }} {{ 'l:16,128,8192' if 'pr_ci' in selected_by }}"
    vars: {always_oob: true}
    strict: false
    requires: *counters
    assert: delta.client.tx_bytes > 0
    marks: [pr_ci, serial]

  - name: efa_device_selection
    description: Traffic leaves by the device that was named. There is a case for each device that a host can have.
    command: fi_{{endpoint}}_pingpong -S 1000
    params:
      "fabric,endpoint": [[efa, rdm], [efa, dgram], [efa-direct, rdm]]
      by: [domain, variable]
      nic_number: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31]
    with: {iteration_type: 5, needs_two_hosts: true}
    fixtures: efa_nics
    requires: [*has_nics, *counters, {expr: nic_number < server.nics or nic_number < client.nics, reason: the hosts have fewer devices}]
    assert: delta.client.nic_tx_bytes > 0
    timeout: 300
    marks: [functional, serial]
    rules:
      - if: by == 'domain'
        args: -d {{ (efa_nics.output | split)[nic_number % (efa_nics.output | split | length)] }}-{{ 'rdm' if endpoint == 'rdm' else 'dgrm' }}
      - if: by == 'variable'
        env: {FI_EFA_IFACE: "{{ (efa_nics.output | split)[nic_number % (efa_nics.output | split | length)] }}"}
      - {if: endpoint == 'rdm', strict: true, assert: delta.server.nic_tx_bytes > 0}
      - {if: endpoint == 'dgram', strict: false, args: -k}

  - name: efa_device_selection_negative
    kind: unit
    command: fi_efa_info_test
    params: {fabric: *fabrics}
    env: {FI_EFA_IFACE: r}
    negative: true
    marks: functional

  - name: efa_device_selection_list
    description: There is one domain for each device that FI_EFA_IFACE names.
    kind: unit
    convention: fabtests_bare
    command:
      - /bin/sh
      - -c
      - 'PATH=${1:+$1:}$PATH; count=$2; shift 2; said=$(fi_efa_info_test "$@") && echo "$said" && test $(echo "$said" | grep -c domain) = $count'
      - sh
      - "{{binpath}}"
      - "{{ (efa_nics.output | split)[:2 if named == 'two' else none] | length }}"
    args: -p {{provider}}
    params: {named: [all, two], fabric: *fabrics}
    fixtures: efa_nics
    requires: *has_nics
    env: {FI_EFA_IFACE: "{{ 'all' if named == 'all' else ((efa_nics.output | split) * 2)[:2] | join(',') }}"}
    marks: functional

  - name: comm_getinfo
    kind: unit
    command: fi_getinfo_test -s {{efa_gid.output}} {{efa_gid.output}}
    params: {fabric: *fabrics}
    fixtures: efa_gid
    requires: *has_nics
    marks: [unit, pr_ci]

  - name: fork_huge_page_both_set
    description: Huge pages and rdma-core's fork support exclude each other, but a new kernel needs no such support.
    kind: unit
    command: fi_mr_test
    params: {fork_support: [needed, unneeded]}
    env: {FI_EFA_FORK_SAFE: 1, FI_EFA_USE_HUGE_PAGE: 1}
    marks: unit
    rules:
      - if: fork_support == 'unneeded'
        requires: &unneeded
          check: [/usr/bin/env, python3, -c, 'import ctypes; exit(ctypes.CDLL("libibverbs.so.1").ibv_is_fork_initialized() != 2)']
          reason: the other case applies to this kernel
      - if: fork_support == 'needed'
        requires: {<<: *unneeded, fails: true}
        allow_failure: true
        expect_output: [huge page is incompatible with rdma-core's fork support, will now abort]

  - name: transfer_with_read_protocol_cuda
    description: With the threshold at 1000 bytes, a message of 1024 goes by one RDMA read.
    params: {operation: [send, write]}
    with: {<<: *one_message, memory_type: cuda_to_cuda, message_size: 1024}
    env: {FI_EFA_USE_DEVICE_RDMA: 1, FI_EFA_RUNT_SIZE: 0}
    requires: [*counters, *rdma_read]
    # Without gdrcopy, which dmabuf rules out, the receiver copies by further reads.
    assert: >
      (delta.server.read_bytes == 1024 and delta.server.read_requests == 1) if server.gdrcopy and not dmabuf
      else (delta.server.read_bytes > 1024 and delta.server.read_requests > 1)
    timeout_at_least: 1000
    marks: [functional, serial]
    rules:
      - {if: operation == 'send', command: fi_efa_runt_read_no_handshake, env: {FI_EFA_INTER_MIN_READ_MESSAGE_SIZE: 1000}}
      - if: operation == 'write'
        command: fi_rma_bw
        env: {FI_EFA_INTER_MIN_READ_WRITE_SIZE: 1000}
        requires: {check: fi_efa_rdma_checker -o write, fails: true, reason: the threshold is only for emulated writes}

  - name: runt_read_functional
    description: Of 256 KiB, 64 are sent and the receiver reads the rest.
    command: fi_efa_runt_read_no_handshake
    params:
      "memory_type,copy": [[cuda_to_cuda, gdrcopy], [cuda_to_cuda, localread], [neuron_to_neuron, none]]
    with: {<<: *one_message, message_size: 262144}
    env: {FI_EFA_RUNT_SIZE: 65536, FI_EFA_ENABLE_SHM_TRANSFER: 0}
    requires: [*counters, *rdma_read]
    assert: delta.client.sent_bytes > 65536
    timeout_at_least: 1000
    marks: [functional, pr_ci, serial]
    rules:
      - if: copy == 'gdrcopy'
        env: {FI_HMEM_CUDA_USE_GDRCOPY: 1}
        requires: {expr: server.gdrcopy and client.gdrcopy and not dmabuf, reason: gdrcopy is not in use}
      - {if: copy != 'localread', assert: delta.server.read_requests == 1 and delta.server.read_bytes == 196608}
      # The sent part is then copied by eight local reads.
      - if: copy == 'localread'
        env: {FI_HMEM_CUDA_USE_GDRCOPY: 0}
        assert: delta.server.read_requests >= 9 and delta.server.read_bytes >= 262144
