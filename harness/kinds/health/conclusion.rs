//! From one check's trials to its findings, and to what reports show of it.

use indexmap::{IndexMap, IndexSet};

use super::keys::{Check, Gravity, Relation};
use super::trials::{Miss, Standing, Trial, in_words, number, show};
use crate::format::case::CaseResult;
use crate::format::health::{CheckResult, HealthReport, NotChecked};
use crate::model::finding::{Code, Finding, Subject};
use crate::model::host_ranges::fold;
use crate::model::metric::{Better, Labels, Metric, MetricSummary, Source};
use crate::model::part::Part;
use crate::model::unit::Unit;
use crate::model::verdict::Outcome;
use crate::model::{first_few, name_some};

/// Of the different values in one row.
const MOST_SHOWN: usize = 4;

pub struct Conclusion<'a> {
    pub name: &'a str,
    pub check: &'a Check,
    pub trials: &'a [Trial],
}

fn hosts_of<'a>(trials: impl IntoIterator<Item = &'a Trial>) -> Vec<String> {
    Vec::from_iter(trials.into_iter().map(|trial| trial.host.clone()).collect::<IndexSet<_>>())
}

impl Conclusion<'_> {
    pub fn enter(&self, report: &mut HealthReport, result: &mut CaseResult) {
        let findings = self.findings();
        if self.check.severity == Gravity::Note {
            result.warnings.extend(notes(&findings));
        } else {
            result.findings.extend(findings);
        }
        if self.check.metric {
            result.metrics.extend(self.trials.iter().filter_map(|trial| self.metric(trial)));
        }
        report.checks.extend(self.rows());
        report.not_checked.extend(self.not_checked());
    }

    fn misses(&self) -> impl Iterator<Item = (&Trial, &Miss)> {
        self.trials.iter().filter_map(|trial| Some((trial, trial.miss()?)))
    }

    fn findings(&self) -> Vec<Finding> {
        let check = self.check;
        let has_pass = self.trials.iter().any(|trial| matches!(trial.standing, Standing::Passed));
        let hosts = hosts_of(self.misses().map(|(trial, _)| trial));
        // What all hosts miss says more about the limit, or about how they were all set up, than about any one.
        if let Some((trial, miss)) = self.misses().next()
            && !has_pass
            && hosts.len() > 1
            && !check.conclusive
            && !check.compares_parts()
        {
            let is_alike = self.misses().all(|(_, other)| other.message == miss.message);
            let example = if is_alike { String::new() } else { format!(", such as {}", trial.host) };
            let message = format!("on every host that was checked{example}: {}", miss.message);
            return vec![self.of_fleet(trial, miss, message)];
        }
        let mut findings = Vec::new();
        let mut splits = IndexSet::new();
        for (trial, miss) in self.misses() {
            let Some(split) = &miss.split else {
                findings.push(self.finding(trial, miss));
                continue;
            };
            if splits.insert(split) {
                findings.push(self.of_fleet(trial, miss, format!("no majority for {}: {split}", check.what)));
            }
            // A wrong result could be either side's, and the lesser of two figures is at least in doubt.
            if check.conclusive || check.is.is_none() {
                findings.push(self.finding(trial, miss).into_warning());
            }
        }
        findings
    }

    fn finding(&self, trial: &Trial, miss: &Miss) -> Finding {
        let subject = if trial.device.is_some() { Subject::Device } else { Subject::Host };
        let code = match self.check {
            check if check.compares_parts() && check.metric => Code::Slow,
            check if check.compares_parts() => Code::Differs,
            _ => Code::Limit,
        };
        let finding = Finding {
            device: trial.device,
            part: Some(trial.part.clone()),
            evidence: Some(miss.evidence.clone()),
            remedy: miss.remedy.clone(),
            ..Finding::new(subject, vec![trial.host.clone()], code, &miss.message)
        };
        if self.check.severity == Gravity::Fail && !miss.is_unconfirmed { finding } else { finding.into_warning() }
    }

    fn of_fleet(&self, trial: &Trial, miss: &Miss, message: String) -> Finding {
        let code = if miss.split.is_some() { Code::Differs } else { Code::Limit };
        Finding { subject: Subject::Fleet, hosts: Vec::new(), device: None, code, message, ..self.finding(trial, miss) }
    }

    fn outcome(&self, trial: &Trial) -> Option<Outcome> {
        match &trial.standing {
            Standing::Passed => Some(Outcome::Passed),
            Standing::Missed(miss) if self.check.severity == Gravity::Fail && !miss.is_unconfirmed => {
                Some(Outcome::Failed)
            }
            Standing::Missed(_) => Some(Outcome::Inconclusive),
            Standing::NotChecked(_) => None,
        }
    }

    fn metric(&self, trial: &Trial) -> Option<MetricSummary> {
        let better = if self.check.bound()?.0 == Relation::AtMost { Better::Lower } else { Better::Higher };
        let unit = self.check.unit.clone().unwrap_or(Unit::other(""));
        let value = unit.to_base(number(&trial.value).ok()?);
        let metric = Metric { name: self.name.to_owned().into(), unit, better, is_derived: false };
        let source = Source { host: Some(trial.host.clone()), device: trial.device, ..Source::default() };
        Some(MetricSummary {
            outcome: self.outcome(trial).filter(|&outcome| outcome != Outcome::Passed),
            objection: trial.miss().map(|miss| miss.message.clone()),
            ..MetricSummary::new(&metric, Labels::default(), source, 1, value)
        })
    }

    fn rows(&self) -> Vec<CheckResult> {
        let mut groups = IndexMap::<_, Vec<&Trial>>::new();
        for trial in self.trials {
            let Some(outcome) = self.outcome(trial) else { continue };
            let wrong_value = trial.miss().map(|_| in_words(&trial.value));
            groups.entry((outcome.name(), &trial.expected, wrong_value)).or_default().push(trial);
        }
        let row = |trials: Vec<&Trial>| {
            Some(CheckResult {
                name: self.name.to_owned(),
                what: self.check.what.clone(),
                outcome: self.outcome(trials[0])?,
                hosts: hosts_of(trials.iter().copied()),
                parts: Vec::from_iter(trials.iter().map(|trial| trial.part.clone()).collect::<IndexSet<_>>()),
                expected: trials[0].expected.clone(),
                measured: self.measured(&trials),
            })
        };
        groups.into_values().filter_map(row).collect()
    }

    fn measured(&self, trials: &[&Trial]) -> String {
        let mut values: Vec<_> = trials.iter().map(|trial| &trial.value).collect();
        values.sort();
        values.dedup_by_key(|value| in_words(value));
        match values[..] {
            [least, .., most] if least.is_number() => format!("{} to {}", in_words(least), show(self.check, most)),
            _ => first_few(values.iter().map(|value| show(self.check, value)), MOST_SHOWN).join("; "),
        }
    }

    fn not_checked(&self) -> Vec<NotChecked> {
        let mut groups = IndexMap::<&str, Vec<&Trial>>::new();
        for trial in self.trials {
            if let Standing::NotChecked(why) = &trial.standing {
                groups.entry(why).or_default().push(trial);
            }
        }
        let has_judged = |host: &String| self.trials.iter().any(|it| it.host == *host && self.outcome(it).is_some());
        let entry = |(why, trials): (&str, Vec<&Trial>)| {
            let hosts = hosts_of(trials.iter().copied());
            let mut what = self.check.what.clone();
            let is_of_parts = self.check.not_checked.is_some() && trials[0].part != Part::HOST;
            if is_of_parts || hosts.first().is_some_and(has_judged) {
                let parts: IndexSet<&String> = trials.iter().map(|trial| &trial.part).collect();
                what += &format!(" ({})", name_some(&Vec::from_iter(parts)));
            }
            NotChecked { what, why: why.to_owned(), hosts }
        };
        groups.into_iter().map(entry).collect()
    }
}

/// One for each message, with its hosts.
fn notes(findings: &[Finding]) -> Vec<String> {
    let mut groups = IndexMap::<&str, Vec<&Finding>>::new();
    for finding in findings {
        groups.entry(&finding.message).or_default().push(finding);
    }
    let note = |alike: Vec<&Finding>| {
        let is_one_part = alike.iter().all(|finding| finding.part == alike[0].part);
        let mut note = if is_one_part { alike[0].message_with_part() } else { alike[0].message.clone() };
        if let Some(remedy) = &alike[0].remedy {
            note += &format!("; {remedy}");
        }
        match fold(alike.iter().flat_map(|finding| &finding.hosts)) {
            hosts if hosts.is_empty() => note,
            hosts => format!("{hosts}: {note}"),
        }
    };
    groups.into_values().map(note).collect()
}
