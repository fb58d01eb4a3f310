//! Joins the reports of shards, and finds what is missing, repeated or foreign.

use std::collections::{BTreeMap, HashSet};

use super::hosts;
use crate::format::case::CaseResult;
use crate::format::run::RunHeader;
use crate::format::run::{FORMAT_VERSION, PlanRecord, RunReport};
use crate::model::verdict::Outcome;

/// `parts` are reports with their names. `wanted` are the ids of a plan that was given apart.
pub fn merge(parts: Vec<(String, RunReport)>, wanted: Option<Vec<String>>) -> RunReport {
    let mut merged = RunReport { version: FORMAT_VERSION, errors: shard_errors(&parts), ..RunReport::default() };
    let is_provable = wanted.is_some() || parts.iter().all(|(_, part)| part.plan.is_some());
    let mut planned: Vec<String> =
        parts.iter().flat_map(|(_, part)| &part.plan).flat_map(|plan| plan.ids.clone()).collect();
    planned = wanted.unwrap_or(planned);
    let fingerprint = parts.iter().find_map(|(_, part)| Some(part.plan.as_ref()?.fingerprint.clone()));
    let provider = parts.iter().find_map(|(_, part)| part.run.as_ref()?.provider.clone());
    merged.run = Some(RunHeader::of_this_process(provider));
    for (name, mut part) in parts {
        // Only a plan can say that a shard was meant to be empty.
        if part.cases.is_empty() && part.plan.is_none() {
            merged.errors.push(format!("{name} holds no case"));
        }
        hosts::merge(&mut merged.hosts, part.hosts);
        merged.started = merged.started.into_iter().chain(part.started).min();
        // The shards ran side by side.
        merged.duration_s = merged.duration_s.into_iter().chain(part.duration_s).reduce(f64::max);
        merged.errors.append(&mut part.errors);
        merged.cases.append(&mut part.cases);
        for (host, counts) in part.retries.into_iter().flat_map(|retries| retries.hosts) {
            let all = merged.retries.get_or_insert_default();
            let own = all.hosts.entry(host).or_default();
            (*own, all.total) = (own.plus(&counts), all.total.plus(&counts));
        }
    }

    let mut seen = HashSet::new();
    let known = planned.iter().collect::<HashSet<_>>();
    let repeated = list("repeated", merged.cases.iter().map(|case| &case.id).filter(|id| !seen.insert(id.to_string())));
    let foreign = list(
        "not in the plan",
        merged.cases.iter().map(|case| &case.id).filter(|id| is_provable && !known.contains(id)),
    );
    let absent = |id: &String| CaseResult::without_result(id);
    merged.cases.extend(planned.iter().filter(|id| seen.insert(id.to_string())).map(absent));
    let missing = list(
        "missing or not run",
        merged.cases.iter().filter(|case| case.outcome() == Outcome::NotRun).map(|case| &case.id),
    );
    merged.errors.extend([repeated, foreign, missing].into_iter().flatten());
    if merged.cases.is_empty() && merged.errors.is_empty() {
        merged.errors.push("no case has a result".to_owned());
    }
    merged.cases.sort_by(|a, b| a.id.cmp(&b.id));
    let whole = |fingerprint| PlanRecord { fingerprint, shard_index: 0, shard_count: 1, ids: planned };
    merged.plan = is_provable.then(|| whole(fingerprint.unwrap_or_default()));
    merged
}

fn list<T: ToString>(what: &str, items: impl Iterator<Item = T>) -> Option<String> {
    const SHOWN: usize = 10;
    let mut shown: Vec<String> = items.take(SHOWN + 1).map(|item| item.to_string()).collect();
    shown.iter_mut().skip(SHOWN).for_each(|last| *last = "and more".to_owned());
    (!shown.is_empty()).then(|| format!("{what}: {}", shown.join(", ")))
}

fn shard_errors(parts: &[(String, RunReport)]) -> Vec<String> {
    let plans: Vec<(&String, &PlanRecord)> =
        parts.iter().filter_map(|(name, part)| Some((name, part.plan.as_ref()?))).collect();
    let Some(&(first_name, first)) = plans.first() else { return Vec::new() };
    let mut errors = Vec::new();
    let mut names = BTreeMap::new();
    for (name, plan) in plans {
        let count = plan.shard_count;
        if (&plan.fingerprint, count) != (&first.fingerprint, first.shard_count) {
            errors.push(format!(
                "{name} is from a different plan than {first_name}: the files, selection or split differ"
            ));
        } else if let Some(other) = names.insert(plan.shard_index, name) {
            errors
                .push(format!("shard {}/{count} is repeated: {other} and {name}", plan.shard_index.saturating_add(1)));
        }
    }
    let missing = (0..first.shard_count).filter(|index| !names.contains_key(index));
    errors.extend(list("missing", missing.map(|index| format!("shard {}/{}", index + 1, first.shard_count))));
    errors
}
