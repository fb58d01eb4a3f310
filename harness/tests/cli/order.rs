//! The order in which cases start, and a run's floor.

use rstest::rstest;

use crate::support::Sandbox;

/// The fixed port lets one case run at a time, whatever the number of workers.
fn project(rules: &str) -> Sandbox {
    let keys = "params: {n: [1, 2, 3, 4]}, ports: [19999], script: 'printf {{n}} >> started'";
    let sandbox = Sandbox::with_test(&format!("{keys}, rules: [{rules}]"));
    sandbox.write("fabrun-results/durations.json", r#"{"s::t[2]": 5, "s::t[4]": 9, "s::gone": 7}"#);
    sandbox
}

#[rstest]
#[case("", "-j 2", "4213")]
#[case("", "", "4213")]
#[case("", "-j 1", "1234")]
#[case("{if: n == 3, exclusive: true}", "-j 2", "2134")]
fn the_longest_start_first_and_reports_keep_the_order(#[case] rules: &str, #[case] flags: &str, #[case] order: &str) {
    let sandbox = project(rules);
    let ran = sandbox.run(flags).exits(0);
    assert_eq!(sandbox.read("started"), order);
    let ids: Vec<_> = ran.cases().iter().map(|case| case["id"].as_str().unwrap()).collect();
    assert_eq!(ids, ["s::t[1]", "s::t[2]", "s::t[3]", "s::t[4]"]);
}

#[test]
fn a_report_gives_the_durations_too() {
    let sandbox = project("");
    let case = r#"{"id": "s::t[3]", "marks": [], "outcome": "passed", "reason": "", "excluded": false, "duration_s": 60, "processes": []}"#;
    sandbox.write("earlier.json", format!(r#"{{"version": 1, "cases": [{case}]}}"#));
    sandbox.run("--shard-durations earlier.json").exits(0);
    assert_eq!(sandbox.read("started"), "3421");
}

#[rstest]
#[case(r#"{"s::other": 7}"#, 2)]
#[case("not JSON", 1)]
fn a_run_keeps_its_durations_beside_others(#[case] earlier: &str, #[case] entries: usize) {
    let sandbox = Sandbox::with_test("command: sleep 0.3");
    sandbox.write("fabrun-results/durations.json", earlier);
    sandbox.run("").exits(0);
    let kept = sandbox.json("fabrun-results/durations.json");
    assert!(kept["s::t"].as_f64().unwrap() >= 0.3);
    assert_eq!(kept.as_object().unwrap().len(), entries);
}

/// Each case ends only when all have started, and there are more of them than cores.
#[test]
fn idle_cases_do_not_wait_for_a_core() {
    let count = nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN).unwrap().unwrap() + 1;
    let numbers: Vec<_> = (0..count).collect();
    let script = format!("echo {{{{n}}}} >> started; until [ $(wc -l < started) = {count} ]; do sleep 0.1; done");
    let sandbox =
        Sandbox::with_test(&format!("idle: true, timeout: 60, params: {{n: {numbers:?}}}, script: '{script}'"));
    let ran = sandbox.run("").exits(0);
    assert_eq!(ran.cases().len(), numbers.len());
}

#[test]
fn the_floor_counts_the_cpu_time_of_descendants() {
    // The kernel charges the limit by whole ticks, so on busy cores it strikes a little early.
    let spin = r#"sh -c "ulimit -t 2; while :; do :; done" || true"#;
    let sandbox =
        Sandbox::with_test(&format!("params: {{s: ['{spin}', 'sleep 0.3']}}, command: [sh, -c, '{{{{s}}}}']"));
    let ran = sandbox.run("-j 1").exits(0);
    let [spinning, sleeping] = [0, 1].map(|case| ran.process(case, 0)["cpu_s"].as_f64().unwrap());
    assert!(spinning > 0.9 && sleeping < 0.3, "{spinning} {sleeping}");
    assert!((ran.json["floor"]["cpu_s"].as_f64().unwrap() - spinning - sleeping).abs() < 1e-6);

    let mut report = ran.json;
    report["duration_s"] = 33.into();
    report["floor"] = serde_json::json!({"longest_case_s": 12, "cpu_s": 60, "cores": 2});
    sandbox.write("long.json", report.to_string());
    sandbox.fabrun("report long.json").exits(0).says("time: 33.0s against a floor of 30.0s");
}
