//! The first stage: suites, fixtures and exclusions, read and checked.

pub mod exclusions;
pub mod facts;
pub mod fixtures;
pub mod measure;
pub mod project;
pub mod ranks;
pub mod setup;
pub mod spec;
pub mod template;
pub mod validate;
pub mod words;

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::input::{InputError, unknown};
use crate::yaml::{At, Document, Either, List, NodeId, Scalar};
use fixtures::{Convention, Fixtures};
use setup::Used;
use spec::{Axis, Kind, Layer, Rows, Shape, Spec};

/// A file of tests.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SuiteFile {
    pub description: Option<String>,
    /// How provider, addresses, ports and devices are passed to the programs. Default: `plain`.
    pub convention: Option<At<String>>,
    /// Marks of this file's own, each with its meaning.
    pub marks: IndexMap<String, String>,
    /// Lists of values, for `{list: NAME}`.
    pub lists: IndexMap<String, Rows>,
    /// Values that `--set` can replace.
    pub vars: IndexMap<String, Scalar>,
    /// A place to define YAML anchors. It is otherwise ignored.
    #[schemars(with = "Option<serde_json::Value>")]
    pub anchors: Option<IgnoredAny>,
    /// Keys for every test in the file.
    pub defaults: Layer,
    pub tests: List<Layer>,
}

/// A test, with its file's defaults and its convention.
#[derive(Debug)]
pub struct Test {
    /// Its cases' ids without the values: `fabric::rdm::pingpong`.
    pub path: String,
    pub document: Arc<Document>,
    pub kind: Kind,
    pub shape: Shape,
    pub convention: Arc<Convention>,
    pub convention_name: String,
    pub defaults: Layer,
    pub own: Layer,
    pub axes: Vec<NamedAxis>,
    pub variants: Vec<NamedAxis>,
    pub with: IndexMap<At<String>, Scalar>,
    pub vars: IndexMap<String, Scalar>,
    pub lists: Arc<IndexMap<String, Rows>>,
    /// In the order in which they are set up.
    pub fixtures: Vec<Used>,
}

#[derive(Debug)]
pub struct NamedAxis {
    pub node: NodeId,
    pub names: Vec<Arc<str>>,
    pub values: Axis,
}

impl Test {
    pub fn place(&self) -> String {
        self.document.place(self.own.node)
    }

    pub fn error_at(&self, key: &str, message: impl std::fmt::Display) -> InputError {
        self.document.error(self.own.node_of(key), message)
    }
}

impl SuiteFile {
    /// `prefix` begins the tests' ids. `marks` and `vars` are all those that the run knows.
    pub fn into_tests(
        self,
        prefix: &str,
        document: &Arc<Document>,
        fixtures: &Fixtures,
        vars: &[&str],
    ) -> Result<Vec<Arc<Test>>, InputError> {
        if self.tests.is_empty() {
            return Err(InputError::at(&document.name, "the suite has no `tests`"));
        }
        let lists = Arc::new(self.lists.clone());
        let mut named = HashMap::new();
        let mut tests = Vec::new();
        for own in self.tests.iter() {
            let Some(name) = own.name.as_ref().filter(|name| !name.is_empty()) else {
                return Err(document.error(own.node, "a test needs a `name`"));
            };
            if let Some(first) = named.insert(name, own.node) {
                let message = format!("duplicate test name `{name}`; the first is at {}", document.place(first));
                return Err(document.error(own.node_of("name"), message));
            }
            let (convention_name, convention) = self.convention_of(own, document, fixtures)?;
            let layers = [&convention.defaults, &self.defaults, own];
            let (kind, shape) = kind_and_shape(layers);
            let all_vars = [&convention.defaults.vars, &self.vars, &self.defaults.vars, &own.vars];
            let automatic = fixtures.fixtures.iter().filter(|(_, fixture)| fixture.autouse).map(|(name, _)| name);
            let wanted = automatic.chain(layers.iter().flat_map(|layer| layer.fixtures.iter()));
            let used = setup::resolve(wanted.map(String::as_str), &fixtures.fixtures);
            let test = Test {
                path: format!("{prefix}::{name}"),
                document: document.clone(),
                kind,
                shape,
                defaults: defaults_under(&self.defaults, own),
                own: own.clone(),
                axes: axes(&self.defaults, own, |spec| &spec.params, document)?,
                variants: axes(&self.defaults, own, |spec| &spec.variants, document)?,
                with: layers.iter().flat_map(|layer| layer.with.clone()).collect(),
                vars: all_vars.into_iter().flat_map(Clone::clone).collect(),
                lists: lists.clone(),
                fixtures: used.map_err(|why| document.error(own.node_of("fixtures"), why))?,
                convention,
                convention_name,
            };
            validate::test(&test, fixtures, vars)?;
            tests.push(Arc::new(test));
        }
        Ok(tests)
    }

    fn convention_of(
        &self,
        own: &Layer,
        document: &Document,
        fixtures: &Fixtures,
    ) -> Result<(String, Arc<Convention>), InputError> {
        let in_layer = [own, &self.defaults]
            .into_iter()
            .find_map(|layer| Some((layer.convention.as_ref()?, layer.node_of("convention"))));
        let written = in_layer.or(self.convention.as_ref().map(|name| (&name.value, name.node)));
        let has_command = [own, &self.defaults].iter().any(|it| it.command.is_some() || it.server.is_some());
        let implied = match own.kind.or(self.defaults.kind).filter(|_| !has_command) {
            Some(Kind::Straggler) => "worker",
            Some(Kind::Sweep | Kind::Benchmark) => "probe",
            _ => "plain",
        };
        let (name, node) = written.map_or((implied, own.node), |(name, node)| (name.as_str(), node));
        let known = &fixtures.conventions;
        let convention =
            known.get(name).ok_or_else(|| document.error(node, unknown("convention", name, known.keys())))?;
        Ok((name.to_owned(), convention.clone()))
    }
}

/// What is not written follows from the keys that are.
fn kind_and_shape(layers: [&Layer; 3]) -> (Kind, Shape) {
    let (kind, shape) = if layers.iter().any(|layer| layer.ranks.is_some()) {
        (Kind::Ranks, Shape::Ranks)
    } else if layers[1..].iter().any(|layer| layer.server.is_some() || layer.client.is_some()) {
        (Kind::ClientServer, Shape::ClientServer)
    } else {
        (Kind::Unit, Shape::Unit)
    };
    let kind = layers.iter().rev().find_map(|layer| layer.kind).unwrap_or(kind);
    (kind, kind.shape().or(layers.iter().rev().find_map(|layer| layer.shape)).unwrap_or(shape))
}

/// A test's `args` replace the default ones, where a rule's add to them.
fn defaults_under(defaults: &Layer, own: &Layer) -> Layer {
    let mut defaults = defaults.clone();
    if own.args.is_some() && defaults.args.is_some() {
        Arc::make_mut(&mut defaults).value.args = None;
    }
    defaults
}

/// The test's own axes, then the default ones that it does not replace.
fn axes(
    defaults: &Layer,
    own: &Layer,
    key: fn(&Spec) -> &IndexMap<At<String>, Axis>,
    document: &Document,
) -> Result<Vec<NamedAxis>, InputError> {
    let mut axes: Vec<NamedAxis> = Vec::new();
    let own_count = key(own).len();
    for (position, (key, values)) in key(own).iter().chain(key(defaults)).enumerate() {
        let names: Vec<Arc<str>> = key.split(',').map(|name| name.trim().into()).collect();
        let is_taken = |name: &&Arc<str>| {
            axes.iter().any(|axis| axis.names.contains(name)) || own.with.keys().any(|fixed| fixed.value == ***name)
        };
        match names.iter().find(is_taken) {
            Some(_) if position >= own_count => continue,
            Some(name) => return Err(document.error(key.node, format!("the parameter `{name}` is given twice"))),
            None if matches!(values, Either::Short(rows) if rows.is_empty()) => {
                return Err(document.error(key.node, format!("the parameter `{}` has no values", key.value)));
            }
            None => axes.push(NamedAxis { node: key.node, names, values: values.clone() }),
        }
    }
    Ok(axes)
}
