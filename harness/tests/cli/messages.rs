//! A failure or a mistake says what to look at.

use rstest::rstest;

use crate::support::Sandbox;

#[test]
fn the_process_that_failed_comes_first() {
    let sandbox = Sandbox::with_test("ready: {after: 0}, server: sleep 600, client: {script: 'seq 100; exit 3'}");
    let ran = sandbox.run("").exits(1).says("client: exit 3\n  client on localhost: exit 3\n");
    assert_eq!(ran.says("[earlier lines left out]\n    | 81\n").process(0, 1)["is_culprit"], true);
    sandbox.run("-v").says("    | 1\n");
}

#[test]
fn a_missing_program_is_reported_once() {
    let ran = Sandbox::with_test("params: {n: [1, 2, 3]}, command: absent").run("").exits(3);
    assert_eq!(ran.says("3 cases: absent is not installed").stdout.matches("absent").count(), 1);
}

#[rstest]
#[case("", "host: exit 3")]
#[case("convention: fabtests_bare,", "host: exit 3 (ESRCH)")]
fn an_errno_is_named_where_the_convention_has_them(#[case] convention: &str, #[case] reason: &str) {
    let ran = Sandbox::with_test(&format!("{convention} script: exit 3")).run("").exits(1);
    assert_eq!((&ran.cases()[0]["reason"], &ran.process(0, 0)["exit_code"]), (&reason.into(), &3.into()));
}

#[test]
fn a_server_that_never_ends_suggests_stop_server() {
    let sandbox = Sandbox::with_test("ready: {after: 0}, timeout: 3s, server: sleep 600, client: 'true'");
    sandbox.run("").exits(1).ends("failed", "`stop_server: true`");
}

#[rstest]
#[case("tests:\n- name: t\n  command: {{project}}/run.sh")]
#[case("tests:\n- name: t\n  command: x\n  args: {{port}}")]
#[case("tests:\n- {name: t, command: [echo, a{{port}}]}")]
fn unquoted_braces_say_to_quote(#[case] suite: &str) {
    Sandbox::with_suite(suite).fabrun("list").exits(2).says("quote");
}

#[test]
fn until_gives_its_format() {
    let sandbox = Sandbox::with_test("command: x");
    sandbox.write("exclusions.yaml", "exclusions: {id: 's::t', reason: r, until: 30/06/2030}");
    sandbox.fabrun("check").exits(2).says("YYYY-MM-DD");
}

#[test]
fn all_mistakes_of_a_file_come_at_once() {
    let suite = "tests:\n- name: a\n  command: x\n  timeuot: 1\n  retries: many\n- {name: b, command: 'x {{prot}}'}\n\
                 - {name: c, command: x, marks: smoek}";
    let ran = Sandbox::with_suite(suite).fabrun("check").exits(2).says("4 mistakes");
    ["s.yaml:4: ", "s.yaml:5: ", "s.yaml:6: ", "s.yaml:7: "].into_iter().fold(ran, |ran, place| ran.says(place));
}

#[test]
fn check_finds_a_borrowed_parameter() {
    let sandbox = Sandbox::with_test("marks: unit, params: {warmup: [3]}, command: 'echo {{warmup}}'");
    sandbox.fabrun("check").exits(1).says("`warmup` is a built-in parameter, which adds arguments to s::t");
}
