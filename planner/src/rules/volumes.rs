//! What may change about a volume, whether a claim template or a claim asks for it.

use std::collections::{BTreeMap, BTreeSet};

use super::view::View;
use crate::k8s::json::Json;
use crate::k8s::object::{Object, ObjectRef, STORAGE_CLASS};
use crate::k8s::quantity::Quantity;
use crate::k8s::request::Query;
use crate::k8s::volume::{SIZE, Volume};
use crate::plan::notice::Finding;
use crate::plan::refusals::{Refuse, VolumeSetting};
use crate::plan::waits::{Blocker, Wait};
use crate::planted::Bug;

const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";

/// For each claim template, the sizes that we grew it from.
type GrownFrom = BTreeMap<String, BTreeSet<String>>;

/// A change to a claim or a claim template.
pub(super) struct VolumeChange<'a> {
    /// The claim, or the set.
    pub target: &'a ObjectRef,
    /// Where the target has the claim's spec.
    pub field: &'a str,
    pub old: &'a Volume,
    pub new: &'a Volume,
    /// The live claims that would have to follow.
    pub claims: &'a [&'a Object],
}

impl VolumeChange<'_> {
    /// What the claims could not follow.
    pub fn refusals(&self, grown_from: &GrownFrom, view: &View<'_>) -> Vec<Finding> {
        let Self { old, new, .. } = self;
        let mut refusals = Vec::new();
        let mut refuse = |refusal: Refuse<'_>, field: &str| {
            refusals.push(refusal.at(self.target, format!("{}.{field}", self.field)));
        };
        if let (Some(from), Some(to)) = (&old.size, &new.size) {
            let earlier_sizes = grown_from.get(&old.name).into_iter().flatten();
            let is_rollback = earlier_sizes.filter_map(|size| Quantity::parse(size)).any(|size| size == *to)
                && !Bug::RefusesRollback.is_planted();
            if to < from && !is_rollback && !Bug::AllowsShrink.is_planted() {
                refuse(Refuse::ClaimShrink { from, to }, "resources.requests.storage");
            }
        }
        if old.class != new.class && !self.only_spells_out_the_class(view) {
            let name =
                |volume: &Volume| volume.class.as_ref().map_or("the default".into(), |class| format!("{class:?}"));
            let (from, to) = (name(old), name(new));
            refuse(Refuse::ClaimSetting { setting: VolumeSetting::Class, from, to }, "storageClassName");
        }
        if old.access_modes != new.access_modes {
            let names = |volume: &Volume| volume.access_modes.iter().cloned().collect::<Vec<_>>().join(" and ");
            let (from, to) = (names(old), names(new));
            refuse(Refuse::ClaimSetting { setting: VolumeSetting::AccessModes, from, to }, "accessModes");
        }
        if old.mode != new.mode {
            let (from, to) = (old.mode.clone(), new.mode.clone());
            refuse(Refuse::ClaimSetting { setting: VolumeSetting::Mode, from, to }, "volumeMode");
        }
        refusals
    }

    /// `grown_from`, with the size that this change grows from, so that it can be rolled back.
    pub fn noted_in(&self, mut grown_from: GrownFrom) -> GrownFrom {
        if let (Some(from), Some(to)) = (&self.old.size, &self.new.size)
            && to > from
        {
            grown_from.entry(self.old.name.clone()).or_default().insert(from.to_string());
        }
        grown_from
    }

    /// Whether the claims have the new class anyway.
    fn only_spells_out_the_class(&self, view: &View<'_>) -> bool {
        let class = self.new.class.clone().or_else(|| default_class(view));
        !self.claims.is_empty() && self.claims.iter().all(|claim| Volume::parse(claim.body()).class == class)
    }
}

fn default_class(view: &View<'_>) -> Option<String> {
    view.want(Query::of(STORAGE_CLASS, "").optional());
    let classes = view.observed.objects.all(STORAGE_CLASS);
    let defaults = classes.filter(|class| class.annotation(DEFAULT_CLASS) == Some("true"));
    defaults.max_by_key(|class| class.metadata()["creationTimestamp"].time()).map(|class| class.id().name.clone())
}

/// Refuses a claim that can't grow. If its class can't be seen, the dry run of its growth will tell.
pub(super) fn unexpandable(target: &ObjectRef, field: &str, claim: &Object, view: &View<'_>) -> Option<Finding> {
    view.want(Query::of(STORAGE_CLASS, "").optional());
    let class = Volume::parse(claim.body()).class.unwrap_or_default();
    let why = if class.is_empty() {
        "stands for a volume that was made by hand"
    } else if view.observed.get(&ObjectRef::of(STORAGE_CLASS, "", &*class))?.body()["allowVolumeExpansion"] != true {
        "does not allow expansion"
    } else {
        return None;
    };
    Some(Refuse::ClassCannotExpand { class: &class, why }.at(target, format!("{field}.resources.requests.storage")))
}

/// How far a claim is from a size.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Growth {
    /// Too small, and the server lets only a bound claim grow.
    Unbound,
    Small,
    /// The storage system is at work.
    Expanding,
    /// Only the file system is left. Some drivers grow it under a running pod, others when it is next mounted.
    OnNode {
        since: Option<i64>,
    },
}

impl Growth {
    /// `None` if the claim is large enough.
    pub fn toward(size: &Quantity, claim: &Object) -> Option<Self> {
        let capacity = Quantity::from_json(&claim.status()["capacity"]["storage"]);
        let is_bound = claim.status()["phase"] == "Bound" || (claim.status()["phase"].is_null() && capacity.is_some());
        let pending =
            if claim.condition("Resizing").is_some() { None } else { claim.condition("FileSystemResizePending") };
        if Quantity::from_json(claim.body().at(&SIZE))? < *size {
            Some(if is_bound { Self::Small } else { Self::Unbound })
        } else if capacity? < *size {
            Some(
                pending.map_or(Self::Expanding, |pending| Self::OnNode { since: pending["lastTransitionTime"].time() }),
            )
        } else {
            None
        }
    }

    pub fn wait(self, size: &Quantity, claim: &Object) -> Blocker {
        let error = ["ControllerResizeError", "NodeResizeError"].iter().find_map(|name| claim.condition(name));
        let detail = match (self, error) {
            (Self::Unbound, _) => return Wait::ClaimUnbound.on(claim.id()),
            (_, Some(error)) => error["message"].text(),
            (Self::OnNode { .. }, _) => "the node has yet to grow the file system",
            _ => claim.status()["allocatedResourceStatuses"]["storage"].text(),
        };
        Wait::ClaimGrowing { size: size.clone(), detail: detail.into() }.on(claim.id())
    }
}
