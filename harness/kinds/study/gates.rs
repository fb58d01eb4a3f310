//! Holds a study's metrics to its limits and its baseline, with further launches where those would decide.

use super::launches::Launches;
use super::measured_on;
use crate::analysis::captions::Captions;
use crate::analysis::gates::baseline::{Baseline, Standing};
use crate::analysis::gates::levels;
use crate::analysis::gates::limits::Limit;
use crate::execute::abort::Abort;
use crate::format::case::CaseResult;
use crate::kinds::workload::Workload;
use crate::model::metric::{MetricSummary, variant_label};
use crate::model::verdict::{Cause, Verdict};
use crate::stored::artefacts::Phase;

/// One launch can be many times slower by chance, so even a gross regression is launched so often again.
const GROSS_CONFIRMATIONS: usize = 2;

/// Returns the metrics, marked where a gate objects, and the objections.
pub fn judge(
    launches: &mut Launches,
    workloads: &[Workload],
    result: &mut CaseResult,
) -> Result<(Vec<MetricSummary>, Vec<Verdict>), Abort> {
    let context = launches.attempt.context();
    let tolerance_percent = launches.plan.tolerance_percent(&context.settings);
    result.measured_on = Some(Box::new(measured_on::describe(context, workloads, &launches.done)?));
    let baseline = find_baseline(launches, result);
    if let Ok(Some(baseline)) = &baseline {
        confirm(launches, baseline, tolerance_percent, result)?;
    }
    if context.settings.saves_baseline && launches.plan.launches.is_none() {
        steady_new_baseline(launches, tolerance_percent, result)?;
    }

    let mut metrics = launches.metrics();
    let mut objections = against_limits(launches, &mut metrics);
    objections.extend(launches.plan.variants[0].meter.declarations.judge_peers(&mut metrics, result));
    match baseline {
        Ok(Some(baseline)) => objections.extend(baseline.judge(&mut metrics, tolerance_percent)),
        Ok(None) => {}
        Err(why) => objections.push(Verdict::inconclusive(Cause::NotComparable, why)),
    }
    result.warnings.extend(levels::warning(&metrics));
    Ok((metrics, objections))
}

/// The error says why the one that was asked for does not hold for this case.
fn find_baseline(launches: &Launches, result: &CaseResult) -> Result<Option<Baseline>, String> {
    let settings = &launches.attempt.context().settings;
    let Some(earlier) = &settings.baseline else { return Ok(None) };
    let Some(mut baseline) = earlier.baseline_of(launches.attempt.id) else {
        return Err(format!("{} has no baseline for this case", earlier.path.display()));
    };
    if let Some(difference) = baseline.difference_from(result.measured_on.as_deref()) {
        return Err(format!("not comparable: the baseline is {difference}"));
    }
    // Only the noisy variants were measured then.
    if settings.repeat_from.is_some() {
        baseline.metrics.retain(|metric| launches.done.iter().any(|launch| metric.labels.resembles(&launch.variant)));
    }
    Ok(Some(baseline))
}

/// Launches the variants that are beyond the tolerance again, until none is or the budget is spent.
fn confirm(
    launches: &mut Launches,
    baseline: &Baseline,
    tolerance_percent: f64,
    result: &mut CaseResult,
) -> Result<(), Abort> {
    for spent in 0..launches.plan.confirm_launches {
        let metrics = launches.metrics();
        let standings = baseline.standings(&metrics, tolerance_percent);
        if spent >= GROSS_CONFIRMATIONS && standings.contains(&Some(Standing::Gross)) {
            break;
        }
        let is_suspect = |standing: Option<Standing>| standing.is_some_and(|it| it != Standing::WithinTolerance);
        let suspects: Vec<_> = metrics.iter().zip(standings).filter(|it| is_suspect(it.1)).map(|it| it.0).collect();
        if suspects.is_empty() {
            break;
        }
        launches.launch_each(&launches.variants_of(&suspects), Phase::Confirmation, result)?;
    }
    Ok(())
}

/// A baseline must show how far its launches can differ. Where they differ at all, a few do not.
fn steady_new_baseline(launches: &mut Launches, tolerance_percent: f64, result: &mut CaseResult) -> Result<(), Abort> {
    let metrics = launches.metrics();
    let is_unsteady = |metric: &&MetricSummary| {
        let is_far = |&launch: &f64| metric.better.shortfall(launch, metric.median).abs() * 100.0 > tolerance_percent;
        !metric.derived && metric.launches().iter().any(is_far)
    };
    let mut variants = launches.variants_of(&metrics.iter().filter(is_unsteady).collect::<Vec<_>>());
    let wanted = launches.count + launches.plan.confirm_launches;
    for _ in 0..launches.plan.confirm_launches {
        variants.retain(|&position| launches.count_of(position) < wanted);
        launches.launch_each(&variants, Phase::Confirmation, result)?;
    }
    Ok(())
}

fn against_limits(launches: &Launches, metrics: &mut [MetricSummary]) -> Vec<Verdict> {
    let variants = &launches.plan.variants;
    let captions = Captions::of(metrics);
    let mut objections = Vec::new();
    for (position, variant) in variants.iter().enumerate() {
        // A limit for another variant is that variant's to meet, and one for none must not go unnoticed.
        let is_anothers =
            |limit: &Limit| !limit.is_for(&variant.values) && variants.iter().any(|other| limit.is_for(&other.values));
        let mut limits = variant.meter.declarations.limits.iter().filter(|limit| !is_anothers(limit)).peekable();
        if let (Some(skip), Some(_)) = (&launches.skips[position], limits.peek()) {
            let reason = format!("{} has a limit, and was skipped: {}", variant_label(&variant.values), skip.reason);
            objections.push(Verdict::fail(Cause::Limit, reason));
        } else if launches.count_of(position) > 0 {
            for limit in limits {
                objections.extend(limit.judge(metrics, &variant.values, &captions));
            }
        }
    }
    objections
}
