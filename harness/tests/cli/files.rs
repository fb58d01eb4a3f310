//! `files` and `{{project}}`.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rstest::rstest;

use crate::support::Sandbox;

#[test]
fn a_host_gets_each_version_once() {
    let sandbox = Sandbox::with_test("files: [bin/greet, data], command: 'bin/greet {{project}}'").with_hosts(1);
    sandbox.program("greet", r#"cat "data/a b"; echo "$1""#);
    let greet = |flags: &str| {
        let output = sandbox.run(flags).exits(0).output(0, 0).to_owned();
        let (word, project) = output.trim_end().split_once(' ').unwrap();
        (word.to_owned(), project.to_owned(), Path::new(project).join("data/a b").metadata().unwrap().ino())
    };
    sandbox.write("data/a b", "hello ");
    assert_eq!(greet("").1, sandbox.root().display().to_string());
    let first = greet("--hosts hosts.yaml");
    assert!(first.0 == "hello" && first.1.contains("/files-"), "{first:?}");
    assert_eq!(greet("--hosts hosts.yaml"), first);
    sandbox.write("data/a b", "goodbye ");
    let second = greet("--hosts hosts.yaml");
    assert!(second.0 == "goodbye" && second.1 != first.1, "{second:?}");
}

#[test]
fn ranks_and_fixtures_have_them_too() {
    let sandbox = Sandbox::with_test("files: word, fixtures: f, ranks: 2, script: 'cat word; echo {{f.output}}'");
    let sandbox = sandbox.with_hosts(2);
    sandbox.write("fixtures/f.yaml", "fixtures: {f: {each_host: true, setup: 'cat {{project}}/word'}}");
    sandbox.write("word", "hello\n");
    assert_eq!(sandbox.run("--hosts hosts.yaml").exits(0).output(0, 1), "hello\nhello\n");
}

#[rstest]
#[case("missing.sh", "missing.sh does not exist")]
#[case("../up", "no path below the project's directory")]
#[case("/etc/hostname", "no path below the project's directory")]
fn a_bad_path_stops_the_run(#[case] path: &str, #[case] message: &str) {
    Sandbox::with_test(&format!("files: {path}, command: 'true'")).run("").exits(2).says("s.yaml:2").says(message);
}

#[test]
fn doctor_does_not_miss_what_a_run_brings() {
    let sandbox = Sandbox::with_test("files: scripts, command: scripts/mine.sh").with_hosts(1);
    sandbox.write("scripts/mine.sh", "");
    assert!(!sandbox.fabrun("doctor --all --hosts hosts.yaml").exits(0).stdout.contains("missing"));
}

#[rstest]
fn a_fixture_starts_among_its_own_files(#[values("", "--hosts ../hosts.yaml")] flags: &str) {
    let sandbox = Sandbox::with_test("fixtures: f, command: 'echo {{f.output}}'").with_hosts(1);
    sandbox.program("prepare", "pwd");
    sandbox.write("fabrun.yaml", "");
    sandbox.write("fixtures/f.yaml", "fixtures: {f: {files: bin, setup: bin/prepare}}");
    let mut command = sandbox.command(&format!("run --all {flags}"));
    command.current_dir(sandbox.path("bin"));
    let ran = sandbox.start_command(command).finish().exits(0);
    assert_eq!(ran.output(0, 0).contains("/files-"), !flags.is_empty());

    sandbox.write("fixtures/f.yaml", "fixtures: {f: {files: gone, setup: bin/prepare}}");
    sandbox.run("").exits(3).says("gone does not exist");
    sandbox.write("fixtures/f.yaml", "fixtures: {f: {setup: scripts/prepare}}");
    sandbox
        .run("")
        .exits(3)
        .says("f setup on localhost: `scripts/prepare` is not installed; if it is the project's own");
}
