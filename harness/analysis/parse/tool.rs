//! What the parser of one program's output provides.

use std::sync::LazyLock;

use regex::Regex;

use super::rows::{Flaw, Rows};

pub struct Tool {
    /// The values of `parser` that choose it.
    pub names: &'static [&'static str],
    /// What only this program prints. A group `start` marks something that begins a line, so that what
    /// stands before it is known to be a launcher's prefix.
    pub sign: LazyLock<Regex>,
    /// It gets the text without prefixes and colour.
    pub parse: fn(&str, &mut Rows) -> Result<(), Flaw>,
}
