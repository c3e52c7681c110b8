//! The rules on the size of a set: which members may not leave at all, and when members may come and go.

use super::outage::{Outage, Tally, blockers_of};
use crate::plan::refusals::Refuse;
use crate::plan::waits::Blocker;
use crate::policy::sets::SetPolicy;
use crate::policy::{Policy, Waiver};
use crate::rules::rule::Rule;

/// A set that is to lose members.
pub(crate) struct Shrink<'a> {
    pub policy: &'a SetPolicy,
    pub quorums: &'a [Tally],
}

type Limit = Rule<for<'a> fn(&Shrink<'a>) -> Vec<Refuse<'a>>>;

/// These refuse the change, as no wait would help.
const LIMITS: [Limit; 2] = [
    Rule { name: "scale-down-lock", waiver: Some(Waiver::ScaleDownLock), check: set_is_not_locked },
    Rule { name: "quorum-size", waiver: Some(Waiver::QuorumSize), check: quorums_stay_large_enough },
];

pub(crate) fn refusals_of<'a>(shrink: &Shrink<'a>, policy: &Policy) -> Vec<Refuse<'a>> {
    LIMITS.iter().filter_map(|limit| limit.in_force(policy)).flat_map(|check| check(shrink)).collect()
}

fn set_is_not_locked<'a>(shrink: &Shrink<'a>) -> Vec<Refuse<'a>> {
    if shrink.policy.lock_scale_down { vec![Refuse::ScaleDownLocked] } else { Vec::new() }
}

fn quorums_stay_large_enough<'a>(shrink: &Shrink<'a>) -> Vec<Refuse<'a>> {
    let too_small = shrink.quorums.iter().filter(|tally| tally.wanted < tally.quorum.min_size);
    too_small.map(|tally| Refuse::QuorumSize { quorum: &tally.quorum, from: tally.size, to: tally.wanted }).collect()
}

/// When the members that are to leave do so.
#[derive(PartialEq)]
pub(crate) enum Departures {
    BeforeTheRoll,
    AfterTheRoll,
}

/// A drain moves data, which must never have to move to an older version. The check is told whether the set has an
/// adapter.
pub(crate) const FULLY_UPDATED: Rule<fn(bool) -> Departures> = Rule {
    name: "fully-updated",
    waiver: Some(Waiver::FullyUpdated),
    check: |has_adapter| if has_adapter { Departures::AfterTheRoll } else { Departures::BeforeTheRoll },
};

/// A cluster that is to get one more member.
pub(crate) struct Newcomer<'a> {
    /// Those of all its sets.
    pub outages: Vec<&'a Outage>,
    pub ill_health: Option<Blocker>,
}

/// A new voter counts against the majority until it has caught up, so the cluster can't be short of another.
pub(crate) const HEALTHY_BEFORE_GROWTH: Rule<fn(Newcomer<'_>) -> Vec<Blocker>> = Rule {
    name: "healthy-before-growth",
    waiver: Some(Waiver::ClusterHealthy),
    check: |Newcomer { outages, ill_health }| {
        let mut reasons = blockers_of(outages.into_iter().filter(|outage| outage.is_staying()));
        reasons.extend(ill_health);
        reasons
    },
};
