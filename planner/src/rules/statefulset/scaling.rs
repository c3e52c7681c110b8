//! Adding members, and removing them one at a time.

use serde_json::json;

use super::act::Act;
use super::life::Life;
use super::procedures::LEAVE;
use super::spec::{Goal, SetSpec};
use super::{Set, application, candidate, groups, life, outages, retirement, unfinished};
use crate::k8s::json::{Json, short_digest};
use crate::k8s::object::Object;
use crate::k8s::ordinal::{Ordinal, Ordinals};
use crate::k8s::pod::Health;
use crate::k8s::request::Request;
use crate::k8s::statefulset::Strategy;
use crate::plan::step::{Action, Step};
use crate::plan::waits::Blocker;
use crate::policy::hook::Hook;
use crate::rules::disruption::candidate::Disruption;
use crate::rules::disruption::limits::{HEALTHY_BEFORE_GROWTH, Newcomer};
use crate::rules::disruption::outage::{Outage, blockers_of};
use crate::rules::work::{Now, Work};

/// The members that the set has, and is to lose.
pub(super) fn surplus(set: &Set) -> impl Iterator<Item = Ordinal> {
    let (current, wanted) = (set.current(), set.wanted());
    let below = current.below(wanted.start.min(current.end));
    below.iter().chain(current.from(wanted.end.max(current.start)).iter())
}

/// The ordinals after the next scale-up. New members come before old ones go, which matters when the start moves.
fn widened(set: &Set) -> Ordinals {
    let (current, wanted) = (set.current(), set.wanted());
    if current.is_empty() {
        wanted
    } else if wanted.is_empty() {
        current
    } else if grows_by_one(set) && current.end < wanted.end {
        Ordinals::new(current.start, current.end.next())
    } else if grows_by_one(set) && current.start > wanted.start {
        Ordinals::new(current.start.previous(), current.end)
    } else {
        Ordinals::new(current.start.min(wanted.start), current.end.max(wanted.end))
    }
}

/// A partition that was raised to hold a roll must not reach the new members, or they would start outdated.
fn widened_strategy(SetSpec { current, wanted, .. }: &SetSpec) -> Strategy {
    let enough = wanted.strategy.partition().max(current.replicas());
    if current.strategy.partition() > enough { Strategy::Rolling { partition: enough } } else { current.strategy }
}

fn narrowed(set: &Set, leaving: Ordinal) -> Ordinals {
    let current = set.current();
    if current.len() == 1 && leaving == current.start {
        Ordinals::none_at(set.wanted().start)
    } else if leaving.next() == current.end {
        current.below(leaving)
    } else {
        current.from(leaving.next())
    }
}

fn grows_by_one(set: &Set) -> bool {
    set.application.profile.grows_by_one && !set.current().is_empty()
}

/// The members that the next scale-up adds to the application. One whose data is still good has never left it.
fn newcomers(set: &Set) -> Vec<Ordinal> {
    let is_returning = |member: Ordinal| set.application.profile.drain_is_final && set.storage.has_data(member);
    widened(set).iter().filter(|member| !set.current().contains(*member) && !is_returning(*member)).collect()
}

pub(super) fn scale_up(set: &Set) -> Option<Act> {
    if set.spec.manifest().is_none() || widened(set) == set.current() || set.members.awaits_claim_template() {
        return None;
    }
    // A lone member may be set up to stay alone, and then no other could turn ready before its restart.
    let restarts_first =
        groups::is_lone(set) && !set.application.expects_other_sets && set.members.next_in_the_roll().is_some();
    if restarts_first || unfinished::next(set).is_some() {
        return None;
    }
    Some(retirement::discard(set).unwrap_or(Act::ScaleUp))
}

/// Members that are added one by one wait for a healthy cluster, so they come after the repairs.
pub(super) fn scale_up_at_once(set: &Set) -> Option<Act> {
    if grows_by_one(set) { None } else { scale_up(set) }
}

pub(super) fn scale_down(set: &Set) -> Option<Act> {
    if let Some(member) = set.members.leaving.last() {
        return Some(Act::RemovePod(*member));
    }
    unfinished::after_scale_down(set).or_else(|| unfinished_drain(set)).or_else(|| LEAVE.next(set, next_to_leave(set)?))
}

/// It goes on even if its member is no longer the next to leave, as the cluster is not healthy until it ends.
/// But one that has never joined goes first: it holds no data, and counts against the quorum.
fn unfinished_drain(set: &Set) -> Option<Act> {
    let (member, _) = life::departures(set).find(|(_, life)| *life == Life::Draining { is_drained: false })?;
    let is_stranger_next = next_to_leave(set).is_some_and(|next| set.application.is_unjoined(next));
    (set.application.profile.has(Hook::Drain) && !is_stranger_next).then_some(Act::Call(Hook::Drain, member))
}

pub(super) fn next_to_leave(set: &Set) -> Option<Ordinal> {
    let current = set.current();
    if current.is_empty() || (set.members.awaits_claim_template() && !set.spec.is_removed()) {
        return None;
    }
    let may_leave = |member: &Ordinal| !set.wanted().contains(*member) && bridge(set) != Some(*member);
    let ends = [current.end.previous(), current.start].into_iter().filter(may_leave);
    ends.min_by_key(|member| Life::of(set, *member) == Life::Surplus)
}

/// Where all ordinals move, the member that adjoins the new ones. Without it there would be a gap.
pub(super) fn bridge(set: &Set) -> Option<Ordinal> {
    let (current, wanted) = (set.current(), set.wanted());
    if current.len() < 2 || wanted.is_empty() {
        None
    } else if current.end == wanted.start {
        Some(current.end.previous())
    } else {
        (current.start == wanted.end).then_some(current.start)
    }
}

pub(super) fn is_next_after_a_leaving_pod(set: &Set, member: Ordinal) -> bool {
    !set.members.leaving.is_empty()
        && next_to_leave(set) == Some(member)
        && !application::may_hold_the_last_copy(set, member)
}

/// A member that is out and is to go anyway goes before any repair, as it counts against a PodDisruptionBudget.
pub(super) fn drop_sick_member(set: &Set) -> Option<Act> {
    let member = set.members.leaving.last().copied().or_else(|| next_to_leave(set))?;
    let has_to_wait = set.current().contains(member) && application::may_hold_the_last_copy(set, member);
    if set.members.is_ready(member) || has_to_wait { None } else { scale_down(set) }
}

pub(super) fn scale_up_step(set: &Set) -> Step {
    let reason = format!("{} -> {} members", set.current().len(), widened(set).len());
    // One member more at the start leaves the end as it is, so it is the same step before and after one has left there.
    let keeps_the_end = grows_by_one(set) && widened(set).end == set.current().end;
    let overwrites =
        Some(if keeps_the_end { short_digest(&set.current().start) } else { short_digest(&set.current()) });
    Step { unverified: !set.spec.is_verified, overwrites, ..Step::new(Action::ScaleUp, set.id.clone(), reason) }
}

pub(super) fn perform_scale_up(set: &Set, live: &Object, outages: &[Outage]) -> Now {
    if let Some(check) = HEALTHY_BEFORE_GROWTH.in_force(&set.app_policy)
        && grows_by_one(set)
        && !newcomers(set).is_empty()
    {
        let is_of_cluster = |outage: &&Outage| {
            outage.set == set.id.name || set.application.peers().iter().any(|peer| peer.policy.name == outage.set)
        };
        let outages = outages.iter().filter(is_of_cluster).collect();
        let blockers = check(Newcomer { outages, ill_health: outages::ill_health(set) });
        if !blockers.is_empty() {
            return Now::Wait(HEALTHY_BEFORE_GROWTH.sign(blockers));
        }
    }
    let body = set.spec.body(widened(set), widened_strategy(&set.spec));
    Work::apply(format!("scaled to {}", widened(set).len()), live, body).into()
}

pub(super) fn assume_scaled_up(set: &mut Set) {
    if !set.current().is_empty() && !set.application.is_unformed {
        for member in newcomers(set) {
            set.application.set_unjoined(member, true);
        }
    }
    set.spec.current.strategy = widened_strategy(&set.spec);
    set.spec.current.ordinals = widened(set);
    for member in set.application.under_way.departures().range(set.wanted()) {
        set.application.under_way.end_departure(*member);
    }
}

fn deletes_claims_of_leavers(set: &Set) -> bool {
    set.spec.current.deletes_claims_with_member && !set.spec.is_removed()
}

pub(super) fn scale_down_step(set: &Set, member: Ordinal) -> Step {
    let templates = &set.spec.current.templates;
    let claims = if templates.is_empty() || set.spec.is_removed() {
        ""
    } else if deletes_claims_of_leavers(set) {
        "; whenScaled deletes their claims"
    } else if set.application.tracks_departures && set.policy.retires_claims() {
        "; their claims are retired"
    } else {
        "; their claims are kept"
    };
    let reason = if Life::of(set, member) == Life::Expelled {
        format!("drained for good, so it has to leave before it can come back{claims}")
    } else {
        format!("down to {}, one at a time{claims}", set.wanted().len())
    };
    let mut step = Step::new(Action::ScaleDown, set.id.clone(), reason);
    step.member = Some(set.pod_name(member));
    step.unverified = !set.spec.is_verified;
    if deletes_claims_of_leavers(set) {
        step.deletes_claims = templates.iter().map(|template| set.claim_name(&template.name, member)).collect();
    }
    step
}

/// A destroy passes no gate.
fn shut_gate_to_leaving(
    set: &Set,
    disruption: Disruption,
    member: Ordinal,
    outages: &[Outage],
) -> Option<Vec<Blocker>> {
    if set.removal.is_destroy { None } else { candidate::shut_gate(set, disruption, member, outages) }
}

pub(super) fn perform_scale_down(set: &Set, live: &Object, member: Ordinal, outages: &[Outage]) -> Now {
    if let Some(blockers) = shut_gate_to_leaving(set, Disruption::ScaleDown, member, outages) {
        return Now::Wait(blockers);
    }
    let rest = narrowed(set, member);
    let summary = format!("scaled to {}, removing {}", rest.len(), set.pod_name(member));
    let work = match set.spec.goal {
        Goal::Match(_) => Work::apply(summary, live, set.spec.body(rest, set.spec.current.strategy)),
        Goal::Keep | Goal::Remove => {
            let mut patch = json!({"spec": {"replicas": rest.len()}});
            if rest.start != set.current().start {
                patch.put(&["spec", "ordinals", "start"], rest.start.0);
            }
            Work::new(summary, [Request::patch(live, patch)])
        }
    };
    work.disruptive().into()
}

pub(super) fn assume_scaled_down(set: &mut Set, member: Ordinal) {
    // A pod gets the claims that it lacks only when it is replaced.
    let gets_its_claims = !set.members.lacking_claims.contains(&member);
    set.spec.current.ordinals = narrowed(set, member);
    set.members.assume_gone(member);
    set.application.under_way.end_handover(member);
    set.application.set_unjoined(member, false);
    if set.policy.retires_claims() && deletes_claims_of_leavers(set) {
        set.storage.assume_deleted_with_pod(member, &set.spec.current);
    } else if gets_its_claims {
        set.storage.assume_left_behind(member, &set.spec.current);
    }
}

/// The rest of a scale-down that has been written. `None` once its pod is shutting down.
pub(super) fn remove_pod_step(set: &Set, member: Ordinal) -> Option<Step> {
    if set.members.get(member)?.health == Health::Terminating {
        return None;
    }
    let reason = "no longer a member; under way".into();
    Some(Step { reason, unverified: false, is_under_way: true, ..scale_down_step(set, member) })
}

/// Waits for a removed member's pod to go, and deletes it where the controller never would.
pub(super) fn remove_pod(set: &Set, ordinal: Ordinal, outages: &[Outage]) -> Now {
    let own = outages::of(set);
    let is_controller_stuck =
        set.members.awaits_claim_template() || (set.spec.current.ordered && !own.iter().all(Outage::is_leaving));
    let lingering = set.members.get(ordinal).filter(|member| member.health != Health::Terminating);
    let (Some(member), true) = (lingering, is_controller_stuck && set.spec.is_synced) else {
        return Now::Wait(blockers_of(&own));
    };
    if let Some(blockers) = shut_gate_to_leaving(set, Disruption::PodRemoval, ordinal, outages) {
        return Now::Wait(blockers);
    }
    let summary = format!("deleted {}, which had left", set.pod_name(ordinal));
    Work::new(summary, [Request::delete(&member.pod, "Background")]).disruptive().into()
}
