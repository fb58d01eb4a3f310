//! Launches a sweep's rounds.

use crate::analysis::metrics;
use crate::analysis::sweep::Hosts;
use crate::execute::abort::Abort;
use crate::execute::attempt::Attempt;
use crate::format::case::CaseResult;
use crate::kinds::study::meter::{Measured, Meter};
use crate::kinds::workload::{Layout, Workload};
use crate::model::Memory;
use crate::model::metric::{Better, Metric, MetricSummary, Sample};
use crate::model::verdict::{Cause, Outcome, Verdict};

pub struct Rounds<'a> {
    workload: &'a Workload,
    meter: &'a Meter,
    wanted: Option<&'a str>,
    attempt: &'a Attempt<'a>,
    launched: usize,
    /// The size that is compared: the largest of most launches in the first round.
    pub size_bytes: Option<u64>,
    /// Those of each launch at that size.
    pub samples: Vec<Vec<Sample>>,
    /// One of the figures that are compared.
    pub compared: Option<MetricSummary>,
    /// The launches that failed or skipped.
    pub troubles: Vec<(Hosts, Verdict)>,
}

impl<'a> Rounds<'a> {
    pub fn new(workload: &'a Workload, meter: &'a Meter, wanted: Option<&'a str>, attempt: &'a Attempt) -> Self {
        Self {
            workload,
            meter,
            wanted,
            attempt,
            compared: None,
            launched: 0,
            size_bytes: None,
            samples: Vec::new(),
            troubles: Vec::new(),
        }
    }

    /// The names of hosts that are given by their positions in the sweep.
    pub fn names(&self, set: &[usize]) -> Vec<String> {
        let fleet = &self.attempt.context().fleet;
        set.iter().map(|&position| fleet[self.attempt.assignment.hosts[position]].name().to_owned()).collect()
    }

    pub fn host_count(&self) -> usize {
        self.attempt.assignment.hosts.len()
    }

    /// Each set's cost: a time in microseconds, or the inverse of a rate. One that cannot run what the others can takes for ever.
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
            Err(Abort::Verdict(verdict)) => Ok(Measured::without_samples(verdict, CaseResult::default())),
            // To a sweep, that is one more way for a host to be bad.
            Err(Abort::NotStarted(error)) if error.is_retryable() => {
                Ok(Measured::without_samples(Verdict::fail(Cause::Start, error.to_string()), CaseResult::default()))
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
        let Some(size) = largest_size(measured) else {
            return Err(measured.verdict.clone());
        };
        if self.size_bytes != Some(size) {
            return Err(Verdict::fail(
                Cause::BadMeasurement,
                format!("its largest size is {size} B, unlike the others'"),
            ));
        }
        let is_compared = |sample: &&Sample| !sample.source.server && sample.labels.size_bytes.unwrap_or(0) == size;
        let samples: Vec<Sample> = measured.samples.iter().filter(is_compared).cloned().collect();
        let summaries = metrics::summarize([samples.as_slice()]);
        let name =
            metrics::choose(&summaries, self.wanted).map_err(|why| Verdict::error(Cause::Input, why.to_string()))?;
        let worst = summaries.iter().filter(|it| it.name == name).max_by(|a, b| cost(a).total_cmp(&cost(b)));
        self.samples.push(samples);
        self.compared = worst.cloned();
        Ok(worst.map_or(f64::INFINITY, cost))
    }

    /// The figure that has this cost.
    pub fn show(&self, cost: f64) -> String {
        match &self.compared {
            Some(metric) if metric.better == Better::Higher => metric.show(1.0 / cost),
            Some(metric) if metric.unit != Metric::TIME.unit.base() => metric.show(cost),
            _ => format!("{cost:.2} us"),
        }
    }

    /// The first launch that failed, or else the first that skipped.
    pub fn first_trouble(&self) -> Option<&(Hosts, Verdict)> {
        self.troubles.iter().find(|(_, verdict)| verdict.outcome.is_bad()).or(self.troubles.first())
    }
}

fn cost(metric: &MetricSummary) -> f64 {
    match metric.better {
        Better::Higher => 1.0 / metric.median,
        Better::Lower if metric.unit == Metric::TIME.unit.base() => metric.median * 1e6,
        Better::Lower => metric.median,
    }
}

fn largest_size(launch: &Measured) -> Option<u64> {
    launch.samples.iter().map(|sample| sample.labels.size_bytes.unwrap_or(0)).max()
}

/// The largest size that most launches have. Of sizes that are as common, the one that came first.
fn usual_size<'a>(launches: impl Iterator<Item = &'a Measured>) -> Option<u64> {
    let mut counts = indexmap::IndexMap::<u64, usize>::new();
    for size in launches.filter_map(largest_size) {
        *counts.entry(size).or_default() += 1;
    }
    counts.into_iter().rev().max_by_key(|&(_, count)| count).map(|(size, _)| size)
}
