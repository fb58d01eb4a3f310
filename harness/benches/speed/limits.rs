//! What the largest inputs cost, whether they are taken or refused.

use crate::support::Sandbox;
use crate::support::large::{self, INPUTS};
use crate::{cost, numbers};

pub fn measure() {
    for (name, ..) in INPUTS {
        let sandbox = Sandbox::new();
        let arguments = large::prepare(&sandbox, name);
        let mut command = sandbox.command(arguments);
        command.stderr(std::process::Stdio::null());
        println!("{name}: {}", cost(command));
    }
    for megabytes in [25, 250] {
        let print = format!("yes '1024 B: 10.25 us' | head -n {}", megabytes * 1_000_000 / 17);
        let keys = format!(r#"kind: benchmark, script: "{print}", parser: '(?<size>\d+) B: (?<us>\S+) us'"#);
        let sandbox = Sandbox::with_test(&keys);
        println!("{megabytes} MB of benchmark rows: {}", cost(sandbox.command("run --all")));
    }
}

pub fn many_cases() {
    let sandbox =
        Sandbox::with_test(&format!("params: {{a: {}, b: {}}}, command: 'true'", numbers(100), numbers(1000)));
    println!("100,000 cases run: {}", cost(sandbox.command("run --all")));
}
