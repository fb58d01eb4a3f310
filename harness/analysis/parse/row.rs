//! What the parsers of tables have in common.

use std::sync::Arc;

use indexmap::IndexSet;

use crate::model::metric::{Labels, Metric, Sample, Source, Variant};
use crate::model::verdict::{Cause, Verdict};

const MAX_ROWS: usize = 3_000_000;
const MAX_GROUPS: usize = 100_000;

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
    #[error("the output is over the limit of {MAX_ROWS} rows, or of {MAX_GROUPS} different sizes and labels")]
    TooMany,
    #[error("its JSON is over the limit of {0} MiB")]
    LargeJson(usize),
}

impl Flaw {
    pub fn verdict(&self) -> Verdict {
        Verdict::fail(Cause::BadMeasurement, self.to_string())
    }
}

/// What tells rows apart.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Heading {
    labels: Vec<(String, String)>,
    size_bytes: u64,
    placement: Option<&'static str>,
}

/// The rows of one output. There may be millions, so what they have in common is kept once.
#[derive(Default)]
pub struct Rows {
    headings: IndexSet<Heading>,
    /// The position of its heading, its time and its bandwidth.
    figures: Vec<(usize, f64, Option<f64>)>,
}

impl Rows {
    pub fn push(&mut self, Row { labels, size_bytes, placement, time_us, bandwidth_gbs }: Row) -> Result<(), Flaw> {
        let (heading, _) =
            self.headings.insert_full(Heading { labels: labels.into_iter().collect(), size_bytes, placement });
        self.figures.push((heading, time_us, bandwidth_gbs));
        if self.figures.len() > MAX_ROWS || self.headings.len() > MAX_GROUPS { Err(Flaw::TooMany) } else { Ok(()) }
    }

    pub fn is_empty(&self) -> bool {
        self.figures.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Row> {
        self.figures.iter().map(|&(heading, time_us, bandwidth_gbs)| {
            let Heading { labels, size_bytes, placement } = self.headings[heading].clone();
            Row { labels: labels.into_iter().collect(), size_bytes, placement, time_us, bandwidth_gbs }
        })
    }

    /// Each row's time, followed by its bandwidth if it has one.
    pub fn into_samples(self, source: &Arc<Source>) -> Result<Vec<Sample>, Flaw> {
        let time = Arc::new(Metric::TIME);
        let bandwidth = Arc::new(Metric::BANDWIDTH);
        let labels_of = |heading: &Heading| {
            let placement = heading.placement.map(|placement| (Labels::PLACEMENT.to_owned(), placement.to_owned()));
            let named = heading.labels.iter().cloned().chain(placement).collect();
            Arc::new(Labels { size_bytes: Some(heading.size_bytes), named })
        };
        let labels: Vec<Arc<Labels>> = self.headings.iter().map(labels_of).collect();
        let bandwidths = self.figures.iter().filter(|(.., bandwidth)| bandwidth.is_some()).count();
        let mut samples = Vec::with_capacity(self.figures.len() + bandwidths);
        for (heading, time_us, bandwidth_gbs) in self.figures {
            if !(0.0..1e18).contains(&time_us) {
                let size = self.headings[heading].size_bytes;
                return Err(Flaw::Reported(format!("the time for {size} bytes is {time_us}")));
            }
            let sample = |metric: &Arc<Metric>, value| Sample {
                metric: metric.clone(),
                labels: labels[heading].clone(),
                source: source.clone(),
                value,
            };
            samples.push(sample(&time, time_us));
            if let Some(value) = bandwidth_gbs
                && value.is_finite()
            {
                samples.push(sample(&bandwidth, value));
            }
        }
        Ok(samples)
    }
}

pub fn quoted(line: &str) -> String {
    format!("`{:.160}`", line.split_whitespace().collect::<Vec<_>>().join(" "))
}
