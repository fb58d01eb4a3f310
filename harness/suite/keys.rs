//! How a kind of test makes its own keys known to this stage, which knows only the common ones.

use clap::ValueEnum;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;

pub use super::expressions::{Evaluated, Expressions};
use super::spec::{Kind, Layer, Shape};
use crate::yaml::{NodeError, field_names};

/// Looks up how a kind is written.
pub type Kinds = fn(Kind) -> &'static Syntax;

/// How a kind of test is written.
#[derive(Debug)]
pub struct Syntax {
    /// Without one, the key `shape` or the test's other keys decide.
    pub shape: Option<Shape>,
    /// The convention of a test that has no command.
    pub convention: &'static str,
    /// Whether the combinations of `variants` make one case together.
    pub has_variants: bool,
    /// Its keys beyond the common ones.
    pub keys: &'static [KeyGroup],
}

impl Syntax {
    /// A kind that launches one shape, once.
    pub const fn plain(shape: Shape, keys: &'static [KeyGroup]) -> Self {
        Self { shape: Some(shape), convention: "plain", has_variants: false, keys }
    }
}

/// Keys that go together. The type must have `#[serde(default)]`, and ignore the keys of others.
pub trait Keys: DeserializeOwned + JsonSchema {
    /// The shapes that they mean something for.
    const SHAPES: &'static [Shape] = &[Shape::Unit, Shape::ClientServer, Shape::Multinode, Shape::Ranks];

    /// Lists its expressions, so that the names in them are checked before anything runs.
    fn expressions(&self, _found: &mut Expressions) {}

    /// A mistake that one layer shows by itself: the key, and what is wrong with it.
    fn mistake(&self) -> Option<(&'static str, &'static str)> {
        None
    }
}

/// What this stage needs of a type that is `Keys`.
#[derive(Debug)]
pub struct KeyGroup {
    pub names: fn() -> &'static [&'static str],
    pub shapes: &'static [Shape],
    /// Reads a layer's keys of this group, and lists their expressions.
    pub check: fn(&Layer, &mut Expressions) -> Result<(), NodeError>,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
}

impl KeyGroup {
    pub const fn of<K: Keys>() -> Self {
        Self { names: field_names::<K>, shapes: K::SHAPES, check: check::<K>, schema: K::json_schema }
    }
}

fn check<K: Keys>(layer: &Layer, found: &mut Expressions) -> Result<(), NodeError> {
    let Some(keys) = layer.other_keys::<K>()? else { return Ok(()) };
    if let Some((key, message)) = keys.mistake() {
        return Err(NodeError { node: Some(layer.node_of(key)), message: message.to_owned() });
    }
    keys.expressions(found);
    Ok(())
}

/// The groups of all kinds, each once. A rule or a convention may have keys for any kind.
pub fn all_groups(kinds: Kinds) -> Vec<&'static KeyGroup> {
    let mut groups: Vec<&KeyGroup> = Vec::new();
    for group in Kind::value_variants().iter().flat_map(|&kind| kinds(kind).keys) {
        if groups.iter().all(|known| (known.names)() != (group.names)()) {
            groups.push(group);
        }
    }
    groups
}
