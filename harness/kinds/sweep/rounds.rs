//! Launches a sweep's rounds.

use crate::analysis::groups::{at_largest_size, median_time_us};
use crate::analysis::sweep::Hosts;
use crate::execute::abort::Abort;
use crate::execute::attempt::Attempt;
use crate::format::case::CaseResult;
use crate::kinds::measuring::{Measured, Meter};
use crate::kinds::workload::{Layout, Workload};
use crate::model::Memory;
use crate::model::metric::Sample;
use crate::model::verdict::{Cause, Outcome, Verdict};

pub struct Rounds<'a> {
    workload: &'a Workload,
    meter: &'a Meter,
    attempt: &'a Attempt<'a>,
    launched: usize,
    /// The size that is compared: the largest of most launches in the first round.
    pub size_bytes: Option<u64>,
    /// Those at that size.
    pub samples: Vec<Sample>,
    /// The launches that failed or skipped.
    pub troubles: Vec<(Hosts, Verdict)>,
}

impl<'a> Rounds<'a> {
    pub fn new(workload: &'a Workload, meter: &'a Meter, attempt: &'a Attempt) -> Self {
        Self { workload, meter, attempt, launched: 0, size_bytes: None, samples: Vec::new(), troubles: Vec::new() }
    }

    /// The names of hosts that are given by their positions in the sweep.
    pub fn names(&self, set: &[usize]) -> Vec<String> {
        let fleet = &self.attempt.context().fleet;
        set.iter().map(|&position| fleet[self.attempt.assignment.hosts[position]].name().to_owned()).collect()
    }

    pub fn host_count(&self) -> usize {
        self.attempt.assignment.hosts.len()
    }

    /// Each set's time in microseconds. One that cannot run what the others can takes for ever.
    pub fn measure(&mut self, round: &[Hosts], result: &mut CaseResult) -> Result<Vec<f64>, Abort> {
        self.launched += 1;
        let all = self.attempt.context().fleet.map(&format!("round {}", self.launched), round, |set| self.launch(set));
        if self.size_bytes.is_none() {
            self.size_bytes = usual_size(all.iter().flatten());
        }
        let mut times = Vec::new();
        for (set, measured) in round.iter().zip(all) {
            let measured = measured?;
            measured.report_to(result);
            match self.compared_time(&measured) {
                Ok(time) => times.push(time),
                Err(verdict) if matches!(verdict.outcome, Outcome::Failed | Outcome::Skipped) => {
                    self.troubles.push((set.clone(), verdict));
                    times.push(f64::INFINITY);
                }
                Err(verdict) => return Err(Abort::Verdict(verdict)),
            }
        }
        Ok(times)
    }

    fn launch(&self, set: &[usize]) -> Result<Measured, Abort> {
        let hosts: Vec<usize> = set.iter().map(|&position| self.attempt.assignment.hosts[position]).collect();
        let name = format!("round {} {}", self.launched, self.names(set).join(" "));
        let launch = self.attempt.launch(&name, hosts);
        match self.check_devices(&launch).and_then(|()| self.meter.measure(self.workload, &launch)) {
            Err(Abort::Verdict(verdict)) => Ok(Measured::without_samples(verdict)),
            // To a sweep, that is one more way for a host to be bad.
            Err(Abort::NotStarted(error)) if error.is_retryable() => {
                Ok(Measured::without_samples(Verdict::fail(Cause::Start, error.to_string())))
            }
            other => other,
        }
    }

    /// Ranks go where the devices are, and one host must not be measured in the name of two.
    fn check_devices(&self, launch: &Attempt) -> Result<(), Abort> {
        let Layout::Ranks(plan) = &self.workload.layout else { return Ok(()) };
        for &host in &launch.assignment.hosts {
            if plan.request.memory != Memory::Host && plan.capacity(launch.context(), host)?.devices == 0 {
                return Err(plan.no_device(launch.context(), &[host]));
            }
        }
        Ok(())
    }

    fn compared_time(&mut self, measured: &Measured) -> Result<f64, Verdict> {
        let Some((size, samples)) = at_largest_size(measured.leading_samples()) else {
            return Err(measured.verdict.clone());
        };
        if self.size_bytes != Some(size) {
            return Err(Verdict::fail(
                Cause::BadMeasurement,
                format!("its largest size is {size} B, unlike the others'"),
            ));
        }
        let time = median_time_us(&samples);
        self.samples.extend(samples);
        Ok(time)
    }

    /// The first launch that failed, or else the first that skipped.
    pub fn first_trouble(&self) -> Option<&(Hosts, Verdict)> {
        self.troubles.iter().find(|(_, verdict)| verdict.outcome.is_bad()).or(self.troubles.first())
    }
}

/// The largest size that most launches have. Of sizes that are as common, the one that came first.
fn usual_size<'a>(launches: impl Iterator<Item = &'a Measured>) -> Option<u64> {
    let mut counts = indexmap::IndexMap::<u64, usize>::new();
    for (size, _) in launches.filter_map(|launch| at_largest_size(launch.leading_samples())) {
        *counts.entry(size).or_default() += 1;
    }
    counts.into_iter().rev().max_by_key(|&(_, count)| count).map(|(size, _)| size)
}
