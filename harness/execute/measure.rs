//! One launch of a benchmark, within a case that holds its hosts for many.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::attempt::{perform, run_shape};
use super::crew::Crew;
use super::stage::Stage;
use super::{Halt, Run, Turn, file_name};
use crate::analysis::parse::{Flaw, Parser, Row};
use crate::format::case::CaseResult;
use crate::model::Role;
use crate::model::exit::Exit;
use crate::model::verdict::Outcome;
use crate::model::verdict::Verdict;
use crate::plan::Case;
use crate::plan::launch::Launch;
use crate::suite::spec::Kind;

/// Of each process of a launch.
const MAX_PARSED_BYTES: u64 = 256 << 20;
/// Beyond so many processes, a report keeps only those that failed. All logs stay on disk.
const MAX_REPORTED_PROCESSES: usize = 1000;

pub struct Study<'a> {
    pub run: &'static Run,
    pub case: &'a Case,
    pub hosts: &'a [usize],
    pub turn: Turn,
    pub logs: PathBuf,
}

pub struct Measured {
    pub verdict: Verdict,
    /// None unless it passed.
    pub rows: Vec<Row>,
    pub details: CaseResult,
}

impl Study<'_> {
    /// `name` is that of the launch's directory.
    pub fn measure(&self, case: &Case, hosts: &[usize], name: &str) -> Result<Measured, Halt> {
        let (mut rows, mut details) = (Vec::new(), CaseResult::default());
        let turn = Turn { waiting_since: Instant::now(), ..self.turn };
        let verdict = Stage::lease(self.run, case, hosts, turn).and_then(|stage| {
            let crew = Crew::new(self.run, &case.id, self.logs.join(file_name(name)), self.run.limits(case));
            perform(stage, case, crew, &mut details, |crew, launches, details| {
                let file = output_file(self.run, case, &launches)?;
                let verdict = run_shape(case, crew, launches, details)?;
                Ok(match (verdict.outcome, read_rows(case, crew, file.filter(|_| verdict.is_pass()))?) {
                    (Outcome::Passed, Ok(read)) => {
                        rows = read;
                        verdict
                    }
                    (Outcome::Passed, Err(flaw)) | (Outcome::Skipped, Err(flaw @ Flaw::WrongElements(_))) => {
                        Verdict::fail(flaw.to_string())
                    }
                    (Outcome::Failed, Err(flaw @ (Flaw::WrongElements(_) | Flaw::Reported(_)))) => {
                        Verdict::fail(format!("{}; {flaw}", verdict.reason))
                    }
                    _ => verdict,
                })
            })
        });
        let verdict = verdict.or_else(|halt| match halt {
            // To a sweep, that is one more way for a host to be bad.
            Halt::NotStarted(error) if case.test.kind == Kind::Sweep && error.is_retryable() => {
                Ok(Verdict::fail(error.to_string()))
            }
            other => Err(other),
        });
        match verdict {
            Ok(verdict) | Err(Halt::Verdict(verdict)) => {
                Ok(Measured { rows: if verdict.is_pass() { rows } else { Vec::new() }, verdict, details })
            }
            Err(halt) => Err(halt),
        }
    }
}

impl Measured {
    /// Adds its processes and warnings to the case's. Those of a failed launch go first.
    pub fn report_to(&self, result: &mut CaseResult) {
        let processes = self.details.processes.iter().cloned();
        if self.verdict.outcome.is_bad() {
            result.processes.splice(..0, processes);
        } else if result.processes.len() < MAX_REPORTED_PROCESSES {
            result.processes.extend(processes);
        }
        let new: Vec<_> = self.details.warnings.iter().filter(|it| !result.warnings.contains(it)).cloned().collect();
        result.warnings.extend(new);
    }
}

fn output_file(run: &Run, case: &Case, launches: &[Launch]) -> Result<Option<(usize, String)>, Halt> {
    let Some((file, first)) = case.get(|spec| spec.output_file.as_ref()).zip(launches.first()) else { return Ok(None) };
    let seats: Vec<_> = launches.iter().map(|launch| launch.seat).collect();
    let path = file.fill(&run.site.launch_scope(case, &seats, first.seat, &first.grant)).map_err(Halt::error)?;
    let (host, path) =
        (first.seat.host, Path::new(first.cwd.as_deref().unwrap_or_default()).join(path).display().to_string());
    // An earlier launch's file must not pass for this one's, and nccl-tests would not replace it.
    let removed = run.hosts[host].ask(&run.program(host, ["rm", "-f", "--", &path].map(str::to_owned).into()))?;
    if removed.exit == Exit::SUCCESS {
        Ok(Some((host, path)))
    } else {
        Err(Halt::error(format!("`output_file`: {}", removed.summary())))
    }
}

fn read_rows(case: &Case, crew: &Crew, file: Option<(usize, String)>) -> Result<Result<Vec<Row>, Flaw>, Halt> {
    let parser = case.get(|spec| spec.parser.as_ref()).map_or(&Parser::Auto, |named| &named.0);
    let ranks = crew.members.iter().filter(|member| member.launch.seat.role == Role::Rank).count();
    if let Some((host, path)) = file {
        // It goes into no log, because nccl-tests writes its whole environment there.
        let answer =
            crew.run.hosts[host].ask(&crew.run.program(host, vec!["cat".to_owned(), "--".to_owned(), path]))?;
        let unread = Flaw::Reported(format!("`output_file`: {}", String::from_utf8_lossy(&answer.stderr).trim()));
        return Ok(if answer.exit == Exit::SUCCESS { parser.parse(&[answer.text()], ranks) } else { Err(unread) });
    }
    let mut members: Vec<_> = crew.members.iter().collect();
    members.sort_by_key(|member| member.launch.seat.role != Role::Client);
    let mut outputs = Vec::new();
    for log in members.iter().map(|member| &member.log) {
        let mut bytes = Vec::new();
        let read = std::fs::File::open(log).and_then(|file| file.take(MAX_PARSED_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| Halt::error(format!("cannot read {}: {error}", log.display())))? as u64
            > MAX_PARSED_BYTES
        {
            return Err(Halt::error(format!("{} is over the limit of {} MiB", log.display(), MAX_PARSED_BYTES >> 20)));
        }
        outputs.push(String::from_utf8_lossy(&bytes).into_owned());
    }
    Ok(parser.parse(&outputs, ranks))
}
