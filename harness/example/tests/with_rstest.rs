//! Plain tests over a cluster. They need an installed `fabrun`, or its path in `FABRUN_AGENT`.

use fabrun::{Cluster, Stop, Test};
use rstest::{fixture, rstest};

#[fixture]
fn cluster() -> Cluster {
    Cluster::from_env().unwrap()
}

#[rstest]
#[case("plain")]
#[case("two words, $(and) 'quotes'")]
fn a_value_is_one_argument(cluster: Cluster, #[case] text: &str) -> Result<(), Stop> {
    let processes = cluster.run(Test::unit("printf [%s] {{text}}").var("text", text))?;
    assert_eq!(processes[0].output, format!("[{text}]"));
    Ok(())
}

#[rstest]
fn a_pair_exchanges_data(cluster: Cluster, #[values("tcp", "udp")] transport: &str) -> Result<(), Stop> {
    let client = "fabrun probe {{server_address}} --port {{port}} --transport {{transport}} --max-size 1K";
    let test = Test::client_server(&format!("{client} --listen"), client).var("transport", transport);
    cluster.run(test.key("expect_output", "verified")).map(drop)
}

#[rstest]
fn outcomes_are_told_apart(cluster: Cluster) {
    assert!(matches!(cluster.run(Test::unit("false")), Err(Stop::Failed(_))));
    assert!(matches!(Stop::allow_skip(cluster.run(Test::unit("sh -c 'exit 61'"))), Ok(None)));
}
