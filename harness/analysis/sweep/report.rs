//! From what a sweep has measured to its findings, its report and its verdict.

use std::collections::{BTreeMap, BTreeSet};

use super::Sweep;
use super::attribution::{Attribution, GROSS_FACTOR, Place};
use super::evidence::{Layout, Path, Scale, usual_cost};
use super::findings::Wording;
pub use super::findings::cost_of;
use crate::analysis::{metrics, stats};
use crate::format::case::CaseResult;
use crate::format::measurements::{PathFigures, Suspect, SweepReport};
use crate::model::finding::{Code, Finding, Severity, Subject};
use crate::model::first_few;
use crate::model::metric::{Better, Metric, MetricSummary, Sample};
use crate::model::unit::tidy;
use crate::model::verdict::{Cause, Verdict};

/// A reason has so many of the findings.
const MOST_IN_REASON: usize = 4;

/// What the launches have given, beyond their costs.
#[derive(Default)]
pub struct Record {
    pub names: Vec<String>,
    /// The size that is compared: the largest of most launches in the first round that has any.
    pub size_bytes: Option<u64>,
    /// One of the figures that are compared.
    pub metric: Option<MetricSummary>,
    /// Each launch's at that size.
    pub samples: Vec<(Path, Vec<Sample>)>,
    /// Why each path's first launch that failed did so.
    pub failures: BTreeMap<Path, String>,
    /// For each host whose connection was lost.
    pub losses: BTreeMap<usize, String>,
}

fn largest_size(samples: &[Sample]) -> Option<u64> {
    samples.iter().map(|sample| sample.labels.size_bytes.unwrap_or(0)).max()
}

impl Record {
    /// Of sizes that are as common, the one that came first counts.
    pub fn settle_size<'a>(&mut self, launches: impl Iterator<Item = &'a [Sample]>) {
        let mut counts = indexmap::IndexMap::<u64, usize>::new();
        for size in launches.filter_map(largest_size) {
            *counts.entry(size).or_default() += 1;
        }
        self.size_bytes =
            self.size_bytes.or(counts.into_iter().rev().max_by_key(|&(_, count)| count).map(|(size, _)| size));
    }

    pub fn fail(&mut self, path: Path, reason: String) -> f64 {
        self.failures.entry(path).or_insert(reason);
        f64::INFINITY
    }

    /// Enters a launch's samples, and returns the cost of its worst process.
    pub fn add(
        &mut self,
        path: Path,
        mut samples: Vec<Sample>,
        wanted: Option<&str>,
    ) -> Result<f64, metrics::NoChoice> {
        let size = self.size_bytes.unwrap_or(0);
        if samples.iter().all(|sample| sample.labels.size_bytes.unwrap_or(0) != size) {
            let largest = largest_size(&samples).unwrap_or(0);
            return Ok(self.fail(path, format!("its largest size is {largest} B, unlike the others'")));
        }
        samples.retain(|sample| !sample.source.server && sample.labels.size_bytes.unwrap_or(0) == size);
        let summaries = metrics::summarize([samples.as_slice()]);
        let name = metrics::choose(&summaries, self.metric.as_ref().map(|metric| metric.name.as_str()).or(wanted))?;
        let mut costs = Vec::new();
        for summary in summaries.iter().filter(|summary| summary.name == name) {
            if summary.median == 0.0 && (summary.better == Better::Higher || summary.name == Metric::TIME.name) {
                return Ok(self.fail(path, format!("its {name} is 0")));
            }
            costs.push(cost_of(summary.better, summary.median));
            self.metric.get_or_insert_with(|| summary.clone());
        }
        self.samples.push((path, samples));
        Ok(costs.into_iter().fold(0.0, f64::max))
    }

    /// The median time in microseconds of each pair, whichever way.
    fn matrix(&self) -> Vec<Vec<Option<f64>>> {
        let mut times = BTreeMap::<Path, Vec<f64>>::new();
        for ((from, to), samples) in &self.samples {
            let own = samples.iter().filter_map(|sample| sample.value_as(&Metric::TIME));
            times.entry((*from.min(to), *from.max(to))).or_default().extend(own);
        }
        let mut matrix = vec![vec![None; self.names.len()]; self.names.len()];
        for ((one, other), times) in times.into_iter().filter(|(_, times)| !times.is_empty()) {
            let median = Some(stats::median(&stats::sorted(times)));
            (matrix[one][other], matrix[other][one]) = (median, median);
        }
        matrix
    }
}

impl Sweep {
    /// Enters the metrics, findings and report in the result. Findings that it has already count too.
    pub fn conclude(&self, record: &Record, result: &mut CaseResult) -> Verdict {
        result.metrics = metrics::summarize(record.samples.iter().map(|(_, samples)| samples.as_slice()));
        for (&host, cause) in &record.losses {
            let message = format!("the connection was lost: {cause}");
            result.findings.push(Finding::new(
                Subject::Host,
                vec![record.names[host].clone()],
                Code::Unreachable,
                message,
            ));
        }
        let mut report = self.report(record);
        if let (Some((scale, found)), Some(metric)) = (self.attribute(), &record.metric) {
            let wording = Wording {
                names: &record.names,
                switches: &self.switches,
                metric,
                typical: scale.typical,
                failures: &record.failures,
            };
            result.findings.extend(found.faults.iter().map(|fault| wording.finding(fault, &found)));
            result.findings.extend(self.other_failures(&found, &wording));
            result.findings.extend(wording.doubts(&found));
            result.findings.extend(self.fleet_findings(&scale, &found, &wording, &mut result.warnings));
            report.typical = Some(tidy(cost_of(metric.better, scale.typical)));
            report.noise_percent = Some(found.noise * 100.0);
            report.groups = found.groups;
        } else if let Some(why) = record.failures.values().next() {
            result.findings.push(Finding::of_fleet(Code::Failed, format!("every launch fails: {why}")));
        }
        let (faults, doubts): (Vec<&Finding>, Vec<&Finding>) =
            result.findings.iter().partition(|it| it.severity == Severity::Fail);
        let is_suspect = |finding: &&&Finding| matches!(finding.subject, Subject::Host | Subject::Link);
        result.suspects =
            Some(faults.iter().filter(is_suspect).map(|finding| Suspect { hosts: finding.hosts.clone() }).collect());
        report.undecided = doubts.iter().map(|finding| finding.message.clone()).collect();
        result.sweep = Some(Box::new(report));

        if let Some(gravest) = faults.first() {
            let cause = match gravest.code {
                Code::Unreachable => Cause::Unreachable,
                Code::Limit => Cause::Limit,
                Code::Slow => Cause::Slow,
                _ => Cause::ExitCode,
            };
            Verdict::fail(cause, reason(&faults))
        } else if let Some(first) = doubts.first() {
            Verdict::inconclusive(
                if first.code == Code::Undecided { Cause::Noise } else { Cause::Slow },
                reason(&doubts),
            )
        } else if self.evidence.measured_pairs() < 2 && self.limit.is_none() {
            Verdict::inconclusive(Cause::Noise, "undecided: a single measurement has nothing to be compared with")
        } else {
            Verdict::pass()
        }
    }

    /// A launch that has failed is never let pass, even if the next one on its path worked.
    fn other_failures(&self, found: &Attribution, wording: &Wording) -> Vec<Finding> {
        let mut hosts = BTreeSet::new();
        let mut pairs = BTreeSet::new();
        for fault in &found.faults {
            match &fault.place {
                Place::Host(host) => {
                    hosts.insert(*host);
                }
                Place::Link(one, other) if fault.cost.is_infinite() => {
                    pairs.insert((*one, *other));
                }
                Place::Cut(own) if fault.cost.is_infinite() => hosts.extend(own),
                Place::Link(..) | Place::Cut(_) => {}
            }
        }
        let mut findings = Vec::new();
        for ((from, to), measurements) in self.evidence.judged_paths() {
            let Some(why) = wording.failures.get(&(from, to)) else { continue };
            if hosts.contains(&from) || hosts.contains(&to) || !pairs.insert((from.min(to), from.max(to))) {
                continue;
            }
            let failed = measurements.iter().filter(|measurement| measurement.cost.is_infinite()).count();
            let message = format!("failed in {failed} of {} launches: {why}", measurements.len());
            let subject = if from == to { Subject::Host } else { Subject::Link };
            findings.push(Finding::new(subject, wording.name_all(BTreeSet::from([from, to])), Code::Failed, message));
        }
        findings
    }

    fn fleet_findings(
        &self,
        scale: &Scale,
        found: &Attribution,
        wording: &Wording,
        warnings: &mut Vec<String>,
    ) -> Vec<Finding> {
        let name = &wording.metric.name;
        let typical = wording.show(scale.typical);
        let mut findings = Vec::new();
        if let Some(limit) = self.limit.filter(|&limit| tidy(scale.typical / limit) > 1.0) {
            findings.push(Finding::of_fleet(
                Code::Limit,
                format!("the typical {name} is {typical}, and the limit is {}", wording.show(limit)),
            ));
        }
        if let Some((faster, false)) = self.faster_crowd {
            let message = format!(
                "a few pairs have {}, against {typical} for most; `rounds: all` would show why",
                wording.show(faster)
            );
            if scale.typical / faster >= GROSS_FACTOR {
                findings.push(Finding::of_fleet(Code::Undecided, message).into_warning());
            } else {
                warnings.push(message);
            }
        }
        if found.is_too_noisy {
            let message = format!(
                "good measurements differ by {:.0}%, which is too noisy for the threshold",
                found.noise * 100.0
            );
            findings.push(Finding::of_fleet(Code::Undecided, message).into_warning());
        }
        findings
    }

    fn report(&self, record: &Record) -> SweepReport {
        let value = |cost: f64| Some(tidy(cost_of(record.metric.as_ref()?.better, cost))).filter(|_| cost.is_finite());
        let figures = |(&(from, to), measurements): (&Path, &Vec<super::evidence::Measurement>)| PathFigures {
            from,
            to,
            median: value(usual_cost(measurements)),
            values: measurements.iter().map(|measurement| value(measurement.cost)).collect(),
        };
        SweepReport {
            hosts: record.names.clone(),
            size_bytes: record.size_bytes.unwrap_or(0),
            matrix: record.matrix(),
            metric: record.metric.as_ref().map(|metric| metric.name.clone()),
            has_directions: self.evidence.layout == Layout::Directed,
            rounds: self.evidence.rounds,
            launches: self.evidence.paths.values().map(Vec::len).sum(),
            measured_percent: self.evidence.measured_pairs() as f64 / self.evidence.all_pairs().max(1) as f64 * 100.0,
            paths: self.evidence.paths.iter().map(figures).collect(),
            ..SweepReport::default()
        }
    }
}

fn reason(findings: &[&Finding]) -> String {
    first_few(findings, MOST_IN_REASON).join("; ")
}
