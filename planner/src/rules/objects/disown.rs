//! Leaving an application's objects to helm or kubectl, as though that tool had written them.

use serde_json::{Value, json};

use super::stateful_app;
use crate::input::desired::Heir;
use crate::k8s::apply::ownership::{HELM_MARKS, LAST_APPLIED, Ownership};
use crate::k8s::json::Json;
use crate::k8s::object::{Object, POD, SET};
use crate::k8s::request::Request;
use crate::k8s::statefulset::{REVISION_LABEL, Spec, Strategy};
use crate::plan::notice::Finding;
use crate::plan::refusals::Refuse;
use crate::plan::step::{Action, Step};
use crate::policy::app::{APP_LABEL, HOME_ANNOTATION};
use crate::rules::existing::former_manifest;
use crate::rules::ruling::Ruling;
use crate::rules::view::View;
use crate::rules::work::{Task, Work};

const OUR_MARKS: [[&str; 3]; 2] = [["metadata", "labels", APP_LABEL], ["metadata", "annotations", HOME_ANNOTATION]];

/// An object's annotations may hold 256 KiB in all.
const LARGEST_LAST_APPLIED: usize = 200 << 10;

/// Any object of the application that helm has installed.
fn helm_member<'a>(view: &View<'a>) -> Option<&'a Object> {
    let mut members = view.record?.inventory.iter().filter_map(|id| view.observed.get(id));
    members.find(|live| HELM_MARKS.iter().all(|path| live.body().at(path).is_string()))
}

pub(crate) fn refusals(view: &View<'_>) -> Option<Finding> {
    let (record, id) = (view.record?, view.desired.app.record());
    let has_restarts_due = record.has_restarts_due() || record.notes.values().any(|notes| notes.holds_selector);
    if stateful_app::is_kept_by_a_controller(view) {
        Some(Refuse::ControllerOwned.at(&id, ""))
    } else {
        (has_restarts_due || !record.procedures.is_empty()).then(|| Refuse::Unfinished.at(&id, ""))
    }
}

pub(crate) fn rule(live: &Object, heir: Option<Heir>, view: &View<'_>) -> Ruling {
    let id = live.id();
    if id.is(SET) && is_in_mid_roll(live, view) {
        return Ruling::new(None).with_findings([Refuse::Unfinished.at(id, "")]);
    }
    let (manager, marks) = match heir.unwrap_or(if helm_member(view).is_some() { Heir::Helm } else { Heir::Kubectl }) {
        Heir::Helm => ("helm", helm_marks(live, view)),
        Heir::Kubectl => ("kubectl", last_applied(live)),
    };
    // Our label goes last, as it is how a run that was cut off finds the object again.
    let mut parting = json!({"metadata": {"managedFields": Ownership::bequeathed(live, manager)}});
    for [_, map, key] in OUR_MARKS {
        parting["metadata"][map][key] = Value::Null;
    }
    let parting = Request::patch(live, parting);
    let (is_verified, refusal) = view.verify(parting.clone(), Some(live));
    let marking = (!marks.is_null()).then(|| Request::patch(live, marks));
    let step =
        Step { unverified: !is_verified, ..Step::new(Action::Update, id.clone(), format!("leave it to {manager}")) };
    let work = Work::new(format!("left to {manager}"), marking.into_iter().chain([parting]));
    Ruling::new(Some(Task::new(step, work.into()))).with_findings(refusal)
}

/// The next tool would give the set its own strategy back, and the rest would then roll with no gate.
fn is_in_mid_roll(set: &Object, view: &View<'_>) -> bool {
    let pods = view.observed.objects.numbered(POD, &set.id().namespace, &set.id().name);
    let is_behind =
        |pod: &Object| pod.is_owned_by(set) && pod.label(REVISION_LABEL) != set.status()["updateRevision"].as_str();
    Spec::parse(set.body()).strategy == Strategy::OnDelete
        && (!set.is_synced() || pods.iter().any(|(_, pod)| is_behind(pod)))
}

/// Helm refuses an object that lacks these, such as one that we have made. The release is its siblings', if they have one.
fn helm_marks(live: &Object, view: &View<'_>) -> Value {
    let (app, sibling, mut patch) = (&view.desired.app, helm_member(view), Value::Null);
    for (path, default) in HELM_MARKS.iter().zip(["Helm", app.name(), app.namespace()]) {
        if live.body().at(path).is_null() {
            patch.put(path, sibling.map_or(default, |sibling| sibling.body().at(path).text()));
        }
    }
    patch
}

/// A client-side apply removes only the fields that this annotation has.
fn last_applied(live: &Object) -> Value {
    let mut manifest = former_manifest(live);
    OUR_MARKS.iter().for_each(|path| drop(manifest.remove(path)));
    manifest.remove(&["metadata", "annotations", LAST_APPLIED]);
    let (text, mut patch) = (manifest.to_string(), Value::Null);
    if text.len() <= LARGEST_LAST_APPLIED {
        patch.put(&["metadata", "annotations", LAST_APPLIED], text);
    }
    patch
}
