//! All hosts of a run, and the one way to do something on many of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::error::HostError;
use super::handle::Host;
use super::link::{LINGER, Link};
use super::transport::Transport;
use crate::event::{Event, Notify};
use crate::format::run::{RetryCounts, RetryStatistics};
use crate::interrupt;
use crate::plan::site::Site;

/// How many items `map` works on at once. Its threads mostly wait, so this is far above the cores.
pub const AT_ONCE: usize = 256;
/// Whoever sent the signal will not wait for long, and the agents clean up by themselves.
const INTERRUPTED_LINGER: Duration = Duration::from_millis(200);

pub struct Fleet {
    /// In the order of the site's hosts.
    pub hosts: Vec<Host>,
    pub transport: Arc<Transport>,
    notify: Notify,
}

impl Fleet {
    pub fn new(site: &Site, transport: Transport, notify: Notify) -> Self {
        let transport = Arc::new(transport);
        let mut hosts = Vec::new();
        for (index, spec) in site.hosts.iter().enumerate() {
            hosts.push(Host::new(spec.clone(), site.host_env(index).into_iter().collect(), transport.clone()));
        }
        Self { hosts, transport, notify }
    }

    /// Does `work` for every item side by side, and returns what each gave, in the items' order. One
    /// item's failure stops no other. `activity` is shown with the progress.
    pub fn map<T: Sync, R: Send>(&self, activity: &str, items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
        self.map_at_most(AT_ONCE, activity, items, work)
    }

    /// Like `map`, with a lower bound of its own.
    pub fn map_at_most<T: Sync, R: Send>(
        &self,
        at_once: usize,
        activity: &str,
        items: &[T],
        work: impl Fn(&T) -> R + Sync,
    ) -> Vec<R> {
        let taken = AtomicUsize::new(0);
        let finished = AtomicUsize::new(0);
        let work_while_any_is_left = || {
            let mut results = Vec::new();
            loop {
                let position = taken.fetch_add(1, Ordering::Relaxed);
                let Some(item) = items.get(position) else { return results };
                results.push((position, work(item)));
                let done = finished.fetch_add(1, Ordering::Relaxed) + 1;
                // Every pair case comes here, and that is not worth showing.
                if items.len() > 2 {
                    (self.notify)(Event::Progress { activity: activity.to_owned(), done, total: items.len() });
                }
            }
        };
        let mut results = std::thread::scope(|scope| {
            let mut helpers = Vec::new();
            while helpers.len() + 1 < items.len().min(at_once) && taken.load(Ordering::Relaxed) < items.len() {
                // Where no more threads are to be had, those so far do it all.
                let Ok(helper) = std::thread::Builder::new().spawn_scoped(scope, work_while_any_is_left) else { break };
                helpers.push(helper);
            }
            let mut results = work_while_any_is_left();
            for helper in helpers {
                results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            results
        });
        results.sort_by_key(|(position, _)| *position);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// Connects to those of these hosts that need it, and gives the first failure.
    pub fn connect(&self, hosts: &[usize]) -> Result<(), HostError> {
        let unconnected: Vec<usize> = hosts.iter().copied().filter(|&host| self.hosts[host].link().is_err()).collect();
        self.map("connecting", &unconnected, |&host| self.hosts[host].connect().map(drop)).into_iter().collect()
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.hosts.iter().position(|host| host.name() == name)
    }

    pub fn retry_statistics(&self) -> RetryStatistics {
        let hosts: IndexMap<String, RetryCounts> =
            self.hosts.iter().map(|host| (host.spec.name.clone(), host.connection().retries)).collect();
        RetryStatistics { total: hosts.values().fold(RetryCounts::default(), RetryCounts::plus), hosts }
    }

    fn links(&self) -> impl Iterator<Item = Arc<Link>> {
        self.hosts.iter().filter_map(|host| host.connection().link)
    }

    /// Tells every agent to end, and does not wait.
    pub fn hang_up(&self) {
        for link in self.links() {
            link.hang_up("the run is over");
        }
    }

    /// Ends every agent. All transports share one deadline.
    pub fn close(&self) {
        self.hang_up();
        let deadline = Instant::now() + if interrupt::signal().is_some() { INTERRUPTED_LINGER } else { LINGER };
        for link in self.links() {
            link.end_transport_by(deadline);
        }
    }
}

impl std::ops::Index<usize> for Fleet {
    type Output = Host;

    fn index(&self, host: usize) -> &Host {
        &self.hosts[host]
    }
}
