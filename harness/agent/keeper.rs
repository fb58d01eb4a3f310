//! The keeper: a small parent for one command, which owns all of the command's descendants.
//!
//! It is a subreaper, so a grandchild that leaves the session still comes back to it, and it ends
//! them all when its socket to the agent closes, so that killing the agent leaks nothing.

use std::collections::HashSet;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::poll::PollFlags;
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, killpg, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{ForkResult, Pid, getpgid, getpid, getppid, setsid};

use super::protocol::{Frames, ProcessEvent, Request, write_frame};
use super::tree;
use crate::model::exit::Exit;
use crate::sys;

pub const ENDING_SIGNALS: [Signal; 4] = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT];

/// Forks a keeper for the command. The caller must have only one thread.
pub fn fork(command: Command, control: UnixStream, output: [OwnedFd; 2]) -> io::Result<Pid> {
    // SAFETY: the agent has one thread, so no lock is held by a thread that the child lacks.
    if let ForkResult::Parent { child } = unsafe { nix::unistd::fork() }? {
        return Ok(child);
    }
    let _ = setsid();
    let _ = prctl::set_name(c"fab-keeper");
    let kept = [control.as_raw_fd(), output[0].as_raw_fd(), output[1].as_raw_fd()];
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|fd| *fd > 2 && !kept.contains(fd)) {
        // SAFETY: the values that own these descriptors are the agent's, and this process ends
        // below without using or dropping them.
        unsafe { libc::close(fd) };
    }
    // Holding the agent's stream would hide the agent's death from the runner.
    if let Ok(null) = std::fs::File::open("/dev/null") {
        let _ = (nix::unistd::dup2_stdin(&null), nix::unistd::dup2_stdout(&null), nix::unistd::dup2_stderr(&null));
    }
    keep(command, control, output);
    // SAFETY: `_exit` is always sound. It skips the destructors of the agent's values.
    unsafe { libc::_exit(0) }
}

/// Runs the command until none of its descendants is left, and returns how it ended.
pub fn keep(command: Command, mut control: UnixStream, output: [OwnedFd; 2]) -> Option<Exit> {
    let mut exit = None;
    if let Err(error) = watch(command, &mut control, output, &mut exit) {
        let _ = write_frame(&mut control, &ProcessEvent::Broken(error.to_string()));
    }
    tree::kill_children(|_| false);
    let _ = write_frame(&mut control, &ProcessEvent::Gone);
    exit
}

fn spawn(mut command: Command, [stdout, stderr]: [OwnedFd; 2]) -> io::Result<Pid> {
    let agent = getppid().as_raw();
    let prepare = move || {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        // SAFETY: a plain system call. It lets the agent's debugger attach where Yama forbids that.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, agent as libc::c_ulong, 0, 0, 0) };
        for ending in ENDING_SIGNALS {
            // SAFETY: restoring the default disposition installs no handler.
            unsafe { signal(ending, SigHandler::SigDfl) }?;
        }
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: `prepare` makes only async-signal-safe system calls.
    unsafe { command.pre_exec(prepare) };
    let spawned = command.process_group(0).stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn();
    let child = spawned.map_err(|error| {
        let directory = command.get_current_dir().map(|cwd| format!(" in {}", cwd.display())).unwrap_or_default();
        io::Error::other(format!("cannot run {}{directory}: {error}", command.get_program().display()))
    })?;
    Ok(Pid::from_raw(child.id() as i32))
}

fn watch(command: Command, control: &mut UnixStream, output: [OwnedFd; 2], exit: &mut Option<Exit>) -> io::Result<()> {
    prctl::set_child_subreaper(true)?;
    let watched: SigSet = ENDING_SIGNALS.into_iter().chain([Signal::SIGCHLD]).collect();
    watched.thread_block()?;
    let signals = SignalFd::with_flags(&watched, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
    let main = spawn(command, output)?;
    write_frame(control, &ProcessEvent::Started(main.as_raw() as u32))?;

    let (mut frames, mut kill_at, mut asked) = (Frames::default(), None::<Instant>, HashSet::new());
    loop {
        let timeout = kill_at.map(|at| at.saturating_duration_since(Instant::now()).max(Duration::from_millis(2)));
        let ready = sys::poll(&[(control.as_fd(), PollFlags::POLLIN), (signals.as_fd(), PollFlags::POLLIN)], timeout)?;
        while let Some(info) = signals.read_signal()? {
            if info.ssi_signo != Signal::SIGCHLD as u32 {
                write_frame(control, &ProcessEvent::Dismissed)?;
                kill_at = Some(kill_at.unwrap_or(Instant::now() + Duration::from_millis(500)));
            }
        }
        if ready[0] {
            let mut buffer = [0; 256];
            match control.read(&mut buffer) {
                Ok(0) | Err(_) => return Ok(()),
                Ok(length) => frames.push(&buffer[..length]),
            }
        }
        while let Some(request) = frames.pop()? {
            match request {
                Request::Stop(_, grace) => kill_at = kill_at.into_iter().chain([Instant::now() + grace]).min(),
                Request::Signal(_, number) if exit.is_none() => drop(killpg(main, Signal::try_from(number)?)),
                _ => {}
            }
        }
        loop {
            match sys::reap_any() {
                Err(_) => return Ok(()),
                Ok(None) => break,
                Ok(Some((pid, status))) if pid == main => {
                    write_frame(control, &ProcessEvent::Exited(*exit.insert(status)))?
                }
                Ok(Some(_)) => {}
            }
        }
        if let Some(kill_at) = kill_at {
            signal_groups(Instant::now() >= kill_at, &mut asked);
        }
    }
}

/// Sends TERM once, or KILL, to the group of each child. An unreaped child keeps its group's id
/// from being reused.
fn signal_groups(kill: bool, asked: &mut HashSet<Pid>) {
    let own = getpgid(None);
    for child in tree::children(getpid()) {
        let group = getpgid(Some(child)).ok().filter(|&group| Ok(group) != own);
        if kill {
            let _ = nix::sys::signal::kill(child, Signal::SIGKILL);
            let _ = group.map(|group| killpg(group, Signal::SIGKILL));
        } else if let Some(group) = group.filter(|&group| asked.insert(group)) {
            let _ = (killpg(group, Signal::SIGTERM), killpg(group, Signal::SIGCONT));
        }
    }
}
