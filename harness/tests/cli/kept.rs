//! Results that must not be lost, mixed up, or taken for another run's.

use nix::sys::signal::Signal;
use rstest::rstest;

use crate::support::{Sandbox, Started, eventually};

#[test]
fn reports_are_written_although_their_directory_was_removed() {
    let sandbox = Sandbox::with_test("command: rm -r out");
    sandbox.fabrun("run --all --out out --html out/r.html").exits(0).says("was removed during the run");
    assert_eq!(sandbox.json("out/results.json")["cases"][0]["outcome"], "passed");
    assert!(sandbox.read("out/r.html").contains("s::t"));
}

#[rstest]
#[case("--out out", "out/results.json")]
#[case("--json r.json", "r.json")]
fn a_second_run_does_not_get_the_files_of_the_first(#[case] flags: &str, #[case] file: &str) {
    let sandbox = Sandbox::with_test("script: 'echo >> started; until [ -e go ]; do sleep 0.02; done'");
    let mut first = sandbox.command(&format!("run --all {flags}")).stdout(std::process::Stdio::null()).spawn().unwrap();
    sandbox.wait_for("started");
    let second = sandbox.fabrun(&format!("run --all {flags}"));
    sandbox.write("go", "");
    assert!(first.wait().unwrap().success());
    second.exits(2).says("another run is writing it");
    assert_eq!(sandbox.json(file)["cases"][0]["outcome"], "passed");
}

#[rstest]
#[case("--all -m typo", 2)]
#[case("--no-such-flag", 2)]
#[case("--all nothing", 5)]
fn a_run_that_never_starts_leaves_no_report_in_its_name(#[case] flags: &str, #[case] code: i32) {
    let sandbox = Sandbox::with_test("command: 'true'");
    let reports = "--out out --json r.json --junit-xml=r.xml --html r.html --markdown r.md";
    sandbox.fabrun(&format!("run --all {reports}")).exits(0);
    sandbox.fabrun(&format!("run {flags} {reports}")).exits(code).says("r.json is from an earlier run");
    for name in ["out/results.json", "r.json", "r.xml", "r.html", "r.md"] {
        assert!(!sandbox.path(name).exists(), "{name}");
    }
    assert_eq!(sandbox.json(".r.json.old")["cases"][0]["outcome"], "passed");
}

#[test]
fn a_merge_that_never_starts_leaves_no_report_in_its_name() {
    let sandbox = Sandbox::with_test("command: 'true'");
    sandbox.fabrun("run --all --json merged.json").exits(0);
    sandbox.fabrun("merge missing.json --json merged.json").exits(2);
    assert!(!sandbox.path("merged.json").exists());
}

/// Of four cases the first fails, and the third hangs unless `go` exists. Each notes that it ran.
fn stuck_at_the_third(flags: &str) -> (Sandbox, Started) {
    let script = "echo {{n}} >> ran; case {{n}} in 1) exit 1;; 3) test -e go || { touch stuck; sleep 600; };; esac";
    let sandbox = Sandbox::with_test(&format!("params: {{n: [1, 2, 3, 4]}}, script: '{script}'"));
    let runner = sandbox.start(&format!("run --all -j 1 --out out {flags}"));
    sandbox.wait_for("stuck");
    (sandbox, runner)
}

fn end(sandbox: &Sandbox, runner: Started, signal: Signal) {
    runner.signal(signal);
    runner.finish();
    eventually("all processes end", || sandbox.survivors().is_empty());
    sandbox.write("go", "");
}

#[test]
fn a_killed_run_keeps_what_it_knew_and_says_what_it_did_not() {
    let (sandbox, runner) = stuck_at_the_third("");
    end(&sandbox, runner, Signal::SIGKILL);
    let outcomes = ["failed", "passed", "not_run", "not_run"];
    assert_eq!(sandbox.start("report out").finish().exits(1).says("did not finish").outcomes(), outcomes);
    assert_eq!(sandbox.fabrun("list --all --lf").exits(0).lines(), ["s::t[1]"]);

    let ran = sandbox.run("--out out");
    let kept = ran.stderr.lines().find_map(|line| line.split_once("are kept in ")).unwrap().1;
    assert_eq!(sandbox.start(&format!("report {kept}")).finish().outcomes(), outcomes);
}

#[test]
fn the_report_of_a_killed_run_without_a_failure_exits_3() {
    let (sandbox, runner) = stuck_at_the_third("--skip [1]");
    end(&sandbox, runner, Signal::SIGKILL);
    sandbox.fabrun("report out").exits(3);
}

#[rstest]
fn a_resumed_run_does_the_rest_and_reports_the_whole(
    #[values(Signal::SIGKILL, Signal::SIGINT)] signal: Signal,
    #[values("", "--all -j 1")] flags: &str,
) {
    let (sandbox, runner) = stuck_at_the_third("");
    sandbox.fabrun("run --all --resume out").exits(2).says("another run is writing it");
    end(&sandbox, runner, signal);
    let ran = sandbox.start(&format!("run --resume out {flags}")).finish().exits(1);
    assert_eq!(ran.outcomes(), ["failed", "passed", "passed", "passed"]);
    assert!(ran.json["errors"].is_null());
    assert_eq!(sandbox.json("out/results.json"), ran.json);
    assert!(!sandbox.path("out/results.partial.jsonl").exists());

    sandbox.fabrun("run --resume out").exits(1).says("3 passed, 1 failed");
    assert_eq!(sandbox.read("ran").replace('\n', ""), "12334");
}

#[test]
fn another_plan_is_not_resumed_and_costs_nothing() {
    let (sandbox, runner) = stuck_at_the_third("--env MY_TOKEN=1");
    end(&sandbox, runner, Signal::SIGINT);
    let before = sandbox.read("out/results.json");
    sandbox.fabrun("run --resume out").exits(2).says("a secret, which is not on record");
    sandbox.fabrun("run --resume out --out other").exits(2).says("stays in its directory");
    sandbox.fabrun("run --resume out --env MY_TOKEN=1 --skip [4]").exits(2).says("another plan");
    sandbox.fabrun("run --resume out --env MY_TOKEN=1 --shard 1/2").exits(2).says("another plan");
    sandbox.fabrun("run --resume typo --all").exits(2).says("typo");
    sandbox.write("suites/s.yaml", sandbox.read("suites/s.yaml").replace("exit 1", "true"));
    sandbox.fabrun("run --resume out --env MY_TOKEN=1").exits(2).says("another plan");
    assert_eq!(sandbox.read("out/results.json"), before);
    assert!(!sandbox.path("typo").exists());
}

#[test]
fn the_errors_of_every_file_in_a_directory_count() {
    let sandbox = Sandbox::new();
    sandbox.write("out/results/a.json", r#"{"version": 1, "cases": [{"id": "a", "outcome": "passed"}]}"#);
    sandbox.write("out/results/b.json", r#"{"version": 1, "cases": [], "errors": ["a tear-down failed"]}"#);
    sandbox.fabrun("report out --markdown -").says("## fabrun: failed").says("a tear-down failed");
}

#[test]
fn a_merge_of_no_cases_does_not_pass() {
    let sandbox = Sandbox::new();
    sandbox.write("empty.json", r#"{"version": 1, "cases": []}"#);
    sandbox.fabrun("merge empty.json").exits(3).says("empty.json holds no case");
}

#[test]
fn runs_that_save_one_baseline_at_once_all_get_into_it() {
    let sandbox = Sandbox::with_test(
        r"kind: benchmark, params: {n: [1, 2, 3, 4, 5, 6, 7, 8]}, parser: '(?<us>\d+)', script: 'touch at-{{n}}; until [ $(ls | grep -c ^at-) = 8 ]; do sleep 0.01; done; echo 1'",
    );
    let start = |number| {
        let mut command = sandbox.command(&format!("run --exact s::t[{number}] --save-baseline b.json"));
        command.env("FABRUN_LEASE_DIR", format!("leases-{number}"));
        sandbox.start_command(command)
    };
    for run in (1..=8).map(start).collect::<Vec<_>>() {
        run.finish().exits(0);
    }
    assert_eq!(sandbox.json("b.json")["cases"].as_array().unwrap().len(), 8);
}

#[test]
fn a_resumed_run_keeps_the_flags_that_are_not_repeated() {
    let (sandbox, runner) = stuck_at_the_third("--suites suites/s.yaml --env A=1 --env MY_TOKEN=1");
    end(&sandbox, runner, Signal::SIGKILL);
    let ran = sandbox.start("run --resume out --suites suites/s.yaml --env MY_TOKEN=1 --env B=2").finish().exits(1);
    assert_eq!(ran.process(3, 0)["env"], serde_json::json!({"A": "1", "MY_TOKEN": "***", "B": "2"}));
    assert!(["A=1", "B=2"].iter().all(|word| ran.json["run"]["argv"].to_string().contains(word)));
}

#[test]
fn a_run_of_the_last_failures_can_be_resumed() {
    let sandbox = Sandbox::with_test("params: {n: [1, 2, 3]}, command: 'true'");
    sandbox.write("fabrun-results/last-failed", "s::t[1]\ns::t[2]\n");
    sandbox.run("--lf --out out").exits(0);
    assert_eq!(sandbox.start("run --resume out").finish().exits(0).cases().len(), 2);
}

#[test]
fn a_report_that_is_also_an_input_stays() {
    let sandbox = Sandbox::with_test("command: 'true'");
    sandbox.run("--out out").exits(0);
    sandbox.fabrun("merge ./out missing --json out/results.json").exits(2);
    sandbox.fabrun("run --baseline out/results.json --out out -m typo").exits(2);
    sandbox.fabrun("run --compare=out/results.json --out out --typo").exits(2);
    assert!(sandbox.path("out/results.json").exists());
}

#[test]
fn an_error_of_the_run_outlasts_a_kill() {
    let stuck = "test -e go || { touch stuck; sleep 600; }";
    let tests = format!("tests: [{{name: a, fixtures: f, command: 'true'}}, {{name: b, script: '{stuck}'}}]");
    let sandbox = Sandbox::with_suite(&tests);
    sandbox.write("fixtures/f.yaml", "fixtures: {f: {teardown: 'false'}}");
    let runner = sandbox.start("run --all -j 1 --out out");
    sandbox.wait_for("stuck");
    end(&sandbox, runner, Signal::SIGKILL);
    let ran = sandbox.start("run --resume out").finish().exits(3).says("after s::a");
    assert_eq!(ran.outcomes(), ["passed"; 2]);
}
