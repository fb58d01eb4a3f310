//! Short questions to a host: is this installed, and what does that command say.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::link::{Link, Lost, Observer};
use super::{Host, HostError};
use crate::agent::protocol::{ProcessEvent, Program, Reply, Request, Stream};
use crate::interrupt;
use crate::model::exit::Exit;
use crate::model::result::join_words;
use crate::sys::lock;

const MAX_ANSWER_BYTES: usize = 4 << 20;
/// The limit for a check or a probe.
const QUERY_TIMEOUT: Duration = Duration::from_secs(60);

/// What a short command printed, and how it ended.
#[derive(Debug, Clone)]
pub struct Answer {
    pub exit: Exit,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Answer {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    /// The exit and the last thing it said, for a message.
    pub fn summary(&self) -> String {
        let said = String::from_utf8_lossy(if self.stderr.is_empty() { &self.stdout } else { &self.stderr });
        match said.lines().rfind(|line| !line.trim().is_empty()) {
            Some(line) => format!("{}: {}", self.exit, line.trim().chars().take(400).collect::<String>()),
            None => self.exit.to_string(),
        }
    }
}

struct Collector {
    streams: [Vec<u8>; 2],
    events: Sender<Result<ProcessEvent, Lost>>,
}

impl Observer for Collector {
    fn output(&mut self, stream: Stream, bytes: &[u8]) {
        let kept = &mut self.streams[stream as usize];
        kept.extend_from_slice(&bytes[..bytes.len().min(MAX_ANSWER_BYTES - kept.len())]);
    }

    fn event(&mut self, event: Result<ProcessEvent, Lost>) {
        let _ = self.events.send(event);
    }
}

impl Link {
    /// Runs a command to its end.
    pub fn run(self: &Arc<Self>, program: Program, limit: Duration) -> Result<Answer, HostError> {
        let command = join_words(&program.argv);
        let (sender, events) = mpsc::channel();
        let collector = Arc::new(Mutex::new(Collector { streams: Default::default(), events: sender }));
        let _process = self.start(|id| Request::Spawn(id, program), collector.clone())?;
        let deadline = Instant::now() + limit;
        while Instant::now() < deadline {
            match events.recv_timeout(interrupt::POLL).ok().transpose()? {
                Some(ProcessEvent::Exited(exit)) => {
                    let [stdout, stderr] = std::mem::take(&mut lock(&collector).streams);
                    return Ok(Answer { exit, stdout, stderr });
                }
                Some(ProcessEvent::Broken(why)) => return Err(HostError::Failed(why)),
                _ if interrupt::signal().is_some() => return Err(HostError::Interrupted),
                _ => {}
            }
        }
        Err(HostError::Failed(format!("`{command}` did not end within {limit:?}")))
    }
}

impl Host {
    /// Where a program is installed. Asked once.
    pub fn find(&self, program: &Program) -> Result<Option<String>, HostError> {
        let env = program.env.iter().filter(|(name, _)| name == "PATH").cloned().collect();
        let wanted =
            Program { argv: program.argv.iter().take(1).cloned().collect(), env, watch: None, ..program.clone() };
        self.programs.get(format!("{wanted:?}"), || match self.link()?.ask(|id| Request::Find(id, wanted))? {
            (_, Reply::Found(path)) => Ok(path),
            (_, other) => Err(HostError::Failed(format!("unexpected reply {other:?}"))),
        })
    }

    pub fn ask(&self, program: &Program) -> Result<Answer, HostError> {
        self.link()?.run(program.clone(), QUERY_TIMEOUT).map_err(|error| match error {
            HostError::Failed(why) => HostError::Failed(format!("on {}: {why}", self.spec.name)),
            other => other,
        })
    }

    /// Runs a command the first time, and remembers its answer.
    pub fn ask_once(&self, program: &Program) -> Result<Answer, HostError> {
        self.answers.get(format!("{program:?}"), || self.ask(program))
    }
}
