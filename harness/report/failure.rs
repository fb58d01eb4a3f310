//! What a person needs to know about a failed case.

use std::fmt::Write;

use super::inert;
use crate::analysis::views::text;
use crate::format::case::CaseResult;
use crate::format::process::ProcessRecord;
use crate::model::join_words;
use crate::model::verdict::Cause;

const TAIL_LINES: usize = 20;
/// Of a large group of ranks, only this many are shown, failed ones first.
const SHOWN_PROCESSES: usize = 8;

/// The command that runs one case again, less the case.
#[derive(Debug, Clone, Default)]
pub struct Rerun(pub Vec<String>);

impl Rerun {
    pub fn command(&self, id: &str) -> String {
        join_words(&[&self.0[..], &["--exact".to_owned(), id.to_owned()]].concat())
    }
}

pub fn describe(case: &CaseResult, rerun: &Rerun) -> String {
    let mut text = format!("{}\n{}", case.reason, measurements(case));
    let mut processes: Vec<&ProcessRecord> = case.processes.iter().collect();
    if let Some(report) = case.straggler.as_ref().filter(|_| case.cause == Some(Cause::Slow)) {
        processes.retain(|process| process.rank.is_some_and(|rank| report.flagged.contains(&rank)));
    }
    if case.sweep.is_some() || !case.targets.is_empty() {
        processes.retain(|process| process.exit_code != Some(0));
    }
    if processes.len() > SHOWN_PROCESSES {
        let culprit = case.findings.iter().find_map(|finding| finding.rank);
        processes.sort_by_key(|process| (culprit.is_none() || process.rank != culprit, process.exit_code == Some(0)));
    }
    for process in processes.iter().take(SHOWN_PROCESSES) {
        text += &describe_process(process);
    }
    if let Some(more @ 1..) = processes.len().checked_sub(SHOWN_PROCESSES) {
        let _ = writeln!(text, "  and {more} more processes");
    }
    inert(&format!("{text}  run it again: {}", rerun.command(&case.id)))
}

/// Its scores and tables, indented.
pub fn measurements(case: &CaseResult) -> String {
    inert(&text::measurements(case, text::TERMINAL_ROWS)).lines().map(|line| format!("  {line}\n")).collect()
}

pub fn describe_process(process: &ProcessRecord) -> String {
    let status = process.status.as_deref().unwrap_or("not started");
    let mut text = format!("  {} on {}: {status}\n    $ {}\n", process.label(), process.host, process.command_line());
    if let Some(device) = &process.device {
        let _ = writeln!(text, "    device: {device}");
    }
    let lines: Vec<&str> = process.output.lines().collect();
    for line in &lines[lines.len().saturating_sub(TAIL_LINES)..] {
        let _ = writeln!(text, "    | {line:.500}");
    }
    for line in process.hang.iter().flat_map(|hang| hang.lines()).take(TAIL_LINES * 2) {
        let _ = writeln!(text, "    ! {line:.200}");
    }
    if let Some(log) = &process.log {
        let _ = writeln!(text, "    full log: {}", log.display());
    }
    text
}
