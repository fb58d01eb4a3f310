//! `fabrun accept`: its times, and how often it blames a healthy host.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use crate::support::acceptance::ANY_MEMLOCK;
use crate::support::network::{Network, can_make_namespaces};
use crate::support::{Ran, Sandbox};

const NAMESPACES: usize = 8;
const HEALTHY_RUNS: usize = 20;

pub fn passive() {
    let sandbox = Sandbox::gpu_fleet(64);
    let time = crate::median_ms(3, || drop(sandbox.accept("--level passive").exits(0)));
    println!("accept --level passive on 64 stand-in hosts with 4 GPUs each: {:.1} s", time / 1e3);
}

fn on_namespaces(work: impl Fn(&dyn Fn() -> Ran)) {
    if !can_make_namespaces() {
        return println!("accept on namespaces: needs root");
    }
    let network = Network::shaped(NAMESPACES, |_| None);
    let mut sandbox = Sandbox::new();
    sandbox.with_nvml(4);
    (1..=NAMESPACES).for_each(|host| sandbox.healthy_host(&format!("h{host}")));
    network.write_hosts_file(&sandbox);
    work(&|| network.start(&sandbox, &format!("accept --hosts hosts.yaml {ANY_MEMLOCK}")).finish());
}

pub fn quick() {
    on_namespaces(|accept| {
        let began = Instant::now();
        let ran = accept().exits(0);
        let rounds: u64 = ran.cases().iter().filter_map(|case| case["sweep"]["rounds"].as_u64()).sum();
        let seconds = began.elapsed().as_secs_f64();
        println!("accept on {NAMESPACES} namespaces: {seconds:.1} s, with {rounds} rounds of the sweep");
    });
}

/// A spinning thread for each core keeps the machine busy.
pub fn healthy_hosts() {
    on_namespaces(|accept| {
        let is_over = AtomicBool::new(false);
        let runs: Vec<Ran> = std::thread::scope(|scope| {
            for _ in 0..std::thread::available_parallelism().unwrap().get() {
                scope.spawn(|| {
                    while !is_over.load(Ordering::Relaxed) {
                        std::hint::spin_loop();
                    }
                });
            }
            let runs = (0..HEALTHY_RUNS).map(|_| accept()).collect();
            is_over.store(true, Ordering::Relaxed);
            runs
        });
        let [bad, suspect] = ["bad", "suspect"].map(|it| runs.iter().filter(|ran| ran.verdicts().contains(it)).count());
        let failed = runs.iter().filter(|ran| ran.code != 0).count();
        println!(
            "{HEALTHY_RUNS} runs of accept on busy cores: {failed} failed, {bad} with a bad host, {suspect} with a suspect one"
        );
        for line in runs
            .iter()
            .flat_map(Ran::lines)
            .filter(|line| !line.starts_with("not checked") && !line.starts_with("good"))
        {
            println!("  {line}");
        }
    });
}
