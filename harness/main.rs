//! The `fabrun` executable.

fn main() -> std::process::ExitCode {
    fabrun::cli_main()
}
