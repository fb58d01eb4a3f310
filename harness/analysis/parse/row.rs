//! What the parsers of tables have in common.

use std::sync::Arc;

use regex::Regex;

use crate::model::metric::{Labels, Metric, Sample, Source, Variant};
use crate::model::verdict::{Cause, Verdict};

/// A line of a table that gives a time, and perhaps a bandwidth, for a size.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Row {
    /// What else the output says of it, such as its data type. Rows that differ here are kept apart.
    pub labels: Variant,
    pub size_bytes: u64,
    pub placement: Option<&'static str>,
    pub time_us: f64,
    pub bandwidth_gbs: Option<f64>,
}

/// What makes a benchmark fail, whatever its exit code.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("no rows of results")]
    NoRows,
    #[error("the table is cut short: {0}")]
    CutShort(String),
    #[error("wrong elements: {0}")]
    WrongElements(String),
    #[error("the ranks each ran alone, as a build without MPI does: {0}")]
    RanAlone(String),
    #[error("it reports a failure: {0}")]
    Reported(String),
}

impl Flaw {
    pub fn verdict(&self) -> Verdict {
        Verdict::fail(Cause::BadMeasurement, self.to_string())
    }
}

/// Each row's time, followed by its bandwidth if it has one.
pub fn into_samples(rows: Vec<Row>, source: &Arc<Source>) -> Result<Vec<Sample>, Flaw> {
    let time = Arc::new(Metric::TIME);
    let bandwidth = Arc::new(Metric::BANDWIDTH);
    let mut samples = Vec::new();
    for row in rows {
        if !(0.0..1e18).contains(&row.time_us) {
            return Err(Flaw::Reported(format!("the time for {} bytes is {}", row.size_bytes, row.time_us)));
        }
        let mut named = row.labels;
        if let Some(placement) = row.placement {
            named.insert(Labels::PLACEMENT.to_owned(), placement.to_owned());
        }
        let labels = Arc::new(Labels { size_bytes: Some(row.size_bytes), named });
        let sample = |metric: &Arc<Metric>, value| Sample {
            metric: metric.clone(),
            labels: labels.clone(),
            source: source.clone(),
            value,
        };
        samples.push(sample(&time, row.time_us));
        if let Some(value) = row.bandwidth_gbs
            && value.is_finite()
        {
            samples.push(sample(&bandwidth, value));
        }
    }
    Ok(samples)
}

/// A regex that is written in this program.
pub fn fixed(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the tests compile every fixed regex")
}

pub fn quoted(line: &str) -> String {
    format!("`{:.160}`", line.split_whitespace().collect::<Vec<_>>().join(" "))
}
