//! Set-up and tear-down.

use rstest::rstest;

use crate::support::{Sandbox, fixture_order};

fn with_fixture(fixture: &str, test: &str) -> Sandbox {
    let sandbox = Sandbox::with_test(&format!("params: {{n: [1, 2]}}, fixtures: f, {test}"));
    sandbox.write("fixtures/f.yaml", format!("fixtures:\n  f: {{{fixture}}}"));
    sandbox
}

#[test]
fn scopes_unwind_in_order() {
    fixture_order::check(&Sandbox::new(), "");
}

#[test]
fn values_and_variables_reach_the_test() {
    let fixture =
        "setup: [sh, -c, 'echo made{{n}} | tee {{tmp}}/file'], values: {v: '{{output}}!'}, env: {E: '{{output}}?'}";
    let ran = with_fixture(fixture, "command: [sh, -c, 'echo {{f.v}} $E $(cat {{tmp}}/file)']").run("").exits(0);
    assert_eq!(ran.output(1, 0), "made2! made2? made2\n");
}

#[test]
fn a_service_is_ready_before_its_test_and_gone_after() {
    let probe = "fabrun probe 127.0.0.1 --max-size 1K";
    let sandbox = with_fixture(
        &format!("service: '{probe} --listen --port {{{{port}}}}'"),
        &format!("command: '{probe} --port {{{{f.port}}}}'"),
    );
    assert_eq!(sandbox.run("").exits(0).outcomes(), ["passed"; 2]);
    let sandbox = with_fixture("scope: run, service: [sh, -c, 'echo up; sleep 600'], ready: up", "command: 'true'");
    sandbox.run("").exits(0);
    assert_eq!(sandbox.survivors(), [""; 0]);
}

#[rstest]
#[case("setup: [sh, -c, 'echo out of $((6 * 7)); exit 61']")]
#[case("service: [sh, -c, 'echo out of $((6 * 7)); exit 61']")]
fn a_failed_set_up_is_shown_once(#[case] step: &str) {
    let ran = with_fixture(&format!("scope: run, {step}"), "command: 'true'")
        .run("")
        .exits(3)
        .ends("error", "the fixture f failed");
    assert_eq!((ran.outcomes(), ran.stdout.matches("out of 42").count()), (vec!["error"; 2], 1));
}

#[test]
fn a_failed_tear_down_is_reported_and_hides_no_result() {
    with_fixture("teardown: 'false'", "command: 'true'").run("").exits(3).says("teardown: exit 1").ends("passed", "");
}

#[rstest]
#[case("needs: f", "'true'", "f.yaml:2: fixtures need each other in a circle")]
#[case("needs: g", "'true'", "unknown fixture `g`")]
#[case("scope: run, setup: 'echo {{n}}'", "'true'", "in the fixture `f`: unknown placeholder `n`")]
#[case("", "'echo {{f.prot}}'", "did you mean `port`?")]
fn a_bad_fixture_runs_nothing(#[case] fixture: &str, #[case] command: &str, #[case] message: &str) {
    with_fixture(fixture, &format!("command: {command}")).run("").exits(2).says(message);
}
