//! The kind `straggler`: a group of ranks whose samples are scored while it runs.

use std::collections::HashMap;
use std::io::Write;
use std::time::{Duration, Instant};

use super::Halt;
use super::crew::Crew;
use super::ranks::Group;
use crate::agent::command::OWN_NAME;
use crate::analysis::straggler::{self, Detector, Settings};
use crate::analysis::views::text;
use crate::event::Event;
use crate::format::case::CaseResult;
use crate::format::measurements::StragglerReport;
use crate::model::Memory;
use crate::model::ranks::{RankState, name_ranks};
use crate::model::verdict::Verdict;
use crate::plan::Case;
use crate::plan::launch::Launch;
use crate::plan::ranks::RankRequest;
use crate::suite::measure::Score;
use crate::sys::lock;

const REPORT_INTERVAL: Duration = Duration::from_secs(10);
const STALL_AFTER: Duration = Duration::from_secs(10);
const LOG: &str = "straggler.log";
/// Of more flagged GPUs than this, NVML is asked about the first.
const MAX_EVIDENCE: usize = 16;

pub fn run(case: &Case, crew: &mut Crew, launches: Vec<Launch>, result: &mut CaseResult) -> Result<Verdict, Halt> {
    let crowding = crowding(case, crew, &launches)?;
    let mut group = Group::new(case, crew, launches)?;
    for rank in &group.ranks {
        let mut reports = lock(&rank.reports);
        reports.samples = Some(Vec::new());
        reports.sample_pattern = case.get(|spec| spec.sample_pattern.as_ref()).map(|pattern| pattern.0.clone());
    }
    // An earlier run may have used the same directory.
    let _ = std::fs::remove_file(crew.logs.join(LOG));
    let mut detector = Detector::new(settings(case), group.ranks.len());
    let mut reporter = Reporter { is_crowded: crowding.is_some(), evidence: HashMap::new() };
    let interval = case.get(|spec| spec.report_interval).map_or(REPORT_INTERVAL, |interval| interval.0);
    let max_time = case.get(|spec| spec.max_time).map(|limit| limit.0).filter(|limit| !limit.is_zero());
    let (mut pulse, mut reported, mut stalled) = (Pulse::new(group.ranks.len()), None, Vec::new());

    let by_exits = group.supervise(crew, result, &mut |crew, group| {
        take_samples(group, &mut detector).into_iter().for_each(|rank| pulse.beat(rank));
        let Some(began) = pulse.first else {
            return Ok(max_time.is_none_or(|limit| crew.started.elapsed() < limit + STALL_AFTER));
        };
        let reported = reported.get_or_insert(began);
        if reported.elapsed() >= interval {
            *reported = Instant::now();
            if let Some(mut report) = detector.interval() {
                let text = reporter.publish(&mut report, &format!("after {:.0?}", began.elapsed()), crew, group)?;
                (crew.run.notify)(Event::Note(format!("{}, {}", case.id, text.trim_end())));
                if !report.flagged.is_empty() && case.flag(|spec| spec.stop_if_detected) {
                    return Ok(false);
                }
            }
        }
        let is_over = max_time.is_some_and(|limit| began.elapsed() >= limit);
        if is_over {
            stalled = group.ranks_where(crew, |state| state == RankState::Running);
            stalled.retain(|&rank| pulse.has_stalled(rank));
        }
        Ok(!is_over)
    })?;

    take_samples(&group, &mut detector);
    let (mut report, otherwise) = detector.finish();
    reporter.publish(&mut report, "over the whole run", crew, &group)?;
    report.log = Some(crew.logs.join(LOG));
    let verdict = match crowding {
        _ if !by_exits.is_pass() => by_exits,
        _ if !stalled.is_empty() => {
            Verdict::fail(format!("{} had stopped reporting long before `max_time`", name_ranks(&stalled)))
        }
        Some(crowding) if !otherwise.outcome.is_bad() => Verdict::inconclusive(crowding),
        _ => straggler::judge(&report, otherwise, &case.all(|spec| &spec.expect_flagged).copied().collect::<Vec<_>>()),
    };
    result.straggler = Some(report);
    let log = std::fs::read(crew.logs.join(LOG)).unwrap_or_default();
    Ok(match case.all(|spec| &spec.expect_report).find(|pattern| verdict.is_pass() && !pattern.0.is_match(&log)) {
        Some(pattern) => Verdict::fail(format!("expected report `{}` is missing", pattern.0)),
        None => verdict,
    })
}

fn settings(case: &Case) -> Settings {
    let default = Settings::default();
    let scores = case.get(|spec| Some(&spec.scores).filter(|scores| !scores.is_empty()));
    Settings {
        sections: case.layers.iter().flat_map(|layer| layer.sections.clone()).collect(),
        floors: case
            .layers
            .iter()
            .flat_map(|layer| &layer.floor)
            .map(|(name, it)| (name.clone(), it.0.as_secs_f64()))
            .collect(),
        relative: scores.is_none_or(|scores| scores.contains(&Score::Relative)),
        individual: scores.is_none_or(|scores| scores.contains(&Score::Individual)),
        relative_threshold: case.get(|spec| spec.threshold).map_or(default.relative_threshold, |it| it.0),
        individual_threshold: case
            .get(|spec| spec.individual_threshold)
            .map_or(default.individual_threshold, |it| it.0),
        min_samples: case.get(|spec| spec.min_samples).unwrap_or(default.min_samples),
        warmup_samples: case.get(|spec| spec.warmup_samples).unwrap_or(default.warmup_samples),
        print_ranks: case.get(|spec| spec.print_ranks),
    }
}

/// Ranks that share cores slow each other, so their timings accuse nobody.
fn crowding(case: &Case, crew: &Crew, launches: &[Launch]) -> Result<Option<String>, Halt> {
    let cores_each = RankRequest::of(case)?.resources.get("cpu").copied().unwrap_or(1.0);
    let mut by_machine = HashMap::<String, usize>::new();
    for host in launches.iter().map(|launch| &crew.run.hosts[launch.seat.host]) {
        let hello = &host.link()?.hello;
        let ranks = by_machine.entry(hello.machine.clone()).or_default();
        *ranks += 1;
        if *ranks as f64 * cores_each > hello.cores as f64 + 1e-9 {
            return Ok(Some(format!("more ranks than cores: {} has {} cores", host.spec.name, hello.cores)));
        }
    }
    Ok(None)
}

/// Returns the ranks that had any.
fn take_samples(group: &Group, detector: &mut Detector) -> Vec<usize> {
    let mut heard = Vec::new();
    for (number, rank) in group.ranks.iter().enumerate() {
        let samples = lock(&rank.reports).samples.replace(Vec::new()).unwrap_or_default();
        heard.extend((!samples.is_empty()).then_some(number));
        samples.into_iter().for_each(|(section, seconds, kind)| detector.add(number, &section, seconds, kind));
    }
    heard
}

/// When samples came, so that `max_time` neither counts a slow start nor covers up a hang.
struct Pulse {
    first: Option<Instant>,
    /// Each rank's latest sample, and its longest pause before that.
    ranks: Vec<Option<(Instant, Duration)>>,
}

impl Pulse {
    fn new(ranks: usize) -> Self {
        Self { first: None, ranks: vec![None; ranks] }
    }

    fn beat(&mut self, rank: usize) {
        self.first.get_or_insert_with(Instant::now);
        let pause = self.ranks[rank].map(|(latest, longest)| latest.elapsed().max(longest));
        self.ranks[rank] = Some((Instant::now(), pause.unwrap_or_default()));
    }

    fn has_stalled(&self, rank: usize) -> bool {
        self.ranks[rank].is_some_and(|(latest, longest)| latest.elapsed() > STALL_AFTER.max(longest * 4))
    }
}

struct Reporter {
    is_crowded: bool,
    /// By rank. It is taken when a rank is first flagged, since a GPU at rest is not throttled.
    evidence: HashMap<usize, String>,
}

impl Reporter {
    /// Says where each rank runs, and appends the report to the log.
    fn publish(
        &mut self,
        report: &mut StragglerReport,
        heading: &str,
        crew: &Crew,
        group: &Group,
    ) -> Result<String, Halt> {
        report.flagged.retain(|_| !self.is_crowded);
        for (scores, Launch { seat, grant, .. }) in
            report.ranks.iter_mut().zip(group.ranks.iter().map(|rank| &rank.launch))
        {
            let host = &crew.run.hosts[seat.host];
            (scores.host, scores.device) =
                (Some(host.spec.name.clone()), grant.device.as_ref().map(|device| device.index));
            scores.finding.take_if(|_| self.is_crowded);
            let gpu = grant.device.as_ref().filter(|_| seat.memory == Memory::Cuda && scores.finding.is_some());
            if let Some(gpu) =
                gpu.filter(|_| self.evidence.len() < MAX_EVIDENCE && !self.evidence.contains_key(&scores.rank))
            {
                let argv = vec![OWN_NAME.to_owned(), "gpu-health".to_owned(), gpu.uuid.clone().unwrap_or_default()];
                let answer = host.ask(&crew.run.program(seat.host, argv));
                let said = answer.map(|it| if it.stdout.is_empty() { it.summary() } else { it.text() });
                self.evidence.insert(scores.rank, said.unwrap_or_else(|error| error.to_string()));
            }
            scores.evidence = self.evidence.get(&scores.rank).cloned();
        }
        let (text, path) = (format!("{heading}:\n{}", text::stragglers(report)), crew.logs.join(LOG));
        let written = std::fs::File::options()
            .append(true)
            .create(true)
            .open(&path)
            .and_then(|mut log| log.write_all(text.as_bytes()));
        written.map(|()| text).map_err(|error| Halt::error(format!("cannot write {}: {error}", path.display())))
    }
}
