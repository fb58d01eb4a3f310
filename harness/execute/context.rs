//! What all parts of a run share.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use super::settings::Settings;
use crate::agent::protocol::Program;
use crate::event::{Event, Notify};
use crate::host::fleet::Fleet;
use crate::model::bundle::Bundle;
use crate::model::part::Part;
use crate::plan::launch::Launch;
use crate::plan::site::Site;
use crate::suite::fixtures::Fixtures;
use crate::sys::lock;

pub struct Context {
    pub site: Arc<Site>,
    pub fleet: Fleet,
    pub settings: Settings,
    /// What `fixtures/` defines.
    pub definitions: Arc<Fixtures>,
    pub notify: Notify,
    /// By the program and its host, so that a later health test can tell how counters have risen.
    pub readings: Mutex<HashMap<String, LatestReadings>>,
    /// By the paths that they hold.
    pub bundles: Mutex<HashMap<Vec<PathBuf>, Arc<Bundle>>>,
    /// Set once a process has gone under the debugger.
    pub is_debugger_started: AtomicBool,
    /// What fails the run apart from its cases.
    errors: Mutex<Vec<String>>,
    mentioned: Mutex<HashSet<String>>,
}

#[derive(Clone)]
pub struct LatestReadings {
    pub time: SystemTime,
    pub parts: Arc<[Part]>,
}

impl Context {
    pub fn new(site: Arc<Site>, fleet: Fleet, settings: Settings, definitions: Arc<Fixtures>, notify: Notify) -> Self {
        Self {
            site,
            fleet,
            settings,
            definitions,
            notify,
            readings: Mutex::default(),
            bundles: Mutex::default(),
            is_debugger_started: AtomicBool::new(false),
            errors: Mutex::default(),
            mentioned: Mutex::default(),
        }
    }

    pub fn note(&self, text: String) {
        (self.notify)(Event::Note(text));
    }

    /// For a warning that many cases could give.
    pub fn is_first_mention(&self, warning: &str) -> bool {
        lock(&self.mentioned).insert(warning.to_owned())
    }

    pub fn fail_run(&self, error: impl ToString) {
        let error = error.to_string();
        let mut errors = lock(&self.errors);
        if !errors.contains(&error) {
            errors.push(error);
        }
    }

    pub fn take_errors(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.errors))
    }

    /// What the agent is told to start.
    pub fn program_of(&self, launch: &Launch) -> Program {
        Program {
            argv: launch.argv.clone(),
            env: launch.env.clone().into_iter().collect(),
            cwd: launch.cwd.clone(),
            binpath: self.site.hosts[launch.placement.host].binpath.clone(),
            ..Program::default()
        }
    }
}
