//! Finds the slow host, link or group: a first pass in rounds of disjoint pairs, and then rounds that test
//! each explanation.

mod attribution;
mod evidence;
mod findings;
mod planner;
pub mod report;
mod schedule;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use attribution::Attribution;
use evidence::{Evidence, Pace, Scale, crowd_near};
pub use evidence::{Layout, Path};
pub use schedule::Rounds;
use survey::Survey;

use crate::model::finding::Direction;

pub const DEFAULT_THRESHOLD: f64 = 0.7;
/// The rounds after a first pass of a few, and after one of all pairs.
const CONFIRMATION_ROUNDS: [usize; 2] = [14, 40];
/// A host that has failed with so many partners, and worked with none, sits the rest of the first pass out.
const FAILURES_TO_SET_ASIDE: usize = 3;
/// In a sample of the pairs, a faster crowd is the norm only if it has this share. Less may be the pairs within racks.
const LEAST_FAST_SHARE: f64 = 0.15;
/// A lucky path is tried again beside at most so many of its round.
const MOST_BESIDE: usize = 7;
/// Hiccups are not so common. More slow links than this share may be slow from each other.
const CROWDED_SHARE: f64 = 0.05;

#[derive(Debug, Clone, Copy)]
pub enum Trial {
    /// A time, or the inverse of a rate. It is infinite where the launch failed.
    Cost(f64),
    /// The connection to this host was lost.
    Lost(usize),
}

pub trait Measurer {
    type Error;

    /// Measures the paths at the same time. `first_pass` is the number of rounds in that, while it goes on.
    fn measure(&mut self, paths: &[Path], first_pass: Option<usize>) -> Result<Vec<Trial>, Self::Error>;

    /// The greatest cost that the test's limits allow.
    fn limit(&self) -> Option<f64>;
}

pub struct Sweep {
    evidence: Evidence,
    threshold: f64,
    /// Each host's, where it is known.
    switches: Vec<Option<String>>,
    limit: Option<f64>,
    /// The cost of a crowd that is much faster than most paths, and whether it has become the norm.
    faster_crowd: Option<(f64, bool)>,
    /// Paths that were slow together and fine alone.
    congested: Vec<Path>,
}

impl Sweep {
    /// A path is slow when the typical cost over its own is under `threshold`.
    pub fn new(layout: Layout, switches: Vec<Option<String>>, threshold: f64) -> Self {
        let evidence = Evidence::new(layout, switches.len());
        Self { evidence, threshold, switches, limit: None, faster_crowd: None, congested: Vec::new() }
    }

    /// For measurements that cannot be repeated.
    pub fn of_recorded(layout: Layout, hosts: usize, threshold: f64, costs: &[(Path, f64)]) -> Self {
        let mut sweep = Self::new(layout, vec![None; hosts], threshold);
        sweep.evidence.can_repeat = false;
        for &((from, to), cost) in costs {
            sweep.evidence.add(layout.path(from, to), cost, false);
        }
        sweep.faster_crowd = sweep.find_faster_crowd();
        sweep
    }

    /// After an error it keeps what it has measured.
    pub fn run<M: Measurer>(&mut self, rounds: Rounds, measurer: &mut M) -> Result<(), M::Error> {
        let first_pass = schedule::first_pass(self.evidence.layout, self.evidence.hosts, rounds);
        for round in &first_pass {
            let absent = self.hosts_to_leave_out();
            let present = round.iter().copied().filter(|(from, to)| !absent.contains(from) && !absent.contains(to));
            self.measure(&present.collect::<Vec<_>>(), None, Some(first_pass.len()), measurer)?;
        }
        self.evidence.first_pass_end = self.evidence.rounds;
        let last_round = self.evidence.rounds + CONFIRMATION_ROUNDS[usize::from(self.has_most_pairs())];
        self.verify_faster_crowd(measurer)?;
        // Once for slow links, and once for a slow group.
        let mut is_crowding_checked = [false; 2];
        while self.evidence.rounds < last_round
            && let Some(scale) = self.scale()
        {
            let survey = Survey::new(&self.evidence, scale);
            let round = planner::next_round(&survey, &self.switches, !self.congested.is_empty());
            let mut candidates = crowding_candidates(&survey).into_iter().enumerate();
            if let Some((kind, paths)) = candidates.find(|(kind, paths)| !is_crowding_checked[*kind] && paths.len() > 1)
            {
                is_crowding_checked[kind] = true;
                self.check_crowding(paths, scale, measurer)?;
            } else if round.paths.is_empty() {
                break;
            } else {
                self.measure(&round.paths, round.control, None, measurer)?;
            }
        }
        Ok(())
    }

    /// Returns the paths' costs.
    fn measure<M: Measurer>(
        &mut self,
        paths: &[Path],
        control: Option<Path>,
        first_pass: Option<usize>,
        measurer: &mut M,
    ) -> Result<Vec<f64>, M::Error> {
        let all: Vec<Path> = paths.iter().copied().chain(control).collect();
        if all.is_empty() {
            return Ok(Vec::new());
        }
        let slow_from = control.and_then(|_| self.scale()).map_or(f64::INFINITY, |scale| scale.slow_from);
        let trials = measurer.measure(&all, first_pass)?;
        self.limit = measurer.limit();
        let is_slow_moment = matches!(trials.last(), Some(Trial::Cost(cost)) if *cost > slow_from);
        let mut costs = Vec::new();
        for (path, trial) in all.into_iter().zip(trials) {
            match trial {
                Trial::Cost(cost) => {
                    self.evidence.add(path, cost, is_slow_moment && cost.is_finite());
                    costs.push(cost);
                }
                Trial::Lost(host) => {
                    self.evidence.lost.insert(host);
                }
            }
        }
        self.evidence.rounds += 1;
        Ok(costs)
    }

    fn hosts_to_leave_out(&self) -> BTreeSet<usize> {
        let mut has_worked = vec![false; self.evidence.hosts];
        let mut failures = Vec::new();
        for (&(from, to), measurements) in &self.evidence.paths {
            for measurement in measurements {
                if measurement.cost.is_finite() {
                    (has_worked[from], has_worked[to]) = (true, true);
                } else if from == to {
                    failures.push((from, to));
                } else {
                    failures.extend([(from, to), (to, from)]);
                }
            }
        }
        let mut counts = BTreeMap::<usize, usize>::new();
        // Where nothing works, one host is as bad as another, and more rounds would show nothing new.
        let is_all_broken = !has_worked.contains(&true);
        for (host, partner) in failures.into_iter().filter(|&(host, _)| !has_worked[host]) {
            *counts.entry(host).or_default() += usize::from(has_worked[partner] || host == partner || is_all_broken);
        }
        let set_aside = counts.into_iter().filter(|&(_, count)| count >= FAILURES_TO_SET_ASIDE).map(|(host, _)| host);
        set_aside.chain(self.evidence.lost.iter().copied()).collect()
    }

    fn has_most_pairs(&self) -> bool {
        self.evidence.measured_pairs() * 2 > self.evidence.all_pairs()
    }

    /// The cost of most paths. One bad host of three slows two thirds of the pairs, so the median would not do.
    fn common_cost(&self, costs: &[f64]) -> Option<f64> {
        Some(crowd_near(costs, *costs.get(costs.len().saturating_sub(1) / 3)?, self.threshold))
    }

    fn sorted_costs(&self) -> Vec<f64> {
        self.evidence.first_costs().into_iter().map(|(cost, _)| cost).collect()
    }

    fn find_faster_crowd(&self) -> Option<(f64, bool)> {
        let costs = self.sorted_costs();
        let fastest = crowd_near(&costs, *costs.first()?, self.threshold);
        let share = costs.partition_point(|&cost| cost <= fastest / self.threshold.sqrt()) as f64 / costs.len() as f64;
        let is_norm = self.has_most_pairs() || share >= LEAST_FAST_SHARE;
        let common = self.common_cost(&costs)?;
        // A limit that most paths meet says that they are as they should be.
        let is_common_fine = self.limit.is_some_and(|limit| common <= limit);
        (fastest < common * self.threshold && !is_common_fine).then_some((fastest, is_norm))
    }

    /// A few fast paths may have been lucky, so one is measured again beside others of its round.
    fn verify_faster_crowd<M: Measurer>(&mut self, measurer: &mut M) -> Result<(), M::Error> {
        let Some((fastest, is_norm)) = self.find_faster_crowd() else { return Ok(()) };
        let costs = self.evidence.first_costs();
        let common = self.common_cost(&self.sorted_costs()).unwrap_or(fastest);
        let (_, fast) = costs[costs.partition_point(|&(cost, _)| cost < fastest).min(costs.len() - 1)];
        let first_round = |path: &Path| self.evidence.paths[path][0].round;
        let beside =
            costs.iter().map(|&(_, path)| path).filter(|path| *path != fast && first_round(path) == first_round(&fast));
        let round: Vec<Path> = [fast].into_iter().chain(beside.take(MOST_BESIDE)).collect();
        for _ in 0..2 {
            if !self.measure(&round, None, None, measurer)?.first().is_some_and(|&cost| cost < common * self.threshold)
            {
                return Ok(());
            }
        }
        self.faster_crowd = Some((fastest, is_norm));
        Ok(())
    }

    fn scale(&self) -> Option<Scale> {
        let typical = match self.faster_crowd {
            Some((cost, true)) => cost,
            _ => self.common_cost(&self.sorted_costs())?,
        };
        Some(Scale::new(typical, self.threshold, self.limit))
    }

    /// Finds out whether paths that were slow in one round were so only from each other.
    fn check_crowding<M: Measurer>(
        &mut self,
        paths: Vec<Path>,
        scale: Scale,
        measurer: &mut M,
    ) -> Result<(), M::Error> {
        let count_slow = |costs: Vec<f64>| costs.into_iter().filter(|&cost| cost > scale.slow_from).count();
        if self.congested.is_empty()
            && count_slow(self.measure(&paths[..1], None, None, measurer)?) == 0
            && count_slow(self.measure(&paths, None, None, measurer)?) * 4 >= paths.len() * 3
            && count_slow(self.measure(&paths[1..2], None, None, measurer)?) == 0
        {
            self.congested = paths;
        }
        Ok(())
    }

    /// `None` where no launch has given a figure.
    fn attribute(&self) -> Option<(Scale, Attribution)> {
        let scale = self.scale()?;
        Some((scale, attribution::attribute(&Survey::new(&self.evidence, scale), self.threshold, &self.congested)))
    }
}

/// Of the slow links, and of a slow group's paths, the most that were measured in one round.
fn crowding_candidates(survey: &Survey) -> [Vec<Path>; 2] {
    let mut links = survey.slow_links();
    if (links.len() as f64) < (survey.evidence.paths.len() as f64 * CROWDED_SHARE).max(4.0) {
        links.clear();
    }
    let group = (1..survey.groups()).find(|&cluster| survey.looks_slow(cluster));
    let of_group =
        group.map(|group| [Direction::Send, Direction::Receive].map(|way| survey.paths(group, way, 0)).concat());
    [links, of_group.unwrap_or_default()].map(|paths| {
        let mut by_round = BTreeMap::<usize, BTreeSet<Path>>::new();
        for path in paths.into_iter().filter(|&path| survey.pace(path) == Pace::Slow) {
            let first = survey.measurements(path)[0];
            if first.cost.is_finite() {
                by_round.entry(first.round).or_default().insert(path);
            }
        }
        by_round.into_values().max_by_key(BTreeSet::len).map(Vec::from_iter).unwrap_or_default()
    })
}
