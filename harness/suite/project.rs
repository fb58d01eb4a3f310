//! Finds the files of a run: the embedded ones, the project's, and those named by flags.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use include_dir::{Dir, File, include_dir};

use super::exclusions::{self, Exclusion};
use super::file::SuiteFile;
use super::fixtures::Fixtures;
use super::keys::{Kinds, RUST};
use super::setup::FixtureDefinitions;
use super::test::Test;
use super::{lint, validate};
use crate::input::{EMBEDDED, InputError, unknown};
use crate::yaml::{Document, Draft};

static SUITES: Dir = include_dir!("$CARGO_MANIFEST_DIR/suites");
static FIXTURES: Dir = include_dir!("$CARGO_MANIFEST_DIR/fixtures");
const EXCLUSIONS: &str = include_str!("../../exclusions.yaml");

/// The keys of a test that its other keys depend on.
const STRUCTURAL_KEYS: &[&str] = &[
    "name",
    "kind",
    "shape",
    "convention",
    "params",
    "variants",
    "with",
    "vars",
    "fixtures",
    "ranks",
    "server",
    "client",
];

/// Where to look for suites, fixtures and exclusions.
#[derive(Debug)]
pub struct Sources {
    pub kinds: Kinds,
    /// The project's directory, empty for the current one. Without it only embedded files are used.
    pub root: Option<PathBuf>,
    pub default_exclusions: bool,
    pub suites: Vec<PathBuf>,
    /// The embedded suites, or folders of them, that are used beside `suites`.
    pub built_in: Vec<String>,
    /// Whether all embedded suites are used where the project has none.
    pub defaults_to_all_built_in: bool,
    /// The suites that name filters give by their paths. They are read beside all others.
    pub more_suites: Vec<PathBuf>,
    pub exclusion_files: Vec<PathBuf>,
    pub exclude_patterns: Vec<String>,
    /// The names of the variables that flags set.
    pub vars: Vec<String>,
    /// The id and marks of each case written in Rust.
    pub rust_cases: Vec<(String, Vec<String>)>,
}

impl Sources {
    fn in_project(&self, name: &str) -> Option<PathBuf> {
        Some(self.root.as_ref()?.join(name)).filter(|path| path.exists())
    }
}

#[derive(Debug)]
pub struct Project {
    pub fixtures: Fixtures,
    pub tests: Vec<Arc<Test>>,
    pub exclusions: Vec<Arc<Exclusion>>,
    fixture_documents: Vec<Arc<Document>>,
}

impl Project {
    /// With `only_id`, the suites and tests that cannot give that case are skipped. If that fails, everything is
    /// loaded, since the rest may need them.
    pub fn load(sources: &Sources, only_id: Option<&str>) -> Result<Self, InputError> {
        if let Some(id) = only_id
            && let Ok(project) = Self::load_suites(sources, |prefix| id.starts_with(prefix))
        {
            return Ok(project);
        }
        Self::load_suites(sources, |_| true)
    }

    /// See `lint::lint_warnings`. Only the files that have a wanted test are looked at.
    pub fn lint_warnings(&self, is_whole: bool, is_wanted: impl Fn(&Test) -> bool) -> Vec<String> {
        let files = self.tests.chunk_by(|a, b| Arc::ptr_eq(&a.document, &b.document));
        let wanted = files.filter(|tests| tests.iter().any(|test| is_wanted(test)));
        wanted.flat_map(|tests| lint::lint_warnings(tests, is_whole)).collect()
    }

    /// Whether a word occurs in any of the project's suites or fixtures, or in a built-in suite.
    pub fn mentions(&self, word: &str) -> bool {
        let mut suites: Vec<&Arc<Document>> = self.tests.iter().map(|test| &test.document).collect();
        suites.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let is_in_built_in = || embedded_suites().iter().any(|(_, document)| document.has_word(word));
        suites.into_iter().chain(&self.fixture_documents).any(|document| document.has_word(word)) || is_in_built_in()
    }

    fn load_suites(sources: &Sources, is_wanted: impl Fn(&str) -> bool) -> Result<Self, InputError> {
        let fixture_documents = fixture_documents(sources)?;
        let mut fixtures = load_fixtures(&fixture_documents, sources)?;
        let mut documents = suite_documents(sources)?;
        for path in &sources.more_suites {
            documents.extend(suites_at(path)?);
        }
        documents.retain(|(path, _)| is_wanted(&id_prefix(path)));
        let mut errors = Vec::new();
        let mut files = Vec::new();
        for (path, document) in &documents {
            let prefix = id_prefix(path);
            let mut draft = match document.draft() {
                Ok(draft) => draft,
                Err(error) => {
                    errors.push(error);
                    continue;
                }
            };
            draft.keep("tests", |name| is_wanted(&format!("{prefix}::{name}")));
            match draft.read_around("tests", STRUCTURAL_KEYS, Draft::read::<SuiteFile>) {
                Some(file) => files.push((prefix, document, draft, file)),
                None => errors.extend(draft.into_errors()),
            }
        }
        // A file that cannot be read may declare marks that the others use.
        if !errors.is_empty() {
            errors.extend(files.into_iter().flat_map(|(_, _, draft, _)| draft.into_errors()));
            return Err(InputError::all(errors));
        }
        fixtures.marks.extend(files.iter().flat_map(|(.., file)| file.marks.clone()));
        let vars: Vec<&str> = fixtures.vars.keys().chain(&sources.vars).map(String::as_str).collect();
        let mut tests = Vec::new();
        for (prefix, document, mut draft, file) in files {
            let into_tests = |file: SuiteFile| file.into_tests(&prefix, document, &fixtures, &vars, sources.kinds);
            // On an error, the file is read again around each bad key, so that all its errors are reported.
            let first_try = into_tests(file).ok();
            let built =
                first_try.or_else(|| draft.read_around("tests", STRUCTURAL_KEYS, |draft| into_tests(draft.read()?)));
            tests.extend(built.into_iter().flatten());
            errors.extend(draft.into_errors());
        }
        if !errors.is_empty() {
            return Err(InputError::all(errors));
        }
        for (id, marks) in &sources.rust_cases {
            let (prefix, name) = id.rsplit_once("::").unwrap_or_default();
            let text = serde_json::json!({"tests": {"name": name, "marks": marks}}).to_string();
            let document = Document::new(format!("the Rust case {id}"), text);
            let file: SuiteFile = document.parse()?;
            for mut test in file.into_tests(prefix, &document, &fixtures, &vars, sources.kinds)? {
                if let Some(test) = Arc::get_mut(&mut test) {
                    test.kind = RUST;
                }
                tests.push(test);
            }
        }
        let exclusions = load_exclusions(sources)?.into_iter().map(Arc::new).collect();
        Ok(Self { fixtures, tests, exclusions, fixture_documents })
    }
}

fn load_fixtures(documents: &[Arc<Document>], sources: &Sources) -> Result<Fixtures, InputError> {
    let mut files = documents.iter().map(|document| document.parse()).collect::<Result<Vec<Fixtures>, _>>()?;
    let built_in = embedded_files(&FIXTURES, false).len();
    for parameter in files.iter_mut().take(built_in).flat_map(|file| file.parameters.values_mut()) {
        parameter.is_built_in = true;
    }
    let marks: Vec<&String> = files.iter().flat_map(|file| file.marks.keys()).collect();
    for (file, document) in files.iter().zip(documents) {
        validate::fixtures_file(file, document, &marks, sources.kinds)?;
    }
    let defined: Vec<FixtureDefinitions> = files.iter().map(|file| file.fixtures.clone()).collect();
    let all = files.into_iter().fold(Fixtures::default(), Fixtures::overlay);
    for (definitions, document) in defined.iter().zip(documents) {
        validate::fixture_definitions(definitions, &all.fixtures, document)?;
    }
    Ok(all)
}

fn id_prefix(path: &Path) -> String {
    path.with_extension("").iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("::")
}

pub fn is_yaml(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("yaml") || ending.eq_ignore_ascii_case("yml"))
}

/// Documents, each with its path below the directory that it was found in.
type FoundDocuments = Vec<(PathBuf, Arc<Document>)>;

fn suite_documents(sources: &Sources) -> Result<FoundDocuments, InputError> {
    let built_in = built_in_suites(&sources.built_in)?;
    let project_suites = sources.in_project("suites");
    let paths = match &sources.suites[..] {
        [] if project_suites.is_none() && sources.defaults_to_all_built_in => return Ok(embedded_suites()),
        [] => project_suites.as_slice(),
        given => given,
    };
    let mut found = Vec::new();
    for path in paths {
        found.extend(suites_at(path)?);
    }
    if built_in.is_empty() {
        return Ok(found);
    }
    // A project's own file of the same name takes the place of a built-in one.
    for (path, text) in built_in {
        if found.iter().all(|(found_path, _)| id_prefix(found_path) != id_prefix(&path)) {
            let document = embedded_document("suites", &path, text);
            found.push((path, document));
        }
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(found)
}

fn suites_at(path: &Path) -> Result<FoundDocuments, InputError> {
    if !path.is_dir() {
        return Ok(vec![(path.file_name().unwrap_or_default().into(), Document::read(path)?)]);
    }
    let below = read_directory(path, true)?;
    if below.is_empty() {
        return Err(InputError::at(path.display(), "the directory holds no .yaml or .yml file"));
    }
    Ok(below)
}

/// The embedded suites that have one of these names, or are in such a folder, each with its path and text.
pub fn built_in_suites(names: &[String]) -> Result<Vec<(PathBuf, &'static [u8])>, InputError> {
    let mut files = embedded_files(&SUITES, true);
    let stem = |file: &File| file.path().with_extension("");
    let has_name = |file: &File, name: &str| !name.is_empty() && stem(file).starts_with(name.replace("::", "/"));
    if let Some(name) = names.iter().find(|name| !files.iter().any(|file| has_name(file, name))) {
        let folders = SUITES.dirs().map(|folder| folder.path().to_owned());
        let known = folders.chain(files.iter().map(|file| stem(file))).map(|path| path.display().to_string());
        return Err(InputError::at("--built-in", unknown("suite", name, known)));
    }
    files.retain(|file| names.iter().any(|name| has_name(file, name)));
    Ok(files.iter().map(|file| (file.path().to_owned(), file.contents())).collect())
}

/// The embedded fixture files, then the project's. Subdirectories are not read, since they hold examples and data.
fn fixture_documents(sources: &Sources) -> Result<Vec<Arc<Document>>, InputError> {
    let in_project =
        sources.in_project("fixtures").map_or(Ok(Vec::new()), |directory| read_directory(&directory, false))?;
    let mut all = embedded_documents("fixtures", embedded_files(&FIXTURES, false));
    // An unchanged copy of an embedded file takes its place, so that it is read once.
    for (path, document) in in_project {
        match all.iter_mut().find(|(known_path, embedded)| *known_path == path && embedded.has_text_of(&document)) {
            Some((_, embedded)) => *embedded = document,
            None => all.push((path, document)),
        }
    }
    Ok(all.into_iter().map(|(_, document)| document).collect())
}

fn embedded_document(folder: &str, path: &Path, text: &[u8]) -> Arc<Document> {
    Document::new(format!("{EMBEDDED} {folder}/{}", path.display()), String::from_utf8_lossy(text))
}

fn embedded_documents(folder: &str, files: Vec<&File>) -> FoundDocuments {
    files.iter().map(|file| (file.path().to_owned(), embedded_document(folder, file.path(), file.contents()))).collect()
}

fn embedded_suites() -> FoundDocuments {
    embedded_documents("suites", embedded_files(&SUITES, true))
}

/// The YAML files of an embedded directory, sorted by path.
fn embedded_files(directory: &Dir<'static>, recurse: bool) -> Vec<&'static File<'static>> {
    let mut files: Vec<&File> = directory.files().filter(|file| is_yaml(file.path())).collect();
    if recurse {
        files.extend(directory.dirs().flat_map(|below| embedded_files(below, true)));
    }
    files.sort_by_key(|file| file.path());
    files
}

fn read_directory(directory: &Path, recurse: bool) -> Result<FoundDocuments, InputError> {
    let unreadable = |error| InputError::at(directory.display(), format!("cannot list it: {error}"));
    let mut found = Vec::new();
    for entry in std::fs::read_dir(directory).map_err(unreadable)? {
        let name = PathBuf::from(entry.map_err(unreadable)?.file_name());
        let path = directory.join(&name);
        if name.to_string_lossy().starts_with('.') {
            continue;
        } else if path.is_dir() && recurse {
            found
                .extend(read_directory(&path, true)?.into_iter().map(|(below, document)| (name.join(below), document)));
        } else if is_yaml(&path) {
            found.push((name, Document::read(&path)?));
        }
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(found)
}

fn load_exclusions(sources: &Sources) -> Result<Vec<Exclusion>, InputError> {
    let mut documents = vec![Document::new(format!("{EMBEDDED} exclusions.yaml"), EXCLUSIONS)];
    for path in ["exclusions.yaml", "exclusions.yml"].into_iter().filter_map(|name| sources.in_project(name)) {
        let in_project = Document::read(&path)?;
        documents.retain(|document| !document.has_text_of(&in_project));
        documents.push(in_project);
    }
    let mut all = Vec::new();
    if sources.default_exclusions {
        for document in &documents {
            all.extend(exclusions::from_yaml(document)?);
        }
    }
    for path in &sources.exclusion_files {
        all.extend(exclusions::from_file(path, is_yaml(path))?);
    }
    for pattern in &sources.exclude_patterns {
        all.push(exclusions::from_flag(pattern)?);
    }
    Ok(all)
}
