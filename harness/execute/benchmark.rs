//! The kind `benchmark`: the launches of a study, the repeat of what is noisy, and the gates.

use super::Halt;
use super::measure::Study;
use crate::analysis::gates::{self, DEFAULT_TOLERANCE_PERCENT};
use crate::analysis::groups::{self, Table, is_of};
use crate::analysis::overhead;
use crate::analysis::parse::Flaw;
use crate::format::case::CaseResult;
use crate::format::measurements::{BenchmarkReport, Group};
use crate::model::metric::variant_label;
use crate::model::verdict::Outcome;
use crate::model::verdict::Verdict;
use crate::plan::launch::base_commands;
use crate::stored::artefacts::{self, Launched, Phase};
use crate::suite::measure::Stability;
use crate::yaml::Either;

struct Benchmark<'a> {
    study: &'a Study<'a>,
    result: &'a mut CaseResult,
    launched: Vec<Launched>,
    /// Why each variant was skipped, if it was.
    skips: Vec<Option<String>>,
}

impl Study<'_> {
    pub fn benchmark(&self, result: &mut CaseResult) -> Result<Verdict, Halt> {
        let started = chrono::Utc::now();
        let mut commands = self.case.forms().map(base_commands).collect::<Result<Vec<_>, _>>()?.concat();
        commands.dedup();
        result.benchmark = Some(BenchmarkReport { artefacts: self.logs.clone(), commands, overhead: Vec::new() });
        let mut benchmark =
            Benchmark { study: self, result, launched: Vec::new(), skips: vec![None; self.case.variants.len()] };
        let verdict = benchmark.run();

        // What was measured before a failure or an interrupt is kept.
        let groups =
            benchmark.result.groups.take().unwrap_or_else(|| benchmark.groups(|phase| phase == Phase::Original));
        let written =
            artefacts::write(&self.logs, &self.case.id, started, benchmark.settings(), &benchmark.launched, &groups);
        result.groups = Some(groups);
        written
            .map_err(|error| Halt::error(format!("cannot write the artefacts in {}: {error}", self.logs.display())))
            .and(verdict)
    }
}

impl Benchmark<'_> {
    fn stability(&self) -> Option<Stability> {
        let case = self.study.case;
        match case.get(|spec| spec.stability.as_ref()) {
            Some(Either::Long(stability)) => Some(*stability),
            Some(Either::Short(is_on)) => is_on.then(Stability::default),
            None => (!case.measures_overhead()).then(Stability::default),
        }
    }

    fn warmups(&self) -> usize {
        let case = self.study.case;
        case.get(|spec| spec.warmup_launches).map_or(case.measures_overhead().into(), usize::from)
    }

    fn tolerance(&self) -> f64 {
        let own = self.study.case.get(|spec| spec.tolerance).map(|it| it.0);
        self.study.run.settings.tolerance_percent.or(own).unwrap_or(DEFAULT_TOLERANCE_PERCENT)
    }

    fn settings(&self) -> serde_json::Value {
        let (case, settings) = (self.study.case, &self.study.run.settings);
        serde_json::json!({
            "variants": case.variants.iter().map(|(variant, _)| variant).collect::<Vec<_>>(),
            "launches": case.launches().ok(),
            "warmup_launches": self.warmups(),
            "stability": self.stability().map(|it| serde_json::json!({"cv_percent": it.cv.0, "max_size_bytes": it.max_size.0})),
            "overhead": case.measures_overhead(),
            "tolerance_percent": self.tolerance(),
            "baseline": settings.baseline.as_ref().map(|it| it.path.display().to_string()),
            "repeat_from": settings.repeat_from.as_ref().map(|it| it.path.display().to_string()),
        })
    }

    fn groups(&self, chosen: impl Fn(Phase) -> bool) -> Vec<Group> {
        let launches = self.launched.iter().filter(|launch| chosen(launch.phase));
        groups::summarize(&launches.map(|launch| launch.table.clone()).collect::<Vec<_>>())
    }

    fn run(&mut self) -> Result<Verdict, Halt> {
        let (case, earlier) = (self.study.case, self.study.run.settings.repeat_from.as_ref());
        let mut order: Vec<usize> = (0..case.variants.len()).collect();
        let mut originals = if let Some(earlier) = earlier {
            let (groups, _) = earlier.of(&case.id).unwrap_or_default();
            let (groups, others): (Vec<_>, Vec<_>) =
                groups.into_iter().partition(|group| case.variants.iter().any(|(variant, _)| is_of(group, variant)));
            let path = earlier.path.display();
            if groups.is_empty() {
                return Err(Halt::error(format!("{path} has none of this case's variants")));
            }
            if let Some(other) = others.first() {
                let (count, example) = (others.len(), variant_label(&other.variant));
                self.result.warnings.push(format!(
                    "left out {count} of the groups in {path} that this case has no variant for, such as {example}"
                ));
            }
            groups
        } else {
            (0..self.warmups()).try_for_each(|_| self.launch_each(&order, Phase::Warmup))?;
            for _ in 0..case.launches()? {
                self.launch_each(&order, Phase::Original)?;
                // A B B A, so that a drift favours neither side.
                if case.measures_overhead() {
                    order.reverse();
                }
            }
            self.groups(|phase| phase == Phase::Original)
        };
        let note = self.repeat(&mut originals);
        self.result.groups = Some(originals.clone());
        let note = note?;
        if let Some(skip) =
            self.skips.iter().flatten().next().filter(|_| self.launched.iter().all(|it| it.table.rows.is_empty()))
        {
            return Ok(Verdict::skip(skip));
        }
        for ((variant, _), skip) in case.variants.iter().zip(&self.skips) {
            self.result
                .warnings
                .extend(skip.as_ref().map(|why| format!("{} was skipped: {why}", variant_label(variant))));
        }
        let judged = if earlier.is_some() { self.groups(|_| true) } else { originals };
        let has_limits = case.forms().any(|form| form.all(|spec| &spec.limits).next().is_some());
        let has_gates = has_limits || case.measures_overhead() || self.study.run.settings.baseline.is_some();
        let verdicts = match &judged[..] {
            [] => Vec::from_iter(has_gates.then(|| Verdict::inconclusive(format!("{note}, and no gate was judged")))),
            _ => [self.gates(&judged, earlier.is_some()), self.overhead(&judged)].concat(),
        };
        Ok(gates::gravest(&verdicts).unwrap_or(Verdict::new(Outcome::Passed, note)))
    }

    fn launch_each(&mut self, variants: &[usize], phase: Phase) -> Result<(), Halt> {
        for &position in variants {
            if self.skips[position].is_none() {
                self.launch(position, phase)?;
            }
        }
        Ok(())
    }

    fn launch(&mut self, position: usize, phase: Phase) -> Result<(), Halt> {
        let (variant, case) = &self.study.case.variants[position];
        let values: String = variant.values().map(|value| format!(" {value}")).collect();
        let name = format!("{:03} {}{values}", self.launched.len() + 1, phase.name());
        let (started, mut measured) = (chrono::Utc::now(), self.study.measure(case, self.study.hosts, &name)?);
        let earlier = self.launched.iter().map(|it| &it.table).find(|it| it.variant == *variant && !it.rows.is_empty());
        let sizes = |rows: &[crate::analysis::parse::Row]| {
            rows.iter().map(|row| row.size_bytes).collect::<std::collections::BTreeSet<_>>()
        };
        match (measured.verdict.outcome, earlier) {
            (Outcome::Passed, Some(earlier)) if sizes(&earlier.rows) != sizes(&measured.rows) => {
                measured.verdict =
                    Verdict::fail(Flaw::CutShort("two launches have different sizes".to_owned()).to_string());
            }
            (Outcome::Skipped, Some(_)) => {
                measured.verdict = Verdict::fail(format!("{} after it had run before", measured.verdict.reason))
            }
            (Outcome::Skipped, None) => self.skips[position] = Some(measured.verdict.reason.clone()),
            _ => {}
        }
        measured.report_to(self.result);
        let table = Table { variant: variant.clone(), rows: measured.rows };
        self.launched.push(Launched { phase, started, table, processes: measured.details.processes });
        let Verdict { outcome, reason } = measured.verdict;
        let reason = if variant.is_empty() { reason } else { format!("{}: {reason}", variant_label(variant)) };
        if outcome.is_bad() { Err(Halt::Verdict(Verdict { outcome, reason })) } else { Ok(()) }
    }

    /// Runs the noisy variants again, and says what it did.
    fn repeat(&mut self, originals: &mut [Group]) -> Result<String, Halt> {
        let (Some(stability), case) = (self.stability(), self.study.case) else { return Ok(String::new()) };
        let is_noisy = |group: &&Group| group.cv_percent > stability.cv.0 && group.size_bytes <= stability.max_size.0;
        let mut noisy: Vec<usize> = (0..case.variants.len()).collect();
        noisy.retain(|&position| {
            originals.iter().filter(is_noisy).any(|group| is_of(group, &case.variants[position].0))
        });
        if originals.iter().all(|group| group.samples < 2) {
            return Ok("no group has the two samples that it takes to see noise; raise `launches`".to_owned());
        } else if noisy.is_empty() {
            return Ok(format!("no group is noisy (CV over {}%), so nothing was repeated", stability.cv.0));
        }
        for replicate in [Phase::Repeat1, Phase::Repeat2] {
            (0..case.launches()?).try_for_each(|_| self.launch_each(&noisy, replicate))?;
            noisy.reverse();
        }
        groups::attach_repeat(originals, &self.groups(|phase| matches!(phase, Phase::Repeat1 | Phase::Repeat2)));
        Ok(format!("repeated {} of {} variants as noisy", noisy.len(), case.variants.len()))
    }

    /// `is_partial` is set where only the noisy variants were measured.
    fn gates(&self, groups: &[Group], is_partial: bool) -> Vec<Verdict> {
        let case = self.study.case;
        let mut verdicts = Vec::new();
        for (variant, form) in &case.variants {
            let own: Vec<Group> = groups.iter().filter(|group| is_of(group, variant)).cloned().collect();
            // A limit for another variant is that variant's to meet, and one for none must not go unnoticed.
            let is_anothers = |limit: &&gates::Limit| {
                !limit.is_for(variant) && case.variants.iter().any(|(other, _)| limit.is_for(other))
            };
            let limits = form.all(|spec| &spec.limits).filter(|limit| !is_anothers(limit) && !own.is_empty());
            verdicts.extend(limits.flat_map(|limit| limit.judge(&own)));
        }
        let Some(baseline) = &self.study.run.settings.baseline else { return verdicts };
        let commands = self.result.benchmark.as_ref().map(|benchmark| &benchmark.commands);
        match baseline.of(&case.id) {
            None => verdicts
                .push(Verdict::inconclusive(format!("{} has no baseline for this case", baseline.path.display()))),
            Some((_, Some(then))) if Some(&then) != commands => {
                verdicts.push(Verdict::inconclusive("the baseline is from other commands"))
            }
            Some((mut before, _)) => {
                before.retain(|it| !is_partial || groups.iter().any(|group| group.variant == it.variant));
                verdicts.extend(gates::against_baseline(groups, &before, self.tolerance()));
            }
        }
        verdicts
    }

    fn overhead(&mut self, groups: &[Group]) -> Vec<Verdict> {
        let case = self.study.case;
        let ([(without, _), (with, _)], true) = (&case.variants[..], case.measures_overhead()) else {
            return Vec::new();
        };
        let (mut verdicts, mut overheads) = (Vec::new(), Vec::new());
        for after in groups.iter().filter(|group| is_of(group, with)) {
            let mut like = after.clone();
            like.variant.extend(without.clone());
            overheads.extend(
                groups.iter().find(|group| group.is_like(&like)).map(|before| overhead::compare(before, after)),
            );
        }
        if let Some(most) = case.get(|spec| spec.max_overhead) {
            verdicts.extend(overheads.iter().filter_map(|overhead| overhead::judge(overhead, most.0)));
        }
        verdicts.extend(overheads.is_empty().then(|| Verdict::inconclusive("the two variants have no size in common")));
        self.result.warnings.extend(groups.iter().filter_map(overhead::noise_warning));
        self.result.benchmark.get_or_insert_default().overhead = overheads;
        verdicts
    }
}
