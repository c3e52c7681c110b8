//! Which of a set's members are out.

use super::life::Life;
use super::members::{Member, Members};
use super::{Set, activity, groups, rollout};
use crate::k8s::ordinal::{Ordinal, Ordinals};
use crate::k8s::pod::Health;
use crate::k8s::statefulset::Strategy;
use crate::plan::waits::{Blocker, Wait};
use crate::policy::Waiver;
use crate::rules::disruption::outage::{Absentee, MOST_BLOCKERS, Outage, blockers_of};
use crate::rules::view::View;

pub(crate) fn of(set: &Set) -> Vec<Outage> {
    let members = if set.exists() { set.current() } else { Ordinals::none_at(set.current().start) };
    let ordinals = members.iter().chain(set.members.leaving.iter().copied());
    ordinals.filter_map(|ordinal| Some(outage(set, ordinal, why_out(set, ordinal)?))).chain(unknown_roll(set)).collect()
}

/// The members that have handed over, and whose pods are ready. They count as out for someone else's eviction, which
/// may come at any time between a handover and its resume.
pub(crate) fn handed_over(set: &Set, view: &View<'_>) -> Vec<Outage> {
    let members = view.under_way(&set.id).handovers().into_iter();
    let serving = members.filter(|member| set.current().contains(*member) && why_out(set, *member).is_none());
    serving.map(|member| outage(set, member, Wait::HandedOver.on(&set.pod_id(member)))).collect()
}

fn why_out(set: &Set, ordinal: Ordinal) -> Option<Blocker> {
    let Some(member) = set.members.get(ordinal) else { return Some(missing(set, ordinal)) };
    if member.is_being_evicted {
        return Some(Wait::PodEvicted.on(member.pod.id()));
    }
    if member.health.is_sick() && is_stranded(set, ordinal) {
        return Some(Wait::BehindClaimTemplate.on(member.pod.id()));
    }
    member.blocker(set.spec.current.min_ready_seconds).or_else(|| {
        let is_going = set.members.leaving.contains(&ordinal) || rollout::is_released(set, ordinal);
        is_going.then(|| Wait::PodGoing.on(member.pod.id()))
    })
}

fn outage(set: &Set, ordinal: Ordinal, blocker: Blocker) -> Outage {
    let member = set.members.get(ordinal);
    let is_leaving = set.members.leaving.contains(&ordinal);
    let is_staying = set.wanted().contains(ordinal);
    let lasts = member.is_some_and(|member| member.outdated.is_none() || member.is_silent());
    Outage {
        blocker,
        set: set.id.name.clone(),
        zone: member.and_then(|member| member.zone.clone()).or_else(|| zone_of_template(set)),
        of: match (is_leaving, is_staying) {
            (true, _) => Absentee::Leaving { comes_back: is_staying },
            (false, true) => Absentee::Staying { lasts },
            (false, false) => Absentee::Surplus,
        },
        is_terminating: member.is_some_and(|it| it.health == Health::Terminating || it.is_being_evicted),
        spends_budget: is_leaving || !(set.spec.is_removed() || waits_outside(set, ordinal)),
    }
}

/// A controller that has yet to see the spec may be about to replace any pod, unless the strategy is OnDelete.
fn unknown_roll(set: &Set) -> Option<Outage> {
    let spec = &set.spec;
    if spec.existing.live.is_none()
        || spec.is_synced
        || spec.current.strategy == Strategy::OnDelete
        || spec.is_removed()
    {
        return None;
    }
    Some(Outage {
        blocker: Wait::ControllerBehind.on(&set.id),
        set: set.id.name.clone(),
        zone: None,
        of: Absentee::Unknown,
        is_terminating: false,
        spends_budget: true,
    })
}

/// It is no part of its cluster and never will be, but its turn to be removed comes after the others' restarts.
fn waits_outside(set: &Set, ordinal: Ordinal) -> bool {
    let is_outside = match Life::of(set, ordinal) {
        Life::Draining { is_drained } => is_drained && set.members.awaits_claim_template(),
        Life::Surplus => set.application.is_unjoined(ordinal),
        _ => false,
    };
    is_outside && set.members.get(ordinal).is_some_and(Member::says_it_is_not_ready)
}

fn zone_of_template(set: &Set) -> Option<String> {
    let labels = &set.spec.existing.base()?.spec()["template"]["metadata"]["labels"];
    labels[set.app_policy.budget.zone_label.as_ref()?].as_str().map(String::from)
}

/// Whether the controller is stuck on a ready pod below this one, which lacks a claim.
pub(super) fn is_stranded(set: &Set, ordinal: Ordinal) -> bool {
    let Members { lacking_claims, repairs, .. } = &set.members;
    !set.spec.is_being_recreated() && lacking_claims.range(..ordinal).any(|lower| !repairs.contains(lower))
}

/// The pods that can't be made until this one has its new claim. They spend the PodDisruptionBudget that it needs.
pub(super) fn stranded_behind(set: &Set, ordinal: Ordinal) -> Vec<Blocker> {
    let is_ready = set.members.get(ordinal).is_some_and(|member| member.pod.condition("Ready").is_some());
    if !is_ready || !set.members.lacking_claims.contains(&ordinal) {
        return Vec::new();
    }
    let stranded = set.current().from(ordinal).iter().filter(|other| !set.members.has_pod(*other));
    stranded.take(MOST_BLOCKERS).map(|other| Wait::BehindClaimTemplate.on(&set.pod_id(other))).collect()
}

/// The wait for a member that has no pod.
pub(super) fn missing(set: &Set, ordinal: Ordinal) -> Blocker {
    let follows_an_outage = ordinal > set.current().start
        && set.members.get(ordinal.previous()).is_none_or(|member| member.health != Health::Available);
    let reason = if is_stranded(set, ordinal) {
        Wait::BehindClaimTemplate
    } else {
        Wait::PodMissing { is_queued: set.spec.current.ordered && follows_an_outage }
    };
    reason.on(&set.pod_id(ordinal))
}

/// What keeps the set from counting as ready.
pub(super) fn unsettled(set: &Set) -> Vec<Blocker> {
    let outages = blockers_of(&of(set));
    match &set.application.answer {
        Some(answer) if outages.is_empty() && !set.current().is_empty() => {
            answer.silence(&set.id, Waiver::MemberReady, &set.app_policy).into_iter().collect()
        }
        Some(_) | None => outages,
    }
}

/// Why the application does not count as healthy, if it has an adapter.
pub(crate) fn ill_health(set: &Set) -> Option<Blocker> {
    set.application.answer.as_ref()?.ill_health(&set.id, &set.app_policy)
}

/// What would hold up a disruption, whatever is done before it.
pub(crate) fn lasting(set: &Set) -> Vec<Blocker> {
    let outages = of(set).into_iter().filter(Outage::lasts);
    let mut lasting: Vec<_> = outages.map(|outage| outage.blocker).collect();
    if set.exists() && activity::will_disrupt(set) && !groups::is_lone(set) && set.members.repairs.is_empty() {
        lasting.extend(ill_health(set));
    }
    lasting
}
