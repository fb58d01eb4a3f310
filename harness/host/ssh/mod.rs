//! SSH, through libssh2 or the system's `ssh`. Either way the result is a stream to a remote `sh`.

pub mod client;
pub mod config;
pub mod known_hosts;
mod pump;
