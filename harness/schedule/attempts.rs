//! Attempts at a case, and the outcome that they add up to.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::job::Job;
use crate::execute::abort::Abort;
use crate::execute::attempt::{Assignment, Attempt, Run};
use crate::execute::leases::Patience;
use crate::format::case::CaseResult;
use crate::host::error::Lost;
use crate::host::fleet::Fleet;
use crate::host::handle::{ATTEMPTS, back_off};
use crate::model::finding::{Severity, Subject};
use crate::model::judge::Rules;
use crate::model::name_some;
use crate::model::verdict::{Cause, Outcome, Verdict};
use crate::plan::demand::HostsWanted;
use crate::suite::exclusions::Expectation;

/// How a case's time on a worker ends.
pub enum Progress {
    Finished(Box<CaseResult>),
    /// Nothing has run, since someone else holds a lease. That one is named.
    Refused(String),
    /// It has lost a host, and is to be attempted again wherever there is room.
    Displaced(Box<Attempts>),
    /// Nothing has run, since its host lacks something that another may have.
    Unsuited,
}

/// A case's attempts so far.
#[derive(Clone)]
pub struct Attempts {
    result: CaseResult,
    /// Those that count against `retries`.
    failures: u32,
    used_hosts: BTreeSet<usize>,
    /// One entry for each connection that it has lost.
    lost_hosts: Vec<usize>,
    /// The hosts that it had when it lost the first.
    first_hosts: Vec<usize>,
    /// Set in a burn-in, where each round has logs of its own.
    pub round: Option<usize>,
}

impl Attempts {
    pub fn new(job: &Job) -> Self {
        Self {
            result: job.blank_result(),
            failures: 0,
            used_hosts: BTreeSet::new(),
            lost_hosts: Vec::new(),
            first_hosts: Vec::new(),
            round: None,
        }
    }

    pub fn lost_hosts(&self) -> Vec<usize> {
        self.lost_hosts.clone()
    }

    /// Makes attempts on these hosts until the case is decided or needs other ones.
    pub fn go_on(mut self, run: &Arc<Run>, job: &Job, mut assignment: Assignment) -> Progress {
        if job.excluded().is_some() {
            let skipped =
                CaseResult { outcome: Some(Outcome::Skipped), duration_s: Some(0.0), attempts: Some(0), ..self.result };
            return Progress::Finished(Box::new(skipped));
        }
        let fleet = &run.context.fleet;
        let retries = job.case.retries.unwrap_or(run.context.settings.retries);
        let is_expected_to_fail = job.exclusion.as_ref().is_some_and(|it| it.entry.expect == Some(Expectation::Fail));
        loop {
            let number = self.result.earlier_attempts.len() + 1;
            if number > 1 {
                assignment.patience = Patience::waiting_from(Instant::now());
            }
            tracing::info!(case = job.case.id, attempt = number, hosts = ?assignment.hosts, "starting");
            let attempt = Attempt::new(run, &job.case.id, assignment.clone(), self.round, number);
            let ended = job.body.run(&attempt, &mut self.result);
            if !matches!(ended, Err(Abort::Blocked(_))) {
                self.count_use_of(fleet, &assignment.hosts);
            }
            let (verdict, is_worth_a_retry) = match ended {
                Ok(verdict) | Err(Abort::Verdict(verdict)) => (verdict, false),
                Err(Abort::Overdue(ending)) => (Rules::default().process(ending), false),
                Err(Abort::NotStarted(error)) => {
                    (Verdict::error(Cause::Start, error.to_string()), error.is_retryable())
                }
                Err(Abort::Interrupted) => (Verdict::not_run(Cause::Interrupted, "interrupted"), false),
                Err(Abort::Blocked(holder)) => return Progress::Refused(holder),
                Err(Abort::Lost(lost)) => return self.lose_host(run, job, &lost, &assignment.hosts),
            };
            for &host in &assignment.hosts {
                fleet[host].served_a_case();
            }
            // A gate has weighed the noise already, and never takes the best of several tries.
            let is_final = is_expected_to_fail || matches!(verdict.cause, Some(Cause::Limit | Cause::Regression));
            let has_failed = verdict.outcome == Outcome::Failed && !is_final;
            if self.failures == retries || !(has_failed || is_worth_a_retry) {
                let verdict = self.weigh_missing_hosts(run, job, &assignment.hosts, verdict);
                return Progress::Finished(Box::new(self.conclude(run, job, verdict)));
            }
            if is_worth_a_retry {
                self.result.warnings.push(format!("attempted again: {}", verdict.reason));
            }
            self.failures += 1;
            self.result.set_aside(verdict);
        }
    }

    fn count_use_of(&mut self, fleet: &Fleet, hosts: &[usize]) {
        for &host in hosts {
            if self.used_hosts.insert(host) {
                fleet[host].count_attempt(0);
            }
        }
    }

    fn lose_host(mut self, run: &Run, job: &Job, lost: &Lost, hosts: &[usize]) -> Progress {
        let fleet = &run.context.fleet;
        let host = fleet.position(&lost.host).unwrap_or_default();
        // It may have been the host of a shared fixture, and none of the case's own.
        self.count_use_of(fleet, &[host]);
        if self.lost_hosts.is_empty() {
            self.first_hosts = hosts.to_vec();
        }
        self.lost_hosts.push(host);

        // A case that breaks whichever host it is given must neither go on nor get them blamed.
        let follows_the_case = hosts.contains(&host) && !self.first_hosts.contains(&host);
        if follows_the_case || self.lost_hosts.len() >= ATTEMPTS as usize {
            let mut reason = format!("{lost} ({} attempts)", self.result.earlier_attempts.len() + 1);
            if follows_the_case {
                reason += "; it has lost another host too, so the case itself may be the cause";
                for &host in &self.lost_hosts {
                    fleet[host].excuse_a_loss();
                }
            }
            let verdict = Verdict::error(Cause::ConnectionLost, reason);
            return Progress::Finished(Box::new(self.conclude(run, job, verdict)));
        }
        fleet[host].count_attempt(self.lost_hosts.iter().filter(|&&other| other == host).count() as u32);
        self.result.warnings.push(format!("attempted again: {lost}"));
        self.result.set_aside(Verdict::error(Cause::ConnectionLost, lost.to_string()));
        Progress::Displaced(Box::new(self))
    }

    /// A case for all hosts that ran without some does not let the run pass, even if they come back.
    /// If it has failed, that may be for want of them, unless it has found a culprit.
    fn weigh_missing_hosts(&mut self, run: &Run, job: &Job, hosts: &[usize], verdict: Verdict) -> Verdict {
        let fleet = &run.context.fleet;
        // An acceptance gives those hosts their own verdicts.
        if run.context.settings.is_acceptance {
            return verdict;
        }
        if hosts.len() == fleet.hosts.len() || !matches!(job.body.demand().hosts, HostsWanted::All { .. }) {
            return verdict;
        }
        let without = format!("it ran without {}", name_some(&fleet.names_except(hosts)));
        run.context.fail_run("a case for all hosts ran without some of them");
        let mut findings = self.result.findings.iter().filter(|finding| finding.severity == Severity::Fail);
        let has_culprit = verdict.cause == Some(Cause::Slow) || findings.any(|it| it.subject != Subject::Rank);
        if !verdict.outcome.is_bad() || has_culprit {
            self.result.warnings.push(without);
            return verdict;
        }
        self.result.findings.clear();
        Verdict::error(Cause::Unreachable, format!("{without}, and then: {}", verdict.reason))
    }

    /// The case's result, where this is the verdict on its last attempt.
    pub fn conclude(self, run: &Run, job: &Job, last: Verdict) -> CaseResult {
        let mut result = self.result;
        let verdict = weigh_expectation(job, weigh_failures(last, &result));
        tracing::info!(case = result.id, outcome = verdict.outcome.name(), cause = ?verdict.cause, "ended");
        if verdict.outcome == Outcome::Xfailed {
            for finding in &mut result.findings {
                finding.severity = Severity::Warn;
            }
        }
        result.fails_run = verdict.outcome == Outcome::Inconclusive && run.context.settings.strict;
        result.attempts = Some(result.earlier_attempts.len() as u32 + 1);
        result.duration_s.get_or_insert(0.0);
        result.set_verdict(verdict);
        result
    }

    /// The result of a case that the run has ended before.
    pub fn abandon(self, why: Verdict) -> CaseResult {
        let mut result = self.result;
        result.attempts = Some(result.earlier_attempts.len() as u32);
        result.duration_s.get_or_insert(0.0);
        result.set_verdict(weigh_failures(why, &result));
        result
    }
}

/// Runs a case on hosts of the caller's choice, without a scheduler.
pub fn run_alone(run: &Arc<Run>, job: &Job, assignment: &Assignment) -> CaseResult {
    let mut attempts = Attempts::new(job);
    loop {
        if job.excluded().is_none()
            && let Err(error) = run.context.fleet.connect(&assignment.hosts)
        {
            return attempts.conclude(run, job, Verdict::error(Cause::Unreachable, error.to_string()));
        }
        match attempts.clone().go_on(run, job, assignment.clone()) {
            Progress::Finished(result) => return *result,
            Progress::Refused(holder) => return attempts.conclude(run, job, Verdict::error(Cause::Lease, holder)),
            Progress::Unsuited => {}
            Progress::Displaced(so_far) => attempts = *so_far,
        }
        back_off(attempts.lost_hosts.len() as u32);
    }
}

/// Only a pass makes up for an earlier failure.
fn weigh_failures(last: Verdict, result: &CaseResult) -> Verdict {
    let Some(failure) = result.earlier_attempts.iter().rfind(|attempt| attempt.outcome == Outcome::Failed) else {
        return last;
    };
    let (outcome, reason) = match last.outcome {
        Outcome::Failed => return last,
        Outcome::Passed => (Outcome::Flaky, format!("passed after: {}", failure.reason)),
        _ => (Outcome::Failed, format!("{}; on the retry: {}", failure.reason, last.reason)),
    };
    Verdict { outcome, cause: failure.cause, reason }
}

fn weigh_expectation(job: &Job, verdict: Verdict) -> Verdict {
    let Some(exclusion) = &job.exclusion else { return verdict };
    let why = &exclusion.entry.reason;
    match (exclusion.entry.expect, verdict.outcome) {
        (Some(Expectation::Fail), Outcome::Failed) => {
            Verdict { outcome: Outcome::Xfailed, reason: format!("{why} ({})", verdict.reason), ..verdict }
        }
        (Some(expected), Outcome::Passed | Outcome::Flaky) => {
            let expected = if expected == Expectation::Fail { "fail" } else { "skip" };
            let reason = format!("passed, but {} expects it to {expected}: {why}", exclusion.place());
            Verdict::new(Outcome::Xpassed, Cause::Expectation, reason)
        }
        _ => verdict,
    }
}
