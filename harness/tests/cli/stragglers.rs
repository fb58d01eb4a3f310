//! The kind `straggler`, and `fabrun analyze` on samples.

use rstest::rstest;
use serde_json::json;

use crate::support::Sandbox;

/// Ranks that only print, and so need next to no CPU.
fn printing(keys: &str, script: &str) -> Sandbox {
    let sandbox = Sandbox::with_test(&format!("kind: straggler, resources: {{cpu: 0.01}}, command: rank, {keys}"));
    let sample =
        r#"sample() { for _ in $(seq ${3:-40}); do echo "@fabrun {\"sample\": \"$1\", \"seconds\": $2}"; done; }"#;
    sandbox.program("rank", &format!("{sample}\n{script}"));
    sandbox
}

#[rstest]
#[case("", "sample step 1.0$RANK", "passed", "")]
#[case(
    "",
    "sample step $((RANK / 2 + 1))",
    "failed",
    "rank 2 on localhost: `step` is 100% slower than the typical rank"
)]
#[case("threshold: 0.4", "sample step $((RANK / 2 + 1))", "passed", "")]
#[case("expect_flagged: 1", "sample step 1", "failed", "rank 1 should have been flagged")]
#[case("floor: {step: 500ms}", "sample step 1", "failed", "every rank is slow")]
#[case("warmup_samples: 40", "sample step $((RANK + 1)); sample step 1", "passed", "")]
#[case("", "test $RANK = 1 || sample step 1", "failed", "no samples from rank 1")]
#[case("", "sample step 1; test $RANK = 0 || sample save 1", "failed", "no samples of `save` from rank 0")]
#[case("sections: {save: ignore}", "sample step 1; test $RANK = 0 || sample save 1", "passed", "")]
#[case("max_time: 14", "sample step 1; exec sleep 600", "failed", "had stopped reporting")]
#[case("max_time: 2", "while sleep 0.05; do sample step 1; done", "passed", "")]
#[case("", "true", "failed", "no samples")]
#[case("", "sample step 1; sample step NaN 1", "failed", "NaN")]
#[case("", "sample step 1 5", "inconclusive", "too few samples")]
#[case("sections: {step: wait}", "sample step 1", "inconclusive", "only waiting")]
#[case(r"sample_pattern: 'took (?<ms>\d+)'", "yes took $((RANK / 2 + 1)) | head -40", "failed", "rank 2")]
#[case(
    "stop_if_detected: true, report_interval: 0.05",
    "while sleep 0.01; do sample step $((RANK / 2 + 1)); done",
    "failed",
    "rank 2"
)]
fn samples_are_judged(#[case] keys: &str, #[case] script: &str, #[case] outcome: &str, #[case] reason: &str) {
    printing(&format!("ranks: 3, {keys}"), script).run("").ends(outcome, reason).exits((outcome == "failed").into());
}

#[test]
fn ranks_that_share_cores_are_not_judged() {
    let sandbox = printing("", "sample step $((RANK / 2 + 1))");
    let on_one_core = |flags: &str| {
        let mut command = sandbox.tool("taskset");
        command.args(["-c", "0", crate::support::FABRUN, "run", "--all"]).args(flags.split_whitespace());
        sandbox.start_command(command).finish()
    };
    sandbox.write("suites/s.yaml", "tests: {name: t, kind: straggler, ranks: 3, command: rank}");
    let ran = on_one_core("").exits(0).ends("inconclusive", "more ranks than cores");
    assert_eq!(ran.cases()[0]["straggler"]["flagged"], json!([]));
    on_one_core("--strict").exits(1).ends("inconclusive", "more ranks than cores");
}

#[test]
fn a_rank_that_is_slowed_behind_a_barrier_is_named() {
    let keys = "kind: straggler, ranks: 2, resources: {cpu: 0.5}, threshold: 0.3, args: --steps 100 --slow-rank 0 --slowdown 12";
    let ran = Sandbox::with_test(keys)
        .run("")
        .ends("failed", "rank 0 on localhost: `compute`")
        .says("CPU relative performance");
    assert_eq!(ran.cases()[0]["straggler"]["flagged"], json!([0]));
}

#[test]
fn a_gpu_is_reported_on_while_it_runs_and_flagged_with_evidence() {
    let mut sandbox = Sandbox::new();
    sandbox.with_nvml(2);
    let ran = sandbox.start("run --exact straggler::ranks::one_gpu").finish();
    let log = std::fs::read_to_string(ran.cases()[0]["straggler"]["log"].as_str().unwrap()).unwrap();
    assert!(log.contains("GPU relative performance") && log.contains("GPU individual performance"), "{log}");

    let mut sandbox = printing("ranks: {per_device: cuda}, sections: {step: gpu}", "sample step $((RANK + 1))");
    sandbox.with_nvml(2);
    sandbox
        .run("")
        .ends("failed", "rank 1 on localhost, device 1")
        .says("temperature: 91 C")
        .says("hw_thermal_slowdown");
}

#[rstest]
#[case("rank,section,seconds\n", "R,step,S.5\n")]
#[case("\u{feff}Timings; March\r\n\r\nSeconds;Rank;Section\r\n", "S,5;R;step\r\n")]
#[case("section\tnote\trank\tseconds\n", "step\t\tR.0\t\"S,5\"\n\n")]
#[case("rank  section  seconds\n", "  R  step   S.5\n")]
fn sheets_are_read_as_people_save_them(#[case] header: &str, #[case] row: &str) {
    let sandbox = Sandbox::new();
    let rows =
        [("0", "1"), ("1", "1"), ("2", "2")].map(|(rank, whole)| row.replace('R', rank).replace('S', whole).repeat(20));
    sandbox.write("samples.txt", format!("{header}{}", rows.concat()));
    sandbox.fabrun("analyze samples.txt --json out.json").exits(1).says("rank 2: `step` is 67% slower");
    let found = &sandbox.json("out.json")["straggler"];
    assert_eq!((&found["flagged"], &found["ranks"][2]["relative"]), (&json!([2]), &json!(0.6)));
}

#[rstest]
#[case("rank,section,seconds\n0,step,1,5", 2, "s.csv:2: the row has more cells")]
#[case("rank,section,seconds\n0,step,fast", 2, "s.csv:2: `fast` under `seconds`")]
#[case(
    "rank;section;seconds\n0;step;0.5\n0;step;1,500",
    2,
    "s.csv:3: `1,500` under `seconds` has another decimal mark"
)]
#[case("seconds,rank,section\n# a note\n#N/A,0,step", 2, "s.csv:3: `#N/A`")]
#[case("rank,seconds\n0,1", 2, "no header with the columns")]
#[case("rank,section,seconds\n0,step,nan", 1, "NaN")]
#[case("rank,section,seconds\n0,step,1\n2,step,1", 1, "no samples from rank 1")]
fn bad_sheets_never_pass(#[case] text: &str, #[case] code: i32, #[case] message: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("s.csv", text);
    sandbox.fabrun("analyze s.csv").exits(code).says(message);
}
