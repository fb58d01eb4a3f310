//! Marks, keywords, shards and exclusions.

use rstest::rstest;

use crate::support::Sandbox;

const SUITE: &str = "
tests:
- {name: Ping, command: '/bin/echo -e {{e}} {{port}}', marks: [smoke, unit], params: {e: [msg, rdm]}}
- {name: long, command: 'true', marks: [functional, standard]}
- {name: secret, command: 'true', marks: [pre_release, unit]}
- {name: own, command: 'true', params: {provider: [udp, shm]}}
";

#[rstest]
#[case("", "Ping[msg] Ping[rdm]")]
#[case("rdm", "Ping[rdm]")]
#[case("--skip rdm", "Ping[msg]")]
#[case("-k 'ping and not rdm or standard'", "Ping[msg] long")]
#[case("-m unit", "Ping[msg] Ping[rdm]")]
#[case("-m pre_release", "secret")]
#[case("--provider udp", "Ping[msg] Ping[rdm]")]
#[case("--provider udp -k own", "own[udp]")]
#[case("--suites suites/s.yaml", "Ping[msg] Ping[rdm] long own[udp] own[shm]")]
#[case("--all", "Ping[msg] Ping[rdm] long secret own[udp] own[shm]")]
#[case("--exact s::secret --shard 9/9 -m smoke", "secret")]
fn flags_select(#[case] flags: &str, #[case] expected: &str) {
    let listed = Sandbox::with_suite(SUITE).fabrun(&format!("list {flags}")).exits(0);
    assert_eq!(listed.lines().join(" ").replace("s::", ""), expected);
}

#[rstest]
#[case("-k nothing", 5, "empty")]
#[case("--exact s::nothing", 5, "no case has that id")]
#[case("-m unti", 2, "did you mean `unit`?")]
#[case("-m 'unit and'", 2, "bad expression")]
#[case("--shard 0/2", 2, "K from 1")]
#[case("--shard-index 1", 2, "go together")]
#[case("--exclude '('", 2, "bad regex")]
#[case("--exclusions nowhere", 2, "nowhere")]
#[case("--shard 50/50", 0, "0 passed")]
fn bad_and_empty_selections(#[case] flags: &str, #[case] code: i32, #[case] message: &str) {
    Sandbox::with_suite(SUITE).fabrun(&format!("run {flags}")).exits(code).says(message);
}

#[test]
fn shards_partition_the_selection_the_same_way_everywhere() {
    let mut sandbox = Sandbox::with_suite(SUITE);
    let shards = [1, 2, 3].map(|k| sandbox.fabrun(&format!("list --all --shard {k}/3")).stdout);
    let mut all: Vec<&str> = shards.iter().flat_map(|shard| shard.lines()).collect();
    all.sort();
    all.dedup();
    assert_eq!(all.len(), 6);
    assert_eq!(shards[0], "s::Ping[rdm]\ns::secret\n");
    assert_eq!(sandbox.fabrun("list --all --shard-index 1 --shard-count 3").stdout, shards[1]);
    sandbox.set("FABRUN_SHARD", "3/3");
    sandbox.set("FABRUN_ALL", "1");
    assert_eq!(sandbox.fabrun("list").stdout, shards[2]);
    assert_eq!(sandbox.fabrun("list --shard 1/3").stdout, shards[0]);
}

#[rstest]
#[case("--exclude '-e rdm$'", [false, true])]
#[case("--exclude '^echo -e msg'", [true, false])]
#[case("--exclude 'bin|[0-9]'", [false, false])]
#[case("--exclusions lines.exclude", [true, false])]
#[case("--exclusions list.yaml", [false, false])]
#[case("--exclusions list.yaml --provider 'verbs;ofi_rxm'", [false, true])]
fn exclusions_search_the_base_command(#[case] flags: &str, #[case] excluded: [bool; 2]) {
    let sandbox = Sandbox::with_suite(SUITE);
    sandbox.write("lines.exclude", "# why\r\n-e msg # not here\r\n");
    sandbox.write("list.yaml", "exclusions: [{match: rdm, provider: ofi_rxm, reason: why}]");
    let ran = sandbox.run(&format!("Ping {flags}")).exits(0);
    for (case, excluded) in ran.cases().iter().zip(excluded) {
        assert_eq!((&case["excluded"], case["outcome"] == "skipped"), (&excluded.into(), excluded));
    }
}
