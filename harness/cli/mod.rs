//! The front ends. Each is a thin door to the same stages.

mod analyze;
mod authoring;
mod check;
mod context;
mod doctor;
mod explain;
mod flags;
mod history;
mod legacy;
mod libtest;
mod options;
mod pair_logs;
mod peers;
pub mod prepare;
mod preview;
mod reports;
mod resume;
mod run;
mod samples;
mod site;
mod stale;
mod status;
mod variables;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::agent::command::AS_FABRUN;
use crate::execute::attempt::Run;
use crate::host::transport::installed_agent;
use crate::input::InputError;
use crate::report::terminal::warn;
use crate::{builtin, log};
use context::Caller;
use options::{Options, RunOptions};
use prepare::{Prepared, RustCase, with_selection};

const OTHER_COMMANDS: &str = "\
In place of libfabric's runners, also through a symlink of that name:
  runfabtests.py, runfabtests.sh

Built-in test programs:
  probe, worker, readings, load";

/// A pytest-style test runner for network fabrics and GPU clusters
#[derive(Debug, Parser)]
#[command(name = "fabrun", version, args_override_self = true, after_help = OTHER_COMMANDS)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the selected cases
    #[command(after_help = variables::HELP)]
    Run(Options),
    /// Say which hosts are fit for work, and why the others are not
    #[command(after_help = variables::HELP)]
    Accept(Options),
    /// Print the ids of the selected cases
    List(Options),
    /// Show what would be launched, without contacting any host
    Plan(Options),
    /// Show what each host has, and what to fix
    Doctor(Options),
    /// Show a case's commands, and why it runs or does not
    #[command(override_usage = "fabrun explain [OPTIONS] <ID>...")]
    Explain(Options),
    /// Find mistakes in suites and exclusions
    Check(Options),
    /// Join the results of shards, and fail if any is missing, repeated or from another plan
    Merge(reports::Merge),
    /// Write a run's results in other formats
    Report(reports::Render),
    /// Show two runs side by side
    Diff(history::Diff),
    /// Follow outcomes and metrics over many runs, and mark where they stepped
    Trend(history::Trend),
    /// Score a CSV of samples for stragglers, or sum up benchmark logs
    Analyze(analyze::Analyze),
    /// Write a project to start from
    Init {
        #[arg(default_value = ".")]
        directory: std::path::PathBuf,
        /// Write a copy of these built-in suites to change, such as accept
        #[arg(long, value_name = "NAME")]
        built_in: Vec<String>,
    },
    /// Print the JSON Schema of a kind of file, for editors
    Schema {
        #[arg(default_value = "suite")]
        kind: authoring::FileKind,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// The `main` of the `fabrun` executable.
pub fn main() -> ExitCode {
    finish(dispatch(std::env::args_os().collect()))
}

/// The `main` of a `harness = false` test target.
pub fn test_main(rust_cases: Vec<RustCase>) -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == AS_FABRUN) {
        main()
    } else {
        finish(log::start().and_then(|()| libtest::main(&rust_cases)))
    }
}

/// A run for a plain test executable, which has no flags of ours and cannot be the agent.
pub fn run_from_variables() -> Result<Arc<Run>, InputError> {
    log::start()?;
    let matches = variables::apply(<Options as clap::Args>::augment_args(clap::Command::new("fabrun")))
        .try_get_matches_from(["fabrun"]);
    let options = matches.and_then(|matches| Options::from_arg_matches(&matches)).map_err(InputError::new)?;
    let caller = Caller::PlainTest { agent: installed_agent().map_err(InputError::new)? };
    let notify = Arc::new(|event| libtest::show_notice(&event));
    context::new_run(&options, &Prepared::new(&options, &[])?, &caller, notify)
}

fn finish(result: Result<u8, InputError>) -> ExitCode {
    ExitCode::from(result.unwrap_or_else(|error| {
        warn(&error.to_string());
        status::BAD_INPUT
    }))
}

fn command() -> clap::Command {
    Cli::command().mut_subcommands(variables::apply).mut_subcommands(flags::hide_ignored)
}

fn dispatch(mut words: Vec<OsString>) -> Result<u8, InputError> {
    if words.get(1).is_some_and(|first| first == AS_FABRUN) {
        words.remove(1);
    }
    if let Some(status) = builtin::dispatch(&words) {
        return Ok(status);
    }
    log::start()?;
    if let Some(result) = legacy::dispatch(&words) {
        return result;
    }
    let matches = parse(&words);
    let (name, own_matches) = matches.subcommand().unwrap_or(("", &matches));
    flags::object_to_ignored(name, own_matches)?;
    match Cli::from_arg_matches(&matches).map_err(InputError::new)?.command {
        Command::Run(options) => match &options.running.resume {
            Some(directory) if options.reports.out.as_ref().is_some_and(|out| out != directory) => {
                Err(InputError::at("--out", "a resumed run stays in its directory"))
            }
            Some(directory) => {
                let matches = parse(&resume::with_earlier_flags(directory, &words)?);
                let (_, own_matches) = matches.subcommand().unwrap_or(("", &matches));
                run(&Options::from_arg_matches(own_matches).map_err(InputError::new)?, own_matches)
            }
            None => stale::retire_unless_run(&options, run(&options, own_matches)),
        },
        Command::Accept(options) => {
            let options =
                Options { running: RunOptions { resume: None, ..options.running }, ..options }.into_acceptance();
            stale::retire_unless_run(&options, run(&options, own_matches))
        }
        Command::Explain(options) => explain::explain(&options),
        Command::Check(options) => check::check(&options),
        Command::Merge(merge) => merge.run(),
        Command::Report(render) => render.run(),
        Command::Diff(diff) => diff.run(),
        Command::Trend(trend) => trend.run(),
        Command::Analyze(analyze) => analyze.run(),
        Command::Init { directory, built_in } => authoring::init(&directory, &built_in),
        Command::Schema { kind } => Ok(authoring::schema(kind)),
        Command::Completions { shell } => Ok(authoring::completions(shell, command())),
        Command::Doctor(options) => doctor::doctor(&options),
        Command::List(options) => with_selection(&options, preview::list),
        Command::Plan(options) => {
            with_selection(&options, |prepared| preview::plan(&options, prepared, &prepared.jobs()?))
        }
    }
}

/// Exits where the words ask for help or cannot be read.
fn parse(words: &[OsString]) -> ArgMatches {
    command().try_get_matches_from(words).unwrap_or_else(|error| {
        if error.use_stderr() && words.get(1).is_some_and(|command| command == "run" || command == "accept") {
            stale::retire_named_in(words);
        }
        error.exit()
    })
}

fn run(options: &Options, matches: &ArgMatches) -> Result<u8, InputError> {
    site::start_local_agent_early(&options.hosts);
    let rerun = variables::rerun(&["fabrun", if options.acceptance.is_on { "accept" } else { "run" }], matches);
    with_selection(options, |prepared| run::run_on_terminal(options, prepared, rerun))
}
