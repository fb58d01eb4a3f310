//! The verdict on a group that has ended.

use indexmap::IndexMap;

use super::Group;
use crate::execute::Halt;
use crate::execute::crew::Crew;
use crate::execute::pair::{judge_forbidden, judge_output};
use crate::model::Role;
use crate::model::exit::{Exit, TIMEOUT};
use crate::model::judge::Ending;
use crate::model::ranks::{self, Counters, GroupStatus, RankState, name_ranks};
use crate::model::verdict::Verdict;
use crate::plan::launch::process_scope;
use crate::suite::ranks::{Expect, Sums};
use crate::sys::lock;

impl Group {
    fn verdict_of(&self, crew: &Crew, rank: usize) -> Verdict {
        self.rules.process(self.member(crew, rank).and_then(|member| member.ending).unwrap_or(Ending::Stopped))
    }

    pub(super) fn describe(&self, crew: &Crew, rank: usize) -> String {
        format!("rank {rank}: {}", self.verdict_of(crew, rank).reason)
    }

    pub(super) fn unread_report(&self) -> Option<String> {
        let mut faults = self.ranks.iter().map(|rank| lock(&rank.reports).fault.clone()).enumerate();
        faults.find_map(|(rank, fault)| Some(format!("rank {rank}: {}", fault?)))
    }

    pub(super) fn judge(&self, crew: &Crew, status: &GroupStatus, unread: Option<String>) -> Result<Verdict, Halt> {
        let is_meant_to_fail = self.case.get(|spec| spec.expect) == Some(Expect::NoDeadlock);
        let by_exits = if is_meant_to_fail { self.judge_no_deadlock(crew) } else { self.judge_exits(crew) };
        let members: Vec<_> = (0..self.ranks.len()).filter_map(|rank| self.member(crew, rank)).collect();
        // Ranks that have been replaced need not have said everything, but what they did say counts.
        let ever: Vec<_> = crew.members.iter().filter(|member| member.launch.seat.role == Role::Rank).collect();
        let verdict = judge_output(&self.case, &members, judge_forbidden(&self.case, &ever, by_exits));
        if !verdict.is_pass() {
            return Ok(verdict);
        }
        Ok(unread.filter(|_| !is_meant_to_fail).or(self.wrong_counter(status)?).map_or(verdict, Verdict::fail))
    }

    fn skip(&self, crew: &Crew) -> Option<Verdict> {
        let first = *self.ranks_where(crew, |state| state == RankState::Skipped).first()?;
        let skip = self.verdict_of(crew, first);
        let is_disputed =
            self.rules.unanimous_skip && (0..self.ranks.len()).any(|rank| self.verdict_of(crew, rank) != skip);
        Some(if is_disputed {
            Verdict::fail(format!("{}, which not all ranks gave", self.describe(crew, first)))
        } else {
            skip
        })
    }

    fn judge_exits(&self, crew: &Crew) -> Verdict {
        let skip = self.skip(crew);
        let mut failures = self.failures(crew);
        let code = |rank| self.member(crew, rank).and_then(|member| member.exit).map(Exit::code);
        failures.retain(|&rank| {
            skip.is_none() || !code(rank).is_some_and(|code| self.rules.abandoned_codes.contains(&code))
        });
        match &failures[..] {
            [cause] => return Verdict::fail(self.describe(crew, *cause)),
            [cause, later @ ..] => {
                return Verdict::fail(format!("{}; then {}", self.describe(crew, *cause), name_ranks(later)));
            }
            [] => {}
        }
        skip.or_else(|| self.launcher_failure(crew).map(Verdict::fail)).unwrap_or_else(Verdict::pass)
    }

    /// What the launcher holds against ranks that did not fail by themselves, as after `MPI_Abort`.
    fn launcher_failure(&self, crew: &Crew) -> Option<String> {
        let mut dismissed = self.all();
        dismissed.retain(|&rank| self.member(crew, rank).is_some_and(|member| member.dismissed));
        if !dismissed.is_empty() {
            return Some(format!("{} ended {}", self.launcher.name(), name_ranks(&dismissed)));
        }
        let all_succeeded = (0..self.ranks.len()).all(|rank| {
            self.member(crew, rank).is_some_and(|member| member.ending == Some(Ending::Exited(Exit::SUCCESS)))
        });
        self.launchers.iter().map(|&member| &crew.members[member]).find_map(|launcher| match launcher.ending {
            Some(Ending::Exited(exit)) if all_succeeded && exit != Exit::SUCCESS => {
                Some(format!("{}: {exit}", launcher.name))
            }
            _ => None,
        })
    }

    fn judge_no_deadlock(&self, crew: &Crew) -> Verdict {
        let has_hung = |rank: &usize| match self.member(crew, *rank).and_then(|member| member.ending) {
            Some(Ending::TimedOut(_) | Ending::Idle(_) | Ending::Exited(Exit::Code(TIMEOUT))) => true,
            Some(Ending::Exited(_) | Ending::Stopped) | None => false,
        };
        let hung: Vec<usize> = self.all().into_iter().filter(has_hung).collect();
        if let Some(&first) = hung.first() {
            Verdict::fail(format!("deadlock in {}: {}", name_ranks(&hung), self.verdict_of(crew, first).reason))
        } else if let Some(skip) = self.skip(crew) {
            skip
        } else if self.failures(crew).is_empty() && self.launcher_failure(crew).is_none() {
            Verdict::fail("the job succeeded, but `expect: no_deadlock` needs it to end with a failure")
        } else {
            Verdict::pass()
        }
    }

    fn wrong_counter(&self, status: &GroupStatus) -> Result<Option<String>, Halt> {
        let expected: IndexMap<_, _> = self.case.layers.iter().flat_map(|layer| &layer.counters).collect();
        for (name, sums) in expected.into_iter().map(|(name, sums)| (name, Sums::of(sums))) {
            let check =
                |sum: &Option<_>, rank: usize, owner: String, counters: &Counters| -> Result<Option<String>, Halt> {
                    let Some(sum) = sum else { return Ok(None) };
                    let scope = process_scope(&self.case, Role::Rank, Some(rank), status.ranks.len());
                    let (wanted, counted) =
                        (self.case.number("counters", sum, &scope)?, counters.get(name).copied().unwrap_or(0.0));
                    let is_wrong = (wanted - counted).abs() > wanted.abs() * 1e-12;
                    Ok(is_wrong.then(|| format!("{owner}: the counter `{name}` is {counted}, not {wanted}")))
                };
            let mut findings = Vec::new();
            for rank in &status.ranks {
                let mut processes = rank.process_counters.iter().filter(|(_, own)| own.contains_key(name)).peekable();
                if processes.peek().is_none() {
                    findings.push(check(&sums.per_process, rank.rank, format!("rank {}", rank.rank), &rank.counters)?);
                }
                for (pid, counters) in processes {
                    findings.push(check(
                        &sums.per_process,
                        rank.rank,
                        format!("rank {}: process {pid}", rank.rank),
                        counters,
                    )?);
                }
                findings.push(check(&sums.per_rank, rank.rank, format!("rank {}", rank.rank), &rank.counters)?);
            }
            for group in status.ranks.chunk_by(|a, b| a.replica_group == b.replica_group) {
                let counters = ranks::sum(group.iter().map(|rank| &rank.counters));
                findings.push(check(
                    &sums.per_group,
                    group[0].rank,
                    format!("group {}", group[0].replica_group),
                    &counters,
                )?);
            }
            findings.push(check(&sums.total, 0, "all ranks".to_owned(), &status.counters)?);
            if let Some(finding) = findings.into_iter().flatten().next() {
                return Ok(Some(finding));
            }
        }
        Ok(None)
    }
}
