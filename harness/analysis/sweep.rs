//! Finds the slow host or link: all pairs in rounds, then the suspects alone and against good partners.

use std::collections::{BTreeMap, BTreeSet};

use super::stats;

/// A suspect is measured so often alone, and its median counts.
const REMEASUREMENTS: usize = 3;
const PARTNERS: usize = 2;

/// One host or two, by their positions and in ascending order.
pub type Hosts = Vec<usize>;

/// Measures these sets of hosts at the same time. A measurement that failed takes for ever.
pub type Measure<'a, E> = &'a mut dyn FnMut(&[Hosts]) -> Result<Vec<f64>, E>;

/// Every pair once, in rounds of disjoint pairs: n - 1 rounds, or n for an odd number of hosts.
pub fn rounds(hosts: usize) -> Vec<Vec<Hosts>> {
    let circle = hosts.next_multiple_of(2).saturating_sub(1);
    let round = |round: usize| {
        let facing = (1..=circle / 2).map(|step| pair((round + step) % circle, (round + circle - step) % circle));
        [pair(round, circle)].into_iter().chain(facing).filter(|pair| pair[1] < hosts).collect()
    };
    (0..circle).map(round).collect()
}

/// One round, of every host by itself.
pub fn each_alone(hosts: usize) -> Vec<Vec<Hosts>> {
    vec![(0..hosts).map(|host| vec![host]).collect()]
}

fn pair(a: usize, b: usize) -> Hosts {
    vec![a.min(b), a.max(b)]
}

#[derive(Debug, Default)]
pub struct Attribution {
    /// The latest time of each set.
    pub times: BTreeMap<Hosts, f64>,
    pub culprits: BTreeSet<Hosts>,
    /// Slow, but not attributable, with the reason.
    pub undecided: Vec<(Hosts, &'static str)>,
    /// A set that is much faster than most. Either it is lucky or most hosts are slow.
    pub outrunner: Option<Hosts>,
    /// What the culprits were held to.
    pub good_time: f64,
}

impl Attribution {
    /// The median time of the sets that have all of these hosts.
    pub fn typical_time_of(&self, hosts: &Hosts) -> f64 {
        let own = self.times.iter().filter(|(set, _)| hosts.iter().all(|host| set.contains(host)));
        stats::median(&stats::sorted(own.map(|(_, &time)| time)))
    }
}

struct Sweep<'a, E> {
    measure: Measure<'a, E>,
    found: Attribution,
    remeasured: BTreeSet<Hosts>,
    slow_from: f64,
}

/// A set is slow when the reference's time over its own is under `threshold`.
pub fn sweep<E>(rounds: &[Vec<Hosts>], threshold: f64, measure: Measure<E>) -> Result<Attribution, E> {
    let mut sweep = Sweep { measure, found: Attribution::default(), remeasured: BTreeSet::new(), slow_from: 0.0 };
    for round in rounds {
        let times = (sweep.measure)(round)?;
        sweep.found.times.extend(round.iter().cloned().zip(times));
    }
    let first = sweep.found.times.clone();
    let mut by_time: Vec<(&Hosts, f64)> =
        first.iter().map(|(hosts, &time)| (hosts, time)).filter(|it| it.1.is_finite()).collect();
    by_time.sort_by(|a, b| a.1.total_cmp(&b.1));
    // One bad host of three slows two thirds of the pairs, so the median would not do.
    let Some(&(reference, time)) = by_time.get(by_time.len().saturating_sub(1) / 3) else { return Ok(sweep.found) };
    let (mut suspects, mut blame) = (Vec::new(), BTreeMap::<usize, usize>::new());
    for (hosts, own) in &first {
        if *own > time / threshold {
            suspects.push(hosts);
            hosts.iter().for_each(|&host| *blame.entry(host).or_default() += 1);
        }
    }
    if suspects.is_empty() {
        let (fastest, best) = by_time[0];
        if best < time * threshold && sweep.alone(fastest)? < sweep.alone(reference)? * threshold {
            sweep.found.outrunner = Some(fastest.clone());
        }
        return Ok(sweep.found);
    }
    let blame = |host: &usize| blame.get(host).copied().unwrap_or(0);
    suspects.sort_by_key(|hosts| std::cmp::Reverse(hosts.iter().map(blame).max()));
    let good: BTreeSet<usize> =
        by_time.iter().filter(|it| it.1 <= time / threshold).flat_map(|it| it.0.clone()).collect();
    let mut good: Vec<usize> = good.into_iter().collect();
    good.sort_by_key(blame);

    let alone = sweep.alone(reference)?;
    sweep.found.good_time = if alone.is_finite() { alone } else { time };
    sweep.slow_from = sweep.found.good_time / threshold;
    for hosts in suspects {
        let is_explained = hosts.iter().any(|&host| sweep.found.culprits.contains(&vec![host]));
        if !is_explained && sweep.is_slow(hosts)? {
            sweep.attribute(hosts, &good)?;
        }
    }
    Ok(sweep.found)
}

impl<E> Sweep<'_, E> {
    fn alone(&mut self, hosts: &Hosts) -> Result<f64, E> {
        if self.remeasured.insert(hosts.clone()) {
            let times = (0..REMEASUREMENTS)
                .map(|_| (self.measure)(std::slice::from_ref(hosts)))
                .collect::<Result<Vec<_>, E>>()?;
            self.found.times.insert(hosts.clone(), stats::median(&stats::sorted(times.concat())));
        }
        Ok(self.found.times[hosts])
    }

    fn is_slow(&mut self, hosts: &Hosts) -> Result<bool, E> {
        Ok(self.alone(hosts)? > self.slow_from)
    }

    fn attribute(&mut self, hosts: &Hosts, good: &[usize]) -> Result<(), E> {
        if hosts.len() == 1 {
            self.found.culprits.insert(hosts.clone());
            return Ok(());
        }
        let is_free = |host: &usize| !hosts.contains(host) && !self.found.culprits.contains(&vec![*host]);
        let partners: Vec<usize> = good.iter().copied().filter(is_free).take(PARTNERS).collect();
        let mut bad = Vec::new();
        for &host in hosts {
            let trials =
                partners.iter().map(|&partner| self.is_slow(&pair(host, partner))).collect::<Result<Vec<_>, E>>()?;
            bad.extend(trials.iter().all(|&is_slow| is_slow).then(|| vec![host]));
        }
        match (&partners[..], bad.len()) {
            ([], _) => self.found.undecided.push((hosts.clone(), "no good partner is left to tell them apart")),
            (_, 0) => drop(self.found.culprits.insert(hosts.clone())),
            (_, 1) => self.found.culprits.extend(bad),
            (&[a, b], _) if !self.is_slow(&pair(a, b))? => self.found.culprits.extend(bad),
            _ => {
                self.found.undecided.push((hosts.clone(), "both are slow with partners that are not known to be good"))
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn culprits(hosts: usize, mut time: impl FnMut(&Hosts) -> f64) -> Vec<Hosts> {
        let found = sweep::<()>(&rounds(hosts), 0.7, &mut |round| Ok(round.iter().map(&mut time).collect())).unwrap();
        assert!(found.undecided.is_empty());
        found.culprits.into_iter().collect()
    }

    proptest! {
        #[test]
        fn rounds_are_disjoint_and_complete(hosts in 2..20_usize) {
            let rounds = rounds(hosts);
            prop_assert_eq!(rounds.len(), hosts - 1 + hosts % 2);
            prop_assert!(rounds.iter().all(|round| round.concat().iter().collect::<BTreeSet<_>>().len() == round.len() * 2));
            prop_assert_eq!(rounds.concat().iter().collect::<BTreeSet<_>>().len(), hosts * (hosts - 1) / 2);
        }

        #[test]
        fn the_culprit_is_named(hosts in 3..12_usize, a: prop::sample::Index, b: prop::sample::Index, fails: bool) {
            let mut culprit = pair(a.index(hosts), b.index(hosts));
            culprit.dedup();
            let slow = if fails { f64::INFINITY } else { 2.0 };
            let found = culprits(hosts, |pair| if culprit.iter().all(|host| pair.contains(host)) { slow } else { 1.0 });
            prop_assert_eq!(found, [culprit]);
        }
    }

    #[test]
    fn a_slow_majority_is_not_taken_for_the_norm() {
        let time = |pair: &Hosts| if pair[0] < 2 { 3.0 } else { 1.0 };
        let found = sweep::<()>(&rounds(4), 0.7, &mut |round| Ok(round.iter().map(time).collect())).unwrap();
        assert_eq!(found.outrunner, Some(vec![2, 3]));
    }

    #[test]
    fn a_hiccup_is_cleared_and_two_hosts_are_both_named() {
        let mut times = [9.0].into_iter();
        assert!(culprits(4, |_| times.next().unwrap_or(1.0)).is_empty());
        assert_eq!(culprits(6, |pair| if pair[0] < 2 { 3.0 } else { 1.0 }), [[0], [1]]);
    }
}
