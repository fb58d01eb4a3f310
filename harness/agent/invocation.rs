//! A command with everything resolved, and its start.

use std::ffi::{CString, OsString, c_char};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;

use nix::errno::Errno;
use nix::sched::{CloneFlags, clone};
use nix::sys::prctl;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::{Pid, chdir, dup2_stderr, dup2_stdin, dup2_stdout, getppid, setpgid};
use serde::{Deserialize, Serialize};

pub const ENDING_SIGNALS: [Signal; 4] = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT];
const STACK_BYTES: usize = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub struct Invocation {
    pub path: CString,
    pub argv: Vec<CString>,
    /// As `NAME=value`. No name is in both or twice.
    pub inherited: Vec<CString>,
    pub own: Vec<CString>,
    pub cwd: Option<CString>,
    /// Its standard output is a socket, which is its input too.
    pub takes_input: bool,
    /// The soft and hard limits on its core, where they are not the agent's.
    pub core_limits: Option<(u64, u64)>,
}

pub fn entry(name: impl Into<OsString>, value: impl Into<OsString>) -> Option<CString> {
    CString::new([name.into().into_vec(), value.into().into_vec()].join(&b'=')).ok()
}

pub fn name_of(entry: &CString) -> &[u8] {
    entry.as_bytes().split(|&byte| byte == b'=').next().unwrap_or_default()
}

impl Invocation {
    /// Adds this process's variables, which a launcher has set. The search paths stay, since a
    /// launcher's are not a login shell's, and so do the visible devices, which `{{device}}` counts in.
    pub fn inherit_again(&mut self) {
        for added in std::env::vars_os().filter_map(|(name, value)| entry(name, value)) {
            let is_alike = |other: &CString| name_of(other) == name_of(&added);
            match self.inherited.iter().position(is_alike) {
                _ if self.own.iter().any(is_alike) => {}
                Some(_) if matches!(name_of(&added), b"PATH" | b"LD_LIBRARY_PATH") => {}
                Some(_) if name_of(&added).ends_with(b"_VISIBLE_DEVICES") => {}
                Some(position) => self.inherited[position] = added,
                None => self.inherited.push(added),
            }
        }
    }

    /// Starts it in a process group of its own, to die with this process. `Command` would have to
    /// fork for that, which costs more than a short test does. The caller must have only one thread.
    pub fn spawn(&self, [stdout, stderr]: [OwnedFd; 2]) -> io::Result<Pid> {
        fn pointers<'a>(strings: impl Iterator<Item = &'a CString>) -> Vec<*const c_char> {
            strings.map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
        }
        let argv = pointers(self.argv.iter());
        let env = pointers(self.inherited.iter().chain(&self.own));
        let stdin = std::fs::File::open("/dev/null")?;
        let agent = getppid().as_raw();
        let become_program = || -> Result<(), Errno> {
            setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            // SAFETY: a plain system call. It lets the agent's debugger attach where Yama forbids that.
            unsafe { libc::prctl(libc::PR_SET_PTRACER, agent as libc::c_ulong, 0, 0, 0) };
            for inherited in ENDING_SIGNALS.into_iter().chain([Signal::SIGPIPE]) {
                // SAFETY: restoring the default disposition installs no handler.
                unsafe { signal(inherited, SigHandler::SigDfl) }?;
            }
            if let Some((soft, hard)) = self.core_limits {
                setrlimit(Resource::RLIMIT_CORE, soft, hard)?;
            }
            dup2_stdin(if self.takes_input { stdout.as_fd() } else { stdin.as_fd() })
                .and(dup2_stdout(&stdout))
                .and(dup2_stderr(&stderr))?;
            self.cwd.as_deref().map_or(Ok(()), chdir)?;
            SigSet::empty().thread_set_mask()?;
            // SAFETY: both lists end in null, and their strings outlive the call.
            Errno::result(unsafe { libc::execvpe(self.path.as_ptr(), argv.as_ptr(), env.as_ptr()) }).map(drop)
        };
        let mut failure = None;
        let child = Box::new(|| {
            failure = become_program().err();
            127
        });
        // For a script without `#!`, `execvpe` copies the list of arguments onto the stack.
        let mut stack = vec![0; STACK_BYTES + size_of_val(&argv[..])];
        // SAFETY: the child shares this memory, but runs on its own stack and only makes system calls,
        // and this process's one thread is suspended until the child has become the program or exited.
        let pid =
            unsafe { clone(child, &mut stack, CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK, Some(libc::SIGCHLD)) }?;
        let Some(errno) = failure else { return Ok(pid) };
        let directory = self.cwd.as_ref().map(|cwd| format!(" in {}", cwd.to_string_lossy())).unwrap_or_default();
        Err(io::Error::other(format!(
            "cannot run {}{directory}: {}",
            self.path.to_string_lossy(),
            io::Error::from(errno)
        )))
    }
}
