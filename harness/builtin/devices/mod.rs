//! `fabrun devices KIND`: finds a host's devices. It is a process of its own because a lost GPU can
//! hang or crash the vendor's library. "None" is an empty list; a broken probe is a failure.

pub mod cuda;
mod neuron;
mod rocm;
mod sysfs;
mod tool;

use std::io;

use crate::builtin::output::say;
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
