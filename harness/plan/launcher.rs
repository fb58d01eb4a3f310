//! The commands of mpirun, torchrun and srun. None of them runs the test's program itself: each
//! starts `fabrun rank`, which gets its command from the agent, so nothing passes through a launcher's
//! quoting and no rank's exit or output is mixed with another's.

use clap::ValueEnum;

use super::Case;
use super::launch::Launch;
use super::site::Site;
use crate::input::{InputError, unknown};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Launcher {
    Builtin,
    Mpirun,
    Torchrun,
    Srun,
}

/// As variables, these do no harm to an `mpirun` that lacks them.
const MPI_VARIABLES: [(&str, &str); 5] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    // Inside a Slurm job mpirun starts its daemons as a step, which would wait for the agents' steps.
    ("SLURM_OVERLAP", "1"),
];

/// What only a run knows.
pub struct Meeting<'a> {
    /// The wrapper's command on a host.
    pub wrapper: &'a dyn Fn(usize) -> Vec<String>,
    /// A port on the first host for the launcher's own use.
    pub port: u16,
}

impl Launcher {
    const ALL: [Self; 4] = [Self::Builtin, Self::Mpirun, Self::Torchrun, Self::Srun];

    pub fn of(case: &Case) -> Result<Self, InputError> {
        let Some(name) = case.get(|spec| spec.launcher.as_ref()) else { return Ok(Self::Builtin) };
        let name = name.fill(&case.scope).map_err(|why| case.error_at("launcher", why))?;
        Self::from_str(&name, false)
            .map_err(|_| case.error_at("launcher", unknown("launcher", &name, Self::ALL.map(Self::name))))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Builtin => "builtin",
            Self::Mpirun => "mpirun",
            Self::Torchrun => "torchrun",
            Self::Srun => "srun",
        }
    }

    /// Where it puts a process's world rank. Launchers nest, so another's variables may be stale.
    pub fn rank_variables(self) -> &'static [&'static str] {
        match self {
            Self::Mpirun => &["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID"],
            Self::Builtin | Self::Torchrun => &["RANK"],
            Self::Srun => &["SLURM_PROCID"],
        }
    }

    /// The launcher's own processes, for these ranks.
    pub fn launches(
        self,
        site: &Site,
        case: &Case,
        ranks: &[Launch],
        meeting: &Meeting,
    ) -> Result<Vec<Launch>, InputError> {
        let nodes: Vec<(usize, usize)> =
            ranks.chunk_by(|a, b| a.seat.host == b.seat.host).map(|local| (local[0].seat.host, local.len())).collect();
        let extra = case.layers.iter().flat_map(|layer| &layer.launcher_args).map(|args| args.fill(&case.scope));
        let extra = extra.collect::<Result<Vec<_>, _>>().map_err(|why| case.error_at("launcher_args", why))?.concat();
        let node_name = |host: usize| site.hosts[host].destination.as_ref().map_or("localhost", |it| it.host.as_str());
        let launch = |host, parts: &[Vec<String>]| {
            Launch::helper(host, [&[vec![self.name().to_owned()]], parts].concat().concat(), site.host_env(host))
        };
        let (first, wrapper) = (nodes[0].0, meeting.wrapper);
        Ok(match self {
            Self::Builtin => Vec::new(),
            Self::Mpirun => {
                let context = |&(host, count): &(usize, usize)| {
                    // With one host, the ranks go where mpirun itself runs.
                    let place = (nodes.len() > 1).then(|| ["-host".to_owned(), format!("{}:{count}", node_name(host))]);
                    [place.into_iter().flatten().collect(), vec!["-np".to_owned(), count.to_string()], wrapper(host)]
                        .concat()
                };
                let mut mpirun =
                    launch(first, &[extra, nodes.iter().map(context).collect::<Vec<_>>().join(&":".to_owned())]);
                for (name, value) in MPI_VARIABLES {
                    mpirun.env.entry(name.to_owned()).or_insert(value.to_owned());
                }
                vec![mpirun]
            }
            Self::Torchrun => {
                let agent = |(node_rank, &(host, count)): (usize, &(usize, usize))| {
                    let flags = vec![
                        format!("--nnodes={}", nodes.len()),
                        format!("--node-rank={node_rank}"),
                        format!("--nproc-per-node={count}"),
                        format!("--master-addr={}", site.hosts[first].address),
                        format!("--master-port={}", meeting.port),
                        // Without it torchrun hangs where the host's own name does not resolve.
                        format!("--local-addr={}", site.hosts[host].address),
                        "--no-python".to_owned(),
                    ];
                    launch(host, &[flags, extra.clone(), wrapper(host)])
                };
                nodes.iter().enumerate().map(agent).collect()
            }
            Self::Srun => {
                if nodes.iter().any(|&(host, _)| wrapper(host) != wrapper(first)) {
                    return Err(
                        case.error_at("launcher", "srun needs the agent at one path on all hosts; pass --agent-dir")
                    );
                }
                let mut flags =
                    vec!["--overlap".to_owned(), "--overcommit".to_owned(), format!("--ntasks={}", ranks.len())];
                if site.is_local() {
                    flags.push("--nodes=1".to_owned());
                } else {
                    let places: Vec<&str> = ranks.iter().map(|rank| node_name(rank.seat.host)).collect();
                    flags.extend(["--distribution=arbitrary".to_owned(), format!("--nodelist={}", places.join(","))]);
                }
                vec![launch(first, &[flags, extra, wrapper(first)])]
            }
        })
    }
}
