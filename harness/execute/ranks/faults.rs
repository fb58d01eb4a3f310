//! Fault injection.

use std::time::Instant;

use super::Group;
use crate::execute::crew::Crew;
use crate::model::exit::Exit;
use crate::model::judge::Ending;
use crate::model::ranks::name_ranks;
use crate::suite::ranks::{Action, Fault};
use crate::sys::lock;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Waiting,
    StrikesAt(Instant),
    ResumesAt(Instant),
    Done,
    /// One of its ranks had ended by then.
    Missed,
}

pub struct Injection {
    fault: Fault,
    ranks: Vec<usize>,
    phase: Phase,
    /// The members of the crew that it killed or stopped.
    struck: Vec<usize>,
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
        Self { fault: fault.clone(), ranks, phase: Phase::Waiting, struck: Vec::new() }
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
            Phase::StrikesAt(at) if at <= now && running().count() < members.len() => Phase::Missed,
            Phase::StrikesAt(at) if at <= now => {
                signal(if self.fault.action == Action::Kill { libc::SIGKILL } else { libc::SIGSTOP });
                if self.fault.action != Action::Delay {
                    group.victims.extend(&self.ranks);
                    self.struck = group.members(&self.ranks);
                }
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
    pub fn omission(&self, crew: &Crew) -> Option<String> {
        let escaped = |&member: &usize| {
            let member = &crew.members[member];
            matches!(member.ending, Some(Ending::Exited(Exit::Code(_)))) && !member.dismissed
        };
        // The first death may end the other victims before their own signals arrive, so one is enough.
        let all_escaped = !self.struck.is_empty() && self.struck.iter().all(escaped);
        let has_struck = matches!(self.phase, Phase::Done | Phase::ResumesAt(_)) && !all_escaped;
        (!has_struck).then(|| format!("the job ended before the fault for {} struck", name_ranks(&self.ranks)))
    }
}
