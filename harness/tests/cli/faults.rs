//! Files as people save them, limits, and a machine that misbehaves.

use std::process::Stdio;

use rstest::rstest;

use crate::support::{Sandbox, eventually};

const SUITE: &str = "tests:\n  - name: größe\n    command: 'true'\n    exclusive: true\n    marks: [unit]\n    params: {v: [1.10]}\n    env: {A: '1', B: 'true'}\n";
const EXCLUSIONS: &str = "exclusions:\n  - id: ['*ö*']\n    reason: größer\n    expect: fail\n";
const HOSTS: &str = "hosts:\n  - name: knoten-ä\n    env: {C: '2.50'}\n";

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[rstest]
#[case::crlf(|text: &str| text.replace('\n', "\r\n").into())]
#[case::bom(|text: &str| format!("\u{feff}{text}").into())]
#[case::utf16(|text: &str| utf16(&text.replace('\n', "\r\n")))]
#[case::marker(|text: &str| format!("---\n{text}").into())]
#[case::trailing_spaces(|text: &str| text.replace('\n', "  \n").into())]
#[case::yes(|text: &str| text.replace(": true", ": yes").into())]
#[case::unquoted(|text: &str| text.replace("'1'", "1").replace("'true'", "true").replace("'2.50'", "2.50").into())]
#[case::single_values(|text: &str| text.replace(['[', ']'], "").into())]
fn a_file_means_the_same_however_it_is_saved(#[case] save: fn(&str) -> Vec<u8>) {
    let plan = |save: fn(&str) -> Vec<u8>, ending: &str| {
        let sandbox = Sandbox::new();
        for (name, text) in [("suites/s", SUITE), ("exclusions", EXCLUSIONS), ("hosts", HOSTS)] {
            sandbox.write(&format!("{name}.{ending}"), save(text));
        }
        let explained = sandbox.fabrun(&format!("explain größe --all --hosts hosts.{ending}")).exits(0);
        explained
            .lines()
            .into_iter()
            .filter(|line| !line.contains("defined at"))
            .map(|line| line.split(" by ").next().unwrap())
            .collect::<String>()
    };
    let clean = plan(|text| text.into(), "yaml");
    assert!(
        ["s::größe[1.10]", "knoten-ä: C=2.50 A=1 B=true true", "expected to fail"]
            .iter()
            .all(|part| clean.contains(part)),
        "{clean}"
    );
    assert_eq!(plan(save, "yml"), clean);
}

#[rstest]
#[case(format!("# {}", "x".repeat(17 << 20)), "limit of 16 MiB")]
#[case(format!("anchors: {}{}", "[".repeat(200_000), "]".repeat(200_000)), "nested")]
#[case(format!("anchors:\n{}", (1..300).map(|depth| format!("{}a:\n", " ".repeat(depth))).collect::<String>()), "nested")]
#[case(format!("anchors: [&a0 x{}]", (1..40).map(|n| format!(", &a{n} [*a{0}, *a{0}]", n - 1)).collect::<String>()), "aliases expand")]
#[case(format!("tests: {{name: t, command: x, params: {{a: &n {:?}, b: *n, c: *n, d: *n}}}}", [1; 999]), "limit of 1000000 cases")]
#[case("tests: {name: t, command: x, ranks: 20000}".to_owned(), "from 1 to 16384")]
fn past_a_limit_a_file_is_refused(#[case] text: String, #[case] message: &str) {
    Sandbox::with_suite(&text).run("").exits(2).says("s.yaml").says(message);
}

#[rstest]
#[case("--json")]
#[case("--junit-xml")]
#[case("--html")]
#[case("--markdown")]
#[case("--out")]
#[case("--save-baseline")]
fn an_unwritable_path_is_found_before_anything_runs(#[case] flag: &str) {
    let sandbox = Sandbox::with_test("command: touch ran");
    sandbox
        .fabrun(&format!("run --all {flag} /proc/nowhere/report"))
        .exits(2)
        .says("/proc/nowhere")
        .says("cannot write");
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn a_full_disk_under_one_report_costs_no_other() {
    let sandbox = Sandbox::with_test("command: 'true'");
    assert_eq!(sandbox.run("--html /dev/full").exits(3).says("No space left").outcomes(), ["passed"]);
}

#[test]
fn a_log_that_cannot_be_written_is_an_error() {
    let sandbox = Sandbox::with_test("command: echo text");
    let log = sandbox.run("--out out").process(0, 0)["log"].as_str().unwrap().to_owned();
    std::fs::remove_file(&log).and_then(|()| std::os::unix::fs::symlink("/dev/full", &log)).unwrap();
    sandbox.run("--out out").exits(3).ends("error", "No space left");
}

#[test]
fn a_closed_stdout_loses_no_result() {
    let (sandbox, (reader, writer)) =
        (Sandbox::with_test("params: {n: [1, 2]}, command: 'true'"), std::io::pipe().unwrap());
    drop(reader);
    let output = sandbox.command("run --all --json r.json").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write to standard output"));
    assert_eq!(sandbox.json("r.json")["cases"][1]["outcome"], "passed");
}

#[test]
fn a_killed_agent_costs_only_its_case() {
    let kill = r#"[sh, -c, 'kill -9 $(cut -d" " -f4 /proc/$PPID/stat); sleep 600']"#;
    let sandbox = Sandbox::with_suite(&format!(
        "tests: [{{name: a, command: 'true'}}, {{name: b, command: {kill}}}, {{name: c, command: 'true'}}]"
    ));
    assert_eq!(sandbox.run("-j 1").exits(3).says("lost the connection").outcomes(), ["passed", "error", "passed"]);
    eventually("all processes end", || sandbox.survivors().is_empty());
}

#[test]
fn no_id_leaves_the_output_directory() {
    let sandbox = Sandbox::with_suite(&format!(
        "tests: {{name: ../../.., command: 'true', params: {{p: [/, .., {}]}}}}",
        "é/".repeat(300)
    ));
    let ran = sandbox.run("--out out").exits(0);
    for log in (0..3).map(|case| std::fs::canonicalize(ran.process(case, 0)["log"].as_str().unwrap()).unwrap()) {
        assert_eq!(log.ancestors().nth(2).unwrap(), sandbox.path("out/logs").canonicalize().unwrap());
    }
}

/// Each case notes how many descriptors its keeper and its agent have.
#[test]
fn cases_in_a_row_leave_nothing_behind() {
    let count =
        r#"[sh, -c, 'ls /proc/$PPID/fd /proc/$(cut -d" " -f4 /proc/$PPID/stat)/fd | wc -l; touch {{tmp}}/file']"#;
    let mut sandbox =
        Sandbox::with_test(&format!("params: {{n: {:?}}}, command: {count}", (0..200).collect::<Vec<_>>()));
    sandbox.write("tmp/.keep", "");
    sandbox.set("TMPDIR", sandbox.path("tmp").display());
    let ran = sandbox.run("-j 1").exits(0);
    assert!(ran.output(199, 0).trim().parse::<u32>().unwrap() < 50);
    assert_eq!(std::fs::read_dir(sandbox.path("tmp")).unwrap().count(), 1);
}

#[test]
fn a_script_needs_no_first_line_and_can_be_ended_by_a_closed_pipe() {
    let sandbox = Sandbox::with_test("command: plain");
    sandbox.program("plain", "kill -PIPE $$");
    crate::support::succeed(sandbox.tool("sed").args(["-i", "1d", "bin/plain"]));
    sandbox.run("").ends("failed", "SIGPIPE");
}
