//! The Slurm job that the runner is in.

use std::process::{Command, Stdio};

use crate::plan::hosts::HostSpec;

/// The job's nodes, in Slurm's notation.
pub fn job_nodes() -> Option<String> {
    std::env::var_os("SLURM_JOB_ID").and(std::env::var("SLURM_JOB_NODELIST").ok()).filter(|list| !list.is_empty())
}

/// A node's name need not resolve, so each host gets the address that Slurm has for it, if any.
pub fn look_up_addresses(hosts: &mut [HostSpec]) {
    let mut scontrol = Command::new("scontrol");
    let shown = scontrol.args(["--oneliner", "show", "node"]).args(job_nodes()).stdin(Stdio::null()).output();
    for line in String::from_utf8_lossy(&shown.map(|shown| shown.stdout).unwrap_or_default()).lines() {
        let field = |key: &str| line.split(' ').find_map(|field| field.strip_prefix(key));
        let host = hosts.iter_mut().find(|host| Some(host.name.as_str()) == field("NodeName="));
        if let Some((host, address)) = host.zip(field("NodeAddr=")) {
            host.address = address.to_owned();
        }
    }
}
