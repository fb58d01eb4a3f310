//! What a run prints and writes.

use crate::support::{FABRUN, Ran, Sandbox};

#[test]
fn a_failure_shows_everything_and_its_command_runs_it_again() {
    let sandbox = Sandbox::with_test(r#"params: {n: ["a'b", c]}, command: [sh, -c, 'echo "last $WORD"; exit 9']"#);
    let ran = sandbox
        .run("--env 'WORD=two words'")
        .exits(1)
        .says("host on localhost: exit 9")
        .says("| last two words")
        .says("full log: ");
    assert!(!ran.stdout.contains('\x1b'));
    let again = ran.stdout.lines().find_map(|line| line.strip_prefix("  run it again: fabrun")).unwrap();
    let output = sandbox.tool("sh").arg("-c").arg(format!("{FABRUN} {again}")).output().unwrap();
    Ran::of(output, ().into()).exits(1).says("last two words").says("0 passed, 1 failed");
}

#[test]
fn a_100_mb_log_is_kept_whole_and_reported_by_its_ends() {
    let ran = Sandbox::with_test("command: [sh, -c, 'echo first; head -c 100000000 /dev/zero; echo last'], cwd: /");
    let (sandbox, ran) = (&ran, ran.run("").exits(0));
    let log = sandbox.root().join(ran.process(0, 0)["log"].as_str().unwrap());
    assert_eq!(log.metadata().unwrap().len(), 100_000_011);
    let output = ran.output(0, 0);
    assert!(output.starts_with("first") && output.ends_with("last\n") && output.len() < 10_000);
}

#[test]
fn junit_has_an_element_for_each_outcome() {
    let sandbox =
        Sandbox::with_test(r#"params: {c: [0, 1, 61]}, command: [sh, -c, 'printf "<a>]]>\033\377"; exit {{c}}']"#);
    sandbox.write("suites/u.yaml", "tests: {name: t, command: no-such-program}");
    sandbox.run("--junit-xml new/junit.xml").exits(1);
    let xml = sandbox.read("new/junit.xml");
    for part in [r#"tests="4""#, "<failure", "<error", r#"<skipped message="ENODATA""#, "&lt;a&gt;"] {
        assert!(xml.contains(part), "{part} in {xml}");
    }
    assert!(!xml.contains('\x1b'));
}

#[test]
fn junit_says_it_all_in_bodies_and_names() {
    let sandbox = Sandbox::with_test("command: 'false'").with_hosts(3);
    sandbox.write("down-h2", "");
    sandbox.write("down-h3", "");
    sandbox.run("--hosts hosts.yaml --junit-xml junit.xml --junit-without-output");
    let xml = sandbox.read("junit.xml");
    for part in [r#"type="failed">host: exit 1"#, r#"name="the run: cannot use h2"#, r#"name="the run: cannot use h3"#]
    {
        assert!(xml.contains(part), "{part} in {xml}");
    }
}

#[test]
fn an_unwritable_report_is_found_first_and_costs_no_earlier_one() {
    let sandbox = Sandbox::with_test("command: touch ran");
    sandbox.write("old.json", "kept");
    sandbox.fabrun("run --all --json old.json --junit-xml old.json/x").exits(2).says("old.json/x");
    assert!(!sandbox.path("ran").exists());
    assert_eq!(sandbox.read("old.json"), "kept");
}

#[test]
fn a_full_disk_is_an_error_and_the_other_reports_are_written() {
    Sandbox::with_test("command: 'true'")
        .run("--junit-xml /dev/full")
        .exits(3)
        .says("No space left")
        .ends("passed", "");
}

#[test]
fn a_closed_stdout_loses_no_result() {
    let sandbox = Sandbox::with_test("params: {n: [1, 2]}, command: 'true'");
    let output =
        sandbox.command("run --all --json r.json").stdout(std::fs::File::create("/dev/full").unwrap()).output();
    Ran::of(output.unwrap(), sandbox.json("r.json")).says("cannot write to standard output").ends("passed", "");
}

#[test]
fn secrets_are_masked_but_delivered() {
    let sandbox = Sandbox::with_test("command: [sh, -c, 'echo ${#API_TOKEN}; exit 1']");
    let ran = sandbox.run("--env API_TOKEN=hunter2 --junit-xml junit.xml");
    assert_eq!(ran.output(0, 0), "7\n");
    assert!(!format!("{}{}{}", ran.stdout, ran.json, sandbox.read("junit.xml")).contains("hunter2"));
}

#[test]
fn ids_stay_inside_the_output_directory() {
    let sandbox =
        Sandbox::with_test(&format!("params: {{p: [../../../x, ../../../y, {}]}}, command: 'true'", "é".repeat(400)));
    let ran = sandbox.run("--out out").exits(0);
    let logs = [0, 1, 2].map(|case| std::fs::canonicalize(ran.process(case, 0)["log"].as_str().unwrap()).unwrap());
    assert!(logs.iter().all(|log| log.starts_with(sandbox.path("out/logs"))) && logs[0] != logs[1]);
}

#[test]
fn nocapture_shows_output_as_it_comes() {
    Sandbox::with_test("command: echo hello").run("--nocapture").says("s::t host| hello");
}
