//! Large groups, and how soon a death is noticed.

use crate::median_ms;
use crate::support::Sandbox;

pub fn measure() {
    let sandbox = Sandbox::with_test("ranks: 256, command: 'true'");
    let took = median_ms(5, || drop(sandbox.fabrun("run --all").exits(0)));
    println!("256 trivial ranks: {:.2} s for the whole run", took / 1e3);

    // The rank notes the time and dies, and its replacement notes the time, so this includes a start.
    let sandbox = Sandbox::with_test("ranks: 8, replica_group_size: 1, max_restarts: 1, command: rank");
    sandbox.program(
        "rank",
        "case $RANK.$RESTART_COUNT in 0.) sleep 0.2; date +%s%N; kill -9 $$;; 0.1) date +%s%N;; *) sleep 0.4;; esac",
    );
    let gap = |_| {
        let ran = sandbox.run("").exits(0);
        let noted = |process| ran.output(0, process).trim().parse::<u64>().unwrap();
        (noted(8) - noted(0)) as f64 / 1e6
    };
    println!(
        "from a rank's death to its replacement running: at most {:.1} ms in 10 runs",
        (0..10).map(gap).fold(0.0, f64::max)
    );
}
