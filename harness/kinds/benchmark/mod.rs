//! The kind `benchmark`: launches of each variant, the repeat of what is noisy, and the gates.

mod gates;
mod keys;
mod launches;
mod plan;

use std::sync::Arc;
use std::time::Instant;

use super::body::{Body, Definition};
use super::measuring::ParserKeys;
use super::pair::keys::{MultinodeKeys, ServerKeys};
use super::ranks::keys::RankKeys;
use super::workload::Workload;
use crate::analysis::groups::is_of;
use crate::execute::abort::Abort;
use crate::execute::attempt::Attempt;
use crate::execute::requirements::Step;
use crate::execute::reservation::hold_hosts;
use crate::format::case::CaseResult;
use crate::format::measurements::{BenchmarkReport, Group};
use crate::input::InputError;
use crate::model::metric::variant_label;
use crate::model::verdict::{Cause, Verdict};
use crate::plan::demand::{Demand, HostsWanted};
use crate::plan::resolved::Resolved;
use crate::stored::Earlier;
use crate::stored::artefacts::{self, Phase};
use crate::suite::keys::{KeyGroup, Syntax};
use keys::BenchmarkKeys;
use launches::Launches;
use plan::BenchmarkPlan;

pub static DEFINITION: Definition = Definition {
    syntax: Syntax {
        shape: None,
        convention: "probe",
        has_variants: true,
        keys: &[
            KeyGroup::of::<ServerKeys>(),
            KeyGroup::of::<MultinodeKeys>(),
            KeyGroup::of::<RankKeys>(),
            KeyGroup::of::<ParserKeys>(),
            KeyGroup::of::<BenchmarkKeys>(),
        ],
    },
    resolve,
};

struct Benchmark {
    case: Arc<Resolved>,
    plan: BenchmarkPlan,
}

fn resolve(case: &Arc<Resolved>) -> Result<Box<dyn Body>, InputError> {
    Ok(Box::new(Benchmark { case: case.clone(), plan: BenchmarkPlan::new(case)? }))
}

impl Body for Benchmark {
    fn workloads(&self) -> &[Workload] {
        &self.plan.workloads
    }

    fn demand(&self) -> Demand {
        let all = self.plan.workloads.iter().map(Workload::hosts_wanted);
        let mut hosts = all.max_by_key(HostsWanted::client_hosts).unwrap_or_default();
        // Figures from fewer hosts could be held to no limit or baseline.
        if let HostsWanted::All { is_whole, .. } = &mut hosts {
            *is_whole = true;
        }
        // Every run must measure the same hosts, or a baseline would compare one host with another.
        hosts.keep_to_servers();
        Demand { is_exclusive: true, keeps_its_hosts: true, ..Demand::new(&self.case, hosts) }
    }

    fn run(&self, attempt: &Attempt, result: &mut CaseResult) -> Result<Verdict, Abort> {
        self.check_any_variant_can_run(attempt)?;
        let _held = hold_hosts(attempt, &self.case, self.demand().is_exclusive)?;
        let settings = &attempt.context().settings;
        let started = chrono::Utc::now();
        let began = Instant::now();
        result.benchmark = Some(BenchmarkReport {
            artefacts: attempt.logs.clone(),
            commands: self.plan.commands()?,
            overhead: Vec::new(),
            repeated_from: settings.repeat_from.as_ref().map(|earlier| earlier.path.clone()),
        });
        let mut launches = Launches::new(&self.plan, attempt);
        let verdict = self.study(&mut launches, attempt, result);
        result.add_time(began.elapsed());

        // What was measured before a failure or an interrupt is kept.
        result.metrics = launches.metrics();
        let groups = result.groups.get_or_insert_with(|| launches.groups(&[Phase::Original]));
        let description = self.plan.describe(settings);
        if let Err(error) = artefacts::write(&attempt.logs, attempt.id, started, description, &launches.done, groups) {
            let reason = format!("cannot write the artefacts in {}: {error}", attempt.logs.display());
            return Err(Abort::error(Cause::Io, reason));
        }
        verdict
    }
}

impl Benchmark {
    /// A benchmark that would only be skipped does not wait for its hosts.
    fn check_any_variant_can_run(&self, attempt: &Attempt) -> Result<(), Abort> {
        let mut first_objection = None;
        for workload in &self.plan.workloads {
            match workload.check(attempt.context(), &attempt.assignment.hosts, Step::ALL) {
                Ok(()) => return Ok(()),
                Err(objection) => first_objection.get_or_insert(objection),
            };
        }
        first_objection.map_or(Ok(()), Err)
    }

    fn study(&self, launches: &mut Launches, attempt: &Attempt, result: &mut CaseResult) -> Result<Verdict, Abort> {
        let settings = &attempt.context().settings;
        let mut originals = match &settings.repeat_from {
            Some(earlier) => self.earlier_groups(earlier, result)?,
            None => launches.run_originals(result)?,
        };
        let repeated = launches.repeat_noisy(&mut originals, result);
        result.groups = Some(originals);
        let note = repeated?;
        if let Some(skip) = launches.skip_of_all() {
            return Ok(skip);
        }
        result.warnings.extend(launches.skip_warnings());

        let phases: &[Phase] = if settings.repeat_from.is_some() { &Phase::REPEATS } else { &[Phase::Original] };
        let verdict = gates::judge(&self.plan, settings, &launches.distributions(phases), &note, result);
        Ok(verdict.unwrap_or_else(|| Verdict::pass_because(note)))
    }

    /// The groups of this case in the results of `--repeat-from`.
    fn earlier_groups(&self, earlier: &Earlier, result: &mut CaseResult) -> Result<Vec<Group>, Abort> {
        let (all, _) = earlier.of(&self.case.id).unwrap_or_default();
        let is_own = |group: &Group| self.plan.variants.iter().any(|variant| is_of(group, &variant.values));
        let (groups, others): (Vec<Group>, Vec<Group>) = all.into_iter().partition(is_own);
        let path = earlier.path.display();
        if groups.is_empty() {
            return Err(Abort::error(Cause::Input, format!("{path} has none of this case's variants")));
        }
        if let Some(other) = others.first() {
            let count = others.len();
            let example = variant_label(&other.variant);
            result.warnings.push(format!(
                "left out {count} of the groups in {path} that this case has no variant for, such as {example}"
            ));
        }
        Ok(groups)
    }
}
