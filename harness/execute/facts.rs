//! Asks hosts for their facts, for `requires` and `assert`.

use std::collections::BTreeMap;

use clap::ValueEnum;
use minijinja::Value;

use super::abort::Abort;
use super::context::Context;
use crate::model::Memory;
use crate::model::exit::Exit;
use crate::model::verdict::{Cause, Verdict};
use crate::plan::placement::Placement;
use crate::plan::resolved::Resolved;
use crate::suite::facts::{FactPath, When};
use crate::suite::template::{Expr, Scope, print};

pub struct Facts<'a> {
    context: &'a Context,
    case: &'a Resolved,
    /// The hosts of the first and of the last process.
    server: usize,
    client: usize,
    /// By the path that names them.
    before: BTreeMap<&'a str, Value>,
}

fn paths(expr: &Expr) -> impl Iterator<Item = (&str, FactPath<'_>)> {
    expr.names().filter_map(|path| Some((path, FactPath::parse(path)?)))
}

impl<'a> Facts<'a> {
    pub fn new(context: &'a Context, case: &'a Resolved, placements: &[Placement]) -> Self {
        let server = placements[0].host;
        let client = placements[placements.len() - 1].host;
        Self { context, case, server, client, before: BTreeMap::new() }
    }

    fn read(&self, fact: FactPath) -> Result<Value, Abort> {
        let host = &self.context.fleet[if fact.side == "client" { self.client } else { self.server }];
        let Some(defined) = self.context.definitions.facts.get(fact.name) else {
            return match (fact.name, Memory::from_str(fact.name, false)) {
                ("host", _) => Ok(host.name().into()),
                ("cores", _) => Ok(host.link()?.hello.cores.into()),
                (_, Ok(kind)) => Ok(host.inventory(kind)?.visible.len().into()),
                (name, Err(_)) => Err(Abort::error(Cause::Input, format!("unknown fact `{name}`"))),
            };
        };
        let program = host.program(defined.command.fill(&self.case.scope)?);
        let answer = if fact.when == When::Always { host.ask_once(&program)? } else { host.ask(&program)? };
        if answer.exit != Exit::SUCCESS {
            let reason = format!("the fact `{}` on {}: {}", fact.name, host.name(), answer.summary());
            return Err(Abort::error(Cause::Host, reason));
        }
        Ok(number_or_word(answer.text().trim()))
    }

    fn value(&self, path: &str, fact: FactPath) -> Result<Value, Abort> {
        let before = || self.before.get(path).cloned().unwrap_or_default();
        match fact.when {
            When::Always | When::After => self.read(fact),
            When::Before => Ok(before()),
            When::Delta => {
                let after = self.read(fact)?;
                difference(&before(), &after).ok_or_else(|| {
                    Abort::error(Cause::Host, format!("the fact `{}` is `{after}`, which is no number", fact.name))
                })
            }
        }
    }

    /// If an expression does not hold: it, with the facts that it saw.
    pub fn unmet(&self, expr: &Expr, scope: &Scope) -> Result<Option<String>, Abort> {
        let mut values = Vec::new();
        for (path, fact) in paths(expr) {
            values.push((path, self.value(path, fact)?));
        }
        if expr.holds(&nest(scope, &values))? {
            return Ok(None);
        }
        if values.is_empty() {
            return Ok(Some(expr.source().to_owned()));
        }
        let seen: Vec<String> = values.iter().map(|(path, value)| format!("{path} is {}", print(value))).collect();
        Ok(Some(format!("{}, but {}", expr.source(), seen.join(" and "))))
    }

    /// Reads what the assertions want to know from before the test.
    pub fn read_before(&mut self) -> Result<(), Abort> {
        for (path, fact) in self.case.assertions.iter().flat_map(paths) {
            if matches!(fact.when, When::Before | When::Delta) && !self.before.contains_key(path) {
                self.before.insert(path, self.read(fact)?);
            }
        }
        Ok(())
    }

    /// Holds a test that has passed to its assertions.
    pub fn assert(&self, so_far: Verdict) -> Result<Verdict, Abort> {
        if !so_far.is_pass() {
            return Ok(so_far);
        }
        for expr in &self.case.assertions {
            if let Some(unmet) = self.unmet(expr, &self.case.scope)? {
                return Ok(Verdict::fail(Cause::Assertion, format!("assert {unmet}")));
            }
        }
        Ok(so_far)
    }
}

fn number_or_word(text: &str) -> Value {
    if let Ok(whole) = text.parse::<i128>() {
        whole.into()
    } else if let Ok(real) = text.parse::<f64>() {
        real.into()
    } else {
        text.into()
    }
}

/// Whole numbers stay whole, since a counter of bytes outgrows a float's digits.
fn difference(before: &Value, after: &Value) -> Option<Value> {
    if let (Ok(before), Ok(after)) = (i128::try_from(before.clone()), i128::try_from(after.clone()))
        && let Some(difference) = after.checked_sub(before)
    {
        return Some(difference.into());
    }
    Some((f64::try_from(after.clone()).ok()? - f64::try_from(before.clone()).ok()?).into())
}

/// Adds values under dotted paths.
fn nest(scope: &Scope, values: &[(&str, Value)]) -> Scope {
    let mut branches = BTreeMap::<&str, Vec<(&str, Value)>>::new();
    let mut leaves = Vec::new();
    for (path, value) in values {
        match path.split_once('.') {
            Some((name, rest)) => branches.entry(name).or_default().push((rest, value.clone())),
            None => leaves.push((*path, value.clone())),
        }
    }
    let branches = branches.into_iter().map(|(name, below)| (name, nest(&Scope::default(), &below).to_value()));
    scope.with(leaves).with(branches)
}
