//! Nothing outlives its case or the runner.

use nix::sys::signal::Signal;
use rstest::rstest;

use crate::support::{Sandbox, eventually};

/// Leaves a grandchild in a session of its own, with no environment, that ignores TERM.
const ESCAPE: &str = r#"(setsid env -i sh -c "trap \"\" TERM; : > escaped; exec sleep 600" &); until test -e escaped; do sleep 0.01; done"#;

#[test]
fn an_escaped_grandchild_ends_with_its_case() {
    let sandbox = Sandbox::with_suite(&format!(
        "tests:\n- {{name: a, command: [sh, -c, '{ESCAPE}']}}\n- {{name: b, command: [sh, -c, 'touch second; exec sleep 601']}}"
    ));
    let _runner = sandbox.start("run --all -j 1 --grace 100ms");
    sandbox.wait_for("second");
    assert!(!sandbox.survivors().iter().any(|command| command.starts_with("sleep 600")));
}

#[rstest]
#[case(Signal::SIGKILL, -1)]
#[case(Signal::SIGTERM, 143)]
#[case(Signal::SIGINT, 130)]
fn nothing_outlives_the_runner(#[case] signal: Signal, #[case] code: i32) {
    let sandbox = Sandbox::with_suite(&format!(
        "tests:\n- {{name: a, command: 'true'}}\n- {{name: b, command: [sh, -c, '{ESCAPE}; sleep 600']}}\n- {{name: c, command: 'true'}}"
    ));
    let mut stranger = std::process::Command::new("sleep").arg("600").spawn().unwrap();
    let runner = sandbox.start("run --all -j 1 --grace 100ms --out out --junit-xml junit.xml");
    sandbox.wait_for("escaped");
    runner.signal(signal);
    let ran = runner.finish().exits(code);
    eventually("all processes end", || sandbox.survivors().is_empty());
    let untouched = stranger.try_wait().unwrap().is_none();
    stranger.kill().unwrap();
    stranger.wait().unwrap();
    assert!(untouched);
    if signal == Signal::SIGKILL {
        assert!(sandbox.read("out/results.partial.jsonl").contains(r#""outcome":"passed""#));
    } else {
        assert_eq!(ran.outcomes(), ["passed", "not_run", "not_run"]);
        assert!(sandbox.read("junit.xml").contains(r#"tests="3""#));
    }
}

#[test]
fn a_killed_keeper_is_an_error_and_leaks_nothing() {
    let sandbox = Sandbox::with_test(&format!("command: [sh, -c, '{ESCAPE}; kill -9 $PPID; sleep 600']"));
    sandbox.run("").exits(3).ends("error", "keeper was killed");
    assert_eq!(sandbox.survivors(), [""; 0]);
}

#[test]
fn a_timeout_sends_term_and_then_kill() {
    let keys =
        r#"idle_timeout: 2, command: [sh, -c, 'trap "echo got TERM" TERM; echo up; while :; do sleep 0.1; done']"#;
    let ran = Sandbox::with_test(keys).run("").ends("failed", "timeout");
    assert!(ran.output(0, 0).contains("got TERM"));
    assert_eq!((&ran.process(0, 0)["exit_code"], &ran.process(0, 0)["signal"]), (&124.into(), &"SIGKILL".into()));
}

#[test]
fn tmp_is_private_and_removed() {
    let ran = Sandbox::with_test("command: 'stat -c %a:%n {{tmp}}'").run("").exits(0);
    let (mode, path) = ran.output(0, 0).trim().split_once(':').unwrap();
    assert_eq!(mode, "700");
    assert!(!std::path::Path::new(path).exists());
}
