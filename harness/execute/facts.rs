//! Asks hosts for their facts, for `requires` and `assert`.

use std::collections::BTreeMap;

use clap::ValueEnum;
use minijinja::Value;

use super::{Halt, Run};
use crate::model::Memory;
use crate::model::exit::Exit;
use crate::model::verdict::Verdict;
use crate::plan::Case;
use crate::plan::site::Seat;
use crate::suite::facts::{FactPath, When};
use crate::suite::template::{Expr, Scope, print};

pub struct Facts<'a> {
    run: &'a Run,
    case: &'a Case,
    /// The hosts of the first and the last process.
    ends: [usize; 2],
    /// By the path that names them.
    before: BTreeMap<&'a str, Value>,
}

fn paths(expr: &Expr) -> impl Iterator<Item = (&str, FactPath<'_>)> {
    expr.names().filter_map(|path| Some((path, FactPath::parse(path)?)))
}

impl<'a> Facts<'a> {
    pub fn new(run: &'a Run, case: &'a Case, seats: &[Seat]) -> Self {
        Self { run, case, ends: [seats[0].host, seats[seats.len() - 1].host], before: BTreeMap::new() }
    }

    fn read(&self, fact: FactPath) -> Result<Value, Halt> {
        let index = self.ends[usize::from(fact.side == "client")];
        let (run, host) = (self.run, &self.run.hosts[index]);
        let Some(defined) = run.fixtures.facts.get(fact.name) else {
            return Ok(match (fact.name, Memory::from_str(fact.name, false)) {
                ("host", _) => host.spec.name.as_str().into(),
                ("cores", _) => host.link()?.hello.cores.into(),
                (_, Ok(kind)) => run.inventory(index, kind)?.visible.len().into(),
                (name, Err(_)) => return Err(Halt::error(format!("unknown fact `{name}`"))),
            });
        };
        let program = run.program(index, defined.command.fill(&self.case.scope).map_err(Halt::error)?);
        let answer = if fact.when == When::Always { host.ask_once(&program) } else { host.ask(&program) }?;
        if answer.exit != Exit::SUCCESS {
            return Err(Halt::error(format!("the fact `{}` on {}: {}", fact.name, host.spec.name, answer.summary())));
        }
        let text = answer.text();
        let number =
            text.trim().parse::<i128>().map(Value::from).ok().or(text.trim().parse::<f64>().map(Value::from).ok());
        Ok(number.unwrap_or_else(|| text.trim().into()))
    }

    fn value(&self, path: &str, fact: FactPath) -> Result<Value, Halt> {
        let before = || self.before.get(path).cloned().unwrap_or_default();
        match fact.when {
            When::Always | When::After => self.read(fact),
            When::Before => Ok(before()),
            When::Delta => {
                let (before, after) = (before(), self.read(fact)?);
                let whole = i128::try_from(after.clone()).ok().zip(i128::try_from(before.clone()).ok());
                let real = f64::try_from(after.clone()).ok().zip(f64::try_from(before).ok());
                let delta = whole.and_then(|(after, before)| after.checked_sub(before)).map(Value::from);
                let delta = delta.or(real.map(|(after, before)| (after - before).into()));
                delta.ok_or_else(|| Halt::error(format!("the fact `{}` is `{after}`, which is no number", fact.name)))
            }
        }
    }

    /// If an expression does not hold: it, with the facts that it saw.
    pub fn unmet(&self, expr: &Expr, scope: &Scope) -> Result<Option<String>, Halt> {
        let values =
            paths(expr).map(|(path, fact)| Ok((path, self.value(path, fact)?))).collect::<Result<Vec<_>, Halt>>()?;
        if expr.holds(&nest(scope, &values)).map_err(Halt::error)? {
            return Ok(None);
        }
        let seen: Vec<String> = values.iter().map(|(path, value)| format!("{path} is {}", print(value))).collect();
        Ok(Some(if seen.is_empty() {
            expr.source().to_owned()
        } else {
            format!("{}, but {}", expr.source(), seen.join(" and "))
        }))
    }

    /// Reads what the assertions want to know from before the test.
    pub fn read_before(&mut self) -> Result<(), Halt> {
        let wanted = self.case.all(|spec| &spec.assert).flat_map(paths);
        for (path, fact) in wanted.filter(|(_, fact)| matches!(fact.when, When::Before | When::Delta)) {
            if !self.before.contains_key(path) {
                self.before.insert(path, self.read(fact)?);
            }
        }
        Ok(())
    }

    /// Holds a test that has passed to its assertions.
    pub fn assert(&self, so_far: Verdict) -> Result<Verdict, Halt> {
        for expr in self.case.all(|spec| &spec.assert).filter(|_| so_far.is_pass()) {
            if let Some(unmet) = self.unmet(expr, &self.case.scope)? {
                return Ok(Verdict::fail(format!("assert {unmet}")));
            }
        }
        Ok(so_far)
    }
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
    scope
        .with(leaves)
        .with(branches.into_iter().map(|(name, below)| (name, nest(&Scope::default(), &below).to_value())))
}
