//! The processes of one launch of a case, in any of the four shapes. Every kind is built on this.

use std::sync::Arc;

use super::pair::plan::PairPlan;
use super::pair::run::run_pair;
use super::ranks::group::RankGroup;
use super::ranks::plan::RankPlan;
use super::ranks::supervisor::supervise;
use crate::execute::abort::Abort;
use crate::execute::attempt::Attempt;
use crate::execute::context::Context;
use crate::execute::devices;
use crate::execute::process_set::ProcessSet;
use crate::execute::requirements::{Requirements, Step};
use crate::execute::reservation::Reservation;
use crate::format::case::CaseResult;
use crate::input::InputError;
use crate::model::Role;
use crate::model::verdict::Verdict;
use crate::plan::demand::{HostsWanted, Quorum};
use crate::plan::launch::{Commands, Launch, base_command};
use crate::plan::placement::Placement;
use crate::plan::resolved::Resolved;
use crate::plan::site::Site;
use crate::suite::spec::Shape;

pub struct Workload {
    pub case: Arc<Resolved>,
    pub layout: Layout,
}

pub enum Layout {
    /// A first process, and any clients.
    Pair(PairPlan),
    Ranks(Arc<RankPlan>),
}

impl Workload {
    pub fn new(case: Arc<Resolved>) -> Result<Self, InputError> {
        let layout = match case.test.shape {
            Shape::Unit | Shape::ClientServer | Shape::Multinode => Layout::Pair(PairPlan::new(&case)?),
            Shape::Ranks => Layout::Ranks(Arc::new(RankPlan::new(case.clone())?)),
        };
        Ok(Self { case, layout })
    }

    pub fn hosts_wanted(&self) -> HostsWanted {
        match &self.layout {
            Layout::Pair(plan) => plan.hosts_wanted(&self.case),
            Layout::Ranks(plan) => HostsWanted::All { devices: plan.request.device_kind, quorum: Quorum::Two },
        }
    }

    /// What exclusion patterns are searched in: one command for each role.
    pub fn base_commands(&self) -> Result<Vec<String>, InputError> {
        let case = &self.case;
        match &self.layout {
            Layout::Pair(plan) => {
                let command = |&role| base_command(case, role, plan.memory(case, role), plan.process_count());
                plan.roles().iter().map(command).collect()
            }
            Layout::Ranks(plan) => {
                let world_size = plan.request.fixed_count().unwrap_or(1);
                Ok(vec![base_command(case, Role::Rank, plan.request.memory, world_size)?])
            }
        }
    }

    /// A baseline holds only for the same ones.
    pub fn commands_of_all(workloads: &[Self]) -> Result<Vec<String>, InputError> {
        let mut commands = Vec::new();
        for workload in workloads {
            commands.extend(workload.base_commands()?);
        }
        commands.dedup();
        Ok(commands)
    }

    /// Its processes on these hosts, as far as they are known without asking a host.
    pub fn planned_placements(&self, site: &Site, hosts: &[usize]) -> Result<Vec<Placement>, InputError> {
        match &self.layout {
            Layout::Pair(plan) => Ok(plan.place(&self.case, hosts)),
            Layout::Ranks(plan) => plan.planned_placements(site, hosts),
        }
    }

    /// What it would launch on these hosts, a launcher's own processes too.
    pub fn preview(&self, site: &Site, hosts: &[usize]) -> Result<Vec<Launch>, InputError> {
        let placements = self.planned_placements(site, hosts)?;
        let commands = Commands { site, case: &self.case, placements: &placements };
        let mut launches = placements.iter().map(|&it| commands.preview(it)).collect::<Result<Vec<_>, _>>()?;
        if let Layout::Ranks(plan) = &self.layout {
            launches.extend(plan.launcher.preview(site, &self.case, &launches)?);
        }
        Ok(launches)
    }

    /// Unlike a plan's, these follow what the hosts really have.
    fn placements(&self, context: &Context, hosts: &[usize]) -> Result<Vec<Placement>, Abort> {
        match &self.layout {
            Layout::Pair(plan) => Ok(plan.place(&self.case, hosts)),
            Layout::Ranks(plan) => plan.place(context, hosts),
        }
    }

    fn requirements<'a>(&'a self, context: &'a Context, placements: &'a [Placement]) -> Requirements<'a> {
        let launcher = match &self.layout {
            Layout::Pair(_) => None,
            Layout::Ranks(plan) => plan.launcher.need(placements),
        };
        Requirements { context, case: &self.case, placements, launcher }
    }

    /// Finds out whether it would be skipped on these hosts, without leasing anything.
    pub fn check(&self, context: &Context, hosts: &[usize], steps: &[Step]) -> Result<(), Abort> {
        self.requirements(context, &self.placements(context, hosts)?).check(steps).map(drop)
    }

    pub fn reserve(&self, attempt: &Attempt, warnings: &mut Vec<String>) -> Result<Reservation, Abort> {
        let context = attempt.context();
        let hosts = &attempt.assignment.hosts;
        let wanted = self.hosts_wanted();
        let takes_all = matches!(wanted, HostsWanted::All { .. });
        for kind in wanted.device_kinds() {
            warnings.extend(devices::report_troubles(context, hosts, kind, takes_all));
        }
        let placements = self.placements(context, hosts)?;
        let reservation = Reservation::take(attempt, &self.case, &self.requirements(context, &placements))?;
        if let Layout::Ranks(plan) = &self.layout {
            warnings.extend(plan.idle_hosts(&context.site, hosts, &placements));
        }
        Ok(reservation)
    }

    /// Runs the processes, and judges their exits and output.
    pub fn run_processes(
        &self,
        processes: &mut ProcessSet,
        launches: Vec<Launch>,
        result: &mut CaseResult,
    ) -> Result<Verdict, Abort> {
        match &self.layout {
            Layout::Pair(plan) => run_pair(&self.case, plan, processes, launches),
            Layout::Ranks(plan) => {
                let mut group = RankGroup::new(plan, &processes.context, launches)?;
                supervise(&mut group, processes, result, &mut |_, _| Ok(true))
            }
        }
    }
}
