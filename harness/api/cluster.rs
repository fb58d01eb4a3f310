//! The hosts of a run, for tests written in Rust.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::Instant;

use serde_json::json;

use super::{Stop, Test, WorkerGroup};
use crate::cli;
use crate::execute::{self, Run, Turn};
use crate::format::process::ProcessRecord;
use crate::input::InputError;
use crate::plan::{self, Case};
use crate::select::Job;
use crate::suite::SuiteFile;
use crate::sys::lock;
use crate::yaml::Document;

static SHARED: LazyLock<Result<&'static Run, InputError>> = LazyLock::new(cli::context_from_variables);
static BUSY_WORKERS: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());
static TESTS_SO_FAR: AtomicUsize = AtomicUsize::new(0);

/// The hosts that tests run on, with their leases and clean-up.
pub struct Cluster {
    pub(super) run: &'static Run,
    pub(super) pair: usize,
    pub(super) turn: Turn,
    owner: String,
    /// Every process so far, for the report of the case that this cluster serves.
    pub(super) processes: Mutex<Vec<ProcessRecord>>,
}

impl Cluster {
    /// The hosts that the `FABRUN_*` variables name, or else this machine. All clusters of a process
    /// share their connections, so this is cheap enough for an `rstest` fixture.
    ///
    /// A plain test executable cannot be the agent, so `fabrun` must be installed on each host. On
    /// this machine `FABRUN_AGENT` may give its path.
    pub fn from_env() -> Result<Self, Stop> {
        let run = SHARED.clone().map_err(|error| Stop::Error(error.to_string()))?;
        let mut busy = lock(&BUSY_WORKERS);
        let worker = (0..).find(|&worker| busy.insert(worker)).unwrap_or_default();
        let turn = Turn { worker, waiting_since: Instant::now(), may_yield: false, is_nested: false };
        let owner = std::thread::current().name().unwrap_or("test").to_owned();
        Ok(Self::new(run, worker % run.site.pairs.len(), turn, owner))
    }

    pub(super) fn new(run: &'static Run, pair: usize, turn: Turn, owner: String) -> Self {
        Self { run, pair, turn, owner, processes: Mutex::default() }
    }

    /// The names of all hosts.
    pub fn hosts(&self) -> Vec<&str> {
        self.run.site.hosts.iter().map(|host| host.name.as_str()).collect()
    }

    /// Runs a test, and returns its processes if it passed.
    pub fn run(&self, test: Test) -> Result<Vec<ProcessRecord>, Stop> {
        let job = Job::new(self.case(test)?, &self.run.exclusions, self.pair)
            .map_err(|error| Stop::Error(error.to_string()))?;
        let turn = Turn { waiting_since: Instant::now(), ..self.turn };
        let result = execute::run_case(self.run, &job, turn).map_err(Stop::Error)?;
        lock(&self.processes).extend(result.processes.iter().cloned());
        Stop::of(&result, !turn.is_nested).map_or(Ok(result.processes), Err)
    }

    /// A group for a [`Test::ranks`], not yet started.
    pub fn worker_group(&self, test: Test) -> WorkerGroup<'_> {
        WorkerGroup::new(self, test)
    }

    /// JSON is YAML, so a test takes the same way through the stages as a suite does.
    pub(super) fn case(&self, test: Test) -> Result<Case, Stop> {
        let test = test.key("name", (TESTS_SO_FAR.fetch_add(1, Ordering::Relaxed) + 1).to_string());
        let document = Document::new(format!("a test of {}", self.owner), json!({"tests": [test.0]}).to_string());
        let (fixtures, inputs) = (&self.run.fixtures, &self.run.inputs);
        let vars: Vec<&str> =
            fixtures.vars.keys().chain(inputs.vars.iter().map(|(name, _)| name)).map(String::as_str).collect();
        let tests =
            document.parse::<SuiteFile>().and_then(|file| file.into_tests(&self.owner, &document, fixtures, &vars));
        let cases = tests
            .and_then(|tests| plan::expand(&tests, fixtures, inputs))
            .map_err(|error| Stop::Error(error.to_string()))?;
        match <[Case; 1]>::try_from(cases) {
            Ok([case]) => Ok(case),
            Err(cases) if cases.is_empty() => Err(Stop::Skipped("its `when` is false".to_owned())),
            Err(_) => Err(Stop::Error("a test in Rust is one case; loop, or use rstest's #[values]".to_owned())),
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let mut busy = lock(&BUSY_WORKERS);
        // A plain test executable has no end of the run, so the last test to finish tears down.
        if !self.turn.is_nested && busy.remove(&self.turn.worker) && busy.is_empty() {
            self.run.setups.tear_down_all();
            lock(&self.run.errors).drain(..).for_each(|error| eprintln!("fabrun: {error}"));
        }
    }
}
