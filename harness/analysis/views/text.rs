//! Measurements as plain text.

use std::fmt::Write;

use comfy_table::{CellAlignment, Table, presets};

use crate::format::case::CaseResult;
use crate::format::measurements::{Group, Overhead, SectionScores, StragglerReport, SweepReport};
use crate::model::metric::{MetricSummary, SectionKind};

/// Longer tables are left to the files.
const MAX_ROWS: usize = 64;
const NOISIEST: usize = 10;
const PRINTED_RANKS: usize = 5;

/// All that a case measured, in lines that end in a newline.
pub fn measurements(case: &CaseResult) -> String {
    let mut text = String::new();
    if let Some(report) = &case.straggler {
        text += &stragglers(report);
    } else if let Some(report) = &case.sweep {
        text += &matrix(report);
    } else if let Some(all) = &case.groups {
        text += &groups(all);
    } else {
        text += &metrics(&case.metrics);
    }
    if let Some(benchmark) = &case.benchmark {
        let _ = writeln!(text, "{}artefacts: {}", overhead(&benchmark.overhead), benchmark.artefacts.display());
    }
    text
}

fn metrics(metrics: &[MetricSummary]) -> String {
    let row = |metric: &MetricSummary| {
        let mut labels = vec![metric.name.clone()];
        labels.extend(metric.labels.named.iter().map(|(name, value)| format!("{name}={value}")));
        labels.extend(metric.labels.size_bytes.map(|size| format!("{size} B")));
        let host = metric.source.host.clone().unwrap_or_default();
        vec![labels.join(", "), host, metric.samples.to_string(), format!("{} {}", metric.median, metric.unit)]
    };
    headed("metric|host|samples|median", metrics.iter().map(row))
}

pub fn stragglers(report: &StragglerReport) -> String {
    let mut text = String::new();
    for (kind, name) in [(SectionKind::Gpu, "GPU"), (SectionKind::Cpu, "CPU")] {
        text += &ranking(report, &format!("{name} relative"), kind, |section| section.relative);
        text += &ranking(report, &format!("{name} individual"), kind, |section| section.individual);
    }
    for (rank, finding) in report.ranks.iter().filter_map(|rank| Some((rank, rank.finding.as_ref()?))).take(MAX_ROWS) {
        let _ = writeln!(text, "straggler: {}: {finding}", rank.label());
        for line in rank.evidence.iter().flat_map(|evidence| evidence.lines()) {
            let _ = writeln!(text, "  {line}");
        }
    }
    text
}

/// The worst and the best ranks by one score.
fn ranking(
    report: &StragglerReport,
    title: &str,
    kind: SectionKind,
    score: fn(&SectionScores) -> Option<f64>,
) -> String {
    let shown = report.print_ranks.unwrap_or(PRINTED_RANKS);
    let mut ranks: Vec<_> =
        report.ranks.iter().filter_map(|rank| Some((rank.overall(|own| own == kind, score)?, rank))).collect();
    if shown == 0 || ranks.is_empty() {
        return String::new();
    }
    ranks.sort_by(|a, b| a.0.total_cmp(&b.0));
    let hidden = shown..ranks.len().saturating_sub(shown);
    let mut text = format!("{title} performance:\n");
    for (place, (score, rank)) in ranks.iter().enumerate() {
        if !hidden.contains(&place) {
            let _ = writeln!(text, "  {score:.2}  {}", rank.label());
        } else if place == hidden.start {
            let _ = writeln!(text, "  ({} more ranks)", hidden.len());
        }
    }
    text
}

/// The first column is set to the left and the others to the right. Without rows it is empty.
fn table(headings: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut rows = rows.fuse();
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings).add_rows(rows.by_ref().take(MAX_ROWS));
    if table.is_empty() {
        return String::new();
    }
    for column in table.column_iter_mut() {
        if column.index == 0 {
            column.set_padding((0, 0));
        } else {
            column.set_padding((2, 0)).set_cell_alignment(CellAlignment::Right);
        }
    }
    match rows.count() {
        0 => format!("{table}\n"),
        hidden => format!("{table}\n({hidden} more rows)\n"),
    }
}

fn headed(headings: &str, rows: impl Iterator<Item = Vec<String>>) -> String {
    table(headings.split('|').map(str::to_owned).collect(), rows)
}

fn figure(value: impl Into<Option<f64>>) -> String {
    value.into().map_or("-".to_owned(), |value| format!("{value:.2}"))
}

fn matrix(report: &SweepReport) -> String {
    let hosts = || report.hosts.iter().take(MAX_ROWS).cloned();
    let row = |(host, times): (String, &Vec<Option<f64>>)| {
        [host].into_iter().chain(times.iter().take(MAX_ROWS).map(|&time| figure(time))).collect()
    };
    let headings = [format!("us for {} B", report.size_bytes)].into_iter().chain(hosts());
    table(headings.collect(), hosts().zip(&report.matrix).map(row))
}

pub fn groups(groups: &[Group]) -> String {
    let count = |count: Option<usize>| count.map_or("-".to_owned(), |count| count.to_string());
    let row = |it: &Group| {
        let figures = [Some(it.median_time_us), it.p95_time_us, Some(it.cv_percent), it.median_busbw_gbs].map(figure);
        [&[it.label(), it.samples.to_string()][..], &figures, &[count(it.outliers)]].concat()
    };
    let mut repeated: Vec<(&Group, &Group)> =
        groups.iter().filter_map(|group| Some((group, group.repeat.as_deref()?))).collect();
    repeated.sort_by(|a, b| b.1.cv_percent.total_cmp(&a.1.cv_percent));
    let repeat_row = |&(original, repeat): &(&Group, &Group)| {
        let side = |it: &Group| [it.samples.to_string(), figure(it.median_time_us), figure(it.cv_percent)];
        [
            &[original.label()][..],
            &side(original),
            &side(repeat),
            &[figure(repeat.median_shift_percent), count(repeat.outliers)],
        ]
        .concat()
    };
    headed("group|samples|median us|p95 us|CV %|GB/s|outliers", groups.iter().map(row))
        + &headed(
            "noisiest in the repeat|original samples|median us|CV %|repeat samples|median us|CV %|shift %|outliers",
            repeated.iter().take(NOISIEST).map(repeat_row),
        )
}

fn overhead(overheads: &[Overhead]) -> String {
    let row = |it: &Overhead| {
        let interval = it.interval_percent.map_or("-".to_owned(), |[low, high]| format!("{low:.2} to {high:.2}"));
        let label = format!("{} B {}", it.size_bytes, it.placement.as_deref().unwrap_or_default());
        let figures = [it.by_median_percent, it.by_trimmed_mean_percent, it.per_operation_us].map(figure);
        [&[label][..], &figures, &[interval, it.grade.clone()]].concat()
    };
    headed("overhead|by median %|by trimmed mean %|us per operation|95% interval|grade", overheads.iter().map(row))
}
