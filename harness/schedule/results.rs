//! The results of a run so far.

use super::dispatcher::Ticket;
use crate::event::Event;
use crate::format::case::CaseResult;
use crate::model::verdict::Outcome;
use crate::report::policy::Policy;

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    Repeat,
    Done,
}

pub struct Results<'a> {
    policy: &'a Policy,
    /// How often a case runs while it passes.
    repetitions: usize,
    pub report: &'a mut dyn FnMut(&Event),
    /// By job. A case that is being repeated has its latest pass here.
    latest: Vec<Option<CaseResult>>,
    pub unfinished: usize,
    pub failures: usize,
}

impl<'a> Results<'a> {
    pub fn new(jobs: usize, repetitions: usize, policy: &'a Policy, report: &'a mut dyn FnMut(&Event)) -> Self {
        Self { policy, repetitions, report, latest: vec![None; jobs], unfinished: jobs, failures: 0 }
    }

    pub fn record(&mut self, ticket: Ticket, mut result: CaseResult) -> Next {
        let repetition = ticket.round + 1;
        if self.repetitions > 1 {
            result.repetitions = Some(repetition);
        }
        if result.outcome() == Outcome::Passed && repetition < self.repetitions {
            self.latest[ticket.job] = Some(result);
            return Next::Repeat;
        }
        if let Some(earlier) = self.latest[ticket.job].take() {
            match result.outcome() {
                Outcome::NotRun => result = earlier,
                Outcome::Passed => {}
                _ => result.reason += &format!(" (in repetition {repetition})"),
            }
        }
        self.policy.apply(&mut result);
        self.unfinished -= 1;
        if result.is_bad() {
            self.failures += 1;
        }
        // The copy is kept, since it has no spare room in its lists.
        self.latest[ticket.job] = Some(result.clone());
        (self.report)(&Event::Finished(Box::new(result)));
        Next::Done
    }

    /// In the jobs' order.
    pub fn into_cases(self) -> Vec<CaseResult> {
        // Unlike `flatten`, this reuses the memory, which for many cases is much.
        self.latest.into_iter().map(Option::unwrap_or_default).collect()
    }
}
