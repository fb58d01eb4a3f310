//! A group of ranks under the control of a test written in Rust.

use std::time::{Duration, Instant};

use super::hooks::{GroupError, Hooks};
use super::{Cluster, Stop, Test};
use crate::execute::crew::{Crew, Watching};
use crate::execute::ranks::Group;
use crate::execute::stage::Stage;
use crate::execute::{Halt, Turn, file_name};
use crate::format::process::ProcessRecord;
use crate::model::judge::Ending;
use crate::model::ranks::{GroupStatus, RankState, StartError};
use crate::plan::launch::Launch;
use crate::suite::spec::Kind;
use crate::sys::lock;

/// Ranks that a test starts, watches and ends by itself. Dropping it ends them.
///
/// Of its [`Test`]'s keys, those that judge or inject faults do not apply: that is the caller's part.
pub struct WorkerGroup<'a> {
    cluster: &'a Cluster,
    test: Test,
    hooks: Vec<Box<dyn Hooks + 'a>>,
    running: Option<Running>,
    has_ended: bool,
}

struct Running {
    group: Group,
    crew: Crew,
    stage: Stage,
}

/// What a shutdown found. Its troubles stand beside the status, so that they cannot hide it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Shutdown {
    /// How each rank ended.
    pub status: GroupStatus,
    /// Tear-downs that failed because ranks were dead.
    pub warnings: Vec<String>,
    /// Any other tear-down that failed. These fail the run of a [`Harness`](crate::Harness).
    pub errors: Vec<String>,
}

impl<'a> WorkerGroup<'a> {
    pub(super) fn new(cluster: &'a Cluster, test: Test) -> Self {
        Self { cluster, test, hooks: Vec::new(), running: None, has_ended: false }
    }

    /// Adds hooks, which are called in the order in which they were added.
    #[must_use]
    pub fn with_hooks(mut self, hooks: impl Hooks + 'a) -> Self {
        self.hooks.push(Box::new(hooks));
        self
    }

    /// Calls every hook. What a hook does to the group calls none.
    fn call(&mut self, mut hook: impl FnMut(&mut dyn Hooks, &mut Self) -> Result<(), GroupError>) -> Vec<GroupError> {
        let mut hooks = std::mem::take(&mut self.hooks);
        let errors = hooks.iter_mut().filter_map(|hooks| hook(hooks.as_mut(), self).err()).collect();
        self.hooks = hooks;
        errors
    }

    fn check(
        &mut self,
        hook: impl FnMut(&mut dyn Hooks, &mut Self) -> Result<(), GroupError>,
    ) -> Result<(), GroupError> {
        self.call(hook).into_iter().next().map_or(Ok(()), Err)
    }

    fn running(&mut self) -> Result<&mut Running, GroupError> {
        self.running.as_mut().ok_or(GroupError::NotRunning)
    }

    /// Starts all ranks or none. After a failure it may be called again.
    pub fn start(&mut self) -> Result<(), GroupError> {
        if self.running.is_some() || self.has_ended {
            return Err(GroupError::AlreadyStarted);
        }
        let by_hook = |error: GroupError| GroupError::Start(StartError::Failed(format!("a hook: {error}")));
        self.check(|hooks, _| hooks.before_start()).map_err(by_hook)?;
        let started =
            self.bring_up().and_then(|()| self.check(|hooks, group| hooks.after_start(group)).map_err(by_hook));
        if started.is_err() {
            self.end(Vec::new());
        }
        started
    }

    fn bring_up(&mut self) -> Result<(), GroupError> {
        let (run, case) = (self.cluster.run, self.cluster.case(self.test.clone())?);
        if case.test.kind != Kind::Ranks {
            return Err(Stop::Error("a worker group needs a test of the kind `ranks`".to_owned()).into());
        }
        let turn = Turn { waiting_since: Instant::now(), ..self.cluster.turn };
        run.hosts.connect(&run.site.hosts_for(&case, 0)).map_err(Halt::from)?;
        let mut stage = Stage::lease(run, &case, &run.site.hosts_for(&case, 0), turn)?;
        let crew = Crew::new(run, &case.id, run.settings.out.join("logs").join(file_name(&case.id)), run.limits(&case));
        match stage.launches(&case, &crew.logs).and_then(|launches| Group::new(&case, &crew, launches)) {
            Ok(group) => {
                let Running { group, crew, .. } = self.running.insert(Running { group, crew, stage });
                Ok(group.start(crew)?)
            }
            Err(halt) => {
                lock(&run.errors).extend(stage.finish());
                Err(halt.into())
            }
        }
    }

    /// Runs a command beside every rank, with its variables and directory, and returns how each copy
    /// ended. It gives up as soon as a rank is dead, since the copies might wait for it for ever.
    pub fn execute(&mut self, argv: &[&str]) -> Result<Vec<ProcessRecord>, GroupError> {
        self.check(|hooks, _| hooks.before_execute(argv))?;
        let Running { group, crew, .. } = self.running()?;
        let (first, argv) = (crew.members.len(), argv.iter().map(|&word| word.to_owned()).collect::<Vec<_>>());
        let dead = |crew: &Crew| group.ranks_where(crew, RankState::is_failure);
        let is_done = |crew: &Crew| crew.members[first..].iter().all(|member| member.ending.is_some());
        let mut run_all = || -> Result<(), Halt> {
            crew.linger(Duration::ZERO, |_| false)?;
            for (number, rank) in
                group.ranks.iter().enumerate().take(if dead(crew).is_empty() { usize::MAX } else { 0 })
            {
                let watching = Watching { name: Some(format!("rank {number} command {first}")), ..Watching::default() };
                crew.start(Launch { argv: argv.clone(), ..rank.launch.clone() }, watching)?;
            }
            crew.wait(None, |crew| is_done(crew) || !dead(crew).is_empty()).map(drop)
        };
        let ran = run_all();
        let is_complete = crew.members.len() > first && is_done(crew);
        crew.stop(&(first..crew.members.len()).collect::<Vec<_>>(), Ending::Stopped).and(ran)?;
        if !is_complete {
            return Err(GroupError::RanksDead(dead(crew)));
        }
        Ok(crew.members[first..].iter().map(|member| member.record(crew.run)).collect())
    }

    /// The status as soon as a rank has failed or none is running, and at the latest after `patience`.
    pub fn poll(&mut self, patience: Duration) -> Result<GroupStatus, GroupError> {
        let Running { group, crew, .. } = self.running()?;
        let has = |crew: &Crew, wanted: fn(RankState) -> bool| !group.ranks_where(crew, wanted).is_empty();
        crew.wait(Some(patience), |crew| {
            has(crew, RankState::is_failure) || !has(crew, |state| state == RankState::Running)
        })?;
        crew.linger(Duration::ZERO, |_| false)?;
        let status = group.status(crew);
        self.check(|hooks, _| hooks.after_poll(&status)).map(|()| status)
    }

    /// Ends a replica group's ranks and starts them anew with the same world ranks. The others are
    /// untouched. After a failure it may be called again.
    pub fn replace(&mut self, replica_group: usize) -> Result<(), GroupError> {
        self.running()?;
        self.check(|hooks, group| hooks.before_replace(group, replica_group))?;
        let Running { group, crew, .. } = self.running()?;
        group.replace(crew, replica_group)?;
        self.check(|hooks, group| hooks.after_replace(group, replica_group))
    }

    /// Ends the ranks that still run: TERM, then KILL after the grace period.
    pub fn shutdown(&mut self) -> Result<Shutdown, GroupError> {
        self.running()?;
        let troubles = self.call(|hooks, group| hooks.before_shutdown(group));
        self.has_ended = true;
        let shutdown = self.end(troubles).ok_or(GroupError::NotRunning)?;
        self.hooks.iter_mut().for_each(|hooks| hooks.after_shutdown(&shutdown.status));
        Ok(shutdown)
    }

    /// Kills the ranks at once, without the shutdown hooks.
    pub fn abort(&mut self) -> Result<(), GroupError> {
        self.running()?;
        self.hooks.iter_mut().for_each(|hooks| hooks.before_abort());
        self.running()?.crew.members.iter().for_each(|member| member.process.stop(Duration::ZERO));
        self.has_ended = true;
        self.end(Vec::new());
        Ok(())
    }

    fn end(&mut self, mut troubles: Vec<GroupError>) -> Option<Shutdown> {
        let Running { group, mut crew, stage } = self.running.take()?;
        troubles.extend(
            group.shut_down(&mut crew, Ending::Stopped).and(crew.stop_all(Ending::Stopped)).err().map(Into::into),
        );
        let mut shutdown =
            Shutdown { status: group.status(&crew), warnings: std::mem::take(&mut crew.warnings), errors: Vec::new() };
        for trouble in troubles {
            let is_excused = matches!(trouble, GroupError::RanksDead(_));
            if is_excused { &mut shutdown.warnings } else { &mut shutdown.errors }.push(trouble.to_string());
        }
        if shutdown.status.cause.is_some() { &mut shutdown.warnings } else { &mut shutdown.errors }
            .extend(stage.finish());
        lock(&crew.run.errors).extend(shutdown.errors.iter().map(|error| format!("after {}: {error}", crew.owner)));
        lock(&self.cluster.processes).extend(crew.records());
        Some(shutdown)
    }
}

impl Drop for WorkerGroup<'_> {
    fn drop(&mut self) {
        self.end(Vec::new());
    }
}
