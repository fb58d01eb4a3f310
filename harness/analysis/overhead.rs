//! What one variant costs beyond another.

use super::gates::{beyond_noise, slowdown_interval};
use super::groups::Distribution;
use super::stats::{self, Confidence};
use crate::format::measurements::Overhead;
use crate::model::verdict::{Cause, Verdict};

/// A sample deviation over this share of the median deserves a warning.
const NOISY_FROM: f64 = 0.15;

pub fn compare(before: &Distribution, after: &Distribution) -> Overhead {
    let without = &before.figures;
    let with = &after.figures;
    let percent = |before: f64, after: f64| if before > 0.0 { (after / before - 1.0) * 100.0 } else { 0.0 };
    let by_median_percent = percent(without.median_time_us, with.median_time_us);
    let grade = match by_median_percent {
        ..1.0 => "negligible",
        ..5.0 => "low",
        _ => "measurable",
    };
    Overhead {
        size_bytes: with.size_bytes,
        placement: with.placement.clone(),
        by_median_percent,
        by_trimmed_mean_percent: percent(stats::trimmed_mean(&before.times_us), stats::trimmed_mean(&after.times_us)),
        per_operation_us: with.median_time_us - without.median_time_us,
        interval_percent: slowdown_interval(without, with, Confidence::Percent95),
        grade: grade.to_owned(),
    }
}

pub fn noise_warning(Distribution { figures: group, times_us, .. }: &Distribution) -> Option<String> {
    let share = stats::sample_deviation(times_us) / group.median_time_us;
    (share > NOISY_FROM).then(|| format!("{}: the deviation is {:.0}% of the median", group.label(), share * 100.0))
}

pub fn judge(overhead: &Overhead, most_percent: f64) -> Option<Verdict> {
    let Overhead { size_bytes, by_median_percent: percent, interval_percent, .. } = overhead;
    let finding = format!("{size_bytes} B: an overhead of {percent:.2}% is over the limit of {most_percent}%");
    (*percent > most_percent)
        .then(|| beyond_noise(interval_percent.is_some_and(|[low, _]| low > 0.0), Cause::Limit, finding))
}
