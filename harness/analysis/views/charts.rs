//! Measurements as the data of charts.

use indexmap::IndexMap;
use serde::Serialize;

use crate::format::case::CaseResult;
use crate::format::measurements::{Group, Moment, RankScores, StragglerReport, SweepReport};

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Chart {
    Lines {
        lines: Vec<Line>,
        across: Axis,
        up: Axis,
    },
    /// A value for each two hosts, of which the lowest is the best.
    HeatMap {
        title: String,
        hosts: Vec<String>,
        matrix: Vec<Vec<Option<f64>>>,
    },
}

#[derive(Serialize)]
pub struct Line {
    name: String,
    points: Vec<(f64, f64)>,
}

#[derive(Serialize)]
pub struct Axis {
    name: String,
    scale: Scale,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Scale {
    Linear,
    Logarithmic,
    Bytes,
}

fn axis(name: &str, scale: Scale) -> Axis {
    Axis { name: name.to_owned(), scale }
}

pub fn of(case: &CaseResult) -> Vec<Chart> {
    let mut charts = Vec::new();
    if let Some(groups) = &case.groups {
        charts.push(by_size(groups, "Latency (µs)", |group| Some(group.median_time_us)));
        charts.push(by_size(groups, "Bandwidth (GB/s)", |group| group.median_busbw_gbs));
    }
    if let Some(report) = &case.straggler {
        charts.push(over_time(report, "relative", |moment| &moment.relative));
        charts.push(over_time(report, "individual", |moment| &moment.individual));
    }
    if let Some(report) = &case.sweep {
        charts.push(heat_map(report));
    }
    charts
}

fn by_size(groups: &[Group], title: &str, figure: fn(&Group) -> Option<f64>) -> Chart {
    let mut by_name = IndexMap::<String, Vec<(f64, f64)>>::new();
    for group in groups {
        let words: Vec<&str> = group.variant.values().chain(&group.placement).map(String::as_str).collect();
        let points = by_name.entry(words.join(" ")).or_default();
        points.extend(figure(group).map(|value| (group.size_bytes as f64, value)));
    }
    Chart::Lines {
        lines: by_name.into_iter().map(|(name, points)| Line { name, points }).collect(),
        across: axis("message size in bytes", Scale::Bytes),
        up: axis(title, Scale::Logarithmic),
    }
}

/// The page draws only the first lines, so flagged ranks come first, and then the slowest.
fn over_time(report: &StragglerReport, score: &str, scores: fn(&Moment) -> &Vec<Option<f32>>) -> Chart {
    let is_flagged = |rank: &RankScores| report.flagged.contains(&rank.rank);
    let mut ranks: Vec<&RankScores> = report.ranks.iter().collect();
    ranks.sort_by(|a, b| a.relative.unwrap_or(1.0).total_cmp(&b.relative.unwrap_or(1.0)));
    ranks.sort_by_cached_key(|rank| !is_flagged(rank));
    let line = |rank: &RankScores| {
        let point = |(window, moment): (u32, _)| Some((window.into(), (*scores(moment).get(rank.rank)?)?.into()));
        Line {
            name: format!("rank {}{}", rank.rank, if is_flagged(rank) { " (flagged)" } else { "" }),
            points: (1..).zip(&report.history).filter_map(point).collect(),
        }
    };
    Chart::Lines {
        lines: ranks.into_iter().map(line).collect(),
        across: axis("window", Scale::Linear),
        up: axis(&format!("Score over time: {score}"), Scale::Linear),
    }
}

fn heat_map(report: &SweepReport) -> Chart {
    let title = format!("Time for {} bytes (µs)", report.size_bytes);
    Chart::HeatMap { title, hosts: report.hosts.clone(), matrix: report.matrix.clone() }
}
