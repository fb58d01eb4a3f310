//! Why an attempt ends before its processes can be judged.

use crate::host::error::{HostError, Lost};
use crate::input::InputError;
use crate::model::judge::Ending;
use crate::model::ranks::StartError;
use crate::model::verdict::{Cause, Verdict};
use crate::suite::template::TemplateError;

#[derive(Debug, Clone)]
pub enum Abort {
    Verdict(Verdict),
    /// A lease is held by someone else, who is named.
    Blocked(String),
    Overdue(Ending),
    NotStarted(StartError),
    Lost(Lost),
    Interrupted,
}

impl Abort {
    pub fn error(cause: Cause, reason: impl Into<String>) -> Self {
        Self::Verdict(Verdict::error(cause, reason))
    }

    pub fn skip(cause: Cause, reason: impl Into<String>) -> Self {
        Self::Verdict(Verdict::skip(cause, reason))
    }

    pub fn cannot_write(path: &std::path::Path, error: &std::io::Error) -> Self {
        Self::error(Cause::Io, format!("cannot write {}: {error}", path.display()))
    }
}

impl From<Lost> for Abort {
    fn from(lost: Lost) -> Self {
        Self::Lost(lost)
    }
}

impl From<HostError> for Abort {
    fn from(error: HostError) -> Self {
        match error {
            HostError::Lost(lost) => Self::Lost(lost),
            HostError::Interrupted => Self::Interrupted,
            HostError::Unreachable(_) => Self::error(Cause::Unreachable, error.to_string()),
            _ => Self::error(Cause::Host, error.to_string()),
        }
    }
}

impl From<InputError> for Abort {
    fn from(error: InputError) -> Self {
        Self::error(Cause::Input, error.to_string())
    }
}

impl From<TemplateError> for Abort {
    fn from(error: TemplateError) -> Self {
        Self::error(Cause::Input, error.to_string())
    }
}
