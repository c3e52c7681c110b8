//! All that the gates know of a member that is to be taken down.

use super::health::Answer;
use super::outage::{Outage, Tally};
use crate::k8s::object::ObjectRef;
use crate::k8s::pod::Health;
use crate::plan::waits::Blocker;
use crate::policy::profile::Profile;
use crate::policy::{Policy, Waiver};
use crate::state::facts::MemberFacts;

/// What is to be done to the member.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Disruption {
    /// Its pod is replaced. The handover before that counts too.
    Restart,
    /// It is stopped, to start on empty volumes. The handover and the start of the drain before that count too.
    Replace,
    /// It leaves the set. The handover and the start of the drain before that count too.
    ScaleDown,
    /// Its drain goes on.
    DrainUnderWay,
    /// It has left the set, and its pod is deleted because the controller never would.
    PodRemoval,
    /// It hands over because someone has asked for that, and stays.
    Handover,
}

/// What a careful roll waits for. It is the same for each member of the application.
#[derive(Default)]
pub(crate) struct Pace {
    pub crashes: Vec<Blocker>,
    pub soak: Vec<Blocker>,
    pub canary: Vec<Blocker>,
    pub window: Vec<Blocker>,
    pub failing_metrics: Vec<Blocker>,
    pub unknown_metrics: Vec<Blocker>,
}

pub(crate) struct Candidate<'a> {
    pub disruption: Disruption,
    pub policy: &'a Policy,
    pub pod: ObjectRef,
    /// `None` if it has no pod.
    pub health: Option<Health>,
    pub zone: Option<&'a String>,
    pub set: SetStanding<'a>,
    /// `None` without an adapter.
    pub application: Option<ApplicationStanding<'a>>,
    /// Those of the whole application.
    pub outages: Vec<&'a Outage>,
    pub quorums: &'a [Tally],
    pub pace: &'a Pace,
}

/// How the candidate's set stands.
pub(crate) struct SetStanding<'a> {
    pub id: &'a ObjectRef,
    /// Its controller has seen the latest spec.
    pub is_synced: bool,
    /// How many of its members may be down at once.
    pub budget: u32,
    /// Its pods can be replaced only one after another, in an order that its controller sets.
    pub has_fixed_order: bool,
    /// The candidate is the only member of its cluster and its quorums.
    pub is_lone: bool,
    /// The first pod that the controller is about to make.
    pub next_pod: Option<Blocker>,
    /// The members that have been updated, and are not available.
    pub unready_updates: Vec<Blocker>,
    /// The members that are to stay, and have no pod.
    pub missing_pods: Vec<Blocker>,
    /// The names of the pods that can't be made until the candidate has been replaced.
    pub held_back: Vec<String>,
    /// Why the server has given no verdict on the set's next pod, though it was asked.
    pub admission_doubt: Option<&'a String>,
}

/// How the candidate stands in its application.
pub(crate) struct ApplicationStanding<'a> {
    pub answer: &'a Answer,
    pub profile: &'a Profile,
    /// Why nothing is known of the candidate, which is running.
    pub silence: Option<&'a String>,
    pub is_unjoined: bool,
    pub may_hold_the_last_copy: bool,
    /// It has been drained and another member runs, or another is known to be up to date.
    pub has_witnessed_copy: bool,
}

impl Candidate<'_> {
    pub fn is_ready(&self) -> bool {
        self.health.is_some_and(Health::is_ready)
    }

    pub fn outages_where(&self, holds: impl Fn(&Outage) -> bool) -> Vec<&Outage> {
        self.outages.iter().copied().filter(|outage| holds(outage)).collect()
    }

    /// What its application says of it.
    pub fn said(&self) -> Option<&MemberFacts> {
        self.application.as_ref()?.answer.of(&self.pod.name)
    }

    /// Whether it may go while others are down. Repairs and departures go one at a time whatever the budget.
    pub fn may_overlap(&self) -> bool {
        self.disruption == Disruption::Restart
            && self.is_ready()
            && self.policy.max_unavailable() > 1
            && !self.policy.waives(Waiver::Budget)
            && !self.set.has_fixed_order
    }

    /// Whether its application has said that whatever ails the cluster does not touch it.
    pub fn is_spare(&self) -> bool {
        self.may_overlap() && self.said().is_some_and(|said| said.is_spare)
    }

    /// Its application, if that could be the worse for its going. A member that is provably down is exempt, or it would
    /// block its own repair.
    pub fn served(&self) -> Option<&ApplicationStanding<'_>> {
        let application = self.application.as_ref()?;
        let is_running = !matches!(self.health, None | Some(Health::Down | Health::Terminating));
        let is_unformed = application.answer.facts.as_ref().is_ok_and(|facts| facts.is_unformed);
        (is_running && !self.set.is_lone && !application.is_unjoined && !is_unformed).then_some(application)
    }
}
