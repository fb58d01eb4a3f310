//! Host facts, assertions, and the EFA suite against stand-ins.

use rstest::rstest;

use crate::support::Sandbox;

#[rstest]
#[case("delta.client.loopback_bytes > 1048576", "passed", "")]
#[case("after.server.loopback_bytes < before.server.loopback_bytes", "failed", ", but after.server.loopback_bytes is ")]
fn a_counter_assertion_on_the_loopback_interface(#[case] assertion: &str, #[case] outcome: &str, #[case] reason: &str) {
    Sandbox::with_test(&format!("kind: client_server, convention: probe, assert: {assertion}"))
        .run("")
        .ends(outcome, reason);
}

#[rstest]
#[case("assert: delta.client.sent_byts > 0", 2, "did you mean `sent_bytes`")]
#[case("requires: {expr: delta.client.sent_bytes > 0}", 2, "unknown placeholder `delta`")]
#[case("assert: host.broken", 3, "the fact `broken` on localhost: exit 1")]
#[case("assert: delta.host.word > 0", 3, "which is no number")]
#[case("requires: {expr: host.word == 'b'}", 0, "but host.word is a")]
fn facts_are_checked(#[case] keys: &str, #[case] code: i32, #[case] message: &str) {
    let sandbox = Sandbox::with_test(&format!("command: 'true', {keys}"));
    sandbox.write("fixtures/f.yaml", "facts: {broken: {command: 'false'}, word: {command: echo a}}");
    sandbox.run("").exits(code).says(message);
}

/// Two hosts with two EFA devices and a GPU, whose RDMA operations are `$RDMA`.
fn efa_hosts() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.with_nvml(1);
    sandbox.with_pairing();
    for nic in ["rdmap1", "rdmap2"] {
        for counter in ["tx_bytes", "send_bytes", "rdma_read_bytes", "rdma_read_wrs"] {
            sandbox.write(&format!("sys/class/infiniband/{nic}/ports/1/hw_counters/{counter}"), "5000000000\n");
        }
        std::fs::create_dir(sandbox.path(&format!("sys/class/infiniband/{nic}/device"))).unwrap();
        std::os::unix::fs::symlink(
            "../drivers/efa",
            sandbox.path(&format!("sys/class/infiniband/{nic}/device/driver")),
        )
        .unwrap();
    }
    sandbox.program("fi_efa_rdma_checker", r#"echo " $RDMA " | grep -q " $2 ""#);
    sandbox.program(
        "count",
        r#"file=sys/class/infiniband/$1/ports/1/hw_counters/$2; echo $(($(cat $file) + $3)) > $file"#,
    );
    sandbox
}

fn run_efa(sandbox: &Sandbox, id: &str, flags: &str) -> crate::support::Ran {
    let hosts = "--server a --client b --transport-command 'env XDG_CACHE_HOME=.'";
    sandbox.start(&format!("run --provider efa {hosts} --exact 'fabric::efa::{id}' {flags}")).finish()
}

#[rstest]
#[case(
    "transfers::rma_bw_large[write-efa-direct-delivery_complete-host_to_host]",
    "read write writedata",
    "passed",
    ""
)]
#[case(
    "transfers::rma_bw_large[write-efa-direct-delivery_complete-host_to_host]",
    "read",
    "skipped",
    "without RDMA write"
)]
#[case("transfers::rma_bw_large[write-efa-transmit_complete-host_to_host]", "read", "passed", "")]
#[case(
    "transfers::rma_bw_large[write-efa-transmit_complete-host_to_host]",
    "write",
    "skipped",
    "always complete on delivery"
)]
#[case("stress::mr_abort_incast[write-64-plain-cuda_to_cuda-reverse-1]", "", "skipped", "server.nics is 2")]
#[case("basic::efa_hw_cntr[send-internal-efa-direct-r:0,4,32]", "", "skipped", "fi_efa_hw_cntr is not installed")]
#[case("host::runt_read_functional[cuda_to_cuda-gdrcopy]", "read", "skipped", "gdrcopy is not in use")]
#[case("host::efa_device_selection[efa-rdm-domain-2]", "", "skipped", "fewer devices")]
#[case("host::efa_device_selection_list[all-efa]", "", "passed", "")]
#[case("host::efa_device_selection_list[two-efa]", "", "passed", "")]
fn the_hardware_decides_at_run_time(#[case] id: &str, #[case] rdma: &str, #[case] outcome: &str, #[case] reason: &str) {
    let sandbox = efa_hosts();
    sandbox.program("fi_rma_bw", r#"pair-up "$@""#);
    sandbox.program(
        "fi_efa_info_test",
        "echo $FI_EFA_IFACE | grep -qx 'all\\|rdmap1,rdmap2' && echo domain && echo domain",
    );
    run_efa(&sandbox, id, &format!("--env 'RDMA={rdma}'")).ends(outcome, reason);
}

#[rstest]
#[case(196608, "passed", "")]
#[case(262144, "failed", "delta.server.read_bytes is 262144")]
fn the_runt_protocol_is_seen_in_the_counters(#[case] read: u32, #[case] outcome: &str, #[case] reason: &str) {
    let sandbox = efa_hosts();
    sandbox.write("sys/module/gdrdrv/version", "");
    let as_server = format!("count rdmap2 rdma_read_wrs 1; count rdmap2 rdma_read_bytes {read}");
    sandbox.program(
        "fi_efa_runt_read_no_handshake",
        &format!(r#"pair-up "$@"; case "$*" in *-B*) {as_server};; *) count rdmap1 send_bytes 70000;; esac"#),
    );
    run_efa(&sandbox, "host::runt_read_functional[cuda_to_cuda-gdrcopy]", "--env RDMA=read").ends(outcome, reason);
}

#[rstest]
#[case("$FI_EFA_IFACE", "passed")]
#[case("rdmap1", "failed")]
fn traffic_must_leave_by_the_chosen_device(#[case] used: &str, #[case] outcome: &str) {
    let sandbox = efa_hosts();
    sandbox.program("fi_rdm_pingpong", &format!(r#"pair-up "$@"; case "$*" in *-B*) count {used} tx_bytes 1;; esac"#));
    run_efa(&sandbox, "host::efa_device_selection[efa-rdm-variable-1]", "").ends(outcome, "");
}
