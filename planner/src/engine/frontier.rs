//! Reads a schedule for what can be done right now.

use super::schedule::{Entry, Schedule};
use crate::k8s::request::Request;
use crate::plan::step::{Action, Step};
use crate::plan::waits::{Blocker, Wait};
use crate::policy::slot::Slot;
use crate::rules::disruption::outage::Outage;
use crate::rules::statefulset::{act, activity, outages};
use crate::rules::work::{Begins, Now, Task, Work};
use crate::state::facts::HookCall;
use crate::state::procedures::Recreate;
use crate::state::record::Record;

/// The first slot that has not ended.
#[derive(Default)]
pub(super) struct Frontier {
    pub operations: Vec<Operation>,
    pub waits: Vec<Blocker>,
    pub failures: Vec<Blocker>,
    pub is_paused: bool,
    /// What has to be stored before the operations are sent.
    pub record: Record,
    has_work: bool,
    has_disruption: bool,
    drops_operations: bool,
}

/// Writes that can be sent now, for one step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Operation {
    /// The step, without its number. It has to be approved.
    pub step: Step,
    /// What these writes do, for progress lines and Events.
    pub summary: String,
    /// To be sent in order, until one fails.
    pub(crate) requests: Vec<Request>,
    /// To be sent if a PodDisruptionBudget refuses.
    pub(crate) fallback: Option<Request>,
    /// A hook to run, in place of any request.
    pub(crate) call: Option<HookCall>,
}

impl Frontier {
    /// `record` is as the survey has left it.
    pub fn of(schedule: &Schedule, record: Record) -> Self {
        Self { record, ..Self::default() }.under_any_pause(schedule)
    }

    /// What is waited for, and what has failed. That is all that a plan needs, so no request is kept.
    pub fn blockers(schedule: &Schedule, record: Record) -> Vec<Blocker> {
        let frontier = Self { record, drops_operations: true, ..Self::default() }.under_any_pause(schedule);
        [frontier.waits, frontier.failures].concat()
    }

    fn under_any_pause(self, schedule: &Schedule) -> Self {
        let Some(pause) = &schedule.pause else { return self.up_to(None, schedule) };
        let urgent = self.up_to(Some(Slot::RESUME), schedule);
        let trial = Self { record: urgent.record.clone(), drops_operations: true, ..Self::default() };
        if !urgent.is_empty() || trial.up_to(None, schedule).is_empty() {
            return urgent;
        }
        Self { waits: vec![pause.clone()], is_paused: true, ..urgent }
    }

    fn up_to(mut self, last: Option<Slot>, schedule: &Schedule) -> Self {
        let outages: Vec<Outage> = schedule.sets.iter().flat_map(outages::of).collect();
        for (slot, entries) in schedule.slots.iter().take_while(|(slot, _)| last.is_none_or(|last| **slot <= last)) {
            let mut has_ended = true;
            for entry in entries {
                match entry {
                    Entry::Task(task) => has_ended &= self.take(task),
                    Entry::Activity(index, activity) => {
                        let set = &schedule.sets[*index];
                        for next in activity::next_acts(set, *activity) {
                            has_ended &= self.take(&act::task(set, next, &outages));
                        }
                    }
                }
                if !has_ended && slot.is_serial() {
                    break;
                }
            }
            if !has_ended {
                break;
            }
        }
        self.is_paused &= !self.has_work;
        self
    }

    fn is_empty(&self) -> bool {
        !self.has_work && self.waits.is_empty() && self.failures.is_empty()
    }

    /// Returns whether the task has ended.
    fn take(&mut self, task: &Task) -> bool {
        match &task.now {
            Now::Send(work) => self.send(task.step.as_ref(), work),
            Now::Wait(blockers) => blockers.iter().for_each(|blocker| self.wait_for(blocker.clone())),
            Now::Fail(failure, mark) => {
                self.failures.push(*failure.clone());
                self.mark(mark.as_ref());
            }
            Now::Mark(mark) => self.mark(Some(mark)),
            Now::FinishRelease => {
                if let Some(release) = &mut self.record.release {
                    release.finished = true;
                    release.hooks_done.clear();
                }
            }
        }
        matches!(task.now, Now::Mark(_) | Now::FinishRelease)
    }

    /// No time ends a crash or a canary. Each needs a person, so the run stops.
    fn wait_for(&mut self, blocker: Blocker) {
        self.is_paused |= matches!(blocker.reason, Wait::Canary { .. });
        let is_crash = matches!(blocker.reason, Wait::PodCrashed { .. });
        if is_crash { self.failures.push(blocker) } else { self.waits.push(blocker) }
    }

    fn mark(&mut self, mark: Option<&String>) {
        if let Some(release) = &mut self.record.release {
            release.hooks_done.extend(mark.cloned());
        }
    }

    fn send(&mut self, step: Option<&Step>, work: &Work) {
        if work.is_disruptive && self.has_disruption {
            return;
        }
        let procedures = &mut self.record.procedures;
        match &work.begins {
            Some(Begins::Recreate(recreate)) => {
                let uid = |recreate: &Recreate| recreate.old["metadata"]["uid"].clone();
                if procedures.recreate.as_ref().is_some_and(|other| uid(other) != uid(recreate)) {
                    return;
                }
                procedures.recreate = Some(recreate.clone());
            }
            Some(Begins::Member(set, begun)) => procedures.members.entry(set.key()).or_default().add(begun.clone()),
            None => {}
        }
        procedures.moves.extend(work.moves.iter().map(|(set, record)| (set.key(), record.clone())));
        work.replaces.iter().for_each(|pod| self.record.roll.add(pod.clone()));
        work.reconfigures.iter().for_each(|(id, time)| self.record.notes_on(id).changed_at = Some(*time));
        self.has_disruption |= work.is_disruptive;
        self.waits.extend_from_slice(&work.doubts);
        if !self.has_work {
            self.has_work = true;
            self.record.serial = self.record.serial.wrapping_add(1);
        }
        for request in work.requests.iter().filter(|request| request.is_create()) {
            if self.record.inventory.contains(&request.target) {
                self.record.notes_on(&request.target).is_awaited = true;
            }
        }
        if self.drops_operations {
            return;
        }
        // Work with no step of its own ends one that has been taken.
        let ending = || Some(Step::new(Action::Update, work.requests.first()?.target.clone(), &*work.summary));
        let Some(step) = step.cloned().or_else(ending) else { return };
        self.operations.push(Operation {
            step,
            summary: work.summary.clone(),
            requests: work.requests.clone(),
            fallback: work.fallback.clone(),
            call: work.call.clone().map(|call| HookCall { serial: self.record.serial, ..call }),
        });
    }
}
