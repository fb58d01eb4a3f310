//! Evaluates one check on the parts of one launch, and compares like parts with each other.

use std::cmp::Ordering;
use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::Value;
use minijinja::value::ValueKind;

use super::check::{CheckBound, HealthCheck, Rule};
use super::readings::{HostReadings, PartView, Snapshot};
use super::values::{number, show};
use crate::format::measurements::TargetResult;
use crate::input::unknown;
use crate::model::coverage::Gap;
use crate::model::metric::Better;
use crate::suite::template::{Expr, Scope, Template, print};
use crate::verdict::classes::Classes;
use crate::verdict::compare::{
    Items, Majority, Outliers, Peer, PeerComparison, Presence, missing_items, version_order,
};
use crate::verdict::observation::{Blame, CheckLevel, Fault, Figure, Observation, Proof, Status, Target};

/// What reports show of an observation.
#[derive(Clone)]
pub enum CheckData {
    Nothing,
    /// How the program has ended.
    Program(Box<TargetResult>),
    /// A part's value. `expected` is `None` if the part could not be judged.
    Reading {
        value: Value,
        expected: Option<Arc<str>>,
        is_within_host: bool,
    },
}

/// What the comparison with its peers or its reference has made of a part.
struct PartComparison<'a> {
    typical: &'a Value,
    blame: Option<Blame>,
    /// Its only peers were the other parts of its host.
    is_within_host: bool,
    /// The parts differ, and nothing says which of them is right.
    is_tie: bool,
}

/// A part that the check applies to, with its value.
struct Candidate<'a> {
    view: &'a PartView<'a>,
    value: Value,
    /// Its value by the reference, which then stands for its peers.
    by_reference: Option<Value>,
}

/// Evaluates one check on one launch.
pub struct Evaluator<'a> {
    /// The check's id, for messages about mistakes in it.
    id: &'a str,
    check: &'a HealthCheck,
    snapshot: &'a Snapshot<'a>,
    classes: &'a Classes,
    observations: Vec<Observation<CheckData>>,
    /// The latest limit with its text, cached because most parts have the same limit.
    expected: Option<(Value, Arc<str>)>,
}

impl<'a> Evaluator<'a> {
    pub fn run(
        id: &'a str,
        check: &'a HealthCheck,
        snapshot: &'a Snapshot,
        classes: &'a Classes,
    ) -> Vec<Observation<CheckData>> {
        let mut evaluator = Self { id, check, snapshot, classes, observations: Vec::new(), expected: None };
        let views = snapshot.parts.get(check.keys.part.as_str()).map_or(&[][..], Vec::as_slice);
        match &check.rule {
            Rule::NotChecked { reason } => evaluator.list_unchecked(views, reason),
            Rule::Includes { value } => {
                for host in snapshot.hosts {
                    evaluator.list_gaps(host);
                }
                evaluator.find_missing_items(views, value);
            }
            Rule::Compare { value, bound } => {
                for host in snapshot.hosts {
                    evaluator.list_gaps(host);
                }
                let candidates = evaluator.measure(views, value, bound);
                evaluator.judge_all(candidates, bound);
            }
        }
        evaluator.observations
    }

    fn observe(&mut self, target: &Target, status: Status, data: CheckData) {
        self.observations.push(Observation::new(&self.check.identity, target.clone(), status).with_data(data));
    }

    fn check_error(&self, why: impl std::fmt::Display) -> Status {
        Status::not_checked(Gap::Error, format!("{}: {why}", self.id))
    }

    fn evaluate(&self, view: &PartView, expr: &Expr, scope: &Scope) -> Result<Value, Status> {
        match self.snapshot.missing(view, expr) {
            Some(missing) => Err(missing),
            None => expr.value(scope).map_err(|why| self.check_error(why)),
        }
    }

    fn applies(&self, view: &PartView) -> Result<bool, Status> {
        let Some(condition) = &self.check.keys.when else { return Ok(true) };
        Ok(self.evaluate(view, condition, &view.scope)?.is_true())
    }

    fn list_unchecked(&mut self, views: &[PartView], reason: &Template) {
        for view in views {
            let status = match self.applies(view) {
                Ok(true) => match reason.fill(&view.scope) {
                    Ok(why) => Status::not_checked(Gap::Unsupported, why),
                    Err(why) => self.check_error(why),
                },
                Err(broken @ Status::NotChecked(Gap::Error, _)) => broken,
                Ok(false) | Err(_) => continue,
            };
            self.observe(&view.target, status, CheckData::Nothing);
        }
    }

    /// Records why a host has given no parts of the check's kind, or not all.
    fn list_gaps(&mut self, readings: &HostReadings) {
        let kind = &self.check.keys.part;
        let of_kind = || readings.parts.iter().filter(|part| part.kind == *kind);
        let mut gaps: Vec<Status> = readings.skips.iter().map(|&why| Status::not_checked(Gap::Absent, why)).collect();
        gaps.extend(readings.parse_error.as_deref().map(|why| Status::not_checked(Gap::Error, why)));
        for part in of_kind() {
            gaps.extend(
                part.not_checked.as_deref().map(|why| Status::not_checked(part.gap.unwrap_or(Gap::Absent), why)),
            );
        }
        if readings.is_complete && gaps.is_empty() && of_kind().next().is_none() {
            gaps.push(if self.snapshot.knows_part(kind) {
                Status::not_checked(Gap::Absent, format!("the program says nothing of the part `{kind}`"))
            } else {
                self.check_error(unknown("part", kind, self.snapshot.kinds()))
            });
        }
        for gap in gaps {
            self.observe(&Target::host(readings.host), gap, CheckData::Nothing);
        }
    }

    fn measure(&mut self, views: &'a [PartView<'a>], expr: &Expr, bound: &CheckBound) -> Vec<Candidate<'a>> {
        let mut candidates = Vec::new();
        for view in views {
            match self.value_of(view, expr, bound) {
                Ok(Some(value)) => {
                    let by_reference = self.reference(view, expr).filter(|_| bound.compares_parts());
                    candidates.push(Candidate {
                        view,
                        value,
                        by_reference: by_reference.and_then(|scope| expr.value(&scope).ok()),
                    });
                }
                Ok(None) => {}
                Err(gap) => self.observe(&view.target, gap, CheckData::Nothing),
            }
        }
        candidates
    }

    /// The part as the reference has it, if the check would apply to that and compare the two.
    fn reference(&self, view: &PartView, expr: &Expr) -> Option<Scope> {
        let scope = view.reference_for(expr)?;
        let keys = &self.check.keys;
        let is_like = |like: &[Expr]| like.iter().all(|expr| expr.value(&scope).ok() == expr.value(&view.scope).ok());
        let applies = keys.when.as_ref().is_none_or(|condition| condition.holds(&scope).unwrap_or(false));
        (applies && (is_like(&keys.like) || (!keys.else_like.is_empty() && is_like(&keys.else_like)))).then_some(scope)
    }

    /// The part's value. `None` where the check does not apply.
    fn value_of(&self, view: &PartView, expr: &Expr, bound: &CheckBound) -> Result<Option<Value>, Status> {
        if !self.applies(view)? {
            return Ok(None);
        }
        let value = self.evaluate(view, expr, &view.scope)?;
        if bound.better.is_some() {
            self.number(&value)?;
        }
        self.snapshot.missing(view, &bound.limit).map_or(Ok(Some(value)), Err)
    }

    fn number(&self, value: &Value) -> Result<f64, Status> {
        number(value).ok_or_else(|| self.check_error(format!("`{}` is no number", print(value))))
    }

    fn judge_all(&mut self, candidates: Vec<Candidate<'a>>, bound: &CheckBound) {
        if !bound.compares_parts() {
            for candidate in &candidates {
                self.judge(candidate, bound, None);
            }
            return;
        }
        let keys = &self.check.keys;
        for candidate in &candidates {
            self.judge_by_reference(candidate, bound);
        }
        let needs_peers: Vec<bool> = candidates.iter().map(|candidate| candidate.by_reference.is_none()).collect();
        let mut alone = self.compare(&candidates, &needs_peers, &keys.like, bound);
        if !keys.else_like.is_empty() && alone.contains(&true) {
            alone = self.compare(&candidates, &alone, &keys.else_like, bound);
        }
        for (Candidate { view, value, .. }, _) in candidates.into_iter().zip(alone).filter(|&(_, is_alone)| is_alone) {
            self.observe(
                &view.target,
                Status::no_peer(),
                CheckData::Reading { value, expected: None, is_within_host: false },
            );
        }
    }

    fn judge_by_reference(&mut self, candidate: &Candidate, bound: &CheckBound) {
        let Some(typical) = &candidate.by_reference else { return };
        // `judge` reports a limit that cannot be worked out.
        let is_met = self.limit(candidate, bound, Some(typical)).is_ok_and(|(_, is_met)| is_met);
        let is_ahead = self.check.keys.ordered && version_order(&print(&candidate.value), &print(typical)).is_gt();
        let blame = (!is_met).then_some(if is_ahead { Blame::Ahead } else { Blame::Own });
        self.judge(candidate, bound, Some(PartComparison { typical, blame, is_within_host: false, is_tie: false }));
    }

    /// Judges the `wanted` candidates that have a peer in their class of hosts. Returns which have none.
    fn compare(&mut self, candidates: &[Candidate], wanted: &[bool], like: &[Expr], bound: &CheckBound) -> Vec<bool> {
        let mut groups = IndexMap::<(&str, Vec<Value>), Vec<usize>>::new();
        for (position, Candidate { view, .. }) in candidates.iter().enumerate() {
            match like.iter().map(|expr| self.evaluate(view, expr, &view.scope)).collect() {
                Ok(traits) => groups.entry((self.classes.of(&view.target.host), traits)).or_default().push(position),
                Err(gap) if wanted[position] => self.observe(&view.target, gap, CheckData::Nothing),
                Err(_) => {}
            }
        }
        let mut alone = vec![false; candidates.len()];
        for positions in groups.into_values() {
            if let [position] = positions[..] {
                alone[position] = wanted[position];
                continue;
            }
            let group: Vec<&Candidate> = positions.iter().map(|&position| &candidates[position]).collect();
            let comparisons = match bound.better {
                Some(better) => self.find_outliers(&group, better, &bound.limit),
                None => self.find_minority(&group),
            };
            let is_within_host = group.iter().all(|other| other.view.target.host == group[0].view.target.host);
            let has_order = bound.better.is_some() || self.check.keys.ordered;
            let is_tie = !has_order && comparisons.iter().all(|comparison| comparison.blame.is_some());
            for (position, PeerComparison { typical, blame }) in positions.into_iter().zip(comparisons) {
                if wanted[position] {
                    let typical = &group[typical].value;
                    let compared = PartComparison { typical, blame, is_within_host, is_tie };
                    self.judge(&candidates[position], bound, Some(compared));
                }
            }
        }
        alone
    }

    /// Judges each item that some host of a class has. The item stands as the part in what is observed.
    fn find_missing_items(&mut self, views: &[PartView], expr: &Expr) {
        let mut lists = Vec::new();
        for view in views {
            match self
                .applies(view)
                .and_then(|applies| applies.then(|| self.items_of(view, expr, &view.scope)).transpose())
            {
                Ok(items) => lists.extend(items.map(|items| (view, items))),
                Err(gap) => self.observe(&view.target, gap, CheckData::Nothing),
            }
        }
        lists.retain(|(view, items)| !self.find_missing_by_reference(view, expr, items));
        for class in self.classes.split(&lists, |(view, _)| &view.target.host) {
            if let [(view, _)] = class[..] {
                self.observe(&view.target, Status::no_peer(), CheckData::Nothing);
                continue;
            }
            let peers: Vec<_> =
                class.iter().map(|(view, items)| Peer { host: &view.target.host, value: items }).collect();
            for (item, presences) in missing_items(&self.check.identity.what, &peers) {
                for (&&(view, _), presence) in class.iter().zip(presences) {
                    if let Some(presence) = presence {
                        self.observe_item(view, item, presence, false);
                    }
                }
            }
        }
    }

    /// Returns false if the reference has no such list.
    fn find_missing_by_reference(&mut self, view: &PartView, expr: &Expr, items: &Items) -> bool {
        let Some(Ok(expected)) = self.reference(view, expr).map(|scope| self.items_of(view, expr, &scope)) else {
            return false;
        };
        for item in expected.keys() {
            let presence = if items.contains_key(item) { Presence::Present } else { Presence::Missing(Blame::Own) };
            self.observe_item(view, item, presence, true);
        }
        true
    }

    /// A mapping gives each item's role. In a list, each item is a role of its own.
    fn items_of(&self, view: &PartView, expr: &Expr, scope: &Scope) -> Result<Items, Status> {
        let items = self.evaluate(view, expr, scope)?;
        let role_of = |item: &Value| match items.kind() {
            ValueKind::Map => items.get_item(item).unwrap_or_default(),
            _ => item.clone(),
        };
        if !matches!(items.kind(), ValueKind::Seq | ValueKind::Map) {
            return Err(self.check_error(format!("`{}` is no list", print(&items))));
        }
        Ok(items.try_iter().into_iter().flatten().map(|item| (print(&item), print(&role_of(&item)))).collect())
    }

    fn observe_item(&mut self, view: &PartView, item: &str, presence: Presence, is_by_reference: bool) {
        let (value, status) = match presence {
            Presence::Present => ("present", Status::Pass),
            Presence::Missing(blame) => {
                let candidate = Candidate {
                    view,
                    value: "missing".into(),
                    by_reference: is_by_reference.then(|| "present".into()),
                };
                let blame = self.soften(blame, view, None);
                ("missing", Status::Fail(Box::new(self.fault(&candidate, None, "present", false, blame))))
            }
        };
        let target = Target { part: Some(item.into()), ..view.target.clone() };
        let data = CheckData::Reading { value: value.into(), expected: Some("present".into()), is_within_host: false };
        self.observe(&target, status, data);
    }

    /// Takes the blame off a part where the check's `warn_when` holds, or cannot be worked out.
    fn soften(&self, blame: Blame, view: &PartView, typical: Option<&Value>) -> Blame {
        let Some(condition) = &self.check.keys.warn_when else { return blame };
        let scope = view.scope.with(typical.map(|typical| ("typical", typical.clone())));
        let is_sure = self.evaluate(view, condition, &scope).is_ok_and(|holds| !holds.is_true());
        if is_sure { blame } else { Blame::MaybeByDesign }
    }

    fn find_outliers(&self, group: &[&Candidate], better: Better, limit: &Expr) -> Vec<PeerComparison> {
        let limit = |part: usize, typical: f64| {
            let scope = group[part].view.scope.with([("typical", typical.into())]);
            // `judge` reports a limit that cannot be worked out.
            limit.value(&scope).ok().and_then(|limit| number(&limit)).unwrap_or(f64::NAN)
        };
        let allows_headroom = |part: usize| {
            let view = group[part].view;
            let spare_when = self.check.keys.spare_when.as_ref();
            spare_when.is_some_and(|expr| self.evaluate(view, expr, &view.scope).is_ok_and(|holds| holds.is_true()))
        };
        let show = |value: f64| show(self.check, &value.into());
        let rule = Outliers {
            what: &self.check.identity.what,
            better,
            limit: &limit,
            allows_headroom: &allows_headroom,
            show: &show,
        };
        let peers = group.iter().map(|Candidate { view, value, .. }| Peer {
            host: &view.target.host,
            value: number(value).unwrap_or_default(),
        });
        rule.compare(&peers.collect::<Vec<_>>())
    }

    fn find_minority(&self, group: &[&Candidate]) -> Vec<PeerComparison> {
        let order: fn(&&Value, &&Value) -> Ordering = |a, b| version_order(&print(a), &print(b));
        let show = |value: &&Value| show(self.check, value);
        let rule =
            Majority { what: &self.check.identity.what, order: self.check.keys.ordered.then_some(order), show: &show };
        let peers = group.iter().map(|Candidate { view, value, .. }| Peer { host: &view.target.host, value });
        rule.compare(&peers.collect::<Vec<_>>())
    }

    fn judge(&mut self, candidate: &Candidate, bound: &CheckBound, compared: Option<PartComparison>) {
        let Candidate { view, value, .. } = candidate;
        let typical = compared.as_ref().map(|compared| compared.typical);
        let is_within_host = compared.as_ref().is_some_and(|compared| compared.is_within_host);
        let is_tie = compared.as_ref().is_some_and(|compared| compared.is_tie);
        let (limit, is_met) = match self.limit(candidate, bound, typical) {
            Ok(found) => found,
            Err(gap) => return self.observe(&view.target, gap, CheckData::Nothing),
        };
        let blame = match compared.map(|compared| compared.blame) {
            // A limit of the form `is: typical + 1` decides by itself which parts fail.
            Some(blame) if bound.better.is_some() || bound.limit.source() == "typical" => blame,
            Some(blame) => (!is_met).then(|| blame.unwrap_or(Blame::Own)),
            None => (!is_met).then_some(Blame::Own),
        };
        let numbers = number(value).zip(number(&limit)).filter(|_| typical.is_some() && bound.better.is_some());
        let figure = numbers.map(|(value, limit)| Figure { value, limit });
        let expected = self.expected(limit, bound);
        let identity = &self.check.identity;
        let may_be_disturbed = identity.proof != Proof::Conclusive && identity.level == CheckLevel::Fail;
        let status = match (blame, &view.part.busy) {
            (None, _) => Status::Pass,
            (Some(_), Some(busy)) if may_be_disturbed => Status::Inconclusive(busy.as_str().into()),
            (Some(blame), _) => {
                let blame = self.soften(blame, view, typical);
                let mut fault = self.fault(candidate, typical, &expected, is_met, blame);
                if is_tie {
                    // This part may be the healthy one.
                    fault.remedy = fault.remedy.map(|remedy| format!("find out which is wrong, then {remedy}"));
                }
                Status::Fail(Box::new(fault))
            }
        };
        let observation = Observation::new(identity, view.target.clone(), status).with_figure(figure);
        self.observations.push(observation.with_data(CheckData::Reading {
            value: value.clone(),
            expected: Some(expected),
            is_within_host,
        }));
    }

    /// The part's limit, and whether its value meets that.
    fn limit(
        &self,
        Candidate { view, value, .. }: &Candidate,
        bound: &CheckBound,
        typical: Option<&Value>,
    ) -> Result<(Value, bool), Status> {
        let limit = match typical {
            Some(typical) => bound.limit.value(&view.scope.with([("typical", typical.clone())])),
            None => bound.limit.value(&view.scope),
        };
        let limit = limit.map_err(|why| self.check_error(why))?;
        let is_met = match bound.better {
            None => *value == limit,
            Some(Better::Higher) => self.number(value)? >= self.number(&limit)?,
            Some(Better::Lower) => self.number(value)? <= self.number(&limit)?,
        };
        Ok((limit, is_met))
    }

    fn expected(&mut self, limit: Value, bound: &CheckBound) -> Arc<str> {
        if let Some((_, text)) = self.expected.as_ref().filter(|(latest, _)| *latest == limit) {
            return text.clone();
        }
        let relation = match bound.better {
            None => "",
            Some(Better::Higher) => "at least ",
            Some(Better::Lower) => "at most ",
        };
        let text: Arc<str> = format!("{relation}{}", show(self.check, &limit)).into();
        self.expected = Some((limit, text.clone()));
        text
    }

    /// Describes a failed part. A text that needs a missing reading is left out, so that the finding is not lost with
    /// it.
    fn fault(
        &self,
        candidate: &Candidate,
        typical: Option<&Value>,
        expected: &str,
        is_met: bool,
        blame: Blame,
    ) -> Fault {
        let check = self.check;
        let what = &check.identity.what;
        let value = show(check, &candidate.value);
        let typical = typical.map(|typical| show(check, typical)).unwrap_or_default();
        let shown = [("value", value.as_str()), ("typical", &typical), ("expected", expected)];
        let scope = candidate.view.scope.with(shown.map(|(name, text)| (name, Value::from(text))));
        let fill = |text: &Option<Template>| text.as_ref()?.fill(&scope).ok();
        let (message, figures) = if is_met {
            // Without a majority, the value that was taken for typical is uncertain too.
            (format!("no majority for {what}: it has {value}"), format!("measured {value}"))
        } else {
            let message = fill(&check.keys.says).unwrap_or_else(|| format!("{what}: {value}; expected {expected}"));
            let source = if candidate.by_reference.is_some() { " (by the reference)" } else { "" };
            (message + source, format!("measured {value}, expected {expected}"))
        };
        Fault {
            code: check.code(),
            message,
            evidence: Some(fill(&check.keys.evidence).map_or(figures.clone(), |more| format!("{figures}; {more}"))),
            remedy: fill(&check.keys.remedy),
            blame,
        }
    }
}
