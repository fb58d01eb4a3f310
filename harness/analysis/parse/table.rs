//! The tables of fabtests, `fi_pingpong` and the built-in programs.

use super::row::{Flaw, Row, Rows, quoted};
use crate::model::parse_bytes;

const CORRUPTION: [&str; 3] = ["data check error", "corrupted message", "wrong data"];

pub fn parse(text: &str) -> Result<Rows, Flaw> {
    let mut rows = Rows::default();
    let mut header = Vec::new();
    let mut awaits_footer = false;
    for line in text.lines() {
        let words: Vec<&str> = line.split_whitespace().collect();
        let is_named = header.first() == Some(&"name");
        let lower_case = line.to_lowercase();
        if CORRUPTION.iter().any(|phrase| lower_case.contains(phrase)) {
            return Err(Flaw::WrongElements(quoted(line)));
        } else if words.contains(&"bytes") && words.contains(&"usec/xfer") {
            // Only the built-in programs lack this column, and only they end with a line of their own.
            awaits_footer = !words.contains(&"total");
            header = words;
        } else if words.first() == Some(&"verified") {
            awaits_footer = false;
        } else if let Some(row) = row(&header, &words) {
            rows.push(row)?;
        } else if !header.is_empty() && words.get(usize::from(is_named)).is_some_and(|it| parse_bytes(it).is_some()) {
            let is_cell = |word: &&str| word.trim_start_matches('=').starts_with(|c: char| c.is_ascii_digit());
            if words[usize::from(is_named)..].iter().all(is_cell) {
                return Err(Flaw::CutShort(quoted(line)));
            }
        }
    }
    if awaits_footer && !rows.is_empty() { Err(Flaw::CutShort("it lacks its last line".to_owned())) } else { Ok(rows) }
}

fn row(header: &[&str], words: &[&str]) -> Option<Row> {
    // A test's name may hold spaces, so the columns are counted from the right.
    let extra = words.len().checked_sub(header.len()).filter(|&extra| extra == 0 || header.first() == Some(&"name"))?;
    let cell = |name| header.iter().position(|&column| column == name).map(|column| words[column + extra]);
    Some(Row {
        labels: cell("name").map(|_| ("name".to_owned(), words[..=extra].join(" "))).into_iter().collect(),
        size_bytes: parse_bytes(cell("bytes")?)?,
        placement: None,
        time_us: cell("usec/xfer")?.parse().ok()?,
        bandwidth_gbs: cell("MB/sec").and_then(|it| it.parse::<f64>().ok()).map(|megabytes| megabytes / 1e3),
    })
}
