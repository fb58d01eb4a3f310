//! The keys of health tests. Their doc comments are the descriptions in the JSON Schema.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::unit::Unit;
use crate::suite::keys::Keys;
use crate::suite::template::{Expr, Template};
use crate::yaml::{List, Seconds};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HealthKeys {
    /// What the parts' readings are held to, by name.
    pub checks: IndexMap<String, Check>,
    /// For each kind of part, the readings that describe it in reports.
    pub inventory: IndexMap<String, List<String>>,
    /// The pause before a launch that is to confirm a finding.
    pub confirm_after: Option<Seconds>,
}

impl Keys for HealthKeys {
    fn mistake(&self) -> Option<(&'static str, &'static str)> {
        for check in self.checks.values() {
            let bounds = [&check.is, &check.at_least, &check.at_most].into_iter().flatten().count();
            let wanted = usize::from(check.not_checked.is_none());
            if bounds != wanted || usize::from(check.value.is_some()) != wanted {
                return Some((
                    "checks",
                    "a check takes `value` and one of `is`, `at_least` and `at_most`, or else `not_checked`",
                ));
            }
        }
        None
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// What it looks at, in words (default: its name).
    #[serde(default)]
    pub what: String,
    /// The kind of part that it is for.
    pub part: String,
    /// It applies only where this holds.
    pub when: Option<Expr>,
    /// What is measured.
    pub value: Option<Expr>,
    /// In this and the next two, `typical` is the value of most like parts.
    pub is: Option<Expr>,
    pub at_least: Option<Expr>,
    pub at_most: Option<Expr>,
    /// Parts are alike if these are equal.
    #[serde(default)]
    pub like: List<Expr>,
    /// The same, for the parts that `like` leaves alone.
    #[serde(default)]
    pub else_like: List<Expr>,
    pub unit: Option<Unit>,
    /// The value goes into the case's `metrics`.
    #[serde(default)]
    pub metric: bool,
    #[serde(default)]
    pub severity: Gravity,
    /// One occurrence proves the fault, and it is the host's own even if all hosts have it.
    #[serde(default)]
    pub conclusive: bool,
    /// The finding. It can use the readings, `value`, `typical` and `expected`.
    pub says: Option<Template>,
    pub evidence: Option<Template>,
    pub remedy: Option<Template>,
    /// In place of a value: why this is not checked.
    pub not_checked: Option<Template>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Gravity {
    /// The host is bad.
    #[default]
    Fail,
    /// The host is suspect.
    Warn,
    /// It is mentioned, and the host stays good.
    Note,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Relation {
    Is,
    AtLeast,
    AtMost,
}

impl Check {
    pub fn bound(&self) -> Option<(Relation, &Expr)> {
        let all = [(Relation::Is, &self.is), (Relation::AtLeast, &self.at_least), (Relation::AtMost, &self.at_most)];
        all.into_iter().find_map(|(relation, bound)| Some((relation, bound.as_ref()?)))
    }

    pub fn compares_parts(&self) -> bool {
        self.bound().is_some_and(|(_, bound)| bound.mentions("typical"))
    }
}
