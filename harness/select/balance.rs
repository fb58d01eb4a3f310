//! Shards of equal duration. All of it is whole numbers, so every machine makes the same split.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Exchanges are tried until the longest shard is within this many thousandths of the best possible.
const CLOSE_ENOUGH: u64 = 10;
/// Of pairs of cases looked at, which bounds the time for any input.
const MAX_EFFORT: usize = 20_000_000;

/// Each case's shard. `order` has the cases' positions, and settles ties.
pub fn balance(costs: &[u64], mut order: Vec<usize>, count: usize) -> Vec<usize> {
    let count = count.min(costs.len());
    order.sort_by_key(|&case| Reverse(costs[case]));
    let mut members = vec![Vec::new(); count];
    let mut shortest: BinaryHeap<_> = (0..count).map(|shard| Reverse((0, shard))).collect();
    for case in order {
        if let Some(mut top) = shortest.peek_mut() {
            let Reverse((load, shard)) = &mut *top;
            *load += costs[case];
            members[*shard].push(case);
        }
    }
    even_out(&mut members, costs);
    let mut shards = vec![0; costs.len()];
    for (shard, cases) in members.iter().enumerate() {
        cases.iter().for_each(|&case| shards[case] = shard);
    }
    shards
}

/// Longest-first alone can be a third over the best. Moves and swaps between two shards close most of that.
fn even_out(members: &mut [Vec<usize>], costs: &[u64]) {
    let mut loads: Vec<u64> = members.iter().map(|cases| cases.iter().map(|&case| costs[case]).sum()).collect();
    let mean = loads.iter().sum::<u64>() / loads.len().max(1) as u64;
    let goal = mean.max(costs.iter().copied().max().unwrap_or(0)) * (1000 + CLOSE_ENOUGH) / 1000;
    let count = members.len();
    let mut effort = 0;
    let mut has_improved = true;
    while std::mem::take(&mut has_improved) && loads.iter().any(|&load| load > goal) {
        for (long, short) in (0..count).flat_map(|long| (0..count).map(move |short| (long, short))) {
            effort += (members[long].len() + 1) * (members[short].len() + 1);
            if effort > MAX_EFFORT {
                return;
            }
            let gap = loads[long].saturating_sub(loads[short]);
            let returns = || {
                members[short].iter().enumerate().map(|(place, &case)| (Some(place), costs[case])).chain([(None, 0)])
            };
            let exchanges = members[long].iter().enumerate().flat_map(|(given, &case)| {
                returns().map(move |(taken, cost)| (costs[case].saturating_sub(cost), given, taken))
            });
            let best = exchanges
                .filter(|(shift, ..)| (1..gap).contains(shift))
                .min_by_key(|(shift, ..)| gap.abs_diff(shift * 2));
            let Some((shift, given, taken)) = best else { continue };
            let given = members[long].remove(given);
            let taken = taken.map(|place| members[short].remove(place));
            members[short].push(given);
            members[long].extend(taken);
            (loads[long], loads[short], has_improved) = (loads[long] - shift, loads[short] + shift, true);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each shard of a perfect split is cut into pieces, so the best possible is known.
    #[test]
    fn the_longest_of_eight_is_within_five_percent_of_the_best() {
        const BEST: u64 = 600_000;
        let mut random = fastrand::Rng::with_seed(1);
        for pieces in [2, 3, 4, 6, 12, 50].repeat(100) {
            let mut costs = Vec::new();
            for _ in 0..8 {
                let mut cuts: Vec<u64> = (1..pieces).map(|_| random.u64(..BEST)).chain([0, BEST]).collect();
                cuts.sort_unstable();
                costs.extend(cuts.windows(2).map(|pair| pair[1] - pair[0]));
            }
            let mut loads = [0; 8];
            balance(&costs, (0..costs.len()).collect(), 8)
                .into_iter()
                .zip(&costs)
                .for_each(|(shard, cost)| loads[shard] += cost);
            assert!(loads.iter().all(|&load| load <= BEST * 105 / 100), "{loads:?}");
        }
    }
}
