//! What starts the ranks of a case.

use clap::ValueEnum;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Launcher {
    Builtin,
    Mpirun,
    Torchrun,
    Srun,
}

impl Launcher {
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
}
