//! From rows to the figures of each variant, size and placement.

use indexmap::IndexMap;

use super::parse::Row;
use super::stats;
use crate::format::measurements::Group;
use crate::model::metric::Variant;

/// The rows of one launch of a variant.
#[derive(Debug, Clone)]
pub struct Table {
    pub variant: Variant,
    pub rows: Vec<Row>,
}

/// Variant, size and placement.
type Key<'a> = (Vec<(&'a String, &'a String)>, u64, Option<&'a str>);

pub fn summarize(tables: &[Table]) -> Vec<Group> {
    // A label joins the variant only where it tells that variant's rows apart.
    let mut labels = IndexMap::<Vec<_>, IndexMap<&String, bool>>::new();
    let mut first_rows = IndexMap::new();
    for (table, row) in tables.iter().flat_map(|table| table.rows.iter().map(move |row| (table, row))) {
        let variant: Vec<_> = table.variant.iter().collect();
        let first: &Row = first_rows.entry(variant.clone()).or_insert(row);
        let known = labels.entry(variant).or_default();
        for name in row.labels.keys().chain(first.labels.keys()) {
            *known.entry(name).or_default() |= row.labels.get(name) != first.labels.get(name);
        }
    }
    let mut groups = IndexMap::<Key, Vec<(usize, &Row)>>::new();
    for (launch, table) in tables.iter().enumerate().filter(|(_, table)| !table.rows.is_empty()) {
        let variant: Vec<_> = table.variant.iter().collect();
        for row in &table.rows {
            let telling = row.labels.iter().filter(|(name, _)| labels[&variant][name]);
            let key: Vec<_> = variant.iter().copied().chain(telling).collect();
            groups.entry((key, row.size_bytes, row.placement)).or_default().push((launch, row));
        }
    }
    let group = |((variant, size_bytes, placement), rows): (Key, Vec<_>)| Group {
        variant: variant.into_iter().map(|(name, value)| (name.clone(), value.clone())).collect(),
        size_bytes,
        placement: placement.map(str::to_owned),
        ..figures(&rows)
    };
    groups.into_iter().map(group).collect()
}

fn figures(rows: &[(usize, &Row)]) -> Group {
    let times = |rows: &[(usize, &Row)]| stats::sorted(rows.iter().map(|(_, row)| row.time_us));
    let (times_us, bandwidths_gbs) = (times(rows), stats::sorted(rows.iter().filter_map(|(_, row)| row.bandwidth_gbs)));
    let median = stats::median(&times_us);
    Group {
        samples: rows.len(),
        median_time_us: median,
        cv_percent: stats::cv_percent(&times_us),
        p95_time_us: Some(stats::quantile(&times_us, 0.95)),
        min_time_us: times_us.first().copied(),
        max_time_us: times_us.last().copied(),
        trimmed_mean_time_us: Some(stats::trimmed_mean(&times_us)),
        median_busbw_gbs: (!bandwidths_gbs.is_empty()).then(|| stats::median(&bandwidths_gbs)),
        outliers: Some(times_us.iter().filter(|&&time| time > 2.0 * median).count()),
        launch_medians_us: rows.chunk_by(|a, b| a.0 == b.0).map(|launch| stats::median(&times(launch))).collect(),
        times_us,
        bandwidths_gbs,
        ..Group::default()
    }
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

/// The median time at the largest size, which is what a sweep compares.
pub fn time_at_largest(rows: &[Row]) -> Option<(u64, f64)> {
    let size = rows.iter().map(|row| row.size_bytes).max()?;
    Some((size, stats::median(&stats::sorted(rows.iter().filter(|row| row.size_bytes == size).map(|row| row.time_us)))))
}
