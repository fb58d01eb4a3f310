//! The kind `straggler`: a group of ranks whose samples are scored while it runs.

mod keys;
mod monitor;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::body::{Body, Definition};
use super::ranks::group::RankGroup;
use super::ranks::keys::RankKeys;
use super::ranks::plan::RankPlan;
use super::ranks::supervisor::supervise;
use super::study::keys::{LaunchKeys, MetricKeys};
use super::study::metered::Metered;
use super::workload::{Layout, Workload};
use crate::analysis::straggler::{self, Detector, Settings};
use crate::execute::abort::Abort;
use crate::execute::attempt::Attempt;
use crate::execute::process_set::ProcessSet;
use crate::format::case::CaseResult;
use crate::host::fleet::Fleet;
use crate::input::InputError;
use crate::model::ranks::name_ranks;
use crate::model::verdict::{Cause, Verdict};
use crate::plan::case::Layered;
use crate::plan::demand::Demand;
use crate::plan::launch::Launch;
use crate::plan::resolved::Resolved;
use crate::suite::keys::{KeyGroup, Syntax};
use crate::suite::spec::Shape;
use crate::sys::lock;
use crate::yaml::Pattern;
use keys::{Score, StragglerKeys};
use monitor::{Monitor, Schedule};

const REPORT_INTERVAL: Duration = Duration::from_secs(10);

pub static DEFINITION: Definition = Definition {
    syntax: Syntax {
        shape: Some(Shape::Ranks),
        convention: "worker",
        has_variants: false,
        keys: &[
            KeyGroup::of::<RankKeys>(),
            KeyGroup::of::<StragglerKeys>(),
            KeyGroup::of::<MetricKeys>(),
            KeyGroup::of::<LaunchKeys>(),
        ],
    },
    resolve,
};

struct Straggler {
    workload: Workload,
    ranks: Arc<RankPlan>,
    settings: Settings,
    schedule: Schedule,
    sample_pattern: Option<regex::Regex>,
    expected_flagged: Vec<usize>,
    expected_report: Vec<Pattern>,
}

fn resolve(case: &Arc<Resolved>) -> Result<Box<dyn Body>, InputError> {
    let keys = case.keys::<StragglerKeys>()?;
    let ranks = Arc::new(RankPlan::new(case.clone())?);
    let straggler = Straggler {
        workload: Workload { case: case.clone(), layout: Layout::Ranks(ranks.clone()) },
        ranks,
        settings: settings(&keys),
        schedule: Schedule {
            report_interval: keys.last(|keys| keys.report_interval).map_or(REPORT_INTERVAL, |interval| interval.0),
            max_time: keys.last(|keys| keys.max_time).map(|limit| limit.0).filter(|limit| !limit.is_zero()),
            stops_if_detected: keys.is_on(|keys| keys.stop_if_detected),
        },
        sample_pattern: keys.last(|keys| keys.sample_pattern.clone()).map(|pattern| pattern.0),
        expected_flagged: keys.all(|keys| keys.expect_flagged.to_vec()),
        expected_report: keys.all(|keys| keys.expect_report.to_vec()),
    };
    Ok(Box::new(Metered::new(case, straggler)?))
}

fn settings(keys: &Layered<StragglerKeys>) -> Settings {
    let default = Settings::default();
    let scores = keys.last(|keys| (!keys.scores.is_empty()).then_some(&keys.scores));
    let floors: Vec<_> = keys.all(|keys| keys.floor.clone());
    Settings {
        sections: keys.all(|keys| keys.sections.clone()),
        floors: floors.into_iter().map(|(name, floor)| (name, floor.0.as_secs_f64())).collect(),
        relative: scores.is_none_or(|scores| scores.contains(&Score::Relative)),
        individual: scores.is_none_or(|scores| scores.contains(&Score::Individual)),
        relative_threshold: keys.last(|keys| keys.threshold).map_or(default.relative_threshold, |it| it.0),
        individual_threshold: keys
            .last(|keys| keys.individual_threshold)
            .map_or(default.individual_threshold, |it| it.0),
        min_samples: keys.last(|keys| keys.min_samples).unwrap_or(default.min_samples),
        warmup_samples: keys.last(|keys| keys.warmup_samples).unwrap_or(default.warmup_samples),
        print_ranks: keys.last(|keys| keys.print_ranks),
    }
}

impl Body for Straggler {
    fn workloads(&self) -> &[Workload] {
        std::slice::from_ref(&self.workload)
    }

    fn demand(&self) -> Demand {
        Demand { is_exclusive: true, ..self.workload.demand() }
    }

    fn run(&self, attempt: &Attempt, result: &mut CaseResult) -> Result<Verdict, Abort> {
        let reservation = self.workload.reserve(attempt, &mut result.warnings)?;
        reservation.run(attempt, result, |processes, launches, result| self.score(processes, launches, result))
    }
}

impl Straggler {
    fn score(
        &self,
        processes: &mut ProcessSet,
        launches: Vec<Launch>,
        result: &mut CaseResult,
    ) -> Result<Verdict, Abort> {
        let crowding = self.crowding(&processes.context.fleet, &launches)?;
        let mut group = RankGroup::new(&self.ranks, &processes.context, launches)?;
        for rank in &group.ranks {
            lock(&rank.reports).keep_samples(self.sample_pattern.clone());
        }
        let detector = Detector::new(self.settings.clone(), group.ranks.len());
        let mut monitor = Monitor::new(detector, self.schedule, processes, &group, crowding.is_some());
        let by_exits =
            supervise(&mut group, processes, result, &mut |processes, group| monitor.tick(processes, group))?;
        let (report, by_samples) = monitor.finish(processes, &group)?;

        let verdict = if !by_exits.is_pass() {
            by_exits
        } else if !monitor.stalled.is_empty() {
            let reason = format!("{} had stopped reporting long before `max_time`", name_ranks(&monitor.stalled));
            Verdict::fail(Cause::Timeout, reason)
        } else if by_samples.outcome.is_bad() {
            straggler::judge(&report, by_samples, &self.expected_flagged)
        } else if let Some(crowding) = crowding {
            Verdict::inconclusive(Cause::Noise, crowding)
        } else {
            result.findings.extend(straggler::findings(&report, &self.expected_flagged));
            straggler::judge(&report, by_samples, &self.expected_flagged)
        };
        result.metrics = straggler::metrics(&report);
        result.straggler = Some(report);
        if verdict.is_pass() && !self.expected_report.is_empty() {
            let log = std::fs::read(&monitor.log).unwrap_or_default();
            if let Some(pattern) = self.expected_report.iter().find(|pattern| !pattern.0.is_match(&log)) {
                return Ok(Verdict::fail(Cause::Output, format!("expected report `{}` is missing", pattern.0)));
            }
        }
        Ok(verdict)
    }

    /// Ranks that share cores slow each other, so their timings accuse nobody.
    fn crowding(&self, fleet: &Fleet, launches: &[Launch]) -> Result<Option<String>, Abort> {
        let cores_each = self.ranks.request.resources.get("cpu").copied().unwrap_or(1.0);
        let mut by_machine = HashMap::<String, usize>::new();
        for host in launches.iter().map(|launch| &fleet[launch.placement.host]) {
            let hello = &host.link()?.hello;
            let ranks = by_machine.entry(hello.machine.clone()).or_default();
            *ranks += 1;
            if *ranks as f64 * cores_each > hello.cores as f64 + 1e-9 {
                return Ok(Some(format!("more ranks than cores: {} has {} cores", host.name(), hello.cores)));
            }
        }
        Ok(None)
    }
}
