//! Where cases go when a host skips them or drops them, and who is blamed.

use rstest::rstest;

use crate::fleets::{HOSTS, cases, hosts_used, verdicts};
use crate::support::Sandbox;

const KILL_AGENT: &str = "kill -9 $(cat pid-$NAME); sleep 600";

/// Half of the cases are the second pair's own, and it may take one more before it is known to skip.
#[rstest]
#[case("client: sleep 0.2, requires: {check: [sh, -c, 'test $NAME != h4']}")]
#[case("client: [sh, -c, 'test $NAME = h4 && exit 61; sleep 0.2']")]
fn a_host_that_skips_at_once_does_not_draw_the_others_cases(#[case] keys: &str) {
    let sandbox = cases(16, &format!("exclusive: true, ready: up, server: [sh, -c, 'echo up'], {keys}")).with_hosts(4);
    // A benchmark waits until all hosts have answered, and the `last` cases wait for it.
    sandbox.write("suites/a.yaml", r"tests: {name: t, kind: benchmark, command: echo 1, parser: '(?<us>\d+)'}");
    sandbox.write("suites/s.yaml", sandbox.read("suites/s.yaml").replace("exclusive:", "last: true, exclusive:"));
    let ran = sandbox.run(HOSTS);
    let skipped = ran.outcomes().into_iter().filter(|&outcome| outcome == "skipped").count();
    assert!((1..=9).contains(&skipped), "{}", ran.stdout);
}

#[rstest]
#[case("command: 'true', requires: {check: [sh, -c, 'test $NAME = h1']}")]
#[case("command: 'true', memory: cuda")]
fn a_lone_case_goes_to_the_server_when_the_client_lacks_something(#[case] keys: &str) {
    let mut sandbox = cases(6, keys).with_hosts(2);
    sandbox.without_nvml();
    sandbox.program(
        "nvidia-smi",
        "test $NAME = h1 || { echo No devices were found; exit 6; }; echo 'GPU 0: A (UUID: GPU-a)'",
    );
    assert_eq!(sandbox.run(HOSTS).exits(0).outcomes(), ["passed"; 6]);
}

#[test]
fn a_case_is_not_sent_back_to_the_host_that_dropped_it() {
    let command = format!("[sh, -c, 'if [ $NAME = h2 ]; then {KILL_AGENT}; fi; sleep 1']");
    let ran = cases(8, &format!("exclusive: true, command: {command}")).with_hosts(4).run(HOSTS);
    assert_eq!(ran.outcomes(), ["passed"; 8]);
    assert!(!hosts_used(&ran).contains("h2"));
}

#[test]
fn a_case_that_breaks_every_host_is_stopped_and_gets_none_blamed() {
    let sandbox = Sandbox::with_suite(&format!(
        "tests:\n- {{name: a, ranks: 4, command: 'true'}}\n- {{name: b, last: true, command: [sh, -c, '{KILL_AGENT}']}}"
    ));
    let ran = sandbox.with_hosts(4).run(HOSTS).exits(3).says("the case itself may be the cause");
    assert_eq!(ran.cases()[1]["attempts"], 2);
    assert_eq!(verdicts(&ran), ["good"; 4]);
}

/// The second case lets the host back, and lasts until it has a new agent.
#[test]
fn ranks_that_ran_without_a_host_fail_the_run_although_it_comes_back() {
    let sandbox = Sandbox::with_suite(&format!(
        "tests:\n- {{name: a, ranks: 3, command: [sh, -c, 'test $NAME != h2 || {{ touch down-h2; {KILL_AGENT}; }}']}}\n\
         - {{name: b, last: true, command: [sh, -c, 'rm pid-h2 down-h2; until [ -e pid-h2 ]; do sleep 0.1; done']}}"
    ));
    let ran = sandbox.with_hosts(3).run(HOSTS).exits(3).says("ran without some of them");
    assert_eq!(ran.outcomes(), ["passed"; 2]);
}

#[test]
fn ranks_that_fail_without_a_host_are_not_blamed() {
    let sandbox = Sandbox::with_test("ranks: {per_host: 1}, command: 'test {{world_size}} = 3'").with_hosts(3);
    sandbox.write("down-h3", "");
    let ran = sandbox.run(HOSTS).exits(3).ends("error", "it ran without h3, and then: ");
    assert!(ran.cases()[0]["findings"].is_null());
}

#[test]
fn a_host_that_dies_while_idle_is_unreachable() {
    let sandbox = Sandbox::with_suite(
        "tests:\n- {name: a, ranks: 2, command: 'true'}\n\
         - {name: b, last: true, fixtures: f, command: [sh, -c, 'touch down-h2; kill -9 $(cat pid-h2); until [ -e refused-h2 ]; do sleep 0.1; done']}",
    );
    sandbox.write("fixtures/f.yaml", "fixtures: {f: {scope: run, setup: 'true'}}");
    assert_eq!(verdicts(&sandbox.with_hosts(2).run(HOSTS).exits(3)), ["good", "unreachable"]);
}

/// The first server ends the client's agent, and is ready only when there is a new one.
#[test]
fn a_process_does_not_start_on_a_link_without_its_leases() {
    let replace = "old=$(cat pid-h2); rm pid-h2; kill -9 $old; until [ -e pid-h2 ]; do sleep 0.1; done; sleep 2";
    let server = format!("[sh, -c, 'if mkdir once; then {replace}; fi; echo up']");
    let ran = Sandbox::with_test(&format!("ready: up, server: {server}, client: 'true'")).with_hosts(2).run(HOSTS);
    assert_eq!(ran.exits(0).cases()[0]["attempts"], 2);
}

#[test]
fn a_silent_first_host_does_not_hold_up_a_fixture_of_the_run() {
    let sandbox = Sandbox::with_test("fixtures: f, command: touch ran").with_hosts(3);
    sandbox.write("fixtures/f.yaml", "fixtures: {f: {scope: run, setup: 'true'}}");
    sandbox.write("silent-h1", "");
    let runner = sandbox.start(&format!("run --all {HOSTS} --connect-timeout 1h"));
    sandbox.wait_for("ran");
    runner.signal(nix::sys::signal::Signal::SIGTERM);
    assert!(["h2", "h3"].contains(&runner.finish().process(0, 0)["host"].as_str().unwrap()));
}

#[test]
fn benchmarks_measure_the_same_host_whatever_is_selected() {
    let sandbox = cases(3, r"kind: benchmark, command: echo 1, parser: '(?<us>\d+)'").with_hosts(2);
    assert_eq!(Vec::from_iter(hosts_used(&sandbox.run(HOSTS).exits(0))), ["h1"]);
}
