//! One case.

use indexmap::IndexSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::burn_in::BurnIn;
use super::health::HealthReport;
use super::measurements::{
    BenchmarkReport, Group, MeasuredOn, SameFact, StragglerReport, Suspect, SweepReport, TargetResult,
};
use super::process::ProcessRecord;
use crate::model::finding::Finding;
use crate::model::metric::MetricSummary;
use crate::model::ranks::GroupStatus;
use crate::model::verdict::{Cause, Outcome, Verdict};

/// An attempt that was followed by another.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct EarlierAttempt {
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    pub reason: String,
    pub processes: Vec<ProcessRecord>,
}

/// One case of a plan or a run. A plan has no outcome.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CaseResult {
    pub id: String,
    pub marks: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    pub reason: String,
    pub excluded: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<u32>,
    /// How often it ran under `--repeat` or `--until-failure`. The rest is about the last time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repetitions: Option<usize>,
    pub processes: Vec<ProcessRecord>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier_attempts: Vec<EarlierAttempt>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub metrics: Vec<MetricSummary>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// How each rank ended, and the counters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workers: Option<GroupStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub straggler: Option<Box<StragglerReport>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspects: Option<Vec<Suspect>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sweep: Option<Box<SweepReport>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<TargetResult>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub same: Vec<SameFact>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<Box<HealthReport>>,
    /// Under `--for`. The rest is then about its first round that failed, or else its last, but for `findings`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub burn_in: Option<Box<BurnIn>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<Group>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub benchmark: Option<Box<BenchmarkReport>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub measured_on: Option<Box<MeasuredOn>>,
    /// What deserves a look although it does not change the outcome.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// A flag such as `--must-run` makes this outcome fail the run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub fails_run: bool,
}

impl CaseResult {
    /// For a case of a plan that no report has.
    pub fn without_result(id: &str) -> Self {
        let mut case = Self { id: id.to_owned(), ..Self::default() };
        case.set_verdict(Verdict::not_run(Cause::NoResult, "no result"));
        case
    }

    /// Files the processes so far as an attempt that another will follow.
    pub fn set_aside(&mut self, Verdict { outcome, cause, reason }: Verdict) {
        let processes = std::mem::take(&mut self.processes);
        self.earlier_attempts.push(EarlierAttempt { outcome, cause, reason, processes });
        self.metrics.clear();
        self.findings.clear();
        self.targets.clear();
        self.same.clear();
        self.measured_on = None;
        self.health = None;
        (self.workers, self.straggler, self.suspects, self.sweep, self.groups, self.benchmark) = Default::default();
    }

    pub fn set_verdict(&mut self, verdict: Verdict) {
        self.outcome = Some(verdict.outcome);
        self.cause = verdict.cause;
        self.reason = verdict.reason;
    }

    pub fn add_time(&mut self, time: std::time::Duration) {
        *self.duration_s.get_or_insert(0.0) += time.as_secs_f64();
    }

    /// Those that it has run on, or has a finding about.
    pub fn hosts(&self) -> IndexSet<&String> {
        let mut hosts: IndexSet<&String> = self.targets.iter().map(|target| &target.host).collect();
        hosts.extend(self.sweep.iter().flat_map(|sweep| &sweep.hosts));
        hosts.extend(self.processes.iter().map(|process| &process.host));
        hosts.extend(self.findings.iter().flat_map(|finding| &finding.hosts));
        hosts
    }

    pub fn is_bad(&self) -> bool {
        self.fails_run || self.outcome().is_bad()
    }

    pub fn outcome(&self) -> Outcome {
        self.outcome.unwrap_or(Outcome::NotRun)
    }
}
