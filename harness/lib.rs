//! A pytest-style test runner for network fabrics and GPU clusters.

mod agent;
mod builtin;
mod cli;
mod execute;
mod host;
mod input;
mod interrupt;
mod model;
mod plan;
mod report;
mod schedule;
mod select;
mod suite;
mod sys;
mod yaml;

#[doc(hidden)]
pub use cli::main as cli_main;
pub use cli::test_main as main;
