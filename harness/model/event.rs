//! What reporters are told while a run goes on.

use super::result::CaseResult;

#[derive(Debug)]
pub enum Event {
    /// The case with this id has its leases and is starting.
    Started(String),
    /// A line of a process's output, under `--nocapture`.
    Output {
        source: String,
        line: String,
    },
    /// Something that the user should know now.
    Note(String),
    Finished(Box<CaseResult>),
}
