//! One case's transport faults: whether to try again, and the hosts' retry statistics.

use std::collections::BTreeMap;

use super::Run;
use crate::host::error::Lost;
use crate::host::handle::{ATTEMPTS, back_off};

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
            self.run.hosts[host].count_attempt(0);
            0
        });
    }

    /// Records a fault, and waits out the back-off if another attempt is due.
    pub fn may_retry(&mut self, lost: &Lost) -> bool {
        let index = self.run.hosts.position(&lost.host).unwrap_or_default();
        let host = &self.run.hosts[index];
        self.uses(index);
        self.faults.entry(index).and_modify(|faults| *faults += 1);
        let total = self.faults.values().sum();
        if total < ATTEMPTS && back_off(total) {
            host.count_attempt(self.faults[&index]);
            return true;
        }
        false
    }

    pub fn ended_connected(&self) {
        self.faults.keys().for_each(|&host| self.run.hosts[host].served_a_case());
    }
}
