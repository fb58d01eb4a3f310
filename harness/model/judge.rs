//! The outcome tables: from how each process ended to a verdict on the case.

use std::time::Duration;

use super::exit::{ENODATA, ENOSYS, Exit};
use super::verdict::{Outcome, Verdict};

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
}

impl Rules {
    pub fn process(&self, ending: Ending) -> Verdict {
        let exit = match ending {
            Ending::Stopped => return Verdict::pass(),
            Ending::TimedOut(limit) => return Verdict::fail(format!("timeout after {limit:?}")),
            Ending::Idle(limit) => return Verdict::fail(format!("timeout: no output for {limit:?}")),
            Ending::Exited(exit) => exit,
        };
        match exit {
            Exit::Code(ENODATA) if self.negative => Verdict::pass(),
            _ if self.negative => Verdict::fail(format!("{exit}, but a negative test must give ENODATA")),
            Exit::SUCCESS => Verdict::pass(),
            Exit::Code(code) if !self.strict => {
                self.skip_name(code).map_or(Verdict::fail(exit.to_string()), Verdict::skip)
            }
            _ => Verdict::fail(exit.to_string()),
        }
    }

    fn skip_name(&self, code: i32) -> Option<String> {
        if code != ENODATA && code != ENOSYS && !self.skip_codes.contains(&code) {
            return None;
        }
        // A program that returns the negative errno exits with 256 minus it.
        Some(match code.min(256 - code) {
            ENODATA => "ENODATA".to_owned(),
            ENOSYS => "ENOSYS".to_owned(),
            _ => format!("exit {code}"),
        })
    }

    /// Judges labelled endings, given in the order in which they happened.
    pub fn case(&self, endings: &[(String, Ending)]) -> Verdict {
        let has_skip = endings.iter().any(|&(_, ending)| self.process(ending).outcome == Outcome::Skipped);
        let verdict = |&(_, ending): &(String, Ending)| match ending {
            Ending::Exited(Exit::Code(code)) if has_skip && self.abandoned_codes.contains(&code) => Verdict::pass(),
            _ => self.process(ending),
        };
        let verdicts: Vec<Verdict> = endings.iter().map(verdict).collect();
        let describe = |outcome: Outcome| -> Vec<String> {
            let alike = endings.iter().zip(&verdicts).filter(|(_, verdict)| verdict.outcome == outcome);
            alike.map(|((label, _), verdict)| format!("{label}: {}", verdict.reason)).collect()
        };
        let failures = describe(Outcome::Failed);
        if !failures.is_empty() {
            return Verdict::fail(failures.join("; "));
        }
        match verdicts.iter().find(|verdict| verdict.outcome == Outcome::Skipped) {
            Some(skip) if self.unanimous_skip && verdicts.iter().any(|other| other != skip) => {
                Verdict::fail(format!("{}, which the other side did not give", describe(Outcome::Skipped).join("; ")))
            }
            Some(skip) => skip.clone(),
            None => Verdict::pass(),
        }
    }
}
