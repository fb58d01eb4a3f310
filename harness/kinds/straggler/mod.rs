//! The kind `straggler`: a group of ranks whose samples are scored while it runs.

mod keys;
mod monitor;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use indexmap::IndexSet;
use regex::Regex;

use super::body::{Body, Definition};
use super::ranks::group::RankGroup;
use super::ranks::keys::RankKeys;
use super::ranks::plan::RankPlan;
use super::ranks::supervisor::supervise;
use super::study::keys::{LaunchKeys, MetricKeys};
use super::study::metered::{Measurable, Metered};
use super::workload::{Layout, Workload};
use crate::analysis::straggler::{self, Assessment, Conclusion, Detector, Inquiry, Settings};
use crate::execute::abort::Abort;
use crate::execute::attempt::Attempt;
use crate::execute::process_set::ProcessSet;
use crate::execute::requirements::Step;
use crate::execute::reservation::hold_hosts;
use crate::format::case::CaseResult;
use crate::format::measurements::StragglerReport;
use crate::host::fleet::Fleet;
use crate::input::InputError;
use crate::model::counted;
use crate::model::rank_lines;
use crate::model::ranks::name_ranks;
use crate::model::regexes::fixed;
use crate::model::verdict::{Cause, Verdict};
use crate::plan::case::Layered;
use crate::plan::demand::Demand;
use crate::plan::launch::{Commands, Launch};
use crate::plan::resolved::Resolved;
use crate::plan::site::Site;
use crate::suite::keys::{KeyGroup, Syntax};
use crate::suite::spec::Shape;
use crate::suite::template::Template;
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
    confirm: usize,
    peer_group: Option<Template>,
    sample_pattern: Option<Regex>,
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
        confirm: keys.last(|keys| keys.confirm).map_or(1, |count| count.get().into()),
        peer_group: keys.last(|keys| keys.peer_group.clone()),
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

impl Measurable for Straggler {}

impl Body for Straggler {
    fn workloads(&self) -> &[Workload] {
        std::slice::from_ref(&self.workload)
    }

    fn demand(&self) -> Demand {
        Demand { is_exclusive: true, ..self.workload.demand() }
    }

    fn run(&self, attempt: &Attempt, result: &mut CaseResult) -> Result<Verdict, Abort> {
        // One that would only be skipped does not wait for its hosts.
        let hosts = &attempt.assignment.hosts;
        self.workload.check(attempt.context(), hosts, Step::ALL)?;
        let _held = hold_hosts(attempt, &self.workload.case, true)?;
        let first =
            Attempt { assignment: attempt.assignment.nested(hosts.clone()), logs: attempt.logs.clone(), ..*attempt };
        let mut inquiry = Inquiry::new(self.confirm, self.launch(&first, result)?);
        while inquiry.needs_another_launch() {
            result.processes.clear();
            let launch = attempt.launch(&format!("launch {}", inquiry.launches() + 1), hosts.clone());
            inquiry.add(self.launch(&launch, result)?);
        }
        result.warnings = IndexSet::<String>::from_iter(result.warnings.drain(..)).into_iter().collect();

        let Conclusion { report, findings, verdict } = inquiry.conclude(&self.expected_flagged);
        let log = report.log.clone().filter(|_| verdict.is_pass() && !self.expected_report.is_empty());
        result.findings.extend(findings);
        enter(report, result);
        if let Some(log) = log {
            let log = std::fs::read(log).unwrap_or_default();
            if let Some(pattern) = self.expected_report.iter().find(|pattern| !pattern.0.is_match(&log)) {
                return Ok(Verdict::fail(Cause::Output, format!("expected report `{}` is missing", pattern.0)));
            }
        }
        Ok(verdict)
    }
}

fn enter(report: StragglerReport, result: &mut CaseResult) {
    result.metrics = straggler::metrics(&report);
    result.straggler = Some(Box::new(report));
}

impl Straggler {
    /// A launch that does not pass by its exits ends the case, and its scores accuse nobody.
    fn launch(&self, launch: &Attempt, result: &mut CaseResult) -> Result<Assessment, Abort> {
        let mut assessment = None;
        let reservation = self.workload.reserve(launch, &mut result.warnings)?;
        let ended = reservation.run(launch, result, |processes, launches, result| {
            let (verdict, own) = self.score(processes, launches, result)?;
            assessment = Some(own);
            Ok(verdict)
        });
        for process in &mut result.processes {
            process.output = self.without_samples(&process.output);
        }
        let verdict = ended?;
        match assessment {
            Some(assessment) if verdict.is_pass() => Ok(assessment),
            unusable => {
                if let Some(assessment) = unusable {
                    enter(assessment.report, result);
                }
                Err(Abort::Verdict(verdict))
            }
        }
    }

    fn score(
        &self,
        processes: &mut ProcessSet,
        launches: Vec<Launch>,
        result: &mut CaseResult,
    ) -> Result<(Verdict, Assessment), Abort> {
        let crowding = self.crowding(&processes.context.fleet, &launches)?;
        let detector = self.detector(&processes.context.site, &launches)?;
        let mut group = RankGroup::new(&self.ranks, &processes.context, launches)?;
        for rank in &group.ranks {
            lock(&rank.reports).keep_samples(self.sample_pattern.clone());
        }
        let mut monitor = Monitor::new(detector, self.schedule, processes, &group, crowding.is_some());
        let mut verdict =
            supervise(&mut group, processes, result, &mut |processes, group| monitor.tick(processes, group))?;
        if verdict.is_pass() && !monitor.stalled.is_empty() {
            let reason = format!("{} had stopped reporting long before `max_time`", name_ranks(&monitor.stalled));
            verdict = Verdict::fail(Cause::Timeout, reason);
        }
        let mut assessment = monitor.finish(processes, &group)?;
        assessment.doubt = crowding.or(assessment.doubt);
        Ok((verdict, assessment))
    }

    fn detector(&self, site: &Site, launches: &[Launch]) -> Result<Detector, Abort> {
        let case = &self.workload.case;
        let placements: Vec<_> = launches.iter().map(|launch| launch.placement).collect();
        let commands = Commands { site, case, placements: &placements };
        let mut detector = Detector::new(self.settings.clone());
        for (rank, launch) in launches.iter().enumerate() {
            let fill = |group: &Template| group.fill(&commands.scope(launch.placement, &launch.grant));
            let group =
                self.peer_group.as_ref().map(fill).transpose().map_err(|why| case.error_at("peer_group", why))?;
            detector.expect(rank, &group.unwrap_or_default());
        }
        Ok(detector)
    }

    /// The scores say all that the samples do, which stay in the logs.
    fn without_samples(&self, excerpt: &str) -> String {
        static CUT: LazyLock<Regex> = LazyLock::new(|| fixed(r"(?m)^.*\n(\[\d+ bytes left out\]\n).*\n?"));
        let is_sample = |line: &str| {
            (line.contains(rank_lines::MARKER) && line.contains("\"sample\""))
                || self.sample_pattern.as_ref().is_some_and(|pattern| pattern.is_match(line))
        };
        CUT.replace(excerpt, "$1").split_inclusive('\n').filter(|line| !is_sample(line)).collect()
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
                return Ok(Some(format!(
                    "more ranks than cores: {} has {}",
                    host.name(),
                    counted(hello.cores, "core")
                )));
            }
        }
        Ok(None)
    }
}
