//! The second stage: tests become cases, and cases become the processes to launch.
//!
//! It is a pure function of the files and flags, so every shard sees the same list.

mod expand;
pub mod hosts;
pub mod launch;
pub mod launcher;
pub mod ranks;
pub mod site;

use std::sync::Arc;

use crate::input::InputError;
use crate::model::metric::Variant;
use crate::model::{Memory, Role};
use crate::suite::spec::{Kind, Layer, Shape, Spec};
use crate::suite::template::{Scope, Template, print};
use crate::suite::{Test, validate};
use crate::yaml::Either;
pub use expand::{Inputs, expand};

/// The most processes that one case may have.
pub const MAX_PROCESSES: usize = 16_384;

/// One combination of a test's parameters.
#[derive(Debug, Clone)]
pub struct Case {
    pub id: String,
    pub test: Arc<Test>,
    /// Its parameters, variables and provider.
    pub scope: Scope,
    /// The keys that apply to it, weakest first.
    pub layers: Vec<Layer>,
    /// A benchmark's variants, each as the case that launches it. The case itself is like the first.
    pub variants: Vec<(Variant, Self)>,
}

impl Case {
    pub fn marks(&self) -> impl Iterator<Item = &str> {
        self.layers.iter().flat_map(|layer| layer.marks.iter().map(|mark| mark.as_str()))
    }

    pub fn sorted_marks(&self) -> Vec<String> {
        self.marks().collect::<std::collections::BTreeSet<_>>().into_iter().map(str::to_owned).collect()
    }

    pub fn provider(&self) -> String {
        self.scope.get("provider").map(print).unwrap_or_default()
    }

    /// The strongest layer's value for a key.
    pub fn get<'a, T>(&'a self, key: impl Fn(&'a Spec) -> Option<T>) -> Option<T> {
        self.layers.iter().rev().find_map(|layer| key(layer))
    }

    pub fn flag(&self, key: impl Fn(&Spec) -> Option<bool>) -> bool {
        self.get(key).unwrap_or(false)
    }

    /// Every layer's values for a key.
    pub fn all<'a, T: 'a>(&'a self, key: impl Fn(&'a Spec) -> &'a [T]) -> impl Iterator<Item = &'a T> {
        self.layers.iter().flat_map(move |layer| key(layer))
    }

    /// The layers as one role sees them.
    pub fn specs(&self, role: Role) -> impl Iterator<Item = &Spec> {
        self.layers.iter().flat_map(move |layer| layer.for_role(role))
    }

    /// A lone process takes the device memory of either side.
    pub fn memory(&self, role: Role) -> Memory {
        let of = |role| self.specs(role).filter_map(|spec| spec.memory).last().unwrap_or(Memory::Host);
        match role {
            Role::Server | Role::Client => of(role),
            Role::Host | Role::Rank => {
                let per_device = if let Some(Either::Long(spread)) = self.get(|spec| spec.ranks.as_ref()) {
                    spread.per_device
                } else {
                    None
                };
                per_device.unwrap_or(of(Role::Server).max(of(Role::Client)))
            }
        }
    }

    /// The distinct roles of its processes.
    pub fn roles(&self) -> &'static [Role] {
        match self.test.shape {
            _ if self.test.kind == Kind::Rust => &[],
            Shape::Unit => &[Role::Host],
            Shape::ClientServer | Shape::Multinode => &[Role::Server, Role::Client],
            Shape::Ranks => &[Role::Rank],
        }
    }

    pub fn is_exclusive(&self) -> bool {
        let is_timed = matches!(self.test.kind, Kind::Straggler | Kind::Sweep | Kind::Benchmark);
        is_timed || self.flag(|spec| spec.exclusive) || self.marks().any(|mark| mark == "serial")
    }

    /// Itself, or each of its variants.
    pub fn forms(&self) -> impl Iterator<Item = &Self> {
        self.variants.iter().map(|(_, case)| case).chain(self.variants.is_empty().then_some(self))
    }

    pub fn measures_overhead(&self) -> bool {
        self.get(|spec| spec.overhead).unwrap_or(self.get(|spec| spec.max_overhead).is_some())
    }

    /// How often a benchmark launches each variant.
    pub fn launches(&self) -> Result<usize, InputError> {
        let default = if self.measures_overhead() { 10 } else { 1 };
        self.get(|spec| spec.launches.as_ref()).map_or(Ok(default), |count| self.count("launches", count))
    }

    /// Whether a sweep goes over pairs of hosts, and not over each host.
    pub fn sweeps_pairs(&self) -> Result<bool, InputError> {
        match self
            .get(|spec| spec.over.as_ref())
            .map(|over| over.fill(&self.scope))
            .transpose()
            .map_err(|why| self.error_at("over", why))?
            .as_deref()
        {
            Some("hosts") => Ok(false),
            Some("pairs") | None if self.test.shape != Shape::Unit => Ok(true),
            None => Ok(false),
            Some("pairs") => Err(self.error_at("over", "a lone program cannot measure a pair of hosts")),
            Some(other) => Err(self.error_at("over", format!("`over` is `pairs` or `hosts`, not `{other}`"))),
        }
    }

    /// Checks the keys that only the measuring kinds have.
    pub fn check_study(&self) -> Result<(), InputError> {
        if self.measures_overhead() && self.variants.len() != 2 {
            return Err(self.error_at("variants", "`overhead` needs exactly two variants"));
        }
        self.launches().and(self.sweeps_pairs()).map(drop)
    }

    pub fn is_last(&self) -> bool {
        self.flag(|spec| spec.last) || self.marks().any(|mark| mark == "run_last")
    }

    pub fn fixed_ports(&self) -> Vec<u16> {
        self.all(|spec| &spec.ports).copied().collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// Whether any of its keys has this placeholder, so that its value is worth getting.
    pub fn uses(&self, placeholder: &str) -> bool {
        let convention = &self.test.convention;
        let layers = self.layers.iter().chain(convention.test_rules.iter()).chain(convention.launch_rules.iter());
        let specs = layers.flat_map(|layer| layer.for_role(Role::Server).chain(layer.for_role(Role::Client).skip(1)));
        specs.into_iter().any(|spec| validate::mentions(spec, placeholder))
    }

    /// Fills in a key that holds a number of processes.
    pub fn count(&self, key: &str, template: &Template) -> Result<usize, InputError> {
        let text = template.fill(&self.scope).map_err(|why| self.error_at(key, why))?;
        let count = text.trim().parse().ok().filter(|count| (1..=MAX_PROCESSES).contains(count));
        count.ok_or_else(|| self.error_at(key, format!("`{key}` must be from 1 to {MAX_PROCESSES}, not `{text}`")))
    }

    /// Fills in a key that holds a number.
    pub fn number(&self, key: &str, template: &Template, scope: &Scope) -> Result<f64, InputError> {
        let text = template.fill(scope).map_err(|why| self.error_at(key, why))?;
        let number = text.trim().parse().ok().filter(|number: &f64| number.is_finite());
        number.ok_or_else(|| self.error_at(key, format!("`{key}` takes numbers, not `{text}`")))
    }

    pub fn error_at(&self, key: &str, message: impl std::fmt::Display) -> InputError {
        self.test.error_at(key, format!("{}: {message}", self.id))
    }
}
