//! `fabrun accept`: what it runs, whom it blames, and what a project can change.

use nix::sys::signal::Signal;
use rstest::rstest;

use crate::support::Sandbox;
use crate::support::acceptance::GPU_LOAD;

fn with_own_test(keys: &str) -> Sandbox {
    let sandbox = Sandbox::gpu_fleet(3);
    sandbox.write("suites/own.yaml", format!("tests: {{name: t, marks: accept, {keys}}}"));
    sandbox
}

#[test]
fn with_no_flags_and_no_gpu_it_is_green_and_says_what_it_could_not_check() {
    let mut sandbox = Sandbox::new();
    sandbox.without_nvml();
    // Other work on this machine can slow one of its cores.
    sandbox.set("FABRUN_SET", "core_within_percent=100");
    let ran = sandbox.start("accept").finish().exits(0).judges("good");
    let ran = ran.says("no cuda device").says("no RDMA device").says("needs two hosts");
    assert_eq!(ran.lines().last(), Some(&"good: localhost"));
    assert_eq!(ran.lines()[0], "1 host at the level quick: 1 good");
    let absent: Vec<&str> = ran.lines().into_iter().filter(|line| line.contains("no cuda device")).collect();
    assert!(absent.len() == 1 && absent[0].starts_with("absent  "), "{}", ran.stdout);
    assert!(ran.json["hosts"][0]["not_checked"].as_array().unwrap().contains(&"ECC errors: no cuda device".into()));
    let cpu = ran.cases().iter().find(|case| case["id"] == "accept::load::cpu").unwrap();
    assert!(cpu["metrics"][1]["median"].as_f64().unwrap() > 1e6, "{cpu}");
}

#[test]
fn passive_loads_nothing_and_other_commands_do_not_have_its_cases() {
    let sandbox = Sandbox::gpu_fleet(2);
    assert_eq!(sandbox.accept("--level passive").exits(0).outcomes(), ["passed"]);
    assert!(!sandbox.path("loaded-h1").exists());
    assert!(!sandbox.fabrun("list --all").exits(0).stdout.contains("accept::"));
}

#[test]
fn standard_lists_the_programs_that_are_not_installed() {
    let sandbox = Sandbox::gpu_fleet(2);
    let ran = sandbox.accept("--level standard --skip ::load --skip ::network").exits(0).judges("good good");
    ran.says("all_reduce_perf is not installed").says("ib_write_bw is not installed").says("fi_rdm_tagged_bw is not");
}

#[test]
fn standard_names_a_host_by_its_nccl_figures() {
    let sandbox = Sandbox::gpu_fleet(4);
    sandbox.program(
        "all_reduce_perf",
        r#"[ "$6" = 4 ] || exit 1
[ $NAME = h3 ] && time=2000 || time=1000
echo '#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong'
echo "   268435456      67108864     float     sum      -1  $time  268.4  402.6      0  $time  268.4  402.6      0"
echo '# Out of bounds values : 0 OK'"#,
    );
    let ran = sandbox.accept("--level standard ::nccl_within").exits(1).judges("untested untested bad untested");
    ran.says("accept::programs::nccl_within_hosts: its time is 2 ms; typical is 1 ms");
}

#[rstest]
#[case(&[2], "good unreachable good")]
#[case(&[1, 2], "unreachable unreachable good")]
#[case(&[1, 2, 3], "unreachable unreachable unreachable")]
fn an_unreachable_host_fails_the_run_and_the_rest_goes_on(#[case] down: &[usize], #[case] verdicts: &str) {
    let sandbox = Sandbox::gpu_fleet(3);
    down.iter().for_each(|host| sandbox.write(&format!("down-h{host}"), ""));
    let ran = sandbox.accept(GPU_LOAD).exits(1).judges(verdicts).says("No route to host");
    assert!(ran.lines()[1].starts_with("UNREACHABLE  h") && !ran.stdout.contains("ERROR"), "{}", ran.stdout);
}

#[test]
fn without_a_majority_no_host_is_bad() {
    let sandbox = Sandbox::gpu_fleet(4);
    sandbox.plant("h3", "DRIVER=570");
    sandbox.plant("h4", "DRIVER=570");
    let ran = sandbox.accept("--level passive").exits(1).judges("good good suspect suspect");
    ran.says("FLEET").says("no majority for the GPU driver's version: 580.178 on h[1-2]; 570.178 on h[3-4]");

    let sandbox = Sandbox::gpu_fleet(2);
    sandbox.plant("h2", "BAD_SUMS=1");
    sandbox.accept(GPU_LOAD).exits(1).judges("suspect suspect").says("no majority for the vote among like GPUs");
}

#[test]
fn what_all_hosts_miss_is_the_fleets_unless_it_is_conclusive() {
    let mut sandbox = Sandbox::gpu_fleet(2);
    sandbox.set("STAND_IN_MEMORY_SPEED", 40);
    sandbox
        .accept(GPU_LOAD)
        .exits(1)
        .judges("suspect suspect")
        .says("on every host that was checked")
        .says("good: none");
    sandbox.set("STAND_IN_UNCORRECTED", 1);
    sandbox.accept("--level passive").exits(1).judges("bad bad");
}

#[rstest]
#[case("[ $NAME != h2 ]", 1, "good bad good", "own::t: host: exit 1")]
#[case("[ $NAME != h2 ] || ! mkdir once", 0, "good suspect good", "failed once, and not when it was tried again")]
#[case("false", 1, "suspect suspect suspect", "it fails everywhere")]
#[case("[ $NAME != h2 ] || exit 61", 0, "good good good", "ENODATA from own::t (h2)")]
fn a_projects_test_counts_once_it_is_confirmed(
    #[case] script: &str,
    #[case] code: i32,
    #[case] verdicts: &str,
    #[case] words: &str,
) {
    with_own_test(&format!("each: host, script: '{script}'"))
        .accept("--level passive")
        .exits(code)
        .judges(verdicts)
        .says(words);
}

#[test]
fn a_failed_test_without_a_finding_is_not_lost() {
    let ran = with_own_test("command: 'false'").accept("--level passive").exits(1);
    assert!(ran.stdout.contains("FAILED       own::t: ") && !ran.verdicts().contains("bad"), "{}", ran.stdout);
}

#[test]
fn the_summary_names_the_check_and_skip_leaves_it_out() {
    let sandbox = Sandbox::gpu_fleet(1);
    let checks = "{big: {part: host, value: cpus, at_least: 9999}, \
                  bigger: {part: host, value: cpus, at_least: 99999, severity: warn, says: it is small}}";
    sandbox.write("suites/s.yaml", format!("tests: {{name: t, kind: health, marks: accept, checks: {checks}}}"));
    let ran = sandbox.accept("--level passive").exits(1).judges("bad");
    ran.says("warning      h1  it is small").says("found by     s::t::big, s::t::bigger");
    let ran = sandbox.accept("--level passive --skip ::big --skip s::t::bigg").exits(1).judges("bad");
    ran.says("nothing is left out of s::t: unknown check `bigg`; did you mean `big");
    let ran = sandbox.accept("--level passive --skip s::t::big").exits(0).judges("suspect");
    assert!(!ran.stderr.contains("unknown check"), "{}", ran.stderr);
    ran.says("the command line leaves it out");
    sandbox.accept("--level passive --skip s::t::big --deselect s::t::bigger").exits(0).judges("good");
}

#[test]
fn checks_of_one_name_are_each_named() {
    let sandbox = Sandbox::gpu_fleet(1);
    let test = |name: &str, value: &str| {
        format!("- {{name: {name}, checks: {{big: {{what: {value}, part: host, value: {value}, at_least: 99999}}}}}}")
    };
    let tests = [test("t", "cpus"), test("u", "memory_gib")].join("\n");
    sandbox.write("suites/s.yaml", format!("defaults: {{kind: health, marks: accept}}\ntests:\n{tests}"));
    sandbox.accept("--level passive").judges("bad").says("found by     s::t::big, s::u::big");
}

#[test]
fn a_project_changes_a_limit_excludes_a_check_and_adds_its_own() {
    let sandbox =
        with_own_test("kind: health, checks: {cool: {part: cuda, value: temperature_c, unit: C, at_most: 50}}");
    sandbox.plant("h1", "ROWS_0=600");
    sandbox.plant("h2", "DRIVER=570");
    sandbox.plant("h3", "TEMPERATURE_2=70");
    sandbox.accept("--level passive").judges("bad bad bad");
    sandbox.write("exclusions.yaml", "exclusions: {id: 'accept::idle::readings::gpu_driver', reason: being upgraded}");
    let ran = sandbox.accept("--level passive --set most_uncorrected_rows=700").judges("good good bad");
    ran.says("cuda 2: cool: 70 C; expected at most 50 C")
        .says("driver's version on all hosts: excluded: being upgraded");
    sandbox.fabrun("check").exits(0);
    sandbox.write("exclusions.yaml", "exclusions: {id: 'accept::idle::readings::typo', reason: r}");
    sandbox.fabrun("check").exits(1).says("matches nothing");
}

#[rstest]
#[case("{c: {part: cuda, value: tempurature, at_most: 50}}", 2, "did you mean `temperature_c`")]
#[case("{c: {part: cdua, value: 1, at_most: 50}}", 2, "unknown part `cdua`; did you mean `cuda`")]
#[case("{c: {part: cuda, value: rise.pcie_replays, at_most: 0}}, args: --patience 9s", 3, "no earlier reading")]
#[case("{c: {part: cuda, value: model, at_most: 50}}", 3, "own::t::c: `H200` is no number")]
#[case("{c: {part: cuda, value: 1}}", 2, "a check takes `value` and one of")]
#[case("{}", 2, "a health test needs `checks`")]
#[case("{c: {part: a, value: 1, is: 1}}, command: 'true'", 1, "it has printed no readings")]
#[case(r#"{c: {part: a, value: 1, is: 1}}, command: [echo, '@fabrun {"part": 1}']"#, 1, "cannot be read")]
fn a_check_that_cannot_be_made_never_passes(#[case] checks: &str, #[case] code: i32, #[case] words: &str) {
    let ran =
        with_own_test(&format!("kind: health, checks: {checks}")).accept("--level passive").exits(code).says(words);
    assert!(code == 2 || ran.case("own::t")["outcome"] != "passed");
}

#[test]
fn an_interrupted_run_calls_no_host_good() {
    let sandbox = with_own_test("last: true, script: 'touch started; sleep 600'");
    let runner = sandbox.start("accept --hosts hosts.yaml --level passive --good-hosts good.txt");
    sandbox.wait_for("started");
    runner.signal(Signal::SIGINT);
    runner.finish().exits(130).says("good: none");
    assert_eq!(sandbox.read("good.txt"), "");
}

#[rstest]
#[case("--level full", "passive, quick, standard")]
#[case("--min-bandwidth 90", "a data rate")]
#[case("--interfaces ,", "`split` gives no values")]
#[case("--built-in fabirc", "did you mean `fabric`")]
#[case("--good-hosts hosts.yaml", "it is the hosts file")]
fn bad_flags_are_refused(#[case] flags: &str, #[case] words: &str) {
    let sandbox = Sandbox::gpu_fleet(1);
    sandbox.accept(flags).exits(2).says(words);
    assert!(sandbox.read("hosts.yaml").contains("h1"));
}
