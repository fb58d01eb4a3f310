//! Finds slow ranks. The scores are NVIDIA's; the verdict compares each rank with the typical one,
//! and wants a minimum effect beyond the noise in two windows in a row.

mod section;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use indexmap::IndexMap;

use crate::format::measurements::{Moment, RankScores, StragglerReport};
use crate::model::finding::{Code, Finding, Subject};
use crate::model::metric::{Labels, Metric, MetricSummary, SectionKind, Source};
use crate::model::ranks::name_ranks;
use crate::model::verdict::{Cause, Verdict};
use section::Section;
pub use settings::Settings;

const MAX_SECTIONS: usize = 256;
/// A job that ends before so many windows have closed is cut into that many afterwards.
const WINDOWS: usize = 4;
const MAX_MOMENTS: usize = 512;

pub struct Detector {
    settings: Settings,
    ranks: usize,
    sections: IndexMap<String, Section>,
    findings: BTreeMap<usize, String>,
    history: Vec<Moment>,
    /// The first sample that could not be used.
    fault: Option<String>,
}

impl Detector {
    /// A sample from a higher rank raises the number of `ranks`.
    pub fn new(settings: Settings, ranks: usize) -> Self {
        let (sections, findings, history) = Default::default();
        Self { settings, ranks, sections, findings, history, fault: None }
    }

    /// `kind` is what the sample says of itself, which the settings override.
    pub fn add(&mut self, rank: usize, name: &str, seconds: f64, kind: Option<SectionKind>) {
        self.ranks = self.ranks.max(rank + 1);
        if !(0.0..1e30).contains(&seconds) {
            self.fault.get_or_insert_with(|| format!("rank {rank}: a sample of `{name}` is {seconds}"));
        } else if let Some(section) = self.sections.get_mut(name) {
            section.add(rank, seconds as f32, self.settings.warmup_samples);
        } else if self.sections.len() < MAX_SECTIONS {
            let declared = self.settings.sections.get(name).copied().or(kind).unwrap_or_default();
            self.sections.insert(name.to_owned(), Section::new(declared, self.settings.floors.get(name).copied()));
            self.add(rank, name, seconds, kind);
        } else {
            self.fault.get_or_insert_with(|| format!("the sections are over the limit of {MAX_SECTIONS}"));
        }
    }

    /// Closes a window in each section for which `parts` says into how many its open samples go.
    fn close(&mut self, parts: impl Fn(usize, &Section) -> Option<usize>) -> bool {
        let mut has_closed = false;
        for (position, (name, section)) in self.sections.iter_mut().enumerate() {
            section.cover(self.ranks);
            let Some(parts) = parts(position, section) else { continue };
            for (rank, finding) in section.close(parts, &self.settings) {
                self.findings.entry(rank).or_insert(format!("`{name}` is {finding}"));
            }
            has_closed |= section.kind.is_work();
        }
        if has_closed {
            let ranks = self.report(false).ranks;
            let scores = |score: fn(&RankScores) -> Option<f64>| {
                ranks.iter().map(|rank| score(rank).map(|it| it as f32)).collect()
            };
            if self.history.len() >= MAX_MOMENTS {
                self.history = self.history.iter().step_by(2).cloned().collect();
            }
            self.history
                .push(Moment { relative: scores(|rank| rank.relative), individual: scores(|rank| rank.individual) });
        }
        has_closed
    }

    /// Ends a report interval, and gives its scores if every rank had enough samples in a section.
    pub fn interval(&mut self) -> Option<StragglerReport> {
        let least = self.settings.min_samples;
        let has_closed = self.close(|_, section| section.can_close(least).then_some(1));
        self.sections.values_mut().for_each(Section::forget_old_samples);
        has_closed.then(|| self.report(false))
    }

    fn report(&self, whole: bool) -> StragglerReport {
        let blank = |rank| RankScores { rank, finding: self.findings.get(&rank).cloned(), ..RankScores::default() };
        let mut ranks: Vec<RankScores> = (0..self.ranks).map(blank).collect();
        for (name, section) in self.sections.iter().filter(|(_, section)| section.kind != SectionKind::Ignore) {
            for (rank, scores) in ranks.iter_mut().zip(section.scores(whole, &self.settings)) {
                rank.sections.extend(scores.map(|scores| (name.clone(), scores)));
            }
        }
        for rank in &mut ranks {
            rank.relative = rank.overall(SectionKind::is_work, |section| section.relative);
            rank.individual = rank.overall(SectionKind::is_work, |section| section.individual);
        }
        let flagged = self.findings.keys().copied().collect();
        StragglerReport { flagged, ranks, print_ranks: self.settings.print_ranks, ..StragglerReport::default() }
    }

    /// The final report, and the verdict apart from any flagged ranks.
    pub fn finish(&mut self) -> (StragglerReport, Verdict) {
        let (least, needed) =
            (self.settings.min_samples.max(3), if self.settings.judges_by_peers(self.ranks) { 2 } else { 3 });
        let mut cuts = Vec::new();
        for section in self.sections.values_mut() {
            section.cover(self.ranks);
            let fewest = section.fewest_samples();
            cuts.push(if section.windows() < WINDOWS && fewest >= least {
                section.forget_windows();
                (fewest / least).clamp(needed, WINDOWS)
            } else {
                usize::from(section.can_close(least))
            });
        }
        if self.history.len() < WINDOWS {
            self.history.clear();
        }
        for done in 0..WINDOWS {
            self.close(|position, _| cuts[position].checked_sub(done).filter(|&left| left > 0));
        }
        let mut report = self.report(true);
        let verdict = if let Some(gap) = self.gap() {
            Verdict::fail(Cause::BadMeasurement, gap)
        } else if let Some(doubt) = self.doubt(&report, needed) {
            Verdict::inconclusive(Cause::Noise, doubt)
        } else {
            Verdict::pass()
        };
        report.history = std::mem::take(&mut self.history);
        (report, verdict)
    }

    /// Data that is missing or unusable.
    fn gap(&self) -> Option<String> {
        let lacking = |lacks: &dyn Fn(usize) -> bool| {
            Some((0..self.ranks).filter(|&rank| lacks(rank)).collect::<Vec<_>>()).filter(|ranks| !ranks.is_empty())
        };
        let mut named = self
            .settings
            .sections
            .iter()
            .filter(|(_, kind)| **kind != SectionKind::Ignore)
            .map(|it| it.0)
            .chain(self.settings.floors.keys());
        if self.fault.is_some() {
            self.fault.clone()
        } else if self.sections.is_empty() {
            Some("no samples were reported".to_owned())
        } else if let Some(ranks) = lacking(&|rank| !self.sections.values().any(|section| section.has_heard(rank))) {
            Some(format!("no samples from {}", name_ranks(&ranks)))
        } else if let Some(name) = named.find(|name| !self.sections.contains_key(*name)) {
            Some(format!("no samples of `{name}`"))
        } else {
            self.sections.iter().filter(|(_, section)| section.kind.is_work()).find_map(|(name, section)| {
                Some(format!("no samples of `{name}` from {}", name_ranks(&lacking(&|rank| !section.has_heard(rank))?)))
            })
        }
    }

    /// Why the ranks that are not flagged cannot be called healthy, if so.
    fn doubt(&self, report: &StragglerReport, windows_needed: usize) -> Option<String> {
        let mut work = self.sections.iter().filter(|(_, section)| section.kind.is_work()).peekable();
        if work.peek().is_none() {
            return Some("only waiting was timed, and a collective makes every rank look equally slow".to_owned());
        }
        work.find_map(|(name, section)| {
            let medians: Vec<f64> =
                report.ranks.iter().filter_map(|rank| Some(rank.sections.get(name)?.median_s)).collect();
            if section.windows() < windows_needed {
                let (fewest, least) = (section.fewest_samples(), self.settings.min_samples.max(3));
                return Some(format!("too few samples of `{name}`: a rank has {fewest}, and {least} are needed"));
            } else if medians.contains(&0.0) {
                return Some(format!("`{name}` is too short for its clock: a rank's median is 0"));
            }
            let mut doubts = section.doubts(&medians, &self.settings);
            doubts.retain(|rank| !self.findings.contains_key(rank));
            (!doubts.is_empty())
                .then(|| format!("{} looked slow in `{name}`, but that was not confirmed", name_ranks(&doubts)))
        })
    }
}

/// Flagged ranks fail the case, unless they are the `expected` ones. `otherwise` is `finish`'s verdict.
pub fn judge(report: &StragglerReport, otherwise: Verdict, expected: &[usize]) -> Verdict {
    let accuse = |rank: &RankScores| Some(format!("{}: {}", rank.label(), rank.finding.as_ref()?));
    let unexpected: Vec<String> =
        report.ranks.iter().filter(|rank| !expected.contains(&rank.rank)).filter_map(accuse).collect();
    let missed: Vec<usize> = expected.iter().copied().filter(|rank| !report.flagged.contains(rank)).collect();
    match &unexpected[..] {
        _ if otherwise.outcome.is_bad() => otherwise,
        [first, _, ..] if unexpected.len() == report.ranks.len() => {
            Verdict::fail(Cause::Slow, format!("every rank is slow; {first}"))
        }
        [first, _, _, _, ..] => {
            Verdict::fail(Cause::Slow, format!("{first}; in all, {} are slow", name_ranks(&report.flagged)))
        }
        [_, ..] => Verdict::fail(Cause::Slow, unexpected.join("; ")),
        [] if expected.is_empty() || !(missed.is_empty() || otherwise.is_pass()) => otherwise,
        [] if missed.is_empty() => Verdict::pass_because(format!("named {}, as expected", name_ranks(expected))),
        [] => Verdict::fail(Cause::Assertion, format!("{} should have been flagged", name_ranks(&missed))),
    }
}

/// One for each flagged rank that is not among the `expected` ones.
pub fn findings(report: &StragglerReport, expected: &[usize]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for rank in report.ranks.iter().filter(|rank| !expected.contains(&rank.rank)) {
        if let Some(why) = &rank.finding {
            let message = format!("rank {}: {why}", rank.rank);
            let finding = Finding::new(Subject::Rank, Vec::from_iter(rank.host.clone()), Code::Slow, message);
            findings.push(Finding { rank: Some(rank.rank), device: rank.device, ..finding });
        }
    }
    findings
}

/// The time of each section on each rank.
pub fn metrics(report: &StragglerReport) -> Vec<MetricSummary> {
    let mut metrics = Vec::new();
    for rank in &report.ranks {
        let source =
            Source { host: rank.host.clone(), rank: Some(rank.rank), device: rank.device, ..Source::default() };
        for (name, section) in &rank.sections {
            let labels = Labels { named: [("section".to_owned(), name.clone())].into(), ..Labels::default() };
            metrics.push(MetricSummary::new(&Metric::TIME, labels, source.clone(), section.samples, section.median_s));
        }
    }
    metrics
}
