//! One case under `--for`: what is kept of its rounds.

use std::collections::HashSet;
use std::path::PathBuf;

use indexmap::IndexMap;

use crate::format::burn_in::{BurnIn, Failure, HostBurnIn, WorstFigure};
use crate::format::case::CaseResult;
use crate::model::finding::{Finding, Severity};
use crate::model::verdict::{Cause, Outcome};

/// Of a case's failed rounds, so many keep their logs and are announced. As many of each host's are listed.
pub const MOST_KEPT_FAILURES: usize = 20;

#[derive(Default)]
pub struct Rounds {
    /// The first round that failed, or else the latest that gave a result, with the directory of its logs.
    shown: Option<(CaseResult, PathBuf)>,
    /// Those of all rounds, each fault once.
    findings: Vec<Finding>,
    known_faults: HashSet<String>,
    hosts: IndexMap<String, HostBurnIn>,
    rounds: usize,
    pub failed_rounds: usize,
    duration_s: f64,
}

/// Whether another round could end otherwise.
pub fn is_worth_repeating(result: &CaseResult) -> bool {
    let is_settled = matches!(result.outcome(), Outcome::Skipped | Outcome::NotRun);
    !is_settled && !matches!(result.cause, Some(Cause::Input | Cause::MissingProgram | Cause::Internal))
}

impl Rounds {
    /// Returns the logs that are no longer needed.
    pub fn add(&mut self, result: CaseResult, logs: PathBuf) -> Option<PathBuf> {
        if result.outcome() == Outcome::NotRun && self.shown.is_some() {
            return Some(logs);
        }
        self.rounds += 1;
        self.failed_rounds += usize::from(result.is_bad());
        self.duration_s += result.duration_s.unwrap_or_default();
        self.count_hosts(&result);
        for finding in &result.findings {
            // Its message has figures, which differ from round to round.
            let words = finding.message.replace(|c: char| c.is_ascii_digit() || c == '.', "");
            let fault = Finding { message: words, evidence: None, ..finding.clone() };
            if self.known_faults.insert(format!("{fault:?}")) {
                self.findings.push(finding.clone());
            }
        }
        if self.shown.as_ref().is_some_and(|(shown, _)| shown.is_bad()) {
            let is_kept = result.is_bad() && self.failed_rounds <= MOST_KEPT_FAILURES;
            return (!is_kept).then_some(logs);
        }
        self.shown.replace((result, logs)).map(|(_, replaced)| replaced)
    }

    fn count_hosts(&mut self, result: &CaseResult) {
        let round = self.rounds;
        let time = chrono::Utc::now();
        let faults: Vec<&Finding> = result.findings.iter().filter(|it| it.severity == Severity::Fail).collect();
        let names_hosts = faults.iter().any(|fault| !fault.hosts.is_empty());
        for host in result.hosts() {
            let own = self
                .hosts
                .entry(host.clone())
                .or_insert_with(|| HostBurnIn { host: host.clone(), ..HostBurnIn::default() });
            own.rounds += 1;
            let reason = match faults.iter().find(|fault| fault.hosts.contains(host)) {
                Some(fault) => fault.message_with_part(),
                None if result.is_bad() && !names_hosts => result.reason.clone(),
                None => continue,
            };
            own.failed_rounds += 1;
            own.failures.truncate(MOST_KEPT_FAILURES - 1);
            own.failures.push(Failure { round, time, reason });
        }
        for metric in &result.metrics {
            let Some(own) = metric.source.host.as_ref().and_then(|host| self.hosts.get_mut(host)) else { continue };
            let figure = || WorstFigure { round, time, metric: metric.clone() };
            match own.worst.iter_mut().find(|it| it.metric.name == metric.name && it.metric.labels == metric.labels) {
                Some(worst) if metric.better.shortfall(metric.median, worst.metric.median) > 0.0 => *worst = figure(),
                Some(_) => {}
                None => own.worst.push(figure()),
            }
        }
    }

    pub fn into_result(self) -> CaseResult {
        let (mut result, _) = self.shown.unwrap_or_default();
        if matches!(result.outcome(), Outcome::Skipped | Outcome::NotRun) && self.rounds == 1 {
            return result;
        }
        if self.failed_rounds > 0 {
            result.reason += &format!(" (it failed in {} of {} rounds)", self.failed_rounds, self.rounds);
        }
        result.findings = self.findings;
        result.repetitions = Some(self.rounds);
        result.duration_s = Some(self.duration_s);
        let hosts = self.hosts.into_values().collect();
        result.burn_in = Some(Box::new(BurnIn { rounds: self.rounds, failed_rounds: self.failed_rounds, hosts }));
        result
    }
}
