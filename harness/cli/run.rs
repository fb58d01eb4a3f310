//! A run from start to finish. Every front end comes through here.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use super::options::{Options, Pin};
use super::prepare::Prepared;
use super::status;
use crate::event::Event;
use crate::execute::{self, Run, Settings};
use crate::format::run::RunHeader;
use crate::format::run::{FORMAT_VERSION, RunReport};
use crate::host::transport::{self, Transport, TransportSettings};
use crate::host::{self, fleet::Fleet};
use crate::input::InputError;
use crate::model::verdict::Outcome;
use crate::report::Reporter;
use crate::report::files::{Format, Journal, ReportFiles};
use crate::report::policy::Policy;
use crate::report::terminal::{slowest, warn};
use crate::schedule::{self, Mailbox, Pace};
use crate::select::Job;
use crate::{interrupt, stored, sys};

/// A run that is ready to start.
pub struct Runner {
    pub run: &'static Run,
    pub jobs: Vec<Job>,
    mailbox: Mailbox,
    report: RunReport,
    files: ReportFiles,
    journal: Journal,
    options: Options,
    policy: Policy,
}

/// Whether nextest started this process, to list the cases or to run one.
pub fn under_nextest() -> bool {
    std::env::var_os("NEXTEST").is_some() && std::env::args().any(|word| word == "--exact" || word == "--list")
}

impl Options {
    /// `single` is set when nextest runs one case in this process.
    pub fn context(&self, prepared: &Prepared, mailbox: &Mailbox, single: bool) -> Result<Run, InputError> {
        Ok(self.context_with(prepared, self.transport(None)?, mailbox.notifier(), single))
    }

    pub fn context_with(
        &self,
        prepared: &Prepared,
        transport: Transport,
        notify: Arc<dyn Fn(Event) + Send + Sync>,
        single: bool,
    ) -> Run {
        let running = &self.running;
        let slot =
            std::env::var("NEXTEST_TEST_GLOBAL_SLOT").ok().and_then(|slot| slot.parse::<u16>().ok()).map(usize::from);
        let names_cases = !prepared.request.filters.is_empty() && !single;
        let mut site = prepared.site.clone();
        if self.slurm_nodes().is_some() {
            host::slurm::look_up_addresses(&mut Arc::make_mut(&mut site).hosts);
        }
        Run {
            site,
            fixtures: prepared.fixtures.clone(),
            hosts: Fleet::new(&prepared.site, transport, Arc::new(drop)),
            notify,
            exclusions: prepared.exclusions.clone(),
            inputs: prepared.inputs.clone(),
            vars: prepared.inputs.scope(&prepared.fixtures, &Default::default()),
            rust_cases: prepared.rust_cases.iter().map(|case| (case.id.clone(), case.body.clone())).collect(),
            setups: Default::default(),
            errors: Default::default(),
            settings: Settings {
                timeout: running.timeout,
                timeout_scale: running.timeout_scale,
                stats_interval: self.hosts.stats_interval,
                grace: running.grace,
                lease_timeout: running.lease_timeout,
                strict: running.strict,
                unanimous_skip: running.unanimous_skip,
                retries: running.retries,
                first_device: prepared.request.shard.index + slot.unwrap_or(0),
                pin_free: self.devices.pin == Pin::Free,
                device_share: self.devices.device_share.into(),
                device_wait: self.devices.device_wait,
                workers: running.jobs.map(usize::from),
                user_selected: !prepared.request.is_default() || names_cases,
                nocapture: running.nocapture && !single,
                baseline: prepared.baseline.clone(),
                repeat_from: prepared.repeat_from.clone(),
                tolerance_percent: self.baselines.tolerance.map(|it| it.0),
                out: self.out_directory(single),
            },
        }
    }

    pub fn transport(&self, installed_agent: Option<PathBuf>) -> Result<Transport, InputError> {
        let flags = &self.hosts;
        if let Some(path) = &flags.ssh_config {
            crate::input::read_text(path)?;
        }
        Transport::new(TransportSettings {
            kind: flags.transport.or(self.slurm_nodes().map(|_| transport::TransportKind::Srun)),
            ssh_config: flags.ssh_config.clone(),
            accept_new_keys: flags.accept_new_host_keys,
            agent_dir: flags.agent_dir.clone(),
            connect_timeout: flags.connect_timeout,
            heartbeat_timeout: flags.heartbeat_timeout,
            installed_agent,
        })
        .map_err(InputError::new)
    }

    fn out_directory(&self, single: bool) -> PathBuf {
        let out = self.reports.out.clone().unwrap_or_else(|| {
            let own = || format!("{}-{}", chrono::Utc::now().format("%Y%m%d-%H%M%S%.3f"), std::process::id());
            results_base().join(std::env::var("NEXTEST_RUN_ID").ok().filter(|_| single).unwrap_or_else(own))
        });
        std::path::absolute(&out).unwrap_or(out)
    }
}

/// Where runs in this directory keep their results.
pub fn results_base() -> &'static Path {
    Path::new(if Path::new("Cargo.toml").is_file() { "target/fabrun" } else { "fabrun-results" })
}

impl Runner {
    pub fn new(options: &Options, prepared: &Prepared, mut jobs: Vec<Job>, single: bool) -> Result<Self, InputError> {
        interrupt::install().map_err(|error| InputError::new(format!("cannot handle signals: {error}")))?;
        let mailbox = Mailbox::new();
        let run = &*Box::leak(Box::new(options.context(prepared, &mailbox, single)?));
        options.misplaced_assignments().for_each(|finding| warn(&finding));
        if options.running.shuffle {
            let seed = options.running.seed.unwrap_or_else(|| fastrand::u64(..1 << 31));
            fastrand::Rng::with_seed(seed).shuffle(&mut jobs);
            (run.notify)(Event::Note(format!("shuffled; to repeat this order, pass --shuffle --seed {seed}")));
        }
        if options.running.failed_first {
            let failed = stored::last_failed::read(results_base());
            jobs.sort_by_key(|job| !failed.contains(&job.case.id));
        }
        // Bazel takes a runner that does not touch this file for one that ignores shards.
        if let Some(path) = std::env::var_os("TEST_SHARD_STATUS_FILE").filter(|_| options.selection.shard.is_some()) {
            crate::report::files::open(path.as_ref())?;
        }
        let out = &run.settings.out;
        // nextest's processes would overwrite each other's reports, so each writes its own for `fabrun merge`.
        let (results, mut wanted) = match &jobs[..] {
            [job] if single => {
                (out.join("results").join(format!("{}.json", execute::file_name(&job.case.id))), Vec::new())
            }
            _ => (out.join(stored::results::REPORT), options.reports.files.wanted()),
        };
        wanted.push((Format::Json, results.clone()));
        options.baselines.save_baseline.as_deref().map(stored::check_baseline_path).transpose()?;
        let files = ReportFiles::create(wanted)?;
        let (started, plan) = (Some(chrono::Utc::now()), (!single).then(|| prepared.plan_record()));
        let report = RunReport {
            version: FORMAT_VERSION,
            run: Some(RunHeader::of_this_process(prepared.inputs.provider.clone())),
            started,
            plan,
            ..RunReport::default()
        };
        let journal = Journal::create(results.with_extension(stored::results::JOURNAL_ENDING), &report)?;
        Ok(Self {
            run,
            jobs,
            mailbox,
            report,
            files,
            journal,
            options: options.clone(),
            policy: prepared.policy.clone(),
        })
    }

    pub fn go(self, reporter: &mut dyn Reporter) -> RunReport {
        let Self { run, jobs, mailbox, mut report, files, mut journal, options, policy } = self;
        let started = Instant::now();
        sys::allow_open_files(run.site.hosts.len() * 8 + run.settings.workers.unwrap_or(0) * 4 + 512);
        let has_work = jobs.iter().any(|job| job.excluded().is_none());
        let cores = run.hosts.map("connecting", if has_work { &run.hosts.hosts } else { &[] }, |host| {
            host.connect().map_or(1, |link| link.hello.cores)
        });
        let room = |&(server, client): &(usize, usize)| cores.get(server).min(cores.get(client)).copied().unwrap_or(1);
        let workers = run.settings.workers.unwrap_or_else(|| run.site.pairs.iter().map(room).sum());

        let running = &options.running;
        let pace = Pace {
            workers,
            repetitions: running.repeat.map_or(if running.until_failure { usize::MAX } else { 1 }, usize::from),
            max_failures: match running.maxfail {
                0 if running.exitfirst || running.until_failure => 1,
                0 => usize::MAX,
                count => count,
            },
        };
        report.cases = schedule::run(run, &jobs, pace, &policy, &mailbox, &mut |event| {
            if let Event::Finished(case) = event {
                journal.add(case);
            }
            reporter.event(event);
        });
        drop(mailbox);
        if pace.repetitions > 1 && interrupt::signal().is_some() {
            report.errors.push("interrupted before the repetitions were over".to_owned());
        }
        report.comparison = policy.compare(&report.cases);
        if let Some(count) = options.reports.durations {
            reporter.event(&Event::Note(slowest(&report, count)));
        }
        // It is a convenience, which a read-only directory must not turn into a failure.
        let _ = stored::last_failed::update(results_base(), &report.cases);
        report.errors.append(&mut sys::lock(&run.errors));
        report.errors.extend(run.hosts.hosts.iter().filter_map(|host| Some(host.connection().failure?.to_string())));
        report.retries = Some(run.hosts.retry_statistics()).filter(|it| it.total.retried > 0 || !run.site.is_local());
        report.hosts = run.hosts.map("surveying", &run.hosts.hosts, |it| host::survey::record(it, "", false));
        crate::report::hosts::judge(&mut report.hosts, &report.cases);
        run.hosts.hang_up();
        report.duration_s = Some(started.elapsed().as_secs_f64());

        report.errors.extend(
            options
                .baselines
                .save_baseline
                .and_then(|path| stored::save_baseline(&path, &report.cases).err())
                .map(|it| it.to_string()),
        );
        let unwritten = files.write(&report);
        if unwritten.is_empty() {
            journal.remove();
        }
        report.errors.extend(unwritten);
        reporter.finish(&report);
        run.hosts.close();
        report
    }
}

/// `fabrun`'s exit status for a finished run.
pub fn exit_status(report: &RunReport) -> u8 {
    let is_error = |case: &crate::format::case::CaseResult| case.outcome() == Outcome::Error;
    match interrupt::signal() {
        Some(signal) => 128 + signal,
        None if report.cases.iter().any(|case| case.is_bad() && !is_error(case)) => status::FAILED,
        None if report.cases.iter().any(is_error) || !report.errors.is_empty() => status::ERROR,
        None => status::OK,
    }
}
