//! One launch whose output is parsed, within a case that holds its hosts for many. Sweeps and
//! benchmarks are made of these.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use schemars::{JsonSchema, json_schema};
use serde::Deserialize;

use super::workload::Workload;
use crate::analysis::parse::{BadParser, Flaw, Output, Parser};
use crate::execute::abort::Abort;
use crate::execute::attempt::Attempt;
use crate::execute::context::Context;
use crate::execute::process::Process;
use crate::execute::process_set::ProcessSet;
use crate::format::case::CaseResult;
use crate::host::handle::QUERY_TIMEOUT;
use crate::host::query;
use crate::input::InputError;
use crate::model::Role;
use crate::model::exit::Exit;
use crate::model::finding::Code;
use crate::model::metric::{Sample, Source};
use crate::model::verdict::{Cause, Outcome, Verdict};
use crate::plan::case::Case;
use crate::plan::launch::{Commands, Launch};
use crate::suite::keys::{Evaluated, Expressions, Keys};
use crate::suite::template::Template;
use crate::yaml::inline_schema;

/// Of each process of a launch.
const MAX_PARSED_BYTES: u64 = 256 << 20;
/// A report keeps about so many processes, those of failed launches first. All logs stay on disk.
const MAX_REPORTED_PROCESSES: usize = 1000;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ParserKeys {
    /// `auto` (the default), `nccl`, `fabtests`, `probe`, or a regex with named groups.
    parser: Option<NamedParser>,
    /// A file on the first host that is parsed in place of the output.
    output_file: Option<Template>,
}

impl Keys for ParserKeys {
    fn expressions(&self, found: &mut Expressions) {
        found.add_texts("output_file", Evaluated::AtLaunch, &self.output_file);
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
struct NamedParser(Parser);

impl TryFrom<String> for NamedParser {
    type Error = BadParser;

    fn try_from(text: String) -> Result<Self, BadParser> {
        text.parse().map(Self)
    }
}

inline_schema!(NamedParser, |_| json_schema!({"type": "string"}));

/// Where a launch's samples are, and how they are read.
pub struct Meter {
    parser: Parser,
    output_file: Option<Template>,
}

pub struct Measured {
    pub verdict: Verdict,
    /// Those of each process that printed any, clients first. None unless it passed.
    pub samples: Vec<Vec<Sample>>,
    /// The launch's processes and warnings.
    pub details: CaseResult,
}

impl Measured {
    pub fn without_samples(verdict: Verdict) -> Self {
        Self { verdict, samples: Vec::new(), details: CaseResult::default() }
    }

    /// The samples of the process that stands for the launch.
    pub fn leading_samples(&self) -> &[Sample] {
        self.samples.first().map_or(&[], Vec::as_slice)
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
        let keys = case.keys::<ParserKeys>()?;
        Ok(Self {
            parser: keys.last(|keys| keys.parser.clone()).map_or(Parser::Auto, |named| named.0),
            output_file: keys.last(|keys| keys.output_file.clone()),
        })
    }

    pub fn measure(&self, workload: &Workload, launch: &Attempt) -> Result<Measured, Abort> {
        let mut details = CaseResult::default();
        let mut samples = Vec::new();
        let ran = workload.reserve(launch, &mut details.warnings).and_then(|reservation| {
            reservation.run(launch, &mut details, |processes, launches, details| {
                let file = self.clear_output_file(&processes.context, workload, &launches)?;
                let verdict = workload.run_processes(processes, launches, details)?;
                let parsed = match file {
                    Some(path) if verdict.is_pass() => self.parse_file(processes, &path)?,
                    _ => self.parse_logs(processes)?,
                };
                match parsed {
                    Ok(parsed) => samples = parsed,
                    Err(flaw) => return Ok(weigh_flaw(verdict, &flaw)),
                }
                Ok(verdict)
            })
        });
        let verdict = match ran {
            Ok(verdict) | Err(Abort::Verdict(verdict)) => verdict,
            Err(abort) => return Err(abort),
        };
        if !verdict.is_pass() {
            samples.clear();
        }
        Ok(Measured { verdict, samples, details })
    }

    /// Returns its path on the first process's host. An earlier launch's file must not pass for this
    /// one's, and nccl-tests would not replace it.
    fn clear_output_file(
        &self,
        context: &Context,
        workload: &Workload,
        launches: &[Launch],
    ) -> Result<Option<String>, Abort> {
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
        Ok(Some(path))
    }

    /// The file goes into no log, because nccl-tests writes its whole environment there.
    fn parse_file(&self, processes: &ProcessSet, path: &str) -> Result<Parsed, Abort> {
        let host = &processes.context.fleet[processes[0].launch.placement.host];
        let answer = query::run_up_to(
            &host.link()?,
            host.program(["cat", "--", path]),
            QUERY_TIMEOUT,
            MAX_PARSED_BYTES as usize,
        )?;
        if answer.exit != Exit::SUCCESS {
            let said = String::from_utf8_lossy(&answer.stderr);
            return Ok(Err(Flaw::Reported(format!("`output_file`: {}", said.trim()))));
        }
        if answer.is_cut {
            let reason = format!("`output_file` is over the limit of {} MiB", MAX_PARSED_BYTES >> 20);
            return Err(Abort::error(Cause::BadMeasurement, reason));
        }
        let output = Output { text: answer.text(), source: source(processes, &processes[0], &hosts_of(processes)) };
        Ok(self.parser.parse(&[output], count_ranks(processes)))
    }

    fn parse_logs(&self, processes: &ProcessSet) -> Result<Parsed, Abort> {
        let hosts = hosts_of(processes);
        let mut clients_first: Vec<&Process> = processes.all.iter().collect();
        clients_first.sort_by_key(|process| process.launch.placement.role != Role::Client);
        let mut outputs = Vec::new();
        for process in clients_first {
            outputs.push(Output { text: read_log(&process.log)?, source: source(processes, process, &hosts) });
        }
        Ok(self.parser.parse(&outputs, count_ranks(processes)))
    }
}

/// The samples of each process that printed any, or what is wrong with the output.
type Parsed = Result<Vec<Vec<Sample>>, Flaw>;

/// Output that cannot be used fails a pass. A wrong result even beats a skip.
fn weigh_flaw(verdict: Verdict, flaw: &Flaw) -> Verdict {
    match (verdict.outcome, flaw) {
        (Outcome::Passed, _) | (Outcome::Skipped, Flaw::WrongElements(_)) => flaw.verdict(),
        (Outcome::Failed, Flaw::WrongElements(_) | Flaw::Reported(_)) => {
            Verdict { reason: format!("{}; {flaw}", verdict.reason), ..verdict }
        }
        _ => verdict,
    }
}

fn count_ranks(processes: &ProcessSet) -> usize {
    processes.all.iter().filter(|process| process.launch.placement.role == Role::Rank).count()
}

fn hosts_of(processes: &ProcessSet) -> BTreeSet<usize> {
    processes.all.iter().map(|process| process.launch.placement.host).collect()
}

/// A process has a peer where its launch is on two `hosts`.
fn source(processes: &ProcessSet, process: &Process, hosts: &BTreeSet<usize>) -> Arc<Source> {
    let Launch { placement, grant, .. } = &process.launch;
    let name = |host: usize| processes.context.fleet[host].name().to_owned();
    let mut peer = None;
    if hosts.len() == 2 {
        peer = hosts.iter().find(|&&host| host != placement.host).map(|&host| name(host));
    }
    let device = grant.device.as_ref().map(|device| device.index);
    Arc::new(Source { host: Some(name(placement.host)), peer, rank: placement.rank, device })
}

fn read_log(log: &Path) -> Result<String, Abort> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(log).and_then(|file| file.take(MAX_PARSED_BYTES + 1).read_to_end(&mut bytes));
    let length = read.map_err(|error| Abort::error(Cause::Io, format!("cannot read {}: {error}", log.display())))?;
    if length as u64 > MAX_PARSED_BYTES {
        let reason = format!("{} is over the limit of {} MiB", log.display(), MAX_PARSED_BYTES >> 20);
        return Err(Abort::error(Cause::BadMeasurement, reason));
    }
    Ok(String::from_utf8(bytes).unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into_owned()))
}
