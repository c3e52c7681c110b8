//! The order of the work, and its two readings: what is ready now, and the whole way there.

use std::collections::BTreeMap;

use crate::k8s::object::ObjectRef;
use crate::plan::notice::Notice;
use crate::plan::step::{Action, Step};
use crate::policy::slot::Stage;
use crate::rules::statefulset::{Outage, Rule, Set};
use crate::rules::work::{Move, Now, Operation, Work};
use crate::state::facts::HookCall;
use crate::state::record::Record;

enum Task {
    Once(Box<Move>),
    Set(usize, Rule),
}

#[derive(Default)]
pub(crate) struct Schedule {
    stages: BTreeMap<Stage, Vec<Task>>,
    sets: Vec<Set>,
    /// The wait that takes the place of all work but a recreate that is under way.
    pub pause: Option<Notice>,
}

/// The first stage that has not ended.
#[derive(Default)]
pub(crate) struct Frontier {
    pub operations: Vec<Operation>,
    pub waits: Vec<Notice>,
    pub failures: Vec<Notice>,
    pub is_paused: bool,
    has_disruption: bool,
}

/// Past this many steps to wait for, a stage's first step stands in for them, so that a plan's size stays linear.
const MOST_PREDECESSORS: usize = 32;

impl Schedule {
    pub fn add(&mut self, stage: Stage, next: impl Into<Option<Move>>) {
        if let Some(next) = next.into() {
            self.stages.entry(stage).or_default().push(Task::Once(Box::new(next)));
        }
    }

    /// Returns the set's index.
    pub fn add_set(&mut self, set: Set, rules: impl IntoIterator<Item = (Stage, Rule)>) -> usize {
        let index = self.sets.len();
        self.sets.push(set);
        rules.into_iter().for_each(|(stage, rule)| self.add_rule(stage, index, rule));
        index
    }

    pub fn add_rule(&mut self, stage: Stage, set: usize, rule: Rule) {
        self.stages.entry(stage).or_default().push(Task::Set(set, rule));
    }

    /// The members that are not available, in all sets.
    fn outages(&self) -> Vec<Outage> {
        self.sets.iter().flat_map(Set::outages).collect()
    }

    /// What will hold up a disruption, as nothing that is planned ends it.
    pub fn obstacles(&self) -> Vec<Notice> {
        self.sets.iter().flat_map(Set::obstacles).collect()
    }

    pub fn ill_health(&self) -> impl Iterator<Item = Notice> {
        self.sets.iter().filter_map(Set::ill_health)
    }

    /// What can be done now. `record` gets what has to be stored before that.
    pub fn frontier(&self, record: &mut Record) -> Frontier {
        let Some(pause) = &self.pause else { return self.frontier_up_to(None, record) };
        let urgent = self.frontier_up_to(Some(Stage::RESUME), record);
        if !urgent.is_empty() || self.frontier_up_to(None, &mut record.clone()).is_empty() {
            return urgent;
        }
        Frontier { waits: vec![pause.clone()], is_paused: true, ..Frontier::default() }
    }

    fn frontier_up_to(&self, last: Option<Stage>, record: &mut Record) -> Frontier {
        let outages = self.outages();
        let mut frontier = Frontier::default();
        for (stage, tasks) in self.stages.iter().take_while(|(stage, _)| last.is_none_or(|last| **stage <= last)) {
            let mut has_ended = true;
            for task in tasks {
                if !has_ended && stage.is_serial() {
                    break;
                }
                match task {
                    Task::Once(next) => has_ended &= frontier.take(next, record),
                    Task::Set(index, rule) => {
                        let set = &self.sets[*index];
                        for act in set.acts(*rule) {
                            let next = Move { step: set.describe(act), now: set.perform(act, &outages) };
                            has_ended &= frontier.take(&next, record);
                        }
                    }
                }
            }
            if !has_ended {
                break;
            }
        }
        frontier.waits.sort();
        frontier.waits.dedup();
        frontier
    }

    /// Plays the same rules to their end, taking each step to succeed and each wait to pass.
    /// The error names a set whose rules have no end.
    pub fn forecast(mut self) -> Result<Vec<Step>, ObjectRef> {
        let mut steps = Vec::with_capacity(self.sets.iter().map(Set::likely_steps).sum());
        let mut barrier = Vec::new();
        for (stage, tasks) in self.stages {
            let first = steps.len() + 1;
            let mut tails: Vec<usize> = Vec::new();
            for task in tasks {
                let mut last = if stage.is_one_at_a_time() { std::mem::take(&mut tails) } else { Vec::new() };
                let mut add = |batch: Vec<Step>| {
                    let start = steps.len() + 1;
                    for (id, step) in (start..).zip(batch) {
                        let after = match &last[..] {
                            [] if barrier.len() > MOST_PREDECESSORS && id > first => vec![first],
                            [] => barrier.clone(),
                            _ => last.clone(),
                        };
                        steps.push(Step { id, after, ..step });
                    }
                    if steps.len() >= start {
                        last = (start..=steps.len()).collect();
                    }
                };
                match task {
                    Task::Once(next) => add(next.step.into_iter().collect()),
                    Task::Set(index, rule) if self.sets[index].play(rule, &mut add) => {}
                    Task::Set(index, _) => return Err(self.sets[index].id().clone()),
                }
                tails.append(&mut last);
            }
            if !tails.is_empty() {
                barrier = tails;
            }
        }
        Ok(steps)
    }
}

impl Frontier {
    fn is_empty(&self) -> bool {
        self.operations.is_empty() && self.waits.is_empty() && self.failures.is_empty()
    }

    /// Returns whether the task has ended.
    fn take(&mut self, next: &Move, record: &mut Record) -> bool {
        match &next.now {
            Now::Send(work) => self.send(next.step.as_ref(), work, record),
            Now::Wait(notices) => self.waits.extend_from_slice(notices),
            Now::Fail(notice, mark) => {
                self.failures.push(notice.clone());
                record.release.iter_mut().for_each(|release| release.hooks_done.extend(mark.clone()));
            }
            Now::Mark(mark) => record.release.iter_mut().for_each(|release| release.hooks_done.extend([mark.clone()])),
            Now::FinishRelease => record.release.iter_mut().for_each(|release| {
                release.finished = true;
                release.hooks_done.clear();
            }),
        }
        matches!(next.now, Now::Mark(_) | Now::FinishRelease)
    }

    fn send(&mut self, step: Option<&Step>, work: &Work, record: &mut Record) {
        if let Some(old) = &work.recreating {
            // The record holds one old object at a time, which keeps it far below a ConfigMap's size limit.
            let is_other = |recorded: &serde_json::Value| recorded["metadata"]["uid"] != old["metadata"]["uid"];
            if record.recreating.as_ref().is_some_and(is_other) || (work.disruptive && self.has_disruption) {
                return;
            }
            record.recreating = Some(old.clone());
        }
        if work.disruptive && std::mem::replace(&mut self.has_disruption, true) {
            return;
        }
        record.serial = record.serial.wrapping_add(self.operations.is_empty().into());
        for request in work.requests.iter().filter(|request| request.is_create()) {
            record.notes_on(&request.target).is_awaited = true;
        }
        if let Some((set, owed)) = work.owed.as_deref() {
            record.notes_on(set).owed.add(owed);
        }
        let call = work.call.clone().map(|call| HookCall { serial: record.serial, ..*call });
        let Work { summary, requests, fallback, .. } = work;
        let (summary, requests, fallback) = (summary.clone(), requests.clone(), fallback.clone());
        // Work with no step of its own ends one that has been taken.
        let ending = || Some(Step::new(Action::Update, requests.first()?.target.clone(), &*summary));
        let Some(step) = step.cloned().or_else(ending) else { return };
        self.operations.push(Operation { step, summary, requests, fallback, call });
    }
}
