//! Sweeps over throttled namespaces, and a study of a real program.

use serde_json::json;

use crate::support::Sandbox;
use crate::support::network::Network;

crate::trials! {
    ["root", "namespaces", "tc"] => a_throttled_host_is_named, a_throttled_path_is_named;
    ["fi_pingpong"] => a_study_of_fi_pingpong;
    ["iperf3"] => a_suite_for_iperf3_uses_a_service;
}

fn suspects(throttle: impl Fn(&Network)) -> serde_json::Value {
    // The throttle takes 400 ms, so even a machine that is very busy cannot blur it.
    let sandbox = Sandbox::with_test("kind: sweep, threshold: 0.1, args: --min-size 1M --max-size 1M --iterations 1");
    let network = Network::new(4);
    network.write_hosts_file(&sandbox);
    throttle(&network);
    network.start(&sandbox, "run --all --hosts hosts.yaml").finish().exits(1).says("us for 1048576 B").cases()[0]["suspects"].clone()
}

fn a_throttled_host_is_named() {
    let found = suspects(|network| network.run(3, "tc qdisc add dev eth0 root tbf rate 10mbit burst 64kb latency 2s"));
    assert_eq!(found, json!([{"hosts": ["h3"]}]));
}

fn a_throttled_path_is_named() {
    let script = format!(
        "tc qdisc add dev eth0 root handle 1: htb; tc class add dev eth0 parent 1: classid 1:1 htb rate 10mbit
         tc filter add dev eth0 parent 1: protocol ip u32 match ip dst {} flowid 1:1",
        Network::address(4)
    );
    assert_eq!(suspects(|network| network.run(2, &script)), json!([{"hosts": ["h2", "h4"]}]));
}

fn a_study_of_fi_pingpong() {
    let sandbox = Sandbox::with_suite(
        "tests:
- name: t
  kind: benchmark
  variants: {size: [64, 4096]}
  command: fi_pingpong -p tcp -e msg -I 5 -S {{size}}
  server: {args: '-B {{port}}'}
  client: {args: '-P {{port}} {{server_address}}'}
  launches: 3
  stability: {cv: 0}",
    );
    let ran = sandbox.run("").exits(0).ends("passed", "repeated");
    let case = &ran.cases()[0];
    assert_eq!((&case["groups"][1]["size_bytes"], &case["groups"][1]["samples"]), (&json!(4096), &json!(3)));
    let read = |name: &str| sandbox.read(&format!("{}/{name}", case["benchmark"]["artefacts"].as_str().unwrap()));
    assert!(
        read("raw.csv").contains(",repeat_2,")
            && read("summary.csv").contains(",repeat,6,")
            && read("manifest.json").contains("fi_pingpong")
    );
}

fn a_suite_for_iperf3_uses_a_service() {
    let project = format!("{}/docs/examples/iperf3", crate::support::REPOSITORY);
    let ran = Sandbox::new().run(&format!("--project {project}")).exits(0);
    assert_eq!(ran.outcomes(), ["passed"; 4]);
}
