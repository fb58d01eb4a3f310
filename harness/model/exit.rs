//! How a process ended.

use std::fmt;

use nix::errno::Errno;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

/// Agents run on Linux only, so these are the numbers of every host.
pub const ENODATA: i32 = 61;
pub const ENOSYS: i32 = 38;
/// What GNU `timeout` exits with, and what fabrun reports for its own limit.
pub const TIMEOUT: i32 = 124;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl Exit {
    pub const SUCCESS: Self = Self::Code(0);

    /// The status as a shell would give it.
    pub fn code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }

    pub fn signal_name(self) -> Option<String> {
        let Self::Signal(number) = self else { return None };
        Some(Signal::try_from(number).map_or_else(|_| format!("signal {number}"), |signal| signal.to_string()))
    }

    /// Whether a core may have been written: for this signal, or for the one that a shell reports by this code.
    pub fn is_crash(self) -> bool {
        use Signal::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGQUIT, SIGSEGV, SIGSYS, SIGTRAP, SIGXCPU, SIGXFSZ};
        let signal = Signal::try_from(self.code() - 128);
        matches!(
            signal,
            Ok(SIGQUIT | SIGILL | SIGTRAP | SIGABRT | SIGBUS | SIGFPE | SIGSEGV | SIGXCPU | SIGXFSZ | SIGSYS)
        )
    }

    /// `is_errno` says that the program exits with errnos.
    pub fn describe(self, is_errno: bool) -> String {
        if is_errno { self.in_words(true) } else { self.to_string() }
    }

    fn in_words(self, names_errno: bool) -> String {
        match (self, Errno::from_raw(self.code())) {
            (Self::Signal(_), _) => format!("killed by {}", self.signal_name().unwrap_or_default()),
            (Self::Code(TIMEOUT), _) => format!("timeout (exit {TIMEOUT})"),
            // Exit 1 is every program's "failed", and rarely EPERM.
            (Self::Code(code), Errno::UnknownErrno | Errno::EPERM) => format!("exit {code}"),
            (Self::Code(code), errno) if names_errno => format!("exit {code} ({errno:?})"),
            (Self::Code(code), _) => format!("exit {code}"),
        }
    }
}

/// Only the two that skip are named, since a script's 3 is no ESRCH.
impl fmt::Display for Exit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.in_words(matches!(self, Self::Code(ENODATA | ENOSYS))))
    }
}
