//! Attempts at a case, and the outcome that they add up to.

use std::time::{Duration, Instant};

use super::crew::Crew;
use super::facts::Facts;
use super::measure::Study;
use super::pair::Pair;
use super::ranks::Group;
use super::requires::Needs;
use super::stage::Stage;
use super::tally::Tally;
use super::{Halt, Run, file_name};
use crate::event::Event;
use crate::format::case::CaseResult;
use crate::interrupt;
use crate::model::judge::{Ending, Rules};
use crate::model::verdict::Outcome;
use crate::model::verdict::Verdict;
use crate::plan::Case;
use crate::plan::launch::Launch;
use crate::select::Job;
use crate::suite::exclusions::Expectation;
use crate::suite::spec::{Kind, Shape};
use crate::sys::lock;

/// A case's turn on a worker.
#[derive(Debug, Clone, Copy)]
pub struct Turn {
    pub worker: usize,
    /// Since when cases like it have been refused their leases.
    pub waiting_since: Instant,
    /// Whether a refusal goes back to the scheduler.
    pub may_yield: bool,
    /// Set for a test inside a Rust case, which already holds the hosts.
    pub is_nested: bool,
}

/// Runs a case. An error says who holds a lease that it needs; nothing has run then.
pub fn run_case(run: &'static Run, job: &Job, turn: Turn) -> Result<CaseResult, String> {
    let mut result = job.blank_result();
    if result.excluded {
        return Ok(CaseResult { outcome: Some(Outcome::Skipped), duration_s: Some(0.0), attempts: Some(0), ..result });
    }
    let expectation = job.exclusion.as_ref().and_then(|exclusion| exclusion.entry.expect);
    let retries = job.case.get(|spec| spec.retries).unwrap_or(run.settings.retries);
    let (mut failures, mut tally) = (0, Tally::new(run));
    let verdict = loop {
        let verdict = match attempt(run, job, turn, &mut tally, &mut result) {
            Ok(verdict) | Err(Halt::Verdict(verdict)) => verdict,
            Err(Halt::Blocked(holder)) => return Err(holder),
            Err(Halt::Overdue(ending)) => Rules::default().process(ending),
            Err(Halt::NotStarted(error)) if error.is_retryable() && failures < retries => {
                failures += 1;
                result.warnings.push(format!("attempted again: {error}"));
                result.set_aside(Outcome::Error, error.to_string());
                continue;
            }
            Err(Halt::NotStarted(error)) => Verdict::error(error.to_string()),
            Err(Halt::Interrupted) => Verdict::new(Outcome::NotRun, "interrupted"),
            Err(Halt::Lost(lost)) if tally.may_retry(&lost) => {
                result.warnings.push(format!("attempted again: {lost}"));
                result.set_aside(Outcome::Error, lost.to_string());
                continue;
            }
            Err(Halt::Lost(lost)) => {
                break Verdict::error(format!("{lost} ({} attempts)", result.earlier_attempts.len() + 1));
            }
        };
        tally.ended_connected();
        if verdict.outcome != Outcome::Failed || failures == retries || expectation == Some(Expectation::Fail) {
            break verdict;
        }
        failures += 1;
        result.set_aside(verdict.outcome, verdict.reason);
    };
    let Verdict { outcome, reason } = weigh_expectation(job, weigh_failures(verdict, &result));
    let attempts = Some(result.earlier_attempts.len() as u32 + 1);
    result.fails_run = outcome == Outcome::Inconclusive && run.settings.strict;
    Ok(CaseResult { outcome: Some(outcome), reason, attempts, duration_s: result.duration_s.or(Some(0.0)), ..result })
}

/// Only a pass makes up for an earlier failure.
fn weigh_failures(last: Verdict, result: &CaseResult) -> Verdict {
    match result.earlier_attempts.iter().rfind(|attempt| attempt.outcome == Outcome::Failed) {
        Some(failure) if last.is_pass() => Verdict::new(Outcome::Flaky, format!("passed after: {}", failure.reason)),
        Some(failure) if last.outcome != Outcome::Failed => {
            Verdict::fail(format!("{}; on the retry: {}", failure.reason, last.reason))
        }
        _ => last,
    }
}

fn weigh_expectation(job: &Job, verdict: Verdict) -> Verdict {
    let Some(exclusion) = &job.exclusion else { return verdict };
    let why = &exclusion.entry.reason;
    match (exclusion.entry.expect, verdict.outcome) {
        (Some(Expectation::Fail), Outcome::Failed) => {
            Verdict::new(Outcome::Xfailed, format!("{why} ({})", verdict.reason))
        }
        (Some(expected), Outcome::Passed | Outcome::Flaky) => {
            let expected = if expected == Expectation::Fail { "fail" } else { "skip" };
            Verdict::new(Outcome::Xpassed, format!("passed, but {} expects it to {expected}: {why}", exclusion.place()))
        }
        _ => verdict,
    }
}

fn attempt(
    run: &'static Run,
    job: &Job,
    turn: Turn,
    tally: &mut Tally,
    result: &mut CaseResult,
) -> Result<Verdict, Halt> {
    let (case, hosts) = (&job.case, run.site.hosts_for(&job.case, job.pair));
    run.hosts.connect(&hosts)?;
    let number = result.earlier_attempts.len() + 1;
    let turn = if number == 1 { turn } else { Turn { waiting_since: Instant::now(), may_yield: false, ..turn } };
    let is_study = matches!(case.test.kind, Kind::Benchmark | Kind::Sweep);
    let stage = if is_study { Stage::hold(run, case, &hosts, turn) } else { Stage::lease(run, case, &hosts, turn) }?;
    stage.seats.iter().for_each(|seat| tally.uses(seat.host));
    result.warnings.extend(stage.idle_hosts(case, &hosts));
    if !turn.is_nested {
        (run.notify)(Event::Started(case.id.clone()));
    }

    let mut logs = run.settings.out.join("logs").join(file_name(&case.id));
    logs.extend((number > 1).then(|| format!("attempt-{number}")));
    let nested = Turn { may_yield: false, is_nested: true, ..turn };
    if is_study {
        let (study, began) = (Study { run, case, hosts: &hosts, turn: nested, logs }, Instant::now());
        let verdict = if case.test.kind == Kind::Sweep { study.sweep(result) } else { study.benchmark(result) };
        *result.duration_s.get_or_insert(0.0) += began.elapsed().as_secs_f64();
        return verdict;
    }
    let crew = Crew::new(run, &case.id, logs, run.limits(case));
    perform(stage, case, crew, result, |crew, launches, result| match case.test.kind {
        Kind::Rust => {
            let verdict;
            (verdict, result.processes) = run.rust_cases[&case.id](run, job, nested);
            if interrupt::signal().is_some() && !verdict.is_pass() { Err(Halt::Interrupted) } else { Ok(verdict) }
        }
        Kind::Straggler => super::straggler::run(case, crew, launches, result),
        _ => run_shape(case, crew, launches, result),
    })
}

/// Runs the processes, and judges their exits and output.
pub fn run_shape(
    case: &Case,
    crew: &mut Crew,
    launches: Vec<Launch>,
    result: &mut CaseResult,
) -> Result<Verdict, Halt> {
    match case.test.shape {
        Shape::Ranks => Group::new(case, crew, launches)?.supervise(crew, result, &mut |_, _| Ok(true)),
        Shape::Unit | Shape::ClientServer | Shape::Multinode => Pair::new(case, crew).run(crew, launches),
    }
}

/// Runs `body` between the set-up and the tear-down, and sees that nothing of it is left.
pub fn perform(
    mut stage: Stage,
    case: &Case,
    mut crew: Crew,
    result: &mut CaseResult,
    body: impl FnOnce(&mut Crew, Vec<Launch>, &mut CaseResult) -> Result<Verdict, Halt>,
) -> Result<Verdict, Halt> {
    let verdict = stage.launches(case, &crew.logs).and_then(|launches| {
        let mut facts = Facts::new(crew.run, case, &stage.seats);
        facts.read_before()?;
        crew.started = Instant::now();
        let verdict = body(&mut crew, launches, result);
        facts.assert(wind_up(&mut crew, verdict, result)?)
    });
    let has_dead_ranks = result.workers.iter().flat_map(|it| &it.ranks).any(|rank| rank.state.is_failure());
    for failure in stage.finish() {
        if has_dead_ranks {
            result.warnings.push(format!("with ranks dead, {failure}"));
        } else {
            lock(&crew.run.errors).push(format!("after {}: {failure}", case.id));
        }
    }
    verdict
}

fn wind_up(crew: &mut Crew, verdict: Result<Verdict, Halt>, result: &mut CaseResult) -> Result<Verdict, Halt> {
    let stopped = crew.stop_all(Ending::Stopped);
    let took = crew.started.elapsed();
    *result.duration_s.get_or_insert(0.0) += took.as_secs_f64();
    result.processes.extend(crew.records());
    result.warnings.append(&mut crew.warnings);
    let verdict = verdict.and_then(|verdict| stopped.map(|()| verdict))?;

    // fabtests reports a device that fails to start as ENODATA, like a feature that is missing.
    if let Some(device) = result.processes.iter().find_map(|process| process.device.as_ref())
        && verdict == Verdict::skip("ENODATA")
    {
        result
            .warnings
            .push(format!("skipped with ENODATA although {device} is present; the device may have failed to start"));
    }
    let is_near = |limit: &Duration| verdict.is_pass() && (limit.mul_f64(0.8)..*limit).contains(&took);
    if let Some(limit) = crew.limits.timeout.filter(is_near) {
        result.warnings.push(format!("it used over 80% of its time limit of {limit:?}"));
    }
    Ok(verdict)
}

/// Why a case will be skipped, as far as that can be known without running anything.
pub fn known_skip(run: &Run, job: &Job) -> Option<String> {
    let installed = || {
        run.hosts.connect(&[0])?;
        Needs::of(run, &job.case, &run.site.seats(&job.case, job.pair)?)?.check_installed()
    };
    job.excluded().or_else(|| match run.site.is_local().then(installed) {
        Some(Err(Halt::Verdict(verdict))) if verdict.outcome == Outcome::Skipped => Some(verdict.reason),
        _ => None,
    })
}
