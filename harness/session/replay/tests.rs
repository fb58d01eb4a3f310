//! The built-in checks, on the stored readings of healthy machines and of each fault that applies to them.

mod gallery;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use clap::{Args, FromArgMatches};
use rstest::rstest;

use super::*;
use crate::format::health::{HealthReport, LaunchReadings, Readings, TargetReadings};
use crate::format::host::HostRecord;
use crate::format::measurements::TargetResult;
use crate::model::part::Part;
use crate::model::verdict::Outcome;
use crate::verdict::reference::Reference;
use crate::yaml::Document;
use gallery::{MACHINES, SCENARIOS, Scenario, When};

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Before,
    Load,
    After,
}

/// The health tests of the level `quick`, in the order in which they run.
const TESTS: [(&str, &str, Stage); 6] = [
    ("accept::idle::readings", "fabrun readings", Stage::Before),
    ("accept::load::cpu", "fabrun load cpu", Stage::Load),
    ("accept::load::gpu", "fabrun load gpu", Stage::Load),
    ("accept::load::copies", "fabrun load copies", Stage::Load),
    ("accept::idle::readings_again", "fabrun readings", Stage::After),
    ("accept::rises::counters", "fabrun readings", Stage::After),
];
const SECONDS_PER_TEST: f64 = 10.0;

static JOBS: LazyLock<Vec<Job>> = LazyLock::new(|| {
    let matches = Options::augment_args(clap::Command::new("accept")).get_matches_from(["accept", "--embedded"]);
    let options = Options::from_arg_matches(&matches).unwrap().into_acceptance();
    PreparedRun::new(&options, &[], Arc::new(drop)).unwrap().jobs().unwrap()
});

#[derive(Clone, Copy)]
struct Host<'a> {
    machine: &'a str,
    scenario: Option<&'a Scenario>,
}

impl<'a> Host<'a> {
    fn healthy(machine: &'a str) -> Self {
        Self { machine, scenario: None }
    }

    fn parts(&self, command: &str, stage: Stage, launch: usize) -> Vec<Part> {
        let mut parts = MACHINES[self.machine].parts(command);
        for change in self.scenario.iter().flat_map(|scenario| scenario.changes()) {
            let is_due = match change.when {
                When::Always => true,
                When::Idle => stage != Stage::Load,
                When::Loaded => stage != Stage::Before,
                When::Once => launch == 0 && stage != Stage::After,
            };
            if is_due {
                change.apply(&mut parts);
            }
        }
        gallery::readings_of(command, parts)
    }

    fn readings(&self, name: &str, command: &str, stage: Stage, launch: usize, now: f64) -> TargetReadings {
        let mut parts = self.parts(command, stage, launch);
        // The gallery gives a host's clock as its distance from the runner's.
        if let Some(time) = parts.first_mut().and_then(|host| host.readings.get_mut("time")) {
            *time = (now + time.as_f64().unwrap()).into();
        }
        let target = TargetResult {
            host: name.to_owned(),
            device: None,
            outcome: if parts.is_empty() { Outcome::Skipped } else { Outcome::Passed },
            cause: None,
            reason: String::new(),
            last_line: String::new(),
        };
        TargetReadings { target, parts: serde_json::value::to_raw_value(&parts).unwrap() }
    }
}

/// Judges a fleet, in which the hosts of one machine are a class. Where a host has a scenario, only the tests that could
/// notice it are judged.
fn accept(fleet: &[Host]) -> RunReport {
    accept_with(fleet, None)
}

fn accept_with(fleet: &[Host], reference: Option<&Reference>) -> RunReport {
    let names: Vec<String> = (1..=fleet.len()).map(|number| format!("h{number}")).collect();
    let hosts = || names.iter().zip(fleet);
    let memberships: Vec<_> =
        hosts().map(|(name, host)| (name.clone(), Membership::Declared(host.machine.into()))).collect();
    let classes = Classes::new(memberships.clone()).with_reference(reference, &memberships);
    let changed = fleet.iter().find(|host| host.scenario.is_some());
    let mut stored = Vec::new();
    let mut ids = Vec::new();
    for (position, (id, command, stage)) in TESTS.into_iter().enumerate() {
        let differs =
            |host: &Host| host.parts(command, stage, 0) != Host::healthy(host.machine).parts(command, stage, 0);
        let repeats = |host: &Host| {
            id.ends_with("again") && host.parts(command, stage, 1) == host.parts(command, Stage::Before, 1)
        };
        let is_judged = changed.is_none_or(|host| differs(host) && !repeats(host));
        let launch = |number: usize| {
            let began = position as f64 * SECONDS_PER_TEST + number as f64;
            let targets = hosts().map(|(name, host)| host.readings(name, command, stage, number, began));
            LaunchReadings { began, ended: began + 0.5, targets: targets.collect() }
        };
        let launches = (0..if is_judged && changed.is_some() { 3 } else { 1 }).map(launch).collect();
        let readings = Some(Arc::new(Readings { command: command.to_owned(), launches }));
        let health = Some(HealthReport { readings, ..HealthReport::default() }.into());
        stored.push(CaseResult { health, ..CaseResult::new(id, Verdict::pass(), Evaluation::default()) });
        ids.extend(is_judged.then_some(id));
    }
    let replay = Replay { cases: &stored, classes: &classes, exclusions: &[] };
    let jobs = JOBS.iter().filter(|job| ids.contains(&job.case.id.as_str()));
    let mut report = RunReport {
        run: Some(RunHeader { accept_level: Some("quick".to_owned()), ..RunHeader::default() }),
        hosts: hosts()
            .map(|(name, host)| HostRecord { class: Some(host.machine.into()), ..HostRecord::named(name) })
            .collect(),
        cases: jobs.map(|job| judge_case(job, &replay).unwrap()).collect(),
        ..RunReport::default()
    };
    assert_eq!(report.cases.len(), ids.len());
    verdicts::judge(&mut report);
    report
}

fn verdicts_of(report: &RunReport) -> Vec<&'static str> {
    report.hosts.iter().map(|host| host.verdict.name()).collect()
}

fn findings_of(report: &RunReport) -> Vec<String> {
    report.cases.iter().flat_map(|case| &case.findings).map(ToString::to_string).collect()
}

/// The name of the part that a scenario concerns, if it changes what some program reads on the machine.
fn part_in(scenario: &Scenario, machine: &str) -> Option<String> {
    let in_program = |(_, command, _)| {
        let before = MACHINES[machine].parts(command);
        let mut parts = before.clone();
        let changed: Vec<String> = scenario.changes().map(|change| change.apply(&mut parts)).collect::<Option<_>>()?;
        let is_read = gallery::readings_of(command, parts) != gallery::readings_of(command, before);
        is_read.then(|| scenario.names.clone().unwrap_or_else(|| changed[0].clone()))
    };
    TESTS[..4].iter().copied().find_map(in_program)
}

/// The machines on which a scenario is tried, each with the part that it concerns there. CI takes all that it applies to.
/// Elsewhere a quarter is enough, and the scenario's number decides which, so that all machines get their turn.
fn machines_for(number: usize, scenario: &Scenario) -> Vec<(&'static str, String)> {
    let with_part = |machine: &'static String| Some((machine.as_str(), part_in(scenario, machine)?));
    let machines: Vec<_> = MACHINES.keys().filter_map(with_part).collect();
    if std::env::var_os("CI").is_some() {
        return machines;
    }
    let first = number % machines.len().min(4);
    machines.into_iter().skip(first).step_by(4).collect()
}

#[test]
fn a_healthy_machine_is_good_alone_among_its_like_and_in_a_mixed_fleet() {
    let all: Vec<Host> = MACHINES.keys().map(|name| Host::healthy(name)).collect();
    let mut fleets: Vec<Vec<Host>> = all.iter().flat_map(|&host| [vec![host], vec![host; 3]]).collect();
    fleets.push([all.clone(), all.into_iter().step_by(2).collect()].concat());
    for fleet in fleets {
        let report = accept(&fleet);
        let machine = fleet[0].machine;
        assert_eq!(verdicts_of(&report), vec!["good"; fleet.len()], "{machine}: {:#?}", report.hosts);
        assert_eq!(findings_of(&report), [""; 0], "{machine}");
        let gaps = report.hosts.iter().flat_map(|host| &host.not_checked);
        let forgotten: Vec<_> = gaps.filter(|gap| gap.contains("there is no reading")).collect();
        assert!(forgotten.is_empty(), "{machine}: {forgotten:#?}");
        assert!(!MACHINES[machine].source.is_empty());
    }
}

#[test]
fn every_scenario_applies_to_some_machine() {
    for (name, scenario) in SCENARIOS.iter() {
        assert!(MACHINES.keys().any(|machine| part_in(scenario, machine).is_some()), "{name}");
    }
}

/// The table is split in four, so that it runs on several cores.
#[rstest]
fn each_fault_is_named_with_its_part_and_a_remedy(#[values(0, 1, 2, 3)] quarter: usize) {
    let mut wrong = Vec::new();
    for (number, (name, scenario)) in SCENARIOS.iter().skip(quarter).step_by(4).enumerate() {
        for (machine, part) in machines_for(number, scenario) {
            let (healthy, changed) = (Host::healthy(machine), Host { machine, scenario: Some(scenario) });
            let report = accept(&[healthy, changed, healthy]);
            let mut findings = report.cases.iter().flat_map(|case| &case.findings);
            let is_named = findings.any(|finding| {
                finding.hosts == ["h2"]
                    && finding.part.as_ref().is_some_and(|named| named.contains(&part))
                    && finding.message.contains(&scenario.says)
                    && finding.evidence.is_some()
                    && finding.remedy.as_ref().is_some_and(|remedy| remedy.contains(&scenario.remedy))
            });
            if verdicts_of(&report) != ["good", &scenario.verdict, "good"] || (!is_named && scenario.verdict != "good")
            {
                wrong.push(format!(
                    "{name} on {machine}, {part}: {:?} {:?}",
                    verdicts_of(&report),
                    findings_of(&report)
                ));
            }
            if let Some(expected) = &scenario.alone {
                let report = accept(&[changed]);
                if verdicts_of(&report) != [expected] {
                    wrong.push(format!(
                        "{name} on {machine} alone: {:?} {:?}",
                        verdicts_of(&report),
                        findings_of(&report)
                    ));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// Each machine's reference, which is made of three healthy hosts and has gone through its file.
static REFERENCES: LazyLock<HashMap<&str, Reference>> = LazyLock::new(|| {
    let reference_of = |machine: &'static String| {
        let text = reference::render(&accept(&[Host::healthy(machine); 3])).unwrap();
        (machine.as_str(), reference::parse(&Document::new(machine, &text)).unwrap())
    };
    MACHINES.keys().map(reference_of).collect()
});

#[test]
fn a_healthy_machine_meets_its_reference() {
    for (machine, reference) in REFERENCES.iter() {
        let report = accept_with(&[Host::healthy(machine)], Some(reference));
        assert_eq!((verdicts_of(&report), findings_of(&report)), (vec!["good"], Vec::new()), "{machine}");
    }
}

#[rstest]
fn a_lone_host_with_a_reference_gets_the_verdict_that_it_gets_in_a_fleet(#[values(0, 1, 2, 3)] quarter: usize) {
    let mut wrong = Vec::new();
    for (number, (name, scenario)) in SCENARIOS.iter().skip(quarter).step_by(4).enumerate() {
        for (machine, _) in machines_for(number, scenario) {
            let report = accept_with(&[Host { machine, scenario: Some(scenario) }], Some(&REFERENCES[machine]));
            // A host that the reference names has been larger, so it is not smaller by design.
            let expected = if name == "a smaller size of one product" { "bad" } else { &scenario.verdict };
            // A GPU's sums depend on fabrun's kernels, so a reference cannot keep them.
            if verdicts_of(&report) != [expected] && !name.ends_with("that like GPUs do not have") {
                wrong.push(format!("{name} on {machine}: {:?} {:?}", verdicts_of(&report), findings_of(&report)));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
