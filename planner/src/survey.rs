//! Goes through every object once, and puts its work on the schedule.

use std::collections::BTreeSet;

use crate::context::Context;
use crate::desired::Aim;
use crate::kinds::{self, Tier};
use crate::notice::{Refuse, Warn};
use crate::object::{CRD, Object, ObjectRef, SET};
use crate::objects::hooks::{self, Timing};
use crate::objects::{self, Pending, configuration, prune, readiness};
use crate::schedule::{Part, Phase, Schedule, Stage};
use crate::sets::{Goal, Rule, Set};
use crate::subject::Subject;

pub(crate) fn survey(cx: &mut Context<'_>) -> Schedule {
    let desired = cx.desired;
    let mut schedule = Schedule::default();
    let mut pending = Pending::default();
    let (mut hooks, mut ordinary) = (Vec::new(), Vec::new());
    for manifest in desired.objects.values() {
        match Timing::of(manifest) {
            _ if !is_known(manifest.id(), cx) => {}
            Ok(Timing::Hook(hook)) => hooks.push((manifest, hook)),
            Ok(Timing::Ordinary(stage)) => ordinary.push((stage, manifest)),
            _ => {}
        }
    }
    // A CRD's survey tells whether its resources can be dry-run.
    ordinary.sort_by_key(|(stage, _)| *stage);
    let last_wave = desired.objects.values().filter_map(Timing::main_wave).max().unwrap_or(0);
    let awaited = |stage: Stage| match stage.phase {
        Phase::Main if stage.wave == last_wave => Stage { phase: Phase::Settle, wave: 0, part: Part::Await },
        _ => stage.at(Part::Await),
    };

    let mut sets = Vec::new();
    for (stage, manifest) in ordinary {
        let mut subject = Subject::find(manifest.id(), cx);
        schedule.add(Stage::RESUME, subject.hand_back.take());
        if !subject.is_ours_to_take(manifest, cx) {
            continue;
        }
        pending.note_presence(manifest.id(), &subject);
        if manifest.id().is(SET) {
            let set = Set::survey(manifest.id(), Goal::Match(manifest.clone()), subject, cx);
            set.report(&mut pending);
            sets.push((stage, set));
        } else if let Some(write) = objects::write(manifest, &subject, &mut pending, cx) {
            schedule.add(subject.stage(stage, cx), write);
            cx.pending_definitions.extend(manifest.id().is(CRD).then(|| manifest.id().clone()));
        } else if let Some(wait) = subject.live.as_ref().and_then(|live| readiness::of(live, cx)) {
            schedule.add(awaited(stage), wait);
            cx.pending_definitions.extend(manifest.id().is(CRD).then(|| manifest.id().clone()));
        }
    }

    // An earlier wave can't roll while a later one's broken pod holds the budget, so it rolls after that repair.
    let rescue = sets.iter().filter(|(_, set)| set.needs_repair()).map(|(stage, _)| *stage).max();
    for (stage, set) in sets {
        let late = rescue.filter(|_| set.will_disrupt()).map_or(stage, |rescue| rescue.max(stage));
        let rules = [
            (Stage::RESUME, Rule::Resume),
            (stage, Rule::Prepare),
            (stage.at(Part::Repair), Rule::Repair),
            (late.at(Part::Shrink), Rule::Shrink),
            (late.at(Part::Roll), Rule::Roll),
            (awaited(late), Rule::Await),
        ];
        schedule.add_set(set, rules);
    }

    survey_the_rest(&mut schedule, &mut pending, cx);
    if matches!(desired.aim, Aim::Converge { .. }) {
        hooks::schedule(&hooks, &pending, &mut schedule, cx);
    }
    configuration::warn_of_stale_pods(&pending, cx);
    for (id, hook) in &desired.skipped {
        cx.warn(Warn::HookSkipped(hook).about(id));
    }
    cx.record.tidy();
    schedule
}

/// Members that have no manifest: dropped ones, or all of them for a restart or a destroy.
fn survey_the_rest(schedule: &mut Schedule, pending: &mut Pending, cx: &mut Context<'_>) {
    let desired = cx.desired;
    let mut inventory: BTreeSet<ObjectRef> = desired.objects.keys().cloned().collect();
    for id in std::mem::take(&mut cx.record.inventory).into_iter().filter(|id| !desired.objects.contains_key(id)) {
        let is_being_replaced = cx.previous.as_ref().is_some_and(|previous| *previous.id() == id);
        let member = cx.observed.get(&id).filter(|live| desired.app.owns(live));
        if let Some(member) = member.or(cx.previous.as_ref().filter(|_| is_being_replaced && id.is(SET))).cloned() {
            survey_member(&member, schedule, pending, cx);
        } else if !matches!(desired.aim, Aim::Restart { .. }) && !cx.record.notes_on(&id).is_awaited {
            continue;
        }
        inventory.insert(id);
    }
    for id in inventory.iter().filter(|id| cx.observed.get(id).is_some_and(|live| !live.is_terminating())) {
        cx.record.notes.entry(id.key()).and_modify(|notes| notes.is_awaited = false);
    }
    cx.record.inventory = inventory;
    if matches!(desired.aim, Aim::Restart { .. }) && cx.record.recreating.is_none() {
        // Without its manifest, only a set can be put back. Any other object waits for the next apply.
        cx.record.recreating = cx.previous.as_ref().filter(|old| !old.id().is(SET)).map(|old| old.json().clone());
    }
}

fn survey_member(member: &Object, schedule: &mut Schedule, pending: &mut Pending, cx: &mut Context<'_>) {
    let is_removed = prune::is_removed(member, cx);
    pending.has_changes |= is_removed;
    let stage = prune::stage(member);
    if !member.id().is(SET) {
        return schedule.add(stage, is_removed.then(|| prune::delete(member, cx)));
    }
    let mut subject = Subject::find(member.id(), cx);
    schedule.add(Stage::RESUME, subject.hand_back.take());
    let main = |part| Stage { phase: Phase::Main, wave: 0, part };
    let (goal, rules) = match cx.desired.aim {
        _ if is_removed => (Goal::Remove, vec![(stage, Rule::Remove)]),
        Aim::Restart { .. } => {
            let rules = [(Part::Repair, Rule::Repair), (Part::Roll, Rule::Roll), (Part::Await, Rule::Await)];
            (Goal::Keep, rules.map(|(part, rule)| (main(part), rule)).into())
        }
        _ => (Goal::Keep, Vec::new()),
    };
    let set = Set::survey(member.id(), goal, subject, cx);
    schedule.add_set(set, rules.into_iter().chain([(Stage::RESUME, Rule::Resume)]));
}

/// Under a refusal, the only work: to put back a set that is half replaced, or to finish replacing another object.
pub(crate) fn recovery(refused: &BTreeSet<ObjectRef>, cx: &mut Context<'_>) -> Schedule {
    let mut schedule = Schedule::default();
    let Some(id) = cx.previous.as_ref().map(|previous| previous.id().clone()) else { return schedule };
    let mut subject = Subject::find(&id, cx);
    schedule.add(Stage::RESUME, subject.hand_back.take());
    if id.is(SET) {
        schedule.add_set(Set::survey(&id, Goal::Keep, subject, cx), [(Stage::RESUME, Rule::Resume)]);
    } else if let Some(manifest) = cx.desired.objects.get(&id).filter(|_| !refused.contains(&id))
        && subject.half_replaced().is_some()
    {
        schedule.add(Stage::RESUME, objects::write(manifest, &subject, &mut Pending::default(), cx));
    }
    cx.record.tidy();
    schedule
}

/// Refuses a kind that the cluster does not serve, and a name that is ours.
fn is_known(id: &ObjectRef, cx: &mut Context<'_>) -> bool {
    let is_served = cx.observed.kinds.get(&id.api_version).map(|kinds| kinds.contains_key(&id.kind));
    let app = &cx.desired.app;
    let refusal = match (is_served, kinds::successor(id)) {
        (None | Some(false), Some(successor)) => Refuse::RemovedApi { successor }.at(id, "apiVersion"),
        (Some(false), None) if cx.desired.definition_of(id).is_none() => Refuse::UnknownKind.at(id, "kind"),
        _ if kinds::tier(id) == Tier::Configuration && (*id == app.record() || *id == app.lease()) => {
            Refuse::ReservedName.at(id, "metadata.name")
        }
        _ => return true,
    };
    cx.refuse(refusal);
    false
}
