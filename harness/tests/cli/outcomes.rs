//! Every row of the outcome tables.

use rstest::rstest;

use crate::support::Sandbox;

#[rstest]
#[case("exit 0", "", "", "passed", "", 0)]
#[case("exit 61", "", "", "skipped", "ENODATA", 0)]
#[case("exit 38", "", "", "skipped", "ENOSYS", 0)]
#[case("exit 61", "", "--strict", "failed", "exit 61 (ENODATA)", 1)]
#[case("exit 38", "", "--strict", "failed", "exit 38 (ENOSYS)", 1)]
#[case("exit 124", "", "", "failed", "timeout", 1)]
#[case("exit 111", "", "", "failed", "exit 111", 1)]
#[case("kill -SEGV $$", "", "", "failed", "SIGSEGV", 1)]
#[case("kill -35 $$", "", "", "failed", "signal 35", 1)]
#[case("sleep 600", "timeout: 200ms", "--timeout 1h", "failed", "timeout after 200ms", 1)]
#[case("sleep 600", "", "--timeout 0.2", "failed", "timeout", 1)]
#[case("echo x; sleep 600", "idle_timeout: 200ms", "", "failed", "timeout: no output", 1)]
#[case("exit 61", "negative: true", "--strict", "passed", "", 0)]
#[case("exit 0", "negative: true", "", "failed", "must give ENODATA", 1)]
#[case("exit 38", "negative: true", "", "failed", "must give ENODATA", 1)]
#[case("exit 195", "skip_codes: 195", "", "skipped", "ENODATA", 0)]
#[case("exit 195", "", "", "failed", "exit 195", 1)]
#[case("printf done", "expect_output: ^done$", "", "passed", "", 0)]
#[case("echo other", "expect_output: done", "", "failed", "`done` is missing", 1)]
#[case("echo a WARN b >&2", "forbid_output: WARN", "", "failed", "a WARN b", 1)]
#[case("echo WARN; exit 61", "forbid_output: WARN", "", "failed", "WARN", 1)]
#[case("exit 0", "cwd: /nonexistent", "", "error", "/nonexistent", 3)]
#[case("exit 1", "requires: no-such-program", "", "skipped", "no-such-program is not installed", 0)]
#[case("exit 1", "requires: {check: 'false', reason: no widget}", "", "skipped", "no widget", 0)]
#[case("exit 0", "requires: {check: [sh, -c, 'kill -9 $$']}", "", "error", "crashed", 3)]
#[case("test -e seen || { touch seen; exit 1; }", "", "--retries 1", "flaky", "exit 1", 0)]
#[case("test -e seen && exit 61; touch seen; exit 1", "retries: 1", "", "failed", "on the retry: ENODATA", 1)]
fn a_lone_process(
    #[case] script: &str,
    #[case] keys: &str,
    #[case] flags: &str,
    #[case] outcome: &str,
    #[case] reason: &str,
    #[case] code: i32,
) {
    Sandbox::with_test(&format!("kind: unit, command: [sh, -c, '{script}'], {keys}"))
        .run(flags)
        .exits(code)
        .ends(outcome, reason);
}

/// The server is ready at once, and goes on when the client has started.
fn pair(server: &str, client: &str, keys: &str) -> Sandbox {
    Sandbox::with_test(&format!(
        "ready: up, server: [sh, -c, 'echo up; until test -e go; do sleep 0.01; done; {server}'], \
         client: [sh, -c, 'touch go; {client}'], {keys}"
    ))
}

#[rstest]
#[case("exit 0", "exit 0", "", "passed", "")]
#[case("exit 61", "exit 0", "", "skipped", "ENODATA")]
#[case("exit 0", "exit 38", "", "skipped", "ENOSYS")]
#[case("exit 61", "exit 5", "", "failed", "client: exit 5")]
#[case("exit 5", "exit 61", "", "failed", "server: exit 5")]
#[case("sleep 600", "exit 61", "", "skipped", "ENODATA")]
#[case("exit 61", "sleep 600", "", "skipped", "ENODATA")]
#[case("sleep 600", "exit 0", "timeout: 3", "failed", "server: timeout")]
#[case("sleep 600", "exit 0", "stop_server: true", "passed", "")]
#[case("exit 61", "exit 103", "abandoned_codes: 103", "skipped", "ENODATA")]
#[case("exit 0", "exit 103", "abandoned_codes: 103", "failed", "client: exit 103")]
#[case("exit 9", "exit 0", "rules: {server: {allow_failure: true}}", "passed", "")]
#[case("echo sum", "exit 0", "rules: {client: {expect_output: sum}}", "failed", "client: expected output")]
fn a_pair(#[case] server: &str, #[case] client: &str, #[case] keys: &str, #[case] outcome: &str, #[case] reason: &str) {
    pair(server, client, keys).run("").ends(outcome, reason);
}

#[test]
fn a_client_that_dies_early_is_the_only_cause() {
    let ran = pair("sleep 600", "exit 7", "").run("").exits(1);
    assert_eq!(ran.cases()[0]["reason"], "client: exit 7");
    assert_eq!(ran.process(0, 0)["status"], "stopped by fabrun");
}

#[rstest]
#[case(3, "failed")]
#[case(61, "skipped")]
fn a_server_that_dies_before_it_listens_gets_no_client(#[case] code: i32, #[case] outcome: &str) {
    let sandbox = Sandbox::with_test(&format!("server: [sh, -c, 'exit {code}'], client: touch started"));
    sandbox.run("").ends(outcome, "");
    assert!(!sandbox.path("started").exists());
}

#[test]
fn a_server_that_never_listens_says_so() {
    let ran = Sandbox::with_test("server: sleep 600, client: 'true', timeout: 300ms")
        .run("")
        .ends("failed", "never became ready");
    assert_eq!(ran.process(0, 0)["exit_code"], 124);
}

#[rstest]
fn readiness_is_observed_in_a_slow_grandchild(#[values("tcp", "udp", "unix")] transport: &str) {
    let probe = format!("probe 127.0.0.1 --transport {transport} --max-size 1K --port {{{{port}}}}");
    let keys = format!(r#"server: [sh, -c, 'sleep 0.3; "$EXE" {probe} --listen; true'], client: 'fabrun {probe}'"#);
    Sandbox::with_test(&keys).run("").exits(0).ends("passed", "");
}

#[test]
fn the_probe_notices_wrong_bytes() {
    let keys = "command: 'fabrun probe 127.0.0.1 --port {{port}}', server: {args: --listen}, client: {args: --seed 2}";
    Sandbox::with_test(keys).run("").exits(1).says("wrong data at byte 0");
}

#[rstest]
#[case("together", 4)]
#[case("sequential", 3)]
fn every_client_counts(#[case] start: &str, #[case] processes: usize) {
    let keys = format!(
        "kind: multinode, clients: 3, start: {start}, ready: up, server: echo up, client: 'test {{{{rank}}}} != 2'"
    );
    let ran = Sandbox::with_test(&keys).run("").exits(1).ends("failed", "client 2: exit 1");
    assert_eq!(ran.cases()[0]["processes"].as_array().unwrap().len(), processes);
}

#[rstest]
#[case("fail", 1, "xfailed", 0)]
#[case("fail", 0, "xpassed", 1)]
#[case("fail", 61, "skipped", 0)]
#[case("skip", 61, "skipped", 0)]
#[case("skip", 0, "xpassed", 1)]
#[case("skip", 1, "failed", 1)]
fn expectations(#[case] expect: &str, #[case] exit: i32, #[case] outcome: &str, #[case] code: i32) {
    let sandbox = Sandbox::with_test(&format!("command: [sh, -c, 'exit {exit}']"));
    sandbox.write("exclusions.yaml", format!("exclusions: [{{id: 's::*', expect: {expect}, reason: known}}]"));
    sandbox.run("").exits(code).ends(outcome, "");
}

#[test]
fn a_missing_program_skips_only_in_the_default_run() {
    let sandbox = Sandbox::with_test("command: no-such-program, marks: smoke, remedy: get it");
    sandbox.start("run").finish().exits(0).ends("skipped", "not installed on localhost: get it");
    for selection in ["--all", "-m smoke", "--exact s::t", "--suites suites"] {
        sandbox.start(&format!("run {selection}")).finish().exits(3).ends("error", "get it");
    }
}

#[test]
fn a_failure_outranks_an_error_in_the_exit_status() {
    let sandbox = Sandbox::with_test("params: {program: [no-such-program, 'false']}, command: '{{program}}'");
    assert_eq!(sandbox.run("").exits(1).outcomes(), ["error", "failed"]);
}

#[test]
fn a_check_is_asked_once() {
    let sandbox =
        Sandbox::with_test("params: {n: [1, 2, 3, 4]}, command: 'true', requires: {check: [sh, -c, 'echo >> asked']}");
    sandbox.run("-j 4").exits(0);
    assert_eq!(sandbox.read("asked"), "\n");
}
