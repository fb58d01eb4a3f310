//! `fabrun.yaml`, and the first and last lines of a run.

use rstest::rstest;

use crate::support::{Ran, Sandbox};

const SUITE: &str = "
vars: {word: suite}
tests:
- {name: t, marks: smoke, script: 'echo {{word}} ${A:-} ${B:-}'}
- {name: unmarked, command: 'true'}
";

const FILE: &str = "
provider: udp
marks: smoke
env: {A: file, B: file}
profiles:
  night: {provider: shm, set: {word: night}, hosts: hosts.yaml}
";

fn project() -> Sandbox {
    let sandbox = Sandbox::with_suite(SUITE).with_hosts(2);
    sandbox.write("fabrun.yaml", FILE);
    sandbox.write("deep/down/.keep", "");
    sandbox
}

fn from_below(sandbox: &Sandbox, arguments: &str) -> Ran {
    let mut command = sandbox.command(arguments);
    command.current_dir(sandbox.path("deep/down"));
    sandbox.start_command(command).finish()
}

#[rstest]
#[case("", "", "udp")]
#[case("--profile night", "", "shm")]
#[case("--profile night", "verbs", "verbs")]
#[case("--profile night --provider efa", "verbs", "efa")]
fn a_flag_beats_a_variable_which_beats_the_file(#[case] flags: &str, #[case] variable: &str, #[case] expected: &str) {
    let mut sandbox = project();
    sandbox.set("FABRUN_PROVIDER", variable);
    assert_eq!(from_below(&sandbox, &format!("plan {flags}")).exits(0).json["run"]["provider"], expected);
}

#[test]
fn it_is_found_from_below_and_its_paths_and_results_are_the_projects() {
    let sandbox = project();
    let ran = from_below(&sandbox, "run --profile night --env B=flag").exits(0);
    assert_eq!(ran.output(0, 0), "night file flag\n");
    let root = sandbox.root().display();
    assert_eq!(
        ran.lines()[0],
        format!("project: {root}; profile: night; hosts: h[1-2]; selection: -m 'smoke' (1 case)")
    );
    assert!(ran.lines().last().unwrap().starts_with("1 passed, 0 failed, 1 deselected in "));
    assert!(sandbox.path("fabrun-results").is_dir() && !sandbox.path("deep/down/fabrun-results").exists());
}

#[test]
fn a_project_takes_built_in_suites_beside_its_own() {
    let sandbox = project();
    sandbox.write("fabrun.yaml", "built-in: fabric/probe");
    sandbox.fabrun("list").exits(0).says("s::t\n").says("fabric::probe::sockets[tcp-stream]");
}

#[test]
fn an_acceptance_keeps_its_own_selection() {
    let sandbox = project();
    sandbox.write("fabrun.yaml", "keyword: nothing\nset: {least_memlock_gib: 0}");
    sandbox.fabrun("accept --level passive").exits(0).says("good: localhost");
}

#[rstest]
#[case("timeuot: 5", "", "fabrun.yaml:1: unknown flag `timeuot`; did you mean `timeout`?")]
#[case("\ntimeout: soon", "", "fabrun.yaml:2: invalid value 'soon'")]
#[case("strict: perhaps", "", "--strict is true or false")]
#[case("provider: [tcp, udp]", "", "--provider takes one value")]
#[case("profiles: {unused: {jobs: 0}}", "", "invalid value '0'")]
#[case("profiles: {night: {}}", "--profile nigth", "did you mean `night`?")]
#[case("a: 1\nb: 2", "", "2 mistakes")]
fn its_mistakes_are_named(#[case] file: &str, #[case] flags: &str, #[case] message: &str) {
    let sandbox = project();
    sandbox.write("fabrun.yaml", file);
    sandbox.fabrun(&format!("run {flags}")).exits(2).says(message);
}

#[test]
fn an_empty_file_only_marks_the_project() {
    let sandbox = project();
    sandbox.write("fabrun.yaml", "# nothing yet\n");
    assert_eq!(from_below(&sandbox, "run").exits(0).output(0, 0), "suite\n");
}

#[test]
fn hosts_can_be_a_list() {
    let sandbox = Sandbox::with_test("server: 'true', client: 'true'");
    sandbox.write("fabrun.yaml", "hosts: [a, b]");
    sandbox.fabrun("plan --all").exits(0).says("server on a").says("client on b");
}
