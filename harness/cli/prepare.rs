//! From options to jobs: the pure stages, with every check made before anything runs.

use std::sync::Arc;

use super::options::Options;
use super::run::results_base;
use crate::execute::RustCase;
use crate::format::case::CaseResult;
use crate::format::run::PlanRecord;
use crate::host::{slurm, transport};
use crate::input::InputError;
use crate::model::stable_hash;
use crate::model::verdict::Outcome;
use crate::plan::hosts::{self, HostSpec};
use crate::plan::site::Site;
use crate::plan::{self, Inputs};
use crate::report::policy::Policy;
use crate::report::terminal::warn;
use crate::select::shard::Shard;
use crate::select::{self, Job, Request, Selection};
use crate::stored::{Earlier, last_failed, results};
use crate::suite::exclusions::Exclusion;
use crate::suite::fixtures::Fixtures;
use crate::suite::project::{Project, Sources};
use crate::suite::words::Words;
use crate::yaml::Scalar;

/// The selected cases.
pub struct Prepared {
    pub fixtures: Arc<Fixtures>,
    pub exclusions: Vec<Arc<Exclusion>>,
    pub request: Request,
    pub inputs: Inputs,
    pub rust_cases: Vec<RustCase>,
    pub site: Arc<Site>,
    pub selection: Selection,
    pub policy: Policy,
    pub baseline: Option<Arc<Earlier>>,
    pub repeat_from: Option<Arc<Earlier>>,
}

impl Prepared {
    pub fn new(options: &Options, rust_cases: &[RustCase]) -> Result<Self, InputError> {
        let (mut request, inputs) = (options.request()?, options.inputs(None));
        let only_id = if let ([id], true) = (&request.filters[..], request.exact) { Some(id.clone()) } else { None };
        // The marks that flags name may be declared in any suite.
        let names_marks = request.marks.is_some() || options.reports.files.must_run.is_some();
        let project = Project::load(&options.sources(rust_cases)?, only_id.as_deref().filter(|_| !names_marks))?;
        let cases = plan::expand(&project.tests, &project.fixtures, &options.inputs(only_id))?;
        if options.selection.last_failed {
            request.keep_only(&last_failed::read(results_base()), &cases, &project.fixtures)?;
            if request.only.is_none() {
                warn("--last-failed: none of these cases failed last time, so all are taken");
            }
        }
        let cases = select::select(cases, &request, &project.fixtures)?;
        let policy = options.reports.files.policy()?;
        if let Some(must_run) = policy.must_run.as_ref() {
            select::check_marks("--must-run", must_run, &project.fixtures)?;
            let is_demanded =
                |case: &plan::Case| request.passes_filters(&case.id) && policy.demands(&case.sorted_marks());
            if !request.names_ids() && !cases.iter().any(is_demanded) {
                return Err(InputError::at("--must-run", "it matches none of the selected cases"));
            }
        }
        let selection = select::narrow(cases, &request);
        let site = Arc::new(options.site()?);
        let earlier = |path: &Option<std::path::PathBuf>| {
            path.as_deref().map(|path| Earlier::read(path).map(Arc::new)).transpose()
        };
        Ok(Self {
            baseline: earlier(&options.baselines.baseline)?,
            repeat_from: earlier(&options.running.repeat_from)?,
            fixtures: Arc::new(project.fixtures),
            exclusions: project.exclusions,
            request,
            inputs,
            rust_cases: rust_cases.to_vec(),
            site,
            selection,
            policy,
        })
    }

    /// The cases with their exclusions and hosts. Every command is filled in once here, so that a
    /// fault in one stops the run before it starts.
    pub fn jobs(&self) -> Result<Vec<Job>, InputError> {
        let mut jobs = Vec::with_capacity(self.selection.cases.len());
        let mut pairs = (0..self.site.pairs.len()).cycle().peekable();
        for case in &self.selection.cases {
            let job = Job::new(case.clone(), &self.exclusions, pairs.peek().copied().unwrap_or(0))?;
            self.site.preview_case(case, job.pair)?;
            pairs.next_if(|_| job.excluded().is_none());
            jobs.push(job);
        }
        Ok(jobs)
    }

    pub fn plan_record(&self) -> PlanRecord {
        let Selection { cases, fingerprint, shard, .. } = &self.selection;
        // Each shard's hosts may have their own cores.
        let vars = self
            .inputs
            .vars
            .iter()
            .filter(|(name, _)| name != "pin_core")
            .map(|(name, it)| format!("{name}={}", it.text));
        let exclusions = self.exclusions.iter().map(|it| &it.entry).map(|entry| {
            let patterns = entry.patterns.iter().map(|pattern| pattern.0.as_str());
            patterns
                .chain(entry.ids.iter().chain(entry.providers.iter()).map(String::as_str))
                .collect::<Vec<_>>()
                .join(" ")
        });
        let parts: Vec<String> = [fingerprint.to_string()]
            .into_iter()
            .chain(self.inputs.provider.clone())
            .chain(vars)
            .chain(exclusions)
            .collect();
        PlanRecord {
            fingerprint: format!("{:016x}", stable_hash(parts.join("\n"))),
            shard_index: shard.index,
            shard_count: shard.count,
            ids: cases.iter().map(|case| case.id.clone()).collect(),
        }
    }

    /// Why nothing is selected, if so. A shard that the split leaves empty is no fault.
    pub fn emptiness(&self) -> Option<String> {
        let why = match &self.selection {
            Selection { matching: 1.., .. } => return None,
            _ if self.request.names_ids() => "no case has that id; see `fabrun list --all`".to_owned(),
            Selection { selected: 0, .. } if self.request.is_default() => {
                "no case has the default mark; pass --all, -m or -k".to_owned()
            }
            Selection { selected: 0, .. } => "no case matches; see `fabrun list --all`".to_owned(),
            Selection { selected, .. } => {
                format!("the name filter matches none of the {selected} selected cases; --all selects every case")
            }
        };
        Some(format!("the selection is empty: {why}"))
    }
}

impl Options {
    pub fn project(&self) -> Result<Project, InputError> {
        Project::load(&self.sources(&[])?, None)
    }

    /// Lets this machine's agent start while the files are read.
    pub fn start_local_agent_early(&self) {
        let flags = &self.hosts;
        if flags.hosts.is_none() && flags.server.is_none() && flags.client.is_none() && self.slurm_nodes().is_none() {
            transport::start_local_agent_early();
        }
    }

    fn sources(&self, rust_cases: &[RustCase]) -> Result<Sources, InputError> {
        let root = self.files.project.clone().unwrap_or_default();
        if self.files.project.is_some() && !root.is_dir() {
            return Err(InputError::at("--project", format!("{} is not a directory", root.display())));
        }
        Ok(Sources {
            root: Some(root).filter(|_| !self.files.embedded),
            default_exclusions: !self.files.no_default_exclusions,
            suites: self.files.suites.clone(),
            exclusion_files: self.files.exclusions.clone(),
            exclude_patterns: self.files.exclude.clone(),
            vars: self.vars().into_iter().map(|(name, _)| name).collect(),
            rust_cases: rust_cases.iter().map(|case| (case.id.clone(), case.marks.clone())).collect(),
        })
    }

    pub fn inputs(&self, only_id: Option<String>) -> Inputs {
        Inputs {
            provider: self.commands.provider.clone(),
            marks: self.selection.marks.clone(),
            vars: self.vars(),
            only_id,
        }
    }

    /// libfabric's runners have `-e` for exclusions and `-E` for variables, which people mix up.
    pub fn misplaced_assignments(&self) -> impl Iterator<Item = String> {
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let names = self
            .files
            .exclude
            .iter()
            .filter_map(move |pattern| pattern.split_once('=').filter(|(name, _)| is_name(name)));
        names.map(|(name, _)| {
            format!("--exclude {name}=…: this excludes tests and sets no variable; did you mean --env (-E)?")
        })
    }

    /// Flags such as `--oob` only set a var, which the conventions in `fixtures/` act on.
    fn vars(&self) -> Vec<(String, Scalar)> {
        let commands = &self.commands;
        let switches = [("oob", commands.oob), ("dmabuf", self.devices.dmabuf)]
            .into_iter()
            .filter(|(_, on)| *on)
            .map(|(name, _)| (name, "true"));
        let values = [("pin_core", &commands.pin_core), ("ubertest_config", &commands.ubertest_config)]
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.as_deref()?)));
        let set = commands.set.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        // Core 0 must not count as "no cores".
        let scalar = |name: &str, text: &str| Scalar { text: text.to_owned(), typed: name != "pin_core" };
        switches.chain(values).chain(set).map(|(name, value)| (name.to_owned(), scalar(name, value))).collect()
    }

    fn shard(&self) -> Result<Shard, InputError> {
        let selection = &self.selection;
        match (selection.shard.as_deref(), selection.shard_index, selection.shard_count) {
            (_, Some(index), Some(count)) => {
                Shard::new(index, count).map_err(|why| InputError::at("--shard-index", why))
            }
            (Some("auto"), None, None) => {
                Shard::detect(|name| std::env::var(name).ok()).map_err(|why| InputError::at("--shard auto", why))
            }
            (Some(shard), None, None) => Shard::parse(shard).map_err(|why| InputError::at("--shard", why)),
            (None, None, None) => Ok(Shard::default()),
            _ => Err(InputError::new("--shard-index and --shard-count go together")),
        }
    }

    pub fn request(&self) -> Result<Request, InputError> {
        let (selection, shard) = (&self.selection, self.shard()?);
        let timed = selection.shard_durations.as_deref().filter(|_| !selection.exact).map(results::read).transpose()?;
        let milliseconds = |case: CaseResult| {
            let seconds = case.duration_s.filter(|_| case.outcome() != Outcome::NotRun)?;
            Some((case.id, (seconds.min(1e7) * 1e3) as u64))
        };
        Ok(Request {
            durations: timed.map(|report| report.cases.into_iter().filter_map(milliseconds).collect()),
            only: None,
            keywords: selection.keyword.clone(),
            marks: selection.marks.clone(),
            all: selection.all,
            suites_given: !self.files.suites.is_empty(),
            provider: self.commands.provider.clone(),
            shard,
            filters: selection.filters.clone(),
            skip: selection.skip.clone(),
            exact: selection.exact,
        })
    }

    pub fn site(&self) -> Result<Site, InputError> {
        let commands = &self.commands;
        let words = |flag: &str, text: &Option<String>| {
            shell_words::split(text.as_deref().unwrap_or_default()).map_err(|error| InputError::at(flag, error))
        };
        let mut hosts = self.host_specs()?;
        // Disjoint pairs; an odd host out is paired with the first.
        let pairs = (0..hosts.len()).step_by(2).map(|server| (server, (server + 1) % hosts.len())).collect();
        for host in &mut hosts {
            host.binpath = host.binpath.take().or(commands.binpath.clone());
            if let (None, Some(prefix)) = (&host.command, &self.hosts.transport_command) {
                let filled = Words::split(prefix).and_then(|words| hosts::prefix(&words, host));
                host.command = Some(filled.map_err(|why| InputError::at("--transport-command", why))?);
            }
        }
        Ok(Site {
            hosts,
            pairs,
            env: commands.env.clone(),
            server_args: words("--server-args", &commands.server_args)?,
            client_args: words("--client-args", &commands.client_args)?,
            server_address: commands.server_address.clone(),
            client_address: commands.client_address.clone(),
            good_address: commands.good_address.clone(),
            wrapper: words("--wrapper", &commands.wrapper)?,
            assumed_devices: self.devices.assume_devices.clone(),
            shard_index: self.shard()?.index,
            runner_env: std::env::vars_os()
                .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
                .collect(),
        })
    }

    /// Inside a Slurm job its nodes are the hosts, unless others are named.
    pub fn slurm_nodes(&self) -> Option<String> {
        let flags = &self.hosts;
        slurm::job_nodes().filter(|_| flags.hosts.is_none() && flags.server.is_none() && flags.client.is_none())
    }

    fn host_specs(&self) -> Result<Vec<HostSpec>, InputError> {
        let flags = &self.hosts;
        let listed = match (&flags.hosts, self.slurm_nodes()) {
            (Some(given), _) => hosts::read(given)?,
            (None, Some(nodes)) => hosts::from_list(&nodes).map_err(|why| InputError::at("SLURM_JOB_NODELIST", why))?,
            (None, None) if flags.transport == Some(transport::TransportKind::Srun) && flags.server.is_none() => {
                return Err(InputError::at(
                    "--transport srun",
                    "this is not a Slurm job; run it under sbatch or salloc",
                ));
            }
            (None, None) => Vec::new(),
        };
        // Beside --hosts, --server and --client pick from the file.
        let named = |flag: &str, name: &String| match listed.iter().find(|host| host.name == *name) {
            Some(host) => Ok(host.clone()),
            None if name == LOCAL => Ok(HostSpec::local()),
            None => HostSpec::named(name).map_err(|why| InputError::at(flag, why)),
        };
        let mut hosts = match (flags.server.as_ref().or(flags.client.as_ref()), flags.client.as_ref()) {
            (Some(server), client) => vec![named("--server", server)?, named("--client", client.unwrap_or(server))?],
            _ if listed.is_empty() => vec![HostSpec::local()],
            _ => listed.clone(),
        };
        let mut seen = std::collections::HashSet::new();
        hosts.retain(|host| seen.insert((host.name.clone(), host.destination.is_some())));
        Ok(hosts)
    }
}

/// As `--server` or `--client`, this machine without a transport.
pub const LOCAL: &str = ".";
