//! The backtrace of a process that has crashed, read from its core while its case goes on.

use std::thread::JoinHandle;

use super::context::Context;
use super::evidence::{PATIENCE, for_report};
use super::process::Process;
use crate::agent::command::OWN_NAME;
use crate::agent::protocol::Program;
use crate::host::query;
use crate::model::exit::Exit;

/// A debugger is slow, so the later crashes of one case only have their cores removed.
pub const MOST_BACKTRACES: usize = 8;

pub struct Backtrace(JoinHandle<String>);

impl Backtrace {
    /// It must begin at once, since the next crash in the same directory may replace the core.
    pub fn begin(context: &Context, process: &Process, is_wanted: bool) -> Option<Self> {
        let host = &context.fleet[process.launch.placement.host];
        let link = host.link().ok()?;
        let mut argv = vec![OWN_NAME.to_owned(), "backtrace".to_owned(), process.pid?.to_string()];
        if !is_wanted {
            argv.push("--remove-only".to_owned());
        }
        let program = Program { cwd: process.launch.cwd.clone(), ..host.program(argv) };
        // A shell's 139 may be no crash at all.
        let is_certain = matches!(process.exit, Some(Exit::Signal(_)));
        let read = move || match query::run(&link, program, PATIENCE) {
            Ok(answer) if answer.exit == Exit::SUCCESS || is_certain => answer.text(),
            Ok(_) => String::new(),
            Err(error) => format!("no backtrace: {error}"),
        };
        std::thread::Builder::new().spawn(read).ok().map(Self)
    }

    /// Writes it beside the process's log, and keeps its start for the report.
    pub fn finish(self, process: &mut Process) -> std::io::Result<()> {
        let text = self.0.join().unwrap_or_default();
        if text.is_empty() {
            return Ok(());
        }
        process.backtrace = Some(for_report(&text));
        std::fs::write(process.log.with_extension("crash.log"), text)
    }
}
