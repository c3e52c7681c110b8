//! The claims of members that have left, whose data must not come back unnoticed.

use std::collections::BTreeSet;

use serde_json::json;

use super::claims::{Claim, Fate};
use super::outages::MOST_NOTICES;
use super::{Act, Goal, Set};
use crate::k8s::object::Object;
use crate::k8s::request::Request;
use crate::plan::refusals::Refuse;
use crate::plan::step::{Action, Step};
use crate::plan::waits::Wait;
use crate::plan::warnings::Warn;
use crate::planted::Bug;
use crate::policy::hook::Hook;
use crate::policy::protocol::OldData;
use crate::policy::sets::{WhenReused, WhenScaled};
use crate::rules::context::Context;
use crate::rules::objects::prune;
use crate::rules::work::{Now, Work};

/// On the claim itself, so that it outlasts the set and the record.
pub(super) const RETIRED_ANNOTATION: &str = "stsplan.dev/retired";

impl Set {
    /// What is left to do for members whose scale-down has been written.
    pub(super) fn aftermath(&self) -> Option<Act> {
        let departed = self.application.owed.departures.iter().filter(|ordinal| !self.now.members.contains(ordinal));
        departed.copied().find_map(|ordinal| {
            let forgetting = self.application.protocol.has(Hook::Forget).then_some(Act::Call(Hook::Forget, ordinal));
            self.leaving.get(&ordinal).map(|_| Act::SeeOff(ordinal)).or_else(|| self.retirement(ordinal)).or(forgetting)
        })
    }

    pub(super) fn retirement(&self, ordinal: u32) -> Option<Act> {
        let has_claims = self.just_departed == Some(ordinal) || self.claims_kept_for(ordinal).next().is_some();
        (self.policy.retires_claims() && has_claims).then_some(Act::Retire(ordinal))
    }

    pub(super) fn claims_kept_for(&self, ordinal: u32) -> impl Iterator<Item = &Claim> {
        self.claims.iter().filter(move |claim| claim.ordinal == ordinal && claim.fate == Fate::Kept)
    }

    pub(super) fn assume_fate(&mut self, ordinal: u32, fate: Fate) {
        self.just_departed = None;
        let claims = self.claims.iter_mut().filter(|claim| claim.ordinal == ordinal && claim.fate == Fate::Kept);
        // The controller deletes only the claims of its present templates.
        let claims = claims.filter(|claim| fate != Fate::Going || self.now.has_template(&claim.template));
        claims.for_each(|claim| claim.fate = fate);
    }

    /// A retired claim that is in a new member's way.
    pub(super) fn discard(&self) -> Option<Act> {
        let is_in_the_way = |claim: &Claim| self.is_wanted(claim) && !self.is_member(claim.ordinal);
        let claims = if matches!(self.goal, Goal::Match(_)) { &self.claims[..] } else { &[] };
        claims.iter().position(|claim| claim.fate == Fate::Retired && is_in_the_way(claim)).map(Act::Discard)
    }

    pub(super) fn goes_with_its_pod(&self, claim: &Object, ordinal: u32) -> bool {
        claim.owners().iter().any(|owner| owner["kind"] == "Pod" && owner["name"] == *self.pod_name(ordinal))
    }

    /// Under `whenScaled: Retain` the controller would start a new member on a claim that is about to be collected.
    pub(super) fn uncollected_claims(&self) -> Option<Now> {
        let is_garbage = |claim: &&Claim| claim.fate == Fate::Going && !self.members.contains_key(&claim.ordinal);
        let claims = self.claims.iter().filter(is_garbage).filter(|claim| self.is_wanted(claim)).take(MOST_NOTICES);
        let waits = Vec::from_iter(claims.map(|claim| Wait::ClaimUncollected.on(claim.object.id())));
        (!waits.is_empty()).then_some(Now::Wait(waits))
    }

    fn is_wanted(&self, claim: &Claim) -> bool {
        self.wanted.members.contains(&claim.ordinal)
            && self.wanted.has_template(&claim.template)
            && !Bug::ReusesRetiredClaim.is_planted()
    }

    pub(super) fn is_member(&self, ordinal: u32) -> bool {
        self.exists() && self.now.members.contains(&ordinal)
    }

    pub(super) fn check_reuse(&mut self, cx: &mut Context<'_>) {
        let Goal::Match(_) = self.goal else { return };
        let departures = &self.application.owed.departures;
        if let Some(ordinal) = departures.iter().find(|it| self.is_expelled(**it) && !self.is_at_an_end(**it)) {
            cx.refuse(Refuse::Expelled.at(&self.pod_id(*ordinal), ""));
        }
        let mut spent = BTreeSet::new();
        // A new claim template has to reach even the members that are to leave.
        let is_in_a_leavers_way = |claim: &Claim| {
            claim.fate == Fate::Retired
                && self.is_member(claim.ordinal)
                && self.lacking_claims.contains(&claim.ordinal)
                && self.wanted.has_template(&claim.template)
        };
        let is_needed = |claim: &Claim| self.is_wanted(claim) || is_in_a_leavers_way(claim);
        for (index, claim) in self.claims.iter().enumerate().filter(|(_, claim)| is_needed(claim)) {
            let is_in_use = self.is_member(claim.ordinal) && !self.is_expelled(claim.ordinal);
            let goes_anyway = self.is_expelled(claim.ordinal) && self.now.deletes_claims_with_member;
            let is_retired = match claim.fate {
                Fate::Kept => self.policy.retires_claims() && departures.contains(&claim.ordinal) && !is_in_use,
                fate => fate == Fate::Retired,
            };
            if is_retired && (is_in_use || (self.policy.claims.when_reused == WhenReused::Refuse && !goes_anyway)) {
                cx.refuse(Refuse::ClaimRetired { is_in_use }.at(claim.object.id(), ""));
            }
            spent.extend((is_retired || goes_anyway || claim.fate == Fate::Going).then_some(index));
        }
        self.growing.retain(|index| !spent.contains(index));
    }

    /// Judges the claims that new members find in place, and that are not retired.
    pub(super) fn check_returns(&self, cx: &mut Context<'_>) {
        // With `Retire`, the claim's own annotation says which were drained, and a person can take that back.
        let is_noting_drains = self.application.protocol.has(Hook::Drain) && !self.policy.retires_claims();
        if is_noting_drains && matches!(self.goal, Goal::Remove) {
            cx.record.notes_on(&self.id).undrained.retain(|it| !self.now.members.contains(it));
        }
        let (Goal::Match(_), Some(answer)) = (&self.goal, &self.application.answer) else { return };
        let is_reused =
            |claim: &&Claim| claim.fate == Fate::Kept && self.is_wanted(claim) && !self.is_member(claim.ordinal);
        let (reused, has_members) = (self.claims.iter().filter(is_reused), !answer.probe.members.is_empty());
        match self.policy.protocol().old_data {
            OldData::IsDropped if has_members => reused.for_each(|it| cx.warn(Warn::ClaimReused.about(it.object.id()))),
            OldData::MayWin if self.policy.claims.when_scaled != Some(WhenScaled::Retain) => {
                let mut undrained = std::mem::take(&mut cx.record.notes_on(&self.id).undrained);
                // A whole cluster that comes back has no newer data for its own to win over.
                let is_checked = (has_members || !undrained.is_empty()) && !Bug::TrustsOldData.is_planted();
                let is_to_be_retired =
                    |ordinal: u32| self.application.owed.departures.contains(&ordinal) && self.policy.retires_claims();
                for claim in
                    reused.filter(|it| is_checked && !undrained.contains(&it.ordinal) && !is_to_be_retired(it.ordinal))
                {
                    cx.refuse(Refuse::ClaimUnvetted.at(claim.object.id(), ""));
                }
                // The note is first made along with a change, so that nothing is written at rest.
                if !undrained.is_empty() || self.write.is_some() || self.now.members != self.wanted.members {
                    undrained.extend(self.now.members.clone().chain(self.wanted.members.clone()));
                }
                if is_noting_drains {
                    undrained.retain(|it| self.wanted.members.contains(it) || !self.now.members.contains(it));
                }
                cx.record.notes_on(&self.id).undrained = undrained;
            }
            OldData::IsSeenTo | OldData::IsDropped | OldData::MayWin => {}
        }
    }

    pub(super) fn describe_retirement(&self, ordinal: u32) -> Step {
        let step = Step::new(Action::Update, self.id.clone(), "retire its claims: kept, but never used again");
        Step { member: Some(self.pod_name(ordinal)), ..step }
    }

    pub(super) fn retire_claims(&self, ordinal: u32) -> Now {
        let patch = json!({"metadata": {"annotations": {RETIRED_ANNOTATION: "true"}}});
        Now::Send(Work::new(
            "claims retired",
            self.claims_kept_for(ordinal).map(|it| Request::patch(&it.object, patch.clone())),
        ))
    }

    pub(super) fn describe_discard(&self, index: usize) -> Step {
        let id = self.claims[index].object.id();
        let step = Step::new(Action::Delete, id.clone(), "retired, and a new member needs its name");
        Step { deletes_claims: vec![id.name.clone()], ..step }
    }

    pub(super) fn discard_claim(&self, index: usize) -> Now {
        prune::deletion(&self.claims[index].object)
    }
}
