//! The processes of one attempt: starting them, waiting on them, and seeing them gone.

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::capture::{Capture, LineReader};
use super::{Halt, Run};
use crate::agent::protocol::{Id, ProcessEvent, Program, Request, SocketWatch, Stream};
use crate::event::Event;
use crate::format::process::ProcessRecord;
use crate::host::error::Lost;
use crate::host::link::{Observer, RemoteProcess};
use crate::interrupt;
use crate::model::Role;
use crate::model::exit::{Exit, TIMEOUT};
use crate::model::judge::Ending;
use crate::plan::Case;
use crate::plan::launch::Launch;
use crate::sys::lock;
use crate::yaml::Pattern;

/// Beyond the grace period, how long a killed process may take to go.
const KILL_WAIT: Duration = Duration::from_secs(10);

/// Whoever sent the signal will not wait for long.
const INTERRUPTED_GRACE: Duration = Duration::from_secs(1);

type News = (usize, Result<ProcessEvent, Lost>);

/// How to watch a process.
#[derive(Default)]
pub struct Watching {
    pub socket: Option<SocketWatch>,
    /// Output that means "ready".
    pub ready: Option<Pattern>,
    pub patterns: Vec<Pattern>,
    pub readers: Vec<LineReader>,
    /// The log's name and the process's name in messages, where its role does not say enough.
    pub name: Option<String>,
}

impl Watching {
    /// Looks for the output that the case expects or forbids.
    pub fn for_output(case: &Case, role: Role) -> Self {
        let patterns = case.specs(role).flat_map(|spec| spec.expect_output.iter().chain(spec.forbid_output.iter()));
        Self { patterns: patterns.cloned().collect(), ..Self::default() }
    }
}

pub struct Tap {
    pub capture: Capture,
    member: usize,
    ready: Option<Pattern>,
    news: Sender<News>,
}

impl Observer for Tap {
    fn output(&mut self, stream: Stream, bytes: &[u8]) {
        self.capture.add(stream, bytes);
        if self.ready.take_if(|pattern| self.capture.has_shown(pattern)).is_some() {
            self.event(Ok(ProcessEvent::Listening));
        }
    }

    fn event(&mut self, event: Result<ProcessEvent, Lost>) {
        if matches!(event, Ok(ProcessEvent::Exited(_) | ProcessEvent::Gone)) {
            self.capture.end();
        }
        let _ = self.news.send((self.member, event));
    }
}

pub struct Member {
    pub launch: Launch,
    pub name: String,
    pub tap: Arc<Mutex<Tap>>,
    pub process: RemoteProcess,
    pub pid: Option<u32>,
    pub ready: bool,
    /// Its launcher has started its keeper.
    pub attached: bool,
    /// Its launcher ended it.
    pub dismissed: bool,
    /// Set when it exits, or when fabrun decides to end it.
    pub ending: Option<Ending>,
    pub exit: Option<Exit>,
    pub gone: bool,
    pub log: PathBuf,
    pub hang: Option<String>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Limits {
    pub timeout: Option<Duration>,
    pub idle: Option<Duration>,
}

pub struct Crew {
    pub run: &'static Run,
    /// Set for a tear-down, which must run after Ctrl-C too.
    pub ignores_interrupts: bool,
    pub members: Vec<Member>,
    /// Members in the order in which they ended.
    pub ended: Vec<usize>,
    pub started: Instant,
    pub limits: Limits,
    pub warnings: Vec<String>,
    pub owner: String,
    pub logs: PathBuf,
    news: (Sender<News>, Receiver<News>),
}

impl Crew {
    /// `owner` is the case's id, and `logs` the directory for its logs.
    pub fn new(run: &'static Run, owner: &str, logs: PathBuf, limits: Limits) -> Self {
        let (members, ended, warnings) = Default::default();
        Self {
            run,
            members,
            ended,
            started: Instant::now(),
            ignores_interrupts: false,
            limits,
            warnings,
            owner: owner.to_owned(),
            logs,
            news: mpsc::channel(),
        }
    }

    /// Starts a process, and returns its position among the members.
    pub fn start(&mut self, launch: Launch, watching: Watching) -> Result<usize, Halt> {
        self.start_with(launch, watching, Request::Spawn)
    }

    pub fn start_with(
        &mut self,
        launch: Launch,
        watching: Watching,
        request: impl FnOnce(Id, Program) -> Request,
    ) -> Result<usize, Halt> {
        let name = watching.name.unwrap_or_else(|| launch.seat.label());
        let log = self.logs.join(format!("{}.log", super::file_name(&name)));
        let file = std::fs::create_dir_all(&self.logs).and_then(|()| std::fs::File::create(&log));
        let file = file.map_err(|error| Halt::error(format!("cannot write {}: {error}", log.display())))?;
        let mut capture = Capture::new(file, watching.patterns.into_iter().chain(watching.ready.clone()));
        capture.readers = watching.readers;
        if self.run.settings.nocapture {
            let (notify, source) = (self.run.notify.clone(), format!("{} {name}", self.owner));
            capture.readers.push(Box::new(move |_, line| {
                notify(Event::Output { source: source.clone(), line: String::from_utf8_lossy(line).into_owned() });
            }));
        }
        let member = self.members.len();
        let tap = Arc::new(Mutex::new(Tap { capture, member, ready: watching.ready, news: self.news.0.clone() }));
        let program = Program { watch: watching.socket, ..self.run.program_of(&launch) };
        let process = self.run.hosts[launch.seat.host].link()?.start(|id| request(id, program), tap.clone())?;
        self.members.push(Member {
            launch,
            name,
            tap,
            process,
            pid: None,
            ready: false,
            attached: false,
            dismissed: false,
            ending: None,
            exit: None,
            gone: false,
            hang: None,
            log,
        });
        Ok(member)
    }

    /// Waits until `done` holds, which gives true, or `patience` runs out. The case's limits and an
    /// interrupt end the wait with an error.
    pub fn wait(&mut self, patience: Option<Duration>, mut done: impl FnMut(&Self) -> bool) -> Result<bool, Halt> {
        let until = patience.map(|patience| Instant::now() + patience);
        while !done(self) {
            let deadline = self.limits.timeout.map(|limit| self.started + limit);
            let pause = [until, deadline].into_iter().flatten().map(|at| at.saturating_duration_since(Instant::now()));
            let heard = self.hear(pause.fold(interrupt::POLL, Duration::min))?;
            if interrupt::signal().is_some() && !self.ignores_interrupts {
                return Err(Halt::Interrupted);
            } else if heard {
                continue;
            } else if let Some(ending) = self.overdue() {
                return Err(Halt::Overdue(ending));
            } else if until.is_some_and(|until| until <= Instant::now()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Like `wait`, for when the case is decided: its limits must not turn this wait into a timeout.
    pub fn linger(&mut self, patience: Duration, done: impl FnMut(&Self) -> bool) -> Result<bool, Halt> {
        let limits = std::mem::take(&mut self.limits);
        let waited = self.wait(Some(patience), done);
        self.limits = limits;
        waited
    }

    fn overdue(&self) -> Option<Ending> {
        let silence = || self.members.iter().map(|member| lock(&member.tap).capture.last_output.elapsed()).min();
        let idle = self.limits.idle.filter(|&limit| silence().is_some_and(|silence| silence >= limit));
        self.limits
            .timeout
            .filter(|&limit| self.started.elapsed() >= limit)
            .map(Ending::TimedOut)
            .or(idle.map(Ending::Idle))
    }

    /// Takes in one piece of news, if there is any within the pause.
    fn hear(&mut self, pause: Duration) -> Result<bool, Halt> {
        let Ok((position, event)) = self.news.1.recv_timeout(pause) else { return Ok(false) };
        let member = &mut self.members[position];
        match event.inspect_err(|_| member.gone = true)? {
            ProcessEvent::Started(pid) => member.pid = Some(pid),
            ProcessEvent::Listening => member.ready = true,
            ProcessEvent::Attached => member.attached = true,
            ProcessEvent::Dismissed => member.dismissed |= member.ending.is_none(),
            ProcessEvent::Gone => member.gone = true,
            ProcessEvent::Exited(exit) => {
                member.exit = Some(exit);
                self.conclude(position, Ending::Exited(exit));
            }
            ProcessEvent::Broken(why) => {
                let host = &self.run.hosts[member.launch.seat.host].spec.name;
                return Err(Halt::error(format!("{} on {host}: {why}", member.name)));
            }
        }
        Ok(true)
    }

    /// Records how a member ended, unless that is already settled.
    pub fn conclude(&mut self, member: usize, ending: Ending) {
        if self.members[member].ending.is_none() {
            self.members[member].ending = Some(ending);
            self.ended.push(member);
        }
    }

    /// Ends these members and all their descendants, and waits until they are gone. Those that were
    /// still running count as having ended with `ending`.
    pub fn stop(&mut self, members: &[usize], ending: Ending) -> Result<(), Halt> {
        let grace =
            self.run.settings.grace.min(if interrupt::signal().is_some() { INTERRUPTED_GRACE } else { Duration::MAX });
        if matches!(ending, Ending::TimedOut(_) | Ending::Idle(_)) {
            super::evidence::gather(self, members);
        }
        for &member in members {
            self.conclude(member, ending);
            self.members[member].process.stop(grace);
        }
        let (deadline, mut trouble) = (Instant::now() + grace + KILL_WAIT, Ok(()));
        while let Some(&member) = members.iter().find(|&&member| !self.members[member].gone) {
            if Instant::now() > deadline {
                self.warnings.push(format!("{} survived SIGKILL and may still be running", self.members[member].name));
                break;
            }
            trouble = trouble.and(self.hear(interrupt::POLL).map(drop));
        }
        trouble
    }

    pub fn stop_all(&mut self, ending: Ending) -> Result<(), Halt> {
        self.stop(&(0..self.members.len()).collect::<Vec<_>>(), ending)?;
        for member in &self.members {
            if let Some(error) = lock(&member.tap).capture.write_error() {
                return Err(Halt::error(format!("cannot write {}: {error}", member.log.display())));
            }
        }
        Ok(())
    }

    pub fn records(&self) -> Vec<ProcessRecord> {
        self.members.iter().map(|member| member.record(self.run)).collect()
    }
}

impl Member {
    pub fn record(&self, run: &Run) -> ProcessRecord {
        let (exit_code, status) = match (self.ending, self.exit) {
            (Some(Ending::TimedOut(_) | Ending::Idle(_)), _) => (Some(TIMEOUT), format!("timeout (exit {TIMEOUT})")),
            (_, Some(exit)) if self.dismissed => (Some(exit.code()), "ended by its launcher".to_owned()),
            (Some(Ending::Exited(exit)), _) => (Some(exit.code()), exit.to_string()),
            (_, Some(exit)) => (Some(exit.code()), "stopped by fabrun".to_owned()),
            (_, None) => (None, "no exit status".to_owned()),
        };
        ProcessRecord {
            exit_code,
            signal: self.exit.and_then(Exit::signal_name),
            status: Some(status),
            log: Some(self.log.clone()),
            hang: self.hang.clone(),
            output: lock(&self.tap).capture.excerpt(),
            ..self.launch.record(&run.site)
        }
    }
}
