//! One section's samples on every rank, cut into windows.

use super::settings::Settings;
use crate::analysis::stats;
use crate::format::measurements::SectionScores;
use crate::model::metric::SectionKind;

/// Of samples that windows have summed up, a long job keeps so many for its final scores.
const KEPT_SAMPLES: usize = 8192;
/// Of those that wait for a window to close.
const MAX_OPEN_SAMPLES: usize = 1 << 17;
/// A rank is flagged when it is slow in so many windows in a row.
const CONFIRMATIONS: usize = 2;

#[derive(Debug, Clone, Copy)]
struct Window {
    samples: usize,
    total: f64,
    median: f64,
    bounds: [f64; 2],
}

impl Window {
    fn of(samples: &[f32]) -> Option<Self> {
        let sorted = Some(stats::sorted(samples.iter().map(|&sample| sample.into()))).filter(|it| !it.is_empty())?;
        let (median, bounds) = (stats::median(&sorted), stats::median_bounds(&sorted));
        Some(Self { samples: sorted.len(), total: sorted.iter().sum(), median, bounds })
    }

    /// Slower by the minimum effect, and by more than both are uncertain.
    fn is_slower(&self, typical: &Self, threshold: f64) -> bool {
        typical.median < self.median * threshold && self.bounds[0] > typical.bounds[1]
    }

    fn percent_over(&self, typical: &Self) -> String {
        format!("{:.0}%", (self.median / typical.median - 1.0) * 100.0)
    }
}

#[derive(Debug, Clone, Default)]
struct Series {
    warmed_up: usize,
    samples: Vec<f32>,
    /// Where the samples that are in no window yet begin.
    open_from: usize,
    windows: Vec<Window>,
    /// The latest windows in a row in which it was slow.
    streak: usize,
}

pub struct Section {
    pub kind: SectionKind,
    floor: Option<f64>,
    ranks: Vec<Series>,
}

impl Section {
    pub fn new(kind: SectionKind, floor: Option<f64>) -> Self {
        Self { kind, floor, ranks: Vec::new() }
    }

    pub fn cover(&mut self, ranks: usize) {
        self.ranks.resize_with(self.ranks.len().max(ranks), Series::default);
    }

    pub fn add(&mut self, rank: usize, seconds: f32, warm_up: usize) {
        self.cover(rank + 1);
        let series = &mut self.ranks[rank];
        if series.warmed_up < warm_up { series.warmed_up += 1 } else { series.samples.push(seconds) }
    }

    pub fn has_heard(&self, rank: usize) -> bool {
        self.ranks[rank].warmed_up > 0 || !self.ranks[rank].samples.is_empty()
    }

    pub fn fewest_samples(&self) -> usize {
        self.ranks.iter().map(|series| series.samples.len()).min().unwrap_or(0)
    }

    pub fn windows(&self) -> usize {
        self.ranks.first().map_or(0, |series| series.windows.len())
    }

    /// Whether every rank has enough samples for another window.
    pub fn can_close(&self, least: usize) -> bool {
        self.ranks.iter().all(|series| series.samples.len() - series.open_from >= least.max(1))
    }

    pub fn forget_windows(&mut self) {
        self.ranks.iter_mut().for_each(|series| (series.windows, series.open_from, series.streak) = Default::default());
    }

    /// Bounds the memory of a job that runs for long.
    pub fn forget_old_samples(&mut self) {
        for series in &mut self.ranks {
            let count = series.samples.len();
            let old =
                series.open_from.min(count.saturating_sub(KEPT_SAMPLES)).max(count.saturating_sub(MAX_OPEN_SAMPLES));
            series.samples.drain(..old);
            series.open_from = series.open_from.saturating_sub(old);
        }
    }

    /// Makes a window of the first of `parts` equal parts of the open samples, of which there must be
    /// that many. Returns the ranks that it confirms as slow, with the reason.
    pub fn close(&mut self, parts: usize, settings: &Settings) -> Vec<(usize, String)> {
        for series in &mut self.ranks {
            let open = &series.samples[series.open_from..];
            series.windows.extend(Window::of(&open[..open.len() / parts]));
            series.open_from += open.len() / parts;
        }
        let latest: Vec<Window> = self.ranks.iter().filter_map(|series| series.windows.last().copied()).collect();
        let (typical, floor, by_peers) = (typical_peers(&latest), self.floor, settings.judges_by_peers(latest.len()));
        let mut confirmed = Vec::new();
        for (rank, (series, own)) in self.ranks.iter_mut().zip(&latest).enumerate().filter(|_| self.kind.is_work()) {
            let slowness = if by_peers {
                let typical = typical[rank].filter(|typical| own.is_slower(typical, settings.relative_threshold));
                typical.map(|typical| format!("{} slower than the typical rank", own.percent_over(&typical)))
            } else {
                let mut earlier = series.windows[..series.windows.len() - 1 - series.streak].to_vec();
                earlier.sort_by(|a, b| a.median.total_cmp(&b.median));
                let typical =
                    earlier.get(earlier.len() / 2).filter(|it| own.is_slower(it, settings.individual_threshold));
                typical.map(|typical| format!("{} slower than it was before", own.percent_over(typical)))
            };
            let under_floor = floor.filter(|&floor| own.bounds[0] > floor);
            let finding = slowness
                .or(under_floor.map(|floor| format!("{:.6} s, slower than the floor of {floor} s", own.median)));
            series.streak = if finding.is_some() { series.streak + 1 } else { 0 };
            confirmed.extend(finding.filter(|_| series.streak >= CONFIRMATIONS).map(|finding| (rank, finding)));
        }
        confirmed
    }

    /// Each rank's scores in its latest window, or with `whole` its relative one over all samples.
    pub fn scores(&self, whole: bool, settings: &Settings) -> Vec<Option<SectionScores>> {
        let view = |series: &Series| if whole { Window::of(&series.samples) } else { series.windows.last().copied() };
        let views: Vec<Option<Window>> = self.ranks.iter().map(view).collect();
        let fastest = views.iter().flatten().map(|view| view.median).fold(f64::INFINITY, f64::min);
        let scores = |(series, view): (&Series, Option<Window>)| {
            let view = view?;
            let current = series.windows.last().map_or(view.median, |window| window.median);
            let best = series.windows.iter().map(|window| window.median).fold(current, f64::min);
            let score =
                |is_wanted: bool, score: f64| (is_wanted && self.kind.is_work() && score.is_finite()).then_some(score);
            Some(SectionScores {
                kind: self.kind,
                samples: view.samples,
                median_s: view.median,
                total_s: view.total,
                relative: score(settings.relative, fastest / view.median),
                individual: score(settings.individual, best / current),
            })
        };
        self.ranks.iter().zip(views).map(scores).collect()
    }

    /// The ranks that look slow, at the end or over all of their samples, without the proof.
    pub fn doubts(&self, medians: &[f64], settings: &Settings) -> Vec<usize> {
        let as_window = |&median| Window { samples: 0, total: 0.0, median, bounds: [median; 2] };
        let whole: Vec<Window> = medians.iter().map(as_window).collect();
        let typical = typical_peers(&whole);
        let is_slow = |&rank: &usize| {
            let is_behind =
                typical[rank].is_some_and(|typical| whole[rank].is_slower(&typical, settings.relative_threshold));
            self.ranks[rank].streak > 0
                || (is_behind && settings.judges_by_peers(whole.len()))
                || self.floor.is_some_and(|floor| medians[rank] > floor)
        };
        (0..medians.len()).filter(is_slow).collect()
    }
}

/// For each rank, the middle one of the others. Of two in the middle it is the slower, so that one
/// lucky rank among three condemns nobody.
fn typical_peers(windows: &[Window]) -> Vec<Option<Window>> {
    let mut order: Vec<usize> = (0..windows.len()).collect();
    order.sort_by(|&a, &b| windows[a].median.total_cmp(&windows[b].median));
    let (middle, mut typical) = (windows.len().saturating_sub(1) / 2, vec![None; windows.len()]);
    for (place, &rank) in order.iter().enumerate() {
        typical[rank] = order.get(middle + usize::from(place <= middle)).map(|&peer| windows[peer]);
    }
    typical
}
