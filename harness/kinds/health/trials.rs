//! Holds the parts of one launch to one check, and to each other.

use indexmap::IndexMap;
use minijinja::Value;
use minijinja::value::ValueKind;

use super::keys::{Check, Relation};
use super::readings::{Examined, HostReadings, NoValue};
use crate::model::host_ranges::{by_value, describe_values};
use crate::model::name_some;
use crate::model::part::Part;
use crate::model::unit::rounded;
use crate::suite::template::{Expr, Template, TemplateError, print};

/// One check on one part.
#[derive(Clone)]
pub struct Trial {
    pub host: String,
    pub part: String,
    pub device: Option<usize>,
    pub value: Value,
    pub expected: String,
    pub standing: Standing,
}

#[derive(Clone)]
pub enum Standing {
    Passed,
    Missed(Miss),
    /// With the reason.
    NotChecked(String),
}

#[derive(Clone)]
pub struct Miss {
    pub message: String,
    pub evidence: String,
    pub remedy: Option<String>,
    /// Set where like parts on several hosts differ and have no majority: which host has which value.
    pub split: Option<String>,
    /// A later launch could neither confirm it nor clear it.
    pub is_unconfirmed: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum CheckError {
    #[error(transparent)]
    Template(#[from] TemplateError),
    #[error("`{0}` is no number")]
    NoNumber(String),
}

impl Trial {
    fn not_checked(host: &str, part: &str, why: String) -> Self {
        Self {
            host: host.to_owned(),
            part: if part.is_empty() { Part::HOST } else { part }.to_owned(),
            device: None,
            value: Value::default(),
            expected: String::new(),
            standing: Standing::NotChecked(why),
        }
    }

    pub fn miss(&self) -> Option<&Miss> {
        if let Standing::Missed(miss) = &self.standing { Some(miss) } else { None }
    }

    pub fn excluded(host: &str, why: &str) -> Self {
        Self::not_checked(host, "", format!("excluded: {why}"))
    }
}

/// A part that the check applies to, with its value.
struct Candidate<'a> {
    examined: &'a Examined<'a>,
    value: Value,
}

pub struct Examiner<'a> {
    check: &'a Check,
    trials: Vec<Trial>,
}

impl<'a> Examiner<'a> {
    pub fn run(check: &'a Check, hosts: &[HostReadings], parts: &'a [Examined<'a>]) -> Result<Vec<Trial>, CheckError> {
        let mut examiner = Self { check, trials: Vec::new() };
        if check.not_checked.is_none() {
            hosts.iter().for_each(|host| examiner.note_gaps(host));
        }
        let mut candidates = Vec::new();
        for examined in parts.iter().filter(|examined| examined.part.kind == check.part) {
            candidates.extend(examiner.measure(examined)?);
        }
        if !check.compares_parts() {
            examiner.judge(&candidates, None)?;
            return Ok(examiner.trials);
        }
        let mut alone = examiner.compare(candidates, &check.like)?;
        if !check.else_like.is_empty() {
            alone = examiner.compare(alone, &check.else_like)?;
        }
        for Candidate { examined, value } in alone {
            let why = "there is nothing like it to compare with".to_owned();
            let trial = Trial::not_checked(examined.host, &examined.part.name, why);
            examiner.trials.push(Trial { value, device: examined.part.device, ..trial });
        }
        Ok(examiner.trials)
    }

    fn note_gaps(&mut self, readings: &HostReadings) {
        let own: Vec<&Part> = readings.parts.iter().filter(|part| part.kind == self.check.part).collect();
        let mut gaps = readings.gaps.clone();
        gaps.extend(own.iter().filter_map(|part| part.not_checked.clone()));
        if own.is_empty() && gaps.is_empty() {
            gaps.push(format!("the program says nothing of the part `{}`", self.check.part));
        }
        self.trials.extend(gaps.into_iter().map(|why| Trial::not_checked(&readings.host, "", why)));
    }

    /// Where a reading is missing, the part is entered as not checked.
    fn known(&mut self, examined: &Examined, value: Result<Value, NoValue>) -> Result<Option<Value>, CheckError> {
        match value {
            Ok(value) => return Ok(Some(value)),
            Err(NoValue::Mistake(mistake)) => return Err(mistake.into()),
            Err(NoValue::Unknown(_)) if self.check.not_checked.is_some() => {}
            Err(NoValue::Unknown(why)) => self.trials.push(Trial::not_checked(examined.host, &examined.part.name, why)),
        }
        Ok(None)
    }

    fn evaluate(&mut self, examined: &Examined, expr: &Expr) -> Result<Option<Value>, CheckError> {
        self.known(examined, examined.evaluate(expr, &examined.scope))
    }

    fn measure(&mut self, examined: &'a Examined<'a>) -> Result<Option<Candidate<'a>>, CheckError> {
        let check = self.check;
        if let Some(condition) = &check.when
            && !self.evaluate(examined, condition)?.is_some_and(|holds| holds.is_true())
        {
            return Ok(None);
        }
        if let Some(why) = &check.not_checked {
            self.trials.push(Trial::not_checked(examined.host, &examined.part.name, why.fill(&examined.scope)?));
        }
        let Some(value) = &check.value else { return Ok(None) };
        Ok(self.evaluate(examined, value)?.map(|value| Candidate { examined, value }))
    }

    /// Judges the parts that have a like one, and returns the others.
    fn compare(&mut self, candidates: Vec<Candidate<'a>>, like: &[Expr]) -> Result<Vec<Candidate<'a>>, CheckError> {
        let mut groups = IndexMap::<Vec<String>, Vec<Candidate>>::new();
        'candidates: for candidate in candidates {
            let mut traits = Vec::new();
            for expr in like {
                let Some(value) = self.evaluate(candidate.examined, expr)? else { continue 'candidates };
                traits.push(print(&value));
            }
            groups.entry(traits).or_default().push(candidate);
        }
        let mut alone = Vec::new();
        for mut group in groups.into_values() {
            if group.len() == 1 {
                alone.append(&mut group);
            } else {
                let typical = self.typical(&group);
                self.judge(&group, Some(typical))?;
            }
        }
        Ok(alone)
    }

    /// The commonest value, or the median. Of two in the middle it is the better, since a figure between them is no part's.
    fn typical(&self, group: &[Candidate]) -> Value {
        let mut values: Vec<&Value> = group.iter().map(|candidate| &candidate.value).collect();
        values.sort();
        let typical = match self.check.bound() {
            Some((Relation::AtLeast, _)) => values[values.len() / 2],
            Some((Relation::AtMost, _)) => values[(values.len() - 1) / 2],
            _ => values.chunk_by(|a, b| a == b).max_by_key(|same| same.len()).map_or(values[0], |same| same[0]),
        };
        typical.clone()
    }

    fn judge(&mut self, group: &[Candidate], typical: Option<Value>) -> Result<(), CheckError> {
        let check = self.check;
        let Some((relation, bound)) = check.bound() else { return Ok(()) };
        let mut trials = Vec::new();
        for Candidate { examined, value } in group {
            let scope = examined.scope.with(typical.clone().map(|typical| ("typical", typical)));
            let Some(limit) = self.known(examined, examined.evaluate(bound, &scope))? else { continue };
            let (holds, words) = match relation {
                Relation::Is => (*value == limit, ""),
                Relation::AtLeast => (number(value)? >= number(&limit)?, "at least "),
                Relation::AtMost => (number(value)? <= number(&limit)?, "at most "),
            };
            let expected = format!("{words}{}", show(check, &limit));
            let standing = if holds {
                Standing::Passed
            } else {
                Standing::Missed(self.miss(examined, value, typical.as_ref(), &expected))
            };
            let named = Trial::not_checked(examined.host, &examined.part.name, String::new());
            trials.push(Trial { device: examined.part.device, value: value.clone(), expected, standing, ..named });
        }
        if typical.is_some() {
            self.mark_split(&mut trials, relation);
        }
        self.trials.append(&mut trials);
        Ok(())
    }

    /// Without a majority, nothing says which side is wrong. Within one host, that host is at fault either way.
    fn mark_split(&self, trials: &mut [Trial], relation: Relation) {
        let misses = trials.iter().filter(|trial| trial.miss().is_some()).count();
        let Some(any_miss) = trials.iter().find_map(Trial::miss).cloned() else { return };
        if misses * 2 < trials.len() {
            return;
        }
        let is_one_host = trials.iter().all(|trial| trial.host == trials[0].host);
        if is_one_host && relation != Relation::Is {
            return;
        }
        let place = |trial: &Trial| if is_one_host { trial.part.clone() } else { trial.host.clone() };
        let places: Vec<String> = trials.iter().map(place).collect();
        let values = trials.iter().map(|trial| show(self.check, &trial.value));
        let split = describe_values(&by_value(places.iter().map(String::as_str).zip(values)));
        // Which of equally common values was taken for the typical one is chance.
        for trial in trials.iter_mut().filter(|trial| trial.miss().is_some() || relation == Relation::Is) {
            let mut miss = trial.miss().unwrap_or(&any_miss).clone();
            if relation == Relation::Is {
                miss.message = format!("no majority for {}: {split}", self.check.what);
                miss.evidence = format!("measured {}", show(self.check, &trial.value));
                trial.expected = "that of a majority".to_owned();
            }
            miss.split = (!is_one_host).then(|| split.clone());
            trial.standing = Standing::Missed(miss);
        }
    }

    /// A text that needs a missing reading is left out, so that the finding is not lost with it.
    fn miss(&self, examined: &Examined, value: &Value, typical: Option<&Value>, expected: &str) -> Miss {
        let check = self.check;
        let value = show(check, value);
        let typical = typical.map(|typical| show(check, typical)).unwrap_or_default();
        let shown = [("value", value.as_str()), ("typical", &typical), ("expected", expected)];
        let scope = examined.scope.with(shown.map(|(name, text)| (name, Value::from(text))));
        let fill = |text: &Option<Template>| text.as_ref()?.fill(&scope).ok();
        let what = &check.what;
        let figures = format!("measured {value}, expected {expected}");
        Miss {
            message: fill(&check.says).unwrap_or_else(|| format!("{what}: {value}; expected {expected}")),
            evidence: fill(&check.evidence).map_or(figures.clone(), |more| format!("{figures}; {more}")),
            remedy: fill(&check.remedy),
            split: None,
            is_unconfirmed: false,
        }
    }
}

pub fn number(value: &Value) -> Result<f64, CheckError> {
    // A var such as 0.80 stays text, since it would not print back as it was written.
    print(value).parse().map_err(|_| CheckError::NoNumber(print(value)))
}

/// For people, with the check's unit.
pub fn show(check: &Check, value: &Value) -> String {
    let text = in_words(value);
    match &check.unit {
        Some(unit) => format!("{text} {}", unit.name),
        None => text,
    }
}

pub fn in_words(value: &Value) -> String {
    let text = match (value.kind(), number(value)) {
        (ValueKind::Seq, _) => name_some(&value.try_iter().into_iter().flatten().collect::<Vec<_>>()),
        (ValueKind::Number, Ok(number)) => rounded(number),
        _ => print(value),
    };
    if text.is_empty() { "none".to_owned() } else { text }
}
