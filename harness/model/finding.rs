//! What a case has found to be wrong, and with what.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub subject: Subject,
    /// One host, or the two of a link, or one side of a cut.
    #[serde(default)]
    pub hosts: Vec<String>,
    /// The other side of a cut.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_hosts: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<usize>,
    pub severity: Severity,
    pub code: Code,
    pub message: String,
}

impl Finding {
    /// A finding that fails.
    pub fn new(subject: Subject, hosts: Vec<String>, code: Code, message: impl Into<String>) -> Self {
        Self {
            subject,
            hosts,
            other_hosts: Vec::new(),
            device: None,
            rank: None,
            severity: Severity::Fail,
            code,
            message: message.into(),
        }
    }

    #[must_use]
    pub fn into_warning(self) -> Self {
        Self { severity: Severity::Warn, ..self }
    }
}

/// What a finding is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Host,
    Device,
    Rank,
    /// The path between two hosts.
    Link,
    /// The paths between two groups of hosts, each of which is fine within itself.
    Cut,
    Fleet,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Warn,
    Fail,
}

/// What is wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// It could not be connected to.
    Unreachable,
    /// Its program did not pass.
    Failed,
    /// It is slower than its peers.
    Slow,
    /// A process there has survived SIGKILL.
    Unkillable,
    /// A code of a later release.
    #[serde(other)]
    Other,
}
