//! Studies of real programs.

use serde_json::json;

use crate::support::Sandbox;
use crate::support::network::Network;

crate::trials! {
    ["fi_pingpong"] => a_study_of_fi_pingpong;
    ["iperf3"] => a_suite_for_iperf3_uses_a_service, the_built_in_iperf3_suite_runs;
    ["root", "namespaces", "tc", "iperf3"] => a_link_at_a_quarter_fails_its_baseline_and_its_limit;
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

fn the_built_in_iperf3_suite_runs() {
    let ran = Sandbox::new().start("run -m iperf3 --set seconds=1 --set udp_rate=10M").finish().exits(0).says("bit/s");
    assert_eq!(ran.outcomes(), ["passed"; 2]);
}

fn a_link_at_a_quarter_fails_its_baseline_and_its_limit() {
    let sandbox = Sandbox::with_suite(
        "defaults:
  kind: benchmark
  server: iperf3 -s -1 -p {{port}}
  client: iperf3 -c {{server_address}} -p {{port}} -t 1 -J
tests:
- {name: baseline, launches: 3, confirm_launches: 3, tolerance: 40%}
- name: limit
  metrics: {throughput: {json: end.sum_received.bits_per_second, unit: bit/s, at_least: 20 Mbit/s}}",
    );
    let network = Network::new(2);
    network.write_hosts_file(&sandbox);
    // Slow enough for a busy machine to fill.
    let run = |rate: &str, flags: &str| {
        network.run(2, &format!("tc qdisc replace dev eth0 root tbf rate {rate} burst 32kb latency 50ms"));
        network.start(&sandbox, &format!("run --all --hosts hosts.yaml {flags}")).finish()
    };
    run("40mbit", "-k baseline --save-baseline b.json").exits(0);
    run("40mbit", "-k limit").exits(0);
    run("10mbit", "-k baseline --baseline b.json").exits(1).ends("failed", "lower than the baseline's");
    run("10mbit", "-k limit").exits(1).ends("failed", "is under the limit of 20 Mbit/s");
}
