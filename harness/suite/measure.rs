//! The values of the keys for straggler, sweep and benchmark tests.

use schemars::{JsonSchema, json_schema};
use serde::Deserialize;

use crate::analysis::parse::{BadParser, Parser, timing_pattern};
use crate::input::BadValue;
use crate::yaml::{Bytes, Percent, inline_schema};

/// A regex with a group named `seconds`, `ms`, `us` or `ns`, and perhaps one named `section`.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct SamplePattern(pub regex::Regex);

impl TryFrom<String> for SamplePattern {
    type Error = BadParser;

    fn try_from(text: String) -> Result<Self, BadParser> {
        timing_pattern(&text).map(Self)
    }
}

inline_schema!(SamplePattern, |_| json_schema!({"type": "string"}));

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct NamedParser(pub Parser);

impl TryFrom<String> for NamedParser {
    type Error = BadParser;

    fn try_from(text: String) -> Result<Self, BadParser> {
        text.parse().map(Self)
    }
}

inline_schema!(NamedParser, |_| json_schema!({"type": "string"}));

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Score {
    Relative,
    Individual,
}

/// A ratio of speeds, under which something counts as slow.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Threshold(pub f64);

impl TryFrom<String> for Threshold {
    type Error = BadValue;

    fn try_from(text: String) -> Result<Self, BadValue> {
        let ratio = text.parse().ok().filter(|&ratio| ratio > 0.0 && ratio < 1.0);
        ratio.map(Self).ok_or_else(|| BadValue::new(&text, "a threshold, which is a number between 0 and 1"))
    }
}

inline_schema!(Threshold, |_| json_schema!({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}));

/// Which groups are noisy enough for their variant to be run again.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Stability {
    pub cv: Percent,
    pub max_size: Bytes,
}

impl Default for Stability {
    fn default() -> Self {
        Self { cv: Percent(5.0), max_size: Bytes(64 << 10) }
    }
}
