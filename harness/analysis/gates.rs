//! Limits and baselines. Both judge medians, and never the best of several tries.

use std::cmp::Ordering;

use schemars::{JsonSchema, json_schema};
use serde::Deserialize;

use super::groups::{Distribution, is_of};
use super::stats::{self, Confidence, Noise};
use crate::format::measurements::Group;
use crate::model::metric::Variant;
use crate::model::verdict::Outcome;
use crate::model::verdict::{Cause, Verdict};
use crate::yaml::{Bytes, inline_schema};

pub const DEFAULT_TOLERANCE_PERCENT: f64 = 5.0;

/// Each with its size in microseconds or GB/s.
const UNITS: [(&str, f64); 9] = [
    ("ns", 1e-3),
    ("us", 1.0),
    ("µs", 1.0),
    ("ms", 1e3),
    ("s", 1e6),
    ("MB/s", 1e-3),
    ("GB/s", 1.0),
    ("Mbit/s", 0.125e-3),
    ("Gbit/s", 0.125),
];

#[derive(Debug, thiserror::Error)]
#[error("`{0}` needs a unit: {units}", units = UNITS.map(|unit| unit.0).join(", "))]
pub struct NoUnit(String);

/// A time or a bandwidth, with its unit.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Quantity {
    is_time: bool,
    number: f64,
    unit: String,
    /// The unit in microseconds or GB/s.
    scale: f64,
}

impl TryFrom<String> for Quantity {
    type Error = NoUnit;

    fn try_from(text: String) -> Result<Self, NoUnit> {
        let read = |(unit, scale): (&'static str, f64)| {
            let number =
                text.trim().strip_suffix(unit)?.trim().parse().ok().filter(|number: &f64| number.is_finite())?;
            Some(Self { is_time: !unit.contains('/'), number, unit: unit.to_owned(), scale })
        };
        UNITS.into_iter().find_map(read).ok_or_else(|| NoUnit(text.clone()))
    }
}

inline_schema!(Quantity, |_| json_schema!({"type": "string"}));

/// A limit on the median of every group that it matches.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limit {
    pub size: Option<Bytes>,
    pub min_size: Option<Bytes>,
    pub max_size: Option<Bytes>,
    pub placement: Option<String>,
    #[schemars(with = "indexmap::IndexMap<String, crate::yaml::Scalar>")]
    pub variant: Variant,
    /// A time such as `20us`, or a bandwidth such as `10 GB/s`.
    pub at_most: Option<Quantity>,
    pub at_least: Option<Quantity>,
}

impl Limit {
    /// Whether this variant's groups could match.
    pub fn is_for(&self, variant: &Variant) -> bool {
        self.variant.iter().all(|(name, value)| variant.get(name).is_none_or(|own| own.eq_ignore_ascii_case(value)))
    }

    fn matches(&self, group: &Group) -> bool {
        let size = group.size_bytes;
        self.size.is_none_or(|own| size == own.0)
            && (self.min_size.map_or(0, |it| it.0)..=self.max_size.map_or(u64::MAX, |it| it.0)).contains(&size)
            && (self.placement.is_none() || self.placement == group.placement)
            && is_of(group, &self.variant)
    }

    pub fn judge(&self, measured: &[&Distribution]) -> Vec<Verdict> {
        let matched: Vec<&&Distribution> = measured.iter().filter(|it| self.matches(&it.figures)).collect();
        let mut objections = Vec::new();
        for (limit, wrong_side) in [(&self.at_most, Ordering::Greater), (&self.at_least, Ordering::Less)] {
            let Some(limit) = limit else { continue };
            if matched.is_empty() {
                let reason = format!("the limit of {} {} matches no group", limit.number, limit.unit);
                objections.push(Verdict::fail(Cause::Limit, reason));
            }
            objections.extend(matched.iter().filter_map(|it| limit.judge(it, wrong_side)));
        }
        objections
    }
}

impl Quantity {
    /// An objection, if the median is on the wrong side of this.
    fn judge(&self, measured: &Distribution, wrong_side: Ordering) -> Option<Verdict> {
        let Self { is_time, number, unit, scale } = self;
        let label = measured.figures.label();
        let values = if *is_time { &measured.times_us } else { &measured.bandwidths_gbs };
        if values.is_empty() {
            return Some(Verdict::fail(Cause::BadMeasurement, format!("{label}: no bandwidth was reported")));
        }
        let is_beyond = |value: f64| (value / scale).partial_cmp(number) == Some(wrong_side);
        let median = stats::median(values);
        if !is_beyond(median) {
            return None;
        }
        let side = if wrong_side == Ordering::Greater { "over" } else { "under" };
        let finding = format!("{label}: {:.3} {unit} is {side} the limit of {number} {unit}", median / scale);
        Some(beyond_noise(stats::median_bounds(values).into_iter().all(is_beyond), Cause::Limit, finding))
    }
}

pub fn beyond_noise(is_beyond: bool, cause: Cause, finding: String) -> Verdict {
    if is_beyond {
        Verdict::fail(cause, finding)
    } else {
        Verdict::inconclusive(Cause::Noise, format!("{finding}, but within the noise"))
    }
}

/// A group's logarithmic time and its noise. Launches differ more than the samples within one
/// suggest, so the samples are used only where there is a single launch.
fn log_time(group: &Group) -> Option<(f64, Noise)> {
    let logs: Vec<f64> = group.launch_medians_us.iter().map(|median| median.ln()).collect();
    // A median varies π/2 times as much as a mean.
    let variance = (group.cv_percent / 100.0).powi(2) / group.samples as f64 * std::f64::consts::FRAC_PI_2;
    match (logs.len(), group.samples) {
        (2.., _) => Some((stats::mean(&logs), Noise::of_mean(&logs))),
        (_, 2..) => Some((group.median_time_us.ln(), Noise { variance, freedom: (group.samples - 1) as f64 })),
        _ => None,
    }
}

/// The range in percent within which `after` is slower than `before`.
pub fn slowdown_interval(before: &Group, after: &Group, confidence: Confidence) -> Option<[f64; 2]> {
    let ((before, before_noise), (after, after_noise)) = (log_time(before)?, log_time(after)?);
    let margin = before_noise.margin(after_noise, confidence);
    Some([-margin, margin].map(|margin| (after - before + margin).exp_m1() * 100.0))
        .filter(|it| it.iter().all(|end| end.is_finite()))
}

pub fn against_baseline(groups: &[Group], baseline: &[Group], tolerance_percent: f64) -> Vec<Verdict> {
    let judge = |group: &Group| {
        let Some(before) = baseline.iter().find(|before| before.is_like(group)) else {
            return Some(Verdict::inconclusive(
                Cause::NotComparable,
                format!("{}: the baseline lacks it", group.label()),
            ));
        };
        let (now, then) = (group.median_time_us, before.median_time_us);
        let percent = (now / then - 1.0) * 100.0;
        let is_clear = slowdown_interval(before, group, Confidence::Percent99).is_some_and(|[low, _]| low > 0.0);
        let finding =
            || format!("{}: {now:.3} us is {percent:.1}% slower than the baseline's {then:.3} us", group.label());
        (percent > tolerance_percent).then(|| beyond_noise(is_clear, Cause::Regression, finding()))
    };
    let vanished = baseline.iter().filter(|before| !groups.iter().any(|group| group.is_like(before)));
    let vanished = vanished.map(|before| {
        Verdict::inconclusive(Cause::NotComparable, format!("{}: in the baseline, but not measured", before.label()))
    });
    groups.iter().filter_map(judge).chain(vanished).collect()
}

/// The first few of the gravest findings, if there are any.
pub fn gravest(verdicts: &[Verdict]) -> Option<Verdict> {
    const SHOWN: usize = 3;
    let gravest = verdicts.iter().find(|verdict| verdict.outcome == Outcome::Failed).or(verdicts.first())?;
    let reasons: Vec<&str> =
        verdicts.iter().filter(|it| it.outcome == gravest.outcome).map(|it| it.reason.as_str()).collect();
    let mut reason = reasons[..reasons.len().min(SHOWN)].join("; ");
    if reasons.len() > SHOWN {
        reason += &format!("; and {} more", reasons.len() - SHOWN);
    }
    Some(Verdict { reason, ..*gravest })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::analysis::groups::{Table, summarize};
    use crate::analysis::stats::jitter;
    use crate::model::metric::{Labels, Metric, Sample};

    fn study(random: &mut fastrand::Rng, slowdown_at_first_size: f64) -> Vec<Group> {
        let mut launch = |_| {
            let mut samples = Vec::new();
            for size in 0..15 {
                let pace = jitter(random, 0.01) * if size == 0 { slowdown_at_first_size } else { 1.0 };
                let labels = Arc::new(Labels { size_bytes: Some(size), ..Labels::default() });
                let sample = Sample { metric: Arc::new(Metric::TIME), labels, source: Arc::default(), value: 0.0 };
                samples.extend((0..20).map(|_| Sample { value: pace * jitter(random, 0.05), ..sample.clone() }));
            }
            samples
        };
        let launches: Vec<Vec<Sample>> = (0..5).map(&mut launch).collect();
        let variant = &Variant::new();
        let tables: Vec<Table> = launches.iter().map(|samples| Table { variant, samples }).collect();
        summarize(&tables).into_iter().map(|it| it.figures).collect()
    }

    /// The figures of docs/benchmarks.md. `--nocapture` prints them.
    #[test]
    fn the_simulation_meets_its_targets() {
        const RUNS: usize = 500;
        let mut random = fastrand::Rng::with_seed(1);
        let mut failures = |slowdown| {
            let mut fails = |_: &usize| {
                let verdicts = against_baseline(
                    &study(&mut random, slowdown),
                    &study(&mut random, 1.0),
                    DEFAULT_TOLERANCE_PERCENT,
                );
                verdicts.iter().any(|verdict| verdict.outcome == Outcome::Failed)
            };
            let count = (0..RUNS).filter(&mut fails).count();
            println!("slowdown {slowdown}: {count} of {RUNS} runs fail");
            count
        };
        assert!(failures(1.1) >= RUNS * 95 / 100);
        assert!(failures(1.0) <= RUNS / 100);
    }
}
