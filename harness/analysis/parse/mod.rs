//! From a benchmark's output to rows of measurements.

mod nccl;
mod nccl_json;
mod table;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use regex::Regex;

use crate::input::{BadRegex, UnknownName, unknown};
use crate::model::metric::Variant;
use crate::model::parse_bytes;

/// One sample.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Row {
    /// What else the output says of it, such as its data type. Rows that differ here are kept apart.
    pub labels: Variant,
    pub size_bytes: u64,
    pub placement: Option<&'static str>,
    pub time_us: f64,
    pub bandwidth_gbs: Option<f64>,
}

/// What makes a benchmark fail, whatever its exit code.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("no rows of results")]
    NoRows,
    #[error("the table is cut short: {0}")]
    CutShort(String),
    #[error("wrong elements: {0}")]
    WrongElements(String),
    #[error("the ranks each ran alone, as a build without MPI does: {0}")]
    RanAlone(String),
    #[error("it reports a failure: {0}")]
    Reported(String),
}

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
    let regex = Regex::new(text).map_err(|error| BadRegex::new(text, &error))?;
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

/// A regex that is written in this program.
fn fixed(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the tests compile every fixed regex")
}

impl Parser {
    /// The rows of one launch. `outputs` are those of its processes, the most telling first, and
    /// `ranks` is their number where they must have worked together.
    pub fn parse(&self, outputs: &[impl AsRef<str>], ranks: usize) -> Result<Vec<Row>, Flaw> {
        let mut found: Option<Vec<Row>> = None;
        for output in outputs.iter().map(AsRef::as_ref) {
            let is_json = output.trim_start().starts_with('{') && output.contains("\"nccl_version\"");
            let is_nccl =
                matches!(self, Self::Nccl) || (matches!(self, Self::Auto) && (is_json || nccl::is_its_output(output)));
            let parsed = match self {
                Self::Pattern(pattern) => by_pattern(pattern, output),
                _ if is_nccl && is_json => nccl_json::parse(output, ranks),
                _ if is_nccl => nccl::parse(&LAUNCHER_LABEL.replace_all(output, ""), ranks),
                _ => table::parse(&LAUNCHER_LABEL.replace_all(output, "")),
            };
            match parsed? {
                rows if rows.is_empty() => {}
                _ if is_nccl && ranks > 1 && found.is_some() => {
                    return Err(Flaw::RanAlone("several printed a table".to_owned()));
                }
                rows => drop(found.get_or_insert(rows)),
            }
        }
        let rows = found.ok_or(Flaw::NoRows)?;
        match rows.iter().find(|row| !(0.0..1e18).contains(&row.time_us)) {
            Some(row) => Err(Flaw::Reported(format!("the time for {} bytes is {}", row.size_bytes, row.time_us))),
            None => Ok(rows
                .into_iter()
                .map(|row| Row { bandwidth_gbs: row.bandwidth_gbs.filter(|it| it.is_finite()), ..row })
                .collect()),
        }
    }
}

fn by_pattern(pattern: &Regex, output: &str) -> Result<Vec<Row>, Flaw> {
    let row = |captures: regex::Captures| {
        let size = captures.name("size").map_or(Some(0), |size| parse_bytes(size.as_str()));
        let size_bytes = size.ok_or_else(|| Flaw::Reported(format!("no size in `{:.200}`", &captures[0])))?;
        let time_us = captured_us(&captures);
        let given = captures.name("gbs").and_then(|it| it.as_str().parse().ok());
        let bandwidth_gbs = given.or((size_bytes > 0).then(|| size_bytes as f64 / time_us / 1e3));
        Ok(Row { size_bytes, time_us, bandwidth_gbs, ..Row::default() })
    };
    output.lines().flat_map(|line| pattern.captures_iter(line)).map(row).collect()
}

fn quoted(line: &str) -> String {
    format!("`{:.160}`", line.split_whitespace().collect::<Vec<_>>().join(" "))
}
