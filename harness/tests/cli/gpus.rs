//! The arithmetic of `fabrun load gpu`, against the stand-in of CUDA.

use rstest::rstest;

use crate::support::Sandbox;
use crate::support::acceptance::GPU_LOAD;

#[rstest]
#[case("BAD_UNIT_2=1 BAD_UNIT_SM=41", 1, "good bad", "h2  cuda 2: wrong results of fp64 on SM 41; replace the GPU")]
#[case("BAD_UNIT_2=6", 1, "good bad", "h2  cuda 2: all of its SMs agree on results of mma_tf32 that like GPUs do not")]
#[case("BAD_UNIT_2=3 BAD_UNIT_SMS=20", 3, "good untested", "no clear majority in special")]
#[case("IGNORES_SPOILT_SM=1", 3, "good untested", "has missed a bit that was flipped on purpose")]
#[case("BROKEN_UNIT=8", 3, "good untested", "the arithmetic kernels failed to run: CUDA: CUDA_ERROR_LAUNCH_FAILED")]
fn a_unit_is_blamed_only_by_a_vote_that_works(
    #[case] fault: &str,
    #[case] code: i32,
    #[case] verdicts: &str,
    #[case] words: &str,
) {
    let sandbox = Sandbox::gpu_fleet(2);
    sandbox.plant("h2", fault);
    sandbox.accept(&format!("{GPU_LOAD} --skip ::copies --skip ::rails")).exits(code).judges(verdicts).says(words);
}

#[rstest]
#[case::on_one_host(1, 2, "bad")]
#[case::on_two_hosts(2, 1, "suspect suspect")]
fn a_tie_condemns_neither_gpu(#[case] hosts: usize, #[case] gpus: usize, #[case] verdicts: &str) {
    let mut sandbox = Sandbox::gpu_fleet(hosts);
    sandbox.with_nvml(gpus);
    sandbox.plant("h1", "BAD_UNIT_0=6");
    let ran =
        sandbox.accept(&format!("{GPU_LOAD} --skip ::copies --skip ::rails")).judges(verdicts).says("no majority");
    assert!(!ran.stdout.contains("; replace the GPU"), "{}", ran.stdout);
    assert!(ran.json.to_string().contains("find out which is wrong, then replace the GPU"), "{}", ran.stdout);
}

#[test]
fn each_round_of_a_burn_in_has_new_inputs() {
    let mut sandbox = Sandbox::with_suite(
        "tests: {name: t, script: '$EXE load gpu --warm-up 0 --time 1ms --arithmetic-time 1ms > round-$FABRUN_ROUND'}",
    );
    sandbox.with_nvml(1);
    let runner = sandbox.start("run --all --for 10m");
    sandbox.wait_for("round-3");
    runner.signal(nix::sys::signal::Signal::SIGINT);
    runner.finish();
    let results = |round| {
        let line = sandbox.read(&format!("round-{round}"));
        line.split_once("unit_results").unwrap().1.split(',').next().unwrap().to_owned()
    };
    assert_ne!(results(1), results(2));
}
