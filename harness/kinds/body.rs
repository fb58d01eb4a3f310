//! What a kind of test must provide.

use std::sync::Arc;

use super::workload::Workload;
use crate::execute::abort::Abort;
use crate::execute::attempt::Attempt;
use crate::format::case::CaseResult;
use crate::input::InputError;
use crate::model::verdict::Verdict;
use crate::plan::demand::Demand;
use crate::plan::resolved::Resolved;
use crate::suite::keys::Syntax;

pub type Resolve = fn(&Arc<Resolved>) -> Result<Box<dyn Body>, InputError>;

pub struct Definition {
    pub syntax: Syntax,
    /// Reads and checks a case's keys of this kind, before anything runs.
    pub resolve: Resolve,
}

/// What is particular to a case's kind.
pub trait Body: Send + Sync {
    /// What it launches, for `plan` and `doctor`. Exclusions are matched against the first.
    fn workloads(&self) -> &[Workload];

    fn demand(&self) -> Demand;

    /// The ids of its checks, which can be excluded one by one.
    fn check_ids(&self) -> Vec<String> {
        Vec::new()
    }

    /// Makes one attempt, and enters its processes, metrics and findings in the result.
    fn run(&self, attempt: &Attempt, result: &mut CaseResult) -> Result<Verdict, Abort>;
}

impl Body for Workload {
    fn workloads(&self) -> &[Workload] {
        std::slice::from_ref(self)
    }

    fn demand(&self) -> Demand {
        Demand::new(&self.case, self.hosts_wanted())
    }

    fn run(&self, attempt: &Attempt, result: &mut CaseResult) -> Result<Verdict, Abort> {
        let reservation = self.reserve(attempt, &mut result.warnings)?;
        reservation.run(attempt, result, |processes, launches, result| self.run_processes(processes, launches, result))
    }
}
