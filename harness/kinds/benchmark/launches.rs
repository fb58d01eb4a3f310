//! The launches of a benchmark, in their order.

use std::collections::BTreeSet;

use super::plan::BenchmarkPlan;
use crate::analysis::groups::{self, Distribution, Table, is_of};
use crate::analysis::metrics;
use crate::analysis::parse::Flaw;
use crate::execute::abort::Abort;
use crate::execute::attempt::Attempt;
use crate::format::case::CaseResult;
use crate::format::measurements::Group;
use crate::model::metric::{MetricSummary, Sample, Variant, variant_label};
use crate::model::verdict::{Outcome, Verdict};
use crate::stored::artefacts::{Launched, Phase};

pub struct Launches<'a> {
    plan: &'a BenchmarkPlan,
    attempt: &'a Attempt<'a>,
    pub done: Vec<Launched>,
    /// The skip of each variant that has skipped.
    skips: Vec<Option<Verdict>>,
}

impl<'a> Launches<'a> {
    pub fn new(plan: &'a BenchmarkPlan, attempt: &'a Attempt) -> Self {
        Self { plan, attempt, done: Vec::new(), skips: vec![None; plan.variants.len()] }
    }

    /// Runs the warm-ups and the launches that count, and returns the groups of the latter.
    pub fn run_originals(&mut self, result: &mut CaseResult) -> Result<Vec<Group>, Abort> {
        let mut order: Vec<usize> = (0..self.plan.variants.len()).collect();
        for _ in 0..self.plan.warmups {
            self.launch_each(&order, Phase::Warmup, result)?;
        }
        for _ in 0..self.plan.launches {
            self.launch_each(&order, Phase::Original, result)?;
            // A B B A, so that a drift favours neither side.
            if self.plan.measures_overhead {
                order.reverse();
            }
        }
        Ok(self.groups(&[Phase::Original]))
    }

    /// Runs the noisy variants again, and says what it did.
    pub fn repeat_noisy(&mut self, originals: &mut [Group], result: &mut CaseResult) -> Result<String, Abort> {
        let Some(stability) = self.plan.stability else { return Ok(String::new()) };
        if originals.iter().all(|group| group.samples < 2) {
            return Ok("no group has the two samples that it takes to see noise; raise `launches`".to_owned());
        }
        let variants = &self.plan.variants;
        let is_noisy = |group: &&Group| group.cv_percent > stability.cv.0 && group.size_bytes <= stability.max_size.0;
        let mut noisy: Vec<usize> = (0..variants.len()).collect();
        noisy.retain(|&at| originals.iter().filter(is_noisy).any(|group| is_of(group, &variants[at].values)));
        if noisy.is_empty() {
            return Ok(format!("no group is noisy (CV over {}%), so nothing was repeated", stability.cv.0));
        }
        for replicate in Phase::REPEATS {
            for _ in 0..self.plan.launches {
                self.launch_each(&noisy, replicate, result)?;
            }
            noisy.reverse();
        }
        groups::attach_repeat(originals, &self.groups(&Phase::REPEATS));
        Ok(format!("repeated {} of {} variants as noisy", noisy.len(), variants.len()))
    }

    fn launch_each(&mut self, variants: &[usize], phase: Phase, result: &mut CaseResult) -> Result<(), Abort> {
        for &position in variants {
            if self.skips[position].is_none() {
                self.launch(position, phase, result)?;
            }
        }
        Ok(())
    }

    /// A launch that fails ends the benchmark.
    fn launch(&mut self, position: usize, phase: Phase, result: &mut CaseResult) -> Result<(), Abort> {
        let variant = &self.plan.variants[position];
        let values: String = variant.values.values().map(|value| format!(" {value}")).collect();
        let name = format!("{:03} {}{values}", self.done.len() + 1, phase.name());
        let started = chrono::Utc::now();
        let launch = self.attempt.launch(&name, self.attempt.assignment.hosts.clone());
        let mut measured = variant.meter.measure(&self.plan.workloads[position], &launch)?;
        match (measured.verdict.outcome, self.earlier_samples(&variant.values)) {
            (Outcome::Passed, Some(earlier)) if sizes(earlier) != sizes(measured.leading_samples()) => {
                measured.verdict = Flaw::CutShort("two launches have different sizes".to_owned()).verdict();
            }
            (Outcome::Skipped, Some(_)) => {
                measured.verdict.outcome = Outcome::Failed;
                measured.verdict.reason += " after it had run before";
            }
            (Outcome::Skipped, None) => self.skips[position] = Some(measured.verdict.clone()),
            _ => {}
        }
        measured.report_to(result);
        let processes = measured.details.processes;
        self.done.push(Launched {
            phase,
            started,
            variant: variant.values.clone(),
            samples: measured.samples,
            processes,
        });

        let mut verdict = measured.verdict;
        if !verdict.outcome.is_bad() {
            return Ok(());
        }
        if !variant.values.is_empty() {
            verdict.reason = format!("{}: {}", variant_label(&variant.values), verdict.reason);
        }
        Err(Abort::Verdict(verdict))
    }

    fn earlier_samples(&self, variant: &Variant) -> Option<&[Sample]> {
        let mut own = self.done.iter().filter(|launch| launch.variant == *variant);
        own.find_map(|launch| launch.samples.first()).map(Vec::as_slice)
    }

    /// The first skip, if no variant has given any samples.
    pub fn skip_of_all(&self) -> Option<Verdict> {
        if self.done.iter().any(|launch| !launch.samples.is_empty()) {
            return None;
        }
        self.skips.iter().flatten().next().cloned()
    }

    pub fn skip_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (variant, skip) in self.plan.variants.iter().zip(&self.skips) {
            if let Some(skip) = skip {
                warnings.push(format!("{} was skipped: {}", variant_label(&variant.values), skip.reason));
            }
        }
        warnings
    }

    pub fn distributions(&self, phases: &[Phase]) -> Vec<Distribution> {
        let chosen = self.done.iter().filter(|launch| phases.contains(&launch.phase));
        groups::summarize(&chosen.map(Launched::table).collect::<Vec<Table>>())
    }

    pub fn groups(&self, phases: &[Phase]) -> Vec<Group> {
        self.distributions(phases).into_iter().map(|distribution| distribution.figures).collect()
    }

    /// Of every process, over the launches that are judged: the originals, or without any the repeats.
    pub fn metrics(&self) -> Vec<MetricSummary> {
        let has_originals = self.done.iter().any(|launch| launch.phase == Phase::Original);
        let is_judged = |phase| if has_originals { phase == Phase::Original } else { phase != Phase::Warmup };
        let mut all = Vec::new();
        for variant in &self.plan.variants {
            let own = self.done.iter().filter(|it| it.variant == variant.values && is_judged(it.phase));
            for mut summary in metrics::summarize(own.flat_map(|launch| launch.samples.iter().flatten())) {
                summary.labels.add_variant(&variant.values);
                all.push(summary);
            }
        }
        all
    }
}

fn sizes(samples: &[Sample]) -> BTreeSet<Option<u64>> {
    samples.iter().map(|sample| sample.labels.size_bytes).collect()
}
