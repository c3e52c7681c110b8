//! The gates that a member has to pass before it is taken down. A new gate is one function, and one row of the table.

use Disruption::{DrainUnderWay, Handover, PodRemoval, Replace, Restart, ScaleDown};

use super::candidate::{ApplicationStanding, Candidate, Disruption, Pace, SetStanding};
use super::outage::{Absentee, MOST_BLOCKERS, Outage, Tally, blockers_of};
use crate::k8s::object::ObjectRef;
use crate::k8s::pod::Health;
use crate::plan::waits::{Blocker, Wait};
use crate::planted::Bug;
use crate::policy::Waiver;
use crate::policy::hook::Hook;
use crate::rules::rule::Rule;
use crate::state::facts::MemberFacts;

struct Gate {
    guards: &'static [Disruption],
    rule: Rule<fn(&Candidate<'_>) -> Vec<Blocker>>,
}

const fn gate(
    name: &'static str,
    waiver: Option<Waiver>,
    guards: &'static [Disruption],
    check: fn(&Candidate<'_>) -> Vec<Blocker>,
) -> Gate {
    Gate { guards, rule: Rule { name, waiver, check } }
}

const EVERY: &[Disruption] = &[Restart, Replace, ScaleDown, DrainUnderWay, PodRemoval];
const COMES_BACK: &[Disruption] = &[Restart, Replace];
const LEAVE: &[Disruption] = &[ScaleDown, DrainUnderWay];
const RESTART_OR_LEAVE: &[Disruption] = &[Restart, Replace, ScaleDown, DrainUnderWay];
/// Data that is on the move is itself ill health, so these gates don't hold a drain that has started.
const START: &[Disruption] = &[Restart, Replace, ScaleDown];
const RESTART_LEAVE_OR_HANDOVER: &[Disruption] = &[Restart, Replace, ScaleDown, DrainUnderWay, Handover];
const START_OR_HANDOVER: &[Disruption] = &[Restart, Replace, ScaleDown, Handover];

/// In order: a wait names the first that is shut.
const GATES: [Gate; 21] = [
    gate("controller-caught-up", None, LEAVE, controller_has_caught_up),
    gate("no-pod-terminating", None, EVERY, no_pod_is_terminating),
    gate("no-member-leaving", None, LEAVE, no_member_is_leaving),
    gate("no-replacement-due", None, COMES_BACK, no_replacement_is_due),
    gate("member-answered", Some(Waiver::ClusterHealthy), RESTART_LEAVE_OR_HANDOVER, member_has_answered),
    gate("updated-pods-ready", Some(Waiver::UpdatedReady), COMES_BACK, updated_pods_are_ready),
    gate("budget-has-room", Some(Waiver::Budget), COMES_BACK, budget_has_room),
    gate("rest-ready", Some(Waiver::Budget), &[ScaleDown, DrainUnderWay, PodRemoval], the_rest_are_ready),
    gate("one-zone-down", Some(Waiver::Zone), EVERY, no_other_zone_is_down),
    gate("not-last-copy", Some(Waiver::Drain), LEAVE, it_is_not_the_last_copy),
    gate("data-elsewhere", Some(Waiver::DataElsewhere), &[Replace], data_is_elsewhere),
    gate("majority-stays", Some(Waiver::Quorum), RESTART_OR_LEAVE, majority_stays),
    gate("others-answer-ready", Some(Waiver::ClusterHealthy), RESTART_LEAVE_OR_HANDOVER, other_members_answer_ready),
    gate("cluster-healthy", Some(Waiver::ClusterHealthy), START_OR_HANDOVER, cluster_is_healthy),
    gate("leader-known", Some(Waiver::Handover), START_OR_HANDOVER, leader_is_known),
    gate("next-pod-admitted", Some(Waiver::PodAdmitted), COMES_BACK, next_pod_is_admitted),
    gate("no-crash", Some(Waiver::NoCrash), COMES_BACK, |it| while_it_serves(it, &it.pace.crashes)),
    gate("soaked", Some(Waiver::Soak), COMES_BACK, |it| while_it_serves(it, &it.pace.soak)),
    gate("canary-passed", Some(Waiver::Canary), COMES_BACK, |it| while_it_serves(it, &it.pace.canary)),
    gate("window-open", Some(Waiver::Window), START, |it| while_it_serves(it, &it.pace.window)),
    gate("metrics-in-bounds", Some(Waiver::Metrics), START, metrics_are_in_bounds),
];

/// What the first gate that is shut waits for. `None` if all are open.
pub(crate) fn first_shut(candidate: &Candidate<'_>) -> Option<Vec<Blocker>> {
    GATES.iter().filter(|gate| gate.guards.contains(&candidate.disruption)).find_map(|Gate { rule, .. }| {
        let blockers = rule.in_force(candidate.policy)?(candidate);
        (!blockers.is_empty()).then(|| rule.sign(blockers))
    })
}

const OPEN: Vec<Blocker> = Vec::new();

/// A controller that has not seen the last scale-down would carry out two at once.
fn controller_has_caught_up(candidate: &Candidate<'_>) -> Vec<Blocker> {
    if candidate.set.is_synced { OPEN } else { vec![Wait::ControllerBehind.on(candidate.set.id)] }
}

/// A pod that is shutting down may still be handing off its work.
fn no_pod_is_terminating(candidate: &Candidate<'_>) -> Vec<Blocker> {
    if candidate.may_overlap() { OPEN } else { blockers_of(candidate.outages_where(|outage| outage.is_terminating)) }
}

fn no_member_is_leaving(candidate: &Candidate<'_>) -> Vec<Blocker> {
    blockers_of(candidate.outages_where(Outage::is_leaving))
}

/// The last pod that was taken down is made again before the next one goes.
fn no_replacement_is_due(candidate: &Candidate<'_>) -> Vec<Blocker> {
    if candidate.may_overlap() { OPEN } else { candidate.set.next_pod.iter().cloned().collect() }
}

/// A member that does not answer may be serving, and may lead.
fn member_has_answered(candidate: &Candidate<'_>) -> Vec<Blocker> {
    match candidate.served().and_then(|application| application.silence) {
        Some(why) => vec![Wait::HealthUnknown(why.clone()).on(&candidate.pod)],
        None => OPEN,
    }
}

/// An updated pod that is not ready halts the roll. For a ready candidate the budget sees to that, unless it is waived.
/// One that is provably down has nothing to lose by going on.
fn updated_pods_are_ready(candidate: &Candidate<'_>) -> Vec<Blocker> {
    let SetStanding { unready_updates, missing_pods, .. } = &candidate.set;
    if candidate.health == Some(Health::Unready) {
        unready_updates.clone()
    } else if candidate.is_ready() && candidate.policy.waives(Waiver::Budget) {
        unready_updates.iter().chain(missing_pods).take(MOST_BLOCKERS).cloned().collect()
    } else {
        OPEN
    }
}

/// All of an application's sets share one budget, and a set may have a smaller one of its own.
fn budget_has_room(candidate: &Candidate<'_>) -> Vec<Blocker> {
    if !candidate.is_ready() && !Bug::AwaitsBrokenPod.is_planted() {
        return OPEN;
    }
    let spent = candidate.outages_where(|outage| outage.spends_budget);
    let spent_by_set = spent.iter().filter(|outage| outage.set == candidate.set.id.name).count();
    let has_room = candidate.may_overlap()
        && spent.len() < candidate.policy.max_unavailable() as usize
        && spent_by_set < candidate.set.budget as usize
        && spent.iter().all(|outage| outage.of != Absentee::Unknown);
    if has_room { OPEN } else { blockers_of(spent) }
}

/// Ignores pods that this change removes. Example: 3 -> 5 leaves web-3 and web-4 not ready, and the user goes back to 3.
/// If they counted as down, each would block the other's removal.
fn the_rest_are_ready(candidate: &Candidate<'_>) -> Vec<Blocker> {
    if !candidate.is_ready() {
        return OPEN;
    }
    blockers_of(candidate.outages_where(|outage| outage.is_staying() && outage.blocker.target != candidate.pod))
}

/// A candidate whose zone is not known counts as being in a zone of its own.
fn no_other_zone_is_down(candidate: &Candidate<'_>) -> Vec<Blocker> {
    if candidate.policy.budget.zone_label.is_none() || !candidate.is_ready() {
        return OPEN;
    }
    let is_elsewhere = |outage: &Outage| candidate.zone.is_none() || outage.zone.as_ref() != candidate.zone;
    // As under the budget, members that are to leave don't block each other's removal.
    let counts = |outage: &Outage| match candidate.disruption {
        Restart | Replace => outage.spends_budget,
        ScaleDown | DrainUnderWay | PodRemoval | Handover => {
            outage.is_staying() && outage.blocker.target != candidate.pod
        }
    };
    blockers_of(candidate.outages_where(|outage| counts(outage) && is_elsewhere(outage)))
}

/// A member that is down may have writes that no other has, until another is known to be up to date.
fn it_is_not_the_last_copy(candidate: &Candidate<'_>) -> Vec<Blocker> {
    let Some(application) = candidate.application.as_ref().filter(|it| it.may_hold_the_last_copy) else { return OPEN };
    let silence = application.answer.silence(candidate.set.id, Waiver::Drain, candidate.policy);
    vec![silence.unwrap_or_else(|| Wait::LastCopy.on(&candidate.pod))]
}

/// It holds for a member that is down too, as that starts without its volumes all the same.
fn data_is_elsewhere(candidate: &Candidate<'_>) -> Vec<Blocker> {
    match &candidate.application {
        Some(application) if application.has_witnessed_copy => OPEN,
        Some(_) | None => vec![Wait::NoOtherCopy.on(&candidate.pod)],
    }
}

/// It is open while no other voter is out: one or two members can't keep a majority through a restart, and the plan
/// names that outage.
fn majority_stays(candidate: &Candidate<'_>) -> Vec<Blocker> {
    if !candidate.is_ready() {
        return OPEN;
    }
    let mut reasons = Vec::new();
    for Tally { quorum, size, .. } in candidate.quorums {
        let is_member = |outage: &Outage| matches!(outage.of, Absentee::Staying { .. } | Absentee::Surplus);
        let out = candidate.outages_where(|outage| quorum.sets.contains(&outage.set) && is_member(outage));
        let available = size.saturating_sub(u32::try_from(out.len() + 1).unwrap_or(u32::MAX));
        let size = if COMES_BACK.contains(&candidate.disruption) { *size } else { size.saturating_sub(1) };
        if !out.is_empty() && available <= size / 2 {
            reasons.push(Wait::NoMajority { quorum: quorum.name.clone(), available, size }.on(&candidate.pod));
            reasons.extend(blockers_of(out));
        }
    }
    reasons
}

/// A pod can be ready while the member in it is still catching up.
fn other_members_answer_ready(candidate: &Candidate<'_>) -> Vec<Blocker> {
    let Some(Ok(facts)) = candidate.served().map(|application| &application.answer.facts) else { return OPEN };
    if candidate.is_spare() {
        return OPEN;
    }
    let blocker = |(name, said): (&String, &MemberFacts)| {
        let why = said.trouble.clone()?;
        if *name == candidate.pod.name || candidate.set.held_back.contains(name) || said.is_unjoined || said.is_drained
        {
            return None;
        }
        let pod = ObjectRef { name: name.clone(), ..candidate.pod.clone() };
        // Why a pod is out says more than that it does not answer.
        Some(match candidate.outages.iter().find(|outage| outage.blocker.target == pod) {
            Some(outage) => outage.blocker.clone(),
            None if said.is_confirmed => Wait::MemberNotReady(why).on(&pod),
            None => Wait::HealthUnknown(why).on(&pod),
        })
    };
    facts.members.iter().filter_map(blocker).take(MOST_BLOCKERS).collect()
}

/// Unknown health blocks. But where the candidate is the one member in trouble, the ill health is taken to be its own.
fn cluster_is_healthy(candidate: &Candidate<'_>) -> Vec<Blocker> {
    let Some(application) = candidate.served() else { return OPEN };
    if candidate.is_spare() || candidate.said().is_some_and(|said| said.trouble.is_some()) {
        return OPEN;
    }
    application.answer.ill_health(candidate.set.id, candidate.policy).into_iter().collect()
}

/// If no member is seen to lead, the candidate may be the leader, and would go with no handover.
fn leader_is_known(candidate: &Candidate<'_>) -> Vec<Blocker> {
    let Some(ApplicationStanding { answer, profile, silence, .. }) = candidate.served() else { return OPEN };
    if !profile.has(Hook::Handover) && !profile.has_leader {
        return OPEN;
    }
    let Ok(facts) = &answer.facts else {
        return answer.silence(candidate.set.id, Waiver::Handover, candidate.policy).into_iter().collect();
    };
    if silence.is_some() {
        return member_has_answered(candidate);
    }
    // One that says it is not ready may be the very reason that nobody leads.
    let is_unready = candidate.said().is_some_and(|said| said.trouble.is_some());
    let members = facts.members.values().filter(|said| !said.is_unjoined && !said.is_drained).count();
    let lacks_leader = profile.has_leader && members > 1 && !facts.members.values().any(|said| said.is_leader);
    if lacks_leader && !is_unready { vec![Wait::NoLeader.on(candidate.set.id)] } else { OPEN }
}

/// A pod that the server would not admit never comes back.
fn next_pod_is_admitted(candidate: &Candidate<'_>) -> Vec<Blocker> {
    match candidate.set.admission_doubt {
        Some(why) if candidate.health != Some(Health::Down) => {
            vec![Wait::PodUnchecked(why.clone()).on(candidate.set.id)]
        }
        Some(_) | None => OPEN,
    }
}

/// A member that is not ready has nothing to lose, so its repair does not wait for a person or for the night.
fn while_it_serves(candidate: &Candidate<'_>, blockers: &[Blocker]) -> Vec<Blocker> {
    if candidate.is_ready() { blockers.into() } else { OPEN }
}

/// A member that is not ready may be why a metric is bad. But no data holds all that is not provably down.
fn metrics_are_in_bounds(candidate: &Candidate<'_>) -> Vec<Blocker> {
    let Pace { failing_metrics, unknown_metrics, .. } = candidate.pace;
    match candidate.health {
        None | Some(Health::Down | Health::Terminating) => OPEN,
        Some(Health::Unready) => unknown_metrics.clone(),
        Some(Health::Available | Health::WarmingUp) => [&failing_metrics[..], unknown_metrics].concat(),
    }
}
