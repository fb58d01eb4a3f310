//! `within`: holds each host, device or rank to the typical one.

use indexmap::IndexMap;

use super::mark;
use crate::analysis::captions::Captions;
use crate::analysis::stats;
use crate::model::finding::{Code, Finding, Subject};
use crate::model::metric::{Better, Labels, MetricSummary, Source};
use crate::model::verdict::{Cause, Verdict};

#[derive(Default)]
pub struct Peers {
    pub objections: Vec<Verdict>,
    /// One for each source that is at fault.
    pub findings: Vec<Finding>,
    pub warnings: Vec<String>,
}

pub fn judge(metrics: &mut [MetricSummary], name: &str, percent: f64, captions: &Captions) -> Peers {
    let mut alike = IndexMap::<Labels, Vec<&mut MetricSummary>>::new();
    for metric in metrics.iter_mut().filter(|metric| metric.name == name && !metric.source.server) {
        alike.entry(metric.labels.clone()).or_default().push(metric);
    }
    let mut peers = Peers::default();
    let mut findings = IndexMap::new();
    for group in alike.values_mut().filter(|group| group.len() > 1) {
        let better = group[0].better;
        let mut best_first = stats::sorted(group.iter().map(|metric| metric.median));
        if better == Better::Higher {
            best_first.reverse();
        }
        // Of two in the middle it is the better, since a figure between them is no host's.
        let best = best_first[0];
        let typical = best_first[(best_first.len() - 1) / 2];
        let is_beyond = |value, reference| better.shortfall(value, reference) * 100.0 > percent;
        let slow: Vec<usize> = (0..group.len()).filter(|&it| is_beyond(group[it].median, typical)).collect();
        if slow.is_empty() && is_beyond(typical, best) {
            for metric in group.iter_mut().filter(|metric| is_beyond(metric.median, best)) {
                let reason = format!(
                    "{}, as most are; the best is {}, so most may be slow",
                    metric.show(metric.median),
                    metric.show(best)
                );
                peers.objections.push(mark(metric, Verdict::inconclusive(Cause::Slow, reason), captions));
            }
        }
        for position in slow {
            let shares_its_host = group.iter().filter(|it| it.source.host == group[position].source.host).count() > 1;
            let metric = &mut group[position];
            let figures = format!("{}; typical is {}", metric.show(metric.median), metric.show(typical));
            peers.objections.push(mark(metric, Verdict::fail(Cause::Slow, &figures), captions));
            let finding = || finding(&metric.source, shares_its_host, format!("{name} is {figures}"));
            findings.entry(metric.source.clone()).or_insert_with(finding);
        }
    }
    if alike.values().all(|group| group.len() == 1) {
        peers.warnings.push(format!("`within` was not judged for `{name}`, since only one process has measured it"));
    }
    peers.findings = findings.into_values().collect();
    peers
}

fn finding(source: &Source, shares_its_host: bool, message: String) -> Finding {
    let subject = match source.device {
        Some(_) => Subject::Device,
        None if shares_its_host => Subject::Rank,
        None => Subject::Host,
    };
    let finding = Finding::new(subject, source.host.iter().cloned().collect(), Code::Slow, message);
    Finding { device: source.device, rank: source.rank, ..finding }
}
