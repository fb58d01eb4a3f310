//! iperf3, as text or from `-J`. The receiver's figure counts, since a sender's includes what is still in buffers.

use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;
use serde_json::Value;

use super::json;
use super::rows::{Flaw, Rows, number, quoted};
use super::tool::Tool;
use crate::model::metric::{Better, Labels, Metric};
use crate::model::regexes::fixed;
use crate::model::unit::Unit;

pub static TOOL: Tool = Tool {
    names: &["iperf3"],
    sign: LazyLock::new(|| {
        fixed(r#"(?<start>\[ ID\](?:\[Role\])? Interval|Connecting to host \S+, port|"intervals":\s*\[)|iperf3: error"#)
    }),
    parse,
};

static BANDWIDTH: Metric = Metric::bandwidth(Unit::BITS_PER_SECOND);
static RETRANSMITS: Metric = Metric::derived("retransmits", Unit::other(""), Better::Lower);
static JITTER: Metric = Metric::derived("jitter", Unit::MILLISECONDS, Better::Lower);
static LOST: Metric = Metric::derived("lost", Unit::other("%"), Better::Lower);
/// What a server says when it is told to stop.
const STOPPED: &str = "interrupt - the server has terminated";

static SUMMARY: LazyLock<Regex> = LazyLock::new(|| {
    fixed(concat!(
        r"^\[ *(?:[0-9]+|SUM)\](?:\[(?<role>[TR]X-[CS])\])?.* (?<rate>\S+) (?<prefix>[KMGT]?)(?<unit>bits|Bytes)/sec",
        r"(?: +(?<retransmits>[0-9]+)| +(?<jitter>\S+) ms +\S+ \((?<lost>\S+)%\))? +(?<side>sender|receiver)$"
    ))
});

/// One direction of one test.
#[derive(Default)]
struct Transfer {
    bits_per_second: Option<f64>,
    retransmits: Option<f64>,
    jitter_ms: Option<f64>,
    lost_percent: Option<f64>,
}

impl Transfer {
    fn add_to(&self, rows: &mut Rows, is_way_back: bool) -> Result<(), Flaw> {
        let Some(bits_per_second) = self.bits_per_second else { return Ok(()) };
        let mut labels = Labels::default();
        if is_way_back {
            labels.insert("direction", "reverse");
        }
        let mut figures = vec![(&BANDWIDTH, bits_per_second)];
        for (metric, value) in [(&RETRANSMITS, self.retransmits), (&JITTER, self.jitter_ms), (&LOST, self.lost_percent)]
        {
            figures.extend(value.map(|value| (metric, value)));
        }
        rows.push(labels, &figures)
    }
}

fn parse(text: &str, rows: &mut Rows) -> Result<(), Flaw> {
    if text.contains("\"intervals\"") {
        return parse_json(text, rows);
    }
    // By whether it is the way back of a two-way test. The sum of several streams comes last, and so stays.
    let mut transfers = IndexMap::<bool, Transfer>::new();
    let mut awaits_summary = false;
    for line in text.lines().map(str::trim) {
        let is_client_start = line.starts_with("Connecting to host");
        if line.contains("iperf3: error") {
            return Err(Flaw::Reported(quoted(line)));
        } else if is_client_start || line.starts_with("Accepted connection") {
            finish_test(&mut transfers, awaits_summary, rows)?;
            awaits_summary = is_client_start;
        } else if let Some(summary) = SUMMARY.captures(line) {
            let figure = |name| summary.name(name).map(|cell| number(cell.as_str()));
            let is_way_back = summary.name("role").is_some_and(|role| matches!(role.as_str(), "RX-C" | "TX-S"));
            let transfer = transfers.entry(is_way_back).or_default();
            if &summary["side"] == "sender" {
                transfer.retransmits = figure("retransmits");
                continue;
            }
            // Its bits go by 1000s and its bytes by 1024s.
            let power = ["", "K", "M", "G", "T"].iter().position(|&it| it == &summary["prefix"]).unwrap_or(0) as i32;
            let bits = if &summary["unit"] == "bits" { 1000_f64.powi(power) } else { 8.0 * 1024_f64.powi(power) };
            transfer.bits_per_second = Some(number(&summary["rate"]) * bits);
            transfer.jitter_ms = figure("jitter");
            transfer.lost_percent = figure("lost");
            awaits_summary = false;
        }
    }
    finish_test(&mut transfers, awaits_summary, rows)
}

fn finish_test(transfers: &mut IndexMap<bool, Transfer>, awaits_summary: bool, rows: &mut Rows) -> Result<(), Flaw> {
    if awaits_summary {
        return Err(Flaw::Unfinished("iperf3's test".to_owned()));
    }
    for (is_way_back, transfer) in transfers.drain(..) {
        // Old servers print 0 for the side that they were not on.
        if transfer.bits_per_second != Some(0.0) || !rows.is_of_server() {
            transfer.add_to(rows, is_way_back)?;
        }
    }
    Ok(())
}

fn parse_json(text: &str, rows: &mut Rows) -> Result<(), Flaw> {
    let mut tests = json::documents(text)?;
    tests.retain(|document| document["intervals"].is_array());
    if tests.is_empty() {
        return Err(Flaw::CutShort("its JSON breaks off, or is not valid".to_owned()));
    }
    for test in tests {
        match test["error"].as_str() {
            Some(STOPPED) => continue,
            Some(error) => return Err(Flaw::Reported(quoted(error))),
            None => {}
        }
        let is_server = test["start"]["accepted_connection"].is_object();
        for suffix in ["", "_bidir_reverse"] {
            let transfer = transfer_in(&test["end"], suffix);
            if transfer.bits_per_second != Some(0.0) || !is_server {
                transfer.add_to(rows, !suffix.is_empty())?;
            }
        }
    }
    Ok(())
}

fn transfer_in(end: &Value, suffix: &str) -> Transfer {
    let figure = |sum: &str, name: &str| end[format!("{sum}{suffix}")][name].as_f64();
    let lost_percent = figure("sum", "lost_percent");
    // Before 3.11 a UDP test has only what was sent, and what was lost of it.
    let by_loss = figure("sum", "bits_per_second").map(|sent| sent * (1.0 - lost_percent.unwrap_or(0.0) / 100.0));
    Transfer {
        bits_per_second: figure("sum_received", "bits_per_second").or(by_loss),
        retransmits: figure("sum_sent", "retransmits"),
        jitter_ms: figure("sum", "jitter_ms"),
        lost_percent,
    }
}
