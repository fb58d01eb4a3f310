//! Sets fixtures up when a case first needs them, and tears them down in reverse order.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use minijinja::Value;

use super::crew::{Crew, Limits, Watching};
use super::pair::start_server;
use super::{Halt, Run, file_name};
use crate::event::Event;
use crate::host::link::Lease;
use crate::model::judge::{Ending, Rules};
use crate::plan::Case;
use crate::plan::launch::{Grant, Launch};
use crate::plan::site::Seat;
use crate::report::failure::describe_process;
use crate::suite::setup::{Lifetime, Used};
use crate::suite::spec::Ready;
use crate::suite::template::{Scope, TemplateError};
use crate::suite::words::Words;
use crate::sys::lock;

/// What a fixture hands to the processes of a test.
#[derive(Clone)]
struct Handout {
    values: Value,
    env: Vec<(String, String)>,
}

/// A fixture that is set up on one host.
pub struct Instance {
    used: Used,
    host: usize,
    scope: Scope,
    grant: Grant,
    crew: Crew,
    service: Option<usize>,
    lease: Lease,
}

type Shared = Arc<Mutex<Option<Result<(Instance, Handout), Halt>>>>;

/// The fixtures that outlive a case.
#[derive(Default)]
pub struct Store {
    /// By name, suite and host.
    slots: Mutex<HashMap<(String, String, usize), Shared>>,
    /// In the order of their set-up, each with its suite if its scope is that.
    order: Mutex<Vec<(String, Shared)>>,
    unfinished: Mutex<HashMap<String, usize>>,
}

impl Store {
    pub fn expect<'a>(&self, cases: impl Iterator<Item = &'a Case>) {
        let mut unfinished = lock(&self.unfinished);
        cases.for_each(|case| *unfinished.entry(case.test.document.name.clone()).or_default() += 1);
    }

    /// Tears a suite's fixtures down after its last case.
    pub fn finished(&self, case: &Case) {
        let suite = &case.test.document.name;
        let left = lock(&self.unfinished).get_mut(suite).map(|count| {
            *count = count.saturating_sub(1);
            *count
        });
        if left == Some(0) {
            self.tear_down(|own| own == suite);
        }
    }

    pub fn tear_down_all(&self) {
        self.tear_down(|suite| !suite.is_empty());
        self.tear_down(|_| true);
    }

    fn tear_down(&self, chosen: impl Fn(&str) -> bool) {
        let due: Vec<_> = lock(&self.order).extract_if(.., |(suite, _)| chosen(suite)).collect();
        for (instance, _) in due.iter().rev().filter_map(|(_, slot)| lock(slot).take()?.ok()) {
            let run = instance.crew.run;
            lock(&run.errors).extend(instance.tear_down().err());
        }
    }

    fn shared(
        &self,
        key: (String, String, usize),
        set_up: impl FnOnce() -> Result<(Instance, Handout), Halt>,
    ) -> Result<Handout, Halt> {
        let shared = lock(&self.slots).entry(key.clone()).or_default().clone();
        let mut slot = lock(&shared);
        // What ran under a lost agent is gone with it.
        slot.take_if(|known| {
            known.as_ref().map_or_else(|halt| matches!(halt, Halt::Lost(_)), |(it, _)| it.lease.link.loss().is_some())
        });
        let known = slot.get_or_insert_with(|| set_up().inspect(|_| lock(&self.order).push((key.1, shared.clone()))));
        let (instance, handout) = known.as_mut().map_err(|halt| halt.clone())?;
        instance.check_service().map(|()| handout.clone())
    }
}

/// The fixtures of one attempt. Those of the scope `case` are torn down by `finish`.
#[derive(Default)]
pub struct CaseFixtures(Vec<Instance>);

impl CaseFixtures {
    /// Sets up what the case needs, and adds what the fixtures hand out to each seat's grant.
    pub fn set_up(
        &mut self,
        run: &'static Run,
        case: &Case,
        seats: &[Seat],
        grants: &mut [Grant],
        logs: &std::path::Path,
    ) -> Result<(), Halt> {
        for used in &case.test.fixtures {
            let lifetime = used.fixture.scope;
            let is_on_each = used.fixture.each_host || lifetime == Lifetime::Host;
            let mut handouts = HashMap::new();
            for (position, seat) in seats.iter().enumerate() {
                let host = if is_on_each {
                    seat.host
                } else if lifetime == Lifetime::Case {
                    seats[0].host
                } else {
                    0
                };
                let handout = match handouts.get(&host) {
                    Some(handout) => Handout::clone(handout),
                    None if lifetime == Lifetime::Case => {
                        let (instance, handout) =
                            Instance::set_up(run, used, host, &case.scope, &grants[position], logs.to_owned())?;
                        self.0.push(instance);
                        handout
                    }
                    None => {
                        let suite =
                            if lifetime == Lifetime::Suite { case.test.document.name.clone() } else { String::new() };
                        let logs = run
                            .settings
                            .out
                            .join("fixtures")
                            .join(file_name(format!("{} {suite}", used.name).trim_end()));
                        let earlier = Grant { tmp: String::new(), ..grants[position].clone() };
                        run.setups.shared((used.name.clone(), suite, host), || {
                            Instance::set_up(run, used, host, &run.vars, &earlier, logs)
                        })?
                    }
                };
                grants[position].fixtures.push((used.name.clone(), handout.values.clone()));
                grants[position].fixture_env.extend(handout.env.iter().cloned());
                handouts.insert(host, handout);
            }
        }
        Ok(())
    }

    /// Returns the tear-downs that failed.
    pub fn finish(self) -> Vec<String> {
        self.0.into_iter().rev().filter_map(|instance| instance.tear_down().err()).collect()
    }
}

impl Instance {
    /// `earlier` has what the fixtures before it handed out, and the case's directory if it shares that.
    fn set_up(
        run: &'static Run,
        used: &Used,
        host: usize,
        scope: &Scope,
        earlier: &Grant,
        logs: std::path::PathBuf,
    ) -> Result<(Self, Handout), Halt> {
        let (lease, granted) = run.lease_port(host, format!("the fixture {}", used.name), earlier.tmp.is_empty())?;
        let tmp = if earlier.tmp.is_empty() { granted.tmp } else { earlier.tmp.clone() };
        let given = [
            ("port", Value::from(granted.port)),
            ("address", run.site.hosts[host].address.as_str().into()),
            ("tmp", tmp.into()),
        ];
        let limits = Limits {
            timeout: run.settings.scaled(used.fixture.timeout.map_or(run.settings.timeout, |it| it.0)),
            idle: None,
        };
        let mut instance = Self {
            used: used.clone(),
            host,
            scope: scope
                .with(earlier.fixtures.iter().cloned())
                .with(given.clone())
                .with([("binpath", run.site.hosts[host].binpath.clone().into())]),
            grant: Grant { port: granted.port, fixture_env: earlier.fixture_env.clone(), ..Grant::default() },
            crew: Crew::new(run, &used.name, logs, limits),
            service: None,
            lease,
        };
        match instance.start(given.into()) {
            Ok(handout) => Ok((instance, handout)),
            Err(halt) => {
                let _ = instance.crew.stop_all(Ending::Stopped);
                let Halt::Verdict(verdict) = halt else { return Err(halt) };
                let reason = format!("the fixture {} failed: {}", used.name, verdict.reason);
                (run.notify)(Event::Note(format!(
                    "{reason}\n{}",
                    instance.crew.records().iter().map(describe_process).collect::<String>().trim_end()
                )));
                if instance.crew.members.len() > usize::from(used.fixture.setup.is_some()) {
                    // The set-up command succeeded, so there is something to undo.
                    lock(&run.errors).extend(instance.tear_down().err());
                }
                Err(Halt::error(reason))
            }
        }
    }

    fn start(&mut self, mut values: Vec<(&str, Value)>) -> Result<Handout, Halt> {
        let fixture = self.used.fixture.clone();
        let output = Value::from(
            fixture.setup.as_ref().map(|command| self.step("setup", command)).transpose()?.unwrap_or_default(),
        );
        self.scope = self.scope.with([("output", output.clone())]);
        values.push(("output", output));
        if let Some(command) = &fixture.service {
            let (launch, watching) = self.launch("service", command)?;
            let position = self.crew.members.len();
            let has_failed = |crew: &Crew| crew.members[position].exit.is_some_and(|exit| exit.code() != 0);
            self.crew.started = Instant::now();
            let started = start_server(
                &mut self.crew,
                launch,
                watching,
                &Ready::of(fixture.ready.as_ref()),
                Vec::new(),
                has_failed,
            );
            self.service = Some(started.map_err(|halt| overdue_as_error("its service never became ready", halt))?);
            self.check_service()?;
        }
        let fill = |(name, template): (&String, &crate::suite::template::Template)| {
            Ok((name.clone(), template.fill(&self.scope)?))
        };
        let own: Vec<(String, String)> =
            fixture.values.iter().map(fill).collect::<Result<_, TemplateError>>().map_err(Halt::error)?;
        let env = fixture.env.iter().map(fill).collect::<Result<_, TemplateError>>().map_err(Halt::error)?;
        let values = Scope::default().with(values).with(own.into_iter().map(|(name, text)| (name, Value::from(text))));
        Ok(Handout { values: values.to_value(), env })
    }

    fn launch(&self, step: &str, command: &Words) -> Result<(Launch, Watching), Halt> {
        let (run, argv) = (self.crew.run, command.fill(&self.scope).map_err(Halt::error)?);
        let mut env = run.site.host_env(self.host);
        env.extend(self.grant.fixture_env.iter().cloned());
        let launch = Launch { grant: self.grant.clone(), ..Launch::helper(self.host, argv, env) };
        let name = format!("{} {step} on {}", self.used.name, run.site.hosts[self.host].name);
        Ok((launch, Watching { name: Some(name), ..Watching::default() }))
    }

    /// Runs a command to its end, and returns the last line of its standard output.
    fn step(&mut self, step: &str, command: &Words) -> Result<String, Halt> {
        let (launch, mut watching) = self.launch(step, command)?;
        let last_line = Arc::new(Mutex::new(String::new()));
        let seen = last_line.clone();
        watching.readers.push(Box::new(move |stream, line| {
            if stream == crate::agent::protocol::Stream::Stdout {
                *lock(&seen) = String::from_utf8_lossy(line).trim_end().to_owned();
            }
        }));
        self.crew.started = Instant::now();
        let member = self.crew.start(launch, watching)?;
        self.crew
            .wait(None, |crew| crew.members[member].ending.is_some())
            .map_err(|halt| overdue_as_error(step, halt))?;
        let verdict = Rules { strict: true, ..Rules::default() }
            .process(self.crew.members[member].ending.unwrap_or(Ending::Stopped));
        if verdict.is_pass() {
            Ok(lock(&last_line).clone())
        } else {
            Err(Halt::error(format!("{step}: {}", verdict.reason)))
        }
    }

    fn check_service(&mut self) -> Result<(), Halt> {
        let Some(service) = self.service else { return Ok(()) };
        let heard = self.crew.linger(Duration::ZERO, |_| false);
        let member = &self.crew.members[service];
        // A service that forks into the background exits 0 and lives on.
        match member.exit.filter(|exit| member.gone || exit.code() != 0) {
            Some(exit) => Err(Halt::error(format!("{} ended with {exit}; see {}", member.name, member.log.display()))),
            None => heard.map(drop),
        }
    }

    fn tear_down(mut self) -> Result<(), String> {
        self.crew.ignores_interrupts = true;
        let stopped = self.crew.stop(self.service.as_slice(), Ending::Stopped);
        let fixture = self.used.fixture.clone();
        let _ = self.crew.run.hosts[self.host].connect();
        let ran = fixture.teardown.as_ref().map(|command| self.step("teardown", command)).transpose();
        let log = self.crew.members.last().map(|member| format!("; see {}", member.log.display())).unwrap_or_default();
        match ran.and(stopped).and(self.crew.stop_all(Ending::Stopped)) {
            Err(Halt::Verdict(verdict)) => {
                Err(format!("the fixture {} failed: {}{log}", self.used.name, verdict.reason))
            }
            Err(Halt::Lost(lost)) => Err(format!("the fixture {} may not be torn down: {lost}", self.used.name)),
            _ => Ok(()),
        }
    }
}

fn overdue_as_error(step: &str, halt: Halt) -> Halt {
    if let Halt::Overdue(ending) = halt {
        Halt::error(format!("{step}: {}", Rules::default().process(ending).reason))
    } else {
        halt
    }
}
