//! The kind `sweep`: a benchmark on each host or each pair of hosts, to find the slow one.

mod keys;
mod report;
mod rounds;

use std::sync::Arc;
use std::time::Instant;

use super::body::{Body, Definition};
use super::pair::keys::{MultinodeKeys, ServerKeys};
use super::ranks::keys::RankKeys;
use super::study::keys::{MetricKeys, OutputFileKeys};
use super::study::meter::Meter;
use super::workload::Workload;
use crate::analysis::captions::Captions;
use crate::analysis::gates::gravest;
use crate::analysis::{metrics, sweep};
use crate::execute::abort::Abort;
use crate::execute::attempt::Attempt;
use crate::execute::reservation::hold_hosts;
use crate::format::case::CaseResult;
use crate::input::InputError;
use crate::model::Memory;
use crate::model::finding::{Code, Finding, Subject};
use crate::model::metric::Variant;
use crate::model::verdict::{Cause, Verdict};
use crate::plan::demand::{Demand, HostsWanted};
use crate::plan::resolved::Resolved;
use crate::suite::keys::{KeyGroup, Syntax};
use crate::suite::spec::Shape;
use keys::SweepKeys;
use rounds::Rounds;

const THRESHOLD: f64 = 0.7;

pub static DEFINITION: Definition = Definition {
    syntax: Syntax {
        shape: None,
        convention: "probe",
        has_variants: false,
        keys: &[
            KeyGroup::of::<ServerKeys>(),
            KeyGroup::of::<MultinodeKeys>(),
            KeyGroup::of::<RankKeys>(),
            KeyGroup::of::<MetricKeys>(),
            KeyGroup::of::<OutputFileKeys>(),
            KeyGroup::of::<SweepKeys>(),
        ],
    },
    resolve,
};

struct Sweep {
    workload: Workload,
    meter: Meter,
    /// Otherwise it goes over each host alone.
    is_over_pairs: bool,
    threshold: f64,
    metric: Option<String>,
}

fn resolve(case: &Arc<Resolved>) -> Result<Box<dyn Body>, InputError> {
    let keys = case.keys::<SweepKeys>()?;
    let over = keys.last(|keys| keys.over.as_ref()).map(|over| case.text("over", over)).transpose()?;
    let is_lone = case.test.shape == Shape::Unit;
    let is_over_pairs = match over.as_deref() {
        None => !is_lone,
        Some("hosts") => false,
        Some("pairs") if is_lone => return Err(case.error_at("over", "a lone program cannot measure a pair of hosts")),
        Some("pairs") => true,
        Some(other) => return Err(case.error_at("over", format!("`over` is `pairs` or `hosts`, not `{other}`"))),
    };
    Ok(Box::new(Sweep {
        workload: Workload::new(case.clone())?,
        meter: Meter::new(case)?,
        is_over_pairs,
        metric: keys.last(|keys| keys.metric.clone()),
        threshold: keys.last(|keys| keys.threshold).map_or(THRESHOLD, |threshold| threshold.0),
    }))
}

impl Body for Sweep {
    fn workloads(&self) -> &[Workload] {
        std::slice::from_ref(&self.workload)
    }

    fn demand(&self) -> Demand {
        let hosts = HostsWanted::All { devices: Memory::Host, is_whole: false };
        Demand { is_exclusive: true, ..Demand::new(&self.workload.case, hosts) }
    }

    fn run(&self, attempt: &Attempt, result: &mut CaseResult) -> Result<Verdict, Abort> {
        let count = attempt.assignment.hosts.len();
        if self.is_over_pairs && count < 2 {
            return Ok(Verdict::skip(Cause::Requirement, "a sweep over pairs needs two hosts or more"));
        }
        let _held = hold_hosts(attempt, &self.workload.case, self.demand().is_exclusive)?;
        let first_pass = if self.is_over_pairs { sweep::rounds(count) } else { sweep::each_alone(count) };
        let began = Instant::now();
        let mut rounds = Rounds::new(&self.workload, &self.meter, self.metric.as_deref(), attempt);
        let found = sweep::sweep(&first_pass, self.threshold, &mut |round| rounds.measure(round, result));
        result.add_time(began.elapsed());
        result.metrics = metrics::summarize(rounds.samples.iter().map(Vec::as_slice));
        let mut verdict = report::conclude(&found?, &rounds, result);
        let captions = Captions::of(&result.metrics);
        let limits = self.meter.declarations.limits.iter();
        let missed: Vec<Verdict> =
            limits.flat_map(|it| it.judge(&mut result.metrics, &Variant::new(), &captions)).collect();
        if let Some(objection) = gravest(&missed).filter(|_| verdict.is_pass()) {
            verdict = objection;
        }

        // A sweep speaks for all hosts, so it cannot pass without one.
        let missing = attempt.context().fleet.names_except(&attempt.assignment.hosts);
        for name in &missing {
            result.findings.push(Finding::new(Subject::Host, vec![name.clone()], Code::Unreachable, "not measured"));
        }
        if missing.is_empty() || !verdict.is_pass() {
            return Ok(verdict);
        }
        Ok(Verdict::error(Cause::Unreachable, format!("{} of the hosts could not be measured", missing.len())))
    }
}
