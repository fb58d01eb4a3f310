//! Decides which case starts next, on which hosts and as which worker.
//!
//! It is pure: it is told of hosts, of cases that end and of the time, and it starts nothing itself.
//! Cases go in their order. One that does not fit lets later ones pass, but keeps them from taking
//! what it waits for, so it cannot starve.

mod claims;
mod hosts;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use crate::model::Memory;
use crate::plan::demand::{Demand, HostsWanted};
pub use claims::Limits;
use claims::{Claims, Fit, Usage};
use hosts::Hosts;

/// A case that another run has refused a lease rests for an eighth of the time that it has waited.
const SHORTEST_REST: Duration = Duration::from_millis(20);
const LONGEST_REST: Duration = Duration::from_millis(200);

/// One repetition of one job, both counted from 0. The lower ticket goes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket {
    pub round: usize,
    pub job: usize,
}

/// A case that is due.
#[derive(Debug)]
pub struct Start {
    pub ticket: Ticket,
    pub worker: usize,
    /// `None` if too few hosts are left for it, and none is expected back.
    pub hosts: Option<Vec<usize>>,
    /// Its device's number, before that is wrapped around to the devices that a host has.
    pub device: usize,
    /// Since when cases like it have been refused by other runs.
    pub waiting_since: Instant,
}

/// The waiting cases that have one demand. If the first does not fit, none does.
#[derive(Default)]
struct Queue {
    /// Each with its turn, which says whose hosts it would like.
    tickets: BTreeMap<Ticket, usize>,
    refused_since: Option<Instant>,
    /// By the first host: until when another run is taken to have what they need there.
    resting_until: HashMap<usize, Instant>,
}

struct Running {
    ticket: Ticket,
    turn: usize,
    queue: usize,
    first_host: Option<usize>,
    claims: Claims,
}

/// Where a case fits.
struct Place {
    hosts: Option<Vec<usize>>,
    worker: usize,
    device: usize,
    claims: Claims,
}

pub struct Dispatcher {
    limits: Limits,
    hosts: Hosts,
    queues: IndexMap<Demand, Queue>,
    /// By worker.
    running: BTreeMap<usize, Running>,
    used: Usage,
    /// How many cases wait or run, by their round and whether they are `last`.
    unfinished: BTreeMap<(usize, bool), usize>,
}

impl Dispatcher {
    /// The hosts are all being connected to.
    pub fn new(hosts: usize, limits: Limits) -> Self {
        Self {
            limits,
            hosts: Hosts::new(hosts, limits.roles_are_fixed),
            queues: IndexMap::new(),
            running: BTreeMap::new(),
            used: Usage::default(),
            unfinished: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, ticket: Ticket, demand: Demand, turn: usize) {
        *self.unfinished.entry((ticket.round, demand.is_last)).or_default() += 1;
        self.queues.entry(demand).or_default().tickets.insert(ticket, turn);
    }

    /// Hosts with the same `machine` share their cores, devices and ports.
    pub fn host_up(&mut self, host: usize, machine: &str, cores: usize, now: Instant) {
        self.hosts.up(host, machine, cores, now);
    }

    /// `devices` has the machine's own number for each device that the host can see.
    pub fn devices_found(&mut self, host: usize, kind: Memory, devices: Vec<usize>) {
        self.hosts.set_devices(host, kind, devices);
    }

    /// The host's connection has broken. It will be told up or down.
    pub fn host_lost(&mut self, host: usize) {
        self.hosts.lost(host);
    }

    /// Until `awaited_until`, a case that has nowhere else to go waits for the host.
    pub fn host_down(&mut self, host: usize, awaited_until: Instant) {
        self.hosts.down(host, awaited_until);
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn has_waiting_cases(&self) -> bool {
        self.queues.values().any(|queue| !queue.tickets.is_empty())
    }

    /// The next case that can start now, if there is one.
    pub fn next(&mut self, now: Instant) -> Option<Start> {
        self.hosts.refresh(now);
        self.free_workers().next()?;
        let mut heads = Vec::new();
        for (position, (demand, queue)) in self.queues.iter().enumerate() {
            if let Some((&ticket, &turn)) = queue.tickets.first_key_value()
                && self.is_its_phase(ticket, demand)
            {
                heads.push((ticket, turn, position));
            }
        }
        heads.sort_unstable();

        let mut reserved = Usage::default();
        for (ticket, turn, queue) in heads {
            let Some(place) = self.place(queue, turn, &mut reserved, now) else { continue };
            let first_host = place.hosts.as_ref().and_then(|hosts| hosts.first().copied());
            if first_host.is_some() {
                self.hosts.work_has_begun();
            }
            self.queues[queue].tickets.remove(&ticket);
            self.used.add(&place.claims);
            self.running.insert(place.worker, Running { ticket, turn, queue, first_host, claims: place.claims });
            let waiting_since = self.queues[queue].refused_since.unwrap_or(now);
            return Some(Start {
                ticket,
                worker: place.worker,
                hosts: place.hosts,
                device: place.device,
                waiting_since,
            });
        }
        None
    }

    /// Within a round the `last` cases follow all others, and the next round's others follow them.
    fn is_its_phase(&self, ticket: Ticket, demand: &Demand) -> bool {
        let mut earlier = self.unfinished.range(..(ticket.round, demand.is_last));
        earlier.all(|(&(_, is_last), _)| is_last == demand.is_last)
    }

    fn free_workers(&self) -> impl Iterator<Item = usize> {
        // With no host up there must still be one, to say so.
        let wanted = self.limits.workers.unwrap_or(self.hosts.cores().max(1));
        (0..wanted.min(self.limits.most_workers)).filter(|worker| !self.running.contains_key(worker))
    }

    /// Finds room for the first case of a queue, on its own hosts or else on the next that have some.
    /// Without any, it adds what the case waits for to `reserved`.
    fn place(&self, queue: usize, turn: usize, reserved: &mut Usage, now: Instant) -> Option<Place> {
        let (demand, queue) = self.queues.get_index(queue)?;
        let choices = self.hosts.choices();
        if matches!(demand.hosts, HostsWanted::All { .. }) && self.hosts.is_any_undecided() {
            return None;
        }
        let count = choices.count(&demand.hosts);
        if count == 0 {
            if self.hosts.is_any_expected(now) {
                return None;
            }
            return Some(Place {
                hosts: None,
                worker: self.free_workers().next()?,
                device: 0,
                claims: Claims::default(),
            });
        }
        let mut awaited = None;
        for step in 0..count {
            let hosts = choices.hosts(&demand.hosts, turn + step);
            let are_its_own = step == 0;
            if !self.hosts.are_up(&hosts) {
                // At the start of a run it waits a moment, or the first host to answer would get every case.
                if are_its_own {
                    return None;
                }
                continue;
            }
            let is_resting =
                hosts.first().and_then(|host| queue.resting_until.get(host)).is_some_and(|&until| now < until);
            let Some(needs) = self.hosts.needs(demand, &hosts) else { continue };
            // A host without the devices has room for any number of cases, and would skip them all.
            if is_resting || (!are_its_own && needs.lacks_devices()) {
                continue;
            }
            match claims::fit(&needs, &self.limits, self.free_workers(), [&self.used, reserved]) {
                Fit::Fits { worker, device, claims } => {
                    return Some(Place { hosts: Some(hosts), worker, device, claims });
                }
                Fit::Waits(claims) => awaited.get_or_insert(claims),
            };
        }
        reserved.add(&awaited?);
        None
    }

    fn release(&mut self, worker: usize) -> Option<Running> {
        let running = self.running.remove(&worker)?;
        self.used.remove(&running.claims);
        Some(running)
    }

    /// A worker's case has its result. `has_run` says that it got as far as starting a process.
    pub fn finished(&mut self, worker: usize, has_run: bool) -> Option<Ticket> {
        let Running { ticket, queue, .. } = self.release(worker)?;
        let (demand, queue) = self.queues.get_index_mut(queue)?;
        if has_run {
            queue.refused_since = None;
        }
        let phase = (ticket.round, demand.is_last);
        let left = self.unfinished.get_mut(&phase)?;
        *left -= 1;
        if *left == 0 {
            self.unfinished.remove(&phase);
        }
        Some(ticket)
    }

    /// A worker's case has lost a host. It waits again, for other hosts if there are any.
    pub fn displaced(&mut self, worker: usize) -> Option<Ticket> {
        let Running { ticket, turn, queue, .. } = self.release(worker)?;
        self.queues[queue].tickets.insert(ticket, turn + 1);
        Some(ticket)
    }

    /// Another run holds a lease that a worker's case needs. Returns how long its like have waited.
    pub fn refused(&mut self, worker: usize, now: Instant) -> Option<(Ticket, Duration)> {
        let Running { ticket, turn, queue, first_host, .. } = self.release(worker)?;
        let queue = &mut self.queues[queue];
        queue.tickets.insert(ticket, turn);
        let waited = now - *queue.refused_since.get_or_insert(now);
        if let Some(host) = first_host {
            queue.resting_until.insert(host, now + (waited / 8).clamp(SHORTEST_REST, LONGEST_REST));
        }
        Some((ticket, waited))
    }

    /// Takes out the cases that have not started, in their order.
    pub fn take_waiting(&mut self) -> Vec<Ticket> {
        let queues = self.queues.values_mut();
        let mut tickets: Vec<Ticket> =
            queues.flat_map(|queue| std::mem::take(&mut queue.tickets).into_keys()).collect();
        tickets.sort_unstable();
        tickets
    }
}
