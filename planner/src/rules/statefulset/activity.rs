//! Which acts come next for a set.

use super::act::Act;
use super::application::Application;
use super::life::Life;
use super::procedures::JOIN;
use super::write::{self, WriteKind};
use super::{Set, groups, handover, life, moves, removal, retirement, rollout, scaling, unfinished};
use crate::k8s::json::Json;
use crate::k8s::ordinal::Ordinal;
use crate::plan::notice::Finding;
use crate::plan::warnings::Warn;
use crate::policy::hook::Hook;
use crate::rules::disruption::limits::{Departures, FULLY_UPDATED};

/// A new pod that does not run by then may never, as when its volume can't be had.
const START_SECONDS: i64 = 120;

/// A part of a set's work. Every set of a wave ends one before any starts the next.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Activity {
    /// Finish or undo a recreate that is under way, and a move whose member is held down.
    Resume,
    /// All that disrupts nothing: grow claims, write the spec, add members.
    Prepare,
    /// Remove or replace the members that are not ready, where that is due anyway.
    Repair,
    /// Make the application whole: finish what was started in it, and join new members.
    Mend,
    /// Only finish or undo what was started in it.
    Finish,
    Shrink,
    Roll,
    /// Only restore the strategy, unless that would have the controller replace a pod, or would wait for a sick one.
    Release,
    Await,
    Remove,
}

/// The next acts of an activity, which can go side by side. None means that it has ended.
pub(crate) fn next_acts(set: &Set, activity: Activity) -> Vec<Act> {
    let next = match activity {
        Activity::Resume => resume(set).or_else(|| moves::urgent(set)),
        Activity::Prepare => return prepare(set),
        Activity::Repair => await_controller(set).or_else(|| repair(set)),
        Activity::Mend => mend(set),
        Activity::Finish => finish(set),
        Activity::Shrink if shrinks_last(set) => scaling::scale_down(set).or_else(|| rollout::restore(set)),
        Activity::Shrink => scaling::scale_down(set),
        Activity::Roll => await_controller(set).or_else(|| roll(set)),
        Activity::Release => release(set),
        Activity::Await => return awaited(set),
        Activity::Remove => return removal::next_acts(set),
    };
    next.into_iter().collect()
}

fn await_controller(set: &Set) -> Option<Act> {
    (!set.spec.is_synced).then_some(Act::AwaitController)
}

fn resume(set: &Set) -> Option<Act> {
    let is_under_way = match set.spec.write_kind()? {
        WriteKind::Undo => true,
        WriteKind::Recreate => set.spec.existing.previous.is_some(),
        WriteKind::Create | WriteKind::Update => false,
    };
    if is_under_way { write::next(set) } else { None }
}

fn prepare(set: &Set) -> Vec<Act> {
    let patches: Vec<_> = set.storage.to_patch().map(Act::UpdateClaim).collect();
    if !patches.is_empty() {
        return patches;
    }
    let growths: Vec<_> = set.storage.growing_before_the_roll().map(Act::Grow).collect();
    if !growths.is_empty() {
        return growths;
    }
    let next = retirement::discard(set)
        .or_else(|| write::next(set))
        .or_else(|| rollout::hold(set))
        .or_else(|| set.storage.unbound.first().copied().map(Act::ReplaceClaim))
        .or_else(|| scaling::scale_up_at_once(set));
    next.into_iter().collect()
}

fn repair(set: &Set) -> Option<Act> {
    if !set.members.mislabelled.is_empty() {
        return Some(Act::Relabel);
    }
    match scaling::drop_sick_member(set) {
        // A drain needs the rest of the cluster.
        Some(call @ Act::Call(..)) => rollout::repair(set).or(Some(call)),
        Some(act) => Some(act),
        None => match rollout::repair(set)? {
            // It is spared its restart, as it is dropped once the pod before it has gone.
            Act::Bounce(member) if scaling::is_next_after_a_leaving_pod(set, member) => scaling::scale_down(set),
            act => Some(act),
        },
    }
}

/// All that makes the application whole, before any more of it is disrupted.
fn mend(set: &Set) -> Option<Act> {
    let (application, wanted) = (&set.application, set.wanted());
    let needs_forming = application.is_unformed && application.profile.has(Hook::Form) && !wanted.is_empty();
    // A move that has drained its member also brings it back.
    let is_joining = |member: &_| Life::of(set, *member) == Life::Joining && !moves::stages::has_drain(set, *member);
    let joining = || application.unjoined().find(is_joining);
    // Every other hook needs a cluster that works.
    (application.is_out_of_touch && !wanted.is_empty())
        .then_some(Act::Call(Hook::Reconnect, wanted.start))
        .or_else(|| unfinished::next(set))
        .or_else(|| scaling::scale_up_at_once(set))
        .or_else(|| needs_forming.then_some(Act::Call(Hook::Form, wanted.start)))
        .or_else(|| moves::of_an_absentee(set))
        .or_else(|| JOIN.next(set, joining()?))
        .or_else(|| moves::after_drain(set))
        .or_else(|| if is_draining(set) { scaling::scale_down(set) } else { None })
        .or_else(|| scaling::scale_up(set))
        // The last stage of the joins comes once for them all.
        .or_else(|| JOIN.next(set, wanted.start))
}

fn is_draining(set: &Set) -> bool {
    life::departures(set).any(|(_, life)| matches!(life, Life::Draining { .. }))
}

/// For a set without a manifest.
fn finish(set: &Set) -> Option<Act> {
    if !set.spec.is_removed() {
        let rest_of_move = || moves::after_drain(set).filter(|act| !matches!(act, Act::Call(Hook::Drain, _)));
        let unfinished = unfinished::next(set).or_else(rest_of_move).filter(|act| !needs_a_broken_pod(set, *act));
        return unfinished.or_else(|| handover::next(set));
    }
    // A set that is being removed also ends the departure that it has started, and sheds the sick members that would
    // hold up the rest of their cluster or quorum.
    let has_peers = set.cluster().is_some() || !set.application.quorums.is_empty();
    let is_urgent = is_draining(set) || (has_peers && scaling::drop_sick_member(set).is_some());
    unfinished::after_scale_down(set).or_else(|| if is_urgent { removal::next_acts(set).pop() } else { None })
}

/// Without a manifest there is no mending a broken pod, so an act that would wait for one is left on record.
fn needs_a_broken_pod(set: &Set, act: Act) -> bool {
    if let Act::Stop(member) = act {
        !set.members.has_pod(member)
    } else if let Act::Call(Hook::Resume, member) = act {
        !set.members.is_running(member)
    } else if let Act::Call(hook, member) = act {
        let has_no_peer_to_ask = set.application.peers().iter().all(|peer| peer.pod.is_none());
        let awaits_its_pod = hook == Hook::Join && !set.application.profile.grows_by_one;
        has_no_peer_to_ask || (awaits_its_pod && is_slow_to_start(set, member))
    } else {
        matches!(act, Act::RemovePod(_)) && set.members.within(set.current()).any(|(_, member)| member.health.is_sick())
    }
}

fn is_slow_to_start(set: &Set, member: Ordinal) -> bool {
    let waiting = set.members.get(member).filter(|member| !member.is_running());
    let born = waiting.and_then(|member| member.pod.metadata()["creationTimestamp"].time());
    born.is_some_and(|born| born + START_SECONDS <= set.time)
}

fn roll(set: &Set) -> Option<Act> {
    // A controller that is stuck on a new claim template deletes no pod that has left, which would hold up the roll.
    let is_stuck_pod = |act: &Act| matches!(act, Act::RemovePod(_)) && set.members.awaits_claim_template();
    // A lone member gets peers only after its restart. It needs them in order to be emptied, and one of them may move.
    let needs_peers = set.moves.empties(set.current().start) || moves::is_for_a_newcomer(set);
    let awaits_peers = groups::is_lone(set) && !groups::stays_alone(set) && needs_peers;
    // Such a set can be scaled only once its pods have their claims, so that is tried again between restarts.
    mend(set)
        .or_else(|| scaling::scale_down(set).filter(|act| !shrinks_last(set) || is_stuck_pod(act)))
        // A member that moves comes back on the new template, and is spared a restart.
        .or_else(|| if set.has_fixed_order() || awaits_peers { None } else { moves::next(set) })
        .or_else(|| rollout::restart(set))
        .or_else(|| moves::next(set))
        .or_else(|| rollout::restore(set))
}

fn release(set: &Set) -> Option<Act> {
    let restore = rollout::restore(set)?;
    await_controller(set).or(is_release_harmless(set).then_some(restore))
}

fn is_release_harmless(Set { members, .. }: &Set) -> bool {
    members.old_revision.is_empty()
        && members.mislabelled.is_empty()
        && !members.all().any(|member| member.health.is_sick())
}

/// The warning for a set that [`Activity::Release`] leaves as it is.
pub(crate) fn stays_held(set: &Set) -> Option<Finding> {
    (rollout::restore(set).is_some() && !is_release_harmless(set)).then(|| Warn::StaysHeld.about(&set.id))
}

fn awaited(set: &Set) -> Vec<Act> {
    let members = await_controller(set).or((!set.members.is_settled).then_some(Act::AwaitMembers));
    let updates = set.storage.updates.keys().copied().map(Act::UpdateClaim);
    set.storage.growing.iter().copied().map(Act::Grow).chain(updates).chain(members).collect()
}

/// Whether members leave only after the roll. A partition can't be stepped past members that are to leave.
pub(crate) fn shrinks_last(set: &Set) -> bool {
    let has_to_step = set.spec.is_partitioned() && !set.wanted().is_empty();
    let departures = FULLY_UPDATED.in_force(&set.app_policy).map(|check| check(set.application.answer.is_some()));
    departures == Some(Departures::AfterTheRoll) && !has_to_step
}

/// Whether the set is short of a member in a way that its own steps mend.
pub(crate) fn needs_repair(set: &Set) -> bool {
    let Application { under_way, .. } = &set.application;
    // Once begun, a join or a departure is seen through in the same place of the order.
    let is_incomplete =
        set.application.unjoined().next().is_some() || under_way.has_joins() || !under_way.departures().is_empty();
    // The set as it stands may be what keeps the controller from making a pod.
    let lacks_a_pod = set.members.len() - set.members.leaving.len() < set.current().len() as usize;
    !set.members.repairs.is_empty()
        || !set.storage.unbound.is_empty()
        || moves::of_an_absentee(set).or_else(|| moves::after_drain(set)).is_some()
        || (set.exists() && (is_incomplete || (lacks_a_pod && set.spec.write.is_some())))
        || scaling::surplus(set).any(|member| !set.members.is_ready(member))
}

/// Whether the set's repair has steps, and none of them comes after [`Activity::Mend`].
pub(crate) fn is_repaired_once_mended(set: &Set) -> bool {
    let is_sound = |member| set.members.is_ready(member) && set.application.unjoined().all(|it| it != member);
    let has_to_shrink = !set.application.under_way.departures().is_empty() || !scaling::surplus(set).all(is_sound);
    !has_to_shrink && (!prepare(set).is_empty() || repair(set).is_some() || mend(set).is_some())
}

pub(crate) fn will_disrupt(set: &Set) -> bool {
    let needs_its_cluster = set.cluster().is_some() && set.exists() && mend(set).is_some();
    let replaces_pods = !set.members.outdated.is_empty() || set.moves.stopping().next().is_some();
    replaces_pods || scaling::surplus(set).next().is_some() || needs_its_cluster
}

pub(crate) fn restarts_its_leader(set: &Set) -> bool {
    set.members.has_outdated_leader()
        || set.moves.stopping().any(|it| set.members.get(it).is_some_and(|it| it.is_leader))
}
