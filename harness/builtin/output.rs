//! What the built-in programs print.

use std::io::{self, Write};

/// Unlike `println!`, this does not panic when standard output is closed.
pub fn say(line: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{line}")
}
