//! Metrics for the kinds that launch once. Such a case is launched again only for the sake of a baseline,
//! or where it has `launches`.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::gates;
use super::keys::{LaunchKeys, MetricKeys};
use super::launches::Launches;
use super::meter::{Measured, cannot_read};
use super::plan::Plan;
use crate::analysis::gates::gravest;
use crate::analysis::parse::declared::has_metric_line;
use crate::execute::abort::Abort;
use crate::execute::attempt::{Assignment, Attempt};
use crate::execute::capture::MAX_LINE_BYTES;
use crate::execute::leases::Patience;
use crate::execute::reservation::hold_hosts;
use crate::format::case::CaseResult;
use crate::format::process::ProcessRecord;
use crate::input::InputError;
use crate::kinds::body::Body;
use crate::kinds::workload::Workload;
use crate::model::metric::Variant;
use crate::model::verdict::Verdict;
use crate::plan::case::Case;
use crate::plan::demand::Demand;
use crate::plan::resolved::Resolved;
use crate::stored::artefacts::{Launched, Phase};
use crate::yaml::field_names;

pub struct Metered<B> {
    body: B,
    /// Without one, only the program's `@fabrun` lines are looked for.
    plan: Option<Box<Plan>>,
}

impl<B: Body> Metered<B> {
    pub fn new(case: &Case, body: B) -> Result<Self, InputError> {
        // `parser` or `limits` among a file's defaults, or in a rule, may be meant for its benchmarks alone.
        let is_own = |key: &&str| case.test.own.has_other_key(key);
        let has_own_keys = field_names::<MetricKeys>().iter().chain(field_names::<LaunchKeys>()).any(is_own);
        let is_declared = has_own_keys || case.layers.iter().any(|layer| layer.has_other_key("metrics"));
        Ok(Self { body, plan: if is_declared { Some(Box::new(Plan::declared(case)?)) } else { None } })
    }

    fn measure(&self, plan: &Plan, verdict: Verdict, processes: &[ProcessRecord]) -> Measured {
        let meter = &plan.variants[0].meter;
        let reading = match self.plan {
            Some(_) => meter.read_logs(processes),
            None => meter.read(processes, processes.len(), metric_lines),
        };
        match reading {
            Ok(reading) => Measured::new(verdict, reading, CaseResult::default()),
            Err(unreadable) => Measured::without_samples(unreadable, CaseResult::default()),
        }
    }

    fn launch_again(&self, plan: &Plan, launch: &Attempt) -> Result<Measured, Abort> {
        let mut details = CaseResult::default();
        match self.body.run(launch, &mut details) {
            Ok(verdict) if verdict.is_pass() => {
                let measured = self.measure(plan, verdict, &details.processes);
                Ok(Measured { details, ..measured })
            }
            Ok(verdict) | Err(Abort::Verdict(verdict)) => Ok(Measured::without_samples(verdict, details)),
            Err(abort) => Err(abort),
        }
    }

    /// Judges the first launch's samples, and any more that it takes.
    fn study(
        &self,
        plan: &Plan,
        first: Launched,
        attempt: &Attempt,
        result: &mut CaseResult,
    ) -> Result<Option<Verdict>, Abort> {
        let launcher = |_, launch: &Attempt| self.launch_again(plan, launch);
        let mut launches = Launches::new(plan, attempt, &launcher);
        launches.done.push(first);
        let mut _held = None;
        if launches.count > 1 || attempt.context().settings.baseline.is_some() {
            // It has run once, so it can no longer give way to another case.
            let assignment =
                Assignment { patience: Patience::waiting_from(Instant::now()), ..attempt.assignment.clone() };
            let waiting = Attempt { assignment, logs: attempt.logs.clone(), ..*attempt };
            _held = Some(hold_hosts(&waiting, &self.workloads()[0].case, self.demand().is_exclusive)?);
        }
        let began = Instant::now();
        let judged =
            launches.run_originals(result).and_then(|()| gates::judge(&mut launches, self.workloads(), result));
        result.add_time(began.elapsed());
        let (metrics, objections) = judged?;
        result.metrics.extend(metrics);
        Ok(gravest(&objections))
    }
}

impl<B: Body> Body for Metered<B> {
    fn workloads(&self) -> &[Workload] {
        self.body.workloads()
    }

    fn demand(&self) -> Demand {
        self.body.demand()
    }

    fn run(&self, attempt: &Attempt, result: &mut CaseResult) -> Result<Verdict, Abort> {
        let started = chrono::Utc::now();
        let verdict = self.body.run(attempt, result)?;
        if !verdict.is_pass() || (self.plan.is_none() && !result.processes.iter().any(|it| it.may_have_metric_lines)) {
            return Ok(verdict);
        }
        let undeclared = Plan::undeclared();
        let plan = self.plan.as_deref().unwrap_or(&undeclared);
        let Measured { verdict, samples, mut details } = self.measure(plan, verdict, &result.processes);
        result.warnings.append(&mut details.warnings);
        if samples.is_empty() {
            return Ok(verdict);
        }
        let processes = result.processes.clone();
        let first = Launched { phase: Phase::Original, started, variant: Variant::new(), samples, processes };
        Ok(self.study(plan, first, attempt, result)?.unwrap_or(verdict))
    }
}

/// The body of a kind that launches its processes once, and judges their exits and output.
pub fn launched_once(case: &Arc<Resolved>) -> Result<Box<dyn Body>, InputError> {
    Ok(Box::new(Metered::new(case, Workload::new(case.clone())?)?))
}

/// A log of any size may have them.
fn metric_lines(process: &ProcessRecord) -> Result<String, Verdict> {
    match &process.log {
        Some(log) if process.may_have_metric_lines => filter_log(log).map_err(|error| cannot_read(log, &error)),
        _ => Ok(String::new()),
    }
}

fn filter_log(log: &Path) -> std::io::Result<String> {
    let mut file = BufReader::new(std::fs::File::open(log)?);
    let mut kept = String::new();
    let mut line = Vec::new();
    while file.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)? > 0 {
        let text = String::from_utf8_lossy(&line);
        if has_metric_line(&text) {
            kept += &text;
        }
        line.clear();
    }
    Ok(kept)
}
