//! Replacing outdated pods, in our own order.

use std::cmp::Reverse;

use super::member::{Health, Member};
use super::outages::{Outage, notices};
use super::{Act, Goal, Set, gates};
use crate::k8s::object::Object;
use crate::k8s::request::Request;
use crate::k8s::statefulset::Strategy;
use crate::plan::step::{Action, Step};
use crate::plan::waits::Wait;
use crate::rules::work::{Now, Work};

/// A member's place in a roll: followers before leaders, zone by zone, and from the highest ordinal down.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    is_leader: bool,
    zone: Option<String>,
    ordinal: Reverse<u32>,
}

impl Set {
    pub(super) fn turn(&self, ordinal: u32) -> Turn {
        // A partition allows only one order.
        let member = self.members.get(&ordinal).filter(|_| !self.is_partitioned());
        let (is_leader, zone) = member.map(|member| (member.is_leader, member.zone.clone())).unwrap_or_default();
        Turn { is_leader, zone, ordinal: Reverse(ordinal) }
    }

    /// A member that is to leave is spared, unless it is in the way.
    pub(super) fn is_due_a_restart(&self, ordinal: u32) -> bool {
        self.turns.contains(&self.turn(ordinal))
            || self.sick.contains(&ordinal)
            || self.lacking_claims.contains(&ordinal)
    }

    pub fn has_outdated_leader(&self) -> bool {
        self.turns.last().is_some_and(|turn| turn.is_leader)
    }

    /// Whether the controller is free to replace pods that we have not released to it.
    pub(super) fn hold(&self) -> Option<Act> {
        let is_loose = match (self.is_partitioned(), self.now.strategy) {
            (false, Strategy::OnDelete) => false,
            (false, Strategy::Rolling { .. }) | (true, Strategy::OnDelete) => !self.old_revision.is_empty(),
            (true, Strategy::Rolling { .. }) => self.old_revision.range(self.now.first_released()..).nth(1).is_some(),
        };
        is_loose.then_some(Act::Hold)
    }

    /// The lowest first: under OrderedReady the controller makes no pod above one that is not ready.
    pub(super) fn repair(&self) -> Option<Act> {
        let ordinal = match self.lacking_claims.first() {
            Some(lowest) => self.sick.range(..=lowest).next(),
            None if self.shrinks_last() => self.sick.first(),
            None if self.now.ordered && !self.wanted.members.is_empty() => {
                self.sick.range(..self.wanted.members.end).next()
            }
            None => self.sick.range(self.wanted.members.clone()).next(),
        };
        ordinal.map(|ordinal| self.after_handover(*ordinal, Act::Bounce(*ordinal)))
    }

    pub(super) fn bounce(&self) -> Option<Act> {
        let ordinal = *self.lacking_claims.first().or(self.turns.first().map(|turn| &turn.ordinal.0))?;
        Some(self.after_handover(ordinal, Act::Bounce(ordinal)))
    }

    pub(super) fn restore(&self) -> Option<Act> {
        let is_due = matches!(self.goal, Goal::Match(_)) && self.now.strategy != self.wanted.strategy;
        (is_due && self.next_to_leave().is_none()).then_some(Act::Restore)
    }

    /// The partition that releases this pod and no other outdated one, if that is how it has to be replaced.
    pub(super) fn released(&self, ordinal: u32) -> Option<Strategy> {
        let is_next = self.old_revision.last() == Some(&ordinal) && ordinal < self.now.first_released();
        (self.is_partitioned() && is_next).then(|| Strategy::Rolling { partition: ordinal - self.now.members.start })
    }

    /// Whether the controller is free to replace this pod, at our word or at someone else's.
    pub(super) fn is_released(&self, ordinal: u32) -> bool {
        let is_in_reach = self.now.strategy != Strategy::OnDelete && ordinal >= self.now.first_released();
        is_in_reach && self.members.get(&ordinal).is_some_and(|member| member.is_behind)
    }

    pub(super) fn describe_bounce(&self, ordinal: u32) -> Step {
        let member = self.members.get(&ordinal);
        let cause = member.and_then(|member| member.stale).map_or("outdated", |stale| stale.reason());
        let turn = match self.now.replicas() {
            _ if self.sick.contains(&ordinal) => "not ready, so it goes first".into(),
            _ if self.cluster().is_some() && !self.is_lone() => "each once the cluster is healthy".into(),
            1 if self.quorums.is_empty() || self.is_lone() => "the only member".into(),
            1 => "once the rest of its quorum is ready".into(),
            _ if self.budget() > 1 => format!("up to {} down at once", self.budget()),
            count => format!("each once all {count} are ready"),
        };
        Step::new(Action::Bounce, self.pod_id(ordinal), format!("{cause}; {turn}"))
    }

    pub(super) fn perform_bounce(&self, live: &Object, ordinal: u32, outages: &[Outage]) -> Now {
        let behind = || Now::wait(Wait::ControllerBehind.on(&self.id));
        let Some(member) = self.members.get(&ordinal) else { return behind() };
        if self.is_released(ordinal) && member.health.is_ready() {
            return Now::Wait(notices(&self.outages()));
        }
        if let Some(waits) = self.gate(gates::BOUNCE, ordinal, outages) {
            return Now::Wait(waits);
        }
        if let Some(strategy) = self.released(ordinal) {
            // The controller deletes the pod without asking its PodDisruptionBudget, so we ask in its stead.
            let ask = (member.health != Health::Down).then(|| Request::evict(&member.pod, false).rehearsed());
            let mut work =
                Work::apply("released to the controller", live, self.body(self.now.members.clone(), strategy));
            work.requests.splice(..0, ask);
            return Now::Send(work.disruptive());
        }
        let would_come_back_old =
            ordinal < self.now.first_released() && live.status()["currentRevision"] != live.status()["updateRevision"];
        if would_come_back_old && self.old_revision.contains(&ordinal) {
            return Now::wait(Wait::PartitionInTheWay.on(member.pod.id()));
        }
        // It has the new template already, and is below a partition that was raised for an earlier change.
        let may_lower = ordinal >= self.wanted.first_released() && self.old_revision.last() < Some(&ordinal);
        if would_come_back_old && may_lower && self.is_partitioned() {
            let strategy = Strategy::Rolling { partition: ordinal - self.now.members.start };
            return self.apply("partition lowered for it", live, self.now.members.clone(), strategy);
        }
        Now::Send(eviction(member))
    }

    pub(super) fn describe_hold(&self) -> Step {
        Step::new(Action::Update, self.id.clone(), "some pods are outdated; hold its own roll")
    }

    pub(super) fn describe_restore(&self) -> Step {
        let reason = match self.wanted.strategy {
            Strategy::OnDelete => "set OnDelete".into(),
            Strategy::Rolling { partition: 0 } => "restore RollingUpdate".into(),
            Strategy::Rolling { partition } => format!("restore partition {partition}"),
        };
        let step = Step::new(Action::Update, self.id.clone(), reason);
        Step { unverified: !self.is_verified, diff: self.strategy_diff.clone(), ..step }
    }

    pub(super) fn perform_restore(&self, live: &Object) -> Now {
        // A pod that is missing now could come back outdated, and the controller would then roll it unwatched.
        let holds_more =
            self.wanted.strategy == Strategy::OnDelete || self.wanted.first_released() > self.now.first_released();
        if !self.is_settled && !holds_more {
            return Now::Wait(self.unsettled());
        }
        self.apply("strategy restored", live, self.now.members.clone(), self.wanted.strategy)
    }
}

/// A pod that is taken for sick is taken only while it is exactly as observed, as it may have recovered since.
fn eviction(member: &Member) -> Work {
    let work = Work::new("evicted", [Request::evict(&member.pod, member.health.is_sick())]).disruptive();
    // Otherwise a broken pod's own budget would block its repair.
    let fallback = (member.health == Health::Down).then(|| Request::delete(&member.pod, "Background"));
    Work { fallback, ..work }
}
