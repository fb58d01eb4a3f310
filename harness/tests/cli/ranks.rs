//! Groups of ranks under the built-in launcher.

use rstest::rstest;

use crate::support::{Ran, Sandbox};

fn ranks(keys: &str, script: &str) -> Sandbox {
    let sandbox = Sandbox::with_test(&format!("kind: ranks, command: rank, {keys}"));
    sandbox.program("rank", script);
    sandbox
}

fn of_ranks(ran: &Ran, key: &str) -> String {
    let ranks = ran.cases()[0]["workers"]["ranks"].as_array().unwrap();
    ranks.iter().map(|rank| rank[key].to_string().replace('"', "")).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_shipped_suite_passes() {
    let ran = Sandbox::new().start("run -m 'ranks and smoke'").finish().exits(0);
    assert_eq!(ran.outcomes(), ["passed"; 3]);
    let restarts =
        ran.cases()[2]["workers"]["ranks"].as_array().unwrap().iter().map(|rank| rank["restarts"].as_u64().unwrap());
    assert!(restarts.eq([0, 0, 1, 1, 0, 0]));
    assert_eq!(ran.cases()[2]["processes"].as_array().unwrap().len(), 8);
}

#[test]
fn each_rank_is_told_its_place_and_the_chosen_variables() {
    let script = "echo $RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE $NODE_RANK $MASTER_ADDR $PYTHONUNBUFFERED $MY_A";
    let mut sandbox = ranks("ranks: {per_host: 3}, pass_env: 'MY_*'", script);
    sandbox.set("MY_A", "x");
    sandbox.write("hosts.yaml", "defaults: {command: env -u MY_A XDG_CACHE_HOME=.}\nhosts: [a, b]");
    let ran = sandbox.run("--hosts hosts.yaml").exits(0);
    assert_eq!([ran.output(0, 2), ran.output(0, 4)], ["2 6 2 3 0 a 1 x\n", "4 6 1 3 1 a 1 x\n"]);
}

#[test]
fn one_rank_for_each_gpu() {
    let mut sandbox = Sandbox::with_test(
        "ranks: {per_device: cuda}, command: [sh, -c, 'echo {{device}} $LOCAL_RANK $CUDA_VISIBLE_DEVICES']",
    );
    sandbox.with_nvml(0);
    sandbox.run("").exits(0).ends("skipped", "no cuda device");
    sandbox.with_nvml(3);
    let ran = sandbox.run("").exits(0);
    assert_eq!((of_ranks(&ran, "rank").as_str(), ran.output(0, 2)), ("0 1 2", "2 2\n"));
}

#[rstest]
#[case("", "test $RANK = 1 && exit 7; sleep 600", "failed", "rank 1: exit 7", "stopped errored stopped")]
#[case("", "test $RANK = 2 && kill -SEGV $$; true", "failed", "rank 2: killed by SIGSEGV", "finished finished died")]
#[case("", "test $RANK = 0 && exit 61; trap '' TERM; sleep 600", "skipped", "ENODATA", "skipped stopped stopped")]
#[case(
    "health_timeout: 3",
    "test $RANK = 1 && sleep 600; true",
    "failed",
    "rank 1: timeout: no output",
    "finished silent finished"
)]
#[case(
    "expect_output: ok",
    "test $RANK = 2 || printf okok",
    "failed",
    "rank 2: expected output",
    "finished finished finished"
)]
#[case("", "echo '@fabrun {nonsense'", "failed", "rank 0: bad JSON", "finished finished finished")]
#[case("expect: no_deadlock", "true", "failed", "the job succeeded", "finished finished finished")]
#[case(
    "faults: {action: kill, ranks: 1, on_output: never}",
    "true",
    "failed",
    "before the fault for rank 1",
    "finished finished finished"
)]
fn ranks_are_judged(
    #[case] keys: &str,
    #[case] script: &str,
    #[case] outcome: &str,
    #[case] reason: &str,
    #[case] states: &str,
) {
    let sandbox = ranks(&format!("ranks: 3, {keys}"), script);
    assert_eq!(of_ranks(&sandbox.run("--grace 100ms").ends(outcome, reason), "state"), states);
    assert_eq!(sandbox.survivors(), [""; 0]);
}

#[rstest]
#[case("ready: up", "test $RANK = 1 && exit 3; echo up; sleep 600", "the start failed: rank 1 ended with exit 3", 2)]
#[case("ready: up, start_timeout: 0.3", "sleep 600", "the start timed out: ranks 0, 1 not ready", 2)]
#[case("resources: {cpu: 9999.5}", "true", "can never fit the ranks: with 9999.5 cpu each, only 0 of 2", 1)]
fn a_start_fails_in_three_ways(#[case] keys: &str, #[case] script: &str, #[case] reason: &str, #[case] attempts: u32) {
    let sandbox = ranks(&format!("ranks: 2, {keys}"), script);
    assert_eq!(sandbox.run("--retries 1").exits(3).ends("error", reason).cases()[0]["attempts"], attempts);
    assert_eq!(sandbox.survivors(), [""; 0]);
}

#[rstest]
#[case("ready: up", "test $RANK = 1 && sleep 600; echo up; exit 7", "", "rank 0: exit 7")]
#[case("", "test $RANK = 0 || exit 61", "--unanimous-skip", "which not all ranks gave")]
#[case(
    "max_restarts: 1, forbid_output: corrupt",
    "test $RESTART_COUNT || { echo corrupt; exit 1; }",
    "",
    "forbidden output"
)]
fn a_failure_is_not_covered_up(#[case] keys: &str, #[case] script: &str, #[case] flags: &str, #[case] reason: &str) {
    ranks(&format!("ranks: 2, {keys}"), script).run(flags).exits(1).ends("failed", reason);
}

#[test]
fn unknown_capacity_limits_nothing() {
    ranks("ranks: 2, resources: {licence: 100, cpu: 0.25}", "true").run("").exits(0);
}

#[test]
fn a_failed_replacement_is_tried_again() {
    let script = "case $RANK.$RESTART_COUNT in 1.) echo up; exit 1;; 1.1) exit 2;; *) echo up;; esac";
    let keys = "ranks: 2, replica_group_size: 1, ready: up, max_restarts:";
    let ran = ranks(&format!("{keys} 2"), script).run("").exits(0).says("replaced after rank 1: exit 1");
    assert_eq!(of_ranks(&ran, "restarts"), "0 2");
    ranks(&format!("{keys} 1"), script).run("").exits(1).ends("failed", "replica group 1 could not be replaced");
}

#[rstest]
#[case("stop", "--steps 0 --patience 3s", 0)]
#[case("delay, duration: 100ms", "--steps 300", 1)]
fn stopped_and_delayed_ranks(#[case] action: &str, #[case] flags: &str, #[case] code: i32) {
    let command = format!("fabrun worker --delay 10ms {flags}");
    let fault = format!("{{action: {action}, ranks: 1, on_output: joined}}");
    let ran = Sandbox::with_test(&format!("ranks: 2, command: {command}, faults: {fault}, expect: no_deadlock"))
        .run("")
        .exits(code);
    assert_eq!(of_ranks(&ran, "state"), if code == 0 { "errored stopped" } else { "finished finished" });
}

#[test]
fn survivors_that_hang_are_a_deadlock() {
    let keys = "ranks: 2, timeout: 3, expect: no_deadlock, faults: {action: kill, ranks: 0}";
    ranks(keys, "exec sleep 600").run("").exits(1).ends("failed", "deadlock in rank 1");
}

#[rstest]
#[case("{per_process: 2, per_rank: 4, per_group: 8, total: '{{world_size * 4}}'}", "passed", "")]
#[case("{per_process: 4}", "failed", "rank 0: process ")]
#[case("17", "failed", "all ranks: the counter `n` is 16, not 17")]
fn counters_are_summed(#[case] sums: &str, #[case] outcome: &str, #[case] reason: &str) {
    let script = r#"printf '@fabrun {"counter": "n", "add": 2}'; sh -c 'printf "@fabrun {\"counter\": \"n\", \"add\": 2, \"pid\": $$}"'"#;
    ranks(&format!("ranks: 4, replica_group_size: 2, counters: {{n: {sums}}}"), script).run("").ends(outcome, reason);
}

#[rstest]
#[case("kill -9 $$", 1, "warning: s::t: with ranks dead")]
#[case("true", 3, "error: after s::t")]
fn a_failed_tear_down_hides_no_result(#[case] script: &str, #[case] code: i32, #[case] said: &str) {
    let sandbox = ranks("ranks: 1, fixtures: f", script);
    sandbox.write("fixtures/f.yaml", "fixtures: {f: {teardown: 'false'}}");
    assert_eq!(sandbox.run("").exits(code).says(said).outcomes(), [if code == 1 { "failed" } else { "passed" }]);
}

#[rstest]
#[case("ranks: 5, replica_group_size: 2", "do not divide")]
#[case("ranks: 2, launcher: mpiran", "did you mean `mpirun`")]
#[case("ranks: 2, faults: {action: kill, ranks: 2}", "needs 3 ranks")]
#[case("ranks: 99999", "from 1 to 16384")]
#[case("", "`ranks` takes a number")]
fn bad_keys_are_refused(#[case] keys: &str, #[case] message: &str) {
    ranks(keys, "true").run("").exits(2).says("s.yaml:2").says(message);
}

#[test]
fn a_launcher_that_is_missing_skips_and_one_that_fails_is_an_error() {
    let mut sandbox = Sandbox::with_test("ranks: 2, launcher: torchrun, command: fabrun worker");
    sandbox.run("--env PATH=/nowhere").exits(0).ends("skipped", "torchrun is not installed");
    sandbox.program("torchrun", "exit 0");
    sandbox.set("RANK", 0);
    sandbox.run("").exits(3).ends("error", "torchrun on localhost ended with exit 0 before");
}
