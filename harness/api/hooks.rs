//! What a worker group calls, and how it fails.

use super::{Stop, WorkerGroup};
use crate::execute::Halt;
use crate::model::judge::Rules;
use crate::model::ranks::{GroupStatus, StartError, name_ranks};
use crate::model::verdict::Outcome;

/// Why a [`WorkerGroup`] could not do what was asked.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GroupError {
    /// The ranks, or their replacements, did not start.
    #[error(transparent)]
    Start(#[from] StartError),
    /// A group starts only once.
    #[error("the group has been started before")]
    AlreadyStarted,
    /// It has not been started, or has been shut down.
    #[error("the group is not running")]
    NotRunning,
    /// A command could not run beside these ranks.
    #[error("dead: {}", name_ranks(.0))]
    RanksDead(Vec<usize>),
    /// A skip, the time limit, a lost host, or what a hook has to say.
    #[error(transparent)]
    Stop(#[from] Stop),
}

impl From<GroupError> for Stop {
    fn from(error: GroupError) -> Self {
        match error {
            GroupError::Stop(stop) => stop,
            GroupError::RanksDead(_) => Self::Failed(error.to_string()),
            _ => Self::Error(error.to_string()),
        }
    }
}

impl From<Halt> for GroupError {
    fn from(halt: Halt) -> Self {
        Self::Stop(match halt {
            Halt::NotStarted(error) => return Self::Start(error),
            Halt::Verdict(verdict) if verdict.outcome == Outcome::Skipped => Stop::Skipped(verdict.reason),
            Halt::Verdict(verdict) => Stop::Error(verdict.reason),
            Halt::Overdue(ending) => Stop::Failed(Rules::default().process(ending).reason),
            Halt::Blocked(why) => Stop::Error(why),
            Halt::Lost(lost) => Stop::Error(lost.to_string()),
            Halt::Interrupted => Stop::Error("interrupted".to_owned()),
        })
    }
}

/// Called around what a [`WorkerGroup`] does. An error fails that operation, except in a shutdown.
#[allow(unused_variables)]
pub trait Hooks {
    /// Before anything is leased.
    fn before_start(&mut self) -> Result<(), GroupError> {
        Ok(())
    }

    /// Once all ranks are ready. An error ends them again.
    fn after_start(&mut self, group: &mut WorkerGroup) -> Result<(), GroupError> {
        Ok(())
    }

    /// Before a command runs beside the ranks.
    fn before_execute(&mut self, argv: &[&str]) -> Result<(), GroupError> {
        Ok(())
    }

    /// With each status that is polled.
    fn after_poll(&mut self, status: &GroupStatus) -> Result<(), GroupError> {
        Ok(())
    }

    /// Before a replica group's ranks are ended.
    fn before_replace(&mut self, group: &mut WorkerGroup, replica_group: usize) -> Result<(), GroupError> {
        Ok(())
    }

    /// Once their replacements are ready.
    fn after_replace(&mut self, group: &mut WorkerGroup, replica_group: usize) -> Result<(), GroupError> {
        Ok(())
    }

    /// The tear-down, while the ranks still run. An error goes into the [`Shutdown`](crate::Shutdown).
    fn before_shutdown(&mut self, group: &mut WorkerGroup) -> Result<(), GroupError> {
        Ok(())
    }

    /// Once the ranks are gone.
    fn after_shutdown(&mut self, status: &GroupStatus) {}

    /// Before the ranks are killed.
    fn before_abort(&mut self) {}
}
