//! Removing what is no longer wanted.

use std::cmp::Reverse;

use super::needed;
use crate::input::desired::{Aim, Losses};
use crate::k8s::kinds::{Tier, tier};
use crate::k8s::object::{CLAIM, DAEMON_SET, DEPLOYMENT, JOB, Kind, Object, ObjectRef, POD, SET};
use crate::k8s::request::Request;
use crate::plan::notice::Finding;
use crate::plan::refusals::Refuse;
use crate::plan::step::{Action, Step};
use crate::plan::warnings::Warn;
use crate::planted::Bug;
use crate::policy::Waiver;
use crate::policy::slot::{Part, Phase, Slot};
use crate::policy::timing::{self, Timing};
use crate::rules::existing::terminating;
use crate::rules::rule::Rule;
use crate::rules::ruling::{Effects, Ruling};
use crate::rules::view::View;
use crate::rules::work::{Now, Task, Work};
use crate::state::cascade::{Cascades, Loss};

/// Where an owner can't be read, any object might be what keeps a claim from being collected.
const OWNERS_KNOWN: Rule<fn(&Cascades<'_>) -> Option<Loss>> = Rule {
    name: "owners-known",
    waiver: Some(Waiver::OwnersKnown),
    check: |cascades| cascades.unreadable.clone().map(Loss::Possible),
};

/// The data that the garbage collector would delete along with an object.
fn loss(owner: &Object, view: &View<'_>) -> Option<Loss> {
    let cascades = view.cascades(&owner.id().namespace);
    match cascades.lost_with(owner) {
        Some(holder) if !Bug::IgnoresCascade.is_planted() => Some(Loss::Certain(holder.clone())),
        Some(_) | None => OWNERS_KNOWN.in_force(view.policy()).and_then(|check| check(&cascades)),
    }
}

/// For an object that has to be deleted if the change is to go on.
pub(super) fn refusal_to_delete(owner: &Object, view: &View<'_>) -> Option<Finding> {
    Some(Refuse::Cascade(loss(owner, view)?).at(owner.id(), ""))
}

/// Whether a member that has no manifest goes. If it stays, a warning says why.
pub(crate) fn is_removed(member: &Object, view: &View<'_>) -> Ruling<bool> {
    let (id, desired) = (member.id(), view.desired);
    let stays = |warning: Warn<'_>| Ruling::new(false).with_findings([warning.about(id)]);
    let goes = || {
        let effects = Effects { has_changes: true, pruned: vec![id.clone()], ..Effects::default() };
        Ruling { effects, ..Ruling::new(true) }
    };
    let (is_destroy, prunes) = match desired.aim {
        Aim::Restart { .. } | Aim::Disown(_) => return Ruling::new(false),
        Aim::Converge { prune } => (false, prune),
        Aim::Destroy(_) => (true, true),
    };
    // A chart may render a hook only on install, though its Secret is needed ever after.
    let is_lasting_hook = timing::is_hook(member) && !id.is_any(&[JOB, POD]);
    if desired.skipped.contains_key(id) || (is_lasting_hook && !is_destroy) {
        return Ruling::new(false);
    }
    if is_pinned(member, is_destroy) {
        return stays(Warn::Kept("an annotation says to keep it"));
    }
    if id.is(CLAIM) && desired.aim == Aim::Destroy(Losses::All) {
        return goes();
    }
    if id.holds_data() {
        return stays(Warn::Kept("that could delete data; delete it by hand if you mean to"));
    }
    if !is_destroy && member.controller().is_some_and(|owner| owner["uid"].as_str() != desired.instance.as_deref()) {
        return stays(Warn::Kept("a controller has taken it over"));
    }
    if !prunes {
        return stays(Warn::NotPruned);
    }
    if member.is_terminating() {
        return goes();
    }
    if !is_destroy
        && !Bug::PrunesWhatIsNeeded.is_planted()
        && let Some(user) = needed::user(id, view)
    {
        return stays(Warn::StillNeeded { user });
    }
    match loss(member, view) {
        // A destroy ends by deleting the record, so no later run could come back to this object.
        Some(loss @ Loss::Possible(_)) if is_destroy => {
            Ruling::new(false).with_findings([Refuse::Cascade(loss).at(id, "")])
        }
        Some(loss) => stays(Warn::Cascade(loss)),
        None => goes(),
    }
}

/// Whether this run deletes a live object, for rules that come before the one that says so.
pub(crate) fn is_doomed(live: &Object, view: &View<'_>) -> bool {
    is_dropped(live, view) && is_removed(live, view).value
}

pub(crate) fn doomed<'a>(kind: Kind, namespace: &str, view: &View<'a>) -> impl Iterator<Item = &'a Object> {
    view.observed.objects.named(kind, namespace, "").filter(|live| is_doomed(live, view))
}

/// Whether it is a member that has no manifest.
pub(super) fn is_dropped(live: &Object, view: &View<'_>) -> bool {
    !view.desired.objects.contains_key(live.id())
        && view.desired.app.owns(live)
        && view.record.is_some_and(|record| record.inventory.contains(live.id()))
}

fn is_pinned(member: &Object, is_destroy: bool) -> bool {
    let argo_options = member.annotation("argocd.argoproj.io/sync-options").unwrap_or_default();
    member.annotation("helm.sh/resource-policy") == Some("keep")
        || argo_options.contains(if is_destroy { "Delete=false" } else { "Prune=false" })
}

/// The reverse of the order of creation.
pub(crate) fn slot(member: &Object) -> Slot {
    let part = match tier(member.id()) {
        Tier::Workload if member.id().is(SET) => Part::RemoveSets,
        tier @ (Tier::Workload | Tier::Extension | Tier::Interceptor) => Part::RemoveObjects(Reverse(tier)),
        tier @ (Tier::Foundation | Tier::Configuration | Tier::Binding) => Part::RemoveRest(Reverse(tier)),
    };
    Slot::new(Phase::Prune, -Timing::main_wave(member).unwrap_or(0), part)
}

/// A workload is not gone until its pods are.
pub(super) fn propagation(id: &ObjectRef) -> &'static str {
    if id.is_any(&[JOB, DEPLOYMENT, DAEMON_SET]) { "Foreground" } else { "Background" }
}

pub(crate) fn reason(view: &View<'_>) -> &'static str {
    if matches!(view.desired.aim, Aim::Destroy(_)) { "the application is destroyed" } else { "not in the manifests" }
}

pub(crate) fn rule(live: &Object, view: &View<'_>) -> Ruling {
    let (is_verified, refusal) = view.verify(Request::delete(live, "Background"), None);
    let mut step = Step::new(Action::Delete, live.id().clone(), reason(view));
    step.unverified = !is_verified;
    if live.id().is(CLAIM) {
        step.deletes_claims.push(live.id().name.clone());
    }
    let task = Task { step: (!live.is_terminating()).then_some(step), now: deletion(live) };
    Ruling::new(Some(task)).with_findings(refusal)
}

pub(crate) fn deletion(live: &Object) -> Now {
    if live.is_terminating() {
        return terminating(live).into();
    }
    Work::new("deleted", [Request::delete(live, propagation(live.id()))]).into()
}
