//! `script`, and shell syntax where no shell reads it.

use rstest::rstest;

use crate::support::Sandbox;

#[rstest]
#[case("command: echo hi > f && false", "`>`")]
#[case("command: true && false", "`&&`")]
#[case("command: echo hi | grep no", "`|`")]
#[case("command: echo hi; false", "`;`")]
#[case("command: echo 2>/dev/null", "`>`")]
#[case("command: echo, args: hi >>f", "`>>`")]
#[case("server: sleep 1 &, client: 'true'", "`&`")]
#[case("command: 'true', requires: {check: true || false}", "`||`")]
#[case("command: 'true', fixtures: f", "`>`")]
#[case(r#"command: "echo one\nfalse\n""#, "`false`")]
fn shell_syntax_in_a_command_is_an_error_of_that_case(#[case] keys: &str, #[case] named: &str) {
    let sandbox = Sandbox::with_suite(&format!(
        "defaults: {{marks: smoke}}\ntests: [{{name: a, {keys}}}, {{name: b, command: 'true'}}]"
    ));
    sandbox.write("fixtures/f.yaml", "fixtures: {f: {setup: echo made > file}}");
    assert_eq!(sandbox.run("").exits(3).ends("error", named).says("`script:`").outcomes(), ["error", "passed"]);
    sandbox.fabrun("check").exits(1).says("`script:`");
}

#[rstest]
#[case(r#""echo '>' \\| \"&&\" tcp;ofi_rxm""#, "> | && tcp;ofi_rxm", 0)]
#[case("echo a|b", "a|b", 1)]
#[case(r#""echo one\n  false""#, "one false", 1)]
#[case("[echo, '>', $HOME]", "> $HOME", 0)]
#[case("'echo {{ \">\" }}'", ">", 0)]
#[case(r#""echo one \\\n false""#, "one false", 0)]
#[case("echo $HOME", "$HOME", 1)]
#[case(r#""echo one\n--two\nno-such-program""#, "one --two no-such-program", 1)]
fn what_may_be_an_argument_stays_one(#[case] command: &str, #[case] printed: &str, #[case] status_of_check: i32) {
    let sandbox = Sandbox::with_test(&format!("marks: smoke, command: {command}"));
    assert_eq!(sandbox.run("").exits(0).output(0, 0).trim_end(), printed);
    sandbox.fabrun("check").exits(status_of_check);
}

fn with_script(script: &str) -> Sandbox {
    let indented = script.replace('\n', "\n    ");
    Sandbox::with_suite(&format!("tests:\n- name: t\n  vars: {{v: 1}}\n  script: |\n    {indented}\n"))
}

const AWKWARD: &str = r#"a  'b" $(touch ran) `touch ran`; touch ran * \"#;

#[rstest]
#[case("printf '%s\\n' {{v}}")]
#[case("printf '%s\\n' \"{{v}}\"")]
#[case("printf '%s\\n' '{{v}}'")]
#[case("printf '%s\\n' \"$(printf %s {{v}})\"")]
#[case("# it's {{v}}\nprintf '%s\\n' {{v}}")]
#[case("true;# it's\nprintf '%s\\n' {{v}}")]
#[case("printf '%s\\n' \"$(case a in a) printf %s {{v}};; esac)\"")]
#[case("x=\"${{v}}\"; printf '%s\\n' \"${x#?}\"")]
#[case("x=\"\\{{v}}\"; printf '%s\\n' \"${x#?}\"")]
#[case("show() { printf '%s\\n' {{v}}; }\nshow other")]
#[case("cat <<END\n{{v}}\nEND")]
#[case("cat <<'END' >/dev/null\nit's\nEND\nprintf '%s\\n' {{v}}")]
fn a_value_reaches_a_script_as_data(#[case] script: &str) {
    let sandbox = with_script(script);
    let ran = sandbox.run(&format!("--set {}", shell_words::quote(&format!("v={AWKWARD}")))).exits(0);
    assert_eq!(ran.output(0, 0), format!("{AWKWARD}\n"));
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn arithmetic_takes_whole_numbers_only() {
    let sandbox = with_script("echo $(( ({{v}} + 1) * 2 )) {{v}}");
    assert_eq!(sandbox.run("--set v=20").exits(0).output(0, 0), "42 20\n");
    sandbox.run("--set 'v=a[$(touch ran)]'").exits(1).says("not a whole number");
    sandbox.run("--set v=010").exits(1).says("not a whole number");
    assert!(!sandbox.path("ran").exists());
}

#[rstest]
#[case("echo hi > f && false", "failed")]
#[case("false\ntrue", "failed")]
#[case("echo $NOT_SET_ANYWHERE", "failed")]
#[case("exit 61", "skipped")]
#[case("echo hi | grep -q hi", "passed")]
fn a_script_ends_at_its_first_failure(#[case] script: &str, #[case] outcome: &str) {
    with_script(script).run("").ends(outcome, "");
}

#[test]
fn each_side_may_have_a_script_and_arguments() {
    let keys = "ready: up, server: {script: 'echo up'}, client: {script: 'echo {{role}} \"$@\"', args: a b}";
    assert_eq!(Sandbox::with_test(keys).run("").exits(0).output(0, 1), "client a b\n");
}

#[rstest]
#[case("script: x, command: x", "not both")]
#[case("script: 'echo {{typo}}'", "unknown placeholder `typo`")]
#[case(r#"script: "cat <<'E'\n{{port}}\nE""#, "here-document")]
fn a_bad_script_is_refused(#[case] keys: &str, #[case] message: &str) {
    Sandbox::with_test(keys).run("").exits(2).says(message);
}
