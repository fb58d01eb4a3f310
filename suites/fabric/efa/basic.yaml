description: The efa provider's lone programs and functional tests.
convention: fabtests

anchors:
  - &fabrics [efa, efa-direct]
  - &semantics [transmit_complete, delivery_complete]
  - &lengths [short, standard]
  - &unit {kind: unit, marks: [unit, pr_ci], params: {fabric: *fabrics}}
  - &pr_ci [functional, pr_ci]

defaults:
  kind: client_server
  when: provider == 'efa'
  marks: [catalogue, py_efa]

tests:
  # It opens as many completion queues as the device has.
  - {<<: *unit, name: cq, command: fi_cq_test, marks: [unit, pr_ci, serial]}
  - {<<: *unit, name: efa_info, command: fi_efa_info_test, params: {fabric: ["", efa, efa-direct]}}
  - {<<: *unit, name: efa_mmap, command: fi_efa_mmap_test, params: {}}
  - {<<: *unit, name: setopt, command: fi_setopt_test}

  - name: mr_hmem
    kind: unit
    command: fi_mr_test -D {{hmem}} {{ '-R' if dmabuf }}
    params: {hmem: [cuda, neuron], fabric: *fabrics}
    forbid_output: Unable to add MR to map
    marks: [unit, short, pr_ci]
    rules:
      - {if: hmem == 'cuda', marks: cuda_memory, requires: {expr: host.cuda > 0, reason: no cuda device}}
      - {if: hmem == 'neuron', marks: neuron_memory, requires: &neuron {expr: host.neuron > 0, reason: no neuron device}}

  - name: efa_mr_hmem
    kind: unit
    command: fi_efa_mr_test -D neuron -R
    params: {fabric: *fabrics}
    requires: [*neuron, {expr: dmabuf, reason: it needs --dmabuf}]
    marks: [unit, short, neuron_memory]

  - {name: av_xfer, command: fi_av_xfer -e rdm, with: {fabric: efa}, vars: {always_oob: true}, marks: *pr_ci}
  - {name: flood_peer, command: fi_flood -e rdm -W 6400 -S 512 -T 5, params: {fabric: *fabrics}, timeout: 300, marks: *pr_ci}
  - {name: rdm_efa, command: fi_rdm, params: {fabric: *fabrics, completion_semantic: *semantics}, marks: *pr_ci}
  - {name: rdm_tagged_peek, command: fi_rdm_tagged_peek, vars: {always_oob: true}, timeout: 1800, marks: *pr_ci}

  - name: cq_data
    command: fi_cq_data -e rdm -o {{operation}}
    params: {fabric: *fabrics, operation: [senddata, writedata]}
    marks: *pr_ci
    rules: {if: fabric == 'efa-direct' and operation == 'writedata', requires: {check: fi_efa_rdma_checker -o writedata}}

  - name: rdm_bw_efa_msg_1M
    description: With no fabric named, a message this large must lead to efa and not to efa-direct.
    command: fi_rdm_bw -S 1048576
    params: {completion_semantic: *semantics}
    marks: functional

  - name: rdm_bw_functional_efa
    command: fi_flood -e rdm -v -T 1
    params: {completion_semantic: *semantics}
    with: {fabric: efa}
    marks: *pr_ci

  - name: fork_support
    command: fi_rdm_bw -K -v
    params: {fabric: *fabrics, variable: [FI_EFA_FORK_SAFE, RDMAV_FORK_SAFE], completion_semantic: *semantics}
    marks: functional
    rules:
      - {if: variable == 'FI_EFA_FORK_SAFE', env: {FI_EFA_FORK_SAFE: 1}}
      - {if: variable == 'RDMAV_FORK_SAFE', env: {RDMAV_FORK_SAFE: 1}}

  - name: multi_ep
    command: fi_multi_ep -e rdm {{ '-Q' if 'cq' in shared }} {{ '-A' if 'av' in shared }} -S 256
    params: {fabric: *fabrics, shared: [nothing, cq, av, cq_and_av]}
    with: {needs_rma: true}
    vars: {always_oob: true}
    marks: functional

  - name: multi_recv
    command: fi_multi_recv -e rdm
    params: {iteration_type: *lengths, message_size: [1024, 8192]}
    with: {fabric: efa}
    vars: {always_oob: true}
    marks: pr_ci

  - name: rdm_atomic
    command: fi_rdm_atomic
    params: {iteration_type: *lengths, completion_semantic: *semantics, memory_type: {list: every_memory_direction}}
    when: "'neuron' not in memory_type"   # Neuron memory lacks some atomics
    with: {fabric: efa}
    timeout: 1800
    marks: pr_ci

  - name: rdm_bw_mt_thread_completion
    command: fi_rdm_bw_mt -g -n {{endpoints}} --threading completion
    params: {fabric: *fabrics, iteration_type: *lengths, endpoints: [8, 16, 32]}
    vars: {always_oob: true}
    skip_codes: [195, 218]   # it returns the negative errno
    marks: functional

  # The sizes reach the medium, the long and the read-based protocol.
  - name: remote_exit_early
    command: fi_efa_rdm_remote_exit_early
    params: {post: [send, tagged, writedata, rx], message_size: [65536, 131072, 1048576]}
    marks: *pr_ci
    rules:
      - {if: "post in ['tagged', 'writedata']", args: "-o {{post}}"}
      - {if: post == 'rx', args: --post-rx}

  # An old kernel driver gives ENOSYS for these two.
  - name: rnr_read_cq_error
    command: fi_efa_rnr_read_cq_error
    params: {fabric: *fabrics}
    with: {needs_two_hosts: true}
    strict: false
    marks: functional

  - name: rnr_queue_resend
    command: >
      fi_efa_rnr_queue_resend -c {{handshake}}
      {{ {'tagged': '-T', 'rma': '-o', 'atomic': '-A', 'msg': ''}[family] }} {{ operation if operation != 'send' }}
      {{ '-U' if semantic == 'delivery' }} -S {{size}}
    params:
      "handshake,family,operation,semantic,size": {list: rnr_packets}
    with: {fabric: efa, needs_two_hosts: true}
    strict: false
    marks: functional

  - name: efa_shm_addr
    description: A client on the server's own host comes second, so that its shm and efa addresses differ.
    kind: multinode
    convention: fabtests_bare
    command: fi_rdm -p {{provider}}
    params: {fabric: *fabrics}
    with: {needs_two_hosts: true}
    server: {args: -C 2}
    clients_on: [client, server]
    start: sequential
    ready: {socket: true, after: 1s}
    marks: unlisted
    rules:
      - if: not oob
        server: {args: "-s {{server_address}} -B {{port}}"}
        client: {args: "-P {{port}} -s {{client_host}} {{server_address}}"}
      - {if: oob, args: "-E={{port}}", client: {args: "{{server_host}}"}}

  - name: efa_hw_cntr
    command: fi_efa_hw_cntr {{ '--external-mem' if counters == 'external' }}
    params: {operation: [send, write], counters: [internal, external], "fabric,message_size": {list: direct_sizes}}
    with: {iteration_type: short}
    marks: functional
    requires: fi_efa_hw_cntr
    rules:
      - {if: operation == 'write', args: -o write, requires: &rdma_write {check: fi_efa_rdma_checker -o write}}
      - &hardware_counters
        marks: hw_cntr
        env: {FI_EFA_USE_HW_CNTR: 1}
        requires:
          check: [/bin/sh, -c, 'PATH=${1:+$1:}$PATH:/opt/amazon/efa/bin; fi_info -p efa -v | grep -q "cntr_cnt: *[1-9]"', sh, "{{binpath}}"]
          reason: the device has no completion counters

  - name: gda
    command: fi_efa_gda
    params: {operation: [send, write, writedata, read], counted: [false, true], "fabric,message_size": {list: direct_sizes}}
    with: {iteration_type: short, memory_type: cuda_to_cuda}
    marks: [functional, gda]
    requires: fi_efa_gda
    rules:
      - {if: operation != 'send', args: "-o {{operation}}", requires: [*rdma_write, {check: "fi_efa_rdma_checker -o {{operation}}"}]}
      - {if: not counted, args: -v, marks: pr_ci}
      - {<<: *hardware_counters, if: counted, args: --use-hw-cntr}
