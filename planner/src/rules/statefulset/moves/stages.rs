//! When each stage of a move is due, what it sends, and what a plan takes it to have done.

use serde_json::{Value, json};

use super::super::act::Act;
use super::super::{Set, application, candidate, groups, outages, rollout};
use super::copier::{self, Copier};
use super::scene::Scene;
use super::{Job, names, queue, switch};
use crate::k8s::json::Json;
use crate::k8s::object::Object;
use crate::k8s::ordinal::Ordinal;
use crate::k8s::pod::has_ended;
use crate::k8s::request::{Request, Verb};
use crate::plan::waits::Wait;
use crate::planted::Bug;
use crate::policy::Waiver;
use crate::policy::hook::Hook;
use crate::rules::disruption::candidate::Disruption;
use crate::rules::disruption::outage::Outage;
use crate::rules::existing::terminating;
use crate::rules::work::{Now, Work};
use crate::state::procedures::{GO_ANNOTATION, HOLD_FINALIZER, Method, Move};

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

fn holds(set: &Set, member: Ordinal, condition: impl Fn(&Job) -> bool) -> bool {
    set.moves.of(member).is_some_and(condition)
}

pub(in super::super) fn needs_first_pass(set: &Set, member: Ordinal) -> bool {
    holds(set, member, |job| !job.empties() && !job.progress.has_first_pass && !job.progress.is_held)
}

/// Whether nothing but its application and the gates stand between the member and its stop.
pub(in super::super) fn needs_stop(set: &Set, member: Ordinal) -> bool {
    let goes_on = |job: &Job| job.is_wanted || has_left_for_good(set, member);
    holds(set, member, |job| job.record.method != Method::Measure && !job.progress.is_held && goes_on(job))
        && !needs_first_pass(set, member)
}

pub(in super::super) fn needs_drain(set: &Set, member: Ordinal) -> bool {
    // Nothing counts as held by a cluster that has yet to be formed, but it will have been by then.
    let is_unformed =
        set.application.answer.as_ref().is_some_and(|it| it.facts.as_ref().is_ok_and(|facts| facts.is_unformed));
    holds(set, member, Job::empties)
        && needs_stop(set, member)
        && set.application.profile.has(Hook::Drain)
        && (!set.application.is_drained(member)
            || (is_unformed && set.application.profile.has(Hook::Form) && !has_drain(set, member)))
        && !groups::stays_alone(set)
}

pub(in super::super) fn has_drain(set: &Set, member: Ordinal) -> bool {
    holds(set, member, |job| job.record.has_drain)
}

/// Its data is of no more use, so even a revert gives it empty volumes.
pub(in super::super) fn has_left_for_good(set: &Set, member: Ordinal) -> bool {
    has_drain(set, member) && set.application.is_drained(member) && set.application.profile.drain_is_final
}

pub(in super::super) fn needs_undrain(set: &Set, member: Ordinal) -> bool {
    owes_undrain(set, member) && set.application.profile.has(Hook::Undrain)
}

/// After the switch, or in place of it.
pub(super) fn owes_undrain(set: &Set, member: Ordinal) -> bool {
    let profile = &set.application.profile;
    holds(set, member, |job| {
        let is_back =
            if job.is_switching() { !profile.drain_is_final } else { !job.is_wanted && !job.progress.has_leftovers };
        job.record.has_drain && is_back && !job.record.is_undrained && !has_left_for_good(set, member)
    }) && set.wanted().contains(member)
}

pub(in super::super) fn has_leftovers(set: &Set, member: Ordinal) -> bool {
    holds(set, member, |job| job.progress.has_leftovers)
}

pub(in super::super) fn needs_switch(set: &Set, member: Ordinal) -> bool {
    holds(set, member, |job| job.progress.is_held && !job.progress.is_switched)
}

pub(in super::super) fn is_switching(set: &Set, member: Ordinal) -> bool {
    holds(set, member, Job::is_switching)
}

/// A cluster may take no new member until another that is dead has been replaced, so a request goes ahead of this.
pub(in super::super) fn needs_rejoin(set: &Set, member: Ordinal) -> bool {
    holds(set, member, |job| job.empties() && job.progress.is_switched)
        && set.application.is_unjoined(member)
        && set.wanted().contains(member)
        && !set.moves.queue.get(1).is_some_and(|next| next.is_requested)
}

/// What the gates are to judge, if this is the member that is to be stopped next.
pub(in super::super) fn disruption(set: &Set, member: Ordinal) -> Option<Disruption> {
    let job = set.moves.of(member).filter(|_| needs_stop(set, member))?;
    Some(if job.empties() { Disruption::Replace } else { Disruption::Restart })
}

/// What the record has to say before an act's writes are sent.
pub(in super::super) fn begun_by(set: &Set, act: Act) -> Option<Move> {
    match act {
        Act::Copy(member) | Act::Stop(member) => Some(set.moves.of(member)?.record.clone()),
        Act::Call(Hook::Drain, member) if needs_drain(set, member) => {
            Some(Move { has_drain: true, ..set.moves.of(member)?.record.clone() })
        }
        _ => None,
    }
}

fn observed(set: &Set, member: Ordinal) -> Option<(&Move, &Scene)> {
    let job = set.moves.of(member)?;
    Some((&job.record, job.scene.as_deref()?))
}

pub(in super::super) fn copy(set: &Set, member: Ordinal) -> Now {
    let Some((record, scene)) = observed(set, member) else { return Now::Wait(Vec::new()) };
    match &scene.copier {
        Copier::Verified(pod) if record.method == Method::Measure => Work::new("it fits", [delete(pod)]).into(),
        Copier::Failed(pod, why) => match scene.marked_pod() {
            Some(marked) => Work::new("not to be stopped after all", [let_go(marked)]).into(),
            None => Now::Fail(Wait::CopyFailed(why.clone()).on(pod.id()).into(), None),
        },
        _ => run_copier(set, record, scene),
    }
}

/// Gets a copier going, or waits for the one that there is.
fn run_copier(set: &Set, record: &Move, scene: &Scene) -> Now {
    let id = names::copier(set, record);
    let manifest = match &scene.copier {
        Copier::Absent(manifest) => manifest,
        Copier::Blocked(blocker) => return blocker.clone().into(),
        Copier::Rejected(why) => return Wait::CopierPending(why.clone()).on(&id).into(),
        Copier::Stale(pod) => {
            return Work::new(format!("deleted its outdated copier {}", pod.uid()), [delete(pod)]).into();
        }
        Copier::Busy(pod) | Copier::Ready(pod) | Copier::Finishing(pod) => return copier::wait(pod, record).into(),
        Copier::Verified(pod) | Copier::Failed(pod, _) => return copier::wait(pod, record).into(),
    };
    let mut requests = Vec::new();
    for (moved, claims) in record.claims.iter().zip(&scene.claims).filter(|_| record.method == Method::Copy) {
        match &claims.scratch {
            Some(scratch) if scratch.is_terminating() => return terminating(scratch).into(),
            Some(_) => continue,
            None => {}
        }
        let (id, mut claim) = (names::claim_id(set, names::scratch(moved)), moved.successor.clone());
        claim.put(&["metadata", "name"], &*id.name);
        let node = scene.pod.as_ref().filter(|_| claims.binds_at_once).map(|pod| pod.spec()["nodeName"].clone());
        claim.put(&["metadata", "annotations", SELECTED_NODE], node);
        requests.push(Request::new(Verb::Create, id, claim));
    }
    let summary = format!("started Pod/{}", id.name);
    requests.push(Request::new(Verb::Create, id, manifest.clone()));
    Work::new(summary, requests).into()
}

pub(in super::super) fn stop(set: &Set, member: Ordinal, outages: &[Outage]) -> Now {
    let (Some((_, scene)), Some(disruption)) = (observed(set, member), disruption(set, member)) else {
        return Now::Wait(Vec::new());
    };
    let Some(present) = set.members.get(member) else { return outages::missing(set, member).into() };
    let leaving = present.blocker(0).filter(|_| present.pod.is_terminating());
    let own_obstacle = leaving.or_else(|| scene.other_user.clone()).map(|blocker| vec![blocker]);
    let obeys_budget = rollout::obeys_budget(set, member, present);
    match (own_obstacle.or_else(|| candidate::shut_gate(set, disruption, member, outages)), scene.marked_pod()) {
        (Some(blockers), None) => Now::Wait(blockers),
        // If anyone else deleted it meanwhile, it would stay down.
        (Some(_), Some(pod)) => Work::new("not to be stopped yet", [let_go(pod)]).into(),
        (None, Some(_)) => rollout::eviction(present, obeys_budget).into(),
        (None, None) => {
            let trial = obeys_budget.then(|| Request::evict(&present.pod, false).rehearsed());
            let mark = Request::set_finalizer(&present.pod, HOLD_FINALIZER, true);
            Work::new("to be held down once it has stopped", trial.into_iter().chain([mark])).into()
        }
    }
}

/// Before a plain restart, which our finalizer would turn into a stop.
pub(in super::super) fn unmark(set: &Set, member: Ordinal) -> Option<Work> {
    let pod = observed(set, member)?.1.marked_pod().filter(|pod| !pod.is_terminating())?;
    Some(Work::new("not to be held down", [let_go(pod)]))
}

pub(in super::super) fn switch(set: &Set, member: Ordinal) -> Now {
    let Some((record, scene)) = observed(set, member) else { return Now::Wait(Vec::new()) };
    let rebind = || switch::rebind(set, record, scene).unwrap_or(Now::Wait(Vec::new()));
    let (None, Some(pod)) = (&record.switching_under, scene.marked_pod()) else { return rebind() };
    if let Copier::Failed(copier, _) = &scene.copier {
        // Its log is the user's to read, and while it is there, the member is not stopped again.
        let keep = Request::patch(copier, json!({"metadata": {"ownerReferences": Value::Null}}));
        return Work::new("backed out, as the copy has failed", [keep, let_go(pod)]).into();
    }
    if !has_ended(pod) && !Bug::CopiesUnderRunningPod.is_planted() {
        let blocker = set.members.get(member).and_then(|present| present.blocker(0));
        return blocker.unwrap_or_else(|| Wait::PodTerminating.on(pod.id())).into();
    }
    let is_safe = application::has_copy_elsewhere(set, member) || set.app_policy.waives(Waiver::DataElsewhere);
    match (&scene.copier, record.method) {
        (_, Method::Empty) if !is_safe => {
            Work::new("backed out, as no other member is known to be up to date", [let_go(pod)]).into()
        }
        (Copier::Verified(copier), Method::Copy) if scene.claims.iter().any(|it| it.new_volume.is_none()) => {
            Wait::Rebinding.on(copier.id()).into()
        }
        (_, Method::Empty) | (Copier::Verified(_), Method::Copy) => begin_switch(set, record, pod, rebind()),
        (Copier::Ready(_), Method::Copy) if Bug::SkipsLastPass.is_planted() => begin_switch(set, record, pod, rebind()),
        (Copier::Busy(copier) | Copier::Ready(copier), Method::Copy) => {
            let go = json!({"metadata": {"annotations": {GO_ANNOTATION: "the member has stopped"}}});
            Work::new("the last pass has begun", [Request::patch(copier, go)]).into()
        }
        (_, Method::Copy | Method::Measure) => run_copier(set, record, scene),
    }
}

fn begin_switch(set: &Set, record: &Move, pod: &Object, mut first_round: Now) -> Now {
    if let Now::Send(work) = &mut first_round {
        work.moves = Some((set.id.clone(), Move { switching_under: pod.known_uid(), ..record.clone() }));
    }
    first_round
}

/// The member's pod comes first, as it may be down for this.
pub(in super::super) fn cancel(set: &Set, member: Ordinal) -> Now {
    let Some((_, scene)) = observed(set, member) else { return Now::Wait(Vec::new()) };
    let deletions = scene.copier.live_pod().into_iter().chain(scene.live_scratch_claims()).map(delete);
    Work::new("undone", scene.marked_pod().map(let_go).into_iter().chain(deletions)).into()
}

fn let_go(pod: &Object) -> Request {
    Request::set_finalizer(pod, HOLD_FINALIZER, false)
}

fn delete(object: &Object) -> Request {
    Request::delete(object, "Background")
}

/// Takes an act of the first move to have succeeded. Any other act is passed over.
pub(in super::super) fn assume(set: &mut Set, act: Act) {
    let begun = begun_by(set, act);
    if let Act::Bounce(restarted) = act {
        queue::fulfil_by_restart(set, restarted);
    }
    let Some(job) = set.moves.queue.front_mut() else { return };
    let (member, is_undrained) = (job.record.member, job.record.has_drain && (job.is_switching() || !job.is_wanted));
    job.record = begun.unwrap_or_else(|| job.record.clone());
    match act {
        Act::Copy(_) => job.progress.has_first_pass = true,
        // Its copier goes with its pod.
        Act::Bounce(restarted) if restarted == member => job.progress.has_first_pass = false,
        Act::Stop(_) => job.progress.is_held = true,
        Act::CancelMove(_) => (job.progress.has_leftovers, job.progress.is_held) = (false, false),
        Act::Switch(_) => {
            let has_its_next_pod = job.scene.as_ref().is_some_and(|scene| scene.has_next_pod(&job.record));
            (job.record.switching_under, job.progress.is_switched) = (Some(String::new()), true);
            if job.empties() {
                set.moves.emptied.remove(&member);
                set.application.assume_emptied(member);
            }
            // A partition decides which template it comes back on.
            if !set.spec.is_partitioned() && !has_its_next_pod {
                set.members.assume_gone(member);
            }
        }
        Act::Call(Hook::Undrain, undrained) if undrained == member && is_undrained => job.record.is_undrained = true,
        _ => {}
    }
}

/// For a plan: goes on to the next move, if the first has ended.
pub(in super::super) fn assume_next(set: &mut Set) {
    while !set.moves.queue.is_empty() && super::next(set).is_none() {
        queue::drop_first(set);
    }
}
