//! Which of the shared options each command honours.
//!
//! All of them can be parsed by all commands, so that `plan` can be put in the place of `run`. Those
//! that a command does not honour are left out of its help, and it says so when it is given one.

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};

use super::variables::shared_options;
use crate::input::InputError;
use crate::report::terminal::warn;

/// These promise a file.
const OUTPUTS: [&str; 9] =
    ["json", "junit_xml", "html", "markdown", "out", "save_baseline", "good_hosts", "drain_script", "prometheus"];
/// These decide which cases exist.
const VARS: [&str; 6] = ["provider", "set", "oob", "pin_core", "ubertest_config", "dmabuf"];
const EXCLUSIONS: [&str; 3] = ["exclusions", "exclude", "no_default_exclusions"];

fn is_honoured(command: &str, arg: &Arg) -> bool {
    let id = arg.get_id().as_str();
    let heading = arg.get_help_heading().unwrap_or_default();
    let selects = matches!(heading, "Selection" | "Files") || VARS.contains(&id);
    let shapes_commands = heading == "Commands" || ["server", "client", "hosts", "assume_devices"].contains(&id);
    match command {
        "run" => heading != "Acceptance" && id != "assume_devices",
        "accept" => !["assume_devices", "resume"].contains(&id),
        "list" => selects && !EXCLUSIONS.contains(&id),
        "plan" => selects || shapes_commands || id == "json",
        "explain" => (selects || shapes_commands) && !["exact", "skip", "last_failed"].contains(&id),
        "check" => heading == "Files" || VARS.contains(&id) || id == "hosts",
        "doctor" => {
            selects || (heading == "Hosts" && id != "stats_interval") || ["binpath", "env", "json"].contains(&id)
        }
        _ => true,
    }
}

pub fn hide_ignored(command: Command) -> Command {
    let name = command.get_name().to_owned();
    command.mut_args(|arg| hide_unless_honoured(&name, arg))
}

pub fn hide_unless_honoured(command: &str, arg: Arg) -> Arg {
    if is_honoured(command, &arg) { arg } else { arg.hide(true) }
}

/// Variables are for all commands at once, and so are not objected to.
pub fn object_to_ignored(command: &str, matches: &ArgMatches) -> Result<(), InputError> {
    for arg in shared_options().get_arguments().filter(|arg| !is_honoured(command, arg)) {
        let id = arg.get_id().as_str();
        if matches.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        let flag = arg.get_long().map_or("a filter".to_owned(), |long| format!("--{long}"));
        if OUTPUTS.contains(&id) {
            return Err(InputError::at(flag, format!("`fabrun {command}` does not write that")));
        }
        warn(&format!("warning: {flag} has no effect on `fabrun {command}`"));
    }
    Ok(())
}
