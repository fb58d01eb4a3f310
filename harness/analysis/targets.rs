//! The verdict on a case that has run on each host or device, or has compared their facts.

use indexmap::IndexMap;

use crate::format::case::CaseResult;
use crate::format::measurements::{SameFact, TargetResult};
use crate::model::finding::{Code, Finding, Severity, Subject};
use crate::model::first_few;
use crate::model::host_ranges::{by_value, describe_values, fold};
use crate::model::verdict::{Cause, Outcome, Verdict};

/// A reason has so many different troubles.
const MOST_IN_REASON: usize = 4;

/// Enters each host's value of a fact, or why it has none, and names the minority. Without a majority no host is blamed.
pub fn compare_fact(name: &str, values: &[(&str, Result<String, String>)], result: &mut CaseResult) {
    let value_of = |own: &Result<String, String>| own.clone().unwrap_or_else(|_| "unknown".to_owned());
    let hosts = by_value(values.iter().map(|(host, own)| (*host, value_of(own))));
    let description = format!("{name}: {}", describe_values(&hosts));
    let known = values.iter().filter(|(_, own)| own.is_ok()).count();
    let usual =
        hosts.iter().find(|(value, own)| own.len() * 2 > known && values.iter().any(|it| it.1.as_ref() == Ok(*value)));
    for (host, own) in values {
        let (code, message) = match (own, usual) {
            (Err(why), _) if known > 0 => (Code::Failed, why.clone()),
            (Ok(value), Some((usual, _))) if value != usual => {
                (Code::Differs, format!("{name} is {value}; the others have {usual}"))
            }
            _ => continue,
        };
        result.findings.push(Finding::new(Subject::Host, vec![(*host).to_owned()], code, message));
    }
    match values.first() {
        Some((_, Err(why))) if known == 0 => result.findings.push(Finding::of_fleet(Code::Failed, why)),
        _ if usual.is_none() => result.findings.push(Finding::of_fleet(Code::Differs, &description)),
        _ => {}
    }
    let agreeing_hosts = usual.iter().flat_map(|(_, hosts)| hosts.iter().map(|&host| host.to_owned())).collect();
    let is_same = hosts.len() == 1 && known == values.len();
    result.same.push(SameFact { name: name.to_owned(), is_same, agreeing_hosts, description });
}

/// Gives each target the objections of the gates to its metrics.
pub fn add_gates(result: &mut CaseResult) {
    let mut objections = IndexMap::new();
    for metric in &result.metrics {
        if let (Some(host), Some(outcome), Some(reason)) = (&metric.source.host, metric.outcome, &metric.objection) {
            let gravest = objections.entry((host, metric.source.device)).or_insert((outcome, reason));
            *gravest = (outcome, reason).min(*gravest);
        }
    }
    let mut by_host: IndexMap<&String, (Outcome, &String)> = IndexMap::new();
    for (&(host, _), &objection) in &objections {
        let gravest = by_host.entry(host).or_insert(objection);
        *gravest = objection.min(*gravest);
    }
    for target in result.targets.iter_mut().filter(|target| target.outcome == Outcome::Passed) {
        let own = if target.device.is_some() {
            objections.get(&(&target.host, target.device))
        } else {
            by_host.get(&target.host)
        };
        if let Some(&(outcome, reason)) = own {
            target.outcome = outcome;
            target.cause = Some(if outcome == Outcome::Failed { Cause::Limit } else { Cause::Noise });
            target.reason = reason.clone();
        }
    }
}

/// "node[1-2]", or "node[1-2] device 0, node3 device 1".
pub fn name_targets(targets: &[&TargetResult]) -> String {
    let by_device = by_value(targets.iter().map(|target| (target.host.as_str(), target.device)));
    let mut by_hosts = IndexMap::<String, Vec<String>>::new();
    for (device, hosts) in by_device {
        by_hosts.entry(fold(hosts)).or_default().extend(device.map(|device| device.to_string()));
    }
    let name = |(hosts, devices): (String, Vec<String>)| {
        if devices.is_empty() { hosts } else { format!("{hosts} device {}", devices.join(",")) }
    };
    by_hosts.into_iter().map(name).collect::<Vec<_>>().join(", ")
}

/// The targets that ended alike, by what `words` says of them.
pub fn alike<'a>(
    targets: impl Iterator<Item = &'a TargetResult>,
    words: impl Fn(&TargetResult) -> String,
) -> IndexMap<String, Vec<&'a TargetResult>> {
    let mut groups = IndexMap::<String, Vec<&TargetResult>>::new();
    for target in targets {
        groups.entry(words(target)).or_default().push(target);
    }
    groups
}

fn describe<'a>(targets: impl Iterator<Item = &'a TargetResult>) -> Vec<String> {
    let groups = alike(targets, |target| target.reason.clone());
    first_few(groups.iter().map(|(why, own)| format!("on {}: {why}", name_targets(own))), MOST_IN_REASON)
}

/// Enters the findings of the targets that failed. What fails everywhere is the test's fault, or the fleet's, and no host's.
pub fn add_findings(result: &mut CaseResult) {
    let has_run = |target: &&TargetResult| target.outcome != Outcome::Skipped;
    let fails_everywhere = result.targets.iter().filter(has_run).all(|target| target.outcome.is_bad());
    for target in result.targets.iter().filter(|target| target.outcome.is_bad()) {
        let is_named =
            |it: &Finding| it.code == Code::Slow && it.hosts == [target.host.clone()] && it.device == target.device;
        let code = match target.cause {
            Some(Cause::ConnectionLost | Cause::Unreachable) => Code::Unreachable,
            Some(Cause::Limit) if result.findings.iter().any(is_named) => continue,
            Some(Cause::Limit) => Code::Limit,
            _ => Code::Failed,
        };
        if fails_everywhere && code != Code::Unreachable {
            result.findings.push(Finding::of_fleet(code, format!("it fails everywhere: {}", target.reason)));
            return;
        }
        let subject =
            if target.device.is_some() && code != Code::Unreachable { Subject::Device } else { Subject::Host };
        result.findings.push(Finding {
            device: target.device,
            ..Finding::new(subject, vec![target.host.clone()], code, &target.reason)
        });
    }
}

/// From its targets, its facts, and the hosts that it had to do without.
pub fn verdict(result: &CaseResult) -> Verdict {
    let earlier: Vec<&Finding> = result.findings.iter().filter(|it| it.severity == Severity::Fail).collect();
    let absent = fold(earlier.iter().filter(|it| it.code == Code::Unreachable).flat_map(|it| &it.hosts));
    let differing = result.same.iter().filter(|fact| !fact.is_same);
    let mut parts: Vec<String> = differing.map(|fact| fact.description.clone()).collect();
    let of_facts = (!parts.is_empty()).then_some(Cause::Assertion);
    let with = |outcome: Outcome| result.targets.iter().filter(move |target| target.outcome == outcome);
    parts.extend(describe(with(Outcome::Failed).chain(with(Outcome::Error))));
    parts.extend((!absent.is_empty()).then(|| format!("unreachable: {absent}")));

    let first = |outcome| with(outcome).next().map(|target| target.cause);
    let is_passed_anywhere = first(Outcome::Passed).is_some();
    let (outcome, cause) = match (first(Outcome::Failed).or(of_facts.map(Some)), first(Outcome::Error)) {
        (Some(cause), _) => (Outcome::Failed, cause),
        (None, Some(cause)) => (if is_passed_anywhere { Outcome::Failed } else { Outcome::Error }, cause),
        (None, None) if !absent.is_empty() => (Outcome::Failed, Some(Cause::Unreachable)),
        (None, None) => match (first(Outcome::Inconclusive), first(Outcome::Skipped)) {
            (Some(cause), _) => (Outcome::Inconclusive, cause),
            (None, Some(cause)) if !is_passed_anywhere => (Outcome::Skipped, cause),
            _ => (Outcome::Passed, None),
        },
    };
    if outcome == Outcome::Skipped {
        parts.push(with(outcome).map(|target| target.reason.as_str()).next().unwrap_or_default().to_owned());
    } else if !outcome.is_bad() {
        parts.extend(describe(with(Outcome::Inconclusive)));
        parts.extend(describe(with(Outcome::Skipped)).into_iter().map(|part| format!("skipped {part}")));
    }
    Verdict { outcome, cause, reason: parts.join("; ") }
}
