//! How a case ended, and why.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How a case ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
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

/// An outcome with its reason.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    pub outcome: Outcome,
    pub reason: String,
}

impl Verdict {
    pub fn new(outcome: Outcome, reason: impl Into<String>) -> Self {
        Self { outcome, reason: reason.into() }
    }

    pub fn pass() -> Self {
        Self::new(Outcome::Passed, "")
    }

    pub fn fail(reason: impl Into<String>) -> Self {
        Self::new(Outcome::Failed, reason)
    }

    pub fn skip(reason: impl Into<String>) -> Self {
        Self::new(Outcome::Skipped, reason)
    }

    pub fn error(reason: impl Into<String>) -> Self {
        Self::new(Outcome::Error, reason)
    }

    pub fn inconclusive(reason: impl Into<String>) -> Self {
        Self::new(Outcome::Inconclusive, reason)
    }

    pub fn is_pass(&self) -> bool {
        self.outcome == Outcome::Passed
    }
}
