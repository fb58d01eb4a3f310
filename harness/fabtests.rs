//! `cargo test --test fabtests`: the suites as a test target.

fn main() -> std::process::ExitCode {
    fabrun::main()
}
