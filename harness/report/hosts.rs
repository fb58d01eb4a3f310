//! What a run's cases say about each host.

use std::collections::{BTreeSet, HashMap};

use crate::format::case::CaseResult;
use crate::format::host::{HostRecord, HostVerdict};
use crate::model::finding::{Code, Finding, Severity, Subject};
use crate::model::verdict::Outcome;

/// Adds the cases' evidence to the hosts' verdicts.
pub fn judge(hosts: &mut [HostRecord], cases: &[CaseResult]) {
    judge_with(hosts, cases, |case, finding| format!("{}: {}", case.id, finding.message_with_part()));
}

/// `reason` words a finding for its host.
pub fn judge_with(hosts: &mut [HostRecord], cases: &[CaseResult], reason: fn(&CaseResult, &Finding) -> String) {
    let mut by_name: HashMap<String, &mut HostRecord> = hosts.iter_mut().map(|it| (it.name.clone(), it)).collect();
    for case in cases {
        for name in cleared_hosts(case) {
            if let Some(host) = by_name.get_mut(name) {
                host.judge(HostVerdict::Good, None);
            }
        }
        let health = case.health.as_deref();
        for gap in health.iter().flat_map(|health| &health.not_checked) {
            let item = format!("{}: {}", gap.what, gap.why);
            for name in &gap.hosts {
                if let Some(host) = by_name.get_mut(name).filter(|host| !host.not_checked.contains(&item)) {
                    host.not_checked.push(item.clone());
                }
            }
        }
        for item in health.iter().flat_map(|health| &health.inventory) {
            if let Some(host) = by_name.get_mut(&item.host) {
                host.facts.insert(item.part.clone(), item.description.clone().into());
            }
        }
        for finding in &case.findings {
            let Some(verdict) = verdict_for(finding) else { continue };
            for name in &finding.hosts {
                if let Some(host) = by_name.get_mut(name) {
                    host.judge(verdict, Some(reason(case, finding)));
                }
            }
        }
    }
}

/// The hosts of a case that passed, or those that it measured where it has found the fault elsewhere.
fn cleared_hosts(case: &CaseResult) -> Vec<&String> {
    if let Some(health) = &case.health {
        return health.checks.iter().flat_map(|check| &check.hosts).collect();
    }
    if !case.targets.is_empty() {
        return case.targets.iter().filter(|target| target.outcome.is_ok()).map(|target| &target.host).collect();
    }
    // Only a fast pair speaks for its hosts.
    if let Some(sweep) = case.sweep.as_ref().filter(|sweep| sweep.paths.iter().any(|path| path.from != path.to))
        && !case.outcome().is_ok()
    {
        let is_decided = case.findings.iter().all(|finding| finding.subject != Subject::Fleet);
        return sweep
            .groups
            .iter()
            .flatten()
            .filter(|_| is_decided)
            .filter_map(|&host| sweep.hosts.get(host))
            .collect();
    }
    if !case.same.is_empty() {
        let agreeing = case.same.iter().map(|fact| BTreeSet::from_iter(&fact.agreeing_hosts));
        return Vec::from_iter(agreeing.reduce(|all, own| &all & &own).unwrap_or_default());
    }
    let mut hosts = Vec::new();
    let has_culprit = case.findings.iter().any(|it| it.severity == Severity::Fail && it.subject != Subject::Fleet);
    if case.outcome().is_ok() {
        hosts.extend(case.processes.iter().map(|process| &process.host));
    }
    if case.outcome().is_ok() || has_culprit {
        hosts.extend(case.metrics.iter().flat_map(|metric| [&metric.source.host, &metric.source.peer]).flatten());
    }
    hosts
}

/// Says so if several cases have failed, all with one host, and some have passed without it.
pub fn common_to_failures(cases: &[CaseResult]) -> Option<String> {
    fn hosts_of(case: &CaseResult) -> BTreeSet<&String> {
        let blamed: BTreeSet<&String> =
            case.findings.iter().filter(|it| it.severity == Severity::Fail).flat_map(|it| &it.hosts).collect();
        if blamed.is_empty() { case.processes.iter().map(|process| &process.host).collect() } else { blamed }
    }
    let failures: Vec<&CaseResult> =
        cases.iter().filter(|case| matches!(case.outcome(), Outcome::Failed | Outcome::Error)).collect();
    let common = failures.iter().map(|case| hosts_of(case)).reduce(|common, own| &common & &own)?;
    let [host] = Vec::from_iter(common)[..] else { return None };
    let passed_without = cases
        .iter()
        .filter(|case| case.outcome().is_ok() && !case.processes.is_empty() && !hosts_of(case).contains(host));
    (failures.len() > 1 && passed_without.count() > 0)
        .then(|| format!("all {} failures involve {host}", failures.len()))
}

fn verdict_for(finding: &Finding) -> Option<HostVerdict> {
    match (finding.subject, finding.severity) {
        // The host's record knows whether it has come back since.
        _ if finding.code == Code::Unreachable => None,
        // A program's own fault ends some rank first, whatever its host.
        (Subject::Rank, _) if finding.code == Code::Failed => None,
        (Subject::Host | Subject::Device, Severity::Fail) => Some(HostVerdict::Bad),
        // A rank can be slow for its share of the work as well as for its host.
        (Subject::Host | Subject::Device | Subject::Rank, _) => Some(HostVerdict::Suspect),
        (Subject::Link | Subject::Cut | Subject::Fleet, _) => None,
    }
}

/// Adds another run's hosts. Of a host that both have, the graver verdict stays.
pub fn merge(hosts: &mut Vec<HostRecord>, others: Vec<HostRecord>) {
    for other in others {
        let Some(position) = hosts.iter().position(|host| is_same_host(host, &other)) else {
            hosts.push(other);
            continue;
        };
        let host = &mut hosts[position];
        host.judge(other.verdict, None);
        for reason in other.reasons {
            host.judge(other.verdict, Some(reason));
        }
        if host.facts.is_empty() {
            host.not_checked = other.not_checked;
        } else if !other.facts.is_empty() {
            host.not_checked.retain(|item| other.not_checked.contains(item));
        }
        host.facts.extend(other.facts);
    }
}

/// Each shard's `localhost` may be another machine.
fn is_same_host(one: &HostRecord, other: &HostRecord) -> bool {
    if one.name != other.name {
        return false;
    }
    match (one.facts.get("hostname"), other.facts.get("hostname")) {
        (Some(one), Some(other)) => one == other,
        _ => true,
    }
}
