//! A group of ranks: starting all or none, their status, replacing some, and shutting down.

mod faults;
mod judge;
mod reports;
mod supervise;

use std::collections::hash_map::{Entry, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Halt;
use super::crew::{Crew, Member, Watching};
use crate::agent::command::AS_FABRUN;
use crate::agent::guest;
use crate::agent::protocol::Request;
use crate::host::link::Lease;
use crate::model::Role;
use crate::model::exit::Exit;
use crate::model::judge::{Ending, Rules};
use crate::model::ranks::{self, GroupStatus, RankState, RankStatus, StartError, name_ranks};
use crate::model::verdict::Outcome;
use crate::plan::Case;
use crate::plan::launch::Launch;
use crate::plan::launcher::{Launcher, Meeting};
use crate::suite::spec::Ready;
use crate::sys::{self, lock};
use reports::Reports;

const START_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a launcher may take to end after all of its ranks have.
const LAUNCHER_PATIENCE: Duration = Duration::from_secs(30);

pub struct Rank {
    pub launch: Launch,
    /// Its present process's position in the crew, once it has had one.
    member: Option<usize>,
    restarts: u32,
    pub reports: Arc<Mutex<Reports>>,
}

pub struct Group {
    case: Case,
    rules: Rules,
    pub ranks: Vec<Rank>,
    launcher: Launcher,
    /// The launcher's own members of the crew.
    launchers: Vec<usize>,
    /// The ranks that a fault has killed or stopped, in their present lives.
    victims: Vec<usize>,
    health_timeout: Option<Duration>,
    leases: Vec<Lease>,
}

impl Group {
    /// Nothing runs until `start`.
    pub fn new(case: &Case, crew: &Crew, mut launches: Vec<Launch>) -> Result<Self, Halt> {
        let (run, mut leases) = (crew.run, Vec::new());
        sys::allow_more_open_files(launches.len());
        let has_replicas = case.get(|spec| spec.replica_group_size.as_ref()).is_some();
        let groups = launches.chunk_by_mut(|a, b| a.seat.standing.group == b.seat.standing.group);
        for (number, group) in groups.enumerate().filter(|_| has_replicas) {
            let leader = group[0].seat.host;
            let (lease, granted) = run.lease_port(leader, case.id.clone(), false)?;
            leases.push(lease);
            let variables = [
                ("REPLICA_GROUP", number.to_string()),
                ("REPLICA_GROUP_SIZE", group.len().to_string()),
                ("REPLICA_MASTER_ADDR", run.site.hosts[leader].address.clone()),
                ("REPLICA_MASTER_PORT", granted.port.to_string()),
            ];
            group
                .iter_mut()
                .for_each(|launch| launch.env.extend(variables.clone().map(|(name, value)| (name.to_owned(), value))));
        }
        let rank = |launch| Rank { launch, member: None, restarts: 0, reports: Arc::default() };
        Ok(Self {
            case: case.clone(),
            rules: run.rules(case),
            ranks: launches.into_iter().map(rank).collect(),
            launcher: Launcher::of(case)?,
            launchers: Vec::new(),
            victims: Vec::new(),
            health_timeout: case.get(|spec| spec.health_timeout).and_then(|limit| run.settings.scaled(limit.0)),
            leases,
        })
    }

    fn all(&self) -> Vec<usize> {
        (0..self.ranks.len()).collect()
    }

    pub fn member<'a>(&self, crew: &'a Crew, rank: usize) -> Option<&'a Member> {
        self.ranks[rank].member.map(|member| &crew.members[member])
    }

    fn members(&self, ranks: &[usize]) -> Vec<usize> {
        ranks.iter().filter_map(|&rank| self.ranks[rank].member).collect()
    }

    pub fn start(&mut self, crew: &mut Crew) -> Result<(), Halt> {
        self.start_ranks(crew, &self.all())
    }

    /// Ends a replica group's ranks and starts them anew. If that fails, it may be tried again.
    pub fn replace(&mut self, crew: &mut Crew, group: usize) -> Result<(), Halt> {
        let ranks: Vec<usize> =
            self.all().into_iter().filter(|&rank| self.ranks[rank].launch.seat.standing.group == group).collect();
        if ranks.is_empty() {
            return Err(Halt::error(format!("there is no replica group {group}")));
        } else if self.launcher != Launcher::Builtin {
            return Err(Halt::error("only the builtin launcher can replace ranks"));
        }
        crew.stop(&self.members(&ranks), Ending::Stopped)?;
        self.victims.retain(|victim| !ranks.contains(victim));
        for &rank in &ranks {
            let rank = &mut self.ranks[rank];
            rank.restarts += 1;
            rank.reports = Arc::default();
            rank.launch.env.insert("RESTART_COUNT".to_owned(), rank.restarts.to_string());
        }
        self.start_ranks(crew, &ranks)
    }

    fn start_ranks(&mut self, crew: &mut Crew, ranks: &[usize]) -> Result<(), Halt> {
        let Err(halt) = self.bring_up(crew, ranks) else { return Ok(()) };
        if !matches!(halt, Halt::Overdue(_)) {
            // One fault is enough to report.
            let _ = crew.stop(&[self.members(ranks), self.launchers.clone()].concat(), Ending::Stopped);
        }
        Err(match halt {
            Halt::Verdict(verdict) if verdict.outcome == Outcome::Error => {
                Halt::NotStarted(StartError::Failed(verdict.reason))
            }
            other => other,
        })
    }

    fn bring_up(&mut self, crew: &mut Crew, ranks: &[usize]) -> Result<(), Halt> {
        let limit = crew.run.settings.scaled(self.case.get(|spec| spec.start_timeout).map_or(START_TIMEOUT, |it| it.0));
        let (began, token) = (Instant::now(), format!("{:x}", fastrand::u64(..)));
        let ready = Ready::of(self.case.get(|spec| spec.ready.as_ref())).output;
        for &number in ranks {
            let rank = &mut self.ranks[number];
            let mut watching = Watching { ready: ready.clone(), ..Watching::for_output(&self.case, Role::Rank) };
            watching.patterns.extend(self.case.all(|spec| &spec.faults).filter_map(|fault| fault.on_output.clone()));
            watching.readers.push(Reports::reader(&rank.reports));
            watching.name = (rank.restarts > 0).then(|| format!("rank {number} restart {}", rank.restarts));
            let mut launch = rank.launch.clone();
            if self.launcher == Launcher::Torchrun {
                // torchrun has a port of its own, so that rank 0 can serve on MASTER_PORT as under any launcher.
                launch.env.insert("TORCHELASTIC_USE_AGENT_STORE".to_owned(), "False".to_owned());
            }
            rank.member = Some(crew.start_with(launch, watching, |id, program| match self.launcher {
                Launcher::Builtin => Request::Spawn(id, program),
                _ => Request::Expect(id, guest::name(&token, &number.to_string()), program),
            })?);
        }
        if self.launcher != Launcher::Builtin {
            self.start_launchers(crew, &token)?;
            self.await_all(crew, ranks, began, limit, |member| member.attached)?;
            self.members(ranks).into_iter().for_each(|member| crew.members[member].process.admit());
        }
        self.await_all(
            crew,
            ranks,
            began,
            limit,
            |member| if ready.is_some() { member.ready } else { member.pid.is_some() },
        )?;
        // Silence while waiting for the launcher or for slower ranks does not count.
        self.members(ranks)
            .into_iter()
            .for_each(|member| lock(&crew.members[member].tap).capture.last_output = Instant::now());
        Ok(())
    }

    fn start_launchers(&mut self, crew: &mut Crew, token: &str) -> Result<(), Halt> {
        let (run, launches) = (crew.run, self.ranks.iter().map(|rank| rank.launch.clone()).collect::<Vec<_>>());
        let mut executables = HashMap::new();
        for host in launches.iter().map(|launch| launch.seat.host) {
            if let Entry::Vacant(entry) = executables.entry(host) {
                let link = run.hosts[host].link()?;
                // Any reply shows that the agent has taken in the requests before it, and so expects its ranks.
                link.ask(|id| Request::Find(id, Default::default()))?;
                entry.insert(link.hello.executable.clone());
            }
        }
        let (lease, granted) = run.lease_port(launches[0].seat.host, self.case.id.clone(), false)?;
        self.leases.push(lease);
        let wrapper =
            |host| [&executables[&host], AS_FABRUN, "rank", self.launcher.name(), token].map(str::to_owned).into();
        let meeting = Meeting { wrapper: &wrapper, port: granted.port };
        for launch in self.launcher.launches(&run.site, &self.case, &launches, &meeting)? {
            let name = format!("{} on {}", self.launcher.name(), run.site.hosts[launch.seat.host].name);
            self.launchers.push(crew.start(launch, Watching { name: Some(name), ..Watching::default() })?);
        }
        Ok(())
    }

    /// Waits until all of these ranks have reached a step of their start.
    fn await_all(
        &self,
        crew: &mut Crew,
        ranks: &[usize],
        began: Instant,
        limit: Option<Duration>,
        has_reached: impl Fn(&Member) -> bool,
    ) -> Result<(), Halt> {
        let members = self.members(ranks);
        let have_all_reached = |crew: &Crew| members.iter().all(|&member| has_reached(&crew.members[member]));
        let quitter = |crew: &Crew| {
            let is_awaited = |member: &usize| {
                members.contains(member)
                    || (self.launchers.contains(member) && members.iter().any(|&it| !crew.members[it].attached))
            };
            crew.ended.iter().copied().find(|member| !has_reached(&crew.members[*member]) && is_awaited(member))
        };
        // A skip, or a failure after the start, is the supervisor's to judge, and the rest may never come.
        let is_decided = |crew: &Crew| {
            let decides = |&rank: &usize| match self.state(crew, rank) {
                RankState::Skipped => true,
                RankState::Errored | RankState::Died => self.member(crew, rank).is_some_and(|it| it.ready),
                _ => false,
            };
            !crew.ended.is_empty() && ranks.iter().any(decides)
        };
        let patience = limit.map(|limit| limit.saturating_sub(began.elapsed()));
        crew.wait(patience, |crew| have_all_reached(crew) || quitter(crew).is_some() || is_decided(crew))?;
        if is_decided(crew) {
            return Ok(());
        } else if let Some(member) = quitter(crew).map(|member| &crew.members[member]) {
            let exit = member.exit.unwrap_or(Exit::SUCCESS);
            return Err(Halt::error(format!("{} ended with {exit} before the ranks were ready", member.name)));
        }
        let late: Vec<usize> =
            ranks.iter().copied().filter(|&rank| !self.member(crew, rank).is_some_and(&has_reached)).collect();
        match limit.filter(|_| !late.is_empty()) {
            Some(limit) => {
                Err(Halt::NotStarted(StartError::TimedOut(format!("{} not ready after {limit:?}", name_ranks(&late)))))
            }
            None => Ok(()),
        }
    }

    pub fn state(&self, crew: &Crew, rank: usize) -> RankState {
        let Some(member) = self.member(crew, rank) else { return RankState::Stopped };
        let is_silent = |limit| lock(&member.tap).capture.last_output.elapsed() >= limit;
        match member.ending {
            None if self.health_timeout.is_some_and(is_silent) => RankState::Silent,
            None => RankState::Running,
            Some(Ending::Idle(_)) => RankState::Silent,
            Some(Ending::TimedOut(_)) => RankState::TimedOut,
            Some(ending @ Ending::Exited(exit)) if !member.dismissed => {
                match (self.rules.process(ending).outcome, exit) {
                    (Outcome::Passed, _) => RankState::Finished,
                    (Outcome::Skipped, _) => RankState::Skipped,
                    (_, Exit::Signal(_)) => RankState::Died,
                    (_, Exit::Code(_)) => RankState::Errored,
                }
            }
            Some(_) => RankState::Stopped,
        }
    }

    pub fn ranks_where(&self, crew: &Crew, wanted: impl Fn(RankState) -> bool) -> Vec<usize> {
        (0..self.ranks.len()).filter(|&rank| wanted(self.state(crew, rank))).collect()
    }

    /// The failed ranks, the first to fail first. A victim's peers can be seen to end before it is.
    fn failures(&self, crew: &Crew) -> Vec<usize> {
        let mut failed = self.ranks_where(crew, RankState::is_failure);
        failed.sort_by_cached_key(|rank| {
            let turn = crew.ended.iter().position(|&member| Some(member) == self.ranks[*rank].member);
            let last_heard = self.member(crew, *rank).map(|member| lock(&member.tap).capture.last_output);
            (!self.victims.contains(rank), turn.unwrap_or(usize::MAX), last_heard)
        });
        failed
    }

    pub fn status(&self, crew: &Crew) -> GroupStatus {
        let status = |(number, rank): (usize, &Rank)| {
            let (seat, pid) = (rank.launch.seat, self.member(crew, number).and_then(|member| member.pid));
            let process_counters = lock(&rank.reports).counters(pid.unwrap_or(0));
            RankStatus {
                rank: number,
                host: crew.run.site.hosts[seat.host].name.clone(),
                local_rank: seat.standing.local_rank,
                node_rank: seat.standing.node_rank,
                replica_group: seat.standing.group,
                state: self.state(crew, number),
                pid,
                restarts: rank.restarts,
                counters: ranks::sum(process_counters.values()),
                process_counters,
            }
        };
        let ranks: Vec<RankStatus> = self.ranks.iter().enumerate().map(status).collect();
        let mut failing_groups: Vec<usize> =
            ranks.iter().filter(|it| it.state.is_failure()).map(|it| it.replica_group).collect();
        failing_groups.dedup();
        let counters = ranks::sum(ranks.iter().map(|rank| &rank.counters));
        GroupStatus { cause: self.failures(crew).first().copied(), failing_groups, counters, ranks }
    }

    /// Ends the ranks that still run, which count as having ended with `ending`, and then the launcher.
    pub fn shut_down(&self, crew: &mut Crew, ending: Ending) -> Result<(), Halt> {
        let have_finished = self.ranks_where(crew, |state| state != RankState::Finished).is_empty();
        crew.stop(&self.members(&self.all()), ending)?;
        let have_ended = |crew: &Crew| self.launchers.iter().all(|&member| crew.members[member].ending.is_some());
        if have_finished && !crew.linger(LAUNCHER_PATIENCE, have_ended)? {
            crew.warnings.push(format!("{} outlived its ranks and was stopped", self.launcher.name()));
        }
        crew.stop(&self.launchers, Ending::Stopped)
    }
}
