//! The safety rules that a disruption has to pass. A new rule is one function, and one entry in a table.

use super::Set;
use super::groups::Tally;
use super::member::Health;
use super::outages::{MOST_NOTICES, Outage, notices};
use crate::k8s::object::ObjectRef;
use crate::plan::notice::Notice;
use crate::plan::waits::Wait;
use crate::planted::Bug;
use crate::policy::hook::Hook;
use crate::policy::waiver::Waiver;
use crate::state::facts::MemberFacts;

/// A member that is to be taken down.
pub(super) struct Candidate<'a> {
    set: &'a Set,
    ordinal: u32,
    /// `None` if it has no pod.
    health: Option<Health>,
    /// Those of the whole application.
    outages: &'a [Outage],
}

/// A gate without a waiver keeps steps from overlapping.
pub(super) type Gate = (Option<Waiver>, fn(&Candidate<'_>) -> Vec<Notice>);

const UNWAIVABLE: &str = "one-at-a-time";

pub(super) const BOUNCE: &[Gate] = &[
    (None, no_pod_is_terminating_unless_budgeted),
    (None, no_replacement_is_due),
    (Some(Waiver::ClusterHealthy), member_has_answered),
    (Some(Waiver::UpdatedReady), updated_pods_are_ready),
    (Some(Waiver::Budget), budget_allows),
    (Some(Waiver::Zone), no_other_zone_is_down),
    (Some(Waiver::Quorum), majority_outlasts_the_restart),
    (Some(Waiver::ClusterHealthy), cluster_is_healthy_or_can_spare_it),
    (Some(Waiver::Handover), leader_is_known),
    (Some(Waiver::PodAdmitted), next_pod_is_admitted),
];
pub(super) const SCALE_DOWN: &[Gate] = &[
    (None, controller_has_caught_up),
    (None, no_pod_is_terminating),
    (None, no_member_is_departing),
    (Some(Waiver::ClusterHealthy), member_has_answered),
    (Some(Waiver::Budget), the_rest_are_ready),
    (Some(Waiver::Drain), data_is_elsewhere),
    (Some(Waiver::Quorum), majority_outlasts_the_departure),
    (Some(Waiver::ClusterHealthy), other_members_answer_ready),
    (Some(Waiver::ClusterHealthy), cluster_is_healthy),
    (Some(Waiver::Handover), leader_is_known),
];
/// Data that is on the move is itself ill health, so the last two gates don't hold a drain that has started.
pub(super) const DRAIN_UNDER_WAY: &[Gate] = SCALE_DOWN.split_at(SCALE_DOWN.len() - 2).0;
pub(super) const DEPARTURE: &[Gate] = &[(None, no_pod_is_terminating), (Some(Waiver::Budget), the_rest_are_ready)];

impl Candidate<'_> {
    fn is_ready(&self) -> bool {
        self.health.is_some_and(Health::is_ready)
    }

    fn said(&self) -> Option<&MemberFacts> {
        self.set.application.facts()?.ok()?.members.get(&self.set.pod_name(self.ordinal))
    }

    /// Repairs go one at a time whatever the budget.
    fn may_overlap(&self) -> bool {
        self.is_ready()
            && self.set.rules.max_unavailable() > 1
            && !self.set.rules.waives(Waiver::Budget)
            && !self.set.is_partitioned()
            && !self.set.is_wedged()
    }

    /// Whether the application could be the worse for its going. One that is provably down would block its own repair.
    fn may_be_serving(&self) -> bool {
        let application = &self.set.application;
        let is_outside = application.unjoined.contains(&self.ordinal)
            || matches!(application.facts(), Some(Ok(facts)) if facts.is_unformed);
        !matches!(self.health, None | Some(Health::Down | Health::Terminating)) && !self.set.is_lone() && !is_outside
    }
}

fn controller_has_caught_up(candidate: &Candidate<'_>) -> Vec<Notice> {
    Vec::from_iter((!candidate.set.is_synced).then(|| Wait::ControllerBehind.on(&candidate.set.id)))
}

fn no_pod_is_terminating(candidate: &Candidate<'_>) -> Vec<Notice> {
    notices(candidate.outages.iter().filter(|outage| outage.is_terminating))
}

fn no_pod_is_terminating_unless_budgeted(candidate: &Candidate<'_>) -> Vec<Notice> {
    if candidate.may_overlap() { Vec::new() } else { no_pod_is_terminating(candidate) }
}

fn no_member_is_departing(candidate: &Candidate<'_>) -> Vec<Notice> {
    notices(candidate.outages.iter().filter(|outage| outage.is_departing))
}

/// A missing pod that the candidate itself keeps from being made does not count.
fn no_replacement_is_due(candidate @ &Candidate { set, ordinal, .. }: &Candidate<'_>) -> Vec<Notice> {
    let reach = if set.now.ordered || set.is_wedged() { ordinal } else { set.now.members.end };
    let is_missing =
        |other: &u32| (set.wanted.members.contains(other) || set.shrinks_last()) && !set.members.contains_key(other);
    let missing = (set.now.members.start..reach).find(is_missing).filter(|_| !candidate.may_overlap());
    Vec::from_iter(missing.map(|other| set.missing(other)))
}

/// An updated pod that is not ready halts the roll. The budget sees to that for a ready candidate, and one that is
/// provably down has nothing to lose by going on.
fn updated_pods_are_ready(candidate @ &Candidate { set, health, .. }: &Candidate<'_>) -> Vec<Notice> {
    let applies = health == Some(Health::Unready) || (candidate.is_ready() && set.rules.waives(Waiver::Budget));
    let members = set.members.range(set.wanted.members.clone()).filter(|_| applies);
    // A member that is yet to be joined is not ready by any fault of its template.
    let updated =
        members.filter(|(ordinal, member)| member.stale.is_none() && !set.application.unjoined.contains(ordinal));
    let waits = updated.filter_map(|(_, member)| member.wait(set.now.min_ready_seconds));
    // A pod that has yet to be made again is no readier, unless the candidate is what keeps it from being made.
    let is_awaited = |other: &u32| set.now.members.contains(other) && !set.members.contains_key(other);
    let missing = set.wanted.members.clone().filter(|_| applies && candidate.is_ready() && !set.is_wedged());
    waits.chain(missing.filter(is_awaited).map(|other| set.missing(other))).take(MOST_NOTICES).collect()
}

/// All of an application's sets share one budget, and a set may have a smaller one of its own.
fn budget_allows(candidate @ &Candidate { set, outages, .. }: &Candidate<'_>) -> Vec<Notice> {
    if !candidate.is_ready() && !Bug::AwaitsBrokenPod.is_planted() {
        return Vec::new();
    }
    let spent = Vec::from_iter(outages.iter().filter(|outage| outage.spends_budget));
    let own = spent.iter().filter(|outage| outage.set == set.id.name).count();
    let has_room = candidate.may_overlap()
        && spent.len() < set.rules.max_unavailable() as usize
        && own < set.budget() as usize
        && !spent.iter().any(|outage| outage.is_unbounded);
    if has_room { Vec::new() } else { notices(spent) }
}

fn no_other_zone_is_down(candidate @ &Candidate { set, ordinal, outages, .. }: &Candidate<'_>) -> Vec<Notice> {
    let zone = set.members.get(&ordinal).and_then(|member| member.zone.as_ref());
    let applies = set.rules.budget.zone_label.is_some() && candidate.is_ready();
    notices(outages.iter().filter(|it| applies && it.spends_budget && (zone.is_none() || it.zone.as_ref() != zone)))
}

/// Members that are to go anyway don't count, or a scale-up that found no room could never be reverted.
fn the_rest_are_ready(candidate @ &Candidate { set, ordinal, outages, .. }: &Candidate<'_>) -> Vec<Notice> {
    let rest = outages.iter().filter(|outage| outage.notice.target != set.pod_id(ordinal));
    notices(rest.filter(|outage| outage.is_staying && candidate.is_ready()))
}

fn data_is_elsewhere(Candidate { set, ordinal, .. }: &Candidate<'_>) -> Vec<Notice> {
    let wait = || set.unknown(Waiver::Drain).unwrap_or_else(|| Wait::LastCopy.on(&set.pod_id(*ordinal)));
    if set.may_hold_the_last_copy(*ordinal) { vec![wait()] } else { Vec::new() }
}

/// One or two members can't keep a majority through a restart, and the plan names that outage.
fn majority_outlasts_the_restart(candidate: &Candidate<'_>) -> Vec<Notice> {
    majority(candidate, |size| size)
}

fn majority_outlasts_the_departure(candidate: &Candidate<'_>) -> Vec<Notice> {
    majority(candidate, |size| size.saturating_sub(1))
}

fn majority(candidate @ &Candidate { set, outages, .. }: &Candidate<'_>, size_after: fn(u32) -> u32) -> Vec<Notice> {
    let lacks_majority = |Tally { quorum, size, .. }: &Tally| {
        let is_out = |it: &&Outage| quorum.sets.contains(&it.set) && !it.is_departing && !it.is_unbounded;
        let out = Vec::from_iter(outages.iter().filter(is_out));
        let available = size.saturating_sub(u32::try_from(out.len() + 1).unwrap_or(u32::MAX));
        let wait = || Wait::NoMajority { quorum: quorum.name.clone(), available, size: size_after(*size) };
        (!out.is_empty() && available <= size_after(*size) / 2)
            .then(|| [wait().on(&set.pod_id(candidate.ordinal))].into_iter().chain(notices(out)))
    };
    set.quorums.iter().filter(|_| candidate.is_ready()).filter_map(lacks_majority).flatten().collect()
}

fn other_members_answer_ready(candidate @ &Candidate { set, ordinal, outages, .. }: &Candidate<'_>) -> Vec<Notice> {
    let Some(Ok(facts)) = set.application.facts().filter(|_| candidate.may_be_serving()) else { return Vec::new() };
    // Under OrderedReady, the pods above one that is not ready can't be made until it has been replaced.
    let is_held_back = |other: &u32| set.now.ordered && !candidate.is_ready() && !set.members.contains_key(other);
    let excused = (ordinal..set.now.members.end).filter(is_held_back).chain([ordinal]);
    let excused = Vec::from_iter(excused.map(|ordinal| set.pod_name(ordinal)));
    let counts =
        |(name, said): &(&String, &MemberFacts)| !excused.contains(name) && !said.is_unjoined && !said.is_drained;
    let wait = |(name, said): (&String, &MemberFacts)| {
        let pod = ObjectRef { name: name.clone(), ..set.pod_id(ordinal) };
        let why = said.trouble.clone()?;
        let symptom = if said.is_confirmed { Wait::MemberNotReady(why) } else { Wait::HealthUnknown(why) }.on(&pod);
        // Why a pod is out says more than that it does not answer.
        Some(outages.iter().find(|outage| outage.notice.target == pod).map_or(symptom, |outage| outage.notice.clone()))
    };
    facts.members.iter().filter(counts).filter_map(wait).take(MOST_NOTICES).collect()
}

/// Unknown health blocks. But where the candidate is the one member in trouble, the ill health is taken to be its own.
fn cluster_is_healthy(candidate: &Candidate<'_>) -> Vec<Notice> {
    let is_gated = candidate.may_be_serving() && candidate.said().is_none_or(|said| said.trouble.is_none());
    candidate.set.ill_health().filter(|_| is_gated).into_iter().collect()
}

fn cluster_is_healthy_or_can_spare_it(candidate: &Candidate<'_>) -> Vec<Notice> {
    match other_members_answer_ready(candidate) {
        _ if candidate.may_overlap() && candidate.said().is_some_and(|said| said.is_spare) => Vec::new(),
        waits if waits.is_empty() => cluster_is_healthy(candidate),
        waits => waits,
    }
}

/// A member that does not answer may be serving, and may lead.
fn member_has_answered(candidate @ &Candidate { set, ordinal, .. }: &Candidate<'_>) -> Vec<Notice> {
    match set.application.silent.get(&ordinal) {
        Some(why) if candidate.may_be_serving() => vec![Wait::HealthUnknown(why.clone()).on(&set.pod_id(ordinal))],
        _ => Vec::new(),
    }
}

/// If no member is seen to lead, the candidate may be the leader, and would go with no handover.
fn leader_is_known(candidate @ &Candidate { set, .. }: &Candidate<'_>) -> Vec<Notice> {
    let protocol = &set.application.protocol;
    if !candidate.may_be_serving() || !(protocol.has(Hook::Handover) || protocol.has_leader) {
        return Vec::new();
    }
    let Some(Ok(facts)) = set.application.facts() else { return set.unknown(Waiver::Handover).into_iter().collect() };
    let silence = member_has_answered(candidate);
    // One that says it is not ready may be the very reason that nobody leads.
    let is_unready = candidate.said().is_some_and(|said| said.trouble.is_some());
    let members = Vec::from_iter(facts.members.values().filter(|said| !said.is_unjoined && !said.is_drained));
    let lacks_leader = protocol.has_leader && members.len() > 1 && !facts.members.values().any(|said| said.is_leader);
    if silence.is_empty() && lacks_leader && !is_unready { vec![Wait::NoLeader.on(&set.id)] } else { silence }
}

fn next_pod_is_admitted(Candidate { set, health, .. }: &Candidate<'_>) -> Vec<Notice> {
    match &set.admission_doubt {
        Some(why) if *health != Some(Health::Down) => vec![Wait::PodUnchecked(why.clone()).on(&set.id)],
        _ => Vec::new(),
    }
}

impl Set {
    /// What the first gate that is shut waits for.
    pub(super) fn gate(&self, gates: &[Gate], ordinal: u32, outages: &[Outage]) -> Option<Vec<Notice>> {
        let health = self.members.get(&ordinal).map(|member| member.health);
        // A silent member counts as out for the others' sake. To take it down is judged as for any that is ready.
        let others: Vec<Outage>;
        let outages = if health == Some(Health::Available) && self.application.silent.contains_key(&ordinal) {
            others = outages.iter().filter(|outage| outage.notice.target != self.pod_id(ordinal)).cloned().collect();
            &others
        } else {
            outages
        };
        let candidate = Candidate { set: self, ordinal, health, outages };
        let in_force = gates.iter().filter(|(rule, _)| rule.is_none_or(|rule| !self.rules.waives(rule)));
        let mut waits = in_force.map(|(rule, gate)| (rule.map_or(UNWAIVABLE, Waiver::name), gate(&candidate)));
        let (rule, waits) = waits.find(|(_, waits)| !waits.is_empty())?;
        Some(waits.into_iter().map(|wait| wait.under(rule)).collect())
    }

    /// How many of its own members may be down at once.
    pub(super) fn budget(&self) -> u32 {
        match self.is_partitioned() || self.is_wedged() {
            true => 1,
            false => self.policy.max_unavailable.map_or(u32::MAX, u32::from).min(self.rules.max_unavailable()),
        }
    }
}
