//! The claims of members that have left, whose data must not come back unnoticed.

use std::collections::BTreeSet;

use serde_json::json;

use super::act::Act;
use super::life::Life;
use super::storage::{Claim, Fate, RETIRED_ANNOTATION};
use super::{Set, life};
use crate::k8s::object::Object;
use crate::k8s::ordinal::Ordinal;
use crate::k8s::request::Request;
use crate::plan::notice::Finding;
use crate::plan::refusals::Refuse;
use crate::plan::step::{Action, Step};
use crate::plan::waits::Wait;
use crate::plan::warnings::Warn;
use crate::planted::Bug;
use crate::policy::profile::OldData;
use crate::policy::sets::{WhenReused, WhenScaled};
use crate::rules::disruption::outage::MOST_BLOCKERS;
use crate::rules::work::{Now, Work};

/// Whether a member that has left has claims that are to be retired.
pub(super) fn is_due(set: &Set, member: Ordinal) -> bool {
    set.policy.retires_claims() && set.storage.is_left_behind_by(member)
}

/// Whether a member that the set is to have would start on this claim.
fn is_wanted(set: &Set, claim: &Claim) -> bool {
    set.wanted().contains(claim.ordinal)
        && set.spec.wanted.has_template(&claim.template)
        && !Bug::ReusesRetiredClaim.is_planted()
}

/// For a retired claim that is in a new member's way.
pub(super) fn discard(set: &Set) -> Option<Act> {
    set.spec.manifest()?;
    let is_in_the_way =
        |claim: &Claim| claim.fate == Fate::Retired && is_wanted(set, claim) && !set.has_member(claim.ordinal);
    set.storage.claims.iter().position(is_in_the_way).map(Act::Discard)
}

/// Under `whenScaled: Retain` the controller would start a new member on a claim that is about to be collected.
pub(super) fn uncollected_claims(set: &Set) -> Option<Now> {
    let is_garbage = |claim: &&Claim| claim.fate == Fate::Going && !set.members.has_pod(claim.ordinal);
    let claims = set.storage.claims.iter().filter(is_garbage).filter(|claim| is_wanted(set, claim));
    let blockers: Vec<_> =
        claims.take(MOST_BLOCKERS).map(|claim| Wait::ClaimUncollected.on(claim.object.id())).collect();
    (!blockers.is_empty()).then_some(Now::Wait(blockers))
}

/// Refuses to start a member on a retired claim. Also returns the indexes of the claims that no member will use again.
pub(super) fn check_reuse(set: &Set) -> (Vec<Finding>, BTreeSet<usize>) {
    let (mut refusals, mut spent) = (Vec::new(), BTreeSet::new());
    if set.spec.manifest().is_none() {
        return (refusals, spent);
    }
    let is_trapped =
        |(member, life): &(Ordinal, Life)| *life == Life::Expelled && !set.current().has_at_an_end(*member);
    if let Some((member, _)) = life::departures(set).find(is_trapped) {
        refusals.push(Refuse::Expelled.at(&set.pod_id(member), ""));
    }
    for (index, claim) in set.storage.claims.iter().enumerate() {
        let is_on_record = set.application.under_way.is_departing(claim.ordinal);
        if (claim.fate == Fate::Kept && !is_on_record) || !(is_wanted(set, claim) || is_in_a_leavers_way(set, claim)) {
            continue;
        }
        let is_expelled = Life::of(set, claim.ordinal) == Life::Expelled;
        let is_in_use = set.has_member(claim.ordinal) && !is_expelled;
        // It leaves once the spec has been written. Until then, a recreate may have switched the retention policy.
        let goes_anyway = is_expelled && set.spec.wanted.deletes_claims_with_member;
        let is_retired = match claim.fate {
            Fate::Kept => set.policy.retires_claims() && !is_in_use,
            Fate::Retired => true,
            Fate::Going => false,
        };
        let is_refused = is_in_use || (set.policy.claims.when_reused == WhenReused::Refuse && !goes_anyway);
        if is_retired && is_refused {
            refusals.push(Refuse::ClaimRetired { is_in_use }.at(claim.object.id(), ""));
        }
        if is_retired || goes_anyway || claim.fate == Fate::Going {
            spent.insert(index);
        }
    }
    (refusals, spent)
}

/// A new claim template has to reach even the members that are to leave.
fn is_in_a_leavers_way(set: &Set, claim: &Claim) -> bool {
    claim.fate == Fate::Retired
        && set.has_member(claim.ordinal)
        && set.members.lacking_claims.contains(&claim.ordinal)
        && set.spec.wanted.has_template(&claim.template)
}

/// Whether old data could win over newer, on a claim that a member left without its being retired.
fn may_old_data_win(set: &Set) -> bool {
    set.spec.manifest().is_some()
        && set.application.answer.is_some()
        && set.policy.profile().old_data == OldData::MayWin
        && set.policy.claims.when_scaled != Some(WhenScaled::Retain)
}

/// Judges the claims that new members find in place, and that are not retired.
pub(super) fn check_returns(set: &Set, undrained: &BTreeSet<Ordinal>) -> Vec<Finding> {
    if set.spec.manifest().is_none() || set.application.answer.is_none() {
        return Vec::new();
    }
    let is_reused =
        |claim: &&Claim| claim.fate == Fate::Kept && is_wanted(set, claim) && !set.has_member(claim.ordinal);
    let reused = set.storage.claims.iter().filter(is_reused);
    let has_members = !set.application.peers().is_empty();
    if set.policy.profile().old_data == OldData::IsDropped && has_members {
        return reused.map(|claim| Warn::ClaimReused.about(claim.object.id())).collect();
    }
    // A whole cluster that comes back has no newer data for its own to win over.
    let is_whole_cluster = !has_members && undrained.is_empty();
    if !may_old_data_win(set) || is_whole_cluster || Bug::TrustsOldData.is_planted() {
        return Vec::new();
    }
    let is_to_be_retired = |member| set.application.under_way.is_departing(member) && set.policy.retires_claims();
    let unvetted = reused.filter(|claim| !undrained.contains(&claim.ordinal) && !is_to_be_retired(claim.ordinal));
    unvetted.map(|claim| Refuse::ClaimUnvetted.at(claim.object.id(), "")).collect()
}

/// What [`Notes::undrained`] is to say from now on.
pub(super) fn undrained(set: &Set, mut undrained: BTreeSet<Ordinal>) -> BTreeSet<Ordinal> {
    // The note is first made along with a change, so that nothing is written at rest.
    let is_changing = set.spec.write.is_some() || set.current() != set.wanted();
    if may_old_data_win(set) && (is_changing || !undrained.is_empty()) {
        undrained.extend(set.current().iter().chain(set.wanted().iter()));
    }
    undrained
}

pub(super) fn retire_step(set: &Set, member: Ordinal) -> Step {
    let step = Step::new(Action::Update, set.id.clone(), "retire its claims: kept, but never used again");
    Step { member: Some(set.pod_name(member)), ..step }
}

pub(super) fn retire(set: &Set, member: Ordinal) -> Now {
    Work::new("claims retired", set.storage.kept_for(member).map(|claim| request(&claim.object))).into()
}

pub(super) fn request(claim: &Object) -> Request {
    Request::patch(claim, json!({"metadata": {"annotations": {RETIRED_ANNOTATION: "true"}}}))
}

pub(super) fn discard_step(set: &Set, claim: usize) -> Step {
    let id = set.storage.claims[claim].object.id();
    let step = Step::new(Action::Delete, id.clone(), "retired, and a new member needs its name");
    Step { deletes_claims: vec![id.name.clone()], ..step }
}
