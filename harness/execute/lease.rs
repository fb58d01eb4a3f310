//! Takes all of a case's leases, or none.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::{Halt, Run, Turn};
use crate::agent::protocol::{Claim, Granted, LeaseRequest, Mode, Reply, Request};
use crate::host::link::{Lease, Link};
use crate::interrupt;
use crate::model::Memory;
use crate::plan::Case;
use crate::plan::launch::Grant;
use crate::plan::site::Seat;
use crate::suite::spec::Shape;

/// Every case shares this lock, and an exclusive one holds it alone.
const HOST: &str = "the host";
/// An exclusive case holds this while it waits, which keeps new cases out so that it cannot starve.
const GATE: &str = "the next turn on the host";
/// How soon a refused case asks again.
pub const RETRY_AFTER: Duration = Duration::from_millis(20);

/// What a case holds while it runs.
pub struct Held {
    /// One for each seat.
    pub grants: Vec<Grant>,
    _leases: Vec<Lease>,
}

/// A machine and the seats on it, under whatever names it goes by.
struct Machine {
    link: Arc<Link>,
    /// The host whose agent holds the machine's locks.
    host: usize,
    seats: Vec<usize>,
}

pub struct Wish<'a> {
    pub run: &'a Run,
    pub case: &'a Case,
    pub seats: &'a [Seat],
    pub turn: Turn,
}

impl Wish<'_> {
    pub fn acquire(&self) -> Result<Held, Halt> {
        // Sorted by identity, so that every run takes its locks in the same order.
        let mut machines: BTreeMap<String, Machine> = BTreeMap::new();
        for (position, seat) in self.seats.iter().enumerate() {
            let link = self.run.hosts[seat.host].link()?;
            let machine = machines.entry(link.hello.machine.clone());
            machine.or_insert(Machine { link, host: seat.host, seats: Vec::new() }).seats.push(position);
        }
        let exclusive = self.case.is_exclusive() && !self.turn.is_nested;
        let mut gates = Vec::new();
        for machine in machines.values().filter(|_| exclusive) {
            let request = LeaseRequest { claims: vec![Claim::one(GATE, Mode::Exclusive)], ..self.request() };
            gates.push(self.persist(false, || self.run.take(machine.host, &machine.link, request.clone()))?.0);
        }
        self.persist(self.turn.may_yield && !exclusive, || self.take_all(&machines, exclusive))
    }

    fn persist<T>(&self, may_yield: bool, attempt: impl Fn() -> Result<T, Halt>) -> Result<T, Halt> {
        let limit = self.run.settings.lease_timeout;
        loop {
            match attempt() {
                Err(Halt::Blocked(why)) if self.turn.waiting_since.elapsed() >= limit => {
                    return Err(Halt::error(format!("no lease within {limit:?} (--lease-timeout): {why}")));
                }
                Err(Halt::Blocked(_)) if !may_yield => {}
                done => return done,
            }
            if !interrupt::sleep(RETRY_AFTER) {
                return Err(Halt::Interrupted);
            }
        }
    }

    fn request(&self) -> LeaseRequest {
        LeaseRequest { holder: self.case.id.clone(), ..LeaseRequest::default() }
    }

    fn take_all(&self, machines: &BTreeMap<String, Machine>, exclusive: bool) -> Result<Held, Halt> {
        let (mut leases, mut grants, mut port) = (Vec::new(), vec![Grant::default(); self.seats.len()], 0);
        for machine in machines.values() {
            let mut hosts: Vec<usize> = machine.seats.iter().map(|&seat| self.seats[seat].host).collect();
            hosts.sort_by_key(|&host| (host != machine.host, host));
            hosts.dedup();
            for host in hosts {
                let mut request = LeaseRequest {
                    tmp: self.case.uses("tmp") || !self.case.test.fixtures.is_empty(),
                    ..self.request()
                };
                if host == self.seats[0].host {
                    request.free_port = self.case.test.shape != Shape::Unit || self.case.uses("port");
                    request.fixed_ports = self.case.fixed_ports();
                }
                let (lease, granted) = if host == machine.host {
                    self.take_machine(machine, exclusive, &request, &mut grants)?
                } else {
                    self.run.take(host, &self.run.hosts[host].link()?, request)?
                };
                leases.push(lease);
                port = port.max(granted.port);
                for &seat in machine.seats.iter().filter(|&&seat| self.seats[seat].host == host) {
                    grants[seat].tmp.clone_from(&granted.tmp);
                }
            }
        }
        grants.iter_mut().for_each(|grant| grant.port = port);
        Ok(Held { grants, _leases: leases })
    }

    /// Takes a machine's locks and devices. Under `--pin free` it tries one device after another.
    fn take_machine(
        &self,
        machine: &Machine,
        exclusive: bool,
        request: &LeaseRequest,
        grants: &mut [Grant],
    ) -> Result<(Lease, Granted), Halt> {
        let settings = &self.run.settings;
        let mut users = Vec::new();
        for (position, seat) in machine.seats.iter().map(|&position| (position, &self.seats[position])) {
            if seat.memory != Memory::Host {
                users.push((position, seat, self.run.inventory(seat.host, seat.memory)?));
            }
        }
        let most = users.iter().map(|(.., inventory)| inventory.visible.len()).max().filter(|_| settings.pin_free);
        let mut step = 0;
        loop {
            let mut names = BTreeSet::new();
            for (position, seat, inventory) in &users {
                let index =
                    seat.device.unwrap_or(settings.first_device + self.turn.worker + step) % inventory.visible.len();
                grants[*position].pin(&self.run.site, self.case, seat, inventory, index);
                let used = (index..inventory.visible.len()).take(seat.device_count);
                names.extend(used.map(|index| inventory.lease_name(seat.memory, index)));
            }
            let mut claims = self.claims(machine, exclusive);
            claims.extend(names.into_iter().flat_map(|name| device_claims(name, settings.device_share)));
            step += 1;
            match self.run.take(machine.host, &machine.link, LeaseRequest { claims, ..request.clone() }) {
                Err(Halt::Blocked(_)) if step < most.unwrap_or(1) => {}
                done => return done,
            }
        }
    }

    fn claims(&self, machine: &Machine, exclusive: bool) -> Vec<Claim> {
        if exclusive {
            return vec![Claim::one(HOST, Mode::Exclusive)];
        }
        let mut claims = vec![Claim::one(GATE, Mode::Pass), Claim::one(HOST, Mode::Shared)];
        claims.retain(|_| !self.turn.is_nested);
        if self.run.settings.workers.is_none() && self.case.flag(|spec| spec.busy) {
            let cores = machine.link.hello.cores;
            let names = (0..cores).map(|core| format!("core {core}")).collect();
            claims.push(Claim { names, count: machine.seats.len().min(cores), mode: Mode::Exclusive });
        }
        claims
    }
}

impl Run {
    /// A port apart from the case's own, and with `tmp` a directory too.
    pub fn lease_port(&self, host: usize, holder: String, tmp: bool) -> Result<(Lease, Granted), Halt> {
        self.take(
            host,
            &self.hosts[host].link()?,
            LeaseRequest { holder, free_port: true, tmp, ..LeaseRequest::default() },
        )
    }

    fn take(&self, host: usize, link: &Arc<Link>, request: LeaseRequest) -> Result<(Lease, Granted), Halt> {
        let name = &self.hosts[host].spec.name;
        match link.ask(|id| Request::Lease(id, request))? {
            (id, Reply::Granted(granted)) => Ok((Lease { link: link.clone(), id }, granted)),
            (_, Reply::Busy(why)) => Err(Halt::Blocked(format!("on {name}, {why}"))),
            (_, Reply::Failed(why)) => Err(Halt::error(format!("on {name}, {why}"))),
            (_, Reply::Found(_)) => Err(Halt::error(format!("{name} gave the wrong reply to a lease"))),
        }
    }
}

/// A run that shares devices still keeps off one that another run holds alone.
fn device_claims(name: String, share: usize) -> Vec<Claim> {
    if share == 1 {
        return vec![Claim::one(name, Mode::Exclusive)];
    }
    let shares = Claim {
        names: (1..=share).map(|number| format!("share {number} of {name}")).collect(),
        count: 1,
        mode: Mode::Exclusive,
    };
    vec![Claim::one(name, Mode::Shared), shares]
}
