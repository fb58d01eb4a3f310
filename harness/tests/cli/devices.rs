//! Device discovery, pinning and leases, against stand-ins.

use rstest::rstest;

use crate::support::Sandbox;

const ECHO: &str = "memory: cuda, command: [sh, -c, 'echo {{device}} $CUDA_DEVICE_ORDER']";

fn with_gpus(gpus: usize, keys: &str) -> Sandbox {
    let mut sandbox = Sandbox::with_test(keys);
    sandbox.with_nvml(gpus);
    sandbox
}

#[test]
fn eight_shards_take_four_gpus_in_turn() {
    assert_eq!(with_gpus(4, ECHO).devices_of_eight_shards(""), "0 1 2 3 0 1 2 3");
}

#[test]
fn visible_devices_and_the_nextest_slot_are_honoured() {
    let mut sandbox = with_gpus(4, ECHO);
    sandbox.set("CUDA_VISIBLE_DEVICES", "3,GPU-2");
    sandbox.set("NEXTEST_TEST_GLOBAL_SLOT", 1);
    let ran = sandbox.run("").exits(0);
    assert_eq!((ran.output(0, 0), &ran.process(0, 0)["device"]["uuid"]), ("1 PCI_BUS_ID\n", &"GPU-2abc".into()));
    sandbox.run("--env CUDA_VISIBLE_DEVICES=").exits(0).ends("skipped", "no cuda device");
}

#[rstest]
#[case("STAND_IN_INIT", 18, "error")]
#[case("STAND_IN_HANDLE", 15, "error")]
#[case("STAND_IN_INIT", 9, "skipped")]
fn a_broken_probe_is_never_no_device(#[case] call: &str, #[case] code: u32, #[case] outcome: &str) {
    let mut sandbox = with_gpus(2, ECHO);
    sandbox.set(call, code);
    sandbox.run("").ends(outcome, "cuda device");
    sandbox.write("sys/bus/pci/devices/0000:01:00.0/vendor", "0x10de\n");
    sandbox.write("sys/bus/pci/devices/0000:01:00.0/class", "0x030200\n");
    sandbox.run("").exits(3).ends("error", "NVML");
}

#[rstest]
#[case("printf 'GPU 0: A (UUID: GPU-a)\\n  MIG 1g.5gb Device 0: (UUID: MIG-x)\\nGPU 1: B (UUID: GPU-b)\\n'", "passed")]
#[case("echo No devices were found; exit 6", "skipped")]
#[case("echo 'GPU 0: \\377'", "error")]
#[case("echo GPU is lost; exit 15", "error")]
fn nvidia_smi_serves_without_nvml(#[case] script: &str, #[case] outcome: &str) {
    let mut sandbox = Sandbox::with_test("memory: cuda, command: 'test {{device}} = 0'");
    sandbox.without_nvml();
    sandbox.program("nvidia-smi", script);
    sandbox.run("--exact s::t --shard 3/3").ends(outcome, "");
}

#[test]
fn concurrent_runs_never_hold_one_device_together() {
    let sandbox = with_gpus(
        2,
        "params: {n: [1, 2, 3, 4, 5, 6]}, memory: cuda, command: [sh, -c, 'mkdir {{device}} && sleep 0.05 && rmdir {{device}}']",
    );
    for run in ["-j 4", "-j 3 --pin free"].map(|flags| sandbox.start(&format!("run --all {flags}"))) {
        assert_eq!(run.finish().outcomes(), ["passed"; 6]);
    }
}

#[test]
fn host_cases_go_on_while_others_wait_for_the_device() {
    let mut sandbox = Sandbox::with_suite(
        "tests:
- {name: gpu, params: {n: [1, 2, 3]}, memory: cuda, command: [sh, -c, 'until test -e done; do sleep 0.01; done'], timeout: 90}
- {name: host, command: touch done}",
    );
    sandbox.with_nvml(1);
    sandbox.run("-j 2").exits(0);
}

#[rstest]
#[case(1, "--device-share 2")]
#[case(2, "")]
fn two_workers_run_together_given_room(#[case] gpus: usize, #[case] flags: &str) {
    let keys = "params: {n: [a, b]}, memory: cuda, command: [sh, -c, 'touch {{n}}; until ls a b; do sleep 0.01; done'], timeout: 90";
    with_gpus(gpus, keys).run(&format!("-j 2 {flags}")).exits(0);
}

#[test]
fn pin_free_takes_the_next_device() {
    let sandbox = with_gpus(2, "memory: cuda, command: [sh, -c, 'touch {{device}}; test {{device}} = 1 || sleep 600']");
    let _holder = sandbox.start("run --all");
    sandbox.wait_for("0");
    sandbox.run("--lease-timeout 100ms").ends("error", "cuda device 0 is held by s::t");
    sandbox.run("--pin free").exits(0);
}

fn fabtests_pair(memory_type: &str) -> Sandbox {
    let sandbox = with_gpus(
        4,
        &format!("convention: fabtests, kind: client_server, command: fi_x, params: {{memory_type: {memory_type}}}"),
    );
    sandbox.with_pairing();
    sandbox.program("fi_x", r#"test -n "$CODE" && exit "$CODE"; pair-up "$@""#);
    sandbox
}

#[test]
fn the_device_side_gets_its_flags_and_the_nearest_nic() {
    let sandbox = fabtests_pair("cuda_to_host");
    for gpu in 0..4 {
        sandbox.pci_device(&format!("pci0000:00/0000:00:0{}.0/0000:a{gpu}:00.0", gpu / 2), None);
    }
    sandbox.pci_device("pci0000:00/0000:00:00.0/0000:b1:00.0", Some("near01"));
    sandbox.pci_device("pci0000:00/0000:00:01.0/0000:b0:00.0", Some("near23"));
    for (device, nic) in [(1, "near01"), (2, "near23")] {
        let ran = sandbox
            .run(&format!("--provider efa --dmabuf --exact s::t[cuda_to_host] --shard {}/4", device + 1))
            .exits(0);
        assert!(ran.argv(0, 0).starts_with("fi_x -p efa"));
        assert!(
            ran.argv(0, 1).starts_with(&format!("fi_x -D cuda -R -i {device} -d {nic}-rdm -p efa")),
            "{}",
            ran.argv(0, 1)
        );
        assert_eq!(ran.process(0, 1)["device"]["nic"], nic);
    }
    sandbox.write("hosts.yaml", "hosts: {name: a, nics: [own0, own1]}");
    assert!(sandbox.plan("--all --provider efa --hosts hosts.yaml").argv(0, 1).contains("-d own0-rdm"));
}

#[rstest]
fn hmem_support_is_checked(#[values("fi_check_hmem", "check_hmem")] checker: &str) {
    let sandbox = fabtests_pair("host_to_cuda");
    sandbox.program(checker, "exit 1");
    sandbox.run("").exits(0).ends("skipped", "no hmem support");
}

#[test]
fn a_skip_on_a_present_device_stands_out() {
    fabtests_pair("cuda_to_cuda")
        .run("--env CODE=61")
        .exits(0)
        .says("warning: s::t[cuda_to_cuda]: skipped with ENODATA although cuda 0");
}

#[test]
fn neuron_sides_get_adjacent_cores_once_the_device_is_free() {
    let sandbox = fabtests_pair("neuron_to_neuron");
    let listing =
        r#"echo '[{"nc_count": 4, "neuron_processes": []}, {"nc_count": 4, "neuron_processes": ['$(cat users)']}]'"#;
    sandbox.program("neuron-ls", listing);
    sandbox.write("users", r#"{"pid":1}"#);
    let flags = "--exact s::t[neuron_to_neuron] --shard 2/2";
    sandbox.run(&format!("{flags} --device-wait 0.1")).exits(3).ends("error", "still has processes");
    sandbox.write("users", "");
    let ran = sandbox.run(flags).exits(0);
    assert_eq!([0, 1].map(|side| ran.process(0, side)["env"]["NEURON_RT_VISIBLE_CORES"].clone()), ["4", "5"]);
    sandbox.program("neuron-ls", "echo '[{'");
    sandbox.run(flags).exits(3).ends("error", "garbled");
}

#[test]
fn rocm_is_pinned_by_its_variable() {
    let sandbox = with_gpus(0, "memory: rocr, command: printenv ROCR_VISIBLE_DEVICES");
    sandbox.program("rocm-smi", "echo '=== Info ==='; echo '0  35c'; echo '1  36c'");
    assert_eq!(sandbox.run("--exact s::t --shard 2/4").output(0, 0), "1\n");
    for (node, simds) in [0, 8, 8, 8].into_iter().enumerate() {
        sandbox.write(&format!("sys/class/kfd/kfd/topology/nodes/{node}/properties"), format!("simd_count {simds}\n"));
    }
    assert_eq!(sandbox.run("--exact s::t --shard 2/4 --env ROCR_VISIBLE_DEVICES=0,2").output(0, 0), "2\n");
}

#[test]
fn the_probe_verifies_device_memory() {
    let mut sandbox = Sandbox::new();
    sandbox.with_nvml(1);
    assert_eq!(sandbox.run("hmem::probe").outcomes(), ["passed"; 3]);
    assert_eq!(sandbox.run("hmem::probe --env STAND_IN_CORRUPT=1").says("wrong data").outcomes(), ["failed"; 3]);
    sandbox.set("STAND_IN_GPUS", 0);
    let ran = sandbox.start("run -m 'cuda_memory and not sweep'").finish().exits(0);
    assert!(ran.cases().iter().all(|case| case["reason"] == "no cuda device" || case["excluded"] == true));
}

#[test]
fn a_lone_process_takes_the_device_that_the_defaults_give_ranks() {
    let sandbox = Sandbox::with_suite(
        "defaults: {ranks: {per_device: cuda}}\ntests: {name: t, kind: unit, command: 'x {{memory}}'}",
    );
    assert_eq!(sandbox.plan("--all").exits(0).argv(0, 0), "x cuda");
}
