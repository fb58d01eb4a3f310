//! The fourth stage, and the only scheduler: hands cases to workers.
//!
//! A case that is refused a lease gives its worker back. It and the cases that need the same
//! things then rest for a moment, while cases of other classes go on.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use crate::execute::{self, RETRY_AFTER, Run, Turn};
use crate::model::Memory;
use crate::model::event::Event;
use crate::model::result::{CaseResult, Outcome};
use crate::select::Job;
use crate::{host, interrupt};

/// After this long the user is told what a case is waiting for.
const MENTION_WAIT_AFTER: Duration = Duration::from_secs(10);

enum Message {
    Event(Event),
    Done { job: usize, worker: usize, result: Result<Box<CaseResult>, String> },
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
    jobs: BTreeSet<usize>,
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
    fn pop(&mut self) -> Option<(usize, Instant)> {
        let now = Instant::now();
        let others_remain =
            self.0.iter().any(|(class, queue)| !class.last && (queue.running > 0 || !queue.jobs.is_empty()));
        let open = self.0.iter_mut().filter(|(class, queue)| {
            let is_due = !(class.last && others_remain);
            is_due && !queue.jobs.is_empty() && queue.resting_until.is_none_or(|until| until <= now)
        });
        let (_, queue) = open.min_by_key(|(_, queue)| queue.jobs.first().copied())?;
        queue.running += 1;
        Some((queue.jobs.pop_first()?, queue.waiting_since.unwrap_or(now)))
    }
}

/// Runs the jobs and returns their results in the jobs' order. `report` sees every event.
pub fn run(
    run: &'static Run,
    jobs: &[Job],
    workers: usize,
    mailbox: &Mailbox,
    report: &mut dyn FnMut(&Event),
) -> Vec<CaseResult> {
    let mut queues = Queues(BTreeMap::new());
    for (position, job) in jobs.iter().enumerate() {
        queues.of(job).jobs.insert(position);
    }
    run.setups.expect(jobs.iter().map(|job| &job.case));
    let workers = workers.min(jobs.len());
    let mut free: BTreeSet<usize> = (0..workers).collect();
    let mut results: Vec<Option<CaseResult>> = vec![None; jobs.len()];
    let mut unfinished = jobs.len();
    let mut statistics_logged = Instant::now();
    let mut finish = |result: CaseResult, report: &mut dyn FnMut(&Event), job: usize| {
        report(&Event::Finished(Box::new(result.clone())));
        results[job] = Some(result);
    };

    std::thread::scope(|scope| {
        loop {
            if !run.site.is_local() && statistics_logged.elapsed() >= run.settings.stats_interval {
                statistics_logged = Instant::now();
                report(&Event::Note(host::retry_statistics(&run.hosts).to_string()));
            }
            let winding_down = interrupt::signal().is_some();
            if unfinished == 0 || (winding_down && free.len() == workers) {
                break;
            }
            while let Some(&worker) = free.first().filter(|_| !winding_down)
                && let Some((job, waiting_since)) = queues.pop()
            {
                free.remove(&worker);
                let sender = mailbox.0.clone();
                scope.spawn(move || {
                    let result =
                        run_guarded(run, &jobs[job], Turn { worker, waiting_since, may_yield: true, is_nested: false })
                            .map(Box::new);
                    let _ = sender.send(Message::Done { job, worker, result });
                });
            }
            let (job, worker, result) = match mailbox.1.recv_timeout(RETRY_AFTER) {
                Ok(Message::Done { job, worker, result }) => (job, worker, result),
                Ok(Message::Event(event)) => {
                    report(&event);
                    continue;
                }
                Err(_) => continue,
            };
            free.insert(worker);
            let queue = queues.of(&jobs[job]);
            queue.running -= 1;
            match result {
                Ok(result) => {
                    if !result.processes.is_empty() {
                        queue.waiting_since = None;
                    }
                    queues.0.values_mut().for_each(|queue| queue.resting_until = None);
                    unfinished -= 1;
                    finish(*result, report, job);
                }
                Err(holder) => {
                    if queue.refused(job)
                        && free.len() == workers
                        && !std::mem::replace(&mut queue.wait_mentioned, true)
                    {
                        report(&Event::Note(format!("{} is waiting: {holder}", jobs[job].case.id)));
                    }
                }
            }
        }
        // Tear-downs may print, so their events must be taken while they run.
        let tear_down = scope.spawn(|| run.setups.tear_down_all());
        while !tear_down.is_finished() {
            if let Ok(Message::Event(event)) = mailbox.1.recv_timeout(Duration::from_micros(200)) {
                report(&event);
            }
        }
    });
    for job in queues.0.into_values().flat_map(|queue| queue.jobs) {
        finish(ended_as(&jobs[job], Outcome::NotRun, "interrupted"), report, job);
    }
    results.into_iter().flatten().collect()
}

impl Queue {
    /// Takes a refused job back, and says whether the class has waited for long.
    fn refused(&mut self, job: usize) -> bool {
        self.jobs.insert(job);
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
