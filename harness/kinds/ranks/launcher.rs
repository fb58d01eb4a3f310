//! The commands of mpirun, torchrun and srun. None of them runs the test's program itself: each
//! starts `fabrun rank`, which gets its command from the agent, so nothing passes through a launcher's
//! quoting and no rank's exit or output is mixed with another's.

use clap::ValueEnum;

use super::keys::RankKeys;
use crate::execute::requirements::LauncherNeed;
use crate::input::{InputError, unknown};
use crate::model::launcher::Launcher;
use crate::plan::case::{Case, Layered};
use crate::plan::launch::Launch;
use crate::plan::placement::Placement;
use crate::plan::site::Site;
use crate::suite::words::Words;

/// As variables, these do no harm to an `mpirun` that lacks them.
const MPI_VARIABLES: [(&str, &str); 5] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    // Inside a Slurm job mpirun starts its daemons as a step, which would wait for the agents' steps.
    ("SLURM_OVERLAP", "1"),
];

pub struct LauncherPlan {
    pub kind: Launcher,
    arguments: Vec<String>,
}

/// One host's part of a launch.
pub struct Node {
    pub host: usize,
    pub ranks: usize,
    /// The command that the launcher starts there for each rank.
    pub wrapper: Vec<String>,
}

/// The hosts of these ranks, in the order of the ranks.
pub fn nodes<'a>(ranks: impl Iterator<Item = &'a Placement>, wrapper: &[String]) -> Vec<Node> {
    let mut nodes: Vec<Node> = Vec::new();
    for rank in ranks {
        match nodes.last_mut() {
            Some(node) if node.host == rank.host => node.ranks += 1,
            _ => nodes.push(Node { host: rank.host, ranks: 1, wrapper: wrapper.to_vec() }),
        }
    }
    nodes
}

impl LauncherPlan {
    pub fn new(case: &Case, keys: &Layered<RankKeys>) -> Result<Self, InputError> {
        let mut kind = Launcher::Builtin;
        if let Some(name) = keys.last(|keys| keys.launcher.as_ref()) {
            let name = case.text("launcher", name)?;
            let known = Launcher::value_variants().iter().map(|launcher| launcher.name());
            kind = Launcher::from_str(&name, false)
                .map_err(|_| case.error_at("launcher", unknown("launcher", &name, known)))?;
        }
        let written: Vec<Words> = keys.all(|keys| keys.launcher_args.clone());
        let mut arguments = Vec::new();
        for words in written {
            arguments.extend(words.fill(&case.scope).map_err(|why| case.error_at("launcher_args", why))?);
        }
        Ok(Self { kind, arguments })
    }

    pub fn need(&self, ranks: &[Placement]) -> Option<LauncherNeed> {
        let mut hosts: Vec<usize> = nodes(ranks.iter(), &[]).iter().map(|node| node.host).collect();
        match self.kind {
            Launcher::Builtin => return None,
            Launcher::Mpirun | Launcher::Srun => hosts.truncate(1),
            Launcher::Torchrun => {}
        }
        Some(LauncherNeed { program: self.kind.name(), hosts })
    }

    /// Like `launches`, with stand-ins for what only a run knows.
    pub fn preview(&self, site: &Site, case: &Case, ranks: &[Launch]) -> Result<Vec<Launch>, InputError> {
        let wrapper = ["fabrun".to_owned(), "rank".to_owned()];
        self.launches(site, case, &nodes(ranks.iter().map(|rank| &rank.placement), &wrapper), 20001)
    }

    /// The launcher's own processes. `port` is one on the first host for its own use.
    pub fn launches(&self, site: &Site, case: &Case, nodes: &[Node], port: u16) -> Result<Vec<Launch>, InputError> {
        match self.kind {
            Launcher::Builtin => Ok(Vec::new()),
            Launcher::Mpirun => Ok(vec![self.mpirun(site, nodes)]),
            Launcher::Torchrun => Ok(self.torchrun(site, nodes, port)),
            Launcher::Srun if nodes.iter().any(|node| node.wrapper != nodes[0].wrapper) => {
                Err(case.error_at("launcher", "srun needs the agent at one path on all hosts; pass --agent-dir"))
            }
            Launcher::Srun => Ok(vec![self.srun(site, nodes)]),
        }
    }

    fn launch(&self, site: &Site, host: usize, flags: &[String], rest: &[String]) -> Launch {
        let argv = [&[self.kind.name().to_owned()], flags, &self.arguments, rest].concat();
        Launch::helper(host, argv, site.host_env(host))
    }

    fn mpirun(&self, site: &Site, nodes: &[Node]) -> Launch {
        let mut contexts = Vec::new();
        for node in nodes {
            let mut words = Vec::new();
            // With one host, the ranks go where mpirun itself runs.
            if nodes.len() > 1 {
                words.extend(["-host".to_owned(), format!("{}:{}", node_name(site, node), node.ranks)]);
            }
            words.extend(["-np".to_owned(), node.ranks.to_string()]);
            words.extend_from_slice(&node.wrapper);
            contexts.push(words);
        }
        let mut mpirun = self.launch(site, nodes[0].host, &[], &contexts.join(&":".to_owned()));
        for (name, value) in MPI_VARIABLES {
            mpirun.env.entry(name.to_owned()).or_insert(value.to_owned());
        }
        mpirun
    }

    fn torchrun(&self, site: &Site, nodes: &[Node], port: u16) -> Vec<Launch> {
        let on_node = |(node_rank, node): (usize, &Node)| {
            let flags = [
                format!("--nnodes={}", nodes.len()),
                format!("--node-rank={node_rank}"),
                format!("--nproc-per-node={}", node.ranks),
                format!("--master-addr={}", site.hosts[nodes[0].host].address),
                format!("--master-port={port}"),
                // Without it torchrun hangs where the host's own name does not resolve.
                format!("--local-addr={}", site.hosts[node.host].address),
                "--no-python".to_owned(),
            ];
            self.launch(site, node.host, &flags, &node.wrapper)
        };
        nodes.iter().enumerate().map(on_node).collect()
    }

    fn srun(&self, site: &Site, nodes: &[Node]) -> Launch {
        let places: Vec<&str> = nodes.iter().flat_map(|node| vec![node_name(site, node); node.ranks]).collect();
        let mut flags = vec!["--overlap".to_owned(), "--overcommit".to_owned(), format!("--ntasks={}", places.len())];
        if site.is_local() {
            flags.push("--nodes=1".to_owned());
        } else {
            flags.extend(["--distribution=arbitrary".to_owned(), format!("--nodelist={}", places.join(","))]);
        }
        self.launch(site, nodes[0].host, &flags, &nodes[0].wrapper)
    }
}

fn node_name<'a>(site: &'a Site, node: &Node) -> &'a str {
    site.hosts[node.host].destination.as_ref().map_or("localhost", |destination| &destination.host)
}
