//! Fault injection.

use std::time::Instant;

use super::Group;
use crate::execute::crew::Crew;
use crate::model::ranks::name_ranks;
use crate::suite::ranks::{Action, Fault};
use crate::sys::lock;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Waiting,
    StrikesAt(Instant),
    ResumesAt(Instant),
    Done,
    /// Its ranks had ended by then.
    Missed,
}

pub struct Injection {
    fault: Fault,
    ranks: Vec<usize>,
    phase: Phase,
}

impl Injection {
    pub fn new(fault: &Fault, world_size: usize) -> Self {
        let mut ranks = fault.ranks.to_vec();
        if let Some(count) = fault.random {
            ranks = (0..world_size).collect();
            fastrand::Rng::with_seed(fault.seed).shuffle(&mut ranks);
            ranks.truncate(count);
            ranks.sort_unstable();
        }
        Self { fault: fault.clone(), ranks, phase: Phase::Waiting }
    }

    /// Does whatever has become due.
    pub fn advance(&mut self, group: &mut Group, crew: &Crew) {
        let now = Instant::now();
        let members: Vec<_> = self.ranks.iter().filter_map(|&rank| group.member(crew, rank)).collect();
        let is_cued = |cue| members.iter().all(|member| lock(&member.tap).capture.has_shown(cue));
        if self.phase == Phase::Waiting && self.fault.on_output.as_ref().is_none_or(is_cued) {
            self.phase = Phase::StrikesAt(now + self.fault.after.map(|after| after.0).unwrap_or_default());
        }
        let running = || members.iter().filter(|member| member.ending.is_none());
        let signal = |signal| running().for_each(|member| member.process.signal(signal));
        self.phase = match self.phase {
            Phase::StrikesAt(at) if at <= now && running().next().is_none() => Phase::Missed,
            Phase::StrikesAt(at) if at <= now => {
                signal(if self.fault.action == Action::Kill { libc::SIGKILL } else { libc::SIGSTOP });
                group.victims.extend(self.ranks.iter().filter(|_| self.fault.action != Action::Delay));
                self.fault.duration.map_or(Phase::Done, |duration| Phase::ResumesAt(now + duration.0))
            }
            Phase::ResumesAt(at) if at <= now => {
                signal(libc::SIGCONT);
                Phase::Done
            }
            phase => phase,
        };
    }

    /// Whether it has stopped this rank for good.
    pub fn froze(&self, rank: usize) -> bool {
        self.phase == Phase::Done && self.fault.action == Action::Stop && self.ranks.contains(&rank)
    }

    /// A test of a fault that never struck has tested nothing.
    pub fn omission(&self) -> Option<String> {
        let has_struck = matches!(self.phase, Phase::Done | Phase::ResumesAt(_));
        (!has_struck).then(|| format!("the job ended before the fault for {} struck", name_ranks(&self.ranks)))
    }
}
