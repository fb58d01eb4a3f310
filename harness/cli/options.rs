//! The options that every way of running shares.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};

use crate::host::transport;
use crate::input::BadValue;
use crate::model::Memory;
use crate::model::bool_expr::BoolExpr;
use crate::model::verdict::Outcome;
use crate::yaml::{Percent, parse_duration};

#[derive(Debug, Clone, Args)]
pub struct Options {
    #[command(flatten)]
    pub selection: SelectionOptions,
    #[command(flatten)]
    pub files: FileOptions,
    #[command(flatten)]
    pub hosts: HostOptions,
    #[command(flatten)]
    pub commands: CommandOptions,
    #[command(flatten)]
    pub devices: DeviceOptions,
    #[command(flatten)]
    pub running: RunOptions,
    #[command(flatten)]
    pub baselines: BaselineOptions,
    #[command(flatten)]
    pub reports: ReportOptions,
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Selection")]
pub struct SelectionOptions {
    /// Keep the cases whose id contains one of these
    #[arg(value_name = "FILTER")]
    pub filters: Vec<String>,
    /// Each FILTER is a whole id, which runs whatever its marks and shard
    #[arg(long)]
    pub exact: bool,
    /// Leave out the cases whose id contains this
    #[arg(long, value_name = "FILTER")]
    pub skip: Vec<String>,
    /// An expression over parts of ids and marks: "pingpong and not udp"
    #[arg(short = 'k', long, value_name = "EXPR")]
    pub keyword: Option<BoolExpr>,
    /// An expression over marks: "unit or short"
    #[arg(short = 'm', long, value_name = "EXPR")]
    pub marks: Option<BoolExpr>,
    /// Every case, those with opt-in marks too
    #[arg(long)]
    pub all: bool,
    /// Run part K of N, counted from 1; `auto` reads it from GitLab, Buildkite, CircleCI, Slurm or Bazel
    #[arg(long, value_name = "K/N")]
    pub shard: Option<String>,
    /// Run this shard, counted from 0
    #[arg(long, value_name = "I", conflicts_with = "shard")]
    pub shard_index: Option<usize>,
    /// The number of shards, for --shard-index
    #[arg(long, value_name = "N", conflicts_with = "shard")]
    pub shard_count: Option<usize>,
    /// Balance the shards by the durations in this earlier report
    #[arg(long, value_name = "FILE")]
    pub shard_durations: Option<PathBuf>,
    /// Only the cases that failed when they last ran here, if any did
    #[arg(long, visible_alias = "lf")]
    pub last_failed: bool,
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Files")]
pub struct FileOptions {
    /// The directory with suites/, fixtures/ and exclusions.yaml [default: the current one]
    #[arg(long, value_name = "DIR")]
    pub project: Option<PathBuf>,
    /// Use the embedded files alone, whatever the current directory holds
    #[arg(long)]
    pub embedded: bool,
    /// Leave out the embedded exclusions and the project's
    #[arg(long)]
    pub no_default_exclusions: bool,
    /// A suite or a directory of suites, in place of the project's
    #[arg(long, value_name = "PATH")]
    pub suites: Vec<PathBuf>,
    /// More exclusions: YAML, or a libfabric .exclude file
    #[arg(long, value_name = "FILE")]
    pub exclusions: Vec<PathBuf>,
    /// Skip the cases whose base command matches
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    pub exclude: Vec<String>,
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Hosts")]
pub struct HostOptions {
    /// Where servers and lone processes run: [USER@]HOST[:PORT] [default: this machine, without SSH]
    #[arg(long, value_name = "HOST")]
    pub server: Option<String>,
    /// Where clients run [default: the server's host]
    #[arg(long, value_name = "HOST")]
    pub client: Option<String>,
    /// A list such as a,b or node[01-16], or a hosts file [default: inside a Slurm job, its nodes]
    #[arg(long, value_name = "LIST|FILE")]
    pub hosts: Option<String>,
    /// How hosts are reached [default: ssh2, or openssh where the SSH configuration needs it]
    #[arg(long)]
    pub transport: Option<transport::TransportKind>,
    /// A command prefix that reaches {{host}}, such as "kubectl exec -i {{host}} --"
    #[arg(long, value_name = "PREFIX")]
    pub transport_command: Option<String>,
    /// The SSH configuration [default: ~/.ssh/config]
    #[arg(long, value_name = "FILE")]
    pub ssh_config: Option<PathBuf>,
    /// Accept and record the keys of unknown hosts. A changed key is always refused
    #[arg(long)]
    pub accept_new_host_keys: bool,
    /// Where on the hosts the agent is kept [default: ~/.cache, else /tmp]
    #[arg(long, value_name = "DIR")]
    pub agent_dir: Option<String>,
    /// The limit for one attempt to connect, unless the SSH configuration sets one
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = positive_duration)]
    pub connect_timeout: Duration,
    /// How often a run on remote hosts logs its retry statistics
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = positive_duration)]
    pub stats_interval: Duration,
    /// After this much silence, the runner and an agent give each other up
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = positive_duration)]
    pub heartbeat_timeout: Duration,
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Commands")]
pub struct CommandOptions {
    /// The libfabric provider, such as tcp or "verbs;ofi_rxm"
    #[arg(long)]
    pub provider: Option<String>,
    /// The directory of the test programs
    #[arg(long, value_name = "DIR")]
    pub binpath: Option<String>,
    /// A variable for every process
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    pub env: Vec<(String, String)>,
    /// A value for one of the suites' vars
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    pub set: Vec<(String, String)>,
    /// More arguments for servers
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true)]
    pub server_args: Option<String>,
    /// More arguments for clients
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true)]
    pub client_args: Option<String>,
    /// The server's address on the fabric
    #[arg(long, value_name = "ADDRESS")]
    pub server_address: Option<String>,
    /// The client's address on the fabric
    #[arg(long, value_name = "ADDRESS")]
    pub client_address: Option<String>,
    /// An address that the server's host can resolve [default: the server's]
    #[arg(long, value_name = "ADDRESS")]
    pub good_address: Option<String>,
    /// Exchange addresses out of band
    #[arg(long)]
    pub oob: bool,
    /// The cores that standard tests are pinned to, such as 0,2-4
    #[arg(long, value_name = "CORES")]
    pub pin_core: Option<String>,
    /// The configuration file of fi_ubertest, on the client's host
    #[arg(long, value_name = "FILE")]
    pub ubertest_config: Option<String>,
    /// A command that every test program runs under, such as "valgrind -q"
    #[arg(long, value_name = "COMMAND")]
    pub wrapper: Option<String>,
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Devices")]
pub struct DeviceOptions {
    /// Which device a worker uses
    #[arg(long, default_value = "shard")]
    pub pin: Pin,
    /// How many cases may use one device at once
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub device_share: u16,
    /// How long to wait for a Neuron device that has other processes
    #[arg(long, value_name = "DURATION", default_value = "100s", value_parser = parse_duration)]
    pub device_wait: Duration,
    /// Register device memory through dmabuf
    #[arg(long)]
    pub dmabuf: bool,
    /// The devices that a plan takes each host to have, such as cuda=2 [default: one of each kind]
    #[arg(long, value_name = "KIND=N", value_delimiter = ',', value_parser = device_count)]
    pub assume_devices: Vec<(Memory, usize)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Pin {
    /// Device (shard + worker) mod devices, waiting for it if need be
    Shard,
    /// That device or the next free one
    Free,
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Running")]
pub struct RunOptions {
    /// How many cases run at once [default: as many as there are cores for]
    #[arg(short = 'j', long, visible_alias = "test-threads", value_name = "N")]
    pub jobs: Option<std::num::NonZeroUsize>,
    /// The time limit of a case that sets none; 0 for no limit
    #[arg(long, value_name = "DURATION", default_value = "360s", value_parser = parse_duration)]
    pub timeout: Duration,
    /// Multiply every time limit by this
    #[arg(long, value_name = "FACTOR", default_value = "1", value_parser = scale)]
    pub timeout_scale: f64,
    /// The time between TERM and KILL
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_duration)]
    pub grace: Duration,
    /// How long a case may wait for its ports, devices and hosts
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
    pub lease_timeout: Duration,
    /// ENODATA, ENOSYS and inconclusive results fail
    #[arg(long)]
    pub strict: bool,
    /// A case skips only when all of its processes give the same skip code
    #[arg(long)]
    pub unanimous_skip: bool,
    /// How often a failed case is tried again
    #[arg(long, value_name = "N", default_value = "0")]
    pub retries: u32,
    /// Start no more cases after the first failure
    #[arg(short = 'x', long)]
    pub exitfirst: bool,
    /// Start no more cases after N failures; 0 for no limit
    #[arg(long, value_name = "N", default_value = "0")]
    pub maxfail: usize,
    /// Run each case N times, or until it does not pass
    #[arg(long, value_name = "N")]
    pub repeat: Option<std::num::NonZeroUsize>,
    /// Run the cases over and over until one fails, at most --repeat times
    #[arg(long)]
    pub until_failure: bool,
    /// Begin with the cases that failed when they last ran here
    #[arg(long, visible_alias = "ff")]
    pub failed_first: bool,
    /// Run the cases in a random order
    #[arg(long)]
    pub shuffle: bool,
    /// The seed of that order [default: a random one, which is printed]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Start benchmarks at their stability repeat, from an earlier run's output or a summary.csv
    #[arg(long, value_name = "PATH")]
    pub repeat_from: Option<PathBuf>,
    /// Show the tests' output as it comes
    #[arg(long, alias = "no-capture")]
    pub nocapture: bool,
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Benchmarks")]
pub struct BaselineOptions {
    /// Hold benchmarks to this baseline or earlier report
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// Save the figures of the benchmarks that pass, beside any others in the file
    #[arg(long, value_name = "FILE")]
    pub save_baseline: Option<PathBuf>,
    /// How much slower than its baseline a group may be [default: the test's own, or 5%]
    #[arg(long, value_name = "PERCENT", value_parser = |text: &str| Percent::try_from(text.to_owned()))]
    pub tolerance: Option<Percent>,
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Reports")]
pub struct ReportOptions {
    #[command(flatten)]
    pub files: OutputOptions,
    /// Show the N slowest cases; 0 for all
    #[arg(long, value_name = "N")]
    pub durations: Option<usize>,
    /// Which cases' commands and output are shown, beside the failed ones
    #[arg(long, value_name = "CASES", default_value = "failed")]
    pub show: Shown,
    /// Where logs and results go [default: a new directory in target/fabrun or fabrun-results]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// When to use colour
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    pub color: Colour,
}

/// What `run`, `merge` and `report` write, and what they hold the results to.
#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Reports", about = None, long_about = None)]
pub struct OutputOptions {
    /// Write a JSON report
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Write a JUnit report
    #[arg(long, value_name = "FILE")]
    pub junit_xml: Option<PathBuf>,
    /// Keep the tests' output out of the JUnit report
    #[arg(long)]
    pub junit_without_output: bool,
    /// Write a self-contained HTML report
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Write a Markdown summary, such as to "$GITHUB_STEP_SUMMARY"
    #[arg(long, value_name = "FILE")]
    pub markdown: Option<PathBuf>,
    /// A case with these marks that is skipped or inconclusive fails the run
    #[arg(long, value_name = "MARK_EXPR")]
    pub must_run: Option<BoolExpr>,
    /// List what has changed since this earlier report
    #[arg(long, value_name = "FILE")]
    pub compare: Option<PathBuf>,
    /// A case that passed in that report and is now skipped fails the run
    #[arg(long)]
    pub fail_on_new_skips: bool,
}

impl ReportOptions {
    /// Gives each file a name of its own, for one of several runs: `r.json` becomes `r.tcp.json`.
    pub fn tag_files(&mut self, tag: &str) {
        let files = &mut self.files;
        for path in [&mut files.json, &mut files.junit_xml, &mut files.html, &mut files.markdown].into_iter().flatten()
        {
            path.set_extension(format!("{tag}.{}", path.extension().unwrap_or_default().display()));
        }
        self.out.iter_mut().for_each(|out| out.push(tag));
    }
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum Shown {
    Failed,
    Skipped,
    All,
}

impl Shown {
    pub fn outcomes(self) -> fn(Outcome) -> bool {
        match self {
            Self::Failed => |_| false,
            Self::Skipped => |outcome| !outcome.is_ok(),
            Self::All => |_| true,
        }
    }
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum Colour {
    Auto,
    Always,
    Never,
}

impl Colour {
    pub fn forced(self) -> Option<bool> {
        match self {
            Self::Auto => None,
            Self::Always => Some(true),
            Self::Never => Some(false),
        }
    }
}

pub fn assignment(text: &str) -> Result<(String, String), BadValue> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => Err(BadValue::new(text, "NAME=VALUE")),
    }
}

fn positive_duration(text: &str) -> Result<Duration, BadValue> {
    let duration = parse_duration(text)?;
    if duration.is_zero() { Err(BadValue::new(text, "over zero")) } else { Ok(duration) }
}

fn scale(text: &str) -> Result<f64, BadValue> {
    match text.parse() {
        Ok(factor) if (0.001..=1000.0).contains(&factor) => Ok(factor),
        _ => Err(BadValue::new(text, "a number from 0.001 to 1000")),
    }
}

fn device_count(text: &str) -> Result<(Memory, usize), BadValue> {
    let (kind, count) = assignment(text)?;
    let kind = Memory::from_str(&kind, true).map_err(|_| BadValue::new(&kind, "cuda, neuron or rocr"))?;
    let count: u8 = count.parse().map_err(|_| BadValue::new(&count, "a number from 0 to 255"))?;
    Ok((kind, count.into()))
}
