//! One host of a run.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HostRecord {
    pub name: String,
    pub verdict: HostVerdict,
    /// Why it is not `good`.
    pub reasons: Vec<String>,
    /// What was not looked at, each with the reason.
    pub not_checked: Vec<String>,
    /// What it is and has, such as `cores`, `kernel`, `libfabric` and `cuda`.
    pub facts: IndexMap<String, serde_json::Value>,
}

impl HostRecord {
    /// A graver verdict replaces a milder one.
    pub fn judge(&mut self, verdict: HostVerdict, reason: Option<String>) {
        self.verdict = self.verdict.max(verdict);
        if let Some(reason) = reason
            && !self.reasons.contains(&reason)
        {
            self.reasons.push(reason);
        }
    }

    /// Each fact's name, and its value as text.
    pub fn facts_as_text(&self) -> impl Iterator<Item = (&str, String)> {
        self.facts.iter().map(|(name, value)| (name.as_str(), as_text(value)))
    }
}

fn as_text(value: &serde_json::Value) -> String {
    match value {
        serde_json::Value::String(text) => text.clone(),
        serde_json::Value::Array(items) => items.iter().map(as_text).collect::<Vec<_>>().join("; "),
        other => other.to_string(),
    }
}

/// From the mildest to the gravest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HostVerdict {
    /// Nothing speaks for it or against it.
    #[default]
    Untested,
    /// It has done its part of a case, and nothing speaks against it.
    Good,
    /// It has a warning, or a slow rank, or was away for a while.
    Suspect,
    /// It could not be connected to when the run ended.
    Unreachable,
    /// It or one of its devices has a finding that fails.
    Bad,
}

impl HostVerdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Untested => "untested",
            Self::Good => "good",
            Self::Suspect => "suspect",
            Self::Unreachable => "unreachable",
            Self::Bad => "bad",
        }
    }
}
