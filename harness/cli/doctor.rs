//! `fabrun doctor`: what each host has, and what to fix.

use std::collections::{BTreeMap, BTreeSet};

use super::options::Options;
use super::prepare::Prepared;
use super::preview::print_lines;
use super::status;
use crate::execute::Run;
use crate::host::error::HostError;
use crate::input::InputError;
use crate::model::Memory;
use crate::model::exit::Exit;
use crate::report::inert;

/// Each program that the cases run on a host, with how to get it.
type Programs = BTreeMap<String, String>;

#[derive(Default)]
struct Findings {
    lines: Vec<String>,
    /// Set for what would end cases in `error`.
    is_unusable: bool,
}

impl Findings {
    fn fix(&mut self, problem: String, is_fatal: bool) {
        self.lines.push(format!("  {}: {problem}", if is_fatal { "fix" } else { "note" }));
        self.is_unusable |= is_fatal;
    }
}

pub fn doctor(options: &Options) -> Result<u8, InputError> {
    // With no selection every suite's programs are looked for, and a missing one is only noted.
    let is_selected = !options.request()?.is_default();
    let mut options = options.clone();
    options.selection.all |= !is_selected;
    let prepared = Prepared::new(&options, &[])?;
    let run = options.context_with(&prepared, options.transport(None)?, std::sync::Arc::new(drop), false);
    let jobs = prepared.jobs()?;
    let mut programs = vec![Programs::new(); run.hosts.hosts.len()];
    for job in jobs.iter().filter(|job| job.excluded().is_none()) {
        let remedy = job.case.get(|spec| spec.remedy.as_deref()).unwrap_or("install it, or pass --binpath");
        for launch in run.site.preview(&job.case, &run.site.seats(&job.case, job.pair)?)? {
            let name = if job.case.test.convention.binpath_only { launch.program.rsplit('/').next() } else { None };
            for (host, known) in programs.iter_mut().enumerate() {
                known.insert(
                    name.map_or(launch.program.clone(), |name| run.site.program(&job.case, host, name)),
                    remedy.to_owned(),
                );
            }
        }
    }
    let all = run.hosts.map("examining", &programs.iter().enumerate().collect::<Vec<_>>(), |&(host, programs)| {
        let mut findings = Findings { lines: vec![run.hosts[host].spec.name.clone()], is_unusable: false };
        let examined = examine(&run, host, programs, is_selected, options.commands.provider.as_deref(), &mut findings);
        examined.unwrap_or_else(|error| findings.fix(error.to_string(), true));
        findings
    });
    run.hosts.close();
    let printed = print_lines(all.iter().flat_map(|findings| &findings.lines).map(|line| inert(line)));
    Ok(if all.iter().any(|findings| findings.is_unusable) { status::ERROR } else { printed })
}

fn examine(
    run: &Run,
    index: usize,
    programs: &Programs,
    is_selected: bool,
    provider: Option<&str>,
    findings: &mut Findings,
) -> Result<(), HostError> {
    let host = &run.hosts[index];
    let link = host.connect()?;
    findings.lines.push(format!("  reachable: yes ({}), {} cores", link.via, link.hello.cores));

    let mut missing = BTreeMap::<&str, Vec<&str>>::new();
    for (program, remedy) in programs {
        if host.find(&run.program(index, vec![program.clone()]))?.is_none() {
            missing.entry(remedy).or_default().push(program.rsplit('/').next().unwrap_or(program));
        }
    }
    let found = programs.len() - missing.values().map(Vec::len).sum::<usize>();
    findings.lines.push(format!("  programs: {found} of {} installed", programs.len()));
    for (remedy, names) in missing {
        findings.fix(format!("missing {}: {remedy}", names.join(", ")), is_selected);
    }
    examine_libfabric(run, index, provider, findings)?;
    for kind in Memory::DEVICES {
        match run.inventory(index, kind) {
            Ok(inventory) => {
                findings.lines.push(format!("  {} devices: {}", kind.name(), inventory.visible.len()));
                findings.lines.extend((0..inventory.visible.len()).map(|device| {
                    let record = inventory.record(kind, device, provider.unwrap_or_default(), &host.spec.nics);
                    format!("    {record}: {}", inventory.device(device).name)
                }));
            }
            Err(error) => findings.fix(error.to_string(), true),
        }
    }
    Ok(())
}

fn examine_libfabric(
    run: &Run,
    index: usize,
    provider: Option<&str>,
    findings: &mut Findings,
) -> Result<(), HostError> {
    let host = &run.hosts[index];
    let fi_info = |arguments: &[&str]| {
        run.program(index, ["fi_info"].iter().chain(arguments).map(|&word| word.to_owned()).collect())
    };
    let Some(path) = host.find(&fi_info(&[]))? else {
        findings.lines.push("  libfabric: unknown, since fi_info is not installed".to_owned());
        return Ok(());
    };
    let version = host.ask(&fi_info(&["--version"]))?;
    if version.exit != Exit::SUCCESS {
        findings.fix(format!("{path} does not run ({}); check LD_LIBRARY_PATH", version.summary()), true);
        return Ok(());
    }
    let values = |text: String, key: &str| -> BTreeSet<String> {
        text.lines().filter_map(|line| Some(line.strip_prefix(key)?.trim().to_owned())).collect()
    };
    let list = |values: BTreeSet<String>| values.into_iter().collect::<Vec<_>>().join(", ");
    findings.lines.push(format!("  libfabric: {} ({path})", list(values(version.text(), "libfabric:"))));
    findings.lines.push(format!("  providers: {}", list(values(host.ask(&fi_info(&[]))?.text(), "provider:"))));
    if let Some(provider) = provider
        && host.ask(&fi_info(&["-p", provider]))?.exit != Exit::SUCCESS
    {
        findings.fix(format!("the provider {provider} is not available, so its cases would all be skipped"), true);
    }
    Ok(())
}
