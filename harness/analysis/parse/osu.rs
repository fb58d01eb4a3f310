//! The OSU micro-benchmarks. Their MB is a million bytes.

use std::sync::LazyLock;

use regex::Regex;

use super::rows::{Flaw, Rows, is_cell, number, quoted};
use super::tool::Tool;
use crate::model::metric::{Labels, Metric};
use crate::model::regexes::fixed;
use crate::model::unit::Unit;

pub static TOOL: Tool = Tool {
    names: &["osu"],
    sign: LazyLock::new(|| fixed(r"(?<start># OSU \S|# Size\s+(?:(?:Avg )?Latency ?\(us\)|Bandwidth \(MB/s\)))")),
    parse,
};

const BANDWIDTH: Metric = Metric::bandwidth(Unit::MEGABYTES_PER_SECOND);

static TITLE: LazyLock<Regex> = LazyLock::new(|| fixed(r"^# OSU (?:MPI\S* )?(.*?)(?: Test)?(?: v[0-9.-]+)?$"));
/// The end of each heading of a column of figures.
static COLUMN: LazyLock<Regex> = LazyLock::new(|| fixed(r"\(us\)|MB/s|Messages/s"));
static PAIRS: LazyLock<Regex> = LazyLock::new(|| fixed(r"\[ pairs: ([0-9]+) \]"));

struct Header<'a> {
    /// A barrier has none.
    has_size: bool,
    units: Vec<&'a str>,
}

fn parse(text: &str, rows: &mut Rows) -> Result<(), Flaw> {
    let mut labels = Labels::default();
    let mut header = None;
    let mut rows_at_title = None;
    let name = |labels: &Labels| format!("the OSU test {}", labels.get("test").unwrap_or_default());
    for line in text.lines().map(str::trim) {
        if let Some(title) = TITLE.captures(line) {
            rows.check_table_has_rows(rows_at_title, &name(&labels))?;
            labels = Labels::default();
            labels.insert("test", &title[1]);
            header = None;
            rows_at_title = Some(rows.samples.len());
        } else if let Some(datatype) = line.strip_prefix("# Datatype:") {
            labels.insert("type", datatype.trim().trim_end_matches('.'));
        } else if let Some(pairs) = PAIRS.captures(line) {
            labels.insert("pairs", &pairs[1]);
        } else if line.starts_with('#') && COLUMN.is_match(line) {
            let units = COLUMN.find_iter(line).map(|unit| unit.as_str()).collect();
            header = Some(Header { has_size: line.trim_start_matches(['#', ' ']).starts_with("Size"), units });
        } else if line.contains("DATA VALIDATION ERROR") {
            return Err(Flaw::WrongElements(quoted(line)));
        } else if let Some(header) = &header {
            add_row(header, line, &labels, rows)?;
        }
    }
    rows.check_table_has_rows(rows_at_title, &name(&labels))
}

fn add_row(header: &Header, line: &str, labels: &Labels, rows: &mut Rows) -> Result<(), Flaw> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let count = words.iter().take_while(|word| is_cell(word)).count();
    let is_validated = matches!(words[count..], ["Pass" | "Fail", ..]);
    // Other lines can begin with a number too, as in "3 more processes have sent help message".
    if count == 0 || (count == 1 && words.len() > 1 && !is_validated) {
        return Ok(());
    }
    if words[count..].first() == Some(&"Fail") {
        return Err(Flaw::WrongElements(quoted(line)));
    }
    let (size, figures) = words[..count].split_at(usize::from(header.has_size));
    let size_bytes = size.first().map(|size| size.parse()).transpose();
    let (Ok(size_bytes), true) = (size_bytes, figures.len() >= header.units.len()) else {
        return Err(Flaw::CutShort(quoted(line)));
    };
    let labels = Labels { size_bytes, ..labels.clone() };
    let first = number(figures[0]);
    match header.units[..] {
        ["MB/s", "Messages/s", ..] => {
            rows.push(labels, &[(&BANDWIDTH, first), (&Metric::MESSAGE_RATE, number(figures[1]))])
        }
        ["MB/s", ..] => rows.push(labels, &[(&BANDWIDTH, first)]),
        _ => rows.push(labels, &[(&Metric::TIME, first)]),
    }
}
