//! An acceptance as the terminal shows it: what is wrong, what is not known, and which hosts are good.

use indexmap::{IndexMap, IndexSet};

use super::verdicts::{case_not_checked, reached, with_remedy};
use crate::format::health::NotChecked;
use crate::format::host::HostVerdict;
use crate::format::run::RunReport;
use crate::model::finding::{Code, Finding, Severity, Subject};
use crate::model::first_few;
use crate::model::host_ranges::fold;
use crate::model::verdict::Cause;

/// Of the checks that one reason has kept from being made. The reports have all.
const MOST_NAMED: usize = 4;
/// A longer list of hosts does not push the other lines' reasons aside.
const MOST_ALIGNED: usize = 24;

pub struct Line {
    pub label: &'static str,
    pub text: String,
    pub is_bad: bool,
}

impl Line {
    fn new(label: &'static str, text: String) -> Self {
        Self { label, text, is_bad: false }
    }
}

pub fn lines(report: &RunReport) -> Vec<Line> {
    let mut lines = host_lines(report);
    let findings = report.cases.iter().flat_map(|case| &case.findings);
    lines.extend(findings.filter_map(shared_fault));
    for case in report.cases.iter().filter(|case| case.is_bad() && case.cause != Some(Cause::Unreachable)) {
        if case.findings.iter().all(|finding| finding.severity != Severity::Fail || finding.subject == Subject::Rank) {
            lines.push(Line { is_bad: true, ..Line::new("FAILED", format!("{}: {}", case.id, case.reason)) });
        }
    }
    lines.extend(report.errors.iter().map(|error| Line { is_bad: true, ..Line::new("ERROR", error.clone()) }));
    let notes: IndexSet<&String> = report.cases.iter().flat_map(|case| &case.warnings).collect();
    lines.extend(notes.into_iter().map(|note| Line::new("note", note.clone())));
    for ((hosts, why), whats) in not_checked(report) {
        lines.push(Line::new("not checked", format!("{} on {hosts}: {why}", first_few(whats, MOST_NAMED).join(", "))));
    }
    lines
}

/// "good: node[1,4,6,8]".
pub fn last_line(report: &RunReport) -> String {
    let good = fold(report.hosts.iter().filter(|host| host.verdict == HostVerdict::Good).map(|host| &host.name));
    format!("good: {}", if good.is_empty() { "none" } else { &good })
}

/// Hosts that have the same reason share a line.
fn host_lines(report: &RunReport) -> Vec<Line> {
    let labels = [
        (HostVerdict::Bad, "BAD"),
        (HostVerdict::Unreachable, "UNREACHABLE"),
        (HostVerdict::Suspect, "suspect"),
        (HostVerdict::Untested, "untested"),
    ];
    let mut rows = Vec::new();
    for (verdict, label) in labels {
        let mut by_reason = IndexMap::<&str, Vec<&String>>::new();
        for host in report.hosts.iter().filter(|host| host.verdict == verdict) {
            let none = host.reasons.is_empty().then_some("no test has given a verdict on it");
            for reason in host.reasons.iter().map(String::as_str).chain(none) {
                by_reason.entry(reason).or_default().push(&host.name);
            }
        }
        rows.extend(by_reason.into_iter().map(|(reason, hosts)| (verdict, label, fold(hosts), reason)));
    }
    let width = rows.iter().map(|(_, _, hosts, _)| hosts.len()).filter(|&it| it <= MOST_ALIGNED).max().unwrap_or(0);
    let line = |(verdict, label, hosts, reason)| Line {
        label,
        text: format!("{hosts:<width$}  {reason}"),
        is_bad: verdict >= HostVerdict::Unreachable,
    };
    rows.into_iter().map(line).collect()
}

/// For a finding that is no one host's.
fn shared_fault(finding: &Finding) -> Option<Line> {
    let has_failed = finding.code == Code::Failed;
    let is_bad = finding.severity == Severity::Fail;
    let label = match finding.subject {
        Subject::Host | Subject::Device | Subject::Rank => return None,
        Subject::Link if has_failed => "failed link",
        Subject::Link => "slow link",
        Subject::Cut if has_failed => "failed cut",
        Subject::Cut => "slow cut",
        Subject::Fleet if is_bad => "FLEET",
        Subject::Fleet => "fleet",
    };
    let mut text = with_remedy(finding);
    if finding.subject == Subject::Link {
        text = format!("{}: {text}", finding.hosts.join("-"));
    }
    Some(Line { label, text, is_bad })
}

/// What was not checked, by its hosts in words and by the reason.
pub fn not_checked(report: &RunReport) -> IndexMap<(String, String), IndexSet<String>> {
    let reached = reached(report);
    let mut groups = IndexMap::<_, IndexSet<String>>::new();
    for case in &report.cases {
        let of_checks = case.health.iter().flat_map(|health| health.not_checked.iter().cloned());
        for NotChecked { what, why, hosts } in of_checks.chain(case_not_checked(case, report)) {
            let hosts = match hosts.len() {
                0 => continue,
                count if count > 1 && count >= reached.len() => "all hosts".to_owned(),
                _ => fold(&hosts),
            };
            groups.entry((hosts, why)).or_default().insert(what);
        }
    }
    groups
}
