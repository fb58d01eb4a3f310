//! Measurements: a sample is one value of a metric, with labels and a source.

use std::borrow::Cow;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What is measured.
#[derive(Debug, Clone, PartialEq)]
pub struct Metric {
    pub name: Cow<'static, str>,
    /// The unit of its samples.
    pub unit: Unit,
    pub better: Better,
}

impl Metric {
    pub const TIME: Self = Self { name: Cow::Borrowed("time"), unit: Unit::MICROSECONDS, better: Better::Lower };
    pub const BANDWIDTH: Self =
        Self { name: Cow::Borrowed("bandwidth"), unit: Unit::GIGABYTES_PER_SECOND, better: Better::Higher };
}

/// Samples stay in the unit that programs print, so that 7.7 µs is not stored as 7.700000000000001.
/// Reports have the base unit.
#[derive(Debug, Clone, PartialEq)]
pub struct Unit {
    pub base: Cow<'static, str>,
    /// So many of this unit make one of the base unit.
    pub per_base: f64,
}

impl Unit {
    pub const SECONDS: Self = Self { base: Cow::Borrowed("s"), per_base: 1.0 };
    pub const MICROSECONDS: Self = Self { base: Cow::Borrowed("s"), per_base: 1e6 };
    pub const GIGABYTES_PER_SECOND: Self = Self { base: Cow::Borrowed("B/s"), per_base: 1e-9 };
}

/// Which way a metric improves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Better {
    Lower,
    Higher,
}

/// The values of a benchmark's `variants`, by name.
pub type Variant = IndexMap<String, String>;

pub fn variant_label(variant: &Variant) -> String {
    variant.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
}

/// What tells the samples of one metric apart.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Labels {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size_bytes: Option<u64>,
    /// Such as the variant, the data type, the placement or the section.
    #[serde(flatten)]
    pub named: IndexMap<String, String>,
}

impl Labels {
    /// The label that says whether a collective ran in place.
    pub const PLACEMENT: &str = "placement";

    /// A name that is taken gets `variant.` before it.
    pub fn add_variant(&mut self, variant: &Variant) {
        for (name, value) in variant {
            let is_taken = name == "size_bytes" || self.named.contains_key(name);
            let name = if is_taken { format!("variant.{name}") } else { name.clone() };
            self.named.insert(name, value.clone());
        }
    }
}

/// Who measured it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Source {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The host at the other end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<usize>,
}

/// One value. What it has in common with others is shared, since a log can hold millions.
#[derive(Debug, Clone, PartialEq)]
pub struct Sample {
    pub metric: Arc<Metric>,
    pub labels: Arc<Labels>,
    pub source: Arc<Source>,
    pub value: f64,
}

impl Sample {
    pub fn is_of(&self, metric: &Metric) -> bool {
        self.metric.name == metric.name
    }
}

/// All samples of one metric with the same labels and source.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct MetricSummary {
    pub name: String,
    /// Times are in `s` and data rates in `B/s`, whatever the program printed.
    pub unit: String,
    pub better: Better,
    #[serde(default)]
    pub labels: Labels,
    #[serde(flatten)]
    pub source: Source,
    pub samples: usize,
    pub median: f64,
}

impl MetricSummary {
    /// `median` is in the metric's own unit.
    pub fn new(metric: &Metric, labels: Labels, source: Source, samples: usize, median: f64) -> Self {
        Self {
            name: metric.name.to_string(),
            unit: metric.unit.base.to_string(),
            better: metric.better,
            labels,
            source,
            samples,
            median: median / metric.unit.per_base,
        }
    }
}

/// What a section's samples measure.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum SectionKind {
    #[default]
    Cpu,
    Gpu,
    /// Time spent waiting for other ranks, which says nothing of this one.
    Wait,
    /// Not scored, as for work that only some ranks do.
    Ignore,
}

impl SectionKind {
    pub fn is_work(self) -> bool {
        matches!(self, Self::Cpu | Self::Gpu)
    }
}
