//! A run of `fabrun accept`, summed up by host: how many hosts have each verdict, what is wrong, and what is not known.

pub mod drain;
pub mod exports;

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};

use crate::format::case::CaseResult;
use crate::format::health::CheckResult;
use crate::format::run::RunReport;
use crate::model::coverage::{Gap, NotChecked};
use crate::model::finding::{Code, Finding, Severity, Subject};
use crate::model::host_ranges::fold;
use crate::model::verdict::{Cause, HostVerdict, Outcome};
use crate::model::{counted, first_few};
use crate::stored::verdicts;

/// How many unchecked items one line names. The report files have all.
const MAX_NAMED_CHECKS: usize = 4;
/// Host lists up to this width are aligned. A longer one must not push the other lines' reasons aside.
const MAX_ALIGNED_WIDTH: usize = 24;
const WORST_FIRST: [(HostVerdict, &str); 4] = [
    (HostVerdict::Bad, "BAD"),
    (HostVerdict::Unreachable, "UNREACHABLE"),
    (HostVerdict::Suspect, "suspect"),
    (HostVerdict::Untested, "untested"),
];

pub struct SummaryLine {
    pub label: &'static str,
    pub text: String,
    pub is_bad: bool,
}

impl SummaryLine {
    fn new(label: &'static str, text: String) -> Self {
        Self { label, text, is_bad: false }
    }

    fn bad(label: &'static str, text: String) -> Self {
        Self { label, text, is_bad: true }
    }
}

/// "8 hosts at the level quick: 5 good, 2 bad, 1 unreachable".
pub fn first_line(report: &RunReport) -> String {
    let count = |verdict| report.hosts_with(verdict).count();
    let mut counts = vec![format!("{} good", count(HostVerdict::Good))];
    for (verdict, _) in WORST_FIRST.into_iter().filter(|&(verdict, _)| count(verdict) > 0) {
        counts.push(format!("{} {}", count(verdict), verdict.name()));
    }
    let level = report.accept_level().unwrap_or_default();
    format!("{} at the level {level}: {}", counted(report.hosts.len(), "host"), counts.join(", "))
}

pub fn lines(report: &RunReport) -> Vec<SummaryLine> {
    // The readings before and after the load can give the same finding.
    let mut shared = IndexMap::new();
    for finding in report.findings() {
        shared.extend(shared_fault(finding).map(|line| (finding.with_remedy(), line)));
    }
    let mut lines = host_lines(report, &shared);
    lines.extend(shared.into_values());
    for case in report.bad_cases().filter(|case| case.cause != Some(Cause::Unreachable)) {
        let is_explained = case.findings.iter().any(|finding| finding.subject != Subject::Rank);
        // An error is among the reasons of the hosts that it has left untested.
        if !is_explained && case.outcome() != Outcome::Error {
            lines.push(SummaryLine::bad("FAILED", format!("{}: {}", case.id, case.reason)));
        }
    }
    lines.extend(report.errors.iter().map(|error| SummaryLine::bad("ERROR", error.clone())));
    let notes: IndexSet<&String> = report.cases.iter().flat_map(|case| &case.warnings).collect();
    lines.extend(notes.into_iter().map(|note| SummaryLine::new("note", note.clone())));
    lines.extend(gap_lines(report));
    lines.extend(checks_line(report));
    lines
}

/// The ids of the checks behind the faults, by which a user finds their limits or leaves them out.
fn checks_line(report: &RunReport) -> Option<SummaryLine> {
    // The readings after the load repeat the earlier checks, and the earlier id stands for both. A site's check may have the
    // name of a built-in one, so the name alone does not tell.
    let mut ids = IndexMap::new();
    for case in &report.cases {
        for finding in &case.findings {
            if let Some((check, id)) = check_of(case, finding).zip(check_id(case, finding)) {
                ids.entry((&check.name, &check.what)).or_insert(id);
            }
        }
    }
    (!ids.is_empty()).then(|| SummaryLine::new("found by", first_few(ids.values(), MAX_NAMED_CHECKS).join(", ")))
}

/// The health check that gave a finding, if one did.
fn check_of<'a>(case: &'a CaseResult, finding: &Finding) -> Option<&'a CheckResult> {
    let name = finding.check.as_ref()?;
    case.health.as_ref()?.checks.iter().find(|check| check.name == *name)
}

/// The id of the health check that gave a finding, if one did.
pub fn check_id(case: &CaseResult, finding: &Finding) -> Option<String> {
    check_of(case, finding).map(|check| format!("{}::{}", case.id, check.name))
}

/// "good: node[1,4,6,8]".
pub fn last_line(report: &RunReport) -> String {
    let good = fold(report.hosts_with(HostVerdict::Good).map(|host| &host.name));
    format!("good: {}", if good.is_empty() { "none" } else { &good })
}

/// The one line of `accept --node`, such as "n3: bad: mlx5_1/1: it is DOWN".
pub fn node_line(report: &RunReport) -> String {
    let Some(host) = report.hosts.first() else { return String::new() };
    let details = first_few(host.reasons.iter().chain(&report.errors), MAX_NAMED_CHECKS).join("; ");
    format!("{}: {}: {details}", host.name, host.verdict.name()).trim_end_matches(": ").replace('\n', " ")
}

/// Hosts that have the same reason share a line. A reason that is among the `shared` faults is not printed twice.
fn host_lines(report: &RunReport, shared: &IndexMap<String, SummaryLine>) -> Vec<SummaryLine> {
    let mut warnings = HashSet::new();
    warnings.extend(report.findings().filter(|finding| finding.severity == Severity::Warn).map(Finding::with_remedy));
    for failure in report.findings().filter(|finding| finding.severity == Severity::Fail) {
        warnings.remove(&failure.with_remedy());
    }
    let mut rows = Vec::new();
    for (verdict, label) in WORST_FIRST {
        let mut by_reason = IndexMap::<&str, Vec<&String>>::new();
        for host in report.hosts_with(verdict) {
            let mut reasons: Vec<&str> =
                host.reasons.iter().map(String::as_str).filter(|&reason| !shared.contains_key(reason)).collect();
            if host.reasons.is_empty() {
                reasons.push("no check has passed on it");
            } else if reasons.is_empty() {
                reasons.push("for a fault that is not one host's alone (below)");
            }
            for reason in reasons {
                by_reason.entry(reason).or_default().push(&host.name);
            }
        }
        for (reason, hosts) in by_reason {
            // A bad host's warning must not be taken for the cause of its verdict.
            let is_aside = verdict == HostVerdict::Bad && warnings.contains(reason);
            let (verdict, label) = if is_aside { (HostVerdict::Suspect, "warning") } else { (verdict, label) };
            rows.push((verdict, label, fold(hosts), reason));
        }
    }
    let width =
        rows.iter().map(|(_, _, hosts, _)| hosts.len()).filter(|&width| width <= MAX_ALIGNED_WIDTH).max().unwrap_or(0);
    let line = |(verdict, label, hosts, reason)| SummaryLine {
        label,
        text: format!("{hosts:<width$}  {reason}"),
        is_bad: verdict >= HostVerdict::Unreachable,
    };
    rows.into_iter().map(line).collect()
}

/// The line for a finding about a link, a cut or the fleet. `None` for a finding about one host.
fn shared_fault(finding: &Finding) -> Option<SummaryLine> {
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
    let mut text = finding.with_remedy();
    if finding.subject == Subject::Link {
        text = format!("{}: {text}", finding.hosts.join("-"));
    }
    Some(SummaryLine { label, text, is_bad })
}

/// What could not be checked has a line for each reason. All that was not there to be checked shares one.
fn gap_lines(report: &RunReport) -> Vec<SummaryLine> {
    let untested: HashSet<&String> = report.hosts_with(HostVerdict::Untested).map(|host| &host.name).collect();
    let mut entries = verdicts::not_checked(report);
    for entry in entries.iter_mut().filter(|entry| !entry.gap.is_excused()) {
        // An untested host's own line already gives the reason.
        entry.hosts.retain(|host| !untested.contains(host));
    }
    let (by_design, others): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.gap.is_by_design());

    let mut lines = Vec::new();
    for ((hosts, gap, why), checks) in group(others, report) {
        let text = format!("{} on {hosts}: {why}", first_few(checks, MAX_NAMED_CHECKS).join(", "));
        lines.push(if gap.is_excused() {
            SummaryLine::new("not checked", text)
        } else {
            SummaryLine::bad("NOT CHECKED", text)
        });
    }
    lines.sort_by_key(|line| !line.is_bad);

    let mut absent = IndexMap::<String, IndexSet<&String>>::new();
    for entry in &by_design {
        // The reports have what follows, such as how to install a program.
        let why = entry.why.split(": ").next().unwrap_or_default();
        // One word, such as the name of an exit code, says nothing without its test.
        let why = if why.contains(' ') { why.to_owned() } else { format!("{why} from {}", entry.what) };
        absent.entry(why).or_default().extend(&entry.hosts);
    }
    let reached = verdicts::reached(report).len();
    let describe = |(why, hosts): (String, IndexSet<&String>)| {
        if hosts.len() >= reached { why } else { format!("{why} ({})", fold(hosts)) }
    };
    if !absent.is_empty() {
        lines.push(SummaryLine::new("absent", absent.into_iter().map(describe).collect::<Vec<_>>().join("; ")));
    }
    lines
}

/// Groups the unchecked items by their hosts, in words, and by the reason.
pub fn group(entries: Vec<NotChecked>, report: &RunReport) -> IndexMap<(String, Gap, String), IndexSet<String>> {
    let reached = verdicts::reached(report).len();
    let mut groups = IndexMap::<_, IndexSet<String>>::new();
    for NotChecked { what, why, gap, hosts, .. } in entries {
        if !hosts.is_empty() {
            groups.entry((name_hosts(&hosts, reached), gap, why)).or_default().insert(what);
        }
    }
    groups
}

/// "all hosts" where these are all of several that were `reached`, and otherwise their names.
pub fn name_hosts(hosts: &[String], reached: usize) -> String {
    if hosts.len() > 1 && hosts.len() >= reached { "all hosts".to_owned() } else { fold(hosts) }
}
