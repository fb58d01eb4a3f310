//! One case's transport faults: whether to try again, and the hosts' retry statistics.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use super::Run;
use crate::host::link::Lost;
use crate::host::{ATTEMPTS, back_off};
use crate::sys::lock;

/// One case may be what breaks the connection. When this many in a row do, it is the host.
const ABANDON_AFTER_CASES: u32 = 3;

pub struct Tally<'a> {
    run: &'a Run,
    /// The faults so far on each host that the case has used.
    faults: BTreeMap<usize, u32>,
}

impl<'a> Tally<'a> {
    pub fn new(run: &'a Run) -> Self {
        Self { run, faults: BTreeMap::new() }
    }

    pub fn uses(&mut self, host: usize) {
        self.faults.entry(host).or_insert_with(|| {
            lock(&self.run.hosts[host].retries).count_attempt(0);
            0
        });
    }

    /// Records a fault, and waits out the back-off if another attempt is due.
    pub fn may_retry(&mut self, lost: &Lost) -> bool {
        let index = self.run.hosts.iter().position(|host| host.spec.name == lost.host).unwrap_or_default();
        let host = &self.run.hosts[index];
        self.uses(index);
        self.faults.entry(index).and_modify(|faults| *faults += 1);
        let total = self.faults.values().sum();
        if total < ATTEMPTS && back_off(total) {
            lock(&host.retries).count_attempt(self.faults[&index]);
            return true;
        }
        if host.cases_lost.fetch_add(1, Ordering::Relaxed) + 1 >= ABANDON_AFTER_CASES {
            host.abandon(&lost.cause);
        }
        false
    }

    pub fn ended_connected(&self) {
        self.faults.keys().for_each(|&host| self.run.hosts[host].cases_lost.store(0, Ordering::Relaxed));
    }
}
