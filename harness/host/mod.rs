//! Hosts: reaching their agents, and asking them things.

mod bootstrap;
pub mod link;
mod query;
pub mod slurm;
mod ssh;
mod stream;
pub mod transport;

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex};

use std::time::Duration;

use crate::interrupt;
use crate::model::devices::Inventory;
use crate::model::result::{RetryCounts, RetryStatistics};
use crate::plan::hosts::HostSpec;
use crate::sys::lock;
use indexmap::IndexMap;
use link::{Link, Lost};
pub use query::Answer;
use transport::{Fault, Transport};

/// How often a connection, or a case that lost its connection, is attempted.
pub const ATTEMPTS: u32 = 3;

/// Waits before the attempt that follows this many faults. Returns false if the run is interrupted.
pub fn back_off(faults: u32) -> bool {
    // The jitter keeps hosts that failed together from returning together.
    interrupt::sleep(Duration::from_millis(250 * u64::from(faults * faults) + fastrand::u64(..100)))
}

/// Why a host could not do what was asked.
#[derive(Debug, Clone, thiserror::Error)]
pub enum HostError {
    /// Worth another attempt.
    #[error(transparent)]
    Lost(#[from] Lost),
    #[error("{0}")]
    Failed(String),
    #[error("interrupted")]
    Interrupted,
}

pub struct Host {
    pub spec: HostSpec,
    transport: Arc<Transport>,
    /// An error stays, so that a dead host costs its timeouts once and not for every case.
    link: Mutex<Option<Result<Arc<Link>, HostError>>>,
    programs: Memo<Option<String>>,
    answers: Memo<Answer>,
    pub inventories: Memo<Arc<Inventory>>,
    pub retries: Mutex<RetryCounts>,
    /// Cases in a row that used up their attempts on lost connections.
    pub cases_lost: AtomicU32,
}

impl Host {
    pub fn new(spec: HostSpec, transport: Arc<Transport>) -> Self {
        Self {
            spec,
            transport,
            link: Mutex::default(),
            programs: Memo::default(),
            answers: Memo::default(),
            inventories: Memo::default(),
            retries: Mutex::default(),
            cases_lost: AtomicU32::new(0),
        }
    }

    /// The link to the host's agent, made or remade as needed.
    pub fn link(&self) -> Result<Arc<Link>, HostError> {
        let mut link = lock(&self.link);
        link.take_if(|link| link.as_ref().is_ok_and(|link| link.is_lost()));
        link.get_or_insert_with(|| self.connect()).clone()
    }

    fn connect(&self) -> Result<Arc<Link>, HostError> {
        let mut faults = 0;
        loop {
            lock(&self.retries).count_attempt(faults);
            faults += 1;
            let why = match self.transport.connect(&self.spec) {
                Ok(link) => return Ok(link),
                Err(_) if interrupt::signal().is_some() => return Err(HostError::Interrupted),
                Err(Fault::Transient(_)) if faults < ATTEMPTS && back_off(faults) => continue,
                Err(Fault::Transient(why)) => format!("{why} ({faults} attempts)"),
                Err(Fault::Lasting(why) | Fault::BeyondLibssh2(why)) => why,
            };
            return Err(HostError::Failed(format!("cannot use {}: {why}", self.spec.name)));
        }
    }

    /// Gives the host up, after it has lost the connection under case after case.
    pub fn abandon(&self, why: &str) {
        let previous =
            lock(&self.link).replace(Err(HostError::Failed(format!("gave up on {}: {why}", self.spec.name))));
        previous.into_iter().flatten().for_each(|link| link.close());
    }

    fn open_link(&self) -> Option<Arc<Link>> {
        lock(&self.link).clone()?.ok()
    }

    /// Why the host could not be reached, if it could not.
    pub fn failure(&self) -> Option<String> {
        if let Some(Err(HostError::Failed(why))) = &*lock(&self.link) { Some(why.clone()) } else { None }
    }
}

pub fn retry_statistics(hosts: &[Host]) -> RetryStatistics {
    let hosts: IndexMap<_, _> = hosts.iter().map(|host| (host.spec.name.clone(), *lock(&host.retries))).collect();
    RetryStatistics { total: hosts.values().fold(RetryCounts::default(), RetryCounts::plus), hosts }
}

/// Ends the agents of all hosts, side by side.
pub fn close_all(hosts: &[Host]) {
    let links: Vec<_> = hosts.iter().filter_map(Host::open_link).collect();
    links.iter().for_each(|link| link.hang_up());
    links.iter().for_each(|link| link.close());
}

/// Runs `work` for every item at once, one thread each.
pub fn side_by_side<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

type Slot<T> = Arc<Mutex<Option<Result<T, HostError>>>>;

/// Remembers answers and failures, but not lost connections. Callers with one key ask only once.
pub struct Memo<T>(Mutex<HashMap<String, Slot<T>>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Memo<T> {
    pub fn get(&self, key: String, ask: impl FnOnce() -> Result<T, HostError>) -> Result<T, HostError> {
        let slot = lock(&self.0).entry(key).or_default().clone();
        let mut slot = lock(&slot);
        slot.take_if(|known| matches!(known, Err(HostError::Lost(_))));
        slot.get_or_insert_with(ask).clone()
    }
}
