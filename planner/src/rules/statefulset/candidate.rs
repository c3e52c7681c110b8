//! Puts a member of a set before the gates.

use super::{Set, activity, application, groups, outages};
use crate::k8s::ordinal::Ordinal;
use crate::k8s::pod::Health;
use crate::plan::waits::Blocker;
use crate::rules::disruption::candidate::{ApplicationStanding, Candidate, Disruption, Pace, SetStanding};
use crate::rules::disruption::gates;
use crate::rules::disruption::outage::{MOST_BLOCKERS, Outage};

/// What the first gate that is shut waits for. `outages` are those of the whole application.
pub(super) fn shut_gate(
    set: &Set,
    disruption: Disruption,
    ordinal: Ordinal,
    outages: &[Outage],
) -> Option<Vec<Blocker>> {
    let (pod, member) = (set.pod_id(ordinal), set.members.get(ordinal));
    let health = member.map(|member| member.health);
    let silence = set.application.silence(ordinal);
    let mut outages: Vec<&Outage> = outages.iter().collect();
    // A silent member counts as out for the others' sake. To take it down is judged as for any that is ready.
    if health == Some(Health::Available) && silence.is_some() {
        outages.retain(|outage| outage.blocker.target != pod);
    }
    let application = set.application.answer.as_deref().map(|answer| ApplicationStanding {
        answer,
        profile: &set.application.profile,
        silence,
        is_unjoined: set.application.is_unjoined(ordinal),
        may_hold_the_last_copy: application::may_hold_the_last_copy(set, ordinal),
        has_witnessed_copy: application::has_witnessed_copy(set, ordinal),
    });
    gates::first_shut(&Candidate {
        disruption,
        policy: &set.app_policy,
        pod,
        health,
        zone: member.and_then(|member| member.zone.as_ref()),
        set: SetStanding {
            id: &set.id,
            is_synced: set.spec.is_synced,
            budget: set.budget(),
            has_fixed_order: set.has_fixed_order(),
            is_lone: groups::is_lone(set),
            next_pod: next_pod_to_be_made(set, ordinal),
            unready_updates: unready_updates(set, ordinal),
            missing_pods: missing_pods(set),
            held_back: held_back(set, ordinal),
            admission_doubt: set.spec.admission_doubt.as_ref(),
        },
        application,
        outages,
        quorums: &set.application.quorums,
        pace: set.pace.as_deref().unwrap_or(&Pace::default()),
    })
}

/// A missing pod that the candidate itself keeps from being made does not count.
fn next_pod_to_be_made(set: &Set, candidate: Ordinal) -> Option<Blocker> {
    let stops_at_the_candidate = set.spec.current.ordered || set.members.awaits_claim_template();
    let in_reach = if stops_at_the_candidate { set.current().below(candidate) } else { set.current() };
    let is_needed = |other: Ordinal| set.wanted().contains(other) || activity::shrinks_last(set);
    let missing = in_reach.iter().find(|other| !set.members.has_pod(*other) && is_needed(*other))?;
    Some(outages::missing(set, missing))
}

/// A member that is yet to be joined or moved is not ready by any fault of its template.
fn unready_updates(set: &Set, candidate: Ordinal) -> Vec<Blocker> {
    let is_excused =
        |other: Ordinal| other == candidate || set.application.is_unjoined(other) || set.moves.is_due(other);
    let staying = set.members.within(set.wanted());
    let updated = staying.filter(|(ordinal, member)| member.outdated.is_none() && !is_excused(*ordinal));
    updated.filter_map(|(_, member)| member.blocker(set.spec.current.min_ready_seconds)).take(MOST_BLOCKERS).collect()
}

/// Under a new claim template, a pod may be missing because the candidate has yet to be replaced.
fn missing_pods(set: &Set) -> Vec<Blocker> {
    if set.members.awaits_claim_template() {
        return Vec::new();
    }
    let missing = set.current().iter().filter(|other| set.wanted().contains(*other) && !set.members.has_pod(*other));
    missing.take(MOST_BLOCKERS).map(|other| outages::missing(set, other)).collect()
}

/// Under OrderedReady, or if it lacks a claim, a pod that is not ready keeps those above it from being made.
fn held_back(set: &Set, candidate: Ordinal) -> Vec<String> {
    let stops_the_controller = set.spec.current.ordered || set.members.lacking_claims.contains(&candidate);
    if !stops_the_controller || set.members.is_ready(candidate) {
        return Vec::new();
    }
    let missing = set.current().from(candidate).iter().filter(|other| !set.members.has_pod(*other));
    missing.map(|other| set.pod_name(other)).collect()
}
