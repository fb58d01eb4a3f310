//! `fabrun devices KIND`: finds a host's devices. It is a process of its own because a lost GPU can
//! hang or crash the vendor's library. "None" is an empty list; a broken probe is a failure.

pub mod cuda;
mod neuron;
mod rocm;
mod sysfs;

use std::io;
use std::process::{Command, Output, Stdio};

use super::say;
use crate::model::Memory;
use crate::model::devices::{self, Inventory};

pub fn run(kind: Memory) -> io::Result<()> {
    let (found, variable) = match kind {
        Memory::Host => (Ok(Vec::new()), None),
        Memory::Cuda => (cuda::find(), Some("CUDA_VISIBLE_DEVICES")),
        Memory::Neuron => (neuron::find(), None),
        Memory::Rocr => (rocm::find(), Some("ROCR_VISIBLE_DEVICES")),
    };
    let found = found.map_err(io::Error::other)?;
    let visible = devices::visible(&found, variable.and_then(|name| std::env::var(name).ok()).as_deref());
    say(serde_json::to_string(&Inventory { devices: found, visible, nics: sysfs::nics() })?)
}

/// Runs the first of these tools that is installed.
fn tool(names: &[&str], arguments: &[&str]) -> Result<Option<Output>, String> {
    for name in names {
        match Command::new(name).args(arguments).stdin(Stdio::null()).output() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            other => return other.map(Some).map_err(|error| format!("cannot run {name}: {error}")),
        }
    }
    Ok(None)
}

/// All that a tool printed, on one line.
fn said(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], b" ", &output.stderr].concat())
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}
