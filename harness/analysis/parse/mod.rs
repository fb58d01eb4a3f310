//! From a benchmark's output to samples.

mod nccl;
mod nccl_json;
mod row;
mod table;
#[cfg(test)]
mod tests;

use std::sync::{Arc, LazyLock};

use regex::{Regex, RegexBuilder};

use crate::input::{BadRegex, UnknownName, unknown};
use crate::model::metric::{Sample, Source};
use crate::model::parse_bytes;
use crate::model::regexes::Regexes;
use crate::model::regexes::fixed;
pub use row::Flaw;
use row::{Row, Rows};

#[derive(Debug, Clone)]
pub enum Parser {
    /// Any of the next three, by what the output looks like.
    Auto,
    Nccl,
    Fabtests,
    Probe,
    Pattern(Regex),
}

/// The named groups that give a time, each with its unit in microseconds.
const TIME_GROUPS: [(&str, f64); 4] = [("seconds", 1e6), ("ms", 1e3), ("us", 1.0), ("ns", 1e-3)];

/// Why a text names no parser.
#[derive(Debug, thiserror::Error)]
pub enum BadParser {
    #[error(transparent)]
    Unknown(#[from] UnknownName),
    #[error(transparent)]
    Regex(#[from] BadRegex),
    #[error("`{0}` needs a group named seconds, ms, us or ns")]
    NoTime(String),
}

/// A regex with a group for a time.
pub fn timing_pattern(text: &str) -> Result<Regex, BadParser> {
    static COMPILED: LazyLock<Regexes<Regex>> = LazyLock::new(Regexes::default);
    let regex = Regex::clone(&*COMPILED.get(text, |size| RegexBuilder::new(text).size_limit(size).build())?);
    let has_time = regex.capture_names().flatten().any(|name| TIME_GROUPS.iter().any(|group| group.0 == name));
    if has_time { Ok(regex) } else { Err(BadParser::NoTime(text.to_owned())) }
}

/// NaN where the text is no number.
pub fn captured_us(captures: &regex::Captures) -> f64 {
    let time =
        TIME_GROUPS.iter().find_map(|(name, unit)| Some(captures.name(name)?.as_str().parse::<f64>().ok()? * unit));
    time.unwrap_or(f64::NAN)
}

impl std::str::FromStr for Parser {
    type Err = BadParser;

    fn from_str(text: &str) -> Result<Self, BadParser> {
        Ok(match text {
            "auto" => Self::Auto,
            "nccl" | "nccl-tests" => Self::Nccl,
            "fabtests" | "fi_pingpong" => Self::Fabtests,
            "probe" => Self::Probe,
            _ if text.contains('(') => Self::Pattern(timing_pattern(text)?),
            _ => return Err(unknown("parser", text, ["auto", "nccl", "fabtests", "probe"]).into()),
        })
    }
}

/// The labels of mpirun, which can also fall inside a line, and of torchrun, Hydra and srun.
static LAUNCHER_LABEL: LazyLock<Regex> =
    LazyLock::new(|| fixed(r"(?m)\[[\w@.-]+,[0-9]+\] ?<std(?:out|err)>:|^\[(?:default|rank)?[0-9]+\]:?|^ *[0-9]+: "));

/// What one process printed.
pub struct Output {
    pub text: String,
    pub source: Arc<Source>,
}

impl Parser {
    /// The samples of each of one launch's processes that printed any. `ranks` is the number of
    /// processes where they must have worked together.
    pub fn parse(&self, outputs: &[Output], ranks: usize) -> Result<Vec<Vec<Sample>>, Flaw> {
        let mut found = Vec::new();
        for Output { text, source } in outputs {
            let is_json = text.trim_start().starts_with('{') && text.contains("\"nccl_version\"");
            let is_nccl =
                matches!(self, Self::Nccl) || (matches!(self, Self::Auto) && (is_json || nccl::is_its_output(text)));
            let rows = match self {
                Self::Pattern(pattern) => by_pattern(pattern, text)?,
                _ if is_nccl && is_json => nccl_json::parse(text, ranks)?,
                _ if is_nccl => nccl::parse(&LAUNCHER_LABEL.replace_all(text, ""), ranks)?,
                _ => table::parse(&LAUNCHER_LABEL.replace_all(text, ""))?,
            };
            if rows.is_empty() {
                continue;
            }
            if is_nccl && ranks > 1 && !found.is_empty() {
                return Err(Flaw::RanAlone("several printed a table".to_owned()));
            }
            found.push(rows.into_samples(source)?);
        }
        if found.is_empty() { Err(Flaw::NoRows) } else { Ok(found) }
    }
}

fn by_pattern(pattern: &Regex, output: &str) -> Result<Rows, Flaw> {
    let row = |captures: regex::Captures| {
        let size = captures.name("size").map_or(Some(0), |size| parse_bytes(size.as_str()));
        let size_bytes = size.ok_or_else(|| Flaw::Reported(format!("no size in `{:.200}`", &captures[0])))?;
        let time_us = captured_us(&captures);
        let given = captures.name("gbs").and_then(|it| it.as_str().parse().ok());
        let bandwidth_gbs = given.or((size_bytes > 0).then(|| size_bytes as f64 / time_us / 1e3));
        Ok(Row { size_bytes, time_us, bandwidth_gbs, ..Row::default() })
    };
    let mut rows = Rows::default();
    for captures in output.lines().flat_map(|line| pattern.captures_iter(line)) {
        rows.push(row(captures)?)?;
    }
    Ok(rows)
}
