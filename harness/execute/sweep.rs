//! The kind `sweep`.

use super::Halt;
use super::measure::Study;
use crate::analysis::groups::time_at_largest;
use crate::analysis::sweep::{self, Findings, Hosts};
use crate::format::case::CaseResult;
use crate::format::measurements::{Suspect, SweepReport};
use crate::model::verdict::Outcome;
use crate::model::verdict::Verdict;

const THRESHOLD: f64 = 0.7;

impl Study<'_> {
    pub fn sweep(&self, result: &mut CaseResult) -> Result<Verdict, Halt> {
        let count = self.hosts.len();
        let rounds = match self.case.sweeps_pairs()? {
            true if count < 2 => return Ok(Verdict::skip("a sweep over pairs needs two hosts or more")),
            true => sweep::rounds(count),
            false => vec![(0..count).map(|host| vec![host]).collect()],
        };
        let (mut launched, mut size_bytes, mut first_failure) = (0, None, None);
        let threshold = self.case.get(|spec| spec.threshold).map_or(THRESHOLD, |it| it.0);
        let found = sweep::sweep(&rounds, threshold, &mut |round| {
            launched += 1;
            let all = self.run.hosts.map("measuring", round, |set| {
                let hosts: Vec<usize> = set.iter().map(|&position| self.hosts[position]).collect();
                self.measure(self.case, &hosts, &format!("round {launched} {}", self.names(set).join(" ")))
            });
            let mut times = Vec::new();
            for (set, measured) in round.iter().zip(all) {
                let measured = measured?;
                measured.report_to(result);
                let failure = match (measured.verdict.outcome, time_at_largest(&measured.rows)) {
                    (_, Some((size, time))) if *size_bytes.get_or_insert(size) == size => {
                        times.push(time);
                        continue;
                    }
                    (_, Some((size, _))) => format!("its largest size is {size} B, unlike the others'"),
                    // Hosts that cannot run what the others can are suspects too.
                    (Outcome::Failed | Outcome::Skipped, _) => measured.verdict.reason,
                    _ => return Err(Halt::Verdict(measured.verdict)),
                };
                let is_skip = measured.verdict.outcome == Outcome::Skipped;
                first_failure.take_if(|(_, _, was_skip)| *was_skip && !is_skip);
                first_failure.get_or_insert((self.names(set).join("-"), failure, is_skip));
                times.push(f64::INFINITY);
            }
            Ok(times)
        })?;

        let (suspects, report) = self.describe(&found, size_bytes.unwrap_or(0));
        let name =
            |it: &Suspect| format!("{} {}", if it.hosts.len() == 1 { "host" } else { "link" }, it.hosts.join("-"));
        let mut findings: Vec<String> = suspects.iter().map(name).collect();
        findings.extend(report.undecided.iter().map(|why| format!("undecided: {why}")));
        (result.suspects, result.sweep) = (Some(suspects), Some(report));
        match first_failure {
            Some((_, reason, true)) if size_bytes.is_none() => return Ok(Verdict::skip(reason)),
            Some((hosts, reason, _)) => findings.push(format!("on {hosts}: {reason}")),
            None => {}
        }
        Ok(match &findings[..] {
            [] if found.times.len() < 2 => {
                Verdict::inconclusive("undecided: a single measurement has nothing to be compared with")
            }
            [] => Verdict::pass(),
            [only] if found.outrunner.is_some() => Verdict::inconclusive(only),
            _ => Verdict::fail(findings.join("; ")),
        })
    }

    fn names(&self, set: &[usize]) -> Vec<String> {
        set.iter().map(|&position| self.run.site.hosts[self.hosts[position]].name.clone()).collect()
    }

    fn describe(&self, found: &Findings, size_bytes: u64) -> (Vec<Suspect>, SweepReport) {
        let count = self.hosts.len();
        let mut matrix = vec![vec![None; count]; count];
        for (set, &time) in found.times.iter().filter(|(_, time)| time.is_finite()) {
            let (a, b) = (set[0], set[set.len() - 1]);
            (matrix[a][b], matrix[b][a]) = (Some(time), Some(time));
        }
        let undecided = |(set, why): &(Hosts, &str)| format!("{} is slow, and {why}", self.names(set).join("-"));
        let hosts = self.names(&(0..count).collect::<Vec<_>>());
        let outrun =
            found.outrunner.iter().map(|set| format!("most are much slower than {}", self.names(set).join("-")));
        let report = SweepReport {
            hosts,
            size_bytes,
            matrix,
            undecided: found.undecided.iter().map(undecided).chain(outrun).collect(),
        };
        (found.culprits.iter().map(|set| Suspect { hosts: self.names(set) }).collect(), report)
    }
}
