use rstest::rstest;

use super::*;
use crate::analysis::stats::jitter;
use crate::model::verdict::Outcome;

fn analyze(ranks: usize, samples: usize, mut seconds: impl FnMut(usize, usize) -> f64) -> (StragglerReport, Verdict) {
    let mut detector = Detector::new(Settings::default(), ranks);
    for (rank, sample) in (0..ranks).flat_map(|rank| (0..samples).map(move |sample| (rank, sample))) {
        detector.add(rank, "step", seconds(rank, sample), None);
    }
    let (report, otherwise) = detector.finish();
    let verdict = judge(&report, otherwise, &[]);
    (report, verdict)
}

/// The figures of docs/stragglers.md. `--nocapture` prints them.
#[test]
fn the_simulation_meets_its_targets() {
    const RUNS: usize = 1000;
    let mut random = fastrand::Rng::with_seed(1);
    let mut right_verdicts = |expected: &[usize]| {
        let (mut ours, mut nvidias) = (0, 0);
        for run in 0..RUNS {
            let mut pace: Vec<f64> = (0..8).map(|_| 0.98 + 0.04 * random.f64()).collect();
            pace[0] *= if run % 4 == 0 { 0.7 } else { 1.0 };
            expected.iter().for_each(|&rank| pace[rank] *= 1.15);
            let (report, _) = analyze(8, 200, |rank, _| {
                pace[rank] * jitter(&mut random, 0.05) * if random.f64() < 0.01 { 10.0 } else { 1.0 }
            });
            ours += usize::from(report.flagged == expected);
            let under_threshold = report.ranks.iter().filter(|rank| rank.relative.unwrap() < 0.75);
            nvidias += usize::from(under_threshold.map(|rank| &rank.rank).eq(expected));
        }
        println!("slow ranks {expected:?}: right in {ours} of {RUNS} runs; NVIDIA's rule in {nvidias}");
        ours
    };
    assert!(right_verdicts(&[5]) >= RUNS * 99 / 100);
    assert!(right_verdicts(&[]) >= RUNS * 995 / 1000);
}

#[rstest]
#[case(&[1.0, 1.2], &[1])]
#[case(&[0.5, 1.0, 1.0], &[])]
#[case(&[1.0, 2.0, 1.0, 2.0], &[1, 3])]
#[case(&[1.0, 1.05, 1.0], &[])]
fn ranks_are_held_to_the_typical_one(#[case] paces: &[f64], #[case] flagged: &[usize]) {
    let (report, _) = analyze(paces.len(), 40, |rank, _| paces[rank]);
    assert_eq!(report.flagged, flagged);
    assert!((report.ranks[1].relative.unwrap() - paces[0] / paces[1]).abs() < 1e-6);
}

#[rstest]
#[case(20, Outcome::Failed)]
#[case(30, Outcome::Inconclusive)]
#[case(40, Outcome::Passed)]
fn a_lone_rank_is_held_to_its_history(#[case] slow_from: usize, #[case] outcome: Outcome) {
    let (report, verdict) = analyze(1, 40, |_, sample| if sample < slow_from { 1.0 } else { 2.0 });
    assert_eq!((verdict.outcome, report.ranks[0].relative), (outcome, Some(1.0)));
    assert_eq!(report.ranks[0].individual, Some(if slow_from < 40 { 0.5 } else { 1.0 }));
}

#[test]
fn one_slow_interval_flags_nobody() {
    let mut detector = Detector::new(Settings::default(), 2);
    let flagged = [2.0, 1.0, 2.0, 2.0].map(|pace| {
        (0..10).for_each(|_| {
            [1.0, pace].into_iter().enumerate().for_each(|(rank, it)| detector.add(rank, "step", it, None))
        });
        detector.interval().unwrap().flagged.len()
    });
    assert_eq!(flagged, [0, 0, 0, 1]);
}
