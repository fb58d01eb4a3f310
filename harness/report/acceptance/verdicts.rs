//! Which hosts an acceptance calls fit, and what it could not check.

use indexmap::IndexSet;

use crate::format::case::CaseResult;
use crate::format::health::NotChecked;
use crate::format::host::HostVerdict;
use crate::format::run::RunReport;
use crate::model::finding::{Code, Direction, Finding, Severity, Subject};
use crate::model::first_few;
use crate::model::part::Part;
use crate::model::verdict::{Cause, Outcome};
use crate::report::hosts;

/// Of the paths in a finding's evidence.
const MOST_PATHS: usize = 8;

pub fn judge(report: &mut RunReport) {
    for case in &mut report.cases {
        let mut findings = std::mem::take(&mut case.findings);
        findings.iter_mut().for_each(|finding| complete(finding, case));
        case.findings = findings;
    }
    hosts::judge_with(&mut report.hosts, &report.cases, |_, finding| with_remedy(finding));
    for case in &report.cases {
        let Some(reason) = unexplained_failure(case) else { continue };
        let involved = case.hosts();
        for host in report.hosts.iter_mut().filter(|host| involved.contains(&host.name)) {
            host.judge(HostVerdict::Suspect, Some(reason.clone()));
        }
    }
    let gaps: Vec<NotChecked> = report.cases.iter().filter_map(|case| case_not_checked(case, report)).collect();
    let is_unfinished = report.cases.iter().any(|case| case.outcome() == Outcome::NotRun);
    for host in &mut report.hosts {
        let own = gaps.iter().filter(|gap| gap.hosts.contains(&host.name));
        host.not_checked.extend(own.map(|gap| format!("{}: {}", gap.what, gap.why)));
        if is_unfinished && host.verdict == HostVerdict::Good {
            host.verdict = HostVerdict::Untested;
            host.reasons.push("the run did not finish".to_owned());
        }
    }
}

/// "cuda 3: wrong results on SM 41; replace the GPU".
pub fn with_remedy(finding: &Finding) -> String {
    match &finding.remedy {
        Some(remedy) => format!("{}; {remedy}", finding.message_with_part()),
        None => finding.message_with_part(),
    }
}

/// No host is to blame for such a failure, and none that took part in it is known to be fit.
fn unexplained_failure(case: &CaseResult) -> Option<String> {
    let faults = || case.findings.iter().filter(|finding| finding.severity == Severity::Fail);
    // Hosts that differ without a majority may each be fine.
    let fails_everywhere = faults().any(|fault| fault.subject == Subject::Fleet && fault.code != Code::Differs);
    let has_no_culprit = faults().all(|fault| fault.subject == Subject::Rank);
    (case.outcome().is_bad() && (fails_everywhere || has_no_culprit)).then(|| format!("{} did not pass", case.id))
}

/// Every finding gets its part, its evidence and a remedy. A health test's checks have their own.
fn complete(finding: &mut Finding, case: &CaseResult) {
    if finding.part.is_none() {
        finding.part = Some(match (&case.sweep, finding.device) {
            _ if finding.code == Code::Unreachable => Part::HOST.to_owned(),
            (Some(sweep), _) if case.marks.iter().any(|mark| mark == "probe") => {
                sweep.interface.clone().unwrap_or(Finding::NETWORK.to_owned())
            }
            (_, Some(device)) => format!("device {device} in {}", case.id),
            (_, None) => case.id.clone(),
        });
    }
    if finding.evidence.is_none() {
        finding.evidence = paths_of(finding, case).or_else(|| log_of(finding, case)).or(Some(finding.message.clone()));
    }
    let remedy = match (finding.subject, finding.code) {
        (_, Code::Unreachable) => "check its power, its network and the login",
        (_, Code::Undecided) => "run it again on idle hosts",
        (_, Code::Failed) if case.sweep.is_none() => "read its log",
        (Subject::Link, _) => "check the route between them",
        (Subject::Cut, _) => "check the uplinks between the groups",
        (Subject::Host, _) if case.sweep.is_some() => "check its NIC, cable and switch port",
        (Subject::Fleet, _) => "check what the hosts have in common",
        _ => "compare it with a good host",
    };
    finding.remedy.get_or_insert_with(|| remedy.to_owned());
}

/// A sweep's figures for the paths that the finding is about.
fn paths_of(finding: &Finding, case: &CaseResult) -> Option<String> {
    let sweep = case.sweep.as_ref()?;
    let metric = case.metrics.iter().find(|metric| Some(&metric.name) == sweep.metric.as_ref())?;
    let is_named = |host: &String| finding.hosts.contains(host);
    let mut paths = Vec::new();
    for path in &sweep.paths {
        let from = sweep.hosts.get(path.from)?;
        let to = sweep.hosts.get(path.to)?;
        let is_its = match (finding.subject, finding.direction) {
            (Subject::Link, _) => is_named(from) && is_named(to),
            (Subject::Cut, _) => is_named(from) != is_named(to),
            (_, Some(Direction::Send)) => is_named(from),
            (_, Some(Direction::Receive)) => is_named(to),
            (_, None) => is_named(from) || is_named(to),
        };
        if is_its {
            let values = path.values.iter().map(|value| value.map_or("failed".to_owned(), |value| metric.show(value)));
            paths.push(format!("{from} to {to}: {}", values.collect::<Vec<_>>().join(", ")));
        }
    }
    (!paths.is_empty()).then(|| first_few(paths, MOST_PATHS).join("; "))
}

fn log_of(finding: &Finding, case: &CaseResult) -> Option<String> {
    let process =
        case.processes.iter().find(|process| finding.hosts.is_empty() || finding.hosts.contains(&process.host))?;
    Some(format!("the log {}", process.log.as_ref()?.display()))
}

/// The hosts that have been reached.
pub fn reached(report: &RunReport) -> IndexSet<&String> {
    report.hosts.iter().filter(|host| !host.facts.is_empty()).map(|host| &host.name).collect()
}

/// For a case that has given no verdict on some hosts. A health test lists its own checks.
pub fn case_not_checked(case: &CaseResult, report: &RunReport) -> Option<NotChecked> {
    let gap = |why: &str, hosts: Vec<String>| NotChecked { what: case.id.clone(), why: why.to_owned(), hosts };
    let skipped: Vec<_> = case.targets.iter().filter(|target| target.outcome == Outcome::Skipped).collect();
    let all = || reached(report).into_iter().cloned().collect();
    match case.outcome() {
        _ if case.health.is_some() => None,
        Outcome::Skipped | Outcome::Inconclusive | Outcome::NotRun => Some(gap(&case.reason, all())),
        Outcome::Error if case.cause == Some(Cause::Unreachable) => Some(gap("too few hosts are up", all())),
        _ => Some(gap(&skipped.first()?.reason, skipped.iter().map(|target| target.host.clone()).collect())),
    }
}
