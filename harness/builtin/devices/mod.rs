//! `fabrun devices KIND`: finds a host's devices. It is a process of its own because a lost GPU can
//! hang or crash the vendor's library. "None" is an empty list; a broken probe is a failure.

mod bus;
pub mod cuda;
mod neuron;
mod rocm;
mod sysfs;
mod tool;

use std::io;

use crate::builtin::output::say;
use crate::model::Memory;
use crate::model::devices::Inventory;

pub fn run(kind: Memory) -> io::Result<()> {
    let found = match kind {
        Memory::Host => Ok(Inventory::default()),
        Memory::Cuda => cuda::find(),
        Memory::Neuron => neuron::find(),
        Memory::Rocr => rocm::find(),
    };
    let mut inventory = found.map_err(io::Error::other)?;
    inventory.troubles.extend(bus::unshown(kind, &inventory.devices));
    inventory.nics = sysfs::nics();
    say(serde_json::to_string(&inventory)?)
}
