//! A machine that misbehaves in ways that only root can arrange.

use std::path::PathBuf;

use crate::support::{FABRUN, Sandbox, eventually, succeed};

crate::trials! {
    ["root", "freezer?"] => a_process_that_survives_sigkill_keeps_its_leases;
    ["prlimit"] => a_journal_that_cannot_grow_is_reported_and_catches_up;
    ["root", "setpriv"] => a_second_user_can_run_in_a_shared_directory;
}

/// Only the first version of cgroups can freeze a process against SIGKILL.
pub const FREEZER: &str = "/sys/fs/cgroup/freezer";

struct Freezer(PathBuf);

impl Drop for Freezer {
    fn drop(&mut self) {
        std::fs::write(self.0.join("freezer.state"), "THAWED").unwrap();
        eventually("the cgroup is empty", || std::fs::remove_dir(&self.0).is_ok());
    }
}

fn a_process_that_survives_sigkill_keeps_its_leases() {
    let freezer = Freezer(PathBuf::from(format!("{FREEZER}/fabrun-test-{}", fastrand::u64(..))));
    std::fs::create_dir(&freezer.0).unwrap();
    let group = freezer.0.display();
    let freeze = format!(
        "sleep 600 >/dev/null 2>&1 & echo $! > {group}/tasks; echo FROZEN > {group}/freezer.state; \
         until grep -q FROZEN {group}/freezer.state; do sleep 0.1; done"
    );
    let sandbox = Sandbox::with_suite(&format!(
        "tests:\n- {{name: a, script: '{freeze}'}}\n- {{name: b, exclusive: true, command: touch ran}}\n- {{name: c, command: 'true'}}"
    ));
    let ran = sandbox.run("-j 1").exits(3).ends("error", "survived SIGKILL");
    assert_eq!(ran.outcomes(), ["error", "error", "passed"]);
    assert!(!sandbox.path("ran").exists());
    assert_eq!(ran.cases()[0]["findings"][0]["code"], "unkillable");
    assert_eq!(ran.json["hosts"][0]["verdict"], "bad");
}

/// A limit on the size of the runner's files stands in for a full disk. The test sets and lifts it.
fn a_journal_that_cannot_grow_is_reported_and_catches_up() {
    let limit = |size: &str| format!("prlimit --pid $(cat runner) --fsize={size}:");
    let sandbox = Sandbox::with_suite(&format!(
        "tests:\n- {{name: a, script: '{}'}}\n- {{name: b, script: '{}'}}\n- {{name: c, command: cp out/results.partial.jsonl seen}}",
        limit("$(($(wc -c < out/results.partial.jsonl) + 10))"),
        limit("unlimited")
    ));
    let mut command = sandbox.tool("sh");
    command.args(["-c", r#"trap "" XFSZ; echo $$ > runner; exec "$0" run --all -j 1 --out out "$@""#, FABRUN]);
    sandbox.start_command(command).finish().exits(0).says("warning: cannot write").says("has all results again");
    let lines: Vec<serde_json::Value> =
        sandbox.read("seen").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!([&lines[1]["id"], &lines[2]["id"]], ["s::a", "s::b"]);
}

fn a_second_user_can_run_in_a_shared_directory() {
    let sandbox = Sandbox::with_test("params: {c: ['true', 'false']}, command: '{{c}}'");
    succeed(sandbox.tool("install").args(["-D", FABRUN, "bin/fabrun"]));
    succeed(sandbox.tool("chmod").args(["1777", "."]));
    sandbox.run("").exits(1);
    let as_another = |arguments: &str| {
        let mut command = sandbox.tool("setpriv");
        command.args(["--reuid=54321", "--regid=54321", "--clear-groups", "bin/fabrun"]).args(arguments.split(' '));
        sandbox.start_command(command).finish()
    };
    assert_eq!(as_another("run --all").exits(1).says("fabrun-results-54321").outcomes(), ["passed", "failed"]);
    assert_eq!(as_another("run --all --lf").outcomes(), ["failed"]);
}
