//! Holds what a case's processes printed to `expect_output` and `forbid_output`.

use std::collections::HashMap;

use super::process::{Process, Watch};
use crate::model::Role;
use crate::model::verdict::{Cause, Outcome, Verdict};
use crate::plan::resolved::{Resolved, RoleKeys};
use crate::yaml::Pattern;

pub struct OutputRules {
    by_role: HashMap<Role, RoleKeys>,
    /// Any one process may print each of these.
    expected_of_any: Vec<Pattern>,
}

impl OutputRules {
    pub fn new(case: &Resolved, roles: &[Role]) -> Self {
        let by_role = roles.iter().map(|&role| (role, case.role_keys(role))).collect();
        Self { by_role, expected_of_any: case.expected_output.clone() }
    }

    /// The keys of one of the roles that it was made for.
    pub fn of(&self, process: &Process) -> &RoleKeys {
        &self.by_role[&process.launch.placement.role]
    }

    pub fn watch(&self, role: Role) -> Watch {
        let own = &self.by_role[&role];
        let patterns = [&self.expected_of_any[..], &own.expected_output, &own.forbidden_output].concat();
        Watch { patterns, ..Watch::default() }
    }

    /// Forbidden output is a failure, and so beats a skip.
    pub fn judge_forbidden(&self, processes: &[&Process], so_far: Verdict) -> Verdict {
        if so_far.outcome == Outcome::Failed {
            return so_far;
        }
        for process in processes {
            for pattern in &self.of(process).forbidden_output {
                if let Some(line) = process.first_match(pattern) {
                    let reason = format!("{}: forbidden output `{}`: {line}", process.name, pattern.0);
                    return Verdict::fail(Cause::Output, reason);
                }
            }
        }
        so_far
    }

    pub fn judge_expected(&self, processes: &[&Process], so_far: Verdict) -> Verdict {
        if !so_far.is_pass() {
            return so_far;
        }
        for process in processes {
            for pattern in &self.of(process).expected_output {
                if process.first_match(pattern).is_none() {
                    let reason = format!("{}: expected output `{}` is missing", process.name, pattern.0);
                    return Verdict::fail(Cause::Output, reason);
                }
            }
        }
        for pattern in &self.expected_of_any {
            if processes.iter().all(|process| process.first_match(pattern).is_none()) {
                return Verdict::fail(Cause::Output, format!("expected output `{}` is missing", pattern.0));
            }
        }
        so_far
    }
}
