//! A benchmark's keys, worked out and checked.

use std::sync::Arc;

use super::keys::{BenchmarkKeys, Stability};
use crate::analysis::gates::{DEFAULT_TOLERANCE_PERCENT, Limit};
use crate::execute::settings::Settings;
use crate::input::InputError;
use crate::kinds::measuring::Meter;
use crate::kinds::workload::Workload;
use crate::model::metric::Variant;
use crate::plan::resolved::Resolved;
use crate::yaml::Either;

/// An overhead is a small difference, which takes more launches to see.
const OVERHEAD_LAUNCHES: usize = 10;

pub struct BenchmarkPlan {
    pub variants: Vec<VariantPlan>,
    /// One for each variant.
    pub workloads: Vec<Workload>,
    pub launches: usize,
    pub warmups: usize,
    pub stability: Option<Stability>,
    pub measures_overhead: bool,
    pub max_overhead_percent: Option<f64>,
    tolerance_percent: f64,
}

/// A variant has keys of its own where a rule depends on its values.
pub struct VariantPlan {
    pub values: Variant,
    pub meter: Meter,
    pub limits: Vec<Limit>,
}

impl BenchmarkPlan {
    pub fn new(case: &Resolved) -> Result<Self, InputError> {
        let keys = case.keys::<BenchmarkKeys>()?;
        let max_overhead = keys.last(|keys| keys.max_overhead);
        let measures_overhead = keys.last(|keys| keys.overhead).unwrap_or(max_overhead.is_some());
        if measures_overhead && case.variants.len() != 2 {
            return Err(case.error_at("variants", "`overhead` needs exactly two variants"));
        }
        let launches = match keys.last(|keys| keys.launches.as_ref()) {
            Some(count) => case.count("launches", count)?,
            None if measures_overhead => OVERHEAD_LAUNCHES,
            None => 1,
        };
        let stability = match keys.last(|keys| keys.stability.clone()) {
            Some(Either::Long(stability)) => Some(stability),
            Some(Either::Short(true)) => Some(Stability::default()),
            None if !measures_overhead => Some(Stability::default()),
            Some(Either::Short(false)) | None => None,
        };
        let mut variants = Vec::new();
        let mut workloads = Vec::new();
        for (values, own) in &case.variants {
            let limits = own.keys::<BenchmarkKeys>()?.all(|keys| keys.limits.to_vec());
            variants.push(VariantPlan { values: values.clone(), meter: Meter::new(own)?, limits });
            workloads.push(Workload::new(Arc::new(Resolved::new(own.clone())))?);
        }
        Ok(Self {
            variants,
            workloads,
            launches,
            warmups: keys.last(|keys| keys.warmup_launches).unwrap_or(measures_overhead.into()).into(),
            stability,
            measures_overhead,
            max_overhead_percent: max_overhead.map(|most| most.0),
            tolerance_percent: keys.last(|keys| keys.tolerance).map_or(DEFAULT_TOLERANCE_PERCENT, |own| own.0),
        })
    }

    pub fn tolerance_percent(&self, settings: &Settings) -> f64 {
        settings.tolerance_percent.unwrap_or(self.tolerance_percent)
    }

    /// The base commands of all variants. A baseline holds only for the same ones.
    pub fn commands(&self) -> Result<Vec<String>, InputError> {
        let mut commands = Vec::new();
        for workload in &self.workloads {
            commands.extend(workload.base_commands()?);
        }
        commands.dedup();
        Ok(commands)
    }

    /// For `manifest.json`.
    pub fn describe(&self, settings: &Settings) -> serde_json::Value {
        let stability = |it: Stability| serde_json::json!({"cv_percent": it.cv.0, "max_size_bytes": it.max_size.0});
        serde_json::json!({
            "variants": self.variants.iter().map(|variant| &variant.values).collect::<Vec<_>>(),
            "launches": self.launches,
            "warmup_launches": self.warmups,
            "stability": self.stability.map(stability),
            "overhead": self.measures_overhead,
            "tolerance_percent": self.tolerance_percent(settings),
            "baseline": settings.baseline.as_ref().map(|it| it.path.display().to_string()),
            "repeat_from": settings.repeat_from.as_ref().map(|it| it.path.display().to_string()),
        })
    }
}
