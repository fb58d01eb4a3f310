//! `cargo test --test fabtests`: the cases of `suites/`, and some written in Rust.

use fabrun::{Cluster, Harness, Stop, Test};

fn main() -> std::process::ExitCode {
    Harness::new()
        .case("system::counts_its_cores", &["smoke"], counts_its_cores)
        .case("system::has_a_teleporter", &["smoke"], |cluster| {
            cluster.run(Test::unit("teleport").key("requires", "teleport")).map(drop)
        })
        .case("system::is_a_toaster", &["unstable"], |cluster| {
            assert_eq!(cluster.run(Test::unit("uname"))?[0].output, "Toaster\n");
            Ok(())
        })
        .main()
}

fn counts_its_cores(cluster: &Cluster) -> Result<(), Stop> {
    let output = &cluster.run(Test::unit("nproc"))?[0].output;
    match output.trim().parse::<u32>() {
        Ok(1..) => Ok(()),
        _ => Err(Stop::Failed(format!("nproc said {output}"))),
    }
}
