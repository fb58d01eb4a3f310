//! Reaching a host: choosing the byte stream, and starting the agent at its far end.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use super::HostError;
use super::bootstrap::Bootstrap;
use super::link::Link;
use super::ssh::Ssh;
use super::ssh::config::{HostConfig, ssh_arguments};
use super::ssh::known_hosts::{KnownHost, UNKNOWN_KEY_REMEDY};
use super::stream::ByteStream;
use crate::agent::command::AS_FABRUN;
use crate::agent::protocol::{self, ENVIRONMENT_MARKER, Program, Request};
use crate::plan::hosts::{Destination, HostSpec};
use crate::sys::lock;

/// sshd begins to drop connections when 10 are still in their handshake.
const HANDSHAKES_AT_ONCE: usize = 8;
/// How long a shell profile, or Slurm's start of a step, may take.
const LOGIN_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    /// The built-in SSH client
    Ssh2,
    /// The system's ssh
    Openssh,
    /// A step in the current Slurm job
    Srun,
    /// The prefix of --transport-command or of the hosts file
    Command,
}

/// Why a connection could not be made.
#[derive(Debug)]
pub enum Fault {
    /// Worth another attempt.
    Transient(String),
    Lasting(String),
    /// OpenSSH may manage it.
    BeyondLibssh2(String),
}

#[derive(Debug, Default)]
pub struct Transport {
    /// Chosen for each host if not given.
    pub kind: Option<Kind>,
    pub ssh_config: Option<PathBuf>,
    pub accept_new_keys: bool,
    pub agent_dir: Option<String>,
    pub connect_timeout: Duration,
    pub heartbeat_timeout: Duration,
    /// Set in a plain libtest binary, which cannot be the agent: the `fabrun` that serves instead.
    pub installed_agent: Option<PathBuf>,
    pub handshakes: Pacer,
}

#[derive(Debug, Default)]
pub struct Pacer(Mutex<usize>, Condvar);

struct Permit<'a>(&'a Pacer);

impl Pacer {
    fn wait(&self) -> Permit<'_> {
        let busy = self.1.wait_while(lock(&self.0), |busy| *busy >= HANDSHAKES_AT_ONCE);
        *busy.unwrap_or_else(std::sync::PoisonError::into_inner) += 1;
        Permit(self)
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        *lock(&self.0.0) -= 1;
        self.0.1.notify_one();
    }
}

impl Transport {
    /// Uses `FABRUN_AGENT`, or the `fabrun` on PATH, as this machine's agent.
    pub fn with_installed_agent(self) -> Result<Self, String> {
        let agent = PathBuf::from(std::env::var_os("FABRUN_AGENT").unwrap_or("fabrun".into()));
        let answer = Command::new(&agent).args(["agent", "--protocol"]).output();
        if answer.is_ok_and(|answer| answer.stdout.trim_ascii() == protocol::VERSION.as_bytes()) {
            return Ok(Self { installed_agent: Some(agent), ..self });
        }
        let version = env!("CARGO_PKG_VERSION");
        Err(format!(
            "`{}` is not fabrun {version}; install that with cargo, or give its path in FABRUN_AGENT",
            agent.display()
        ))
    }

    /// One attempt.
    pub fn connect(&self, host: &HostSpec) -> Result<Arc<Link>, Fault> {
        let through = |prefix: &[&str], via| {
            let argv: Vec<String> = prefix.iter().chain(&["sh"]).map(|&word| word.to_owned()).collect();
            self.start_agent(host, via, || prefix_stream(&argv))
        };
        match (&host.destination, &host.command, self.kind) {
            (None, ..) => self.local(host).map_err(Fault::Lasting),
            (_, Some(prefix), _) => through(&prefix.iter().map(String::as_str).collect::<Vec<_>>(), "command"),
            (_, None, Some(Kind::Command)) => Err(Fault::Lasting("the transport needs --transport-command".to_owned())),
            (Some(Destination { host: node, .. }), _, Some(Kind::Srun)) => {
                // Without --unbuffered srun holds frames back, and without --overlap other steps wait for this one.
                through(
                    &[
                        "srun",
                        "--unbuffered",
                        "--overlap",
                        "--whole",
                        "--cpu-bind=none",
                        "--mpi=none",
                        "-N1",
                        "-n1",
                        "-w",
                        node,
                    ],
                    "srun",
                )
            }
            (Some(destination), ..) => self.ssh(host, destination).and_then(with_login_environment),
        }
    }

    fn local(&self, host: &HostSpec) -> Result<Arc<Link>, String> {
        let early = lock(&EARLY_AGENT).take().filter(|(began, _)| began.elapsed() < LOGIN_PATIENCE / 2);
        let stream = early.map_or_else(|| local_agent(self.installed_agent.as_deref()), |(_, stream)| Ok(stream));
        let stream = stream.map_err(|error| format!("cannot start the agent: {error}"))?;
        Link::open(&host.name, "local", stream, self.heartbeat_timeout)
    }

    fn ssh(&self, host: &HostSpec, destination: &Destination) -> Result<Arc<Link>, Fault> {
        let config = HostConfig::resolve(destination, self.ssh_config.as_deref()).map_err(Fault::Lasting)?;
        let ssh = Ssh {
            known: KnownHost::read(&config),
            accept_new: self.accept_new_keys || config.accepts_new_keys(),
            timeout: config.connect_timeout().unwrap_or(self.connect_timeout),
            config,
        };
        let openssh = || {
            let argv = ssh.openssh_command(ssh_arguments(destination, self.ssh_config.as_deref()));
            self.start_agent(host, "openssh", || prefix_stream(&argv)).map_err(classify_openssh)
        };
        let is_beyond_libssh2 = ssh.config.needs_openssh() || ssh.known.has_authority();
        match self.kind {
            Some(Kind::Ssh2) if ["proxyjump", "proxycommand"].iter().any(|key| ssh.config.get(key).is_some()) => {
                Err(Fault::Lasting("the ssh2 transport cannot use a proxy; leave --transport out".to_owned()))
            }
            Some(Kind::Openssh) => openssh(),
            None if is_beyond_libssh2 => openssh(),
            forced => match self.start_agent(host, "ssh2", || ssh.libssh2_stream()) {
                Err(Fault::BeyondLibssh2(why)) if forced.is_none() => openssh().map_err(|fault| match fault {
                    Fault::Lasting(also) => Fault::Lasting(format!("{why} (ssh: {also})")),
                    other => other,
                }),
                result => result,
            },
        }
    }

    fn start_agent(
        &self,
        host: &HostSpec,
        via: &'static str,
        open: impl FnOnce() -> Result<ByteStream, Fault>,
    ) -> Result<Arc<Link>, Fault> {
        let mut permit = Some(self.handshakes.wait());
        let mut stream = open()?;
        permit.take_if(|_| via != "openssh");
        let booted = Bootstrap {
            agent_dir: self.agent_dir.as_deref(),
            can_serve: self.installed_agent.is_none(),
            patience: if via == "srun" { LOGIN_PATIENCE } else { self.connect_timeout.max(self.heartbeat_timeout) },
            on_contact: &mut || permit = None,
        }
        .run(&mut stream);
        booted.and_then(|()| Link::open(&host.name, via, stream, self.heartbeat_timeout).map_err(Fault::Transient))
    }
}

/// An agent that nobody speaks to ends after a minute, or with the runner.
static EARLY_AGENT: Mutex<Option<(Instant, ByteStream)>> = Mutex::new(None);

pub fn start_local_agent_early() {
    *lock(&EARLY_AGENT) = local_agent(None).ok().map(|stream| (Instant::now(), stream));
}

fn local_agent(installed: Option<&Path>) -> std::io::Result<ByteStream> {
    let mut command = Command::new(installed.unwrap_or("/proc/self/exe".as_ref()));
    command.arg0("fab-agent").args([AS_FABRUN, "agent"]);
    ByteStream::of_command(command)
}

fn prefix_stream(argv: &[String]) -> Result<ByteStream, Fault> {
    ByteStream::of_prefix(argv).map_err(|error| Fault::Lasting(error.to_string()))
}

/// `ssh` exits 255 whatever went wrong, so its own messages are all there is to go by. No test has
/// started yet, so they cannot be a test's.
fn classify_openssh(fault: Fault) -> Fault {
    match fault {
        Fault::Transient(why) if why.contains("has changed") || why.contains("HAS CHANGED") => Fault::Lasting(format!(
            "its host key has changed; if that is expected, remove the old one with ssh-keygen -R ({why})"
        )),
        Fault::Transient(why) if why.contains("Host key verification failed") => {
            Fault::Lasting(format!("its host key is unknown; {UNKNOWN_KEY_REMEDY} ({why})"))
        }
        Fault::Transient(why) if why.contains("Permission denied") => Fault::Lasting(why),
        other => other,
    }
}

/// sshd gives a command a bare environment. Tests get the login shell's, with its PATH and modules.
fn with_login_environment(link: Arc<Link>) -> Result<Arc<Link>, Fault> {
    let print = format!("exec {} {AS_FABRUN} environment", shell_words::quote(&link.hello.executable));
    // csh takes no -l beside -c.
    for shell in [link.hello.shell.as_str(), "sh"] {
        let program = Program { argv: [shell, "-l", "-c", &print].map(str::to_owned).into(), ..Program::default() };
        let answer = link.run(program, LOGIN_PATIENCE).map_err(|error| {
            link.close();
            let why = format!("cannot read the login shell's environment: {error}");
            if matches!(error, HostError::Lost(_)) { Fault::Transient(why) } else { Fault::Lasting(why) }
        })?;
        let mut entries = answer.stdout.split(|&byte| byte == 0).skip_while(|entry| *entry != ENVIRONMENT_MARKER);
        if entries.next().is_some() {
            link.send(&Request::SetEnvironment(entries.map(|entry| entry.to_vec().into()).collect()));
            break;
        }
    }
    Ok(link)
}
