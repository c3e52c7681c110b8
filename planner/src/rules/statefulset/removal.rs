//! Removing a whole set: settle what becomes of its claims, shrink it member by member, delete it.

use std::collections::BTreeSet;

use serde_json::json;

use super::act::Act;
use super::{Set, recreate, scaling};
use crate::input::desired::{Aim, Losses};
use crate::k8s::object::Object;
use crate::k8s::request::Request;
use crate::k8s::statefulset::{RETENTION, Spec};
use crate::plan::step::{Action, Step};
use crate::plan::waits::Wait;
use crate::planted::Bug;
use crate::policy::sets::WhenDeleted;
use crate::rules::objects::prune;
use crate::rules::view::View;
use crate::rules::work::{Now, Work};

/// It is the default for a set that stays.
#[derive(Default)]
pub(super) struct Removal {
    /// A destroy waits for no member to be ready.
    pub is_destroy: bool,
    reason: &'static str,
    /// The set's own `whenDeleted: Delete` is honoured.
    cascades: bool,
    /// The retention policy would delete claims that should stay, or sooner than they should go.
    pub needs_retention: bool,
    deletes_claims: bool,
    /// Indexes into the set's claims.
    claims_to_delete: BTreeSet<usize>,
    cascaded_claims: BTreeSet<String>,
    pub is_done: bool,
}

impl Removal {
    pub fn of(set: &Set, view: &View<'_>) -> Self {
        let by_policy = set.policy.claims.when_deleted == Some(WhenDeleted::Delete);
        let (is_destroy, deletes_claims) = match &view.desired.aim {
            Aim::Destroy(Losses::All) => (true, true),
            Aim::Destroy(Losses::ByPolicy) => (true, by_policy),
            Aim::Destroy(Losses::ByPolicyWithin(sets)) => (true, by_policy && sets.contains(&set.id.name)),
            Aim::Converge { .. } | Aim::Restart { .. } | Aim::Disown(_) => (false, false),
        };
        let current = &set.spec.current;
        // An interrupted recreate may have switched the retention policy, which is put back first.
        let own = set.spec.existing.previous.as_ref().map_or_else(|| current.clone(), |old| Spec::parse(old.body()));
        let cascades = own.deletes_claims_with_set && !is_destroy;
        let claims = set.storage.claims.iter().enumerate();
        let doomed = claims.filter(|(_, claim)| deletes_claims && current.has_template(&claim.template));
        Self {
            is_destroy,
            reason: prune::reason(view),
            cascades,
            // Under `whenScaled: Delete`, our shrinking would delete claims that a plain deletion keeps.
            needs_retention: (own.deletes_claims_with_member && !Bug::ShrinksUnderDelete.is_planted())
                || own.deletes_claims_with_set != cascades,
            deletes_claims,
            claims_to_delete: doomed.map(|(index, _)| index).collect(),
            cascaded_claims: if cascades { claims_that_go_with(set) } else { BTreeSet::new() },
            is_done: false,
        }
    }

    pub fn assume_deleted(&mut self, claim: usize) {
        self.claims_to_delete.remove(&claim);
    }
}

/// The names of the claims that the set owns, or will by the time that it is deleted.
fn claims_that_go_with(set: &Set) -> BTreeSet<String> {
    let mut names: BTreeSet<_> = set.storage.owned.iter().map(|claim| claim.id().name.clone()).collect();
    for template in &set.spec.current.templates {
        names.extend(set.current().iter().map(|member| set.claim_name(&template.name, member)));
    }
    for claim in &set.storage.claims {
        if set.members.leaving.contains(&claim.ordinal) && set.spec.current.has_template(&claim.template) {
            names.insert(claim.object.id().name.clone());
        }
    }
    names
}

pub(super) fn next_acts(set: &Set) -> Vec<Act> {
    let (removal, existing) = (&set.removal, &set.spec.existing);
    if removal.is_done {
        Vec::new()
    } else if existing.terminating.is_some() && existing.previous.is_none() {
        vec![Act::Delete]
    } else if removal.needs_retention {
        vec![Act::KeepClaims]
    } else if let Some(act) = scaling::scale_down(set) {
        vec![act]
    } else if !removal.claims_to_delete.is_empty() {
        // Before the set, as its templates are what names them.
        removal.claims_to_delete.iter().copied().map(Act::DeleteClaim).collect()
    } else {
        vec![Act::Delete]
    }
}

pub(super) fn keep_claims_step(set: &Set) -> Step {
    let step = Step::new(Action::Update, set.id.clone(), "retain its claims while it shrinks");
    Step { unverified: !set.spec.is_verified, ..step }
}

pub(super) fn keep_claims(set: &Set, live: &Object) -> Now {
    let when_deleted = if set.removal.cascades { "Delete" } else { "Retain" };
    let patch = json!({"spec": {RETENTION: {"whenDeleted": when_deleted, "whenScaled": "Retain"}}});
    Work::new("retain its claims", [Request::patch(live, patch)]).into()
}

pub(super) fn delete_claim_step(set: &Set, claim: usize) -> Step {
    let id = set.storage.claims[claim].object.id();
    let step = Step::new(Action::Delete, id.clone(), set.removal.reason);
    Step { deletes_claims: vec![id.name.clone()], unverified: !set.spec.is_verified, ..step }
}

/// `None` if the set is being deleted already.
pub(super) fn delete_step(set: &Set) -> Option<Step> {
    set.spec.existing.base()?;
    let removal = &set.removal;
    let claims = if removal.cascades {
        "; whenDeleted deletes its claims"
    } else if set.storage.claims.is_empty() || removal.deletes_claims {
        ""
    } else {
        "; its claims are kept"
    };
    let step = Step::new(Action::Delete, set.id.clone(), format!("{}{claims}", removal.reason));
    let deletes_claims = removal.cascaded_claims.iter().cloned().collect();
    Some(Step { deletes_claims, unverified: !set.spec.is_verified, ..step })
}

pub(super) fn delete(set: &Set, live: &Object) -> Now {
    if !set.spec.is_synced {
        Wait::ControllerBehind.on(&set.id).into()
    } else if !set.removal.cascades && !set.storage.owned.is_empty() {
        recreate::disown_claims(set, live).into()
    } else {
        Work::new("deleted", [Request::delete(live, "Background")]).disruptive().into()
    }
}
