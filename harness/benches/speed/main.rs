//! `cargo bench`: the figures of docs/performance.md. Arguments choose measurements by name.

#[path = "../../tests/support/mod.rs"]
mod support;

mod pair;
mod ranks;

use std::time::Instant;

const MEASUREMENTS: &[(&str, fn())] =
    &[("pair", pair::local), ("ssh", pair::over_ssh), ("hosts", pair::many_hosts), ("ranks", ranks::measure)];

fn main() {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if pair::play_role(&words) {
        return;
    }
    for (_, measure) in
        MEASUREMENTS.iter().filter(|(name, _)| words.is_empty() || words.iter().any(|word| word == name))
    {
        measure();
    }
}

/// The median of several timings, in milliseconds.
fn median_ms(runs: usize, mut work: impl FnMut()) -> f64 {
    let time = |_| {
        let started = Instant::now();
        work();
        started.elapsed().as_secs_f64() * 1e3
    };
    let mut times: Vec<f64> = (0..runs).map(time).collect();
    times.sort_by(f64::total_cmp);
    times[runs / 2]
}

/// A parameter's values, from 1 to `count`.
fn numbers(count: usize) -> String {
    format!("{:?}", (1..=count).collect::<Vec<_>>())
}
