//! AWS Neuron devices, by `neuron-ls`.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::sysfs;
use super::tool::{ProbeError, run_first, said};
use crate::model::devices::Device;

#[derive(Deserialize)]
struct Listed {
    nc_count: u8,
    bdf: Option<String>,
    /// Given from SDK 2.25 on.
    neuroncore_ids: Option<Vec<usize>>,
    neuron_processes: Option<Vec<IgnoredAny>>,
}

pub fn find() -> Result<Vec<Device>, ProbeError> {
    let list = || run_first(&["neuron-ls", "/opt/aws/neuron/bin/neuron-ls"], &["-j"]);
    let Some(mut output) = list()? else { return Ok(Vec::new()) };
    if said(&output).to_lowercase().contains("no neuron device") {
        return Ok(Vec::new());
    } else if !output.status.success() {
        // Before SDK 2.28, two calls at once could fail.
        std::thread::sleep(std::time::Duration::from_millis(fastrand::u64(100..500)));
        output = list()?.unwrap_or(output);
    }
    if !output.status.success() {
        return Err(ProbeError::failed("neuron-ls -j", &output));
    }
    let listed: Vec<Listed> = serde_json::from_slice(&output.stdout)
        .map_err(|error| ProbeError::Garbled { command: "neuron-ls -j", detail: error.to_string() })?;
    let mut next_core = 0;
    let device = |listed: Listed| {
        let counted = next_core..next_core + usize::from(listed.nc_count);
        next_core = counted.end;
        Device {
            name: format!("{} cores", listed.nc_count),
            uuid: None,
            place: listed.bdf.as_deref().map(sysfs::place_of).unwrap_or_default(),
            cores: listed.neuroncore_ids.unwrap_or_else(|| counted.collect()),
            in_use: listed.neuron_processes.is_some_and(|processes| !processes.is_empty()),
        }
    };
    Ok(listed.into_iter().map(device).collect())
}
