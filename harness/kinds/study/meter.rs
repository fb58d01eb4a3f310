//! One launch whose output is read for samples.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

use super::declarations::Declarations;
use super::keys::OutputFileKeys;
use crate::analysis::parse::Flaw;
use crate::analysis::parse::reader::{Output, Reading};
use crate::execute::abort::Abort;
use crate::execute::attempt::Attempt;
use crate::execute::context::Context;
use crate::format::case::CaseResult;
use crate::format::process::ProcessRecord;
use crate::host::handle::{Host, QUERY_TIMEOUT};
use crate::host::query;
use crate::input::InputError;
use crate::kinds::workload::Workload;
use crate::model::Role;
use crate::model::exit::Exit;
use crate::model::finding::Code;
use crate::model::metric::{Sample, Source};
use crate::model::verdict::{Cause, Outcome, Verdict};
use crate::plan::case::Case;
use crate::plan::launch::{Addresses, Commands, Launch};
use crate::suite::template::Template;

/// Of each process of a launch.
const MAX_PARSED_BYTES: u64 = 256 << 20;
/// A report keeps about so many processes, those of failed launches first. All logs stay on disk.
const MAX_REPORTED_PROCESSES: usize = 1000;
const MAX_LINE_BYTES: usize = 200;

/// Where a launch's samples are, and how they are read.
#[derive(Default)]
pub struct Meter {
    pub declarations: Declarations,
    output_file: Option<Template>,
}

pub struct Measured {
    pub verdict: Verdict,
    /// Those of all processes. None unless it passed.
    pub samples: Vec<Sample>,
    /// The launch's processes and warnings.
    pub details: CaseResult,
}

impl Measured {
    pub fn without_samples(verdict: Verdict, details: CaseResult) -> Self {
        Self { verdict, samples: Vec::new(), details }
    }

    /// Output that cannot be used fails a pass. A wrong result even beats a skip.
    pub fn new(mut verdict: Verdict, reading: Result<Reading, Verdict>, mut details: CaseResult) -> Self {
        let Reading { samples, warnings, flaw } = match reading {
            Ok(reading) => reading,
            Err(unreadable) => return Self::without_samples(unreadable, details),
        };
        details.warnings.extend(warnings);
        match (verdict.outcome, flaw) {
            (Outcome::Passed, None) => return Self { verdict, samples, details },
            (Outcome::Passed, Some(flaw)) | (Outcome::Skipped, Some(flaw @ Flaw::WrongElements(_))) => {
                verdict = flaw.verdict();
            }
            (Outcome::Failed, Some(flaw @ (Flaw::WrongElements(_) | Flaw::Reported(_) | Flaw::Unfinished(_)))) => {
                verdict.reason = format!("{}; {flaw}", verdict.reason);
            }
            _ => {}
        }
        Self::without_samples(verdict, details)
    }

    /// The last line of the output, of a process that failed if there is one. Clients come before their server.
    pub fn last_line(&self) -> &str {
        let processes = self.details.processes.iter().rev();
        let failed = processes.clone().filter(|process| process.exit_code != Some(0));
        let mut lines = failed
            .chain(processes)
            .filter_map(|process| process.output.lines().map(str::trim).rfind(|it| !it.is_empty()));
        let line = lines.next().unwrap_or_default();
        &line[..line.floor_char_boundary(MAX_LINE_BYTES)]
    }

    /// Its reason, with what its program last said where an exit code would be all.
    pub fn trouble_in_words(&self) -> String {
        match (self.verdict.cause, self.last_line()) {
            (Some(Cause::ExitCode), line) if !line.is_empty() => format!("{} ({line})", self.verdict.reason),
            _ => self.verdict.reason.clone(),
        }
    }

    /// Adds its processes and warnings to the case's. Those of a failed launch go first.
    pub fn report_to(&self, result: &mut CaseResult) {
        let processes = self.details.processes.iter().cloned();
        if self.verdict.outcome.is_bad() {
            result.processes.splice(..0, processes);
            result.processes.truncate(MAX_REPORTED_PROCESSES.max(self.details.processes.len()));
        } else if result.processes.len() < MAX_REPORTED_PROCESSES {
            result.processes.extend(processes);
        }
        result.findings.extend(self.details.findings.iter().filter(|it| it.code == Code::Unkillable).cloned());
        for warning in &self.details.warnings {
            if !result.warnings.contains(warning) {
                result.warnings.push(warning.clone());
            }
        }
    }
}

impl Meter {
    pub fn new(case: &Case) -> Result<Self, InputError> {
        let output_file = case.keys::<OutputFileKeys>()?.last(|keys| keys.output_file.clone());
        Ok(Self { declarations: Declarations::of(case)?, output_file })
    }

    pub fn measure(
        &self,
        workload: &Workload,
        launch: &Attempt,
        addresses: Option<&Addresses>,
    ) -> Result<Measured, Abort> {
        let mut details = CaseResult::default();
        let mut file_text = None;
        let ran = workload.reserve(launch, &mut details.warnings).and_then(|mut reservation| {
            reservation.use_addresses(addresses);
            reservation.run(launch, &mut details, |processes, launches, details| {
                let file = self.clear_output_file(launch.context(), workload, &launches)?;
                let verdict = workload.run_processes(processes, launches, details)?;
                if let Some((host, path)) = file.filter(|_| verdict.is_pass()) {
                    file_text = Some(read_output_file(host, &path)?);
                }
                Ok(verdict)
            })
        });
        let verdict = match ran {
            Ok(verdict) => verdict,
            Err(Abort::Verdict(verdict)) => return Ok(Measured::without_samples(verdict, details)),
            Err(abort) => return Err(abort),
        };
        let reading = match file_text {
            Some(text) => self.read(&details.processes, 1, |_| Ok(text.clone())),
            None => self.read_logs(&details.processes),
        };
        Ok(Measured::new(verdict, reading, details))
    }

    pub fn read_logs(&self, processes: &[ProcessRecord]) -> Result<Reading, Verdict> {
        self.read(processes, processes.len(), |process| process.log.as_deref().map_or(Ok(String::new()), read_log))
    }

    /// Reads the text of the first `count` processes.
    pub fn read(
        &self,
        processes: &[ProcessRecord],
        count: usize,
        text_of: impl Fn(&ProcessRecord) -> Result<String, Verdict>,
    ) -> Result<Reading, Verdict> {
        let hosts: BTreeSet<&String> = processes.iter().map(|process| &process.host).collect();
        let mut outputs = Vec::new();
        for process in processes.iter().take(count) {
            let is_server = process.role == Role::Server;
            outputs.push(Output { text: text_of(process)?, source: source(process, &hosts), is_server });
        }
        let ranks = processes.iter().filter(|process| process.role == Role::Rank).count();
        Ok(self.declarations.reader.read(outputs, ranks))
    }

    /// Returns the first process's host, and the path there. An earlier launch's file must not pass for this
    /// one's, and nccl-tests would not replace it.
    fn clear_output_file<'a>(
        &self,
        context: &'a Context,
        workload: &Workload,
        launches: &[Launch],
    ) -> Result<Option<(&'a Host, String)>, Abort> {
        let (Some(file), Some(first)) = (&self.output_file, launches.first()) else { return Ok(None) };
        let placements: Vec<_> = launches.iter().map(|launch| launch.placement).collect();
        let commands = Commands { site: &context.site, case: &workload.case, placements: &placements };
        let name = file.fill(&commands.scope(first.placement, &first.grant))?;
        let path = Path::new(first.cwd.as_deref().unwrap_or_default()).join(name).display().to_string();
        let host = &context.fleet[first.placement.host];
        let removed = host.ask(&host.program(["rm", "-f", "--", &path]))?;
        if removed.exit != Exit::SUCCESS {
            return Err(Abort::error(Cause::Io, format!("`output_file`: {}", removed.summary())));
        }
        Ok(Some((host, path)))
    }
}

/// The file goes into no log, because nccl-tests writes its whole environment there.
fn read_output_file(host: &Host, path: &str) -> Result<String, Abort> {
    let program = host.program(["cat", "--", path]);
    let answer = query::run_up_to(&host.link()?, program, QUERY_TIMEOUT, MAX_PARSED_BYTES as usize)?;
    if answer.exit != Exit::SUCCESS {
        let said = String::from_utf8_lossy(&answer.stderr);
        return Err(Abort::Verdict(Flaw::Reported(format!("`output_file`: {}", said.trim())).verdict()));
    }
    if answer.is_cut {
        let reason = format!("`output_file` is over the limit of {} MiB", MAX_PARSED_BYTES >> 20);
        return Err(Abort::error(Cause::BadMeasurement, reason));
    }
    Ok(answer.text())
}

/// A process has a peer where its launch is on two `hosts`.
fn source(process: &ProcessRecord, hosts: &BTreeSet<&String>) -> Source {
    let peer = hosts.iter().find(|&&host| hosts.len() == 2 && *host != process.host);
    Source {
        host: Some(process.host.clone()),
        peer: peer.map(|&peer| peer.clone()),
        rank: process.rank,
        device: process.device.as_ref().map(|device| device.index),
        server: false,
    }
}

pub fn cannot_read(log: &Path, error: &std::io::Error) -> Verdict {
    Verdict::error(Cause::Io, format!("cannot read {}: {error}", log.display()))
}

pub fn read_log(log: &Path) -> Result<String, Verdict> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(log).and_then(|file| file.take(MAX_PARSED_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| cannot_read(log, &error))? as u64 > MAX_PARSED_BYTES {
        let reason = format!("{} is over the limit of {} MiB", log.display(), MAX_PARSED_BYTES >> 20);
        return Err(Verdict::error(Cause::BadMeasurement, reason));
    }
    Ok(String::from_utf8(bytes).unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into_owned()))
}
