//! The values of the keys for groups of ranks.

use schemars::JsonSchema;
use serde::Deserialize;

use super::template::Template;
use crate::model::Memory;
use crate::yaml::{Either, List, Pattern, Seconds};

/// Exactly one of these.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Spread {
    /// So many in all, spread evenly over the hosts.
    pub count: Option<Template>,
    pub per_host: Option<Template>,
    /// One for each device of this kind.
    pub per_device: Option<Memory>,
}

/// The expected sums of a counter.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sums {
    pub total: Option<Template>,
    /// In each replica group, or in all ranks where there are no such groups.
    pub per_group: Option<Template>,
    pub per_rank: Option<Template>,
    /// In each process that reports the counter.
    pub per_process: Option<Template>,
}

impl Sums {
    pub fn of(written: &Either<Template, Self>) -> Self {
        match written {
            Either::Short(total) => Self { total: Some(total.clone()), ..Self::default() },
            Either::Long(sums) => sums.clone(),
        }
    }
}

/// It strikes once: `after` the start, or that long after all of its ranks have printed `on_output`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    pub action: Action,
    #[serde(default)]
    pub ranks: List<usize>,
    /// So many ranks, chosen by `seed`, in place of `ranks`.
    pub random: Option<usize>,
    #[serde(default)]
    pub seed: u64,
    pub after: Option<Seconds>,
    pub on_output: Option<Pattern>,
    /// How long a `delay` lasts.
    pub duration: Option<Seconds>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// SIGKILL.
    Kill,
    /// SIGSTOP, for good.
    Stop,
    /// SIGSTOP, then SIGCONT after `duration`.
    Delay,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Expect {
    /// The ranks end by themselves within the time limit, and not all with success.
    NoDeadlock,
}
