//! Goes through every object once, and puts its work on the schedule.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::schedule::Schedule;
use crate::input::desired::Aim;
use crate::k8s::diff;
use crate::k8s::json::short_digest;
use crate::k8s::kinds::{self, Tier};
use crate::k8s::object::{CRD, Object, ObjectRef, SET};
use crate::plan::refusals::Refuse;
use crate::plan::step::{Action, Step};
use crate::plan::waits::Wait;
use crate::plan::warnings::Warn;
use crate::policy::document::StatefulApp;
use crate::policy::order;
use crate::policy::slot::{Part, Phase, Stage};
use crate::policy::timing::Timing;
use crate::rules::context::Context;
use crate::rules::objects::{self, Pending, bootstrap, configuration, hooks, prune, readiness};
use crate::rules::statefulset::{self, Goal, Rule, Set};
use crate::rules::subject::Subject;
use crate::rules::work::{Move, Now, Work};

/// A set, and where its rules go.
struct Placed {
    set: Set,
    /// For a set that has a manifest, the stage of its write.
    stage: Option<Stage>,
    rules: Vec<(Stage, Rule)>,
}

pub(crate) fn survey(cx: &mut Context<'_>) -> Schedule {
    let desired = cx.desired;
    let mut schedule = Schedule::default();
    let mut pending = Pending::default();
    note_policy(&mut schedule, cx);
    let order = order::stages(&desired.policy, &desired.objects).unwrap_or_default();
    let (mut hooks, mut ordinary) = (Vec::new(), Vec::new());
    for manifest in desired.objects.values() {
        match Timing::of(manifest) {
            _ if !is_known(manifest.id(), cx) => {}
            Ok(Timing::Hook(hook)) => hooks.push((manifest, hook)),
            Ok(Timing::Ordinary(own)) => ordinary.push((*order.stages.get(manifest.id()).unwrap_or(&own), manifest)),
            _ => {}
        }
    }
    // A CRD's survey tells whether its resources can be dry-run, and a ConfigMap's whether its users restart.
    ordinary.sort_by_key(|(stage, _)| *stage);
    let last_wave = desired.objects.values().filter_map(Timing::main_wave).max().unwrap_or(0);
    let awaited = |id: &ObjectRef, stage: Stage| match stage.phase {
        _ if order.awaited.contains(id) => stage.at(Part::Await),
        Phase::Main if stage.wave == last_wave => Stage::new(Phase::Settle, 0, Part::Await),
        _ => Stage { rank: usize::MAX, ..stage.at(Part::Await) },
    };

    let mut sets = Vec::new();
    for (stage, manifest) in ordinary {
        let id = manifest.id();
        let mut subject = Subject::find(id, cx);
        schedule.add(Stage::RESUME, subject.hand_back.take());
        if !subject.is_ours_to_take(manifest, cx) {
            continue;
        }
        pending.note_presence(id, &subject);
        if id.is(SET) {
            let set = Set::survey(id, Goal::Match(manifest.clone()), subject, cx);
            set.report(&mut pending);
            sets.push(Placed { set, stage: Some(stage), rules: Vec::new() });
        } else if let Some(policy) = desired.policy.object(id).filter(|policy| !policy.bootstrap.is_empty()) {
            schedule.add(stage, bootstrap::run(manifest, policy, &subject, cx));
        } else if let Some(write) = objects::write(manifest, &subject, &mut pending, cx) {
            schedule.add(subject.stage(stage, cx), write);
            cx.pending_definitions.extend(id.is(CRD).then(|| id.clone()));
        } else if let Some(wait) = subject.live.as_ref().and_then(|live| readiness::of(live, cx)) {
            schedule.add(awaited(id, stage), wait);
            cx.pending_definitions.extend(id.is(CRD).then(|| id.clone()));
        }
    }
    survey_the_rest(&mut schedule, &mut sets, &mut pending, cx);
    statefulset::relate(&mut Vec::from_iter(sets.iter_mut().map(|placed| &mut placed.set)), cx);
    schedule_sets(sets, awaited, &mut schedule);

    if matches!(desired.aim, Aim::Converge { .. }) {
        let mut runs = Vec::new();
        hooks::schedule(&hooks, &pending, &mut runs, cx);
        runs.into_iter().for_each(|(stage, run)| schedule.add(stage, run));
    }
    configuration::warn_of_stale_pods(&pending, cx);
    for (id, hook) in &desired.skipped {
        cx.warn(Warn::HookSkipped(hook).about(id));
    }
    statefulset::debts::warn_of_forgotten_debts(cx);
    cx.record.tidy();
    schedule
}

fn schedule_sets(sets: Vec<Placed>, awaited: impl Fn(&ObjectRef, Stage) -> Stage, schedule: &mut Schedule) {
    // An earlier wave can't roll while a later one's broken pod holds the budget, so it rolls after that repair.
    let rescue = sets.iter().filter(|placed| placed.set.needs_repair()).filter_map(|placed| placed.stage).max();
    let mut last_of_cluster: BTreeMap<String, Stage> = BTreeMap::new();
    for Placed { set, stage, .. } in &sets {
        if let Some((cluster, stage)) = set.cluster().zip(*stage) {
            last_of_cluster.entry(cluster.into()).and_modify(|last| *last = stage.max(*last)).or_insert(stage);
        }
    }
    let mut rolls = Vec::new();
    for Placed { set, stage, mut rules } in sets {
        let after_rescue = |stage: Stage| rescue.filter(|_| set.will_disrupt()).map_or(stage, |it| it.max(stage));
        if let Some(stage) = stage {
            let late = after_rescue(stage);
            let last = set.cluster().and_then(|cluster| last_of_cluster.get(cluster)).map_or(late, |it| late.max(*it));
            rules = vec![
                (stage, Rule::Prepare),
                (stage.at(Part::Repair), Rule::Repair),
                (late.at(Part::Mend), Rule::Mend),
                (if set.shrinks_last() { last.at(Part::Drain) } else { late.at(Part::Shrink) }, Rule::Shrink),
                (late.at(Part::Roll), Rule::Roll),
                (awaited(set.id(), late), Rule::Await),
            ];
        } else {
            rules.push((after_rescue(Stage::new(Phase::Main, 0, Part::Mend)).at(Part::Mend), Rule::Finish));
        }
        let (roll, has_leader) =
            (rules.extract_if(.., |(_, rule)| *rule == Rule::Roll).last(), set.has_outdated_leader());
        let index = schedule.add_set(set, rules.into_iter().chain([(Stage::RESUME, Rule::Resume)]));
        rolls.extend(roll.map(|(at, _)| (stage, has_leader, index, at)));
    }
    // Of the sets that have the same place in the order, the one with the leader rolls last.
    rolls.sort();
    rolls.into_iter().for_each(|(.., index, at)| schedule.add_rule(at, index, Rule::Roll));
}

/// Has the record keep the policy, and tells of what is unusual in it.
fn note_policy(schedule: &mut Schedule, cx: &mut Context<'_>) {
    let desired = cx.desired;
    let id = StatefulApp::id(desired.app.namespace(), desired.app.name());
    let [before, after] = [&cx.record.terms, &desired.terms].map(|terms| terms.as_ref().map(|terms| &terms.declared));
    let [before, after] = [before, after].map(|policy| policy.cloned().unwrap_or_default());
    if cx.stored.is_some() && before != after {
        let [before, after] = [before, after].map(|policy| json!({"spec": policy.to_json()}));
        let diff = if cx.wants_diffs { diff::unified(before.clone(), after) } else { String::new() };
        let overwrites = Some(short_digest(&before));
        let step = Step { diff, overwrites, ..Step::new(Action::Update, id.clone(), "the policy changed") };
        schedule.add(Stage::RESUME, Move { step: Some(step), now: Now::Send(Work::new("recorded", [])) });
    }
    cx.record.terms.clone_from(&desired.terms);
    if matches!(desired.aim, Aim::Converge { .. }) && desired.instance.is_some() {
        cx.record.instance.clone_from(&desired.instance);
    }
    if matches!(desired.aim, Aim::Converge { .. }) && desired.document.is_none() && desired.terms.is_some() {
        cx.warn(Warn::StoredPolicy.about(&id));
    }
    desired.policy.waive.iter().for_each(|rule| cx.warn(Warn::Waived(*rule).about(&id)));
    desired.skipped_folders.iter().for_each(|folder| cx.warn(Warn::FolderSkipped(folder).about(&id)));
    schedule.pause = desired.policy.is_paused().then(|| Wait::Paused.on(&id));
}

/// Members that have no manifest: dropped ones, or all of them for a restart or a destroy.
fn survey_the_rest(schedule: &mut Schedule, sets: &mut Vec<Placed>, pending: &mut Pending, cx: &mut Context<'_>) {
    let desired = cx.desired;
    let mut inventory: BTreeSet<ObjectRef> = desired.objects.keys().cloned().collect();
    for id in std::mem::take(&mut cx.record.inventory).into_iter().filter(|id| !desired.objects.contains_key(id)) {
        let is_being_replaced = cx.previous.as_ref().is_some_and(|previous| *previous.id() == id);
        let member = cx.observed.get(&id).filter(|live| desired.app.owns(live));
        if let Some(member) = member.or(cx.previous.as_ref().filter(|_| is_being_replaced && id.is(SET))).cloned() {
            sets.extend(survey_member(&member, schedule, pending, cx));
        } else if !matches!(desired.aim, Aim::Restart { .. }) && !cx.record.notes_on(&id).is_awaited {
            continue;
        }
        inventory.insert(id);
    }
    for id in inventory.iter().filter(|id| cx.observed.get(id).is_some_and(|live| !live.is_terminating())) {
        cx.record.notes.entry(id.key()).and_modify(|notes| notes.is_awaited = false);
    }
    cx.record.inventory = inventory;
    warn_of_a_large_prune(&pending.pruned, cx);
    if matches!(desired.aim, Aim::Restart { .. }) && cx.record.recreating.is_none() {
        // Without its manifest, only a set can be put back. Any other object waits for the next apply.
        cx.record.recreating = cx.previous.as_ref().filter(|old| !old.id().is(SET)).map(|old| old.json().clone());
    }
}

/// That is how a forgotten file or folder looks.
fn warn_of_a_large_prune(pruned: &[ObjectRef], cx: &mut Context<'_>) {
    let desired = cx.desired;
    let of = cx.stored.as_ref().map_or(0, |record| record.inventory.len());
    let loses_every_set = pruned.iter().any(|id| id.is(SET)) && !desired.objects.keys().any(|id| id.is(SET));
    if desired.is_pruning() && (2 * pruned.len() > of || loses_every_set) {
        let app = StatefulApp::id(desired.app.namespace(), desired.app.name());
        cx.warn(Warn::MostIsPruned { pruned: pruned.len(), of }.about(&app));
    }
}

fn survey_member(
    member: &Object,
    schedule: &mut Schedule,
    pending: &mut Pending,
    cx: &mut Context<'_>,
) -> Option<Placed> {
    let is_removed = prune::is_removed(member, cx);
    pending.has_changes |= is_removed;
    pending.pruned.extend(is_removed.then(|| member.id().clone()));
    let stage = prune::stage(member);
    if !member.id().is(SET) {
        schedule.add(stage, is_removed.then(|| prune::delete(member, cx)));
        return None;
    }
    let mut subject = Subject::find(member.id(), cx);
    schedule.add(Stage::RESUME, subject.hand_back.take());
    let main = |part| Stage::new(Phase::Main, 0, part);
    let (goal, rules) = match cx.desired.aim {
        _ if is_removed => (Goal::Remove, vec![(stage, Rule::Remove)]),
        Aim::Restart { .. } => {
            let rules = [(Part::Repair, Rule::Repair), (Part::Roll, Rule::Roll), (Part::Await, Rule::Await)];
            (Goal::Keep, rules.map(|(part, rule)| (main(part), rule)).into())
        }
        _ => (Goal::Keep, Vec::new()),
    };
    Some(Placed { set: Set::survey(member.id(), goal, subject, cx), stage: None, rules })
}

/// Under a refusal, the only work: to finish or undo a recreate, and what has been started in an application.
pub(crate) fn recovery(refused: &BTreeSet<ObjectRef>, cx: &mut Context<'_>) -> Schedule {
    let mut schedule = Schedule::default();
    let replaced = cx.previous.as_ref().map(|previous| previous.id().clone());
    let has_debts = !cx.desired.policy.is_paused() && cx.record.notes.values().any(|notes| !notes.owed.is_empty());
    let members = cx.record.inventory.iter().filter(|id| has_debts && id.is(SET) && cx.observed.get(id).is_some());
    let mut sets = Vec::new();
    for id in BTreeSet::from_iter(members.cloned().chain(replaced)) {
        let mut subject = Subject::find(&id, cx);
        schedule.add(Stage::RESUME, subject.hand_back.take());
        if id.is(SET) {
            sets.push(Set::survey(&id, Goal::Keep, subject, cx));
        } else if let Some(manifest) = cx.desired.objects.get(&id).filter(|_| !refused.contains(&id))
            && subject.half_replaced().is_some()
        {
            schedule.add(Stage::RESUME, objects::write(manifest, &subject, &mut Pending::default(), cx));
        }
    }
    if has_debts {
        statefulset::relate(&mut Vec::from_iter(&mut sets), cx);
    }
    for set in sets {
        schedule.add_set(set, [(Stage::RESUME, Rule::Resume), (Stage::new(Phase::Main, 0, Part::Mend), Rule::Finish)]);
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
