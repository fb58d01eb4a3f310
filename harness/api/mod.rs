//! The Rust library: a test target's `main`, and tests written in Rust.

mod cluster;
mod group;
mod hooks;
mod test;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::Arc;

use crate::cli;
use crate::execute::RustCase;
use crate::model::verdict::Verdict;
use crate::sys::lock;
pub use cluster::Cluster;
pub use group::{Shutdown, WorkerGroup};
pub use hooks::{GroupError, Hooks};
pub use test::{Stop, Test};

/// The `main` of a test target with `harness = false`, for a project whose tests are all YAML.
pub fn main() -> ExitCode {
    Harness::new().main()
}

/// A test target that has cases written in Rust beside the YAML ones. They are selected, sharded,
/// excluded and reported alike.
#[derive(Default)]
#[must_use]
pub struct Harness(Vec<RustCase>);

impl Harness {
    /// A harness with the YAML cases alone.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a case. Its id is `suite::name`, or `rust::name` if it has no `::`. A panic fails it.
    pub fn case(
        mut self,
        id: &str,
        marks: &[&str],
        body: impl Fn(&Cluster) -> Result<(), Stop> + Send + Sync + 'static,
    ) -> Self {
        let id = if id.contains("::") { id.to_owned() } else { format!("rust::{id}") };
        let body = Arc::new(move |run, job: &crate::select::Job, turn| {
            let cluster = Cluster::new(run, job.pair, turn, job.case.id.clone());
            let verdict = match catch_unwind(AssertUnwindSafe(|| body(&cluster))) {
                Ok(Ok(())) => Verdict::pass(),
                Ok(Err(Stop::Skipped(reason))) => Verdict::skip(reason),
                Ok(Err(Stop::Failed(reason))) => Verdict::fail(reason),
                Ok(Err(Stop::Error(reason))) => Verdict::error(reason),
                Err(panic) => {
                    let message =
                        panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
                    Verdict::fail(format!("panicked: {}", message.unwrap_or_default()))
                }
            };
            (verdict, std::mem::take(&mut *lock(&cluster.processes)))
        });
        self.0.push(RustCase { id, marks: marks.iter().map(|&mark| mark.to_owned()).collect(), body });
        self
    }

    /// Reads the arguments and runs the selected cases. Return its value from `main`.
    pub fn main(self) -> ExitCode {
        cli::test_main(self.0)
    }
}
