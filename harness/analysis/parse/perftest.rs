//! perftest's `ib_write_bw`, `ib_send_lat` and the like, as text or from `--out_json`.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

use super::rows::{Flaw, Rows, is_cell, number, quoted};
use super::tool::Tool;
use crate::model::metric::{Labels, Metric};
use crate::model::regexes::fixed;
use crate::model::unit::Unit;

pub static TOOL: Tool = Tool {
    names: &["perftest"],
    sign: LazyLock::new(|| fixed(r#"(?<start>#bytes\s+(?:#sl\s+)?#iterations)|MsgSize"?:"#)),
    parse,
};

/// It has always meant 2²⁰ bytes, also while it wrote `MB/sec`.
const IN_BYTES: Metric = Metric::bandwidth(Unit::MEBIBYTES_PER_SECOND);
const IN_BITS: Metric = Metric::bandwidth(Unit::GIGABITS_PER_SECOND);

static TITLE: LazyLock<Regex> = LazyLock::new(|| fixed(r"^((?:RDMA_\w+|Send|Atomic) .*?(?:BW|Latency)\b.*?) Test$"));
static COLUMN: LazyLock<Regex> = LazyLock::new(|| fixed(r"(?:BW |99\S* |tps |MsgRate )?\S+"));
static FAILURE: LazyLock<Regex> =
    LazyLock::new(|| fixed(r"Completion with error|Failed to complete run_iter|Problems with warm up"));
/// Releases before 2024 wrote JSON that is not valid, so it is read as text.
static FIELD: LazyLock<Regex> = LazyLock::new(|| fixed(r#""?(\w+)"?: *"?([^\s,"{}]+)"#));

fn parse(text: &str, rows: &mut Rows) -> Result<(), Flaw> {
    if text.contains("MsgSize") {
        return parse_json(text, rows);
    }
    let mut labels = Labels::default();
    let mut columns = Vec::new();
    let mut rows_at_heading = None;
    for line in text.lines().map(str::trim) {
        let words: Vec<&str> = line.split_whitespace().collect();
        let count = words.iter().take_while(|word| is_cell(word)).count();
        if FAILURE.is_match(line) {
            return Err(Flaw::Reported(quoted(line)));
        } else if let Some(title) = TITLE.captures(line) {
            labels.insert("test", &title[1]);
        } else if line.starts_with("#bytes") && line.contains("#iterations") {
            columns = COLUMN.find_iter(line).map(|column| column.as_str()).collect();
            rows_at_heading = Some(rows.samples.len());
        } else if !columns.is_empty() && (count > 1 || (count, words.len()) == (1, 1)) {
            add_row(&columns, &words[..count], &labels, rows).ok_or_else(|| Flaw::CutShort(quoted(line)))??;
        }
    }
    rows.check_table_has_rows(rows_at_heading, labels.get("test").unwrap_or("a test"))
}

/// `None` if the row lacks a cell that is needed.
fn add_row(columns: &[&str], cells: &[&str], labels: &Labels, rows: &mut Rows) -> Option<Result<(), Flaw>> {
    let position = |start: &str| columns.iter().position(|column| column.starts_with(start));
    let figure = |position: usize| cells.get(position).copied().map(number);
    let labels = Labels { size_bytes: Some(cells[0].parse().ok()?), ..labels.clone() };
    if let Some(average) = position("BW average") {
        let metric = if columns[average].contains("Gb/") { &IN_BITS } else { &IN_BYTES };
        let rate = figure(average + 1)? * 1e6;
        return Some(rows.push(labels, &[(metric, figure(average)?), (&Metric::MESSAGE_RATE, rate)]));
    }
    // A run for a set time has only the mean.
    let typical = position("t_typical").or(position("t_avg"))?;
    figure(typical + 1)?;
    Some(rows.push(labels, &[(&Metric::TIME, figure(typical)?)]))
}

fn parse_json(text: &str, rows: &mut Rows) -> Result<(), Flaw> {
    let fields: HashMap<&str, &str> = FIELD.captures_iter(text).map(|field| field.extract().1.into()).collect();
    let figure = |name: &str| fields.get(name).copied().map(number);
    let cut_short = || Flaw::CutShort("its JSON lacks a result".to_owned());
    if !text.rsplit("MsgSize").next().is_some_and(|results| results.contains('}')) {
        return Err(cut_short());
    }
    let size = figure("MsgSize").ok_or_else(cut_short)?;
    let mut labels = Labels::of_size(size as u64);
    if let Some(test) = fields.get("test") {
        labels.insert("test", test);
    }
    let (Some(average), Some(millions)) = (figure("BW_average"), figure("MsgRate")) else {
        return rows.push(labels, &[(&Metric::TIME, figure("t_typical").or(figure("t_avg")).ok_or_else(cut_short)?)]);
    };
    // The file names no unit. The two that it can have are 119 times apart, and the message rate tells which.
    let bytes_per_unit = size * millions * 1e6 / average;
    let metric = if bytes_per_unit > 1e7 { &IN_BITS } else { &IN_BYTES };
    rows.push(labels, &[(metric, average), (&Metric::MESSAGE_RATE, millions * 1e6)])
}
