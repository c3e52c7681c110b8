//! Removing a whole set: settle what becomes of its claims, shrink it member by member, delete it.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Act, Goal, Set};
use crate::input::desired::{Aim, Losses};
use crate::k8s::object::Object;
use crate::k8s::request::Request;
use crate::k8s::statefulset::{RETENTION, Spec};
use crate::plan::step::{Action, Step};
use crate::plan::waits::Wait;
use crate::planted::Bug;
use crate::policy::sets::WhenDeleted;
use crate::rules::context::Context;
use crate::rules::objects::prune;
use crate::rules::work::{Now, Work};

#[derive(Default)]
pub(super) struct Removal {
    /// A destroy waits for no member to be ready.
    pub is_ungated: bool,
    reason: &'static str,
    /// The set's own `whenDeleted: Delete` is honoured.
    cascades: bool,
    /// The retention policy would delete claims that should stay, or sooner than they should go.
    needs_retention: bool,
    deletes_claims: bool,
    /// Indexes into the set's claims.
    claims_to_delete: BTreeSet<usize>,
    cascaded_claims: BTreeSet<String>,
    is_done: bool,
}

impl Removal {
    pub fn assume(&mut self, act: Act) {
        match act {
            Act::KeepClaims => self.needs_retention = false,
            Act::DeleteClaim(index) => drop(self.claims_to_delete.remove(&index)),
            _ => self.is_done = true,
        }
    }
}

impl Set {
    pub(super) fn plan_removal(&mut self, cx: &mut Context<'_>) {
        let Goal::Remove = self.goal else { return };
        let by_policy = self.policy.claims.when_deleted == Some(WhenDeleted::Delete);
        let (is_destroy, deletes_claims) = match &cx.desired.aim {
            Aim::Destroy(Losses::All) => (true, true),
            Aim::Destroy(Losses::ByPolicy) => (true, by_policy),
            Aim::Destroy(Losses::ByPolicyWithin(sets)) => (true, by_policy && sets.contains(&self.id.name)),
            _ => (false, false),
        };
        // An interrupted recreate may have switched the retention policy, which is put back first.
        let own =
            self.subject.previous.as_ref().map_or_else(|| self.now.clone(), |previous| Spec::parse(previous.json()));
        let cascades = own.deletes_claims_with_set && !is_destroy;
        let members = self.now.members.clone().flat_map(|ordinal| self.now.templates.iter().map(move |t| (t, ordinal)));
        let members = members.map(|(template, ordinal)| self.claim_name(&template.name, ordinal));
        let departed = self.claims.iter().filter(|claim| self.leaving.contains(&claim.ordinal));
        let departed = departed.filter(|claim| self.now.has_template(&claim.template)).map(|claim| &claim.object);
        let owned = self.owned_claims.iter().chain(departed).map(|claim| claim.id().name.clone());
        self.removal = Removal {
            is_ungated: is_destroy,
            reason: prune::reason(cx),
            cascades,
            // Under `whenScaled: Delete`, our shrinking would delete claims that a plain deletion keeps.
            needs_retention: (own.deletes_claims_with_member && !Bug::ShrinksUnderDelete.is_planted())
                || own.deletes_claims_with_set != cascades,
            deletes_claims,
            claims_to_delete: (0..self.claims.len())
                .filter(|index| deletes_claims && self.now.has_template(&self.claims[*index].template))
                .collect(),
            cascaded_claims: members.chain(owned).filter(|_| cascades).collect(),
            is_done: false,
        };
        if let Some(live) = &self.subject.live {
            self.is_verified = cx.verify(Request::delete(live, "Background"), None);
        }
    }

    pub(super) fn removal_acts(&self) -> Vec<Act> {
        let removal = &self.removal;
        let is_going = self.subject.terminating.is_some() && self.subject.previous.is_none();
        match self.scale_down() {
            _ if removal.is_done => Vec::new(),
            _ if is_going => vec![Act::Delete],
            _ if removal.needs_retention => vec![Act::KeepClaims],
            Some(act) => vec![act],
            None if removal.claims_to_delete.is_empty() => vec![Act::Delete],
            // Before the set, as its templates are what names them.
            None => removal.claims_to_delete.iter().copied().map(Act::DeleteClaim).collect(),
        }
    }

    pub(super) fn describe_removal(&self, act: Act) -> Option<Step> {
        let (action, target, reason, deletes_claims) = match act {
            Act::KeepClaims => (Action::Update, &self.id, "retain its claims while it shrinks".into(), Vec::new()),
            Act::DeleteClaim(index) => {
                let claim = self.claims[index].object.id();
                (Action::Delete, claim, self.removal.reason.into(), vec![claim.name.clone()])
            }
            _ => {
                let claims = match () {
                    () if self.removal.cascades => "; whenDeleted deletes its claims",
                    () if self.claims.is_empty() || self.removal.deletes_claims => "",
                    () => "; its claims are kept",
                };
                let cascaded = Vec::from_iter(self.removal.cascaded_claims.iter().cloned());
                self.subject.base()?;
                (Action::Delete, &self.id, format!("{}{claims}", self.removal.reason), cascaded)
            }
        };
        Some(Step { deletes_claims, unverified: !self.is_verified, ..Step::new(action, target.clone(), reason) })
    }

    pub(super) fn perform_removal(&self, live: &Object, act: Act) -> Now {
        let when_deleted = if self.removal.cascades { "Delete" } else { "Retain" };
        let retention = json!({"spec": {RETENTION: {"whenDeleted": when_deleted, "whenScaled": "Retain"}}});
        match act {
            Act::KeepClaims => Now::Send(Work::new("retain its claims", [Request::patch(live, retention)])),
            Act::DeleteClaim(index) => prune::deletion(&self.claims[index].object),
            _ if !self.is_synced => Now::wait(Wait::ControllerBehind.on(&self.id)),
            _ if !self.removal.cascades && !self.owned_claims.is_empty() => Now::Send(self.disown_claims(live)),
            _ => Now::Send(Work::new("deleted", [Request::delete(live, "Background")]).disruptive()),
        }
    }
}
