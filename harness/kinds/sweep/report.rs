//! From what a sweep has measured to its findings and its verdict.

use super::rounds::Rounds;
use crate::analysis::sweep::{Attribution, Hosts};
use crate::format::case::CaseResult;
use crate::format::measurements::{Suspect, SweepReport};
use crate::model::finding::{Code, Finding, Subject};
use crate::model::verdict::{Cause, Outcome, Verdict};

pub fn conclude(found: &Attribution, rounds: &Rounds, result: &mut CaseResult) -> Verdict {
    let joined = |set: &Hosts| rounds.names(set).join("-");
    let mut undecided = Vec::new();
    for (set, why) in &found.undecided {
        let message = format!("{} is slow, and {why}", joined(set));
        result.findings.push(Finding::new(Subject::Link, rounds.names(set), Code::Slow, &message).into_warning());
        undecided.push(message);
    }
    if let Some(set) = &found.outrunner {
        let message = format!("most are much slower than {}", joined(set));
        result.findings.push(Finding::new(Subject::Fleet, Vec::new(), Code::Slow, &message).into_warning());
        undecided.push(message);
    }
    let mut reasons = Vec::new();
    for set in &found.culprits {
        result.findings.push(finding(found, rounds, set));
        reasons.push(format!("{} {}", if set.len() == 1 { "host" } else { "link" }, joined(set)));
    }
    reasons.extend(undecided.iter().map(|why| format!("undecided: {why}")));
    result.suspects = Some(found.culprits.iter().map(|set| Suspect { hosts: rounds.names(set) }).collect());
    result.sweep = Some(SweepReport {
        hosts: rounds.names(&(0..rounds.host_count()).collect::<Vec<_>>()),
        size_bytes: rounds.size_bytes.unwrap_or(0),
        matrix: matrix(found, rounds.host_count()),
        undecided,
    });

    if let Some((set, trouble)) = rounds.first_trouble() {
        if trouble.outcome == Outcome::Skipped && rounds.size_bytes.is_none() {
            return trouble.clone();
        }
        reasons.push(format!("on {}: {}", joined(set), trouble.reason));
        return Verdict { outcome: Outcome::Failed, cause: trouble.cause, reason: reasons.join("; ") };
    }
    if found.outrunner.is_some() {
        Verdict::inconclusive(Cause::Slow, reasons.join("; "))
    } else if !reasons.is_empty() {
        Verdict::fail(Cause::Slow, reasons.join("; "))
    } else if found.times.len() < 2 {
        Verdict::inconclusive(Cause::Noise, "undecided: a single measurement has nothing to be compared with")
    } else {
        Verdict::pass()
    }
}

fn finding(found: &Attribution, rounds: &Rounds, culprit: &Hosts) -> Finding {
    let subject = if culprit.len() == 1 { Subject::Host } else { Subject::Link };
    let time = found.typical_time_of(culprit);
    if time.is_finite() {
        let size = rounds.size_bytes.unwrap_or(0);
        let message =
            format!("gives {} for {size} B; a good one gives {}", rounds.show(time), rounds.show(found.good_time));
        Finding::new(subject, rounds.names(culprit), Code::Slow, message)
    } else {
        let trouble = rounds.troubles.iter().find(|(set, _)| culprit.iter().all(|host| set.contains(host)));
        let why = trouble.map(|(_, verdict)| format!(": {}", verdict.reason)).unwrap_or_default();
        Finding::new(subject, rounds.names(culprit), Code::Failed, format!("it gives no usable measurement{why}"))
    }
}

fn matrix(found: &Attribution, hosts: usize) -> Vec<Vec<Option<f64>>> {
    let mut matrix = vec![vec![None; hosts]; hosts];
    for (set, &time) in found.times.iter().filter(|(_, time)| time.is_finite()) {
        let first = set[0];
        let last = set[set.len() - 1];
        matrix[first][last] = Some(time);
        matrix[last][first] = Some(time);
    }
    matrix
}
