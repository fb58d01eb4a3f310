//! What a finished run's report says of its hosts.

use crate::execute::context::Context;
use crate::execute::leases;
use crate::format::run::RunReport;
use crate::host::error::ConnectError;
use crate::host::survey;
use crate::interrupt;
use crate::report::{acceptance, hosts};

/// Enters their troubles, their facts and their verdicts.
pub fn enter(report: &mut RunReport, context: &Context, provider: &str, with_libfabric: bool) {
    let fleet = &context.fleet;
    let is_acceptance = context.settings.is_acceptance;
    report.errors.extend(leases::check_files(fleet));
    for failure in fleet.failures() {
        // To an acceptance, a host that is down is a result.
        if !is_acceptance || matches!(failure.error, ConnectError::Exhausted(_)) {
            report.errors.push(failure.to_string());
        }
    }
    let retries = fleet.retry_statistics();
    if retries.total.retried > 0 || !context.site.is_local() {
        report.retries = Some(retries);
    }

    let with_libfabric = with_libfabric && interrupt::signal().is_none();
    let surveyed = if is_acceptance {
        // It has looked at the rest in its own tests.
        fleet.hosts.iter().map(survey::record_connection).collect()
    } else {
        fleet.map("surveying", &fleet.hosts, |host| survey::record(host, provider, with_libfabric))
    };
    if report.hosts.is_empty() {
        report.hosts = surveyed;
    } else {
        hosts::merge(&mut report.hosts, surveyed);
    }
    if is_acceptance {
        acceptance::verdicts::judge(report);
    } else {
        hosts::judge(&mut report.hosts, &report.cases);
    }
}
