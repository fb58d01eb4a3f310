//! Results, in the shape of the JSON report. Field names are a public contract.

use std::collections::BTreeMap;
use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Role;
use super::measure::{BenchmarkReport, Group, StragglerReport, Suspect, SweepReport};
use super::ranks::GroupStatus;

/// The `version` of the JSON report.
pub const FORMAT_VERSION: u32 = 1;

/// How a case ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Every process succeeded.
    Passed,
    /// The test ran and found a fault.
    Failed,
    /// Excluded, or not supported on these hosts.
    Skipped,
    /// A host, transport or fixture broke, so the test was not judged.
    Error,
    /// Passed on a retry.
    Flaky,
    /// Failed, as its exclusion expects.
    Xfailed,
    /// Passed, although its exclusion expects otherwise.
    Xpassed,
    /// Too noisy to judge.
    Inconclusive,
    /// The run ended first.
    NotRun,
}

impl Outcome {
    /// The name used in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
            Self::Error => "error",
            Self::Flaky => "flaky",
            Self::Xfailed => "xfailed",
            Self::Xpassed => "xpassed",
            Self::Inconclusive => "inconclusive",
            Self::NotRun => "not_run",
        }
    }

    /// Whether libtest and JUnit show it as a success.
    pub fn is_ok(self) -> bool {
        matches!(self, Self::Passed | Self::Flaky)
    }

    /// Whether it makes the run fail.
    pub fn is_bad(self) -> bool {
        matches!(self, Self::Failed | Self::Error | Self::Xpassed)
    }
}

/// A process as it is planned or was run.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProcessRecord {
    /// What it does in its case.
    pub role: Role,
    /// Its number among the ranks, or among the clients of a `multinode` case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<usize>,
    /// The host's name.
    pub host: String,
    /// The program and its arguments.
    pub argv: Vec<String>,
    /// The variables that fabrun set, with secrets masked.
    pub env: IndexMap<String, String>,
    /// The device that it was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<DeviceRecord>,
    /// Its exit status; 124 at fabrun's time limit and 128 + n after signal n.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The signal that ended it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<String>,
    /// How it ended, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<String>,
    /// The file that holds all of its output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<PathBuf>,
    /// The head and tail of its output.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
    /// Its state and stacks when it timed out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hang: Option<String>,
}

impl ProcessRecord {
    /// `server`, `client 2`, `rank 0`.
    pub fn label(&self) -> String {
        self.role.label(self.rank)
    }

    /// The variables and the command, quoted for a shell.
    pub fn command_line(&self) -> String {
        let env = self.env.iter().map(|(name, value)| format!("{name}={} ", shell_words::quote(value)));
        env.collect::<String>() + &join_words(&self.argv)
    }
}

/// Joins words for a shell. Unlike `shell_words::join`, it leaves `--flag=value` unquoted.
pub fn join_words(words: &[String]) -> String {
    let is_plain =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_=:,./@+".contains(c));
    let quote =
        |word: &String| if is_plain(word) { word.clone() } else { format!("'{}'", word.replace('\'', r"'\''")) };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// The device that a process was given.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeviceRecord {
    /// `cuda`, `neuron` or `rocr`.
    pub kind: String,
    /// Its number among the host's visible devices.
    pub index: usize,
    /// Its UUID, where the vendor gives one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    /// The NIC chosen for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nic: Option<String>,
}

impl std::fmt::Display for DeviceRecord {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} {}", self.kind, self.index)?;
        self.uuid.iter().try_for_each(|uuid| write!(formatter, " ({uuid})"))?;
        self.nic.iter().try_for_each(|nic| write!(formatter, ", NIC {nic}"))
    }
}

/// An attempt that was followed by another.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EarlierAttempt {
    pub outcome: Outcome,
    pub reason: String,
    pub processes: Vec<ProcessRecord>,
}

/// One case of a plan or a run. A plan has no outcome.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CaseResult {
    pub id: String,
    pub marks: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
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
    /// How each rank ended, and the counters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workers: Option<GroupStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub straggler: Option<StragglerReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspects: Option<Vec<Suspect>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sweep: Option<SweepReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<Group>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub benchmark: Option<BenchmarkReport>,
    /// What deserves a look although it does not change the outcome.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// A flag such as `--must-run` makes this outcome fail the run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub fails_run: bool,
}

impl CaseResult {
    /// Files the processes so far as an attempt that another will follow.
    pub fn set_aside(&mut self, outcome: Outcome, reason: String) {
        (self.workers, self.straggler, self.suspects, self.sweep, self.groups, self.benchmark) = Default::default();
        self.earlier_attempts.push(EarlierAttempt { outcome, reason, processes: std::mem::take(&mut self.processes) });
    }

    pub fn is_bad(&self) -> bool {
        self.fails_run || self.outcome().is_bad()
    }

    pub fn outcome(&self) -> Outcome {
        self.outcome.unwrap_or(Outcome::NotRun)
    }
}

/// An operation is a connection to a host, or a case's use of one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RetryCounts {
    pub operations: u64,
    /// Operations that needed a retry after a transport fault.
    pub retried: u64,
    pub attempts: u64,
}

impl RetryCounts {
    /// Counts the attempt that follows this many faults of one operation.
    pub fn count_attempt(&mut self, faults: u32) {
        self.operations += u64::from(faults == 0);
        self.retried += u64::from(faults == 1);
        self.attempts += 1;
    }

    pub fn plus(self, other: &Self) -> Self {
        Self {
            operations: self.operations + other.operations,
            retried: self.retried + other.retried,
            attempts: self.attempts + other.attempts,
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RetryStatistics {
    pub total: RetryCounts,
    pub hosts: IndexMap<String, RetryCounts>,
}

impl std::fmt::Display for RetryStatistics {
    /// Of many hosts, only those with retries are shown.
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let words = |it: &RetryCounts| {
            format!("{} operations, {} retried, {} attempts", it.operations, it.retried, it.attempts)
        };
        write!(formatter, "transport: {}", words(&self.total))?;
        let mut shown = self.hosts.iter().filter(|(_, counts)| self.hosts.len() <= 4 || counts.retried > 0);
        shown.try_for_each(|(host, counts)| write!(formatter, "\n  {host}: {}", words(counts)))
    }
}

/// What a report's cases are a part of, so that a merge can prove that it has all of them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PlanRecord {
    /// The same for all shards that have the same files, selection and split.
    pub fingerprint: String,
    /// From 0.
    pub shard_index: usize,
    pub shard_count: usize,
    /// This shard's cases.
    pub ids: Vec<String>,
}

/// The ids whose outcomes have changed since an earlier run.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Comparison {
    pub new_failures: Vec<String>,
    pub new_passes: Vec<String>,
    /// They used to pass.
    pub new_skips: Vec<String>,
}

impl Comparison {
    pub fn lists(&self) -> [(&'static str, &[String]); 3] {
        [
            ("new failure", &self.new_failures),
            ("new pass", &self.new_passes),
            ("used to pass, now skipped", &self.new_skips),
        ]
    }
}

/// A whole plan or run.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RunReport {
    pub version: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<chrono::DateTime<chrono::Utc>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration_s: Option<f64>,
    /// What fails the run apart from its cases, such as an unusable host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
    /// Absent from a local run in which nothing was retried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retries: Option<RetryStatistics>,
    /// Absent under nextest, where each process knows one case only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<PlanRecord>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
    pub cases: Vec<CaseResult>,
}

impl RunReport {
    pub fn counts(&self) -> BTreeMap<Outcome, usize> {
        let mut counts = BTreeMap::new();
        for case in &self.cases {
            *counts.entry(case.outcome()).or_default() += 1;
        }
        counts
    }

    /// The run as a whole, in a word or two.
    pub fn headline(&self) -> &'static str {
        if self.cases.iter().any(CaseResult::is_bad) || !self.errors.is_empty() {
            "failed"
        } else if self.cases.iter().any(|case| case.outcome() == Outcome::NotRun) {
            "incomplete"
        } else if self.cases.iter().any(|case| case.outcome().is_ok()) {
            "passed"
        } else {
            "nothing passed"
        }
    }

    /// "3 passed, 0 failed, 2 skipped".
    pub fn totals(&self) -> String {
        let mut counts = self.counts();
        counts.entry(Outcome::Passed).or_default();
        counts.entry(Outcome::Failed).or_default();
        counts.iter().map(|(outcome, count)| format!("{count} {}", outcome.name())).collect::<Vec<_>>().join(", ")
    }
}
