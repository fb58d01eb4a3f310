//! What is valid in a suite, but cannot do what it seems to.

use std::sync::Arc;

use indexmap::IndexSet;
use regex_syntax::hir::{Hir, HirKind};

use super::spec::{Layer, Ready};
use super::test::{MEASURING_KEYS, Test};
use super::validate::applies;
use super::words::Words;
use crate::model::Role;
use crate::yaml::{Either, Pattern};

/// Whether it is a benchmark or a sweep, or says itself that it has metrics.
fn is_measured(test: &Test) -> bool {
    let mut layers = layers_within(&test.own).into_iter().chain(layers_within(&test.defaults));
    test.syntax.shape.is_none() || test.has_measuring_keys() || layers.any(|layer| layer.has_other_key("metrics"))
}

/// A layer, its rules, and the keys of each for one side.
fn layers_within(layer: &Layer) -> Vec<&Layer> {
    let mut layers: Vec<&Layer> = std::iter::once(layer).chain(layer.rules.iter()).collect();
    for layer in layers.clone() {
        for role in [Role::Server, Role::Client] {
            if let Some(Either::Long(side)) = layer.side(role) {
                layers.push(side);
            }
        }
    }
    layers
}

/// Keys that are ignored, and patterns that no line can match. Each is given with its place.
///
/// `tests` are those of one file. Unless they `are_all` of them, a default may be for another.
pub fn without_effect(tests: &[Arc<Test>], are_all: bool) -> IndexSet<String> {
    let mut found = IndexSet::new();
    let Some(first) = tests.first() else { return found };
    let mut layers: Vec<(&Layer, &[Arc<Test>])> = Vec::new();
    for test in tests {
        layers.extend(layers_within(&test.own).into_iter().map(|layer| (layer, std::slice::from_ref(test))));
    }
    if are_all {
        layers.extend(layers_within(&first.defaults).into_iter().map(|layer| (layer, tests)));
    }
    for (layer, users) in layers {
        let place = |key: &str| first.document.place(layer.node_of(key));
        for key in layer.keys.iter().filter(|key| users.iter().all(|test| !applies(key, test))) {
            found.insert(format!("{}: `{}` has no effect: no test here is of its kind", place(key), key.value));
        }
        let is_unmeasured = users.iter().all(|test| !is_measured(test));
        for key in layer.keys.iter().filter(|key| is_unmeasured && MEASURING_KEYS.contains(&key.as_str())) {
            found.insert(format!("{}: `{}` has no effect: no test here has metrics", place(key), key.value));
        }
        let ready = Ready::of(layer.ready.as_ref()).output;
        let patterns = [
            ("expect_output", &layer.expect_output[..]),
            ("forbid_output", &layer.forbid_output),
            ("ready", ready.as_slice()),
        ];
        for (key, patterns) in patterns {
            for pattern in patterns.iter().filter(|pattern| spans_lines(pattern)) {
                let shown = pattern.0.as_str().replace('\n', r"\n");
                found
                    .insert(format!("{}: `{shown}` can never match, since output is matched line by line", place(key)));
            }
        }
    }
    found
}

fn spans_lines(pattern: &Pattern) -> bool {
    let text = pattern.0.as_str();
    let parsed = regex_syntax::ParserBuilder::new().utf8(false).build().parse(text);
    parsed.is_ok_and(|hir| needs_a_newline(&hir))
}

fn needs_a_newline(hir: &Hir) -> bool {
    match hir.kind() {
        HirKind::Literal(literal) => literal.0.contains(&b'\n'),
        HirKind::Repetition(repetition) => repetition.min > 0 && needs_a_newline(&repetition.sub),
        HirKind::Capture(capture) => needs_a_newline(&capture.sub),
        HirKind::Concat(parts) => parts.iter().any(needs_a_newline),
        HirKind::Alternation(choices) => choices.iter().all(needs_a_newline),
        HirKind::Empty | HirKind::Class(_) | HirKind::Look(_) => false,
    }
}

/// The commands of a test and its fixtures that look as if a shell ran them.
pub fn shell_syntax(test: &Test) -> Vec<String> {
    let objection = |words: &Words| words.shell_operator().or(words.doubtful_syntax());
    let mut found = Vec::new();
    for layer in layers_within(&test.defaults).into_iter().chain(layers_within(&test.own)) {
        let mut commands = vec![("command", layer.command.as_ref()), ("args", layer.args.as_ref())];
        for role in [Role::Server, Role::Client] {
            if let Some(Either::Short(command)) = layer.side(role) {
                commands.push((role.name(), Some(command)));
            }
        }
        commands.extend(layer.checks().map(|check| ("requires", Some(check))));
        for (key, words) in commands {
            found.extend(
                words.and_then(objection).map(|why| format!("{}: {why}", test.document.place(layer.node_of(key)))),
            );
        }
    }
    for used in &test.fixtures {
        found.extend(
            used.fixture.commands().filter_map(objection).map(|why| format!("the fixture `{}`: {why}", used.name)),
        );
    }
    found
}
