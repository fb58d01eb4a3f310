//! `fabrun analyze` on logs as they really arrive.

use rstest::rstest;
use serde_json::Value;

use crate::support::{REPOSITORY, Ran, Sandbox};

fn analyze(logs: &[&str], flags: &str) -> Ran {
    let sandbox = Sandbox::new();
    let mut names = String::new();
    for (number, log) in logs.iter().enumerate() {
        sandbox.write(&format!("{number}.log"), log);
        names += &format!(" {number}.log");
    }
    sandbox.start(&format!("analyze{names} {flags}")).finish()
}

fn corpus(name: &str) -> String {
    std::fs::read_to_string(format!("{REPOSITORY}/harness/tests/data/logs/{name}")).unwrap()
}

fn times(ran: &Ran) -> Vec<f64> {
    ran.json["groups"].as_array().unwrap().iter().map(|group| group["median_time_us"].as_f64().unwrap()).collect()
}

/// One start of nccl-tests with a rank on each of these hosts, and a row for each time.
fn nccl(collective: &str, hosts: &str, times: &[u32]) -> String {
    let mut log = format!("# Collective test starting: {collective}\n# nThread 1 nGpus 1 minBytes 1048576\n");
    for (rank, host) in hosts.split(' ').enumerate() {
        log += &format!("#  Rank  {rank} Group  0 Pid 1 on {host} device  0 [0000:1a:00] Example GPU\n");
    }
    log += "#           out-of-place          in-place\n";
    log += "#   size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong\n";
    for (row, time) in times.iter().enumerate() {
        let size = (1_u64 << 20) << row;
        log += &format!("  {size}  1  float  sum  -1  {time}.00  10.49  9.5  0  {}.00  10.70  9.7  0\n", time - 2);
    }
    log + &format!(
        "# Out of bounds values : 0 OK\n# Avg bus bandwidth : 11.7\n# Collective test concluded: {collective}\n"
    )
}

fn plain() -> String {
    nccl("all_reduce_perf", "alpha beta", &[100, 160])
}

fn prefixed(log: &str, prefix: impl Fn(usize) -> String) -> String {
    log.lines().enumerate().map(|(number, line)| format!("{}{line}\n", prefix(number))).collect()
}

fn up_to(log: &str, end: &str) -> String {
    log[..log.find(end).unwrap()].to_owned()
}

#[test]
fn each_log_of_the_corpus_gives_its_table() {
    let mut names: Vec<String> = std::fs::read_dir(format!("{REPOSITORY}/harness/tests/data/logs"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    let table = |name: &String| {
        let log = corpus(name);
        let ran = analyze(&[&log], "").exits(0);
        let stamped = prefixed(&log, |line| format!("2026-03-04T05:06:{:02}.{line}Z \x1b[32m", line % 60));
        assert_eq!(analyze(&[&stamped], "").json["metrics"], ran.json["metrics"], "{name}");
        format!("== {name}\n{}", ran.stdout)
    };
    insta::assert_snapshot!(names.iter().map(table).collect::<String>());
}

#[rstest]
#[case("perftest-bandwidth.log", 0, 10240.0 * 1_048_576.0)]
#[case("perftest-bandwidth.log", 2, 1e10)]
#[case("perftest-gigabits.json", 0, 1e10)]
#[case("perftest-old.json", 0, 10240.0 * 1_048_576.0)]
#[case("imb-old.log", 2, 10000.0 * 1_048_576.0)]
#[case("osu-5.log", 0, 1.5e6)]
#[case("iperf3-par-client.log", 0, 8.25e9 / 8.0)]
fn data_rates_are_in_bytes_a_second(#[case] name: &str, #[case] position: usize, #[case] expected: f64) {
    let metric = &analyze(&[&corpus(name)], "").json["metrics"][position];
    assert_eq!(
        [&metric["name"], &metric["unit"], &metric["median"]],
        [&"bandwidth".into(), &"B/s".into(), &Value::from(expected)]
    );
}

#[rstest]
#[case::host(prefixed(&plain(), |_| "alpha: ".into()))]
#[case::pod(prefixed(&plain(), |_| "[pod/bench-launcher-0/main] ".into()))]
#[case::mpirun_time(prefixed(&plain(), |line| format!("Wed Mar {:2} 05:06:07 2026<stdout>:", 5 + line)))]
#[case::colour(plain().replace("  1048576", "\x1b[0m  1048576"))]
#[case::foreign_line(plain().replace("-1  100", "-1 [1772600767.123456] [alpha:4100 :0] ucp_worker.c:100 UCX WARN 5\n  100"))]
#[case::run_into(plain().replace("-1  100", "-1[alpha:4100] hello\n3 more processes have sent help\n  100"))]
#[case::without_hashes(plain().replace("\n#", "\n"))]
#[case::choices(plain().replace("#wrong\n", "#wrong algo proto nchannels\n").replace("9.7  0\n", "9.7  0  TREE  LL  16\n"))]
fn noise_around_the_table_changes_nothing(#[case] log: String) {
    assert_eq!(times(&analyze(&[&log], "").exits(0)), [100.0, 98.0, 160.0, 158.0]);
}

#[rstest]
#[case(plain() + &up_to(&nccl("sendrecv_perf", "alpha beta", &[]), "#   size"), "sendrecv_perf began and never ended")]
#[case(up_to(&nccl("gather_perf", "alpha beta", &[9]), "# Out") + &plain(), "gather_perf began and never ended")]
#[case(plain().replace("-1  100.00  10.49  9.5  0  98.00  10.70  9.7  0", "-1 killed"), "cut short: `1048576 1 float sum -1`")]
#[case(nccl("all_reduce_perf", "alpha", &[9]).replace("# nThread", "  Rank 0 Pid 2 on beta device 0\n"), "rank 0 is listed twice")]
#[case("hello".into(), "not recognised; name one, or a regex, with `parser` or --parser")]
#[case(corpus("osu-7.log").replace("3.75              Pass", "3.75 Fail"), "wrong elements")]
#[case(corpus("osu-7.log") + "131072", "cut short")]
#[case(corpus("osu-7.log") + "# OSU MPI Bcast Latency Test v7.5\n", "Bcast Latency began and never ended")]
#[case(corpus("osu-5.log").replace("1.50", "nan"), "`bandwidth` for 1 B is NaN")]
#[case(up_to(&corpus("imb.log"), "# All processes"), "Uniband began and never ended")]
#[case(corpus("perftest-bandwidth.log") + " 131072  1000  96.00", "cut short")]
#[case(corpus("perftest-latency.log") + " Completion with error at client", "reports a failure")]
#[case(up_to(&corpus("perftest-gigabits.json"), "588"), "cut short")]
#[case(up_to(&corpus("iperf3-tcp-client.log"), "- - -"), "began and never ended")]
#[case(up_to(&corpus("iperf3-tcp-client.json"), "sum_received"), "breaks off")]
#[case(r#"{"start": {}, "intervals": [], "end": {}, "error": "unable to connect"}"#.into(), "unable to connect")]
#[case(up_to(&corpus("nvbandwidth.log"), " 1    760"), "device_to_device_latency_sm began and never ended")]
#[case(corpus("nvbandwidth.json").replace("Waived", "Error"), "all_to_one_write_ce has the status `Error`")]
#[case(up_to(&corpus("fabtests-m.log"), "Mxfers"), "cut short")]
fn a_flawed_log_fails(#[case] log: String, #[case] reason: &str) {
    analyze(&[&log], "").exits(1).says(reason);
}

#[test]
fn a_crash_names_its_collective_and_keeps_the_finished_rows() {
    let crashed = up_to(&nccl("sendrecv_perf", "alpha beta", &[]), "# Out") + "beta: Test NCCL failure common.cu:100";
    let ran = analyze(&[&(plain() + &crashed)], "").exits(1).says("in sendrecv_perf, `beta: Test NCCL failure");
    assert_eq!(times(&ran), [100.0, 98.0, 160.0, 158.0]);
}

#[rstest]
#[case(nccl("a", "x y", &[100]) + &nccl("a", "w x y z", &[300]), "ranks=4")]
#[case(nccl("a", "alpha alpha", &[100]) + &nccl("a", "beta beta", &[300]), "host=beta")]
#[case(nccl("a", "x y", &[100]) + &nccl("b", "x y", &[300]), "collective=b")]
fn unlike_runs_are_kept_apart(#[case] log: String, #[case] label: &str) {
    assert_eq!(times(&analyze(&[&log], "").exits(0).says(label)), [100.0, 98.0, 300.0, 298.0]);
}

#[test]
fn the_lines_of_hosts_that_each_ran_it_are_sorted_out() {
    let line_by_line = |line: &str| format!("n1: {line}\nn2: {}\n", line.replace("2.50", "7.50"));
    let log: String = "# OSU MPI Latency Test\n# Size  Latency (us)\n8  2.50".lines().map(line_by_line).collect();
    assert_eq!(times(&analyze(&[&log], "").exits(0).says("host=n2")), [2.5, 7.5]);
}

#[test]
fn old_logs_that_differ_widely_get_a_warning() {
    let unnamed = |time| nccl("a", "x y", &[time]).replace("Collective test", "");
    analyze(&[&unnamed(100), &unnamed(300)], "").exits(0).says("may be of unlike runs");
    assert_eq!(analyze(&[&unnamed(100), &unnamed(110)], "").json["warnings"], serde_json::json!([]));
}

#[test]
fn one_log_five_times_slower_than_another_fails() {
    let sandbox = Sandbox::new();
    sandbox.write("before.log", plain());
    sandbox.write("after.log", nccl("all_reduce_perf", "alpha beta", &[500, 170]));
    sandbox.fabrun("analyze before.log --save-baseline b.json").exits(0);
    let ran = sandbox.fabrun("analyze after.log --baseline b.json").exits(1).says("500 µs is 400.0% slower");
    assert!(ran.lines()[2].contains("1 MiB") && ran.lines()[2].contains("+400.0%"), "{}", ran.stdout);
}

#[test]
fn a_long_table_keeps_its_largest_and_smallest_sizes() {
    let ran = analyze(&[&nccl("a", "x y", &[100; 34])], "").exits(0).says("(4 more rows; --json and --html have them)");
    ran.says("8192 TiB").says("out_of_place, 1 MiB");
}

#[test]
fn a_regex_may_give_a_bandwidth_alone() {
    analyze(&["64K 12.5"], r"--parser '(?<size>\S+) (?<gbs>\S+)'").exits(0).says("12.5 GB/s");
}

#[test]
fn a_program_that_waives_everything_is_skipped() {
    analyze(&["nvbandwidth Version: v0.7\nWaived: \n"], "").exits(0).says("skipped");
}
