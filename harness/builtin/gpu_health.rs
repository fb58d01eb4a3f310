//! `fabrun gpu-health UUID`: what NVML knows that could explain a slow GPU.

use std::io;

use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::{Clock, EccCounter, MemoryError, TemperatureSensor};
use nvml_wrapper::error::NvmlError;

use crate::builtin::output::say;

pub fn run(uuid: &str) -> io::Result<()> {
    let nvml = Nvml::init().map_err(io::Error::other)?;
    let mut gpus =
        (0..nvml.device_count().map_err(io::Error::other)?).filter_map(|index| nvml.device_by_index(index).ok());
    let gpu = gpus.find(|gpu| gpu.uuid().is_ok_and(|own| own == uuid));
    let gpu = gpu.ok_or_else(|| io::Error::other(format!("NVML does not know {uuid}")))?;

    let clock = |clock| format!("{} of {} MHz", known(gpu.clock_info(clock)), known(gpu.max_clock_info(clock)));
    let errors = |kind| known(gpu.total_ecc_errors(kind, EccCounter::Volatile));
    let reasons = gpu.current_throttle_reasons().map(|reasons| {
        let names: Vec<String> = reasons.iter_names().map(|(name, _)| name.to_lowercase()).collect();
        if names.is_empty() { "none".to_owned() } else { names.join(", ") }
    });
    say(format!("clocks: SM {}, memory {}", clock(Clock::SM), clock(Clock::Memory)))?;
    say(format!("throttle reasons: {}", known(reasons)))?;
    say(format!("temperature: {} C", known(gpu.temperature(TemperatureSensor::Gpu))))?;
    say(format!(
        "ECC errors: {} corrected, {} uncorrected",
        errors(MemoryError::Corrected),
        errors(MemoryError::Uncorrected)
    ))?;
    let (generation, best_generation) = (known(gpu.current_pcie_link_gen()), known(gpu.max_pcie_link_gen()));
    let (width, best_width) = (known(gpu.current_pcie_link_width()), known(gpu.max_pcie_link_width()));
    say(format!("PCIe link: generation {generation} of {best_generation}, {width} of {best_width} lanes"))
}

/// Not every GPU offers every figure.
fn known(figure: Result<impl ToString, NvmlError>) -> String {
    figure.map_or("?".to_owned(), |figure| figure.to_string())
}
