//! All that people and programs read, word for word. Only times, paths and this machine's facts are masked.
//!
//! After a change that is meant, run these with `INSTA_UPDATE=always` and read the difference.

use insta::assert_snapshot;
use regex::Regex;
use rstest::rstest;

use crate::support::Sandbox;

const SUITE: &str = r#"
tests:
- {name: passes, params: {n: [1, 2]}, command: 'echo {{n}}'}
- {name: skips, command: [sh, -c, exit 61]}
- {name: absent, command: no-such-program}
- name: fails
  ready: up
  env: {API_TOKEN: hunter2}
  server: [sh, -c, 'echo up']
  client: [sh, -c, 'echo "it <broke>"; exit 22']
- name: study
  kind: benchmark
  command: [printf, '%s B: %s us\n', '8', '10', '8', '10.2', '1024', '20']
  parser: '(?<size>\d+) B: (?<us>\S+) us'
"#;

const MACHINE: &str = "hostname|kernel|architecture|cores|memory_bytes|os";

fn masked(sandbox: &Sandbox, text: &str) -> String {
    let mut text = text.replace(&sandbox.root().display().to_string(), "BOX").replace(crate::support::FABRUN, "fabrun");
    let masks = [
        (r"\d+\.\d\ds\b", "TIME"),
        (r#"("(?:duration|cpu|longest_case)_s": |time=")[0-9.e-]+"#, "${1}TIME"),
        (r"\d{4}-?\d\d-?\d\d[T-][0-9:.]+(Z|\+00:?00)", "DATE"),
        (r"time:   \d+", "time:   TIME"),
        (&format!(r#"("(?:{MACHINE})": )[^\n]*?(,?\n)"#), "${1}FACT${2}"),
        (&format!(r#"(\.(?:{MACHINE})" value=")[^"]*"#), "${1}FACT"),
    ];
    for (pattern, mask) in masks {
        text = Regex::new(pattern).unwrap().replace_all(&text, mask).into_owned();
    }
    text
}

#[test]
fn a_run_and_its_reports() {
    let sandbox = Sandbox::with_suite(SUITE);
    let ran = sandbox.fabrun("run --all -j 1 --out out --junit-xml junit.xml --markdown summary.md").exits(1);
    let (cases, summary) = ran.stdout.split_once("\n\n").unwrap();
    assert_snapshot!("failure_report", masked(&sandbox, cases));
    assert_snapshot!("summary", masked(&sandbox, summary));
    assert_snapshot!("json", masked(&sandbox, &sandbox.read("out/results.json")));
    assert_snapshot!("junit", masked(&sandbox, &sandbox.read("junit.xml")));
    assert_snapshot!("markdown", masked(&sandbox, &sandbox.read("summary.md")));
}

#[test]
fn a_plan() {
    let sandbox = Sandbox::with_suite(SUITE);
    assert_snapshot!("plan", sandbox.fabrun("plan --all --server a --client b").exits(0).stdout);
}

#[test]
fn the_shell_front_end() {
    let sandbox = crate::legacy::fabtests();
    sandbox.write("fi_cq_test.server", "1");
    sandbox.write("fi_mr_test.server", "61");
    assert_snapshot!("shell", sandbox.fabrun("runfabtests.sh -t unit -e fi_eq_test tcp").exits(1).stdout);
    let verbose = sandbox.fabrun("runfabtests.sh -vv -N -t unit tcp").exits(1).stdout;
    assert_snapshot!("shell_verbose", masked(&sandbox, &verbose));
}

#[rstest]
fn help(
    #[values("", "run", "accept", "debug", "merge", "report", "analyze", "schema", "runfabtests.py", "runfabtests.sh")]
    command: &str,
) {
    let mut sandbox = Sandbox::new();
    // Without a terminal, this is what the text is wrapped to.
    sandbox.set("COLUMNS", 100);
    let name = format!("help {command}").trim().replace([' ', '.'], "_");
    assert_snapshot!(name, sandbox.fabrun(&format!("{command} --help")).exits(0).stdout);
}
