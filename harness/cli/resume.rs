//! `--resume`: going on with a run that was interrupted or killed.

use std::ffi::OsString;
use std::path::Path;

use crate::format::case::CaseResult;
use crate::format::run::{PlanRecord, RunReport};
use crate::input::InputError;
use crate::model::MASK;
use crate::model::verdict::Outcome;
use crate::stored::results::{self, REPORT};

pub const REPETITIONS_LEFT: &str = "interrupted before the repetitions were over";

fn read(directory: &Path) -> Result<RunReport, InputError> {
    results::read_file(&directory.join(REPORT))
}

/// The earlier run's command line, and then the words of this one, which win.
pub fn with_earlier_flags(directory: &Path, words: &[OsString]) -> Result<Vec<OsString>, InputError> {
    let refuse = |why: &str| InputError::at("--resume", format!("{why}; repeat its flags beside --resume"));
    let earlier = read(directory)?.run.map(|header| header.argv).unwrap_or_default();
    if earlier.first().is_none_or(|command| command != "run") {
        return Err(refuse("that run has no `fabrun run` command on record"));
    }
    if earlier.iter().any(|word| word.ends_with(MASK)) {
        return Err(refuse("that run was given a secret, which is not on record"));
    }
    let mut all = words[..2].to_vec();
    // Only filters follow `--`.
    let (flags, filters) = earlier[1..].split_at(earlier[1..].iter().take_while(|word| *word != "--").count());
    all.extend(flags.iter().map(OsString::from));
    all.extend_from_slice(&words[2..]);
    all.extend(filters.iter().map(OsString::from));
    Ok(all)
}

/// What the run in this directory has done for good, if it is a run of this plan.
pub fn finished_part(directory: &Path, plan: &PlanRecord, repetitions: usize) -> Result<RunReport, InputError> {
    let mut earlier = read(directory)?;
    let shard = |plan: &PlanRecord| (plan.shard_index, plan.shard_count);
    if earlier.plan.as_ref().is_none_or(|its| its.fingerprint != plan.fingerprint || shard(its) != shard(plan)) {
        let why = "holds a run of another plan: the files, selection or shard differ";
        return Err(InputError::at("--resume", format!("{} {why}", directory.display())));
    }
    let is_finished = |case: &CaseResult| match case.outcome() {
        Outcome::NotRun => false,
        Outcome::Passed => case.repetitions.unwrap_or(1) >= repetitions,
        _ => true,
    };
    earlier.cases.retain(is_finished);
    earlier.errors.retain(|error| !results::says_killed(error) && error != REPETITIONS_LEFT);
    Ok(earlier)
}
