//! What reporters are told while a run is prepared and while it goes on.

use std::path::PathBuf;
use std::sync::Arc;

use crate::format::case::CaseResult;
use crate::format::run::RetryStatistics;

/// Passes an event on, from any thread.
pub type Notify = Arc<dyn Fn(Event) + Send + Sync>;

#[derive(Debug)]
pub enum Event {
    /// The case has its leases and is starting.
    Started {
        id: String,
    },
    /// A line of a process's output, under `--nocapture`.
    Output {
        source: String,
        line: String,
    },
    Notice(Notice),
    Warning(Warning),
    /// How far a step that involves many hosts has come.
    Progress {
        activity: String,
        done: usize,
        total: usize,
    },
    /// A round of a burn-in is over. This is the result of all rounds of its case so far.
    Round(Box<CaseResult>),
    Finished(Box<CaseResult>),
}

/// News of the run's progress, which is shown among the cases.
#[derive(Debug, thiserror::Error)]
pub enum Notice {
    #[error("shuffled; to repeat this order, pass --shuffle --seed {seed}")]
    Shuffled { seed: u64 },
    #[error("{id} is waiting: {reason}")]
    Waiting { id: String, reason: String },
    #[error("{id} failed in round {round}: {reason}")]
    RoundFailed { id: String, round: usize, reason: String },
    /// `processes` describes the fixture's commands and their output.
    #[error("{reason}\n{}", processes.trim_end())]
    FixtureFailed { reason: String, processes: String },
    #[error("{id}, {title}: {launched} launched, {failed} failed{}", if *skipped > 0 { format!(", {skipped} skipped") } else { String::new() })]
    SweepRound { id: String, title: String, launched: usize, failed: usize, skipped: usize },
    /// The ranks' scores so far, as a table.
    #[error("{id}, {}", scores.trim_end())]
    StragglerScores { id: String, scores: String },
    #[error("{lines} lines of live output were not read in time; the logs have them")]
    OutputDropped { lines: usize },
    #[error("{0}")]
    Retries(RetryStatistics),
    /// The cases that `--durations` asks for, as a table.
    #[error("{0}")]
    Slowest(String),
}

/// Something that the user may want to fix, and that changes no result. Warnings go to standard error.
#[derive(Debug, thiserror::Error)]
pub enum Warning {
    /// A hosts file, suite or var has a setting that has no effect, or is probably a mistake.
    #[error("warning: {0}")]
    Lint(String),
    #[error("warning: {flag} has no effect without {needs}")]
    FlagWithoutEffect { flag: &'static str, needs: &'static str },
    #[error("--exclude {name}=…: this excludes tests and sets no variable; did you mean --env (-E)?")]
    ExcludeIsAssignment { name: String },
    #[error(
        "warning: the Slurm array has a lone index, which is ambiguous; the whole suite runs, unless you pass --shard K/N"
    )]
    LoneArrayTask,
    #[error("--last-failed: none of these cases failed last time, so all are taken")]
    NothingFailed,
    #[error("--last-failed: {id} failed, but its suite is not loaded; see --built-in and --suites")]
    FailedCaseNotLoaded { id: String },
    #[error("warning: nothing is left out of {test}: {unknown}")]
    UnknownCheck { test: String, unknown: String },
    #[error("warning: the stored run had {name}={value}, and is now judged without it; --set gives it again")]
    VarDropped { name: String, value: String },
    #[error("warning: Slurm {version} is older than 22.05, so steps may wait for each other or lack GPUs")]
    OldSlurm { version: String },
    #[error("warning: cannot record a host's key in {path}: {error}")]
    HostKeyNotSaved { path: PathBuf, error: std::io::Error },
    #[error("an earlier run here did not finish; its results are kept in {path}")]
    JournalKept { path: PathBuf },
    #[error("warning: cannot write {path}: {error}; results are kept in memory")]
    JournalBehind { path: PathBuf, error: std::io::Error },
    #[error("{path} has all results again")]
    JournalCaughtUp { path: PathBuf },
    #[error("warning: {path} was removed during the run, and its logs so far with it")]
    ResultsRemoved { path: PathBuf },
    #[error("warning: cannot write in {path}, so --last-failed will not know this run: {error}")]
    LastFailedNotSaved { path: PathBuf, error: std::io::Error },
}
