//! The fourth stage, and the only scheduler: hands cases to workers.
//!
//! A case that is refused a lease gives its worker back. It and the cases that need the same
//! things then rest for a moment, while cases of other classes go on.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use crate::event::Event;
use crate::execute::{self, RETRY_AFTER, Run, Turn};
use crate::format::case::CaseResult;
use crate::interrupt;
use crate::model::Memory;
use crate::model::verdict::Outcome;
use crate::report::policy::Policy;
use crate::select::Job;

/// After this long the user is told what a case is waiting for.
const MENTION_WAIT_AFTER: Duration = Duration::from_secs(10);

/// A repetition, from 0, and a job's position.
type Ticket = (usize, usize);

enum Message {
    Event(Event),
    Done { ticket: Ticket, worker: usize, result: Result<Box<CaseResult>, String> },
}

/// The one stream that orders all events. It is bounded, so a slow terminal slows the tests'
/// live output instead of filling memory.
pub struct Mailbox(SyncSender<Message>, Receiver<Message>);

impl Mailbox {
    pub fn new() -> Self {
        let (sender, receiver) = mpsc::sync_channel(1024);
        Self(sender, receiver)
    }

    pub fn notifier(&self) -> Arc<dyn Fn(Event) + Send + Sync> {
        let sender = self.0.clone();
        Arc::new(move |event| drop(sender.send(Message::Event(event))))
    }
}

/// What decides whether a case can get its leases.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Class {
    last: bool,
    pair: usize,
    busy: bool,
    memories: Vec<Memory>,
    ports: Vec<u16>,
}

impl Class {
    fn of(Job { case, pair, .. }: &Job) -> Self {
        Self {
            last: case.is_last(),
            pair: *pair,
            busy: case.flag(|spec| spec.busy),
            memories: case.roles().iter().map(|&role| case.memory(role)).collect(),
            ports: case.fixed_ports(),
        }
    }
}

#[derive(Default)]
struct Queue {
    jobs: BTreeSet<Ticket>,
    running: usize,
    resting_until: Option<Instant>,
    /// Since when no case of the class has run.
    waiting_since: Option<Instant>,
    wait_mentioned: bool,
}

struct Queues(BTreeMap<Class, Queue>);

impl Queues {
    fn of(&mut self, job: &Job) -> &mut Queue {
        self.0.entry(Class::of(job)).or_default()
    }

    /// The earliest job that may be tried now, and since when its class has waited.
    fn pop(&mut self) -> Option<(Ticket, Instant)> {
        let now = Instant::now();
        let others = || self.0.iter().filter(|(class, _)| !class.last).map(|(_, queue)| queue);
        let (others_run, others_round) =
            (others().any(|queue| queue.running > 0), others().filter_map(Queue::round).min());
        let open = self.0.iter_mut().filter(|(class, queue)| {
            let is_due = !class.last || (!others_run && others_round.is_none_or(|round| Some(round) > queue.round()));
            is_due && !queue.jobs.is_empty() && queue.resting_until.is_none_or(|until| until <= now)
        });
        let (_, queue) = open.min_by_key(|(_, queue)| queue.jobs.first().copied())?;
        queue.running += 1;
        Some((queue.jobs.pop_first()?, queue.waiting_since.unwrap_or(now)))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Pace {
    pub workers: usize,
    /// How often a case runs while it passes.
    pub repetitions: usize,
    /// After so many, no further case starts.
    pub max_failures: usize,
}

/// The results so far.
struct Ledger<'a> {
    policy: &'a Policy,
    report: &'a mut dyn FnMut(&Event),
    /// A case that is being repeated has its latest pass here.
    results: Vec<Option<CaseResult>>,
    unfinished: usize,
    failures: usize,
}

impl Ledger<'_> {
    fn finish(&mut self, job: usize, mut result: CaseResult) {
        self.policy.apply(&mut result);
        self.unfinished -= 1;
        self.failures += usize::from(result.is_bad());
        (self.report)(&Event::Finished(Box::new(result.clone())));
        self.results[job] = Some(result);
    }

    /// Takes a result in, and says whether the job is to run again.
    fn enter(&mut self, (round, job): Ticket, mut result: CaseResult, repetitions: usize) -> bool {
        result.repetitions = (repetitions > 1).then_some(round + 1);
        match (result.outcome(), self.results[job].take()) {
            (Outcome::Passed, _) if round + 1 < repetitions => {
                self.results[job] = Some(result);
                return true;
            }
            (Outcome::NotRun, Some(earlier)) => result = earlier,
            (outcome, Some(_)) if outcome != Outcome::Passed => {
                result.reason += &format!(" (in repetition {})", round + 1)
            }
            _ => {}
        }
        self.finish(job, result);
        false
    }
}

/// Runs the jobs and returns their results in the jobs' order. `report` sees every event.
pub fn run(
    run: &'static Run,
    jobs: &[Job],
    pace: Pace,
    policy: &Policy,
    mailbox: &Mailbox,
    report: &mut dyn FnMut(&Event),
) -> Vec<CaseResult> {
    let mut queues = Queues(BTreeMap::new());
    for (position, job) in jobs.iter().enumerate() {
        queues.of(job).jobs.insert((0, position));
    }
    // Under repetition a suite has no last case, so its fixtures stay until the end.
    run.setups.expect(jobs.iter().map(|job| &job.case).filter(|_| pace.repetitions == 1));
    let workers = pace.workers.min(jobs.len());
    let mut free: BTreeSet<usize> = (0..workers).collect();
    let mut ledger = Ledger { policy, report, results: vec![None; jobs.len()], unfinished: jobs.len(), failures: 0 };
    let mut statistics_logged = Instant::now();

    std::thread::scope(|scope| {
        loop {
            if !run.site.is_local() && statistics_logged.elapsed() >= run.settings.stats_interval {
                statistics_logged = Instant::now();
                (ledger.report)(&Event::Note(run.hosts.retry_statistics().to_string()));
            }
            let winding_down = interrupt::signal().is_some() || ledger.failures >= pace.max_failures;
            if ledger.unfinished == 0 || (winding_down && free.len() == workers) {
                break;
            }
            while let Some(&worker) = free.first().filter(|_| !winding_down)
                && let Some((ticket, waiting_since)) = queues.pop()
            {
                free.remove(&worker);
                let (sender, turn) =
                    (mailbox.0.clone(), Turn { worker, waiting_since, may_yield: true, is_nested: false });
                scope.spawn(move || {
                    let result = run_guarded(run, &jobs[ticket.1], turn).map(Box::new);
                    let _ = sender.send(Message::Done { ticket, worker, result });
                });
            }
            match mailbox.1.recv_timeout(RETRY_AFTER) {
                Ok(Message::Done { ticket: ticket @ (round, job), worker, result }) => {
                    free.insert(worker);
                    let queue = queues.of(&jobs[job]);
                    queue.running -= 1;
                    match result {
                        Ok(result) => {
                            queue.waiting_since.take_if(|_| !result.processes.is_empty());
                            queue
                                .jobs
                                .extend(ledger.enter(ticket, *result, pace.repetitions).then_some((round + 1, job)));
                            queues.0.values_mut().for_each(|queue| queue.resting_until = None);
                        }
                        Err(holder) => {
                            if queue.refused(ticket)
                                && free.len() == workers
                                && !std::mem::replace(&mut queue.wait_mentioned, true)
                            {
                                (ledger.report)(&Event::Note(format!("{} is waiting: {holder}", jobs[job].case.id)));
                            }
                        }
                    }
                }
                Ok(Message::Event(event)) => (ledger.report)(&event),
                Err(_) => {}
            }
        }
        // Tear-downs may print, so their events must be taken while they run.
        let tear_down = scope.spawn(|| run.setups.tear_down_all());
        while !tear_down.is_finished() {
            if let Ok(Message::Event(event)) = mailbox.1.recv_timeout(Duration::from_micros(200)) {
                (ledger.report)(&event);
            }
        }
    });
    let why = if interrupt::signal().is_some() { "interrupted" } else { "the run stopped at its limit of failures" };
    for ticket in queues.0.into_values().flat_map(|queue| queue.jobs) {
        ledger.enter(ticket, ended_as(&jobs[ticket.1], Outcome::NotRun, why), 1);
    }
    ledger.results.into_iter().flatten().collect()
}

impl Queue {
    fn round(&self) -> Option<usize> {
        self.jobs.first().map(|&(round, _)| round)
    }

    /// Takes a refused job back, and says whether the class has waited for long.
    fn refused(&mut self, ticket: Ticket) -> bool {
        self.jobs.insert(ticket);
        let waited = self.waiting_since.get_or_insert_with(Instant::now).elapsed();
        // A case of this run that ends wakes the class at once; asking is for other runs' leases.
        self.resting_until = Some(Instant::now() + (waited / 8).clamp(RETRY_AFTER, RETRY_AFTER * 10));
        waited > MENTION_WAIT_AFTER
    }
}

/// A fault in fabrun itself costs one case, not the run and its reports.
fn run_guarded(run: &'static Run, job: &Job, turn: Turn) -> Result<CaseResult, String> {
    catch_unwind(AssertUnwindSafe(|| execute::run_case(run, job, turn)))
        .unwrap_or_else(|_| Ok(ended_as(job, Outcome::Error, "fabrun panicked while running this case")))
        .inspect(|_| run.setups.finished(&job.case))
}

fn ended_as(job: &Job, outcome: Outcome, reason: &str) -> CaseResult {
    CaseResult {
        outcome: Some(outcome),
        reason: reason.to_owned(),
        duration_s: Some(0.0),
        attempts: Some(0),
        ..job.blank_result()
    }
}
