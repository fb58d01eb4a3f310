//! The fifth stage: one case, from its requirements to its result.

mod attempt;
mod benchmark;
mod capture;
pub mod crew;
mod devices;
mod evidence;
mod facts;
mod lease;
mod measure;
mod pair;
pub mod ranks;
mod requires;
mod setup;
pub mod stage;
mod straggler;
mod sweep;
mod tally;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::agent::protocol::Program;
use crate::event::Event;
use crate::format::process::ProcessRecord;
use crate::host::error::HostError;
use crate::host::error::Lost;
use crate::host::fleet::Fleet;
use crate::input::InputError;
use crate::model::judge::Ending;
use crate::model::ranks::StartError;
use crate::model::stable_hash;
use crate::model::verdict::Verdict;
use crate::plan::Inputs;
use crate::plan::launch::Launch;
use crate::plan::site::Site;
use crate::select::Job;
use crate::stored::Earlier;
use crate::suite::exclusions::Exclusion;
use crate::suite::fixtures::Fixtures;
use crate::suite::template::Scope;
pub use attempt::{Turn, known_skip, run_case};
pub use lease::RETRY_AFTER;

/// The flags that shape how cases run.
#[derive(Debug, Clone)]
pub struct Settings {
    pub timeout: Duration,
    pub timeout_scale: f64,
    /// How often a long run logs its retry statistics.
    pub stats_interval: Duration,
    /// Between TERM and KILL.
    pub grace: Duration,
    pub lease_timeout: Duration,
    pub strict: bool,
    pub unanimous_skip: bool,
    pub retries: u32,
    /// The shard's index, plus the slot that nextest gave this process.
    pub first_device: usize,
    /// Take the next free device where the worker's own is leased.
    pub pin_free: bool,
    /// How many cases may use one device at once.
    pub device_share: usize,
    /// How long a Neuron device may have other processes.
    pub device_wait: Duration,
    /// Without a number, busy cases are held to the hosts' cores.
    pub workers: Option<usize>,
    /// A missing program is then an error and not a skip.
    pub user_selected: bool,
    pub nocapture: bool,
    /// What benchmarks are held to.
    pub baseline: Option<Arc<Earlier>>,
    /// The measurements from which the stability repeat starts, in place of new ones.
    pub repeat_from: Option<Arc<Earlier>>,
    /// It replaces the tests' own.
    pub tolerance_percent: Option<f64>,
    /// The run's own directory.
    pub out: PathBuf,
}

impl Settings {
    /// A time limit under `--timeout-scale`. As for GNU timeout, zero is no limit.
    pub fn scaled(&self, limit: Duration) -> Option<Duration> {
        Some(limit.mul_f64(self.timeout_scale)).filter(|limit| !limit.is_zero())
    }
}

/// A case written in Rust.
#[derive(Clone)]
pub struct RustCase {
    pub id: String,
    pub marks: Vec<String>,
    pub body: Arc<RustBody>,
}

type RustBody = dyn Fn(&'static Run, &Job, Turn) -> (Verdict, Vec<ProcessRecord>) + Send + Sync;

/// What all cases of a run share. It lives as long as the process, because fixtures and the
/// library's types keep it beyond any one call.
pub struct Run {
    pub site: Arc<Site>,
    pub fixtures: Arc<Fixtures>,
    pub hosts: Fleet,
    pub settings: Settings,
    pub exclusions: Vec<Arc<Exclusion>>,
    pub inputs: Inputs,
    /// The vars and the provider.
    pub vars: Scope,
    pub rust_cases: HashMap<String, Arc<RustBody>>,
    pub setups: setup::Store,
    /// What fails the run apart from its cases.
    pub errors: Mutex<Vec<String>>,
    pub notify: Arc<dyn Fn(Event) + Send + Sync>,
}

impl Run {
    /// A command that is not a test, with the variables that the run sets on its host.
    pub fn program(&self, host: usize, argv: Vec<String>) -> Program {
        let binpath = self.site.hosts[host].binpath.clone();
        Program { argv, env: self.site.host_env(host).into_iter().collect(), binpath, ..Program::default() }
    }

    fn program_of(&self, launch: &Launch) -> Program {
        let env = launch.env.clone().into_iter().collect();
        Program { env, cwd: launch.cwd.clone(), ..self.program(launch.seat.host, launch.argv.clone()) }
    }
}

/// Why an attempt ends before its processes can be judged.
#[derive(Debug, Clone)]
pub enum Halt {
    Verdict(Verdict),
    /// A lease is held by someone else.
    Blocked(String),
    Overdue(Ending),
    NotStarted(StartError),
    Lost(Lost),
    Interrupted,
}

impl Halt {
    pub fn error(reason: impl ToString) -> Self {
        Self::Verdict(Verdict::error(reason.to_string()))
    }

    pub fn skip(reason: impl Into<String>) -> Self {
        Self::Verdict(Verdict::skip(reason))
    }
}

impl From<Lost> for Halt {
    fn from(lost: Lost) -> Self {
        Self::Lost(lost)
    }
}

impl From<HostError> for Halt {
    fn from(error: HostError) -> Self {
        match error {
            HostError::Lost(lost) => Self::Lost(lost),
            HostError::Interrupted => Self::Interrupted,
            other => Self::error(other),
        }
    }
}

impl From<InputError> for Halt {
    fn from(error: InputError) -> Self {
        Self::error(error.to_string())
    }
}

/// One harmless path component for any text. Distinct texts get distinct names.
pub fn file_name(text: &str) -> String {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || c == '_';
    if text.len() < 100 && text.chars().all(|c| is_safe(c) || c == ' ') {
        return text.replace(' ', "-");
    }
    let words: Vec<&str> = text.split(|c| !is_safe(c)).filter(|word| !word.is_empty()).collect();
    format!("{:.100}.{:012x}", words.join("-"), stable_hash(text) >> 16).trim_start_matches('.').to_owned()
}
