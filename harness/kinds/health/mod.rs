//! The kind `health`: a program reads or loads the parts of every host, and its readings are held to checks.

mod conclusion;
mod keys;
mod readings;
mod trials;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use indexmap::IndexMap;

use super::body::{Body, Definition};
use super::study::metered::LogReader;
use super::targets::{TargetKeys, Targets};
use super::workload::Workload;
use crate::analysis::targets;
use crate::execute::abort::Abort;
use crate::execute::attempt::Attempt;
use crate::execute::reservation::hold_hosts;
use crate::format::case::CaseResult;
use crate::format::health::{HealthReport, InventoryItem};
use crate::input::InputError;
use crate::interrupt;
use crate::model::finding::{Finding, Severity};
use crate::model::first_few;
use crate::model::part::Part;
use crate::model::verdict::{Cause, Verdict};
use crate::plan::demand::{Demand, HostsWanted, Quorum};
use crate::plan::resolved::Resolved;
use crate::suite::keys::{KeyGroup, Syntax};
use crate::suite::spec::Shape;
use crate::yaml::List;
use conclusion::Conclusion;
use keys::{Check, Gravity, HealthKeys};
use readings::{Earlier, Examined, HostReadings, Period};
use trials::{Examiner, Standing, Trial};

pub static DEFINITION: Definition = Definition {
    syntax: Syntax {
        shape: Some(Shape::Unit),
        convention: "readings",
        has_variants: false,
        keys: &[KeyGroup::of::<TargetKeys>(), KeyGroup::of::<HealthKeys>()],
    },
    resolve,
};

/// A reason has so many of the findings.
const MOST_IN_REASON: usize = 4;

struct Health {
    case: Arc<Resolved>,
    targets: Targets,
    /// The base command. Readings are compared only with earlier ones of the same.
    command: String,
    checks: IndexMap<String, Check>,
    inventory: IndexMap<String, List<String>>,
    pause: Duration,
}

/// The trials of each check, in the checks' order.
type Trials = Vec<Vec<Trial>>;

fn resolve(case: &Arc<Resolved>) -> Result<Box<dyn Body>, InputError> {
    let keys = case.keys::<HealthKeys>()?;
    let mut checks: IndexMap<String, Check> = keys.all(|keys| keys.checks.clone());
    for (name, check) in checks.iter_mut().filter(|(_, check)| check.what.is_empty()) {
        check.what.clone_from(name);
    }
    if checks.is_empty() {
        return Err(case.error_at("kind", "a health test needs `checks`"));
    }
    let workload = Workload::new(case.clone())?;
    Ok(Box::new(Health {
        case: case.clone(),
        command: workload.base_commands()?.concat(),
        targets: Targets::new(workload)?,
        checks,
        inventory: keys.all(|keys| keys.inventory.clone()),
        pause: keys.last(|keys| keys.confirm_after).map(|pause| pause.0).unwrap_or_default(),
    }))
}

impl Body for Health {
    fn workloads(&self) -> &[Workload] {
        self.targets.workload.workloads()
    }

    /// Another case would show in its readings.
    fn demand(&self) -> Demand {
        let hosts = HostsWanted::All { devices: self.targets.devices, quorum: Quorum::One };
        Demand { is_exclusive: true, ..Demand::new(&self.case, hosts) }
    }

    fn check_ids(&self) -> Vec<String> {
        self.checks.keys().map(|name| format!("{}::{name}", self.case.id)).collect()
    }

    fn run(&self, attempt: &Attempt, result: &mut CaseResult) -> Result<Verdict, Abort> {
        let _held = hold_hosts(attempt, &self.case, true)?;
        let began = Instant::now();
        result.findings.extend(attempt.unreachable_hosts());
        let earlier = readings::earlier(attempt.context());
        let (hosts, mut trials) = self.examine(attempt, &earlier, result)?;
        for number in 2..=self.targets.confirmations(attempt) {
            if !self.has_suspects(&trials) {
                break;
            }
            if !interrupt::sleep(self.pause) {
                return Err(Abort::Interrupted);
            }
            // All hosts run again, so that a suspect is compared with others at the same moment.
            let again = attempt.launch(&format!("launch {number}"), attempt.assignment.hosts.clone());
            let (_, later) = self.examine(&again, &earlier, &mut CaseResult::default())?;
            for ((check, trials), later) in self.checks.values().zip(&mut trials).zip(later) {
                result.warnings.extend(confirm(check, trials, later));
            }
        }
        result.add_time(began.elapsed());
        Ok(self.conclude(&hosts, &trials, result))
    }
}

impl Health {
    fn examine(
        &self,
        attempt: &Attempt,
        earlier: &Earlier,
        result: &mut CaseResult,
    ) -> Result<(Vec<HostReadings>, Trials), Abort> {
        let began = SystemTime::now();
        let launches = self.targets.run(&LogReader(None), attempt, result)?;
        let period = Period { began, ended: SystemTime::now() };
        let hosts = readings::by_host(&mut result.targets, &launches);
        readings::remember(attempt.context(), &self.command, &hosts, period);

        let common = self.case.scope.with([("hosts", hosts.len().into())]);
        let mut parts = Vec::new();
        for host in &hosts {
            parts.extend(Examined::all_of(
                host,
                earlier.get(&readings::key(&self.command, &host.host)),
                period,
                &common,
            ));
        }
        let mut trials = Trials::new();
        for (id, check) in self.check_ids().iter().zip(self.checks.values()) {
            trials.push(match self.exclusion_of(id, attempt) {
                Some(why) => hosts.iter().map(|host| Trial::excluded(&host.host, why)).collect(),
                None => Examiner::run(check, &hosts, &parts)
                    .map_err(|why| self.case.test.error_at("checks", format!("{id}: {why}")))?,
            });
        }
        drop(parts);
        Ok((hosts, trials))
    }

    fn exclusion_of<'a>(&self, check_id: &str, attempt: &'a Attempt) -> Option<&'a str> {
        let provider = self.case.provider();
        let mut own = attempt.run.exclusions.iter().filter(|it| it.is_for(&provider, &self.case.test.convention_name));
        Some(&own.find(|it| it.entry.expect.is_none() && it.matches(check_id, &[]))?.entry.reason)
    }

    fn has_suspects(&self, trials: &Trials) -> bool {
        let mut unproven = self.checks.values().zip(trials).filter(|(check, _)| needs_confirming(check));
        unproven.any(|(_, trials)| trials.iter().any(|trial| trial.miss().is_some()))
    }

    fn conclude(&self, hosts: &[HostReadings], trials: &Trials, result: &mut CaseResult) -> Verdict {
        let of_programs = targets::verdict(result);
        targets::add_findings(result);
        let first_own = result.findings.len();
        let mut report = HealthReport { inventory: self.inventory(hosts), ..HealthReport::default() };
        for ((name, check), trials) in self.checks.iter().zip(trials) {
            Conclusion { name, check, trials }.enter(&mut report, result);
        }
        let has_judged = !report.checks.is_empty();
        let first_gap = report.not_checked.first().map(|gap| gap.why.clone());
        result.health = Some(Box::new(report));

        let (faults, doubts): (Vec<&Finding>, _) =
            result.findings[first_own..].iter().partition(|finding| finding.severity == Severity::Fail);
        if !faults.is_empty() {
            let mut reasons = first_few(faults, MOST_IN_REASON);
            if of_programs.outcome.is_bad() {
                reasons.push(of_programs.reason);
            }
            Verdict::fail(Cause::Limit, reasons.join("; "))
        } else if !of_programs.is_pass() {
            of_programs
        } else if has_judged {
            Verdict::pass_because(first_few(doubts, MOST_IN_REASON).join("; "))
        } else {
            Verdict::skip(Cause::Requirement, first_gap.unwrap_or("no check applies".to_owned()))
        }
    }

    fn inventory(&self, hosts: &[HostReadings]) -> Vec<InventoryItem> {
        let mut items = Vec::new();
        for HostReadings { host, parts, .. } in hosts {
            for part in parts.iter().filter(|part| part.exists()) {
                let Some(names) = self.inventory.get(&part.kind) else { continue };
                let describe = |name: &String| {
                    let value = part.readings.get(name).filter(|value| **value != "")?;
                    Some(format!("{name} {}", trials::in_words(&minijinja::value::Serde(value).into())))
                };
                items.push(InventoryItem {
                    host: host.clone(),
                    part: if part.name.is_empty() { Part::HOST } else { &part.name }.to_owned(),
                    description: names.iter().filter_map(describe).collect::<Vec<_>>().join(", "),
                });
            }
        }
        items
    }
}

fn needs_confirming(check: &Check) -> bool {
    !check.conclusive && check.severity != Gravity::Note
}

/// Brings a later launch's trials into a check's, and returns a note for each miss that it has cleared.
fn confirm(check: &Check, trials: &mut Vec<Trial>, later: Vec<Trial>) -> Vec<String> {
    let place = |trial: &Trial| (trial.host.clone(), trial.part.clone());
    if !needs_confirming(check) {
        for new in later.into_iter().filter(|trial| check.conclusive && trial.miss().is_some()) {
            if !trials.iter().any(|trial| trial.miss().is_some() && place(trial) == place(&new)) {
                trials.retain(|trial| place(trial) != place(&new));
                trials.push(new);
            }
        }
        return Vec::new();
    }
    let later: HashMap<_, Trial> = later.into_iter().map(|trial| (place(&trial), trial)).collect();
    let mut notes = Vec::new();
    for trial in trials {
        let again = later.get(&place(trial));
        let Standing::Missed(miss) = &mut trial.standing else { continue };
        match again {
            Some(again @ Trial { standing: Standing::Missed(_), .. }) => *trial = again.clone(),
            Some(again @ Trial { standing: Standing::Passed, .. }) => {
                notes.push(format!("{}: fine when tried again, after {}: {}", trial.host, trial.part, miss.message));
                *trial = again.clone();
            }
            _ => miss.is_unconfirmed = true,
        }
    }
    notes
}
