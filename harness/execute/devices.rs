//! Finding a case's devices, and waiting for a Neuron device to be free.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Halt, Run};
use crate::host::error::HostError;
use crate::interrupt;
use crate::model::Memory;
use crate::model::devices::Inventory;
use crate::plan::launch::Grant;
use crate::plan::site::Seat;

impl Run {
    /// A host's devices of one kind, found once in a run.
    pub fn inventory(&self, host: usize, kind: Memory) -> Result<Arc<Inventory>, HostError> {
        self.hosts[host].inventory(kind)
    }
}

/// Skips the case unless each seat's host has the kind of device that it needs.
pub fn require(run: &Run, seats: impl Iterator<Item = Seat>) -> Result<(), Halt> {
    let mut absent = None;
    // Every host is asked first, so that one without devices does not hide one that is broken.
    for seat in seats.filter(|seat| seat.memory != Memory::Host) {
        if run.inventory(seat.host, seat.memory)?.visible.is_empty() {
            absent = Some(seat.memory);
        }
    }
    absent.map_or(Ok(()), |kind| Err(Halt::skip(format!("no {} device", kind.name()))))
}

/// A Neuron core has one owner, and the last one may be slow to let go or may not be ours.
pub fn wait_until_unused(run: &Run, seats: &[Seat], grants: &[Grant]) -> Result<(), Halt> {
    let (started, limit) = (Instant::now(), run.settings.device_wait);
    for (seat, grant) in seats.iter().zip(grants).filter(|(seat, _)| seat.memory == Memory::Neuron) {
        let index = grant.device.as_ref().map_or(0, |device| device.index);
        while run.hosts[seat.host].look_for_devices(seat.memory)?.devices.get(index).is_none_or(|device| device.in_use)
        {
            if started.elapsed() >= limit {
                let host = &run.hosts[seat.host].spec.name;
                return Err(Halt::error(format!(
                    "neuron device {index} on {host} still has processes after {limit:?}"
                )));
            } else if !interrupt::sleep(Duration::from_millis(500)) {
                return Err(Halt::Interrupted);
            }
        }
    }
    Ok(())
}
