//! Launches one workload on every host or device, side by side.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::Deserialize;

use super::body::Body;
use super::study::meter::Measured;
use super::study::metered::LogReader;
use super::workload::{Layout, Workload};
use crate::execute::abort::Abort;
use crate::execute::attempt::Attempt;
use crate::execute::devices::report_troubles;
use crate::format::case::CaseResult;
use crate::format::measurements::TargetResult;
use crate::input::InputError;
use crate::model::Memory;
use crate::model::finding::{Code, Finding, Subject};
use crate::model::judge::Rules;
use crate::model::verdict::{Cause, Outcome, Verdict};
use crate::suite::keys::Keys;
use crate::suite::spec::Shape;

/// Under `fabrun accept`, no host is called bad on one launch.
const ACCEPTANCE_LAUNCHES: u16 = 2;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TargetKeys {
    /// Runs on every host, or every such device, side by side, and judges each alone.
    pub each: Option<Each>,
    /// A host, device or rank is named only if it is at fault in so many launches.
    confirm: Option<NonZeroU16>,
}

impl Keys for TargetKeys {}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Each {
    Host,
    Cuda,
    Neuron,
    Rocr,
}

/// A host, and the number of a device there.
type Target = (usize, Option<usize>);

pub struct Targets {
    pub workload: Workload,
    pub devices: Memory,
    confirm: Option<NonZeroU16>,
}

impl Targets {
    pub fn new(mut workload: Workload) -> Result<Self, InputError> {
        let case = workload.case.clone();
        let keys = case.keys::<TargetKeys>()?;
        let devices = match keys.last(|keys| keys.each) {
            None | Some(Each::Host) => Memory::Host,
            Some(Each::Cuda) => Memory::Cuda,
            Some(Each::Neuron) => Memory::Neuron,
            Some(Each::Rocr) => Memory::Rocr,
        };
        match &mut workload.layout {
            _ if devices == Memory::Host => {}
            Layout::Pair(plan) if case.test.shape == Shape::Unit => plan.per_device = Some(devices),
            _ => {
                return Err(
                    case.error_at("each", "only a lone program can run on each device; ranks take `per_device`")
                );
            }
        }
        Ok(Self { workload, devices, confirm: keys.last(|keys| keys.confirm) })
    }

    /// In how many launches a fault must show.
    pub fn confirmations(&self, attempt: &Attempt) -> u16 {
        let default = if attempt.context().settings.is_acceptance { ACCEPTANCE_LAUNCHES } else { 1 };
        self.confirm.map_or(default, u16::from)
    }

    /// Enters each target in the result, and returns their last launches in the same order.
    pub fn run(&self, reader: &LogReader, attempt: &Attempt, result: &mut CaseResult) -> Result<Vec<Measured>, Abort> {
        let fleet = &attempt.context().fleet;
        let targets = self.find(attempt, result);
        let all = fleet.map("running on each", &targets, |&target| self.run_until_sure(target, reader, attempt));
        let mut launches = Vec::new();
        for (&(host, device), ended) in targets.iter().zip(all) {
            let (measured, cleared) = ended?;
            let host = fleet[host].name().to_owned();
            if let Some(trouble) = cleared {
                let subject = if device.is_some() { Subject::Device } else { Subject::Host };
                let message = format!("failed once, and not when it was tried again: {trouble}");
                let finding = Finding::new(subject, vec![host.clone()], Code::Intermittent, message).into_warning();
                result.findings.push(Finding { device, ..finding });
            }
            measured.report_to(result);
            result.targets.push(TargetResult {
                host,
                device,
                outcome: measured.verdict.outcome,
                cause: measured.verdict.cause,
                reason: if measured.verdict.is_pass() { String::new() } else { measured.trouble_in_words() },
                last_line: measured.last_line().to_owned(),
            });
            launches.push(measured);
        }
        Ok(launches)
    }

    /// A host whose devices cannot be listed, or that has none, is a target too, and its launch says so.
    fn find(&self, attempt: &Attempt, result: &mut CaseResult) -> Vec<Target> {
        let context = attempt.context();
        let hosts = &attempt.assignment.hosts;
        if self.devices == Memory::Host {
            return hosts.iter().map(|&host| (host, None)).collect();
        }
        let count =
            |&host: &usize| context.fleet[host].inventory(self.devices).map_or(0, |inventory| inventory.visible.len());
        let mut targets = Vec::new();
        for (&host, count) in hosts.iter().zip(context.fleet.map("counting devices", hosts, count)) {
            targets.extend((0..count.max(1)).map(|device| (host, (count > 0).then_some(device))));
        }
        result.warnings.extend(report_troubles(context, hosts, self.devices, true));
        targets
    }

    /// With the last launch comes the failure of an earlier one that it has not confirmed.
    fn run_until_sure(
        &self,
        target: Target,
        reader: &LogReader,
        attempt: &Attempt,
    ) -> Result<(Measured, Option<String>), Abort> {
        let mut last = self.launch(target, 1, reader, attempt)?;
        for number in 2..=self.confirmations(attempt) {
            if last.verdict.outcome != Outcome::Failed {
                break;
            }
            let again = self.launch(target, number, reader, attempt)?;
            if again.verdict.is_pass() {
                return Ok((again, Some(last.trouble_in_words())));
            }
            // Only a pass makes up for a failure.
            if again.verdict.outcome.is_bad() {
                last = again;
            }
        }
        Ok((last, None))
    }

    fn launch(
        &self,
        (host, device): Target,
        number: u16,
        reader: &LogReader,
        attempt: &Attempt,
    ) -> Result<Measured, Abort> {
        let mut name = attempt.context().fleet[host].name().to_owned();
        if let Some(device) = device {
            name += &format!(" device {device}");
        }
        if number > 1 {
            name += &format!(" launch {number}");
        }
        let mut launch = attempt.launch(&name, vec![host]);
        launch.assignment.device = device.unwrap_or(launch.assignment.device);
        launch.assignment.is_device_fixed = device.is_some();
        let mut details = CaseResult::default();
        let verdict = match self.workload.run(&launch, &mut details) {
            Ok(verdict) | Err(Abort::Verdict(verdict)) => verdict,
            Err(Abort::Overdue(ending)) => Rules::default().process(ending),
            Err(Abort::NotStarted(error)) => Verdict::error(Cause::Start, error.to_string()),
            Err(Abort::Lost(lost)) => Verdict::error(Cause::ConnectionLost, lost.to_string()),
            Err(abort) => return Err(abort),
        };
        Ok(reader.read(verdict, details))
    }
}
