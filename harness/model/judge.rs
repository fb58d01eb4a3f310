//! The outcome tables: from how each process ended to a verdict on the case.

use std::time::Duration;

use super::exit::{ENODATA, ENOSYS, Exit, TIMEOUT};
use super::verdict::{Cause, Outcome, Verdict};

/// How a process came to its end, as evidence.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// It ended by itself.
    Exited(Exit),
    /// It was still running at the case's time limit.
    TimedOut(Duration),
    /// The case printed nothing for this long.
    Idle(Duration),
    /// fabrun ended it for another reason, so its exit says nothing.
    Stopped,
}

#[derive(Debug, Clone, Default)]
pub struct Rules {
    pub strict: bool,
    pub negative: bool,
    /// Exit codes that skip, beside ENODATA and ENOSYS.
    pub skip_codes: Vec<i32>,
    /// Exit codes that are no evidence once another process has skipped.
    pub abandoned_codes: Vec<i32>,
    /// A case skips only when all of its processes give the same skip code.
    pub unanimous_skip: bool,
    /// Exit codes that some role's `expect_exit` lets pass. Whether the right process gave one is judged with its output.
    pub expected_codes: Vec<i32>,
    pub exits_with_errno: bool,
}

impl Rules {
    pub fn process(&self, ending: Ending) -> Verdict {
        let exit = match ending {
            Ending::Stopped => return Verdict::pass(),
            Ending::TimedOut(limit) => return Verdict::fail(Cause::Timeout, format!("timeout after {limit:?}")),
            Ending::Idle(limit) => return Verdict::fail(Cause::Timeout, format!("timeout: no output for {limit:?}")),
            Ending::Exited(exit) => exit,
        };
        let cause = match exit {
            Exit::Signal(_) => Cause::Signal,
            Exit::Code(TIMEOUT) => Cause::Timeout,
            Exit::Code(_) => Cause::ExitCode,
        };
        let words = exit.describe(self.exits_with_errno);
        match (exit, self.skip_code(ending)) {
            _ if self.expected_codes.contains(&exit.code()) => Verdict::pass(),
            (Exit::Code(ENODATA), _) if self.negative => Verdict::pass(),
            _ if self.negative => Verdict::fail(cause, format!("{words}, but a negative test must give ENODATA")),
            (Exit::SUCCESS, _) => Verdict::pass(),
            (_, Some(ENODATA)) => Verdict::skip(Cause::Enodata, "ENODATA"),
            (_, Some(ENOSYS)) => Verdict::skip(Cause::Enosys, "ENOSYS"),
            (_, Some(code)) => Verdict::skip(Cause::SkipCode, format!("exit {code}")),
            (_, None) => Verdict::fail(cause, words),
        }
    }

    /// The code by which a process has skipped, if it has.
    pub fn skip_code(&self, ending: Ending) -> Option<i32> {
        let Ending::Exited(Exit::Code(code @ 1..)) = ending else { return None };
        let skips = code == ENODATA || code == ENOSYS || self.skip_codes.contains(&code);
        if !skips || self.strict || self.negative || self.expected_codes.contains(&code) {
            return None;
        }
        // A program that returns the negative errno exits with 256 minus it.
        match 256 - code {
            errno @ (ENODATA | ENOSYS) => Some(errno),
            _ => Some(code),
        }
    }

    /// Judges the endings of named processes, given in the order in which they happened.
    pub fn case(&self, endings: &[(&str, Ending)]) -> Verdict {
        let first_skip = endings.iter().map(|&(_, ending)| ending).find(|&ending| self.skip_code(ending).is_some());
        let mut failures = Vec::new();
        let mut skips = Vec::new();
        let mut cause = None;
        for &(name, ending) in endings {
            let verdict = self.process(ending);
            let is_abandoned =
                matches!(ending, Ending::Exited(Exit::Code(code)) if self.abandoned_codes.contains(&code));
            if verdict.outcome == Outcome::Skipped {
                skips.push(format!("{name}: {}", verdict.reason));
            } else if verdict.outcome == Outcome::Failed && !(is_abandoned && first_skip.is_some()) {
                cause = cause.or(verdict.cause);
                failures.push(format!("{name}: {}", verdict.reason));
            }
        }
        if let Some(cause) = cause {
            return Verdict::fail(cause, failures.join("; "));
        }
        let Some(skip) = first_skip else { return Verdict::pass() };
        if self.unanimous_skip && endings.iter().any(|&(_, other)| self.skip_code(other) != self.skip_code(skip)) {
            return Verdict::fail(Cause::ExitCode, format!("{}, which the other side did not give", skips.join("; ")));
        }
        self.process(skip)
    }
}
