//! The safety rules that a disruption has to pass. A new rule is one function, and one entry in a table.

use super::member::Health;
use super::spec::Strategy;
use super::{Goal, Set};
use crate::notice::{Notice, Wait};

/// A member that is not available, or a pod that has yet to go.
pub(crate) struct Outage {
    pub notice: Notice,
    /// Nothing that is planned ends it, so it will hold up any disruption.
    pub lasts: bool,
    /// The set is to keep this member.
    pub(super) is_staying: bool,
    /// It is no longer a member.
    pub(super) is_departing: bool,
    is_terminating: bool,
    /// A sick set that is being replaced by another must not hold up its successor.
    spends_budget: bool,
}

/// A member that is to be taken down.
pub(super) struct Candidate<'a> {
    set: &'a Set,
    ordinal: u32,
    /// `None` if it has no pod.
    health: Option<Health>,
    /// Those of the whole application.
    outages: &'a [Outage],
}

type Gate = fn(&Candidate<'_>) -> Vec<Notice>;

pub(super) const BOUNCE: &[Gate] =
    &[no_pod_is_terminating, no_replacement_is_due, updated_pods_are_ready, budget_allows];
pub(super) const SCALE_DOWN: &[Gate] =
    &[controller_has_caught_up, no_pod_is_terminating, no_member_is_departing, the_rest_are_ready];
pub(super) const DEPARTURE: &[Gate] = &[no_pod_is_terminating, the_rest_are_ready];

fn controller_has_caught_up(candidate: &Candidate<'_>) -> Vec<Notice> {
    Vec::from_iter((!candidate.set.is_synced).then(|| Wait::ControllerBehind.on(&candidate.set.id)))
}

fn no_pod_is_terminating(candidate: &Candidate<'_>) -> Vec<Notice> {
    notices(candidate.outages.iter().filter(|outage| outage.is_terminating))
}

fn no_member_is_departing(candidate: &Candidate<'_>) -> Vec<Notice> {
    notices(candidate.outages.iter().filter(|outage| outage.is_departing))
}

/// Repairs go one at a time too. A missing pod that the candidate itself keeps from being made does not count.
fn no_replacement_is_due(&Candidate { set, ordinal, .. }: &Candidate<'_>) -> Vec<Notice> {
    let reach = if set.now.ordered || set.is_wedged() { ordinal } else { set.now.members.end };
    let missing = (set.now.members.start..reach)
        .find(|other| set.wanted.members.contains(other) && !set.members.contains_key(other));
    Vec::from_iter(missing.map(|other| set.missing(other)))
}

/// An updated pod that is not ready halts the roll. Only a pod that is provably down has nothing to lose by going on.
fn updated_pods_are_ready(&Candidate { set, health, .. }: &Candidate<'_>) -> Vec<Notice> {
    let members = set.members.range(set.wanted.members.clone()).map(|(_, member)| member);
    let updated = members.filter(|member| member.stale.is_none() && health == Some(Health::Unready));
    updated.filter_map(|member| member.wait(set.now.min_ready_seconds)).take(MOST_NOTICES).collect()
}

/// All of an application's sets share one budget, of one pod.
fn budget_allows(candidate: &Candidate<'_>) -> Vec<Notice> {
    notices(
        candidate
            .outages
            .iter()
            .filter(|outage| outage.spends_budget && candidate.health.is_some_and(Health::is_ready)),
    )
}

/// Members that are to go anyway don't count, or a scale-up that found no room could never be reverted.
fn the_rest_are_ready(candidate: &Candidate<'_>) -> Vec<Notice> {
    notices(
        candidate.outages.iter().filter(|outage| outage.is_staying && candidate.health.is_some_and(Health::is_ready)),
    )
}

const MOST_NOTICES: usize = 10;

pub(super) fn notices<'a>(outages: impl IntoIterator<Item = &'a Outage>) -> Vec<Notice> {
    outages.into_iter().take(MOST_NOTICES).map(|outage| outage.notice.clone()).collect()
}

impl Set {
    /// What the first gate that is shut waits for.
    pub(super) fn gate(&self, gates: &[Gate], ordinal: u32, outages: &[Outage]) -> Option<Vec<Notice>> {
        let candidate = Candidate { set: self, ordinal, health: self.members.get(&ordinal).map(|m| m.health), outages };
        gates.iter().map(|gate| gate(&candidate)).find(|waits| !waits.is_empty())
    }

    pub fn outages(&self) -> Vec<Outage> {
        let is_removed = matches!(self.goal, Goal::Remove);
        let exists = self.subject.base().is_some() || !self.members.is_empty();
        let ordinals = self.now.members.clone().filter(|_| exists).chain(self.leaving.iter().copied());
        let outage = |ordinal: u32| {
            let member = self.members.get(&ordinal);
            let is_departing = self.leaving.contains(&ordinal);
            let is_going = is_departing || self.is_released(ordinal);
            let notice = match member {
                None => self.missing(ordinal),
                Some(member) if member.health.is_sick() && self.is_stranded(ordinal) => {
                    Wait::Wedged.on(member.pod.id())
                }
                Some(member) => member
                    .wait(self.now.min_ready_seconds)
                    .or_else(|| is_going.then(|| Wait::PodGoing.on(member.pod.id())))?,
            };
            let is_staying = self.wanted.members.contains(&ordinal) && !is_removed;
            let is_terminating = member.is_some_and(|member| member.health == Health::Terminating);
            let lasts = is_staying && member.is_some_and(|member| member.stale.is_none());
            Some(Outage {
                notice,
                lasts,
                is_staying,
                is_departing,
                is_terminating,
                spends_budget: !is_removed || is_departing,
            })
        };
        // Until its status has caught up, there is no telling what a set's controller is about to replace.
        let is_unknown =
            self.subject.live.is_some() && !self.is_synced && self.now.strategy != Strategy::OnDelete && !is_removed;
        let unknown = is_unknown.then(|| Outage {
            notice: Wait::ControllerBehind.on(&self.id),
            lasts: false,
            is_staying: true,
            is_departing: false,
            is_terminating: false,
            spends_budget: true,
        });
        ordinals.filter_map(outage).chain(unknown).collect()
    }

    fn is_stranded(&self, ordinal: u32) -> bool {
        !self.is_being_recreated() && self.lacking_claims.range(..ordinal).any(|lower| !self.sick.contains(lower))
    }

    fn missing(&self, ordinal: u32) -> Notice {
        let is_behind = |lower: u32| self.members.get(&lower).is_none_or(|member| member.health != Health::Available);
        let wait = if self.is_stranded(ordinal) {
            Wait::Wedged
        } else {
            Wait::PodMissing {
                is_queued: self.now.ordered && ordinal > self.now.members.start && is_behind(ordinal - 1),
            }
        };
        wait.on(&self.pod_id(ordinal))
    }
}
