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
}

impl fmt::Display for Exit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match (*self, Errno::from_raw(self.code())) {
            (Self::Signal(_), _) => write!(formatter, "killed by {}", self.signal_name().unwrap_or_default()),
            (Self::Code(TIMEOUT), _) => write!(formatter, "timeout (exit {TIMEOUT})"),
            // Exit 1 is every program's "failed", and rarely EPERM.
            (Self::Code(code), Errno::UnknownErrno | Errno::EPERM) => write!(formatter, "exit {code}"),
            (Self::Code(code), errno) => write!(formatter, "exit {code} ({errno:?})"),
        }
    }
}
