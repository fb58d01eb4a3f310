//! Finds slow ranks. The scores are NVIDIA's. The verdict compares each rank with the typical one of its
//! peers, wants an effect that costs the job time, and has further launches confirm it.

mod detector;
mod group;
mod inquiry;
mod peers;
mod section;
mod series;
mod settings;
mod suspicion;
#[cfg(test)]
mod tests;

use crate::format::measurements::StragglerReport;
use crate::model::metric::{Labels, Metric, MetricSummary, Source};
pub use detector::{Assessment, Detector};
pub use inquiry::{Conclusion, Inquiry};
pub use settings::Settings;

/// The time of each section on each rank.
pub fn metrics(report: &StragglerReport) -> Vec<MetricSummary> {
    let mut metrics = Vec::new();
    for rank in &report.ranks {
        let source =
            Source { host: rank.host.clone(), rank: Some(rank.rank), device: rank.device, ..Source::default() };
        for (name, section) in &rank.sections {
            let labels = Labels { named: [("section".to_owned(), name.clone())].into(), ..Labels::default() };
            metrics.push(MetricSummary::new(&Metric::TIME, labels, source.clone(), section.samples, section.median_s));
        }
    }
    metrics
}
