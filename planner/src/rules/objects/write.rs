//! The write that makes an object match its manifest.

use serde_json::Value;

use super::admission::{Admission, NextPod};
use super::{claims, jobs, prune, pull_secrets};
use crate::k8s::kinds::is_built_in;
use crate::k8s::object::{
    ACCOUNT, CLAIM, CONFIG_MAP, DAEMON_SET, DEPLOYMENT, JOB, Object, ObjectRef, POD, SECRET, SERVICE,
};
use crate::k8s::request::Request;
use crate::plan::notice::Finding;
use crate::plan::refusals::Refuse;
use crate::plan::step::{Action, Step};
use crate::plan::waits::Wait;
use crate::plan::warnings::Warn;
use crate::policy::Waiver;
use crate::policy::objects::ObjectPolicy;
use crate::rules::as_created;
use crate::rules::change::Change;
use crate::rules::existing::{Existing, foreign_values, rebuilt, remembered};
use crate::rules::ruling::Ruling;
use crate::rules::view::View;
use crate::rules::work::{Task, Work};
use crate::state::procedures::Stage;
use crate::state::record::Notes;

/// No task if the object matches, or if its change is refused.
pub(crate) fn rule(manifest: &Object, existing: &Existing, view: &View<'_>) -> Ruling {
    let id = manifest.id();
    let mut ruling = match &existing.live {
        None => create(manifest, existing, view),
        Some(live) if id.is(CLAIM) => claims::update(manifest, live, view),
        Some(live) if id.is(ACCOUNT) => update_account(manifest, live, view),
        Some(live) => update(manifest.json().clone(), live, None, view),
    };
    if let Some(step) = ruling.value.as_ref().and_then(|task| task.step.as_ref()) {
        ruling.continues_recreate = step.action == Action::Recreate && existing.previous.is_some();
        ruling.effects.changes_admission = decides_admission(id);
    } else if let Some(live) = &existing.live
        && id.is(JOB)
    {
        ruling.notes = Some(Notes { completed: jobs::completion(manifest, live), ..view.notes(id) });
    }
    ruling
}

fn decides_admission(id: &ObjectRef) -> bool {
    id.api_version == "v1" && ["Namespace", "LimitRange", "ResourceQuota"].contains(&&*id.kind)
}

fn create(manifest: &Object, existing: &Existing, view: &View<'_>) -> Ruling {
    let (id, body) = (manifest.id(), manifest.json());
    let (change, action, reason, body) = match existing.half_replaced() {
        Some(old) => {
            (Change::replacement(body, old, view), Action::Recreate, "finish replacing it", rebuilt(body, old))
        }
        None if jobs::has_run(manifest, view) => return Ruling::new(None),
        None => (Change::creation(id, body, view), Action::Create, "new", body.clone()),
    };
    let task = Task::new(change.step(action, id, reason, view), existing.create(id, body));
    let mut ruling = Ruling::new(Some(task)).with_findings(change.refusals);
    ruling.effects.has_changes = true;
    ruling
}

fn update_account(manifest: &Object, live: &Object, view: &View<'_>) -> Ruling {
    let mut ruling = Ruling::new(None);
    let body = ruling.include(pull_secrets::body(manifest, live, view));
    ruling.value = ruling.include(update(body, live, None, view));
    ruling
}

/// `growth` is for a claim that grows, in words.
pub(super) fn update(mut body: Value, live: &Object, growth: Option<String>, view: &View<'_>) -> Ruling {
    let id = live.id();
    let mut change = Change::between(&body, live, view);
    if let Some(as_created) = change.as_ref().and_then(|change| as_created::body(&body, live, change, view)) {
        body = as_created;
        change = Change::between(&body, live, view);
    }
    let Some(change) = change else { return Ruling::new(None) };
    let mut ruling = Ruling::new(None).with_findings(change.refusals.clone());
    ruling.effects.has_changes = !change.is_adoption();
    let alters_data = id.is_any(&[CONFIG_MAP, SECRET]) && (change.alters(&["data"]) || change.alters(&["binaryData"]));
    if alters_data {
        ruling.effects.changing_configuration.insert(id.clone());
    }
    let replaces_pods = replaces_pods(id, &change);
    if replaces_pods {
        ruling.effects.restarting.insert(id.clone());
        if change.after["spec"]["paused"] == true {
            ruling.findings.push(Warn::Paused.about(id));
        }
    }

    let (action, reason, work) = if !change.immutable.is_empty() {
        ruling.findings.extend(objections_to_recreate(&body, live, view));
        let deletion = Work::new("deleted, to be made anew", [Request::delete(live, prune::propagation(id))]);
        let work = deletion.disruptive().recreating(Stage::Delete, remembered(live, &body));
        (Action::Recreate, reason_to_recreate(id, &change, replaces_pods), work)
    } else if let Some(growth) = growth {
        (Action::ResizeClaim, growth.clone(), Work::apply(growth, live, body))
    } else {
        let effect = if replaces_pods { "; its controller replaces its pods" } else { "" };
        (Action::Update, format!("{}{effect}", change.summary()), Work::apply("updated", live, body))
    };
    let work = Work { reconfigures: alters_data.then(|| (id.clone(), view.observed.now)), ..work };
    let now = match &change.doubt {
        Some(why) => Wait::SuccessorUnchecked(why.clone()).on(id).into(),
        None => match next_pod_admission(live, &change, view) {
            Admission::Unchecked(why) if !view.policy().waives(Waiver::PodAdmitted) => {
                Wait::PodUnchecked(why).on(id).into()
            }
            Admission::Refused(refusal) => {
                ruling.findings.push(*refusal);
                work.into()
            }
            Admission::Unchecked(_) | Admission::NoObjection => work.into(),
        },
    };
    ruling.value = Some(Task::new(Step { replaces_pods, ..change.step(action, id, reason, view) }, now));
    ruling
}

/// Whether the object's own controller replaces pods for this change.
fn replaces_pods(id: &ObjectRef, change: &Change) -> bool {
    if id.is_any(&[DEPLOYMENT, DAEMON_SET]) {
        !change.immutable.is_empty() || change.alters(&["spec", "template"])
    } else if id.is(POD) {
        change.alters(&["spec"])
    } else {
        !is_built_in(&id.api_version)
            && ["containers", "initContainers"].iter().any(|list| change.alters(&["spec", "template", "spec", list]))
    }
}

fn reason_to_recreate(id: &ObjectRef, change: &Change, replaces_pods: bool) -> String {
    let effect = if id.is(JOB) {
        "; it runs again"
    } else if replaces_pods {
        "; all its pods stop first"
    } else {
        ""
    };
    format!("{} can't change in place{effect}", change.immutable.join(", "))
}

fn objections_to_recreate(body: &Value, live: &Object, view: &View<'_>) -> Vec<Finding> {
    let id = live.id();
    let mut findings = Vec::new();
    if id.is(SECRET) && !foreign_values(live, body)["data"].is_null() {
        findings.push(Refuse::ForeignSecretData.at(id, "data"));
    }
    // The record keeps none of their data, so a crash halfway would lose it.
    let keeps_values = |own: &ObjectPolicy| !own.preserve.is_empty() || own.fill.iter().any(|fill| fill.once);
    if id.is_any(&[CONFIG_MAP, SECRET]) && view.policy().object(id).is_some_and(keeps_values) {
        findings.push(Refuse::PreservedData.at(id, "data"));
    }
    findings.extend(prune::refusal_to_delete(live, view));
    if id.is(SERVICE) && live.spec()["type"] == "LoadBalancer" {
        findings.push(Warn::NewAddress.about(id));
    }
    findings
}

/// It is asked only for a workload whose pods stop before their successors are made.
fn next_pod_admission(live: &Object, change: &Change, view: &View<'_>) -> Admission {
    let (id, spec) = (live.id(), &change.after["spec"]);
    let stops_first = id.is(DAEMON_SET) || spec["strategy"]["type"] == "Recreate";
    let stops = !change.immutable.is_empty() || (stops_first && change.alters(&["spec", "template"]));
    if !id.is_any(&[DEPLOYMENT, DAEMON_SET]) || !stops || !change.is_verified || spec["replicas"] == 0 {
        return Admission::NoObjection;
    }
    let (name, template) = (id.name.clone(), spec["template"].clone());
    NextPod { workload: live, name, template, is_needed: true, predecessor: None, round: 0 }.admission(view)
}
