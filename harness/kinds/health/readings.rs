//! From what the programs have printed to parts whose readings expressions can see.

use std::collections::HashMap;
use std::time::SystemTime;

use minijinja::Value;

use crate::execute::context::{Context, LatestReadings};
use crate::format::measurements::TargetResult;
use crate::kinds::study::meter::{Measured, read_log};
use crate::model::part::Part;
use crate::model::rank_lines;
use crate::model::verdict::{Cause, Outcome, Verdict};
use crate::suite::template::{Expr, Scope, TemplateError};
use crate::sys::lock;

/// All that one host has said in one launch.
pub struct HostReadings {
    pub host: String,
    pub parts: Vec<Part>,
    /// Why its program, or that of one of its devices, has given none.
    pub gaps: Vec<String>,
}

/// When a launch began and ended, by the runner's clock.
#[derive(Clone, Copy)]
pub struct Period {
    pub began: SystemTime,
    pub ended: SystemTime,
}

/// Output that cannot be read fails its target.
pub fn by_host(targets: &mut [TargetResult], launches: &[Measured]) -> Vec<HostReadings> {
    let mut all: Vec<HostReadings> = Vec::new();
    for (target, launch) in targets.iter_mut().zip(launches) {
        let mut parts = Vec::new();
        if target.outcome == Outcome::Passed {
            // It is a line of readings, which says nothing to people.
            target.last_line.clear();
            match parts_of(launch) {
                Ok(found) => parts = found,
                Err(flaw) => (target.outcome, target.cause, target.reason) = (flaw.outcome, flaw.cause, flaw.reason),
            }
        }
        let gap = match target.outcome {
            Outcome::Passed => None,
            Outcome::Skipped => Some(target.reason.clone()),
            _ => Some("its program has failed".to_owned()),
        };
        match all.last_mut() {
            Some(last) if last.host == target.host => {
                last.parts.append(&mut parts);
                last.gaps.extend(gap);
            }
            _ => all.push(HostReadings { host: target.host.clone(), parts, gaps: Vec::from_iter(gap) }),
        }
    }
    all
}

fn parts_of(launch: &Measured) -> Result<Vec<Part>, Verdict> {
    let mut parts = Vec::new();
    for log in launch.details.processes.iter().filter_map(|process| process.log.as_deref()) {
        for line in read_log(log)?.lines().filter(|line| line.contains("\"part\"")) {
            for (text, part) in rank_lines::objects::<Part>(line) {
                let bad = || Verdict::fail(Cause::Output, format!("a line of readings cannot be read: {text:.200}"));
                parts.push(part.ok_or_else(bad)?);
            }
        }
    }
    if parts.is_empty() {
        return Err(Verdict::fail(Cause::Output, "it has printed no readings"));
    }
    Ok(parts)
}

/// The readings that each host gave before this case, for `rise`.
pub type Earlier = HashMap<String, LatestReadings>;

pub fn earlier(context: &Context) -> Earlier {
    lock(&context.readings).clone()
}

/// A host that has been read by several programs keeps each one's latest.
pub fn remember(context: &Context, command: &str, all: &[HostReadings], period: Period) {
    let mut latest = lock(&context.readings);
    for readings in all.iter().filter(|readings| readings.gaps.is_empty()) {
        let own = LatestReadings { time: period.began, parts: readings.parts.clone().into() };
        latest.insert(key(command, &readings.host), own);
    }
}

pub fn key(command: &str, host: &str) -> String {
    format!("{command} on {host}")
}

/// A part with all that an expression about it can see.
pub struct Examined<'a> {
    pub host: &'a str,
    pub part: &'a Part,
    pub scope: Scope,
    host_part: Option<&'a Part>,
}

pub enum NoValue {
    /// Why a reading is missing.
    Unknown(String),
    Mistake(TemplateError),
}

impl<'a> Examined<'a> {
    pub fn all_of(
        readings: &'a HostReadings,
        earlier: Option<&LatestReadings>,
        period: Period,
        common: &Scope,
    ) -> Vec<Self> {
        let seconds =
            |time: SystemTime, since| Value::from(time.duration_since(since).unwrap_or_default().as_secs_f64());
        let host_part = readings.parts.iter().find(|part| part.kind == Part::HOST);
        let mut of_host = vec![
            ("began", seconds(period.began, SystemTime::UNIX_EPOCH)),
            ("ended", seconds(period.ended, SystemTime::UNIX_EPOCH)),
            ("host", Scope::default().with(host_part.into_iter().flat_map(values)).to_value()),
        ];
        of_host.extend(earlier.map(|earlier| ("elapsed_s", seconds(period.ended, earlier.time))));
        let of_host = common.with(of_host);

        let examine = |part: &'a Part| {
            let before =
                earlier.and_then(|it| it.parts.iter().find(|own| own.kind == part.kind && own.name == part.name));
            let rise = Scope::default().with(before.into_iter().flat_map(|before| rises(before, part)));
            let scope =
                of_host.with([("name", part.name.as_str().into()), ("rise", rise.to_value())]).with(values(part));
            Self { host: &readings.host, part, scope, host_part }
        };
        readings.parts.iter().filter(|part| part.exists()).map(examine).collect()
    }

    /// Its names are looked for first, since a missing one must never let a comparison pass.
    pub fn evaluate(&self, expr: &Expr, scope: &Scope) -> Result<Value, NoValue> {
        match expr.names().find_map(|path| self.absence(path, scope)) {
            Some(why) => Err(NoValue::Unknown(why)),
            None => expr.value(scope).map_err(NoValue::Mistake),
        }
    }

    fn absence(&self, path: &str, scope: &Scope) -> Option<String> {
        const NO_EARLIER: &str = "there is no earlier reading to compare with";
        let lack = |part: Option<&Part>, name: &str| {
            if part.is_some_and(|part| part.readings.contains_key(name)) {
                return None;
            }
            let why = part.and_then(|part| part.unknown.get(name).cloned());
            Some(why.unwrap_or_else(|| format!("there is no reading `{name}`")))
        };
        let mut names = path.split('.');
        match (names.next()?, names.next()) {
            ("host", Some(name)) => lack(self.host_part, name),
            ("rise", Some(name)) => {
                let has_risen = scope.get("rise")?.get_attr(name).is_ok_and(|rise| !rise.is_undefined());
                lack(Some(self.part), name).or((!has_risen).then(|| NO_EARLIER.to_owned()))
            }
            (name, _) if scope.get(name).is_some() && !self.part.unknown.contains_key(name) => None,
            ("elapsed_s", _) => Some(NO_EARLIER.to_owned()),
            (name, _) => lack(Some(self.part), name),
        }
    }
}

fn values(part: &Part) -> impl Iterator<Item = (&str, Value)> {
    part.readings.iter().map(|(name, value)| (name.as_str(), Value::from(minijinja::value::Serde(value))))
}

fn rises<'a>(before: &'a Part, now: &'a Part) -> impl Iterator<Item = (&'a str, Value)> {
    now.readings.iter().filter_map(|(name, now)| {
        let before = before.readings.get(name)?;
        // Whole numbers stay whole, since a counter can outgrow a float's digits.
        let rise = match (before.as_u64(), now.as_u64()) {
            (Some(before), Some(now)) => Value::from(i128::from(now) - i128::from(before)),
            _ => Value::from(now.as_f64()? - before.as_f64()?),
        };
        Some((name.as_str(), rise))
    })
}
