//! Tests through the real executable that need nothing but a shell and a C compiler.

#[path = "../support/mod.rs"]
mod support;

mod accept;
mod accept_outputs;
mod accept_rules;
mod authoring;
mod bad_hosts;
mod benchmarks;
mod burn_in;
mod cleanup;
mod daily;
mod devices;
mod each;
mod facts;
mod faults;
mod files;
mod fixtures;
mod flags;
mod fleets;
mod gates;
mod green;
mod host_files;
mod kept;
mod leases;
mod legacy;
mod logs;
mod messages;
mod metrics;
mod order;
mod outcomes;
mod pipeline;
mod project_file;
mod ranks;
mod released;
mod reports;
mod results;
mod scripts;
mod selection;
mod snapshots;
mod stragglers;
mod suites;
mod sweeps;
mod vendors;
