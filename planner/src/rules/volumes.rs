//! What may change about a volume, whether a claim template or a claim asks for it.

use super::context::Context;
use crate::k8s::json::Json;
use crate::k8s::object::{Object, ObjectRef, STORAGE_CLASS};
use crate::k8s::quantity::Quantity;
use crate::k8s::request::Query;
use crate::k8s::volume::{SIZE, Volume};
use crate::plan::notice::Notice;
use crate::plan::refusals::Refuse;
use crate::plan::waits::Wait;
use crate::planted::Bug;

const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";
/// Refuses what `claims` could not follow, and records a growth so that it can be rolled back.
pub(crate) fn check_change(
    id: &ObjectRef,
    spec: &str,
    (old, new): (&Volume, &Volume),
    claims: &[&Object],
    cx: &mut Context<'_>,
) {
    if let (Some(from), Some(to)) = (&old.size, &new.size) {
        let grown_from = &mut cx.record.notes_on(id).grown_from;
        let mut earlier_sizes =
            grown_from.get(&old.name).into_iter().flatten().filter_map(|size| Quantity::parse(size));
        let is_rollback = earlier_sizes.any(|size| size == *to) && !Bug::RefusesRollback.is_planted();
        if to < from && !is_rollback && !Bug::AllowsShrink.is_planted() {
            cx.refuse(Refuse::ClaimShrink { from, to }.at(id, format!("{spec}.resources.requests.storage")));
        } else if to > from {
            grown_from.entry(old.name.clone()).or_default().insert(from.to_string());
        }
    }
    if old.class != new.class {
        // To spell out the class that the claims have anyway changes nothing for them.
        let class = new.class.clone().or_else(|| default_class(cx));
        let has_it = |claim: &&Object| Volume::parse(claim.json()).class == class;
        if claims.is_empty() || !claims.iter().all(has_it) {
            let [from, to] = [old, new].map(|v| v.class.as_ref().map_or("the default".into(), |c| format!("{c:?}")));
            cx.refuse(
                Refuse::ClaimSetting { what: "storage class", from, to }.at(id, format!("{spec}.storageClassName")),
            );
        }
    }
    if old.access_modes != new.access_modes {
        let [from, to] = [old, new].map(|volume| Vec::from_iter(volume.access_modes.iter().cloned()).join(" and "));
        cx.refuse(Refuse::ClaimSetting { what: "access modes", from, to }.at(id, format!("{spec}.accessModes")));
    }
    if old.mode != new.mode {
        let (from, to) = (old.mode.clone(), new.mode.clone());
        cx.refuse(Refuse::ClaimSetting { what: "volume mode", from, to }.at(id, format!("{spec}.volumeMode")));
    }
}

fn default_class(cx: &mut Context<'_>) -> Option<String> {
    cx.want(Query::of(STORAGE_CLASS, "").optional());
    let defaults = cx
        .observed
        .objects
        .named(STORAGE_CLASS, "", "")
        .filter(|class| class.annotation(DEFAULT_CLASS) == Some("true"));
    defaults.max_by_key(|class| class.metadata()["creationTimestamp"].time()).map(|class| class.id().name.clone())
}

/// Refuses a claim that can't grow. If its class can't be seen, the dry run of its growth will tell.
pub(crate) fn check_expandable(id: &ObjectRef, spec: &str, claim: &Object, cx: &mut Context<'_>) -> bool {
    cx.want(Query::of(STORAGE_CLASS, "").optional());
    let class = Volume::parse(claim.json()).class;
    let why = match class.as_deref().map(|name| (name, cx.observed.get(&ObjectRef::of(STORAGE_CLASS, "", name)))) {
        Some((_, Some(class))) if class.json()["allowVolumeExpansion"] != true => "does not allow expansion",
        None | Some(("", _)) => "stands for a volume that was made by hand",
        _ => return true,
    };
    let class = class.as_deref().unwrap_or_default();
    cx.refuse(Refuse::ClassCannotExpand { class, why }.at(id, format!("{spec}.resources.requests.storage")));
    false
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
        let pending = claim.condition("FileSystemResizePending").filter(|_| claim.condition("Resizing").is_none());
        if Quantity::from_json(claim.json().at(&SIZE))? < *size {
            Some(if is_bound { Self::Small } else { Self::Unbound })
        } else if capacity? < *size {
            Some(
                pending.map_or(Self::Expanding, |pending| Self::OnNode { since: pending["lastTransitionTime"].time() }),
            )
        } else {
            None
        }
    }

    pub fn wait(self, size: &Quantity, claim: &Object) -> Notice {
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
