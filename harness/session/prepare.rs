//! From options to jobs: the pure stages, with every check made before anything runs.

use std::collections::HashSet;
use std::sync::Arc;

use super::site::site;
use super::{reference, resume};
use crate::event::{Event, Notify, Warning};
use crate::execute::attempt::RustFunction;
use crate::format::run::{AcceptScope, PlanRecord};
use crate::input::{InputError, is_typo_of, unknown};
use crate::kinds;
use crate::model::bool_expr::BoolExpr;
use crate::model::host_ranges::fold;
use crate::model::secrets::{self, mask_variable};
use crate::model::{counted, glob_matches, stable_hash};
use crate::options::{ACCEPT, Options};
use crate::plan::case::Case;
use crate::plan::expand::{Inputs, expand};
use crate::plan::site::Site;
use crate::report::failure::shortened;
use crate::report::policy::FailurePolicy;
use crate::schedule::job::Job;
use crate::select::{self, SelectRequest, Selection, Selector, filters};
use crate::stored::{PreviousRun, last_failed};
use crate::suite::exclusions::Exclusion;
use crate::suite::fixtures::Fixtures;
use crate::suite::project::{Project, Sources};
use crate::verdict::reference::Reference;

/// A case written in Rust.
#[derive(Clone)]
pub struct RustCase {
    pub id: String,
    pub marks: Vec<String>,
    pub function: Arc<RustFunction>,
}

/// The selected cases, and all that is needed to run them.
pub struct PreparedRun {
    pub fixtures: Arc<Fixtures>,
    pub exclusions: Vec<Arc<Exclusion>>,
    pub request: SelectRequest,
    pub inputs: Inputs,
    pub rust_cases: Vec<RustCase>,
    pub site: Arc<Site>,
    pub selection: Selection,
    pub policy: FailurePolicy,
    /// Warnings of settings that have no effect, in the files of the selected cases.
    pub warnings: Vec<String>,
    /// The name filters that match no selected case.
    pub unmatched_filters: Vec<String>,
    /// A hint at what would match, for an empty selection.
    advice: Option<String>,
    /// How many cases are in no shard's selection, if any.
    pub deselected: Option<usize>,
    /// Set for an acceptance.
    pub accept_scope: Option<AcceptScope>,
    pub reference: Option<Arc<Reference>>,
    pub baseline: Option<Arc<PreviousRun>>,
    pub repeat_from: Option<Arc<PreviousRun>>,
    /// Receives the warnings that arise before the run has a reporter.
    notify: Notify,
}

impl PreparedRun {
    pub fn new(options: &Options, rust_cases: &[RustCase], notify: Notify) -> Result<Self, InputError> {
        learn_secrets(options);
        let mut request = options.request()?;
        let inputs = options.inputs(None);
        // An acceptance must know all its cases, to say which ones it goes without.
        let is_one_enough = request.exact && !options.acceptance.is_on;
        let only_id = (is_one_enough && request.filters.len() == 1).then(|| request.filters[0].clone());
        // The marks that flags name may be declared in any suite.
        let names_marks = request.marks.is_some() || options.reports.files.must_run.is_some();
        let only_suite = if names_marks { None } else { only_id.clone() };
        let mut sources = sources(options, rust_cases)?;
        let load = |sources: &Sources| {
            let project = Project::load(sources, only_suite.as_deref())?;
            let cases = expand(&project.tests, &project.fixtures, &options.inputs(only_id.clone()))?;
            Ok::<_, InputError>((project, cases))
        };
        let (mut project, mut cases) = load(&sources)?;
        sources.more_suites = filters::unread_suites(&request, &cases);
        if !sources.more_suites.is_empty() {
            (project, cases) = load(&sources)?;
        }
        for (name, value) in project.fixtures.vars.iter().chain(project.tests.iter().flat_map(|test| &test.vars)) {
            secrets::learn(name, &value.text);
        }
        filters::resolve(&mut request, &cases, &project.fixtures)?;
        if options.selection.last_failed {
            let failed = match &options.running.resume {
                Some(directory) => resume::planned_ids(directory)?,
                None => last_failed::read(&options.files.results_base()),
            };
            request.keep_only(&failed, &cases, &project.fixtures)?;
            if request.only.is_none() {
                notify(Event::Warning(Warning::NothingFailed));
                if let Some(id) = failed.iter().find(|id| cases.iter().all(|case| case.id != **id)) {
                    notify(Event::Warning(Warning::FailedCaseNotLoaded { id: id.clone() }));
                }
            }
        }
        let mut advice = if request.exact { None } else { filters::advice(&request, &cases, &project.fixtures)? };
        if let [filter] = &request.filters[..]
            && request.unmatched_filters(&cases).len() == 1
        {
            advice = among_built_in(options, filter).or(advice);
        }
        let all_cases = cases.len();
        let level = options.acceptance.is_on.then(|| ids_of_the_level(&cases, &project.fixtures)).transpose()?;
        let cases = select::select(cases, &request, &project.fixtures)?;
        let policy = options.reports.files.policy()?;
        if let Some(must_run) = policy.must_run.as_ref() {
            select::check_marks("--must-run", must_run, &project.fixtures)?;
            let is_demanded = |case: &Case| request.passes_filters(&case.id) && policy.demands(&case.sorted_marks());
            if !request.names_ids() && !cases.iter().any(is_demanded) {
                return Err(InputError::at("--must-run", "it matches none of the selected cases"));
            }
        }
        let unmatched_filters = request.unmatched_filters(&cases);
        let selection = select::narrow(cases, &request);
        if selection.selected == 0 && !request.is_default() {
            advice = selected_among_built_in(options).or(advice);
        }
        project.exclusions.extend(skipped_checks(&request, &selection.cases));
        let paths: HashSet<&str> = selection.cases.iter().map(|case| case.test.path.as_str()).collect();
        let mut warnings = project.lint_warnings(only_suite.is_none(), |test| paths.contains(test.path.as_str()));
        if only_suite.is_none() {
            warnings.extend(unused_vars(options.commands.set.iter().map(|(name, _)| name), &project)?);
        }
        let accept_scope = level.map(|level| accept_scope(level, &selection.cases, &request, options));
        let site = Arc::new(site(options, &notify)?);
        let acceptance = &options.acceptance;
        let reference =
            acceptance.reference.as_deref().filter(|_| acceptance.is_on).map(reference::read).transpose()?;
        if let Some(peer) = acceptance.peer.as_ref().filter(|_| acceptance.is_on && acceptance.from.is_none())
            && site.hosts.iter().all(|host| host.name != *peer)
        {
            return Err(InputError::at("--peer", format!("{peer} is not among the hosts; name it in --hosts too")));
        }
        let previous_run = |path: &Option<std::path::PathBuf>| {
            path.as_deref().map(|path| PreviousRun::read(path).map(Arc::new)).transpose()
        };
        Ok(Self {
            deselected: Some(all_cases - selection.matching).filter(|&count| count > 0 && only_id.is_none()),
            reference: reference.map(Arc::new),
            baseline: previous_run(&options.baselines.baseline)?,
            repeat_from: previous_run(&options.running.repeat_from)?,
            fixtures: Arc::new(project.fixtures),
            exclusions: project.exclusions,
            request,
            inputs,
            rust_cases: rust_cases.to_vec(),
            site,
            selection,
            policy,
            warnings,
            unmatched_filters,
            advice,
            accept_scope,
            notify,
        })
    }

    pub fn warn(&self, warning: Warning) {
        (self.notify)(Event::Warning(warning));
    }

    /// The cases resolved and with their exclusions. Every command is filled in once here, so that a
    /// fault in one stops the run before it starts.
    pub fn jobs(&self) -> Result<Vec<Job>, InputError> {
        let mut jobs = Vec::with_capacity(self.selection.cases.len());
        let mut turn = 0;
        for case in &self.selection.cases {
            let job = Job::new(case.clone(), &self.exclusions, turn)?;
            job.preview(&self.site)?;
            self.warn_of_unknown_checks(&job);
            if job.excluded().is_none() {
                turn += 1;
            }
            jobs.push(job);
        }
        Ok(jobs)
    }

    /// A misspelt check in `--skip` or `--deselect` would otherwise run without a word.
    fn warn_of_unknown_checks(&self, job: &Job) {
        let test = &job.case.id;
        let name_in = |id: &String| Some(id.strip_prefix(test)?.strip_prefix("::")?.to_owned());
        for skipped in self.request.skip.iter().chain(&self.request.deselect).filter_map(name_in) {
            let names: Vec<String> = job.body.check_ids().iter().filter_map(name_in).collect();
            if !names.is_empty() && !names.iter().any(|name| glob_matches(&skipped, name)) {
                let unknown = unknown("check", &skipped, names).to_string();
                self.warn(Warning::UnknownCheck { test: test.clone(), unknown });
            }
        }
    }

    /// The provider that the flags name, or else the project's default.
    pub fn provider(&self) -> Option<String> {
        self.inputs.provider.clone().or(self.fixtures.providers.default.clone())
    }

    pub fn plan_record(&self) -> PlanRecord {
        let Selection { cases, fingerprint, shard, .. } = &self.selection;
        let mut parts = vec![fingerprint.to_string()];
        parts.extend(self.inputs.provider.clone());
        // `pin_core` is left out, since each shard's hosts may have their own cores.
        for (name, value) in self.inputs.vars.iter().filter(|(name, _)| name != "pin_core") {
            parts.push(format!("{name}={}", value.text));
        }
        for entry in self.exclusions.iter().map(|exclusion| &exclusion.entry) {
            let mut words: Vec<&str> = entry.patterns.iter().map(|pattern| pattern.as_str()).collect();
            words.extend(entry.ids.iter().chain(entry.providers.iter()).map(String::as_str));
            parts.push(words.join(" "));
        }
        PlanRecord {
            fingerprint: format!("{:016x}", stable_hash(parts.join("\n"))),
            shard_index: shard.index,
            shard_count: shard.count,
            ids: cases.iter().map(|case| case.id.clone()).collect(),
        }
    }

    /// Why nothing is selected, if so. A shard that the split leaves empty is no fault.
    pub fn why_empty(&self) -> Option<String> {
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
        let advice = self.advice.as_ref().map(|advice| format!("\n  {advice}")).unwrap_or_default();
        Some(format!("the selection is empty: {why}{advice}"))
    }
}

/// Registers the values to mask. Tests on this machine inherit the runner's variables, and can print any of them.
fn learn_secrets(options: &Options) {
    for (name, value) in std::env::vars_os() {
        secrets::learn(&name.to_string_lossy(), &value.to_string_lossy());
    }
    secrets::learn_from_arguments(&Vec::from_iter(std::env::args_os().map(|word| word.to_string_lossy().into_owned())));
    for (name, value) in &options.commands.set {
        secrets::learn(name, value);
    }
}

/// Advice for a filter that only a built-in suite matches. A project's suites replace the built-in ones.
pub fn among_built_in(options: &Options, word: &str) -> Option<String> {
    let (_, cases) = built_in_cases(options)?;
    cases
        .iter()
        .find(|case| case.id.contains(word) || case.programs().any(|program| program == word))
        .map(built_in_advice)
}

/// The same advice for marks, keywords or a provider.
fn selected_among_built_in(options: &Options) -> Option<String> {
    let (fixtures, cases) = built_in_cases(options)?;
    let mut request = options.request().ok()?;
    filters::resolve(&mut request, &cases, &fixtures).ok()?;
    let selected = select::select(cases, &request, &fixtures).ok()?;
    selected.iter().find(|case| request.passes_filters(&case.id)).map(built_in_advice)
}

fn built_in_cases(options: &Options) -> Option<(Fixtures, Vec<Case>)> {
    let sources = Sources { root: None, suites: Vec::new(), ..sources(options, &[]).ok()? };
    let project = Project::load(&sources, None).ok()?;
    let cases = expand(&project.tests, &project.fixtures, &options.inputs(None)).ok()?;
    Some((project.fixtures, cases))
}

fn built_in_advice(case: &Case) -> String {
    let folder = case.id.split("::").next().unwrap_or_default();
    format!("the built-in suites have it, as in {}; pass --built-in {folder}", case.id)
}

/// `--skip` and `--deselect` leave a check out only by its whole id, since `--skip ::cpu` must not reach the check `cpus`.
fn skipped_checks(request: &SelectRequest, cases: &[Case]) -> Vec<Arc<Exclusion>> {
    let is_of_a_case =
        |id: &&String| id.rsplit_once("::").is_some_and(|(test, _)| cases.iter().any(|case| case.id == test));
    let ids = request.skip.iter().chain(&request.deselect).filter(is_of_a_case);
    ids.map(|id| Arc::new(Exclusion::of_check(id))).collect()
}

pub fn load_project(options: &Options, rust_cases: &[RustCase]) -> Result<Project, InputError> {
    Project::load(&sources(options, rust_cases)?, None)
}

fn sources(options: &Options, rust_cases: &[RustCase]) -> Result<Sources, InputError> {
    let files = &options.files;
    let root = files.project.clone().unwrap_or_default();
    if files.project.is_some() && !root.is_dir() {
        return Err(InputError::at("--project", format!("{} is not a directory", root.display())));
    }
    Ok(Sources {
        kinds: kinds::syntax,
        root: if files.embedded { None } else { Some(root) },
        default_exclusions: !files.no_default_exclusions,
        suites: files.suites.clone(),
        built_in: files.built_in.clone(),
        // No other built-in suite has a case of an acceptance.
        defaults_to_all_built_in: !options.acceptance.is_on,
        more_suites: Vec::new(),
        exclusion_files: files.exclusions.clone(),
        exclude_patterns: files.exclude.clone(),
        vars: options.vars().into_iter().map(|(name, _)| name).collect(),
        rust_cases: rust_cases.iter().map(|case| (case.id.clone(), case.marks.clone())).collect(),
    })
}

/// The ids of the cases that an acceptance has when nothing narrows it.
fn ids_of_the_level(cases: &[Case], fixtures: &Fixtures) -> Result<Vec<String>, InputError> {
    let whole = SelectRequest { marks: Some(BoolExpr::Word(ACCEPT.to_owned())), ..SelectRequest::default() };
    let selector = Selector::new(&whole, fixtures)?;
    Ok(cases.iter().filter(|case| selector.mismatch_reason(case).is_none()).map(|case| case.id.clone()).collect())
}

/// Records which cases of the level are not taken. Only a case that the user left out by name is excused.
fn accept_scope(level: Vec<String>, taken: &[Case], request: &SelectRequest, options: &Options) -> AcceptScope {
    let taken: HashSet<&String> = taken.iter().map(|case| &case.id).collect();
    let others = level.into_iter().filter(|id| !taken.contains(id));
    let (left_out, not_selected) = others.partition(|id| request.leaves_out(id));
    let limit = options.acceptance.min_bandwidth.iter().map(|rate| ("min_bandwidth".to_owned(), rate.clone()));
    let set = options.commands.set.iter().map(|(name, value)| (name.clone(), mask_variable(name, value)));
    let interfaces = options.acceptance.interfaces.clone();
    AcceptScope {
        not_selected,
        left_out,
        vars: limit.chain(set).collect(),
        interfaces,
        has_history: options.acceptance.state.is_some(),
    }
}

/// Checks for `--set` of a var that no file uses, which would silently change nothing.
/// A likely typo of a known var is an error. Any other name gets a warning, since its suite may not be loaded.
pub fn unused_vars<'a>(names: impl Iterator<Item = &'a String>, project: &Project) -> Result<Vec<String>, InputError> {
    let mut warnings = Vec::new();
    for name in names.filter(|name| !project.mentions(name)) {
        let mut vars = project.fixtures.vars.keys().chain(project.tests.iter().flat_map(|test| test.vars.keys()));
        if let Some(meant) = vars.find(|var| is_typo_of(name, var)) {
            return Err(InputError::at("--set", unknown("var", name, [meant])));
        }
        warnings.push(format!("--set {name}: no suite or fixture uses this var"));
    }
    Ok(warnings)
}

const MAX_HEADING_CHARS: usize = 100;

impl PreparedRun {
    /// A run's first line. It shows what came from flags, variables and files, which the user may not have in mind:
    /// "project: /home/me/tests; profile: ci; hosts: node[1-4]; selection: -m 'smoke' (5 cases)".
    pub fn heading(&self, options: &Options) -> String {
        let files = &options.files;
        let has_suites = !files.embedded && (files.root().join("suites").is_dir() || !files.suites.is_empty());
        let project = if has_suites { files.root().display().to_string() } else { "built-in".to_owned() };
        let profile = files.profile.as_ref().map(|name| format!("; profile: {name}")).unwrap_or_default();
        let hosts = shortened(&fold(self.site.hosts.iter().map(|host| &host.name)), MAX_HEADING_CHARS);
        let selection = shortened(&describe_selection(options, self), MAX_HEADING_CHARS);
        let cases = counted(self.selection.cases.len(), "case");
        format!("project: {project}{profile}; hosts: {hosts}; selection: {selection} ({cases})")
    }
}

fn describe_selection(options: &Options, prepared: &PreparedRun) -> String {
    let request = &prepared.request;
    let mut words = Vec::new();
    if !request.names_ids() {
        let marks = Selector::new(request, &prepared.fixtures).ok().and_then(|selector| selector.marks);
        let is_implied = request.marks.is_none() && !request.of_named_suites.is_empty();
        words.extend(marks.filter(|_| !is_implied).map(|marks| format!("-m '{marks}'")));
        words.extend(request.keywords.as_ref().map(|keywords| format!("-k '{keywords}'")));
    }
    words.extend(request.filters.iter().cloned());
    words.extend(request.skip.iter().chain(&options.selection.deselect).map(|skipped| format!("but not {skipped}")));
    if request.only.is_some() {
        words.push("the last failures".to_owned());
    }
    let shard = prepared.selection.shard;
    if shard.count > 1 {
        words.push(format!("shard {}/{}", shard.index + 1, shard.count));
    }
    if words.is_empty() { "all".to_owned() } else { words.join(", ") }
}
