//! The kind `sweep`: a benchmark on each host or on pairs of hosts, to find what is slow.

mod keys;
mod plan;
mod rounds;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use super::body::{Body, Definition};
use super::pair::keys::{MultinodeKeys, ServerKeys};
use super::ranks::keys::RankKeys;
use super::study::keys::{MetricKeys, OutputFileKeys};
use super::workload::Workload;
use crate::analysis::captions::Captions;
use crate::analysis::gates::gravest;
use crate::analysis::sweep::{Layout, Sweep};
use crate::execute::abort::Abort;
use crate::execute::attempt::Attempt;
use crate::execute::reservation::hold_hosts;
use crate::format::case::CaseResult;
use crate::host::survey;
use crate::input::InputError;
use crate::model::Memory;
use crate::model::finding::{Code, Finding, Subject};
use crate::model::host_ranges::natural_order;
use crate::model::metric::{MetricSummary, Variant};
use crate::model::verdict::{Cause, Outcome, Verdict};
use crate::plan::demand::{Demand, HostsWanted, Quorum};
use crate::plan::launch::Addresses;
use crate::plan::resolved::Resolved;
use crate::suite::keys::{KeyGroup, Syntax};
use keys::SweepKeys;
use plan::SweepPlan;
use rounds::Rounds;

pub static DEFINITION: Definition = Definition {
    syntax: Syntax {
        shape: None,
        convention: "sweep_probe",
        has_variants: false,
        keys: &[
            KeyGroup::of::<ServerKeys>(),
            KeyGroup::of::<MultinodeKeys>(),
            KeyGroup::of::<RankKeys>(),
            KeyGroup::of::<MetricKeys>(),
            KeyGroup::of::<OutputFileKeys>(),
            KeyGroup::of::<SweepKeys>(),
        ],
    },
    resolve,
};

fn resolve(case: &Arc<Resolved>) -> Result<Box<dyn Body>, InputError> {
    Ok(Box::new(SweepPlan::new(case)?))
}

impl Body for SweepPlan {
    fn workloads(&self) -> &[Workload] {
        std::slice::from_ref(&self.workload)
    }

    fn demand(&self) -> Demand {
        let hosts = HostsWanted::All { devices: Memory::Host, quorum: Quorum::Two };
        Demand { is_exclusive: true, ..Demand::new(&self.workload.case, hosts) }
    }

    fn run(&self, attempt: &Attempt, result: &mut CaseResult) -> Result<Verdict, Abort> {
        let fleet = &attempt.context().fleet;
        if self.layout != Layout::Hosts && fleet.hosts.len() < 2 {
            return Ok(Verdict::skip(Cause::Requirement, "a sweep over pairs needs two hosts or more"));
        }
        let _held = hold_hosts(attempt, &self.workload.case, self.demand().is_exclusive)?;
        result.findings.extend(attempt.unreachable_hosts());
        // The verdict must not depend on the order in which they were listed.
        let mut hosts = attempt.assignment.hosts.clone();
        hosts.sort_by_cached_key(|&host| natural_order(fleet[host].name()));
        let addresses =
            self.interface.as_ref().map(|name| find_addresses(attempt, name, &mut hosts, result)).transpose()?;

        let began = Instant::now();
        let mut sweep = Sweep::new(
            self.layout,
            hosts.iter().map(|&host| fleet[host].spec.switch.clone()).collect(),
            self.threshold,
        );
        let mut rounds = Rounds::new(self, attempt, &hosts, addresses, result);
        let ended = if hosts.is_empty() { Ok(()) } else { sweep.run(self.rounds, &mut rounds) };
        let Rounds { record, first_trouble, .. } = rounds;
        result.add_time(began.elapsed());
        if let Some(trouble) =
            first_trouble.as_ref().filter(|it| record.samples.is_empty() && it.outcome != Outcome::Failed)
        {
            return ended.map(|()| trouble.clone());
        }
        let mut verdict = sweep.conclude(&record, result);
        if let Some(report) = &mut result.sweep {
            report.interface.clone_from(&self.interface);
        }
        ended?;
        if verdict.cause == Some(Cause::ExitCode) {
            verdict.cause = first_trouble.and_then(|trouble| trouble.cause).or(Some(Cause::BadMeasurement));
        }
        if verdict.outcome == Outcome::Failed {
            return Ok(verdict);
        }
        let objections = self.other_objections(record.metric.as_ref(), result);
        Ok(gravest(&objections).filter(|it| verdict.is_pass() || it.outcome.is_bad()).unwrap_or(verdict))
    }
}

impl SweepPlan {
    /// Those of the gates that the sweep itself has not held the paths to.
    fn other_objections(&self, compared: Option<&MetricSummary>, result: &mut CaseResult) -> Vec<Verdict> {
        let mut metrics = std::mem::take(&mut result.metrics);
        let captions = Captions::of(&metrics);
        let declarations = &self.meter.declarations;
        let mut objections = declarations.judge_peers(&mut metrics, result);
        // Limits among a file's defaults may be meant for other sizes, in its benchmarks.
        let are_own = self.workload.case.test.own.has_other_key("limits");
        for limit in &declarations.limits {
            let is_held =
                compared.is_some_and(|metric| limit.bounds().all(|bound| limit.is_worst_allowed(&bound, metric)));
            if !is_held && (are_own || metrics.iter().any(|metric| limit.matches(&metric.labels))) {
                objections.extend(limit.judge(&mut metrics, &Variant::new(), &captions));
            }
        }
        result.metrics = metrics;
        objections
    }
}

/// A host that lacks the interface is a finding, and is left out.
fn find_addresses(
    attempt: &Attempt,
    interface: &str,
    hosts: &mut Vec<usize>,
    result: &mut CaseResult,
) -> Result<Addresses, Abort> {
    let fleet = &attempt.context().fleet;
    let answers = fleet.map("asking for addresses", hosts, |&host| survey::address_on(&fleet[host], interface));
    let mut addresses = HashMap::new();
    let mut lacking = Vec::new();
    for (&host, answer) in hosts.iter().zip(answers) {
        match answer? {
            Some(address) => {
                addresses.insert(host, address.to_string());
            }
            None => lacking.push(fleet[host].name().to_owned()),
        }
    }
    if addresses.is_empty() {
        return Err(Abort::error(Cause::Input, format!("no host has an address on `{interface}`")));
    }
    for name in lacking {
        result.findings.push(Finding::new(
            Subject::Host,
            vec![name],
            Code::Failed,
            format!("it has no address on `{interface}`"),
        ));
    }
    hosts.retain(|host| addresses.contains_key(host));
    Ok(Arc::new(addresses))
}
