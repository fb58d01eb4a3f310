//! What a health test adds to its findings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::verdict::Outcome;

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HealthReport {
    pub checks: Vec<CheckResult>,
    pub not_checked: Vec<NotChecked>,
    pub inventory: Vec<InventoryItem>,
}

/// One check, on those parts that it expected the same of and that have ended alike.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CheckResult {
    pub name: String,
    /// What it looks at, in words.
    pub what: String,
    /// `passed`, `failed`, or `inconclusive` for a warning or a note.
    pub outcome: Outcome,
    pub hosts: Vec<String>,
    pub parts: Vec<String>,
    pub expected: String,
    /// A value, or the range of the parts' values.
    pub measured: String,
}

/// Something that is neither passed nor failed on these hosts.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NotChecked {
    pub what: String,
    pub why: String,
    pub hosts: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct InventoryItem {
    pub host: String,
    pub part: String,
    /// "model H200, driver 580.1".
    pub description: String,
}
