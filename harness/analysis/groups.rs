//! From samples of time and bandwidth to the figures of each variant, size and placement.

use indexmap::map::Slice;
use indexmap::{IndexMap, IndexSet};

use super::stats;
use crate::format::measurements::Group;
use crate::model::metric::{Labels, Metric, Sample, Variant};

/// The samples of one launch of a variant.
#[derive(Debug, Clone, Copy)]
pub struct Table<'a> {
    pub variant: &'a Variant,
    pub samples: &'a [Sample],
}

/// A group's figures, and the sorted samples behind them.
pub struct Distribution {
    pub figures: Group,
    pub times_us: Vec<f64>,
}

#[derive(PartialEq, Eq, Hash)]
struct Key<'a> {
    variant: Vec<(&'a String, &'a String)>,
    size_bytes: u64,
    placement: Option<&'a String>,
}

pub fn summarize(tables: &[Table]) -> Vec<Distribution> {
    let telling = telling_labels(tables);
    let mut groups = IndexMap::<Key, Vec<(usize, &Sample)>>::new();
    for (launch, table) in tables.iter().enumerate() {
        let is_telling = |name: &String| telling.contains(&(table.variant.as_slice(), name));
        for sample in table.samples.iter().filter(|sample| is_in_groups(sample)) {
            let Labels { size_bytes, named, .. } = &*sample.labels;
            let key = Key {
                variant: table.variant.iter().chain(named.iter().filter(|(name, _)| is_telling(name))).collect(),
                size_bytes: size_bytes.unwrap_or(0),
                placement: named.get(Labels::PLACEMENT),
            };
            groups.entry(key).or_default().push((launch, sample));
        }
    }
    groups.iter().filter_map(|(key, samples)| distribution(key, samples)).collect()
}

/// Groups hold times and bandwidths, of every client or rank.
pub fn is_in_groups(sample: &Sample) -> bool {
    !sample.source.server && [Metric::TIME, Metric::BANDWIDTH].iter().any(|metric| sample.value_as(metric).is_some())
}

/// A label joins a variant only where it tells that variant's samples apart.
fn telling_labels<'a>(tables: &[Table<'a>]) -> IndexSet<(&'a Slice<String, String>, &'a String)> {
    let mut first_labels = IndexMap::new();
    let mut telling = IndexSet::new();
    for table in tables {
        let variant = table.variant.as_slice();
        for own in table.samples.iter().filter(|sample| is_in_groups(sample)).map(|sample| &sample.labels.named) {
            let first = *first_labels.entry(variant).or_insert(own);
            for name in own.keys().chain(first.keys()) {
                if name != Labels::PLACEMENT && own.get(name) != first.get(name) {
                    telling.insert((variant, name));
                }
            }
        }
    }
    telling
}

/// Each sample comes with the number of its launch. Without a time there is no group.
fn distribution(key: &Key, samples: &[(usize, &Sample)]) -> Option<Distribution> {
    let values = |samples: &[(usize, &Sample)], metric: &Metric| {
        stats::sorted(samples.iter().filter_map(|(_, sample)| sample.value_as(metric)))
    };
    let times_us = values(samples, &Metric::TIME);
    if times_us.is_empty() {
        return None;
    }
    let bandwidths_gbs = values(samples, &Metric::BANDWIDTH);
    let median = stats::median(&times_us);
    let launches = samples.chunk_by(|(a, _), (b, _)| a == b).map(|launch| values(launch, &Metric::TIME));
    let figures = Group {
        variant: key.variant.iter().map(|&(name, value)| (name.clone(), value.clone())).collect(),
        size_bytes: key.size_bytes,
        placement: key.placement.cloned(),
        samples: times_us.len(),
        median_time_us: median,
        cv_percent: stats::cv_percent(&times_us),
        p95_time_us: Some(stats::quantile(&times_us, 0.95)),
        min_time_us: times_us.first().copied(),
        max_time_us: times_us.last().copied(),
        trimmed_mean_time_us: Some(stats::trimmed_mean(&times_us)),
        median_busbw_gbs: (!bandwidths_gbs.is_empty()).then(|| stats::median(&bandwidths_gbs)),
        outliers: Some(times_us.iter().filter(|&&time| time > 2.0 * median).count()),
        launch_medians_us: launches.filter(|times| !times.is_empty()).map(|times| stats::median(&times)).collect(),
        ..Group::default()
    };
    Some(Distribution { figures, times_us })
}

/// Whether a group is of this variant. An earlier run's files may spell it in another case.
pub fn is_of(group: &Group, variant: &Variant) -> bool {
    let has = |name: &str, value: &str| {
        group.variant.iter().any(|own| own.0.eq_ignore_ascii_case(name) && own.1.eq_ignore_ascii_case(value))
    };
    variant.iter().all(|(name, value)| has(name, value))
}

/// Hangs each group of the repeat on its original. An original without a placement takes the first.
pub fn attach_repeat(originals: &mut [Group], repeats: &[Group]) {
    for original in originals {
        let repeat = repeats.iter().find(|repeat| {
            let is_placed_alike = original.placement.is_none() || original.placement == repeat.placement;
            repeat.size_bytes == original.size_bytes && is_placed_alike && is_of(original, &repeat.variant)
        });
        original.repeat = repeat.map(|repeat| {
            let shift = (repeat.median_time_us / original.median_time_us - 1.0) * 100.0;
            Box::new(Group { median_shift_percent: shift.is_finite().then_some(shift), ..repeat.clone() })
        });
    }
}
