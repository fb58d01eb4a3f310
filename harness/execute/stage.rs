//! All that comes before and after a case's processes: seats, requirements, leases and fixtures.

use std::path::Path;

use super::crew::Limits;
use super::lease::{Held, Wish};
use super::requires::Needs;
use super::setup::CaseFixtures;
use super::{Halt, Run, Turn, devices};
use crate::model::judge::Rules;
use crate::model::ranks::StartError;
use crate::model::{Memory, Role};
use crate::plan::Case;
use crate::plan::launch::Launch;
use crate::plan::ranks::{RankRequest, Room};
use crate::plan::site::Seat;
use crate::suite::spec::{Kind, Shape};

pub struct Stage {
    run: &'static Run,
    pub seats: Vec<Seat>,
    fixtures: CaseFixtures,
    held: Held,
}

impl Stage {
    /// Checks what the case needs of these hosts, and takes its leases.
    pub fn lease(run: &'static Run, case: &Case, hosts: &[usize], turn: Turn) -> Result<Self, Halt> {
        let seats = run.seats(case, hosts)?;
        let needs = Needs::of(run, case, &seats)?;
        needs.check()?;
        let mut held = Wish { run, case, seats: &seats, turn }.acquire()?;
        held.grants.iter_mut().zip(&seats).for_each(|(grant, seat)| grant.program_dir = needs.program_dir(seat));
        devices::wait_until_unused(run, &seats, &held.grants)?;
        Ok(Self { run, seats, fixtures: CaseFixtures::default(), held })
    }

    /// Holds the hosts for a case whose launches each take their own stage. A benchmark that would only be
    /// skipped does not wait for them.
    pub fn hold(run: &'static Run, case: &Case, hosts: &[usize], turn: Turn) -> Result<Self, Halt> {
        let check = |form| Needs::of(run, form, &run.seats(form, hosts)?)?.check();
        if case.test.kind == Kind::Benchmark && !case.forms().skip(1).any(|form| check(form).is_ok()) {
            check(case)?;
        }
        let seats: Vec<Seat> = hosts.iter().map(|&host| Seat::new(Role::Host, host)).collect();
        // Its keys would claim the ports and cores that its launches need.
        let bare = Case { layers: Vec::new(), variants: Vec::new(), ..case.clone() };
        let held = Wish { run, case: &bare, seats: &seats, turn }.acquire()?;
        Ok(Self { run, seats, fixtures: CaseFixtures::default(), held })
    }

    /// Sets the fixtures up, and fills in the commands.
    pub fn launches(&mut self, case: &Case, logs: &Path) -> Result<Vec<Launch>, Halt> {
        self.fixtures.set_up(self.run, case, &self.seats, &mut self.held.grants, logs)?;
        Ok(self.run.site.launches(case, &self.seats, self.held.grants.clone())?)
    }

    /// Warnings of the hosts on which `per_device` found nothing.
    pub fn idle_hosts(&self, case: &Case, hosts: &[usize]) -> Vec<String> {
        let is_per_device =
            self.seats[0].role == Role::Rank && RankRequest::of(case).is_ok_and(|it| it.is_per_device());
        let idle = hosts.iter().filter(|&&host| is_per_device && self.seats.iter().all(|seat| seat.host != host));
        idle.map(|&host| {
            format!("{} has no {} device, and so no rank", self.run.site.hosts[host].name, self.seats[0].memory.name())
        })
        .collect()
    }

    /// Returns the tear-downs that failed.
    pub fn finish(self) -> Vec<String> {
        self.fixtures.finish()
    }
}

impl Run {
    /// Unlike a plan's seats, these follow what the hosts really have.
    pub fn seats(&self, case: &Case, hosts: &[usize]) -> Result<Vec<Seat>, Halt> {
        if case.test.shape != Shape::Ranks {
            return Ok(self.site.seats_on(case, hosts)?);
        }
        let request = RankRequest::of(case)?;
        let rooms = hosts.iter().map(|&host| self.room(host, &request)).collect::<Result<Vec<_>, _>>()?;
        // A sweep must not measure one host in the name of two.
        let least = if case.test.kind == Kind::Sweep { rooms.len() } else { 1 };
        if case.memory(Role::Rank) != Memory::Host && rooms.iter().filter(|room| room.devices > 0).count() < least {
            return Err(Halt::skip(format!("no {} device", request.memory.name())));
        }
        let seats = request.place(&rooms).map_err(|why| Halt::NotStarted(StartError::CannotFit(why)))?;
        request.check(case, Some(seats.len()))?;
        Ok(seats)
    }

    fn room(&self, host: usize, request: &RankRequest) -> Result<Room, Halt> {
        let mut room = Room { host, devices: 0, capacity: self.hosts[host].spec.resources.clone() };
        room.capacity.entry("cpu".to_owned()).or_insert(self.hosts[host].link()?.hello.cores as f64);
        if request.memory != Memory::Host {
            room.devices = self.inventory(host, request.memory)?.visible.len();
            room.capacity.insert(request.memory.name().to_owned(), room.devices as f64);
        }
        Ok(room)
    }

    pub fn limits(&self, case: &Case) -> Limits {
        let timeout = case.get(|spec| spec.timeout).map_or(self.settings.timeout, |timeout| timeout.0);
        let least = case.get(|spec| spec.timeout_at_least).filter(|_| !timeout.is_zero());
        Limits {
            timeout: self.settings.scaled(least.map_or(timeout, |least| timeout.max(least.0))),
            idle: case.get(|spec| spec.idle_timeout).and_then(|idle| self.settings.scaled(idle.0)),
        }
    }

    pub fn rules(&self, case: &Case) -> Rules {
        Rules {
            strict: case.get(|spec| spec.strict).unwrap_or(self.settings.strict),
            negative: case.flag(|spec| spec.negative),
            skip_codes: case.all(|spec| &spec.skip_codes).map(|&code| code.into()).collect(),
            abandoned_codes: case.all(|spec| &spec.abandoned_codes).map(|&code| code.into()).collect(),
            unanimous_skip: self.settings.unanimous_skip,
        }
    }
}
