//! The keys of a test. The doc comments here are the descriptions in the JSON Schema.
//!
//! A test, a file's `defaults`, a rule, a named parameter's value and a convention's rule all use
//! these keys. A case is a stack of such layers: lists add up, and of single values the last wins.

use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::measure::{NamedParser, SamplePattern, Score, Stability, Threshold};
use super::ranks::{Expect, Fault, Spread, Sums};
use super::template::{Expr, Template};
use super::words::Words;
use crate::analysis::gates::Limit;
use crate::model::metric::SectionKind;
use crate::model::{Memory, Role};
use crate::yaml::{At, Either, Keyed, List, Pattern, Percent, Scalar, Seconds};

pub type Layer = Arc<Keyed<Spec>>;

/// Keys that say which cases exist, and so cannot depend on a case.
pub const TEST_ONLY_KEYS: &[&str] =
    &["name", "kind", "convention", "when", "params", "with", "vars", "rules", "fixtures", "variants", "shape"];
/// Keys that may differ per role.
pub const ROLE_KEYS: &[&str] =
    &["command", "args", "env", "cwd", "memory", "allow_failure", "expect_output", "forbid_output", "requires"];

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Test")]
pub struct Spec {
    /// The test's name, unique in its file.
    pub name: Option<String>,
    /// What the test is for.
    pub description: Option<String>,
    pub kind: Option<Kind>,
    /// How provider, addresses, ports and devices are passed to the program.
    pub convention: Option<String>,
    /// Combinations for which this is false are dropped.
    pub when: List<Expr>,
    /// The axes of the matrix. Names joined by commas take values that go together.
    pub params: IndexMap<At<String>, Axis>,
    /// Parameters with one value, which stay out of the id.
    pub with: IndexMap<At<String>, Scalar>,
    /// Values that `--set` can replace.
    pub vars: IndexMap<String, Scalar>,
    /// Further keys for the cases in which `if` holds.
    pub rules: List<Layer>,
    /// The set-up and tear-down fixtures that it uses.
    pub fixtures: List<String>,
    /// In a rule: when it applies.
    #[serde(rename = "if")]
    pub condition: Option<Expr>,

    /// The program and its arguments, for every role.
    pub command: Option<Words>,
    /// Arguments appended to the command.
    pub args: Option<Words>,
    pub env: IndexMap<String, Template>,
    /// The working directory.
    pub cwd: Option<Template>,
    /// The server's command, or keys for the server alone.
    pub server: Option<Either<Words, Layer>>,
    /// The client's command, or keys for clients alone.
    pub client: Option<Either<Words, Layer>>,
    /// Where the buffers are. A process with device memory is given a device.
    pub memory: Option<Memory>,
    /// The exit status is not judged. A timeout still fails.
    pub allow_failure: Option<bool>,
    /// Regexes that must each match a line of output.
    pub expect_output: List<Pattern>,
    /// Regexes that no line of output may match.
    pub forbid_output: List<Pattern>,
    /// What the hosts must have; otherwise the case is skipped. A plain word names a program.
    pub requires: List<Either<Template, Requirement>>,

    /// Expressions over host facts that must hold after a pass, such as `delta.client.sent_bytes > 0`.
    pub assert: List<Expr>,

    pub marks: List<At<String>>,
    /// The time limit. It replaces `--timeout`.
    pub timeout: Option<Seconds>,
    /// Raises a shorter time limit to this one.
    pub timeout_at_least: Option<Seconds>,
    /// How long the case may go without any output.
    pub idle_timeout: Option<Seconds>,
    /// When the server is ready: `socket` (the default), a regex for its output, or a mapping. For
    /// ranks, a regex.
    pub ready: Option<Either<Pattern, Ready>>,
    /// Passes on ENODATA alone.
    pub negative: Option<bool>,
    /// It replaces `--strict`, for a test whose skips are expected on healthy hosts.
    pub strict: Option<bool>,
    /// Exit codes that skip, beside ENODATA and ENOSYS.
    pub skip_codes: List<u8>,
    /// Exit codes that only mean "my partner left", and so are no failure once the partner has skipped.
    pub abandoned_codes: List<u8>,
    /// How often a failure is tried again. It replaces `--retries`.
    pub retries: Option<u32>,
    /// Has its hosts to itself.
    pub exclusive: Option<bool>,
    /// Runs after all other cases.
    pub last: Option<bool>,
    /// Each process keeps a core busy, so without `-j` only as many run at once as fit.
    pub busy: Option<bool>,
    /// Fixed ports that the server uses.
    pub ports: List<u16>,
    /// In a `multinode` test, the number of clients (default 2).
    pub clients: Option<Template>,
    /// In a `multinode` test, whose hosts the clients take in turn: `client` or `server`.
    pub clients_on: List<Role>,
    /// In a `multinode` test, how the clients start.
    pub start: Option<Start>,
    /// The server does not end by itself, and is stopped after the last client.
    pub stop_server: Option<bool>,
    /// How to get the program, shown when it is missing.
    pub remedy: Option<String>,
    /// Variables that are passed on from the runner's environment. `*` matches any text.
    pub pass_env: List<String>,

    /// How many ranks: a number, or a mapping.
    pub ranks: Option<Either<Template, Spread>>,
    /// What each rank needs, such as `cpu: 0.5` or `cuda: 2`.
    pub resources: IndexMap<String, Template>,
    /// `builtin` (the default), `mpirun`, `torchrun` or `srun`.
    pub launcher: Option<Template>,
    /// More arguments for the launcher.
    pub launcher_args: Option<Words>,
    /// How long the ranks may take to start and to print `ready` (default 60 s).
    pub start_timeout: Option<Seconds>,
    /// How long one rank may go without any output.
    pub health_timeout: Option<Seconds>,
    /// Consecutive ranks form groups of this size, which fail and are replaced together.
    pub replica_group_size: Option<Template>,
    /// How many replacements of failed replica groups there may be in all.
    pub max_restarts: Option<u32>,
    /// The expected total of each counter, or a mapping of its sums.
    pub counters: IndexMap<String, Either<Template, Sums>>,
    /// Faults to inject.
    pub faults: List<Fault>,
    pub expect: Option<Expect>,

    /// What each section's samples measure. The default is `cpu`.
    pub sections: IndexMap<String, SectionKind>,
    /// Takes samples from ordinary output too.
    pub sample_pattern: Option<SamplePattern>,
    /// How many of each rank's first samples of a section are left out.
    pub warmup_samples: Option<usize>,
    /// The fewest samples of a section on each rank that are judged (default 10).
    pub min_samples: Option<usize>,
    /// How often the scores are reported (default 10 s).
    pub report_interval: Option<Seconds>,
    /// The ranks are stopped after this long, and that is no failure.
    pub max_time: Option<Seconds>,
    /// Which scores are computed (default both).
    pub scores: List<Score>,
    /// How many of the best and of the worst ranks a report prints (default 5).
    pub print_ranks: Option<usize>,
    /// Against the typical rank (default 0.92), or in a sweep against a good pair (default 0.7).
    pub threshold: Option<Threshold>,
    /// Against a rank's own history (default 0.75).
    pub individual_threshold: Option<Threshold>,
    /// The slowest acceptable median of each section.
    pub floor: IndexMap<String, Seconds>,
    /// Stops the ranks as soon as one is flagged.
    pub stop_if_detected: Option<bool>,
    /// The case passes when exactly these ranks are flagged.
    pub expect_flagged: List<usize>,
    /// Regexes that the straggler reports must match.
    pub expect_report: List<Pattern>,

    /// What a benchmark or sweep launches, where the other keys do not show it.
    pub shape: Option<Shape>,
    /// In a sweep: `pairs` (the default) or `hosts`.
    pub over: Option<Template>,
    /// `auto` (the default), `nccl`, `fabtests`, `probe`, or a regex with named groups.
    pub parser: Option<NamedParser>,
    /// A file on the first host that is parsed in place of the output.
    pub output_file: Option<Template>,
    /// Axes like those of `params`, whose combinations are measured within one case.
    pub variants: IndexMap<At<String>, Axis>,
    /// How often each variant is launched (default 1, or 10 for `overhead`).
    pub launches: Option<Template>,
    /// Launches of each variant that are not counted (default 0, or 1 for `overhead`).
    pub warmup_launches: Option<u16>,
    /// The repeat of noisy variants: `false`, or its thresholds.
    pub stability: Option<Either<bool, Stability>>,
    /// Measures what the second of two variants costs beyond the first.
    pub overhead: Option<bool>,
    /// The most that it may cost. It implies `overhead`.
    pub max_overhead: Option<Percent>,
    pub limits: List<Limit>,
    /// How much slower than its baseline a group may be (default 5%).
    pub tolerance: Option<Percent>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// One process.
    Unit,
    /// A server, then a client.
    ClientServer,
    /// A server, then several clients.
    Multinode,
    /// Copies of one program across the hosts.
    Ranks,
    /// Ranks whose timings are compared.
    Straggler,
    /// A benchmark on each host or each pair of hosts, to find the slow one.
    Sweep,
    /// A study of a program's timings.
    Benchmark,
    /// A function of a `Harness`. No suite can name this kind.
    #[serde(skip)]
    Rust,
}

/// Which processes a test launches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    Unit,
    ClientServer,
    Multinode,
    Ranks,
}

impl Kind {
    /// Its shape, if it has only one.
    pub fn shape(self) -> Option<Shape> {
        match self {
            Self::Unit => Some(Shape::Unit),
            Self::ClientServer => Some(Shape::ClientServer),
            Self::Multinode => Some(Shape::Multinode),
            Self::Ranks | Self::Straggler => Some(Shape::Ranks),
            Self::Sweep | Self::Benchmark | Self::Rust => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    Together,
    /// Each client starts when the one before has passed.
    Sequential,
}

/// Rows of values, or the name of a list of them.
pub type Axis = Either<Rows, NamedList>;
pub type Rows = List<At<List<Scalar>>>;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedList {
    /// The name of a list under `lists`.
    pub list: Template,
}

/// The server is ready as soon as one of these holds.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Ready {
    /// It holds a listening or bound socket.
    pub socket: bool,
    /// It has printed this regex.
    pub output: Option<Pattern>,
    /// This much time has passed.
    pub after: Option<Seconds>,
}

impl Ready {
    pub fn of(written: Option<&Either<Pattern, Self>>) -> Self {
        match written {
            Some(Either::Long(ready)) => ready.clone(),
            Some(Either::Short(word)) if word.0.as_str() != "socket" => {
                Self { output: Some(word.clone()), ..Self::default() }
            }
            _ => Self { socket: true, ..Self::default() },
        }
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Requirement {
    /// A program that must be installed.
    pub program: Option<Template>,
    /// A libfabric provider that must be available.
    pub provider: Option<Template>,
    /// A command that must exit 0.
    pub check: Option<Words>,
    /// An expression over host facts that must hold, such as `server.nics >= 2`.
    pub expr: Option<Expr>,
    /// The check must fail instead.
    pub fails: bool,
    /// The check counts as met where its program is not installed.
    pub if_installed: bool,
    /// What the skip says.
    pub reason: Option<Template>,
}

impl Spec {
    /// What this layer says for one role alone.
    pub fn side(&self, role: Role) -> Option<&Either<Words, Layer>> {
        match role {
            Role::Server => self.server.as_ref(),
            Role::Client => self.client.as_ref(),
            Role::Host | Role::Rank => None,
        }
    }

    /// This layer, and its keys for one role.
    pub fn for_role(&self, role: Role) -> impl Iterator<Item = &Self> {
        let own = if let Some(Either::Long(layer)) = self.side(role) { Some(&layer.value) } else { None };
        std::iter::once(self).chain(own)
    }

    pub fn command_for(&self, role: Role) -> Option<&Words> {
        match self.side(role) {
            Some(Either::Short(command)) => Some(command),
            _ => self.for_role(role).filter_map(|spec| spec.command.as_ref()).last(),
        }
    }
}
