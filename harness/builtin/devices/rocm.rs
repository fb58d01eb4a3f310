//! AMD GPUs: by the driver's topology, which is ROCr's own order, or else by `rocm-smi`.

use std::path::Path;

use super::sysfs;
use super::tool::{ProbeError, run_first};
use crate::model::devices::Device;

pub fn find() -> Result<Vec<Device>, ProbeError> {
    let mut nodes = sysfs::entries("class/kfd/kfd/topology/nodes");
    nodes.sort_by_key(|node| (node.as_os_str().len(), node.clone()));
    if !nodes.is_empty() {
        return Ok(nodes.iter().filter_map(|node| gpu_at(node)).collect());
    }
    // With no driver it logs an error and exits 0.
    let Some(output) = run_first(&["rocm-smi", "/opt/rocm/bin/rocm-smi"], &["--alldevices"])? else {
        return Ok(Vec::new());
    };
    if !output.status.success() {
        return Err(ProbeError::failed("rocm-smi", &output));
    }
    let text = String::from_utf8_lossy(&output.stdout);
    Ok(text
        .lines()
        .filter(|line| line.trim_start().starts_with(|c: char| c.is_ascii_digit()))
        .map(|_| Device::default())
        .collect())
}

/// A node without SIMD units is a CPU.
fn gpu_at(node: &Path) -> Option<Device> {
    let properties = sysfs::read(node.join("properties"));
    let number =
        |key: &str| properties.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse::<u64>().ok());
    let (domain, location) = (number("domain").unwrap_or(0), number("location_id").unwrap_or(0));
    number("simd_count").filter(|&count| count > 0).map(|_| Device {
        name: sysfs::read(node.join("name")),
        uuid: number("unique_id").filter(|&id| id != 0).map(|id| format!("GPU-{id:016x}")),
        place: sysfs::place_of(&format!(
            "{domain:x}:{:02x}:{:02x}.{}",
            location >> 8,
            (location >> 3) & 31,
            location & 7
        )),
        ..Device::default()
    })
}
