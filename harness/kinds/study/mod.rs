//! Launches whose output is measured, and the gates that hold it. A benchmark is nothing else, a sweep
//! has such launches, and a case of any other kind becomes a study by having metrics.

pub mod declarations;
pub mod gates;
pub mod keys;
pub mod launches;
mod measured_on;
pub mod meter;
pub mod metered;
pub mod plan;
