//! Metrics for the kinds that launch once. Such a case is launched again only for the sake of a baseline,
//! or where it has `launches`.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::time::Instant;

use super::gates;
use super::launches::Launches;
use super::meter::{Measured, Meter, cannot_read};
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
use crate::stored::artefacts::{Launched, Phase};

/// Without a meter, only the program's `@fabrun` lines are looked for.
pub struct LogReader<'a>(pub Option<&'a Meter>);

impl LogReader<'_> {
    /// The samples in the logs of a launch that has ended so.
    pub fn read(&self, verdict: Verdict, details: CaseResult) -> Measured {
        let processes = &details.processes;
        let reading = match self.0 {
            Some(meter) if verdict.is_pass() => meter.read_logs(processes),
            None if verdict.is_pass() && processes.iter().any(|process| process.may_have_metric_lines) => {
                Meter::default().read(processes, processes.len(), metric_lines)
            }
            _ => return Measured::without_samples(verdict, details),
        };
        Measured::new(verdict, reading, details)
    }
}

/// A body whose output can be read for metrics.
pub trait Measurable: Body {
    /// Makes one attempt, and enters all but the samples in the result.
    fn measure(&self, reader: &LogReader, attempt: &Attempt, result: &mut CaseResult) -> Result<Measured, Abort> {
        let verdict = self.run(attempt, result)?;
        let mut measured = reader.read(verdict, std::mem::take(result));
        std::mem::swap(result, &mut measured.details);
        Ok(measured)
    }

    /// The last word, once the gates have had theirs.
    fn conclude(&self, verdict: Verdict, _result: &mut CaseResult) -> Verdict {
        verdict
    }
}

impl Measurable for Workload {}

pub struct Metered<B> {
    body: B,
    /// For a case that says anything of metrics.
    plan: Option<Box<Plan>>,
}

impl<B: Measurable> Metered<B> {
    pub fn new(case: &Case, body: B) -> Result<Self, InputError> {
        let is_declared =
            case.test.has_measuring_keys() || case.layers.iter().any(|layer| layer.has_other_key("metrics"));
        Ok(Self { body, plan: if is_declared { Some(Box::new(Plan::declared(case)?)) } else { None } })
    }

    fn reader(&self) -> LogReader<'_> {
        LogReader(self.plan.as_ref().map(|plan| &plan.variants[0].meter))
    }

    fn launch_again(&self, launch: &Attempt) -> Result<Measured, Abort> {
        let mut details = CaseResult::default();
        match self.body.measure(&self.reader(), launch, &mut details) {
            Ok(measured) => Ok(Measured { details, ..measured }),
            Err(Abort::Verdict(verdict)) => Ok(Measured::without_samples(verdict, details)),
            Err(abort) => Err(abort),
        }
    }

    /// Judges the first launch's samples, and any more that it takes. One that has failed in part gets no more.
    fn study(
        &self,
        first: Launched,
        has_failed: bool,
        attempt: &Attempt,
        result: &mut CaseResult,
    ) -> Result<Option<Verdict>, Abort> {
        let undeclared = Plan::undeclared();
        let launcher = |_, launch: &Attempt| self.launch_again(launch);
        let mut launches = Launches::new(self.plan.as_deref().unwrap_or(&undeclared), attempt, &launcher);
        launches.done.push(first);
        launches.is_closed = has_failed;
        let mut _held = None;
        if !has_failed && (launches.count > 1 || attempt.context().settings.baseline.is_some()) {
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

impl<B: Measurable> Body for Metered<B> {
    fn workloads(&self) -> &[Workload] {
        self.body.workloads()
    }

    fn demand(&self) -> Demand {
        self.body.demand()
    }

    fn run(&self, attempt: &Attempt, result: &mut CaseResult) -> Result<Verdict, Abort> {
        let started = chrono::Utc::now();
        let Measured { mut verdict, samples, .. } = self.body.measure(&self.reader(), attempt, result)?;
        if !samples.is_empty() {
            let processes = result.processes.clone();
            let first = Launched { phase: Phase::Original, started, variant: Variant::new(), samples, processes };
            verdict = self.study(first, verdict.outcome.is_bad(), attempt, result)?.unwrap_or(verdict);
        }
        Ok(self.body.conclude(verdict, result))
    }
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
