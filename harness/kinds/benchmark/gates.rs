//! Holds a benchmark's figures to its limits, its baseline and its greatest overhead.

use super::plan::BenchmarkPlan;
use crate::analysis::gates::{self, Limit};
use crate::analysis::groups::{Distribution, is_of};
use crate::analysis::overhead;
use crate::execute::settings::Settings;
use crate::format::case::CaseResult;
use crate::format::measurements::Group;
use crate::model::verdict::{Cause, Verdict};

/// The gravest objection, if there is any. `note` says what the repeat did.
pub fn judge(
    plan: &BenchmarkPlan,
    settings: &Settings,
    measured: &[Distribution],
    note: &str,
    result: &mut CaseResult,
) -> Option<Verdict> {
    if measured.is_empty() {
        let has_limits = plan.variants.iter().any(|variant| !variant.limits.is_empty());
        let has_gates = has_limits || plan.measures_overhead || settings.baseline.is_some();
        return has_gates
            .then(|| Verdict::inconclusive(Cause::NotComparable, format!("{note}, and no gate was judged")));
    }
    let mut objections = against_limits(plan, measured);
    objections.extend(against_baseline(plan, settings, measured, result));
    if plan.measures_overhead {
        objections.extend(judge_overhead(plan, measured, result));
    }
    gates::gravest(&objections)
}

fn against_limits(plan: &BenchmarkPlan, measured: &[Distribution]) -> Vec<Verdict> {
    let mut objections = Vec::new();
    for variant in &plan.variants {
        let own: Vec<&Distribution> = measured.iter().filter(|it| is_of(&it.figures, &variant.values)).collect();
        if own.is_empty() {
            continue;
        }
        // A limit for another variant is that variant's to meet, and one for none must not go unnoticed.
        let is_anothers = |limit: &Limit| {
            !limit.is_for(&variant.values) && plan.variants.iter().any(|other| limit.is_for(&other.values))
        };
        for limit in variant.limits.iter().filter(|limit| !is_anothers(limit)) {
            objections.extend(limit.judge(&own));
        }
    }
    objections
}

fn against_baseline(
    plan: &BenchmarkPlan,
    settings: &Settings,
    measured: &[Distribution],
    result: &CaseResult,
) -> Vec<Verdict> {
    let Some(baseline) = &settings.baseline else { return Vec::new() };
    let not_comparable = |reason: String| vec![Verdict::inconclusive(Cause::NotComparable, reason)];
    let Some((mut before, commands_then)) = baseline.of(&result.id) else {
        return not_comparable(format!("{} has no baseline for this case", baseline.path.display()));
    };
    let commands = result.benchmark.as_ref().map(|benchmark| &benchmark.commands);
    if commands_then.is_some_and(|then| Some(&then) != commands) {
        return not_comparable("the baseline is from other commands".to_owned());
    }
    let groups: Vec<Group> = measured.iter().map(|it| it.figures.clone()).collect();
    // Only the noisy variants were measured then.
    if settings.repeat_from.is_some() {
        before.retain(|then| groups.iter().any(|group| group.variant == then.variant));
    }
    gates::against_baseline(&groups, &before, plan.tolerance_percent(settings))
}

fn judge_overhead(plan: &BenchmarkPlan, measured: &[Distribution], result: &mut CaseResult) -> Vec<Verdict> {
    let [without, with] = &plan.variants[..] else { return Vec::new() };
    let mut overheads = Vec::new();
    for after in measured.iter().filter(|it| is_of(&it.figures, &with.values)) {
        let mut counterpart = after.figures.clone();
        counterpart.variant.extend(without.values.clone());
        if let Some(before) = measured.iter().find(|it| it.figures.is_like(&counterpart)) {
            overheads.push(overhead::compare(before, after));
        }
    }
    let mut objections = Vec::new();
    if overheads.is_empty() {
        objections.push(Verdict::inconclusive(Cause::NotComparable, "the two variants have no size in common"));
    }
    if let Some(most) = plan.max_overhead_percent {
        objections.extend(overheads.iter().filter_map(|overhead| overhead::judge(overhead, most)));
    }
    result.warnings.extend(measured.iter().filter_map(overhead::noise_warning));
    result.benchmark.get_or_insert_default().overhead = overheads;
    objections
}
