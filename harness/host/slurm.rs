//! The Slurm job that the runner is in.

use std::collections::HashMap;
use std::process::{Command, Stdio};

use crate::plan::hosts::HostSpec;

/// The job's nodes, in Slurm's notation.
pub fn job_nodes() -> Option<String> {
    std::env::var_os("SLURM_JOB_ID").and(std::env::var("SLURM_JOB_NODELIST").ok()).filter(|list| !list.is_empty())
}

/// A node's name need not resolve, so each host gets the address that Slurm has for it, if any.
pub fn look_up_addresses(hosts: &mut [HostSpec]) {
    let mut scontrol = Command::new("scontrol");
    scontrol.args(["--oneliner", "show", "node"]).args(job_nodes()).stdin(Stdio::null());
    let Ok(shown) = scontrol.output() else { return };
    let shown = String::from_utf8_lossy(&shown.stdout);
    let mut addresses = HashMap::new();
    for line in shown.lines() {
        let field = |key: &str| line.split(' ').find_map(|field| field.strip_prefix(key));
        if let (Some(name), Some(address)) = (field("NodeName="), field("NodeAddr=")) {
            addresses.insert(name, address);
        }
    }
    for host in hosts {
        if let Some(&address) = addresses.get(host.name.as_str()) {
            host.address = address.to_owned();
        }
    }
}
