//! The rules for the application as a whole.

use serde_json::json;

use crate::input::desired::Aim;
use crate::k8s::diff;
use crate::k8s::json::short_digest;
use crate::k8s::kinds::{self, Tier, tier};
use crate::k8s::object::{ObjectRef, SET};
use crate::k8s::request::Query;
use crate::plan::notice::Finding;
use crate::plan::refusals::Refuse;
use crate::plan::step::{Action, Step};
use crate::plan::waits::{Blocker, Wait};
use crate::plan::warnings::Warn;
use crate::policy::Waiver;
use crate::policy::document::StatefulApp;
use crate::policy::stored::StoredPolicy;
use crate::rules::rule::Rule;
use crate::rules::view::View;
use crate::rules::work::{Task, Work};
use crate::state::record::pause_of;

/// Under a pause, this wait takes the place of all work but a recreate that is under way.
const PAUSED: Rule<fn(&View<'_>) -> Option<Wait>> = Rule {
    name: "paused",
    waiver: Some(Waiver::Paused),
    check: |view| {
        let orders = &view.desired.orders;
        let is_lifted = |pause: &&str| orders.is_abort || orders.resumption.pause.as_deref() == Some(*pause);
        let by_hand = pause_of(&view.desired.app, view.observed).filter(|pause| !is_lifted(pause));
        view.policy().paused.then_some(Wait::Paused).or(by_hand.map(|who| Wait::PausedBy(who.into())))
    },
};

pub(crate) fn id(view: &View<'_>) -> ObjectRef {
    StatefulApp::id(view.desired.app.namespace(), view.desired.app.name())
}

pub(crate) fn pause(view: &View<'_>) -> Option<Blocker> {
    let check = PAUSED.in_force(view.policy())?;
    Some(check(view)?.on(&id(view)).under(Waiver::Paused))
}

/// The pause that this run ends, with its next write of the record.
pub(crate) fn lifted_pause<'a>(view: &View<'a>) -> Option<&'a str> {
    pause_of(&view.desired.app, view.observed).filter(|it| view.desired.orders.resumption.pause.as_deref() == Some(*it))
}

/// The step that shows what a person ends or lets pass. Its only write is that of the record.
pub(crate) fn steering(view: &View<'_>) -> Option<Task> {
    let (record, orders) = (view.record?, &view.desired.orders);
    let roll = record.roll.clone().resumed(&orders.resumption);
    let pause = lifted_pause(view).map(|who| format!("end the pause by {who}"));
    let parts = [
        (roll.is_past_canary != record.roll.is_past_canary, "go past the canary"),
        (roll.accepted_crashes != record.roll.accepted_crashes, "let the crashes so far pass"),
        (orders.is_abort && record.has_restarts_due(), "give up the restarts that are left"),
        (orders.is_abort && !record.replacing.is_empty(), "give up the replace"),
        (orders.is_abort && record.resize.is_some(), "give up the resize"),
    ];
    let parts = parts.into_iter().filter(|(is_due, _)| *is_due).map(|(_, words)| words.to_owned());
    let reason = pause.into_iter().chain(parts).collect::<Vec<_>>().join("; ");
    (!reason.is_empty())
        .then(|| Task::new(Step::new(Action::Update, id(view), reason), Work::new("recorded", []).into()))
}

/// The step that shows a change of policy. Its only write is that of the record.
pub(crate) fn policy_change(view: &View<'_>) -> Option<Task> {
    let declared = |stored: Option<&StoredPolicy>| stored.map(|stored| stored.declared.clone()).unwrap_or_default();
    let before = declared(view.record?.policy.as_ref());
    let after = declared(view.desired.to_store.as_ref());
    if before == after {
        return None;
    }
    let (before, after) = (json!({"spec": before.to_json()}), json!({"spec": after.to_json()}));
    let mut step = Step::new(Action::Update, id(view), "the policy changed");
    step.overwrites = Some(short_digest(&before));
    if view.is_for_plan {
        step.diff = diff::unified(before, after);
    }
    Some(Task::new(step, Work::new("recorded", []).into()))
}

/// Whether this run is not the controller's, and the resource that the record names may still be there.
pub(crate) fn is_kept_by_a_controller(view: &View<'_>) -> bool {
    let instance = view.record.and_then(|record| record.instance.as_deref());
    let (Some(uid), None) = (instance, &view.desired.instance) else { return false };
    let query = Query::one(&id(view)).optional();
    view.want(query.clone());
    !view.observed.has_read(&query) || view.observed.get(&id(view)).is_some_and(|resource| resource.uid() == uid)
}

/// What is unusual about this run. It comes after the rules for all objects.
pub(crate) fn warnings(view: &View<'_>) -> Vec<Finding> {
    let (desired, id) = (view.desired, id(view));
    let mut warnings = Vec::new();
    if matches!(desired.aim, Aim::Converge { .. })
        && desired.document.is_none()
        && desired.to_store.is_some()
        && desired.guard.is_none()
    {
        warnings.push(Warn::StoredPolicy.about(&id));
    }
    if (matches!(desired.aim, Aim::Converge { .. } | Aim::Destroy(_)) || desired.orders.resize.is_some())
        && desired.guard.is_none()
        && is_kept_by_a_controller(view)
    {
        warnings.push(Warn::ControllerOwned.about(&id));
    }
    warnings.extend(desired.policy.waive.iter().map(|rule| Warn::Waived(*rule).about(&id)));
    warnings.extend(desired.skipped_folders.iter().map(|folder| Warn::FolderSkipped(folder).about(&id)));
    warnings.extend(desired.skipped.iter().map(|(id, hook)| Warn::HookSkipped(hook).about(id)));

    // That is how a forgotten file or folder looks.
    let (pruned, of) = (&view.earlier.pruned, view.record.map_or(0, |record| record.inventory.len()));
    let loses_every_set = pruned.iter().any(|id| id.is(SET)) && !desired.objects.keys().any(|id| id.is(SET));
    if desired.is_pruning() && (2 * pruned.len() > of || loses_every_set) {
        warnings.push(Warn::MostIsPruned { pruned: pruned.len(), of }.about(&id));
    }
    // A destroy runs no hook, and deletes the record.
    let has_hooks_to_run = view.record.is_some_and(|record| record.procedures.owe_hooks());
    if matches!(desired.aim, Aim::Destroy(_)) && has_hooks_to_run {
        warnings.push(Warn::HooksForgotten.about(&desired.app.record()));
    }
    warnings
}

/// Refuses a kind that the cluster does not serve, and a name that is ours.
pub(crate) fn unusable(id: &ObjectRef, view: &View<'_>) -> Option<Finding> {
    let is_served = view.observed.kinds.get(&id.api_version).map(|kinds| kinds.contains_key(&id.kind));
    let app = &view.desired.app;
    if is_served != Some(true)
        && let Some(successor) = kinds::successor(id)
    {
        Some(Refuse::RemovedApi { successor }.at(id, "apiVersion"))
    } else if is_served == Some(false) && view.desired.definition_of(id).is_none() {
        Some(Refuse::UnknownKind.at(id, "kind"))
    } else if tier(id) == Tier::Configuration && (*id == app.record() || *id == app.lease()) {
        Some(Refuse::ReservedName.at(id, "metadata.name"))
    } else {
        None
    }
}
