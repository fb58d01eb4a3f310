//! The text output of nccl-tests, in every generation of its table.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::row::{Flaw, Row, Rows, quoted};
use crate::model::regexes::fixed;

pub const PLACEMENTS: [&str; 2] = ["out_of_place", "in_place"];

/// NCCL's log, from the colon after the host's name.
static LOG: LazyLock<Regex> = LazyLock::new(|| fixed(r":[0-9]+:[0-9]+ \[[0-9]+\] .*NCCL (?:INFO|WARN|TRACE|CALL)"));
static LOG_DATE: LazyLock<Regex> = LazyLock::new(|| fixed(r"\[[0-9]{4}-[0-9-]+ [0-9:.]+\] *$"));
/// The end of a row's piece, where an unknown host's name is run into it.
static LAST_CELL: LazyLock<Regex> = LazyLock::new(|| fixed(r"^(?:N/A|-?[0-9.]+(?:e[+-][0-9]+)?)"));
static DEVICE: LazyLock<Regex> = LazyLock::new(|| fixed(r"^#\s+Rank\s+([0-9]+)\s.*?on\s+(\S+)\s+device"));
static FAILURE: LazyLock<Regex> =
    LazyLock::new(|| fixed(r"Test (?:NCCL failure|CUDA failure|timeout|failure)|Invalid number of GPUs"));

pub fn is_its_output(text: &str) -> bool {
    text.contains("busbw") || text.contains("nGpus") || FAILURE.is_match(text)
}

struct Header {
    has_root: bool,
    /// The headings after the prefix: those of each placement, then any for the time of day.
    columns: Vec<String>,
    /// The first release gives milliseconds.
    unit_us: f64,
}

impl Header {
    fn read(words: &[&str]) -> Option<Self> {
        let first =
            words.iter().position(|&word| word == "time" || word == "cputime").filter(|_| words.contains(&"busbw"))?;
        let mut columns: Vec<String> = words[first..].iter().map(|word| word.replace("cputime", "time")).collect();
        columns.extend(words.contains(&"timestamp").then(|| "timestamp".to_owned()));
        Some(Self {
            has_root: words.contains(&"root"),
            columns,
            unit_us: if words.contains(&"bytes") { 1e3 } else { 1.0 },
        })
    }

    /// The samples of a row, or `None` while it is incomplete.
    fn rows(&self, words: &[String]) -> Option<Result<Vec<Row>, Flaw>> {
        let [size, _count, kind, rest @ ..] = words else { return None };
        // Some collectives leave this column blank.
        let operation = rest.first().filter(|word| !is_cell(word));
        let (root, cells) = rest[usize::from(operation.is_some())..].split_at_checked(usize::from(self.has_root))?;
        let labels = [("type", Some(kind)), ("redop", operation), ("root", root.first())];
        let labels = labels.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.clone())));
        let blank = Row { labels: labels.collect(), size_bytes: size.parse().ok()?, ..Row::default() };
        let mut rows: Vec<Row> = Vec::new();
        for (column, cell) in self.columns.iter().zip(cells).filter(|_| cells.len() == self.columns.len()) {
            let number = cell.parse::<f64>().unwrap_or(f64::NAN);
            match (column.as_str(), rows.last_mut()) {
                ("time", _) => rows.push(Row {
                    placement: PLACEMENTS.get(rows.len()).copied(),
                    time_us: number * self.unit_us,
                    ..blank.clone()
                }),
                ("busbw", Some(row)) => row.bandwidth_gbs = Some(number),
                // The older `error` is a deviation that may be over zero, and the footer judges it.
                ("#wrong", _) if number > 0.0 => {
                    return Some(Err(Flaw::WrongElements(format!("{cell} at {size} bytes"))));
                }
                _ => {}
            }
        }
        (!rows.is_empty()).then_some(Ok(rows))
    }
}

fn is_cell(word: &str) -> bool {
    matches!(word, "N/A" | "nan" | "-nan" | "inf") || word.chars().all(|c| c.is_ascii_digit() || "+-.:e".contains(c))
}

/// A row is written in pieces, so a log line can begin in the middle of one.
fn without_log<'a>(line: &'a str, hosts: &mut BTreeSet<String>) -> &'a str {
    let Some(log) = LOG.find(line) else { return line };
    let (before, word) = line[..log.start()].split_at(line[..log.start()].rfind(' ').map_or(0, |space| space + 1));
    if let Some(date) = LOG_DATE.find(before) {
        return &before[..date.start()];
    } else if before.trim().is_empty() {
        hosts.insert(word.to_owned());
        return "";
    }
    let host = hosts.iter().filter(|host| word.ends_with(*host)).map(String::len).max();
    &line[..before.len()
        + host.map_or_else(|| LAST_CELL.find(word).map_or(0, |cell| cell.end()), |host| word.len() - host)]
}

/// What one start of the program has printed so far.
#[derive(Default)]
struct Printout {
    collective: Option<String>,
    header: Option<Header>,
    /// Each rank's host.
    devices: Vec<String>,
    is_list_cut: bool,
    rows: Rows,
    /// The pieces of a row that is not complete.
    pending: Vec<String>,
}

impl Printout {
    fn add_cells(&mut self, words: &[&str]) -> Result<(), Flaw> {
        let Some(header) = &self.header else { return Ok(()) };
        let is_count = |word: &str| word.parse::<u64>().is_ok();
        let begins_row =
            matches!(words, [size, count, kind, ..] if is_count(size) && is_count(count) && !is_cell(kind));
        if begins_row && words[3..].iter().skip(1).all(|word| is_cell(word)) {
            self.check_no_row_is_open()?;
        } else if self.pending.is_empty() || !words.iter().all(|word| is_cell(word)) {
            return Ok(());
        }
        self.pending.extend(words.iter().map(|&word| word.to_owned()));
        if let Some(rows) = header.rows(&self.pending) {
            for row in rows? {
                self.rows.push(row)?;
            }
            self.pending.clear();
        }
        Ok(())
    }

    fn check_no_row_is_open(&self) -> Result<(), Flaw> {
        if self.pending.is_empty() { Ok(()) } else { Err(Flaw::CutShort(quoted(&self.pending.join(" ")))) }
    }
}

/// Bus bandwidth is zero for one rank, however large the message.
pub fn check_together(rows: &Rows, listed: usize, ranks: usize) -> Result<(), Flaw> {
    let mut measurable = rows.iter().filter(|row| row.size_bytes as f64 / row.time_us > 100.0).peekable();
    if (1..ranks).contains(&listed) {
        Err(Flaw::RanAlone(format!("it lists {listed} of {ranks} ranks")))
    } else if listed.max(ranks) > 1
        && measurable.peek().is_some()
        && measurable.all(|row| row.bandwidth_gbs == Some(0.0))
    {
        Err(Flaw::RanAlone("the bus bandwidth is zero".to_owned()))
    } else {
        Ok(())
    }
}

/// A launcher can hold each copy's output back, so that their tables follow one another. Unlike
/// repeated launches, such copies have one rank each, or each a host of its own.
fn are_separate_copies(first: &[String], second: &[String]) -> bool {
    let is_one_host = |hosts: &[String]| !hosts.is_empty() && hosts.iter().all(|host| *host == hosts[0]);
    is_one_host(first) && is_one_host(second) && (first[0] != second[0] || first.len() + second.len() == 2)
}

pub fn parse(text: &str, ranks: usize) -> Result<Rows, Flaw> {
    let (mut rows, mut launch, mut hosts) = (Rows::default(), Printout::default(), BTreeSet::new());
    let mut earlier: Option<Vec<String>> = None;
    for line in text.lines() {
        let line = without_log(line, &mut hosts).trim_start();
        let words: Vec<&str> = line.split_whitespace().collect();
        if FAILURE.is_match(line) || (line.contains("Avg bus bandwidth") && line.contains("FAILED")) {
            return Err(Flaw::Reported(quoted(line)));
        } else if let Some(device) = DEVICE.captures(line) {
            if &device[1] == "0" && !launch.devices.is_empty() {
                let was_running = !launch.rows.is_empty() && launch.devices.len() > 1;
                return Err(if was_running {
                    Flaw::CutShort("another launch begins in it".to_owned())
                } else {
                    Flaw::RanAlone("rank 0 is listed twice".to_owned())
                });
            }
            hosts.insert(device[2].to_owned());
            launch.devices.push(device[2].to_owned());
            launch.is_list_cut |= line.ends_with("...");
        } else if let Some((_, program)) = line.split_once("Collective test starting:") {
            launch.collective = Some(program.trim().to_owned());
        } else if let Some(header) = Header::read(&words) {
            launch.header = Some(header);
        } else if let Some((_, verdict)) = line.split_once("Out of bounds values") {
            if verdict.contains("FAILED") || verdict.contains(|c| ('1'..='9').contains(&c)) {
                return Err(Flaw::WrongElements(quoted(line)));
            }
            launch.check_no_row_is_open()?;
            let Printout { collective, devices, is_list_cut, rows: own, .. } = std::mem::take(&mut launch);
            check_together(&own, if is_list_cut { 0 } else { devices.len() }, ranks)?;
            if earlier.as_ref().is_some_and(|earlier| are_separate_copies(earlier, &devices)) {
                return Err(Flaw::RanAlone("rank 0 is listed twice".to_owned()));
            }
            for mut row in own.iter() {
                row.labels.extend(collective.clone().map(|name| ("collective".to_owned(), name)));
                rows.push(row)?;
            }
            earlier = Some(devices);
        } else {
            launch.add_cells(&words)?;
        }
    }
    launch.check_no_row_is_open()?;
    if launch.rows.is_empty() && (launch.header.is_none() || rows.is_empty()) {
        Ok(rows)
    } else {
        Err(Flaw::CutShort("it lacks its closing lines".to_owned()))
    }
}
