//! NVIDIA GPUs: by NVML, or else by `nvidia-smi`.

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::sysfs;
use super::tool::{ProbeError, run_first, said};
use crate::model::devices::Device;

const NVIDIA: &str = "0x10de";

pub fn find() -> Result<Vec<Device>, ProbeError> {
    match Nvml::init() {
        Ok(nvml) => Ok(by_nvml(&nvml)?),
        Err(NvmlError::LibloadingError(_)) => by_nvidia_smi(),
        // Machine images often carry the library although the machine has no GPU.
        Err(NvmlError::DriverNotLoaded) if !sysfs::has_gpu_of(NVIDIA) => Ok(Vec::new()),
        Err(error) => Err(error.into()),
    }
}

/// A detail that the driver may not offer.
fn optional<T>(result: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    match result {
        Err(NvmlError::NotSupported | NvmlError::FailedToLoadSymbol(_)) => Ok(None),
        other => other.map(Some),
    }
}

/// NVML counts physical GPUs only, never MIG instances.
fn by_nvml(nvml: &Nvml) -> Result<Vec<Device>, NvmlError> {
    let mut devices = Vec::new();
    for index in 0..nvml.device_count()? {
        let gpu = match nvml.device_by_index(index) {
            // The count includes GPUs that this user may not open, which CUDA does not number.
            Err(NvmlError::NoPermission) => continue,
            other => other?,
        };
        devices.push(Device {
            name: optional(gpu.name())?.unwrap_or_default(),
            uuid: optional(gpu.uuid())?,
            place: optional(gpu.pci_info())?.map(|pci| sysfs::place_of(&pci.bus_id)).unwrap_or_default(),
            ..Device::default()
        });
    }
    Ok(devices)
}

fn by_nvidia_smi() -> Result<Vec<Device>, ProbeError> {
    let Some(listing) = run_first(&["nvidia-smi"], &["-L"])? else { return Ok(Vec::new()) };
    let words = said(&listing);
    let lacks_driver = listing.status.code() == Some(9) && !words.contains("mismatch") && !sysfs::has_gpu_of(NVIDIA);
    if lacks_driver || words.starts_with("No devices") {
        return Ok(Vec::new());
    } else if !listing.status.success() {
        return Err(ProbeError::failed("nvidia-smi -L", &listing));
    }
    let mut devices = parse_listing(&String::from_utf8_lossy(&listing.stdout))?;
    let bus_ids = run_first(&["nvidia-smi"], &["--query-gpu=pci.bus_id", "--format=csv,noheader"])?;
    for (device, bus_id) in
        devices.iter_mut().zip(String::from_utf8_lossy(&bus_ids.map(|it| it.stdout).unwrap_or_default()).lines())
    {
        device.place = sysfs::place_of(bus_id);
    }
    Ok(devices)
}

fn parse_listing(text: &str) -> Result<Vec<Device>, ProbeError> {
    let gpu = |line: &str| {
        let (name, uuid) = line.strip_prefix("GPU ")?.split_once(": ")?.1.strip_suffix(')')?.rsplit_once(" (UUID: ")?;
        Some(Device { name: name.to_owned(), uuid: Some(uuid.to_owned()), ..Device::default() })
    };
    let lines = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with("MIG ") && !line.starts_with("WARNING"));
    let garbled = |line: &str| ProbeError::Garbled { command: "nvidia-smi -L", detail: line.to_owned() };
    lines.map(|line| gpu(line).ok_or_else(|| garbled(line))).collect()
}
