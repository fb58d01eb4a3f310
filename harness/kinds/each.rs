//! `each` and `same`: one case that runs on every host or device, judges each alone, and compares their facts.

use std::sync::Arc;
use std::time::Instant;

use indexmap::IndexSet;
use schemars::JsonSchema;
use serde::Deserialize;

use super::body::Body;
use super::study::meter::Measured;
use super::study::metered::{LogReader, Measurable, Metered};
use super::targets::{TargetKeys, Targets};
use super::workload::Workload;
use crate::analysis::targets;
use crate::execute::abort::Abort;
use crate::execute::attempt::Attempt;
use crate::execute::facts::Facts;
use crate::execute::reservation::hold_hosts;
use crate::format::case::CaseResult;
use crate::input::InputError;
use crate::model::verdict::Verdict;
use crate::model::{Memory, Role};
use crate::plan::demand::{Demand, HostsWanted, Quorum};
use crate::plan::placement::Placement;
use crate::plan::resolved::Resolved;
use crate::suite::keys::{Evaluated, Expressions, Keys};
use crate::suite::spec::Shape;
use crate::suite::template::Expr;
use crate::yaml::List;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SameKeys {
    /// These facts must be the same on all hosts.
    same: List<FactName>,
}

impl Keys for SameKeys {
    fn expressions(&self, found: &mut Expressions) {
        found.add("same", Evaluated::OnHosts, self.same.iter().map(|fact| &fact.on_each_host));
    }
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
struct FactName {
    name: String,
    /// So that the name is checked like those in `requires`.
    on_each_host: Expr,
}

impl TryFrom<String> for FactName {
    type Error = <Expr as TryFrom<String>>::Error;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        Ok(Self { on_each_host: format!("host.{name}").try_into()?, name })
    }
}

crate::yaml::inline_schema!(FactName, |_| schemars::json_schema!({"type": "string"}));

struct OnEach {
    case: Arc<Resolved>,
    /// A test that only compares facts has none.
    targets: Option<Targets>,
    same: IndexSet<String>,
}

/// The body of a kind that launches its processes once, or once for each host or device.
pub fn launched_once(case: &Arc<Resolved>) -> Result<Box<dyn Body>, InputError> {
    let names = |keys: &SameKeys| keys.same.iter().map(|fact| fact.name.clone()).collect::<Vec<_>>();
    let same: IndexSet<String> = case.keys::<SameKeys>()?.all(names);
    let workload = Workload::new(case.clone())?;
    if same.is_empty() && case.keys::<TargetKeys>()?.last(|keys| keys.each).is_none() {
        return Ok(Box::new(Metered::new(case, workload)?));
    }
    let has_command =
        case.test.shape != Shape::Unit || case.layers.iter().any(|layer| layer.command_for(Role::Host).is_some());
    let targets = (has_command || same.is_empty()).then_some(Targets::new(workload)?);
    Ok(Box::new(Metered::new(case, OnEach { case: case.clone(), targets, same })?))
}

impl Body for OnEach {
    fn workloads(&self) -> &[Workload] {
        self.targets.as_ref().map_or(&[], |targets| targets.workload.workloads())
    }

    fn demand(&self) -> Demand {
        let devices = self.targets.as_ref().map_or(Memory::Host, |targets| targets.devices);
        let quorum = if self.same.is_empty() { Quorum::One } else { Quorum::Two };
        Demand::new(&self.case, HostsWanted::All { devices, quorum })
    }

    fn run(&self, attempt: &Attempt, result: &mut CaseResult) -> Result<Verdict, Abort> {
        let verdict = self.measure(&LogReader(None), attempt, result)?.verdict;
        Ok(self.conclude(verdict, result))
    }
}

impl Measurable for OnEach {
    /// The samples are those of the targets that passed, whatever the others did.
    fn measure(&self, reader: &LogReader, attempt: &Attempt, result: &mut CaseResult) -> Result<Measured, Abort> {
        let _held = hold_hosts(attempt, &self.case, self.case.is_exclusive)?;
        let began = Instant::now();
        result.findings.extend(attempt.unreachable_hosts());
        self.compare_facts(attempt, result);
        let mut samples = Vec::new();
        if let Some(targets) = &self.targets {
            samples.extend(targets.run(reader, attempt, result)?.into_iter().flat_map(|launch| launch.samples));
        }
        result.add_time(began.elapsed());
        Ok(Measured { verdict: targets::verdict(result), samples, details: CaseResult::default() })
    }

    fn conclude(&self, objection: Verdict, result: &mut CaseResult) -> Verdict {
        targets::add_gates(result);
        let verdict = targets::verdict(result);
        targets::add_findings(result);
        if verdict.is_pass() && !objection.is_pass() { objection } else { verdict }
    }
}

impl OnEach {
    fn compare_facts(&self, attempt: &Attempt, result: &mut CaseResult) {
        let context = attempt.context();
        let hosts = &attempt.assignment.hosts;
        let placements = [Placement::new(Role::Host, hosts[0], Memory::Host)];
        let facts = Facts::new(context, &self.case, &placements);
        for name in &self.same {
            let values = context.fleet.map("reading facts", hosts, |&host| facts.as_text(name, host));
            let values: Vec<_> = hosts.iter().map(|&host| context.fleet[host].name()).zip(values).collect();
            targets::compare_fact(name, &values, result);
        }
    }
}
