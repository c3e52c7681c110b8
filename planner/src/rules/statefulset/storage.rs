//! The claims that a set's templates have made.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::claim_settings::Update;
use super::growth::Resize;
use super::life::Life;
use super::spec::SetSpec;
use super::{Set, moves};
use crate::k8s::object::{CLAIM, Object, ObjectRef};
use crate::k8s::ordinal::Ordinal;
use crate::k8s::statefulset::Spec;
use crate::rules::view::View;
use crate::state::observed::Observed;

/// On the claim itself, so that it outlasts the set and the record.
pub(crate) const RETIRED_ANNOTATION: &str = "stsplan.dev/retired";

pub(super) struct Claim {
    pub object: Object,
    pub template: String,
    pub ordinal: Ordinal,
    pub fate: Fate,
    pub resize: Option<Box<Resize>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Kept,
    /// It is kept, and no member may start on it.
    Retired,
    /// It goes with its pod, or has been deleted.
    Going,
}

#[derive(Default)]
pub(super) struct Storage {
    /// By template, and then by ordinal.
    pub claims: Vec<Claim>,
    /// Indexes into `claims`.
    pub growing: BTreeSet<usize>,
    /// Those that have never been bound, and are to be made anew.
    pub unbound: BTreeSet<usize>,
    /// Those that have yet to get their template's other settings.
    pub updates: BTreeMap<usize, Update>,
    /// Every claim that names the set as an owner, whether or not a template still makes it.
    pub owned: Vec<Object>,
    /// By their names, the claims that a switch which has begun ends in. They stand in for the ones that are there, so
    /// that a plan goes on from after it. Nothing is sent for them, as the switch comes first.
    coming: BTreeMap<String, Object>,
    /// In a plan, a member that has left behind claims which have yet to be made.
    just_departed: Option<Ordinal>,
}

impl Storage {
    /// `former_templates` are looked at only for members that are on their way out.
    pub fn find(set: &Set, former_templates: &BTreeSet<String>, view: &View<'_>) -> Self {
        let SetSpec { current, wanted, .. } = &set.spec;
        let templates: BTreeSet<&String> =
            current.templates.iter().chain(&wanted.templates).map(|it| &it.name).collect();
        let recorded = view.under_way(&set.id);
        let is_departing = |member: Ordinal| recorded.is_departing(member) || Life::of(set, member).is_to_leave();
        let (mut claims, coming) = (Vec::new(), moves::due::coming_claims(set, view));
        for template in templates.iter().copied().chain(former_templates).collect::<BTreeSet<_>>() {
            let stem = format!("{template}-{}", set.id.name);
            let mut found = view.observed.objects.numbered(CLAIM, &set.id.namespace, &stem);
            found.retain(|(_, claim)| !coming.contains_key(&claim.id().name));
            let ordinal = |name| Ordinal::of_pod(name).filter(|(own, _)| *own == stem).map(|(_, ordinal)| ordinal);
            found.extend(coming.iter().filter_map(|(name, claim)| Some((ordinal(name)?, claim))));
            found.retain(|(ordinal, claim)| {
                !claim.is_terminating() && (templates.contains(template) || is_departing(*ordinal))
            });
            found.sort_by_key(|(ordinal, _)| *ordinal);
            claims.extend(found.into_iter().map(|(ordinal, object)| Claim {
                fate: fate_of(object, ordinal, set),
                object: object.clone(),
                template: template.clone(),
                ordinal,
                resize: None,
            }));
        }
        Self { claims, coming, ..Self::default() }
    }

    pub fn is_coming(&self, claim: &Object) -> bool {
        self.coming.contains_key(&claim.id().name)
    }

    /// The claim of this name, whatever its state, once any switch that has begun has ended.
    pub fn named<'a>(&'a self, id: &ObjectRef, observed: &'a Observed) -> Option<&'a Object> {
        self.coming.get(&id.name).or_else(|| observed.get(id))
    }

    pub fn kept_for(&self, member: Ordinal) -> impl Iterator<Item = &Claim> {
        self.claims.iter().filter(move |claim| claim.ordinal == member && claim.fate == Fate::Kept)
    }

    pub fn has_data(&self, member: Ordinal) -> bool {
        self.kept_for(member).next().is_some()
    }

    /// Whether a member that has left has claims, or will have by this point of the plan.
    pub fn is_left_behind_by(&self, member: Ordinal) -> bool {
        self.just_departed == Some(member) || self.has_data(member)
    }

    /// Pods are restarted only once their volumes are ready for it, so that one restart serves both.
    pub fn growing_before_the_roll(&self) -> impl Iterator<Item = usize> {
        let holds_up = |index: &usize| self.claims[*index].resize.as_deref().is_some_and(Resize::holds_up_the_roll);
        self.growing.iter().copied().filter(holds_up)
    }

    /// They come before the set is made anew, as only its old template tells what they are to lose.
    pub fn to_patch(&self) -> impl Iterator<Item = usize> {
        self.updates.iter().filter(|(_, update)| matches!(update, Update::Patch { .. })).map(|(index, _)| *index)
    }

    pub fn assume_grown(&mut self, claim: usize) {
        self.growing.remove(&claim);
    }

    pub fn assume_left_behind(&mut self, member: Ordinal, spec: &Spec) {
        let is_made =
            |name: &String| self.claims.iter().any(|claim| claim.ordinal == member && claim.template == *name);
        let are_all_made = spec.templates.iter().all(|template| is_made(&template.name));
        self.just_departed = (!are_all_made).then_some(member);
    }

    /// The controller deletes only the claims of its present templates.
    pub fn assume_deleted_with_pod(&mut self, member: Ordinal, spec: &Spec) {
        self.change_fate(member, Fate::Going, |claim| spec.has_template(&claim.template));
    }

    pub fn assume_retired(&mut self, member: Ordinal) {
        self.just_departed = None;
        self.change_fate(member, Fate::Retired, |_| true);
    }

    fn change_fate(&mut self, member: Ordinal, fate: Fate, is_affected: impl Fn(&Claim) -> bool) {
        for claim in &mut self.claims {
            if claim.ordinal == member && claim.fate == Fate::Kept && is_affected(claim) {
                claim.fate = fate;
            }
        }
    }
}

fn fate_of(claim: &Object, ordinal: Ordinal, set: &Set) -> Fate {
    let goes_with_its_pod =
        || claim.owners().iter().any(|owner| owner["kind"] == "Pod" && owner["name"] == *set.pod_name(ordinal));
    let goes_with_its_set = || {
        let is_the_set = |owner: &Value| owner["kind"] == "StatefulSet" && owner["name"] == *set.id.name;
        !set.exists() && !claim.owners().is_empty() && claim.owners().iter().all(is_the_set)
    };
    if !set.has_member(ordinal) && (goes_with_its_pod() || goes_with_its_set()) {
        Fate::Going
    } else if claim.annotation(RETIRED_ANNOTATION).is_some() {
        Fate::Retired
    } else {
        Fate::Kept
    }
}

/// The templates that the set has had and will not have. A member that leaves has those claims retired too.
pub(super) fn former_templates(set: &Set, recorded: &BTreeSet<String>) -> BTreeSet<String> {
    if !set.policy.retires_claims() {
        return BTreeSet::new();
    }
    let SetSpec { current, wanted, .. } = &set.spec;
    let known = recorded.iter().chain(current.templates.iter().map(|template| &template.name));
    known.filter(|name| !(current.has_template(name) && wanted.has_template(name))).cloned().collect()
}
