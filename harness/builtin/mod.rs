//! The programs that run on the hosts, all inside the one executable.

mod probe;

use std::ffi::OsString;
use std::io;

use clap::{Parser, Subcommand};

use crate::agent;
use crate::report::terminal::warn;

#[derive(Debug, Parser)]
#[command(name = "fabrun")]
enum Builtin {
    Agent {
        /// Print the protocol's version and exit
        #[arg(long)]
        protocol: bool,
    },
    Probe(probe::Probe),
}

/// Runs the built-in program that the first argument names, if it names one.
pub fn dispatch(words: &[OsString]) -> Option<u8> {
    words.get(1)?.to_str().filter(|name| Builtin::has_subcommand(name))?;
    let result = match Builtin::parse_from(words) {
        Builtin::Agent { protocol: true } => say(agent::protocol::VERSION),
        Builtin::Agent { protocol: false } => agent::serve(),
        Builtin::Probe(probe) => probe.run(),
    };
    Some(result.map_or_else(
        |error| {
            warn(&error.to_string());
            1
        },
        |()| 0,
    ))
}

fn say(line: impl std::fmt::Display) -> io::Result<()> {
    use io::Write;
    writeln!(io::stdout(), "{line}")
}
