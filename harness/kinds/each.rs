//! `each` and `same`: one case that runs on every host or device, judges each alone, and compares their facts.

use std::sync::Arc;
use std::time::Instant;

use indexmap::IndexSet;
use schemars::JsonSchema;
use serde::Deserialize;

use super::body::Body;
use super::study::meter::Measured;
use super::study::metered::{LogReader, Measurable, Metered};
use super::workload::{Layout, Workload};
use crate::analysis::targets;
use crate::execute::abort::Abort;
use crate::execute::attempt::Attempt;
use crate::execute::devices::report_troubles;
use crate::execute::facts::Facts;
use crate::execute::reservation::hold_hosts;
use crate::format::case::CaseResult;
use crate::format::measurements::TargetResult;
use crate::input::InputError;
use crate::model::judge::Rules;
use crate::model::verdict::{Cause, Verdict};
use crate::model::{Memory, Role};
use crate::plan::demand::{Demand, HostsWanted};
use crate::plan::placement::Placement;
use crate::plan::resolved::Resolved;
use crate::suite::keys::{Evaluated, Expressions, Keys};
use crate::suite::spec::Shape;
use crate::suite::template::Expr;
use crate::yaml::List;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EachKeys {
    /// Runs on every host, or every such device, side by side, and judges each alone.
    each: Option<Each>,
    /// These facts must be the same on all hosts.
    same: List<FactName>,
}

impl Keys for EachKeys {
    fn expressions(&self, found: &mut Expressions) {
        found.add("same", Evaluated::OnHosts, self.same.iter().map(|fact| &fact.on_each_host));
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Each {
    Host,
    Cuda,
    Neuron,
    Rocr,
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
    workload: Option<Workload>,
    devices: Memory,
    same: IndexSet<String>,
}

/// A host, and the number of a device there.
type Target = (usize, Option<usize>);

/// The body of a kind that launches its processes once, or once for each host or device.
pub fn launched_once(case: &Arc<Resolved>) -> Result<Box<dyn Body>, InputError> {
    let keys = case.keys::<EachKeys>()?;
    let same: IndexSet<String> = keys.all(|keys| keys.same.iter().map(|fact| fact.name.clone()).collect::<Vec<_>>());
    let mut workload = Workload::new(case.clone())?;
    let devices = match keys.last(|keys| keys.each) {
        None if same.is_empty() => return Ok(Box::new(Metered::new(case, workload)?)),
        None | Some(Each::Host) => Memory::Host,
        Some(Each::Cuda) => Memory::Cuda,
        Some(Each::Neuron) => Memory::Neuron,
        Some(Each::Rocr) => Memory::Rocr,
    };
    match &mut workload.layout {
        _ if devices == Memory::Host => {}
        Layout::Pair(plan) if case.test.shape == Shape::Unit => plan.per_device = Some(devices),
        _ => return Err(case.error_at("each", "only a lone program can run on each device; ranks take `per_device`")),
    }
    let has_command =
        case.test.shape != Shape::Unit || case.layers.iter().any(|layer| layer.command_for(Role::Host).is_some());
    let workload = (has_command || same.is_empty()).then_some(workload);
    Ok(Box::new(Metered::new(case, OnEach { case: case.clone(), workload, devices, same })?))
}

impl Body for OnEach {
    fn workloads(&self) -> &[Workload] {
        self.workload.as_slice()
    }

    fn demand(&self) -> Demand {
        Demand::new(&self.case, HostsWanted::All { devices: self.devices, is_whole: false })
    }

    fn run(&self, attempt: &Attempt, result: &mut CaseResult) -> Result<Verdict, Abort> {
        let verdict = self.measure(&LogReader(None), attempt, result)?.verdict;
        Ok(self.conclude(verdict, result))
    }
}

impl Measurable for OnEach {
    /// The samples are those of the targets that passed, whatever the others did.
    fn measure(&self, reader: &LogReader, attempt: &Attempt, result: &mut CaseResult) -> Result<Measured, Abort> {
        let fleet = &attempt.context().fleet;
        let _held = hold_hosts(attempt, &self.case, self.case.is_exclusive)?;
        let began = Instant::now();
        result.findings.extend(attempt.unreachable_hosts());
        self.compare_facts(attempt, result);
        let mut samples = Vec::new();
        if let Some(workload) = &self.workload {
            let targets = self.targets(attempt, result);
            let all = fleet.map("running on each", &targets, |&target| self.run_on(target, workload, reader, attempt));
            for (&(host, device), measured) in targets.iter().zip(all) {
                let mut measured = measured?;
                measured.report_to(result);
                samples.append(&mut measured.samples);
                result.targets.push(TargetResult {
                    host: fleet[host].name().to_owned(),
                    device,
                    outcome: measured.verdict.outcome,
                    cause: measured.verdict.cause,
                    reason: if measured.verdict.is_pass() { String::new() } else { measured.trouble_in_words() },
                    last_line: measured.last_line().to_owned(),
                });
            }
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
    /// A host whose devices cannot be listed, or that has none, is a target too, and its launch says so.
    fn targets(&self, attempt: &Attempt, result: &mut CaseResult) -> Vec<Target> {
        let (context, hosts) = (attempt.context(), &attempt.assignment.hosts);
        if self.devices == Memory::Host {
            return hosts.iter().map(|&host| (host, None)).collect();
        }
        let count =
            |&host: &usize| context.fleet[host].inventory(self.devices).map_or(0, |inventory| inventory.visible.len());
        let mut targets = Vec::new();
        for (&host, count) in hosts.iter().zip(context.fleet.map("counting devices", hosts, count)) {
            targets.extend((0..count.max(1)).map(|device| (host, (count > 0).then_some(device))));
        }
        result.warnings.extend(report_troubles(context, hosts, self.devices, true));
        targets
    }

    fn run_on(
        &self,
        (host, device): Target,
        workload: &Workload,
        reader: &LogReader,
        attempt: &Attempt,
    ) -> Result<Measured, Abort> {
        let name = attempt.context().fleet[host].name();
        let mut launch =
            attempt.launch(&device.map_or(name.to_owned(), |device| format!("{name} device {device}")), vec![host]);
        launch.assignment.device = device.unwrap_or(launch.assignment.device);
        launch.assignment.is_device_fixed = device.is_some();
        let mut details = CaseResult::default();
        let verdict = match workload.run(&launch, &mut details) {
            Ok(verdict) | Err(Abort::Verdict(verdict)) => verdict,
            Err(Abort::Overdue(ending)) => Rules::default().process(ending),
            Err(Abort::NotStarted(error)) => Verdict::error(Cause::Start, error.to_string()),
            Err(Abort::Lost(lost)) => Verdict::error(Cause::ConnectionLost, lost.to_string()),
            Err(abort) => return Err(abort),
        };
        Ok(reader.read(verdict, details))
    }

    fn compare_facts(&self, attempt: &Attempt, result: &mut CaseResult) {
        let (context, hosts) = (attempt.context(), &attempt.assignment.hosts);
        let placements = [Placement::new(Role::Host, hosts[0], Memory::Host)];
        let facts = Facts::new(context, &self.case, &placements);
        for name in &self.same {
            let values = context.fleet.map("reading facts", hosts, |&host| facts.as_text(name, host));
            let values: Vec<_> = hosts.iter().map(|&host| context.fleet[host].name()).zip(values).collect();
            targets::compare_fact(name, &values, result);
        }
    }
}
