//! The rules for a StatefulSet.
//!
//! [`Set::acts`] says what comes next, and is the only place that does. [`Set::perform`] turns an act into writes, or
//! into a wait if a gate holds it. [`Set::play`] instead takes each act to succeed, which yields the rest of the plan.

mod application;
mod checks;
mod claims;
mod configuration;
pub(crate) mod debts;
mod gates;
mod groups;
mod member;
mod outages;
mod recreate;
mod removal;
mod retirement;
mod rollout;
mod scaling;
mod survey;
mod template;
mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use self::application::Application;
use self::claims::{Claim, Fate};
use self::groups::Tally;
pub(crate) use self::groups::relate;
use self::member::Member;
pub(crate) use self::outages::Outage;
use self::removal::Removal;
use self::rollout::Turn;
use self::writes::Write;
use super::subject::Subject;
use super::work::Now;
use crate::k8s::object::{Object, ObjectRef, POD};
use crate::k8s::statefulset::{Spec, Strategy};
use crate::plan::step::Step;
use crate::plan::waits::Wait;
use crate::policy::Policy;
use crate::policy::hook::Hook;
use crate::policy::sets::SetPolicy;

pub(crate) enum Goal {
    Match(Object),
    /// Leave the set's spec alone.
    Keep,
    Remove,
}

/// A part of a set's work. Every set of a wave ends one before any starts the next.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rule {
    /// Finish or undo a recreate that is under way.
    Resume,
    /// All that disrupts nothing: grow claims, write the spec, add members.
    Prepare,
    /// Remove or replace the members that are not ready, where that is due anyway.
    Repair,
    /// Make the application whole: finish what was started in it, and join new members.
    Mend,
    /// Only finish or undo what was started in it.
    Finish,
    Shrink,
    Roll,
    Await,
    Remove,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Act {
    /// The claim at this index.
    Grow(usize),
    Write,
    /// Stop the controller from rolling pods on its own.
    Hold,
    Restore,
    ScaleUp,
    /// The member that leaves.
    ScaleDown(u32),
    Bounce(u32),
    KeepClaims,
    DeleteClaim(usize),
    Delete,
    AwaitController,
    /// A pod that is no longer a member.
    SeeOff(u32),
    AwaitMembers,
    /// A hook, and the member that it is about.
    Call(Hook, u32),
    /// The claims of this member.
    Retire(u32),
    /// Delete the retired claim at this index.
    Discard(usize),
}

pub(crate) struct Set {
    id: ObjectRef,
    goal: Goal,
    subject: Subject,
    /// The application's policy, and the set's own.
    rules: Arc<Policy>,
    policy: Arc<SetPolicy>,
    application: Application,
    quorums: Vec<Tally>,
    /// Another set of its cluster or its quorums is to have members.
    expects_company: bool,
    /// The time, in seconds since the epoch.
    time: i64,
    now: Spec,
    wanted: Spec,
    write: Option<Write>,
    /// The diff of the update strategy, for the step that sets it.
    strategy_diff: String,
    removal: Removal,
    /// Whether the server has checked the manifest's own replicas and strategy.
    is_verified: bool,
    /// Why the server has given no verdict on its next pod, though it was asked.
    admission_doubt: Option<String>,
    is_synced: bool,
    is_settled: bool,
    members: BTreeMap<u32, Member>,
    claims: Vec<Claim>,
    /// Every claim that names the set as an owner, whether or not a template still makes it.
    owned_claims: Vec<Object>,
    /// In a forecast, a member that has left behind claims which have yet to be made.
    just_departed: Option<u32>,

    // Indexes, which keep each step of a forecast from looking at every member.
    /// Pods that are no longer members, and have yet to go.
    leaving: BTreeSet<u32>,
    outdated: BTreeSet<u32>,
    /// Those of them that stay, in the order of the roll.
    turns: BTreeSet<Turn>,
    /// Outdated and not ready.
    sick: BTreeSet<u32>,
    /// Outdated in a way that the controller would act on.
    old_revision: BTreeSet<u32>,
    /// Made before a claim template was added. The controller fails at the lowest of these, and does nothing above it.
    lacking_claims: BTreeSet<u32>,
    /// Indexes into `claims`.
    growing: BTreeSet<usize>,
}

/// Far more than a rule ever does to a set, a member or a claim.
const MOST_ACTS_ON_A_PART: usize = 32;

impl Set {
    /// The next acts of a rule, which can go side by side. None means that the rule is done.
    pub fn acts(&self, rule: Rule) -> Vec<Act> {
        let unsynced = (!self.is_synced).then_some(Act::AwaitController);
        let next = match rule {
            Rule::Resume => self.resumption(),
            Rule::Prepare => {
                let growths = self.growths(Claim::holds_up_the_roll);
                if !growths.is_empty() {
                    return growths;
                }
                let write = self.discard().or(self.write.as_ref().map(|_| Act::Write));
                write.or_else(|| self.hold()).or_else(|| self.scale_up_at_once())
            }
            Rule::Repair => unsynced.or_else(|| match self.drop_sick_member() {
                // A drain needs the rest of the cluster.
                Some(call @ Act::Call(..)) => self.repair().or(Some(call)),
                other => other.or_else(|| self.repair()),
            }),
            Rule::Mend => self.mend(),
            Rule::Finish => self.finish(),
            Rule::Shrink if self.shrinks_last() => self.scale_down().or_else(|| self.restore()),
            Rule::Shrink => self.scale_down(),
            // A set that waits for a new claim template can be scaled only once its pods have that.
            Rule::Roll => (unsynced.or_else(|| self.mend()))
                .or_else(|| self.scale_down().filter(|act| !self.shrinks_last() || self.is_stuck_leaver(*act)))
                .or_else(|| self.bounce())
                .or_else(|| self.restore()),
            Rule::Await => {
                let members = unsynced.or((!self.is_settled).then_some(Act::AwaitMembers));
                return self.growths(|_| true).into_iter().chain(members).collect();
            }
            Rule::Remove => return self.removal_acts(),
        };
        next.into_iter().collect()
    }

    /// A pod that has left, which the controller does not get to until the roll has ended. It would hold up that roll.
    fn is_stuck_leaver(&self, act: Act) -> bool {
        matches!(act, Act::SeeOff(_)) && self.is_wedged()
    }

    /// `None` for an act that only waits.
    pub fn describe(&self, act: Act) -> Option<Step> {
        match act {
            Act::Grow(claim) => self.describe_growth(claim),
            Act::Write => self.describe_write(),
            Act::Hold => Some(self.describe_hold()),
            Act::Restore => Some(self.describe_restore()),
            Act::ScaleUp => Some(self.describe_scale_up()),
            Act::ScaleDown(ordinal) => Some(self.describe_scale_down(ordinal)),
            Act::Bounce(ordinal) => Some(self.describe_bounce(ordinal)),
            Act::KeepClaims | Act::DeleteClaim(_) | Act::Delete => self.describe_removal(act),
            Act::SeeOff(ordinal) => self.describe_departure(ordinal),
            Act::Call(hook, ordinal) => self.describe_call(hook, ordinal),
            Act::Retire(ordinal) => Some(self.describe_retirement(ordinal)),
            Act::Discard(claim) => Some(self.describe_discard(claim)),
            Act::AwaitController | Act::AwaitMembers => None,
        }
    }

    /// `outages` are those of the whole application.
    pub fn perform(&self, act: Act, outages: &[Outage]) -> Now {
        let Some(live) = &self.subject.live else {
            return match (act, &self.subject.terminating) {
                (Act::Grow(claim), _) => self.grow(claim),
                (Act::Discard(claim), _) => self.discard_claim(claim),
                (_, Some(terminating)) => Now::wait(terminating.clone()),
                _ => self.uncollected_claims().unwrap_or_else(|| self.create()),
            };
        };
        match act {
            Act::Grow(claim) => self.grow(claim),
            Act::Write => self.write(live),
            Act::Hold => self.apply("hold the roll", live, self.now.members.clone(), self.holding_strategy()),
            Act::Restore => self.perform_restore(live),
            Act::ScaleUp => self.uncollected_claims().unwrap_or_else(|| self.perform_scale_up(live, outages)),
            Act::ScaleDown(ordinal) => self.perform_scale_down(live, ordinal, outages),
            Act::Bounce(ordinal) => self.perform_bounce(live, ordinal, outages),
            Act::KeepClaims | Act::DeleteClaim(_) | Act::Delete => self.perform_removal(live, act),
            Act::AwaitController => Now::wait(Wait::ControllerBehind.on(&self.id)),
            Act::SeeOff(ordinal) => self.see_off(ordinal, outages),
            Act::AwaitMembers => Now::Wait(self.unsettled()),
            Act::Call(hook, ordinal) => self.perform_call(hook, ordinal, outages),
            Act::Retire(ordinal) => self.retire_claims(ordinal),
            Act::Discard(claim) => self.discard_claim(claim),
        }
    }

    /// Runs a rule to its end on the set's own state, and hands over each batch of steps. False if it goes in circles.
    pub fn play(&mut self, rule: Rule, mut emit: impl FnMut(Vec<Step>)) -> bool {
        let members = self.now.members.len() + self.wanted.members.len() + self.application.owed.departures.len();
        let parts = 1 + members + self.members.len() + self.claims.len();
        (0..parts * MOST_ACTS_ON_A_PART).any(|_| {
            let acts = self.acts(rule);
            emit(acts.iter().filter_map(|act| self.describe(*act)).collect());
            acts.iter().for_each(|act| self.assume(*act));
            acts.is_empty()
        })
    }

    fn assume(&mut self, act: Act) {
        match act {
            Act::Grow(claim) => drop(self.growing.remove(&claim)),
            Act::Write => self.assume_written(),
            Act::Hold => self.now.strategy = self.holding_strategy(),
            Act::Restore => self.now.strategy = self.wanted.strategy,
            Act::ScaleUp => self.assume_scaled_up(),
            Act::ScaleDown(ordinal) => self.assume_scaled_down(ordinal),
            Act::Bounce(ordinal) => {
                self.now.strategy = self.released(ordinal).unwrap_or(self.now.strategy);
                self.forget(ordinal);
            }
            Act::KeepClaims | Act::DeleteClaim(_) | Act::Delete => self.removal.assume(act),
            Act::AwaitController => self.is_synced = true,
            Act::SeeOff(ordinal) => drop(self.leaving.remove(&ordinal)),
            Act::AwaitMembers => self.is_settled = true,
            Act::Call(hook, ordinal) => self.assume_called(hook, ordinal),
            Act::Retire(ordinal) => self.assume_fate(ordinal, Fate::Retired),
            Act::Discard(claim) => self.claims[claim].fate = Fate::Going,
        }
    }

    /// Enough for most plans, so that the list of a large one is not doubled as it grows.
    pub fn likely_steps(&self) -> usize {
        self.outdated.len() + self.growing.len() + 2 * usize::from(self.write.is_some())
    }

    pub fn id(&self) -> &ObjectRef {
        &self.id
    }

    fn forget(&mut self, ordinal: u32) {
        self.turns.remove(&self.turn(ordinal));
        for index in [&mut self.outdated, &mut self.sick, &mut self.old_revision, &mut self.lacking_claims] {
            index.remove(&ordinal);
        }
    }

    fn pod_name(&self, ordinal: u32) -> String {
        format!("{}-{ordinal}", self.id.name)
    }

    fn pod_id(&self, ordinal: u32) -> ObjectRef {
        ObjectRef::of(POD, &self.id.namespace, self.pod_name(ordinal))
    }

    /// A set with a partition of its own is rolled by stepping that down, as OnDelete would not protect the pods below.
    fn is_partitioned(&self) -> bool {
        self.wanted.strategy.partition() > 0
    }

    fn is_wedged(&self) -> bool {
        !self.lacking_claims.is_empty()
    }

    /// The strategy under which the controller replaces no pod.
    fn holding_strategy(&self) -> Strategy {
        match self.wanted.strategy.partition() {
            0 => Strategy::OnDelete,
            own => Strategy::Rolling { partition: own.max(self.now.replicas()) },
        }
    }
}
