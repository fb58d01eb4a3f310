//! Looks at a GPU's link and clocks while it works. An idle GPU may turn both down.

use std::collections::BTreeMap;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use crate::builtin::gpu::nvml::{clock_events, find_gpu, in_words};
use crate::model::part::Part;

type Figure = fn(&Device) -> Result<u32, NvmlError>;

/// Of each, the highest that was seen is kept.
const FIGURES: [(&str, Figure); 6] = [
    ("pcie_generation", |gpu| gpu.current_pcie_link_gen()),
    ("pcie_width", |gpu| gpu.current_pcie_link_width()),
    ("pcie_max_generation", |gpu| gpu.max_pcie_link_gen()),
    ("pcie_max_width", |gpu| gpu.max_pcie_link_width()),
    ("temperature_c", |gpu| gpu.temperature(TemperatureSensor::Gpu)),
    ("clock_mhz", |gpu| gpu.clock_info(Clock::SM)),
];

pub struct Monitor<'a> {
    /// Or why it cannot be asked.
    gpu: Result<Device<'a>, String>,
    highest: [Option<Result<u32, String>>; FIGURES.len()],
    looks: usize,
    /// In how many looks each was seen.
    clock_events: Result<BTreeMap<String, usize>, String>,
}

impl<'a> Monitor<'a> {
    pub fn new(nvml: &'a Result<Nvml, String>, uuid: Option<&str>) -> Self {
        let nvml = nvml.as_ref().map_err(String::clone);
        let gpu = nvml.and_then(|nvml| find_gpu(nvml, uuid.unwrap_or_default()).map_err(in_words));
        let none_yet = ThrottleReasons::all().iter_names().map(|(name, _)| (name.to_lowercase(), 0));
        Self { gpu, highest: Default::default(), looks: 0, clock_events: Ok(none_yet.collect()) }
    }

    fn ask<T>(&self, question: impl Fn(&Device) -> Result<T, NvmlError>) -> Result<T, String> {
        question(self.gpu.as_ref().map_err(String::clone)?).map_err(in_words)
    }

    pub fn look(&mut self) {
        self.looks += 1;
        for (position, (_, figure)) in FIGURES.iter().enumerate() {
            let now = self.ask(figure);
            let highest = &mut self.highest[position];
            let is_news = match (&*highest, &now) {
                (Some(Ok(highest)), Ok(now)) => now > highest,
                (Some(Ok(_)), Err(_)) => false,
                _ => true,
            };
            if is_news {
                *highest = Some(now);
            }
        }
        match (self.ask(clock_events), &mut self.clock_events) {
            (Ok(events), Ok(counts)) => {
                for event in events {
                    *counts.entry(event).or_default() += 1;
                }
            }
            (Err(why), counts) => *counts = Err(why),
            (Ok(_), Err(_)) => {}
        }
    }

    pub fn report(self, part: &mut Part) {
        for ((name, _), highest) in FIGURES.iter().zip(self.highest) {
            part.try_set(name, highest.unwrap_or(Err("it was not looked at".to_owned())));
        }
        let seen = |counts: &BTreeMap<String, usize>| {
            Vec::from_iter(counts.iter().filter(|it| *it.1 > 0).map(|it| it.0.clone()))
        };
        part.try_set("clock_events", self.clock_events.as_ref().map(seen));
        let percent = |(event, count): (String, usize)| (event, (count * 100).div_ceil(self.looks.max(1)).into());
        let events = self.clock_events.map(|counts| counts.into_iter().map(percent).collect::<serde_json::Map<_, _>>());
        part.try_set("clock_event_percent", events);
    }
}
