//! The keys of benchmarks. Their doc comments are the descriptions in the JSON Schema.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::analysis::gates::Limit;
use crate::suite::keys::{Evaluated, Expressions, Keys};
use crate::suite::template::Template;
use crate::yaml::{Bytes, Either, List, Percent};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BenchmarkKeys {
    /// How often each variant is launched (default 1, or 10 for `overhead`).
    pub launches: Option<Template>,
    /// Launches of each variant that are not counted (default 0, or 1 for `overhead`).
    pub warmup_launches: Option<u16>,
    /// The repeat of noisy variants: `false`, or its thresholds.
    pub stability: Option<Either<bool, Stability>>,
    /// Measures what the second of two variants costs beyond the first.
    pub overhead: Option<bool>,
    /// The most that it may cost. It implies `overhead`.
    pub max_overhead: Option<Percent>,
    pub limits: List<Limit>,
    /// How much slower than its baseline a group may be (default 5%).
    pub tolerance: Option<Percent>,
}

impl Keys for BenchmarkKeys {
    fn expressions(&self, found: &mut Expressions) {
        found.add_texts("launches", Evaluated::WhenPlanned, &self.launches);
    }

    fn mistake(&self) -> Option<(&'static str, &'static str)> {
        let has_no_bound = |limit: &Limit| limit.at_most.is_none() && limit.at_least.is_none();
        self.limits.iter().any(has_no_bound).then_some(("limits", "a limit needs `at_most` or `at_least`"))
    }
}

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
