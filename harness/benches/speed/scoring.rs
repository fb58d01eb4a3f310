//! Scoring a large job's samples.

use std::io::Write;

use crate::support::Sandbox;

pub fn measure() {
    let sandbox = Sandbox::new();
    let mut file = std::io::BufWriter::new(std::fs::File::create(sandbox.path("samples.csv")).unwrap());
    writeln!(file, "rank,section,seconds").unwrap();
    for rank in (0..10_000).flat_map(|_| 0..1024) {
        writeln!(file, "{rank},step,{:.6}", (1.0 + fastrand::f64() / 10.0) * if rank == 7 { 0.012 } else { 0.01 })
            .unwrap();
    }
    drop(file);
    let cost = crate::cost(sandbox.command("analyze samples.csv --json out.json"));
    assert_eq!(sandbox.json("out.json")["straggler"]["flagged"], serde_json::json!([7]));
    println!("scoring 1,024 ranks of 10,000 samples: {cost}");
}
