description: The efa provider under stress. No usual test set reaches these.
convention: fabtests

anchors:
  - &endpoints --num-eps 4 --eps-per-domain 4
  - &cancelling {order: [reverse, random], ops_per_mr: [1, 4]}
  - &transfers
    operation: [write, read, writedata]
    size: [64, 128, 4096, 65536, 1048576, 10485760]
    hint: [plain, high_pps, low_latency]
    memory_type: {list: same_memory}
  - &fits >
    (hint == 'plain' and size != 128)
    or (operation != 'read' and hint == 'high_pps' and size <= 65536 and size != 128)
    or (operation != 'read' and hint == 'low_latency' and size <= 8192)
  - &largest_once size < 10485760 or (order == 'reverse' and ops_per_mr == 1)
  - &device_memory_first
    if: memory_type == 'host_to_host'
    requires: {expr: server.cuda + server.neuron + server.rocr == 0, reason: the same case runs in device memory}
  - &abort
    with: {fabric: efa-direct, needs_rma: true}
    timeout: 300
    marks: [functional, pre_release]
    rules:
      - *device_memory_first
      - {if: hint == 'high_pps', args: --high-pps}
      - {if: hint == 'low_latency', args: --sl-low-latency}
      - {if: size == 10485760, marks: serial}
  - &stress
    command: fi_efa_multi_ep_stress -f efa -S 1024
    env: {FI_EFA_ENABLE_SHM_TRANSFER: 0}
    marks: unstable

defaults:
  kind: client_server
  when: provider == 'efa'
  marks: [catalogue, py_efa]

tests:
  # -W keeps each endpoint at 512 operations in flight.
  - <<: *abort
    name: mr_abort
    command: fi_mr_abort -T abort -o {{operation}} -C {{order}} -R {{closer}} -N {{ops_per_mr}} -W {{ 2048 // ops_per_mr }} -S {{size}}
    args: *endpoints
    params: {<<: [*transfers, *cancelling], closer: [initiator, target]}
    when: [*fits, *largest_once]

  - <<: *abort
    name: mr_abort_partial
    command: fi_mr_abort -T partial -o {{operation}} -S {{size}} {{ '--partial-split-eps' if posting == 'split_eps' }}
    args: *endpoints
    params: {<<: *transfers, posting: [same_ep, split_eps]}
    when: *fits

  - <<: *abort
    name: mr_abort_incast
    description: Sixteen endpoints on four NICs against one.
    command: fi_mr_abort -T abort -o {{operation}} -C {{order}} -R initiator -N {{ops_per_mr}} -W {{ 8192 // ops_per_mr }} -S {{size}}
    args: --num-initiator-eps 16 --num-target-eps 1 --eps-per-domain 4 -I 3
    params: {<<: [*transfers, *cancelling]}
    when: [*fits, *largest_once]
    requires: {expr: server.host != client.host and server.nics >= 4 and client.nics >= 4}

  - name: mr_abort_send
    command: fi_mr_abort -T send -C {{order}} -R initiator -N {{ops_per_mr}} -W {{ 2048 // ops_per_mr }} -S 4096 -A ep_first
    args: *endpoints
    params: {<<: *cancelling, memory_type: {list: same_memory}}
    with: {fabric: efa-direct}
    timeout: 360
    marks: [functional, pre_release]
    rules: *device_memory_first

  - <<: *stress
    name: multi_ep_stress
    params:
      # 0 leaves the program's own default.
      "operation,shared,senders,receivers,sender_cycles,receiver_cycles":
        [[untagged, nothing, 0, 0, 0, 0], [tagged, nothing, 0, 0, 0, 0], [writedata, nothing, 0, 0, 0, 0],
         [untagged, nothing, 0, 4, 0, 0], [untagged, nothing, 10, 0, 0, 0], [untagged, nothing, 0, 0, 5, 0],
         [untagged, cq, 0, 4, 0, 0], [untagged, av, 8, 2, 0, 0], [untagged, av_and_cq, 8, 2, 0, 0],
         [untagged, nothing, 2, 4, 10, 20], [untagged, nothing, 4, 2, 20, 10], [untagged, nothing, 2, 4, 20, 10]]
      addresses: [kept, removed]
    args: "{{ '--shared-av' if 'av' in shared }} {{ '--shared-cq' if 'cq' in shared }} {{ '--remove-av' if addresses == 'removed' }}"
    rules:
      - {if: operation != 'untagged', args: "--op-type {{operation}}"}
      - {if: senders, args: "--sender-workers {{senders}}"}
      - {if: receivers, args: "--receiver-workers {{receivers}}"}
      - {if: sender_cycles, args: "--sender-ep-cycles {{sender_cycles}}"}
      - {if: receiver_cycles, args: "--receiver-ep-cycles {{receiver_cycles}}"}

  - <<: *stress
    name: multi_ep_stress_thread_completion
    args: --threading completion --shared-av --sender-workers 4 --receiver-workers 4
    params:
      load: [untagged, tagged, writedata, recycling, lookup, shm_lookup]
    rules:
      - {if: "load in ['untagged', 'tagged', 'writedata']", args: "--op-type {{load}}"}
      - {if: load == 'recycling' or 'lookup' in load, args: --sender-ep-cycles 5 --receiver-ep-cycles 5}
      - {if: "'lookup' in load", args: --remove-av --av-lookup}
      - {if: load == 'shm_lookup', env: {FI_EFA_ENABLE_SHM_TRANSFER: 1}}
