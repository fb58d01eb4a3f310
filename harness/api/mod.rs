//! The Rust library: a test target's `main`, and tests written in Rust.

pub mod cluster;
pub mod error;
pub mod group;
pub mod harness;
mod session;
pub mod test;
