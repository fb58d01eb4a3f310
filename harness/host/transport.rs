//! Starts an agent.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use super::HostError;
use super::link::Link;
use super::stream::ByteStream;
use crate::agent::command::AS_FABRUN;
use crate::plan::hosts::HostSpec;

#[derive(Debug)]
pub struct Transport {
    pub heartbeat_timeout: Duration,
}

impl Transport {
    pub fn connect(&self, host: &HostSpec) -> Result<Arc<Link>, HostError> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("fab-agent").args([AS_FABRUN, "agent"]);
        let stream = ByteStream::of_command(command).map_err(|error| error.to_string());
        stream.and_then(|stream| Link::open(&host.name, stream, self.heartbeat_timeout)).map_err(HostError::Failed)
    }
}
