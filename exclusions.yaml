# What each provider cannot run of fabtests. `core;util` takes the entries of its utility provider.
conventions: [fabtests, fabtests_multinode, fabtests_bare]

exclusions:
  # Endpoint types
  - match: [^fi_msg, -e msg]
    provider: [lnx, ofi_rxd, ofi_rxm, psm2, psm3, shm, sm2, ucx, udp]
    reason: the provider has no connected endpoints
  - match: cm_data
    provider: [efa, lnx, ofi_rxd, ofi_rxm, psm2, psm3, shm, sm2, ucx, udp]
    reason: the provider has no connection manager
  - match: [^fi_dgram, -e dgram]
    provider: [lnx, ofi_rxd, ofi_rxm, shm, sm2, ucx]
    reason: the provider has no datagram endpoints
  - match: dgram
    provider: [sockets, tcp, verbs]
    reason: the datagram tests do not work on this provider
  - match: rdm
    provider: verbs
    reason: verbs has reliable datagrams only under ofi_rxm or ofi_rxd
  - match: msg_sockets
    provider: efa
    reason: efa has no passive or connected endpoints
  - match: [unexpected_msg -e msg, multi_recv -e msg]
    provider: tcp
    reason: tcp's connected endpoints have neither tags nor multi-receive buffers

  # Capabilities
  - match: -k
    provider: [ofi_rxd, ofi_rxm, psm2, psm3, shm, sm2, sockets, tcp, ucx, udp, verbs]
    reason: the provider has no prefix mode
  - match: scalable_ep
    provider: [efa, lnx, ofi_rxd, ofi_rxm, psm2, psm3, shm, sm2, tcp, ucx, udp, verbs]
    reason: the provider has no scalable endpoints
  - match: shared_ctx
    provider: [efa, lnx, ofi_rxd, ofi_rxm, psm2, psm3, shm, sm2, tcp, ucx, udp]
    reason: shared contexts do not work on this provider
  - match: [shared_ctx$, shared_ctx --no, shared_ctx -e msg$, shared_ctx -e msg --no-]
    provider: verbs
    reason: verbs shares receive contexts only
  - match: shared_av
    provider: [efa, lnx, ofi_rxd, ofi_rxm, psm2, psm3, shm, sm2, tcp, ucx, udp]
    reason: the provider has no shared address vectors
  - match: trigger
    provider: [efa, ofi_rxd, ofi_rxm, shm, sm2, tcp, ucx, udp, verbs]
    reason: the provider has no triggered operations
  - match: multi_mr
    provider: [efa, lnx, ofi_rxd, ofi_rxm, shm, sm2, tcp, ucx, udp, verbs]
    reason: the provider cannot count remote accesses to a memory region
  - match: rma_event
    provider: [ofi_rxm, tcp, ucx]
    reason: the provider raises no event for a remote access
  - match: atomic
    provider: [lnx, ofi_rxm, tcp, ucx]
    reason: the atomic tests do not work on this provider
  - match: av_test
    provider: [lnx, lpp, ofi_rxd, psm2, psm3, shm, sm2, ucx]
    reason: the test needs socket addresses, which the provider does not use
  - match: cq_data
    provider: [lnx, ofi_rxd, ucx, udp]
    reason: remote completion data does not work on this provider
  - match: inject_test
    provider: [efa, ofi_rxd, shm, sm2, udp]
    reason: the inject test does not work on this provider
  - match: inj_complete
    provider: [efa, ucx, verbs]
    reason: the provider has no inject completions
  - match: multi_recv
    provider: [lnx, psm2, psm3, ucx, verbs]
    reason: multi-receive buffers do not work on this provider
  - match: unexpected_msg
    provider: [ucx, verbs]
    reason: the test needs tags and directed receives
  - match: rdm_tagged_peek
    provider: [sm2, ucx]
    reason: peeking at tagged messages does not work on this provider
  - match: recv_cancel
    provider: [lnx, verbs]
    reason: cancelling a receive does not work on this provider
  - match: [-U, writedata]
    provider: ucx
    reason: ucx has neither delivery completion nor remote completion data

  # Waiting
  - match: cntr_pingpong
    provider: [lnx, ofi_rxd, psm2, psm3, shm, sm2, ucx]
    reason: waiting on a counter does not work on this provider
  - match: poll
    provider: [efa, ofi_rxd, shm, sm2]
    reason: the provider cannot be waited on with epoll

  # Several nodes
  - match: multinode
    provider: [efa, lnx, ofi_rxd, psm3, shm, sm2, ucx]
    reason: the multinode programs do not work on this provider
  - match: multinode_coll
    provider: [sockets, tcp]
    reason: the provider has no collectives

  # One provider's own gaps
  - match: ubertest
    provider: efa
    reason: it cannot set the registration modes that efa needs
  - match: [rdm_pingpong, multi_client, flood, multi_ep, av_xfer, 'fi_rdm\b', sighandler_test, rma, mr_test]
    provider: lnx
    reason: lnx carries tagged messages only
  - match: [getinfo, inject_test -A, bw_mt]
    provider: lnx
    reason: known to fail on lnx
  - match: rdm_multi_client
    provider: psm2
    reason: known to fail on psm2
  - match: fi_rdm_bw_mt
    provider: psm3
    reason: corrupts the heap on psm3
  - match: [getinfo, rdm g00n13s]
    provider: ucx
    reason: ucx does not resolve addresses as these tests expect

  - id: "fabric::efa::transfers::implicit_av[limited-unexpected-*"
    provider: efa
    expect: fail
    reason: a table of 3 cannot hold 5 peers, so entries are evicted and the test hangs
