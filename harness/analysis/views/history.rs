//! Stored runs side by side, for `diff` and `trend`.

use std::fmt::Write;

use indexmap::IndexMap;

use super::charts::{self, Chart};
use super::metrics::{self as metrics_table, show_change};
use super::table::headed;
use crate::analysis::captions::Captions;
use crate::analysis::gates::baseline::{Baseline, Standing};
use crate::analysis::gates::gravest;
use crate::analysis::steps::{self, Step};
use crate::analysis::{metrics, stats};
use crate::format::case::CaseResult;
use crate::format::run::RunReport;
use crate::model::metric::{Better, MetricSummary};
use crate::model::verdict::Outcome;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// A line of bars shows the latest runs.
const MOST_BARS: usize = 40;
const MOST_CHARTS: usize = 12;

pub struct StoredRun {
    pub name: String,
    pub report: RunReport,
}

impl StoredRun {
    /// "run 3: nightly/3, 2026-01-02 03:04 UTC".
    pub fn heading(&self, position: usize) -> String {
        let started = self.report.started.map(|started| started.format(", %Y-%m-%d %H:%M UTC").to_string());
        format!("run {}: {}{}", position + 1, self.name, started.unwrap_or_default())
    }
}

/// What has become of a case, from the most to the least worth a look.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Change {
    Worse,
    Changed,
    Gone,
    New,
    Better,
    Same,
}

impl Change {
    pub fn name(self) -> &'static str {
        match self {
            Self::Worse => "worse",
            Self::Changed => "changed",
            Self::Gone => "gone",
            Self::New => "new",
            Self::Better => "better",
            Self::Same => "same",
        }
    }
}

pub struct Entry {
    pub id: String,
    pub change: Change,
    pub reasons: Vec<String>,
    pub table: String,
    pub charts: Vec<Chart>,
}

impl Entry {
    fn new(id: &str) -> Self {
        Self { id: id.to_owned(), change: Change::Same, reasons: Vec::new(), table: String::new(), charts: Vec::new() }
    }

    fn note(&mut self, change: Change, reason: String) {
        self.change = self.change.min(change);
        self.reasons.push(reason);
    }
}

pub struct Comparer {
    pub tolerance_percent: f64,
    pub most_rows: usize,
}

/// Each case's result in each of the runs.
fn by_id(runs: &[StoredRun]) -> IndexMap<&str, Vec<Option<&CaseResult>>> {
    let mut cases = IndexMap::new();
    for (position, run) in runs.iter().enumerate() {
        for case in &run.report.cases {
            cases.entry(case.id.as_str()).or_insert(vec![None; runs.len()])[position] = Some(case);
        }
    }
    cases
}

/// A baseline file has no outcomes.
fn outcome_change(then: &CaseResult, now: &CaseResult) -> Option<(Change, String)> {
    let before = then.outcome?;
    let after = now.outcome.filter(|&after| Some(after) != then.outcome)?;
    let change = match (before.is_bad(), after.is_bad()) {
        (false, true) => Change::Worse,
        _ if after == Outcome::Passed => Change::Better,
        _ => Change::Changed,
    };
    Some((change, format!("{}, then {}", before.name(), after.name())))
}

impl Comparer {
    /// Of the first two runs.
    pub fn diff(&self, runs: &[StoredRun]) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (id, results) in by_id(runs) {
            let mut entry = Entry::new(id);
            match results[..] {
                [Some(then), Some(now), ..] => self.compare(then, now, &mut entry),
                [Some(_), ..] => entry.note(Change::Gone, format!("only in {}", runs[0].name)),
                _ => entry.note(Change::New, format!("only in {}", runs[1].name)),
            }
            entries.push(entry);
        }
        entries.sort_by_key(|entry| entry.change);
        entries
    }

    fn compare(&self, then: &CaseResult, now: &CaseResult, entry: &mut Entry) {
        if let Some((change, words)) = outcome_change(then, now) {
            entry.note(change, if now.reason.is_empty() { words } else { format!("{words} ({})", now.reason) });
        }
        let before = Baseline::of(then);
        let after = Baseline::of(now);
        let mut figures = after.metrics.clone();
        if figures.is_empty() || before.metrics.is_empty() {
            return;
        }
        for metric in &mut figures {
            metric.outcome = None;
        }
        let objection = gravest(&before.judge(&mut figures, self.tolerance_percent));
        let backwards = after.standings(&before.metrics, self.tolerance_percent);
        let improved = backwards.iter().filter(|it| matches!(it, Some(Standing::Clear | Standing::Gross))).count();
        if let Some(difference) = before.difference_from(after.measured_on.as_ref()) {
            entry.note(Change::Changed, format!("not comparable: the first is {difference}"));
            for metric in &mut figures {
                metric.outcome = None;
            }
        } else if let Some(objection) = objection {
            entry.note(if objection.outcome.is_bad() { Change::Worse } else { Change::Changed }, objection.reason);
        } else if improved > 0 {
            entry.note(Change::Better, format!("{improved} of its figures improved"));
        }
        entry.table = metrics_table::render(&figures, self.most_rows);
        entry.charts = charts::by_size(&figures);
    }

    /// The runs are in the order of time.
    pub fn trend(&self, runs: &[StoredRun]) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (id, results) in by_id(runs) {
            let mut entry = Entry::new(id);
            let present: Vec<(usize, &CaseResult)> =
                (0..runs.len()).filter_map(|run| Some((run, results[run]?))).collect();
            let mut changes =
                present.windows(2).filter_map(|pair| Some((pair[1].0, outcome_change(pair[0].1, pair[1].1)?)));
            if let Some((run, (change, words))) = changes.next_back() {
                entry.note(change, format!("{words} in {}", name_run(runs, run)));
                let _ = writeln!(entry.table, "outcomes: {}", outcome_stretches(&results));
            }
            self.follow_metrics(runs, &present, &mut entry);
            entries.push(entry);
        }
        entries.sort_by_key(|entry| entry.change);
        entries
    }

    fn follow_metrics(&self, runs: &[StoredRun], present: &[(usize, &CaseResult)], entry: &mut Entry) {
        let Some(&(_, latest)) = present.iter().rfind(|(_, case)| !metrics::of(case).is_empty()) else { return };
        let latest = Baseline::of(latest);
        let captions = Captions::of(&latest.metrics);
        let mut tracks = tracks(&latest, present, runs, entry);
        for track in &mut tracks {
            track.find_steps(self.tolerance_percent / 100.0);
        }
        tracks.sort_by(|a, b| b.greatest_step().total_cmp(&a.greatest_step()));
        if let Some((track, step)) = tracks.first().and_then(|track| Some((track, track.steps.last()?))) {
            let is_worse = |it: &Track| {
                it.steps.last().is_some_and(|step| it.metric.better.shortfall(step.after, step.before) > 0.0)
            };
            let change = if tracks.iter().any(is_worse) { Change::Worse } else { Change::Better };
            let [before, after] = [step.before, step.after].map(|level| track.metric.show(level));
            let run = name_run(runs, track.points[step.position].0);
            entry.note(change, format!("{} stepped from {before} to {after} in {run}", captions.caption(track.metric)));
        }
        let rows = tracks.iter().map(|track| track.cells(&captions));
        entry.table += &headed("group|first|latest|change|runs|stepped", rows, self.most_rows);
        for track in tracks.iter().take(MOST_CHARTS) {
            let marked = track.steps.iter().map(|step| track.points[step.position].0).collect();
            entry.charts.push(charts::over_runs(track.metric, captions.caption(track.metric), &track.points, marked));
        }
    }
}

/// One metric through the runs.
struct Track<'a> {
    metric: &'a MetricSummary,
    /// Each run's position, and its median.
    points: Vec<(usize, f64)>,
    /// By how much each run's launches differ, as a share.
    deviations: Vec<f64>,
    steps: Vec<Step>,
}

/// Runs that were measured on something else than the latest are left out, and the entry says so.
fn tracks<'a>(
    latest: &'a Baseline,
    present: &[(usize, &CaseResult)],
    runs: &[StoredRun],
    entry: &mut Entry,
) -> Vec<Track<'a>> {
    let track = |metric| Track { metric, points: Vec::new(), deviations: Vec::new(), steps: Vec::new() };
    let mut tracks: Vec<Track> = latest.metrics.iter().map(track).collect();
    let mut left_out = IndexMap::<String, Vec<usize>>::new();
    for &(run, case) in present {
        let own = Baseline::of(case);
        if let Some(difference) = own.difference_from(latest.measured_on.as_ref()) {
            left_out.entry(difference).or_default().push(run);
            continue;
        }
        for (track, position) in tracks.iter_mut().zip(own.counterparts(&latest.metrics)) {
            let Some(metric) = position.map(|position| &own.metrics[position]) else { continue };
            track.points.push((run, metric.median));
            let launches = metric.launches();
            track.deviations.push(stats::cv_percent(launches).abs() / 100.0 / (launches.len() as f64).sqrt());
        }
    }
    for (difference, own) in left_out {
        let more = if own.len() > 1 { format!(" and {} more", own.len() - 1) } else { String::new() };
        entry.note(Change::Changed, format!("left out {}{more}, as {difference}", name_run(runs, own[0])));
    }
    tracks.retain(|track| !track.metric.derived && !track.metric.source.server && !track.points.is_empty());
    tracks
}

impl Track<'_> {
    fn values(&self) -> Vec<f64> {
        self.points.iter().map(|&(_, value)| value).collect()
    }

    fn find_steps(&mut self, least_share: f64) {
        let deviation = stats::median(&stats::sorted(self.deviations.iter().copied()));
        self.steps = steps::find(&self.values(), deviation, least_share);
    }

    fn greatest_step(&self) -> f64 {
        self.steps.iter().map(|step| Better::Lower.shortfall(step.after, step.before).abs()).fold(0.0, f64::max)
    }

    fn cells(&self, captions: &Captions) -> Vec<String> {
        let values = self.values();
        let first = values[0];
        let latest = values[values.len() - 1];
        let percent = |after, before| show_change(Some(Better::Lower.shortfall(after, before) * 100.0));
        let step =
            |step: &Step| format!("{} in run {}", percent(step.after, step.before), self.points[step.position].0 + 1);
        vec![
            captions.caption(self.metric),
            self.metric.show(first),
            self.metric.show(latest),
            percent(latest, first),
            bars(&values[values.len().saturating_sub(MOST_BARS)..]),
            self.steps.iter().map(step).collect::<Vec<_>>().join(", "),
        ]
    }
}

/// They stand on zero, so that noise looks small.
fn bars(values: &[f64]) -> String {
    let highest = values.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    values.iter().map(|value| BARS[(value / highest * 7.0).round() as usize]).collect()
}

fn name_run(runs: &[StoredRun], position: usize) -> String {
    format!("run {} ({})", position + 1, runs[position].name)
}

/// "passed ×5, failed ×2".
fn outcome_stretches(results: &[Option<&CaseResult>]) -> String {
    let names: Vec<&str> =
        results.iter().map(|case| case.and_then(|case| case.outcome).map_or("absent", Outcome::name)).collect();
    names.chunk_by(|a, b| a == b).map(|alike| format!("{} ×{}", alike[0], alike.len())).collect::<Vec<_>>().join(", ")
}

/// "2 worse, 40 same".
pub fn totals(entries: &[Entry]) -> String {
    let mut counts = IndexMap::<Change, usize>::new();
    for entry in entries {
        *counts.entry(entry.change).or_default() += 1;
    }
    counts.iter().map(|(change, count)| format!("{count} {}", change.name())).collect::<Vec<_>>().join(", ")
}
