//! From samples to the `metrics` of a report.

use indexmap::IndexMap;

use super::stats;
use crate::model::metric::{MetricSummary, Sample};

/// One summary for each metric, labels and source, in the order of their first samples.
pub fn summarize<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> Vec<MetricSummary> {
    let mut series = IndexMap::new();
    for sample in samples {
        let key = (&sample.metric.name, sample.labels.size_bytes, sample.labels.named.as_slice(), &sample.source);
        let (_, values) = series.entry(key).or_insert((sample, Vec::new()));
        values.push(sample.value);
    }
    let summary = |(first, values): (&Sample, Vec<f64>)| {
        let values = stats::sorted(values);
        MetricSummary::new(
            &first.metric,
            (*first.labels).clone(),
            (*first.source).clone(),
            values.len(),
            stats::median(&values),
        )
    };
    series.into_values().map(summary).collect()
}
