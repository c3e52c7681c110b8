//! Replacing outdated pods, in our own order.

use super::act::Act;
use super::in_place::InPlace;
use super::members::{Cause, Member};
use super::procedures::RESTART;
use super::spec::SetSpec;
use super::{Set, activity, candidate, groups, moves, outages, scaling};
use crate::k8s::object::Object;
use crate::k8s::ordinal::Ordinal;
use crate::k8s::pod::Health;
use crate::k8s::request::Request;
use crate::k8s::statefulset::Strategy;
use crate::plan::step::{Action, Step};
use crate::plan::waits::Wait;
use crate::policy::Waiver;
use crate::rules::disruption::candidate::Disruption;
use crate::rules::disruption::outage::{Outage, blockers_of};
use crate::rules::work::{Now, Work};

/// It is due while the controller is free to replace pods that we have not released to it.
pub(super) fn hold(set: &Set) -> Option<Act> {
    let (current, old_revision) = (&set.spec.current, &set.members.old_revision);
    let is_loose = match (set.spec.is_partitioned(), current.strategy) {
        (false, Strategy::OnDelete) => false,
        (false, Strategy::Rolling { .. }) | (true, Strategy::OnDelete) => !old_revision.is_empty(),
        (true, Strategy::Rolling { .. }) => old_revision.range(current.first_released()..).nth(1).is_some(),
    };
    is_loose.then_some(Act::Hold)
}

/// The lowest first: under OrderedReady the controller makes no pod above one that is not ready. But a ready pod that only
/// its application calls sick comes after the rest, as they spend the PodDisruptionBudget that its eviction needs.
pub(super) fn repair(set: &Set) -> Option<Act> {
    let (repairs, wanted) = (&set.members.repairs, set.wanted());
    let mut due = if let Some(lowest) = set.members.lacking_claims.first() {
        repairs.range(..=lowest)
    } else if activity::shrinks_last(set) {
        repairs.range(..)
    } else if set.spec.current.ordered && !wanted.is_empty() {
        repairs.range(..wanted.end)
    } else {
        repairs.range(wanted)
    };
    let has_unready_pod = |member: &&Ordinal| !set.members.get(**member).is_some_and(Member::says_it_is_not_ready);
    RESTART.next(set, *due.clone().find(has_unready_pod).or(due.next())?)
}

pub(super) fn restart(set: &Set) -> Option<Act> {
    let member = set.members.lacking_claims.first().copied().or(set.members.next_in_the_roll())?;
    if set.members.is_resized_in_place(member) { Some(Act::ResizePod(member)) } else { RESTART.next(set, member) }
}

pub(super) fn restore(set: &Set) -> Option<Act> {
    let is_due = set.spec.manifest().is_some() && set.spec.current.strategy != set.spec.wanted.strategy;
    (is_due && scaling::next_to_leave(set).is_none()).then_some(Act::Restore)
}

/// The strategy whose partition lets the controller reach this member, and none below it.
fn reaching(set: &Set, member: Ordinal) -> Strategy {
    Strategy::Rolling { partition: set.current().below(member).len() }
}

/// The strategy that releases this pod and no other outdated one, if that is how it has to be replaced.
fn releasing(set: &Set, member: Ordinal) -> Option<Strategy> {
    let is_next = set.members.old_revision.last() == Some(&member) && member < set.spec.current.first_released();
    (set.spec.is_partitioned() && is_next).then(|| reaching(set, member))
}

/// Whether the controller is free to replace this pod, at our word or at someone else's.
pub(super) fn is_released(set: &Set, member: Ordinal) -> bool {
    let is_in_reach = set.spec.current.strategy != Strategy::OnDelete && member >= set.spec.current.first_released();
    is_in_reach && set.members.get(member).is_some_and(|member| member.is_behind)
}

pub(super) fn bounce_step(set: &Set, member: Ordinal) -> Step {
    let present = set.members.get(member);
    let cause = match set.members.in_place.get(&member) {
        Some(InPlace::Impossible(why)) => why,
        Some(_) | None => present.and_then(|member| member.outdated).map_or("outdated", Cause::words),
    };
    let (size, is_lone) = (set.current().len(), groups::is_lone(set));
    let when = if set.members.repairs.contains(&member) {
        "not ready, so it goes first"
    } else if set.cluster().is_some() && !is_lone {
        "each once the cluster is healthy"
    } else if size == 1 && (set.application.quorums.is_empty() || is_lone) {
        "the only member"
    } else if size == 1 {
        "once the rest of its quorum is ready"
    } else if set.budget() > 1 {
        &format!("up to {} down at once", set.budget())
    } else {
        &format!("each once all {size} are ready")
    };
    Step::new(Action::Bounce, set.pod_id(member), [cause, when].join("; "))
}

pub(super) fn bounce(set: &Set, live: &Object, ordinal: Ordinal, outages: &[Outage]) -> Now {
    let Some(member) = set.members.get(ordinal) else { return Wait::ControllerBehind.on(&set.id).into() };
    if is_released(set, ordinal) && member.health.is_ready() {
        return Now::Wait(blockers_of(&outages::of(set)));
    }
    if let Some(blockers) = candidate::shut_gate(set, Disruption::Restart, ordinal, outages) {
        return Now::Wait(blockers);
    }
    if let Some(work) = moves::stages::unmark(set, ordinal) {
        return work.into();
    }
    let obeys_budget = obeys_budget(set, ordinal, member);
    if let Some(strategy) = releasing(set, ordinal) {
        let mut work = set.spec.apply("released to the controller", live, strategy);
        // The controller deletes the pod without asking its PodDisruptionBudget, so we ask in its stead.
        if obeys_budget {
            work.requests.insert(0, Request::evict(&member.pod, false).rehearsed());
        }
        return work.disruptive().into();
    }
    let old_revision = &set.members.old_revision;
    let would_come_back_old = ordinal < set.spec.current.first_released()
        && live.status()["currentRevision"] != live.status()["updateRevision"];
    if would_come_back_old && old_revision.contains(&ordinal) {
        return Wait::PartitionInTheWay.on(member.pod.id()).into();
    }
    // It has the new template already, and is below a partition that was raised for an earlier change.
    let may_lower = ordinal >= set.spec.wanted.first_released() && old_revision.last() < Some(&ordinal);
    if would_come_back_old && may_lower && set.spec.is_partitioned() {
        return set.spec.apply("partition lowered for it", live, reaching(set, ordinal)).into();
    }
    Work { doubts: outages::stranded_behind(set, ordinal), ..eviction(member, obeys_budget) }.into()
}

/// A pod that is down has to get past its PodDisruptionBudget, or that would block its repair. And one that has been
/// drained and is to leave or be replaced may, as no budget holds up a scale-down either.
pub(super) fn obeys_budget(set: &Set, ordinal: Ordinal, member: &Member) -> bool {
    let is_spent =
        set.application.is_drained(ordinal) && (!set.wanted().contains(ordinal) || set.moves.empties(ordinal));
    member.health != Health::Down && !is_spent && !set.app_policy.waives(Waiver::DisruptionBudget)
}

/// A pod that is taken for sick is taken only while it is exactly as observed, as it may have recovered since.
pub(super) fn eviction(member: &Member, obeys_budget: bool) -> Work {
    let work = Work::new("evicted", [Request::evict(&member.pod, member.health.is_sick())]).disruptive();
    Work { fallback: (!obeys_budget).then(|| Request::delete(&member.pod, "Background")), ..work }
}

pub(super) fn assume_bounced(set: &mut Set, member: Ordinal) {
    if let Some(strategy) = releasing(set, member) {
        set.spec.current.strategy = strategy;
    }
    set.members.assume_gone(member);
}

pub(super) fn hold_step(set: &Set) -> Step {
    Step::new(Action::Update, set.id.clone(), "some pods are outdated; hold its own roll")
}

pub(super) fn restore_step(set: &Set) -> Step {
    let reason = match set.spec.wanted.strategy {
        Strategy::OnDelete => "set OnDelete".into(),
        Strategy::Rolling { partition: 0 } => "restore RollingUpdate".into(),
        Strategy::Rolling { partition } => format!("restore partition {partition}"),
    };
    let step = Step::new(Action::Update, set.id.clone(), reason);
    Step { unverified: !set.spec.is_verified, diff: set.spec.strategy_diff.clone(), ..step }
}

pub(super) fn perform_restore(set: &Set, live: &Object) -> Now {
    let SetSpec { current, wanted, .. } = &set.spec;
    // A pod that is missing now could come back outdated, and the controller would then roll it unwatched.
    let holds_more = wanted.strategy == Strategy::OnDelete || wanted.first_released() > current.first_released();
    if !set.members.is_settled && !holds_more {
        return Now::Wait(outages::unsettled(set));
    }
    set.spec.apply("strategy restored", live, wanted.strategy).into()
}
