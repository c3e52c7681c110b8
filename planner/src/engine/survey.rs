//! Goes through every object once, and puts the rulings together.

use std::collections::BTreeSet;

use super::schedule::Schedule;
use super::set_slots::{self, Purpose, in_main};
use crate::input::desired::Aim;
use crate::k8s::object::{CRD, Object, ObjectRef, SET};
use crate::plan::notice::{Finding, Notice, Refusal};
use crate::policy::order;
use crate::policy::slot::{Part, Phase, Slot};
use crate::policy::timing::{SyncHook, Timing};
use crate::rules::existing::Existing;
use crate::rules::guard;
use crate::rules::objects::{
    bootstrap, clearance, configuration, disown, hooks, prune, readiness, services, stateful_app, write,
};
use crate::rules::ruling::Ruling;
use crate::rules::statefulset::activity::{self, Activity};
use crate::rules::statefulset::pace::{self, Pacing};
use crate::rules::statefulset::spec::Goal;
use crate::rules::statefulset::survey::{Conclusion, begin, conclude};
use crate::rules::statefulset::{Set, groups};
use crate::rules::view::View;
use crate::rules::work::{Now, Task};
use crate::state::procedures::Procedures;
use crate::state::record::Record;

const LAST: Slot = Slot::new(Phase::SettledHooks, i64::MAX, Part::Finish);

pub(super) struct Survey<'a> {
    pub view: View<'a>,
    pub schedule: Schedule,
    /// The record as it should be.
    pub record: Record,
    pub refusals: BTreeSet<Refusal>,
    pub warnings: BTreeSet<Notice>,
    /// For each of the schedule's sets.
    purposes: Vec<Purpose>,
    /// See [`services::relabelled`].
    relabelled: Vec<(&'a Object, &'a Object)>,
}

impl<'a> Survey<'a> {
    /// With nothing on its schedule.
    pub fn new(view: View<'a>) -> Self {
        let mut record = view.record.cloned().unwrap_or_default();
        // The ruling on the object that is being replaced puts this back, for as long as it holds.
        record.procedures.recreate = None;
        let (schedule, refusals, warnings, purposes, relabelled) = Default::default();
        Self { view, schedule, record, refusals, warnings, purposes, relabelled }
    }

    /// All the work that the application needs.
    pub fn whole(view: View<'a>) -> Self {
        let desired = view.desired;
        let mut survey = Self::new(view);
        survey.take_policy();
        let order = order::slots(&desired.policy, &desired.objects).unwrap_or_default();
        let (mut hooks, mut ordinary) = (Vec::new(), Vec::new());
        for (id, manifest) in &desired.objects {
            if let Some(refusal) = stateful_app::unusable(id, &survey.view) {
                survey.note([refusal]);
                continue;
            }
            match Timing::of(manifest) {
                Ok(Timing::Hook(hook)) => hooks.push((manifest, hook)),
                Ok(Timing::Ordinary(own)) => ordinary.push((*order.slots.get(id).unwrap_or(&own), manifest)),
                Ok(Timing::Skipped(_)) | Err(_) => {}
            }
        }
        let last_wave = desired.objects.values().filter_map(Timing::main_wave).max().unwrap_or(0);
        let awaited = |id: &ObjectRef, slot: Slot| {
            if order.awaited.contains(id) {
                slot.at(Part::Await)
            } else if slot.phase == Phase::Main && slot.wave == last_wave {
                Slot::new(Phase::Settle, 0, Part::Await)
            } else {
                Slot { rank: usize::MAX, ..slot.at(Part::Await) }
            }
        };

        // A CRD's ruling tells whether its resources can be dry-run, and a ConfigMap's whether its users restart.
        ordinary.sort_by_key(|(slot, _)| *slot);
        survey.view.earlier.inheriting_addresses = clearance::inheriting_addresses(&survey.view);
        survey.relabelled = services::relabelled(&survey.view);
        for &(slot, manifest) in &ordinary {
            survey.take_manifest(manifest, slot, awaited(manifest.id(), slot));
        }
        survey.take_inventory(&ordinary);
        survey.conclude_sets();
        survey.set_the_pace();
        let is_replacing = !desired.replace.is_empty() && survey.schedule.sets.iter().any(Set::is_unsettled);
        survey.record.replacing = if is_replacing { desired.replace.clone() } else { Default::default() };
        if desired.orders.resize.is_some() || desired.has_manifests() {
            survey.record.resize.clone_from(&desired.orders.resize);
        }
        set_slots::place(&mut survey.schedule, &survey.purposes, awaited);
        if matches!(desired.aim, Aim::Converge { .. }) {
            survey.take_hooks(&hooks);
        } else if matches!(desired.aim, Aim::Disown(_)) {
            survey.note(disown::refusals(&survey.view));
        }
        survey.note(guard::refusals(&survey.view));
        survey.add_last_tasks_of_a_guard();
        survey.note(configuration::stale_pods(&survey.view));
        survey.note(stateful_app::warnings(&survey.view));
        survey.record.tidy();
        survey
    }

    /// Under a refusal, the only work: to finish or undo a recreate, and what has been started in an application.
    pub fn recovery(view: View<'a>, refused: &BTreeSet<ObjectRef>) -> Self {
        let mut survey = Self::new(view);
        let View { desired, observed, .. } = survey.view;
        let Procedures { members, moves, .. } = &survey.record.procedures;
        let runs_hooks = stateful_app::pause(&survey.view).is_none() && !(members.is_empty() && moves.is_empty());
        // An abort has manifests only for the sets that it is to release.
        let is_released = desired.orders.is_abort && desired.guard.is_none() && !desired.objects.is_empty();
        let looks_at_sets = runs_hooks || !moves.is_empty() || is_released;
        let mut ids: BTreeSet<ObjectRef> = survey.view.previous.iter().map(|old| old.id().clone()).collect();
        if looks_at_sets {
            ids.extend(survey.record.inventory.iter().filter(|id| id.is(SET) && observed.get(id).is_some()).cloned());
        }
        for id in &ids {
            let existing = survey.find(id);
            if id.is(SET) {
                let manifest = desired.objects.get(id).filter(|_| is_released).cloned();
                survey.take_set(id, manifest.map_or(Goal::Keep, Goal::Match), existing, Purpose::Keep);
            } else if let Some(manifest) = desired.objects.get(id)
                && !refused.contains(id)
                && existing.half_replaced().is_some()
            {
                let task = survey.accept(id, write::rule(manifest, &existing, &survey.view));
                survey.schedule.add(Slot::RESUME, task);
            }
        }
        if looks_at_sets {
            survey.conclude_sets();
        }
        for index in 0..survey.schedule.sets.len() {
            survey.schedule.add_activity(Slot::RESUME, index, Activity::Resume);
            if runs_hooks {
                survey.schedule.add_activity(in_main(Part::Mend), index, Activity::Finish);
            }
            if is_released {
                survey.schedule.add_activity(in_main(Part::Roll), index, Activity::Release);
                survey.note(activity::stays_held(&survey.schedule.sets[index]));
            }
        }
        if desired.orders.is_abort {
            survey.schedule.add(Slot::RESUME, stateful_app::steering(&survey.view));
            survey.record.give_up();
        }
        if desired.is_recovery {
            survey.add_last_tasks_of_a_guard();
        }
        survey.record.tidy();
        survey
    }

    fn add_last_tasks_of_a_guard(&mut self) {
        for task in guard::last_tasks(&self.view) {
            self.schedule.add(LAST, Some(task));
        }
    }

    pub fn note(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            match finding {
                Finding::Refusal(refusal) => self.refusals.insert(refusal),
                Finding::Warning(warning) => self.warnings.insert(warning),
            };
        }
    }

    /// Takes in all that a ruling on this object says, and returns its value.
    fn accept<T>(&mut self, id: &ObjectRef, ruling: Ruling<T>) -> T {
        self.note(ruling.findings);
        if let Some(notes) = ruling.notes {
            *self.record.notes_on(id) = notes;
        }
        if ruling.continues_recreate {
            self.keep_recreate();
        }
        self.view.earlier.add(ruling.effects);
        ruling.value
    }

    fn keep_recreate(&mut self) {
        self.record.procedures.recreate = self.view.record.and_then(|record| record.procedures.recreate.clone());
    }

    fn find(&mut self, id: &ObjectRef) -> Existing {
        let (existing, last_write) = self.accept(id, Existing::find(id, &self.view));
        self.schedule.add(Slot::RESUME, last_write);
        existing
    }

    /// `None` if the object is someone else's.
    fn find_own(&mut self, manifest: &Object) -> Option<Existing> {
        let existing = self.find(manifest.id());
        let Some(refusal) = existing.other_owner(manifest, &self.view) else { return Some(existing) };
        self.note([refusal]);
        None
    }

    fn take_policy(&mut self) {
        let desired = self.view.desired;
        self.schedule.add(Slot::RESUME, stateful_app::policy_change(&self.view));
        self.schedule.add(Slot::RESUME, stateful_app::steering(&self.view));
        self.schedule.pause = stateful_app::pause(&self.view);
        self.record.policy.clone_from(&desired.to_store);
        if matches!(desired.aim, Aim::Converge { .. }) && desired.instance.is_some() {
            self.record.instance.clone_from(&desired.instance);
        }
    }

    fn take_manifest(&mut self, manifest: &Object, slot: Slot, await_slot: Slot) {
        let id = manifest.id();
        let Some(existing) = self.find_own(manifest) else { return };
        self.view.earlier.is_installed |= existing.base().is_some() && !id.holds_data();
        if id.is(SET) {
            return self.take_set(id, Goal::Match(manifest.clone()), existing, Purpose::Apply(slot));
        }
        if let Some(policy) = self.view.policy().object(id).filter(|policy| !policy.bootstrap.is_empty()) {
            let task = self.accept(id, bootstrap::rule(manifest, policy, &existing, &self.view));
            return self.schedule.add(slot, task);
        }
        let held = self.accept(id, services::hold(manifest, &existing, &self.relabelled, &self.view));
        if held.is_some() {
            let task = self.accept(id, services::release(manifest, &existing, &self.view));
            self.schedule.add(services::AFTER_THE_ROLL, task);
        }
        let ruling = write::rule(held.as_ref().unwrap_or(manifest), &existing, &self.view);
        let mut slot = existing.slot(slot, &ruling);
        let mut task = self.accept(id, ruling);
        if let (None, Some(live)) = (&task, &existing.live) {
            slot = await_slot;
            task = self.accept(id, readiness::rule(manifest, live, &self.view));
        }
        if task.is_some() && id.is(CRD) {
            self.view.earlier.pending_definitions.insert(id.clone());
        }
        self.schedule.add(slot, task);
    }

    fn take_set(&mut self, id: &ObjectRef, goal: Goal, existing: Existing, purpose: Purpose) {
        let set = self.accept(id, begin(id, goal, existing, &self.view));
        self.schedule.sets.push(set);
        self.purposes.push(purpose);
    }

    /// The members that have no manifest: dropped ones, or all of them for a restart, a destroy or a disown.
    fn take_inventory(&mut self, manifests: &[(Slot, &Object)]) {
        let View { desired, observed, .. } = self.view;
        let is_restart = matches!(desired.aim, Aim::Restart { .. });
        let previous = self.view.previous.clone();
        let recorded = std::mem::replace(&mut self.record.inventory, desired.objects.keys().cloned().collect());
        for id in recorded.into_iter().filter(|id| !desired.objects.contains_key(id)) {
            let live = observed.get(&id).filter(|live| desired.app.owns(live));
            if let Some(member) = live.or(previous.as_ref().filter(|old| *old.id() == id && id.is(SET))) {
                self.take_member(member, manifests);
            } else if !is_restart && !self.view.notes(&id).is_awaited {
                continue;
            }
            self.record.inventory.insert(id);
        }
        for id in self.record.inventory.iter().filter(|id| observed.get(id).is_some_and(|live| !live.is_terminating()))
        {
            self.record.notes.entry(id.key()).and_modify(|notes| notes.is_awaited = false);
        }
        // Without its manifest, only a set can be put back. Any other object waits for the next apply.
        if is_restart && previous.is_some_and(|old| !old.id().is(SET)) {
            self.keep_recreate();
        }
    }

    fn take_member(&mut self, member: &Object, manifests: &[(Slot, &Object)]) {
        let id = member.id();
        if let Aim::Disown(heir) = self.view.desired.aim {
            let task = self.accept(id, disown::rule(member, heir, &self.view));
            return self.schedule.add(in_main(Part::Cleanup), task);
        }
        let is_removed = self.accept(id, prune::is_removed(member, &self.view));
        let removal = is_removed.then(|| self.accept(id, clearance::slot(member, manifests, &self.view)));
        if id.is(SET) {
            let is_named = self.view.desired.orders.only_sets.as_ref().is_none_or(|only| only.contains(id));
            let (goal, purpose) = match removal {
                Some(slot) => (Goal::Remove, Purpose::Remove(slot)),
                None if is_named && matches!(self.view.desired.aim, Aim::Restart { .. }) => {
                    (Goal::Keep, Purpose::Restart)
                }
                None => (Goal::Keep, Purpose::Keep),
            };
            let existing = self.find(id);
            self.take_set(id, goal, existing, purpose);
        } else if let Some(slot) = removal {
            let task = self.accept(id, prune::rule(member, &self.view));
            self.schedule.add(slot, task);
        }
    }

    fn conclude_sets(&mut self) {
        let mut sets = std::mem::take(&mut self.schedule.sets);
        groups::relate(&mut sets, &self.record, &self.view);
        for set in &mut sets {
            let Conclusion { findings, under_way, undrained, members, moving, measured } = conclude(set, &self.view);
            self.note(findings);
            let notes = self.record.notes_on(&set.id);
            (notes.undrained, notes.members) = (undrained, members);
            notes.measured = measured;
            match moving {
                Some(moving) => self.record.procedures.moves.insert(set.id.key(), moving),
                None => self.record.procedures.moves.remove(&set.id.key()),
            };
            self.record.procedures.members.insert(set.id.key(), under_way);
        }
        self.schedule.sets = sets;
    }

    fn set_the_pace(&mut self) {
        let Pacing { roll, last_wait, warning } = pace::set_for(&mut self.schedule.sets, &self.view);
        self.record.roll = roll;
        self.schedule.add(Slot::new(Phase::Settle, 0, Part::Await), last_wait);
        self.note(warning);
    }

    fn take_hooks(&mut self, hooks: &[(&Object, SyncHook)]) {
        self.record.release = (!hooks.is_empty()).then(|| hooks::release(hooks, &self.view));
        let Some(release) = self.record.release.clone().filter(|release| !release.finished) else { return };
        for (manifest, hook) in hooks {
            let Some(existing) = self.find_own(manifest) else { continue };
            for (slot, task) in self.accept(manifest.id(), hooks::rule(manifest, hook, &release, existing, &self.view))
            {
                self.schedule.add(slot, Some(task));
            }
        }
        self.schedule.add(LAST, Some(Task::without_step(Now::FinishRelease)));
    }
}
