//! What a run's cases say about each host.

use std::collections::HashMap;

use crate::format::case::CaseResult;
use crate::format::host::{HostRecord, HostVerdict};
use crate::model::finding::{Code, Finding, Severity, Subject};

/// Adds the cases' evidence to the hosts' verdicts.
pub fn judge(hosts: &mut [HostRecord], cases: &[CaseResult]) {
    let mut by_name: HashMap<String, &mut HostRecord> = hosts.iter_mut().map(|it| (it.name.clone(), it)).collect();
    for case in cases {
        for name in cleared_hosts(case) {
            if let Some(host) = by_name.get_mut(name) {
                host.judge(HostVerdict::Good, None);
            }
        }
        for finding in &case.findings {
            let Some(verdict) = verdict_for(finding) else { continue };
            for name in &finding.hosts {
                if let Some(host) = by_name.get_mut(name) {
                    host.judge(verdict, Some(format!("{}: {}", case.id, finding.message)));
                }
            }
        }
    }
}

/// The hosts of a case that passed, or those that it measured where it has found the fault elsewhere.
fn cleared_hosts(case: &CaseResult) -> Vec<&String> {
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
