//! The kind `ranks`: watches a group from its start to its end.

use std::time::Duration;

use super::Group;
use super::faults::Injection;
use crate::execute::Halt;
use crate::execute::crew::Crew;
use crate::execute::pair::PARTNER_GRACE;
use crate::format::case::CaseResult;
use crate::model::judge::Ending;
use crate::model::ranks::RankState;
use crate::model::verdict::Outcome;
use crate::model::verdict::Verdict;
use crate::suite::ranks::Expect;

/// How often clocks and output are looked at. An exit is noticed at once.
const TICK: Duration = Duration::from_millis(10);

/// Called while the ranks run. False stops them, and that is no failure.
pub type OnTick<'a> = &'a mut dyn FnMut(&mut Crew, &Group) -> Result<bool, Halt>;

impl Group {
    pub fn supervise(&mut self, crew: &mut Crew, result: &mut CaseResult, on_tick: OnTick) -> Result<Verdict, Halt> {
        let mut faults: Vec<_> =
            self.case.all(|spec| &spec.faults).map(|fault| Injection::new(fault, self.ranks.len())).collect();
        let ending = match self.start(crew).and_then(|()| self.watch(crew, &mut faults, on_tick)) {
            Ok(()) => Ending::Stopped,
            Err(Halt::Overdue(ending)) => ending,
            Err(halt) => return Err(halt),
        };
        // A rank that is stopped now may be cut off in the middle of a line.
        let unread = self.unread_report();
        self.shut_down(crew, ending)?;
        let status = result.workers.insert(self.status(crew));
        let verdict = self.judge(crew, status, unread)?;
        Ok(match faults.iter().find_map(|fault| fault.omission(crew)) {
            Some(omission) if verdict.is_pass() => Verdict::fail(omission),
            _ if ending != Ending::Stopped && verdict.outcome != Outcome::Failed => self.rules.process(ending),
            _ => verdict,
        })
    }

    fn watch(&mut self, crew: &mut Crew, faults: &mut [Injection], on_tick: OnTick) -> Result<(), Halt> {
        let must_end_alone = self.case.get(|spec| spec.expect) == Some(Expect::NoDeadlock);
        let mut restarts_left = self.case.get(|spec| spec.max_restarts).unwrap_or(0);
        loop {
            faults.iter_mut().for_each(|fault| fault.advance(self, crew));
            // A rank that was stopped for good cannot end, so only its peers are asked to.
            let is_awaited =
                |rank| !(must_end_alone && self.victims.contains(&rank) && faults.iter().any(|it| it.froze(rank)));
            let mut failures = self.failures(crew);
            failures.retain(|&rank| is_awaited(rank));
            self.end_silent(crew, &failures)?;

            let has_skip = !self.ranks_where(crew, |state| state == RankState::Skipped).is_empty();
            let mut running = self.all();
            running.retain(|&rank| is_awaited(rank) && self.member(crew, rank).is_some_and(|it| it.ending.is_none()));
            if let Some(&cause) = failures.first().filter(|_| restarts_left > 0 && !has_skip) {
                self.recover(crew, cause, &mut restarts_left)?;
            } else if has_skip || (!failures.is_empty() && !must_end_alone) {
                let members = self.members(&running);
                return crew
                    .linger(PARTNER_GRACE, |crew| members.iter().all(|&it| crew.members[it].ending.is_some()))
                    .map(drop);
            } else if running.is_empty() || !on_tick(crew, self)? {
                return Ok(());
            } else {
                let ended = crew.ended.len();
                crew.wait(Some(TICK), |crew| crew.ended.len() > ended)?;
            }
        }
    }

    fn end_silent(&self, crew: &mut Crew, failures: &[usize]) -> Result<(), Halt> {
        let mut silent = self.members(failures);
        silent.retain(|&member| crew.members[member].ending.is_none());
        match self.health_timeout.filter(|_| !silent.is_empty()) {
            Some(limit) => crew.stop(&silent, Ending::Idle(limit)),
            None => Ok(()),
        }
    }

    /// Replaces a failed rank's group, again and again if need be.
    fn recover(&mut self, crew: &mut Crew, cause: usize, restarts_left: &mut u32) -> Result<(), Halt> {
        let group = self.ranks[cause].launch.seat.standing.group;
        if !self.victims.contains(&cause) {
            let failure = self.describe(crew, cause);
            crew.warnings.push(format!("replica group {group} was replaced after {failure}"));
        }
        loop {
            *restarts_left -= 1;
            match self.replace(crew, group) {
                Err(Halt::NotStarted(error)) if *restarts_left > 0 => {
                    crew.warnings.push(format!("replica group {group}: {error}"))
                }
                Err(Halt::NotStarted(error)) => {
                    return Err(Halt::Verdict(Verdict::fail(format!(
                        "replica group {group} could not be replaced: {error}"
                    ))));
                }
                done => return done,
            }
        }
    }
}
