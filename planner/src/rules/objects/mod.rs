//! The rules for every kind but StatefulSet.

pub(crate) mod admission;
pub(crate) mod bootstrap;
pub(crate) mod cascade;
pub(crate) mod configuration;
pub(crate) mod hooks;
pub(crate) mod jobs;
pub(crate) mod prune;
pub(crate) mod readiness;
mod volume_claim;

use std::collections::BTreeSet;

use serde_json::Value;

use self::admission::NextPod;
use super::change::Change;
use super::context::Context;
use super::subject::{Subject, foreign_values, rebuilt, remembered};
use super::work::{Move, Now, Work};
use crate::k8s::kinds::is_built_in;
use crate::k8s::object::{CLAIM, CONFIG_MAP, DAEMON_SET, DEPLOYMENT, JOB, Object, ObjectRef, POD, SECRET, SERVICE};
use crate::k8s::request::Request;
use crate::plan::refusals::Refuse;
use crate::plan::step::{Action, Step};
use crate::plan::waits::Wait;
use crate::plan::warnings::Warn;
use crate::policy::objects::ObjectPolicy;
use crate::policy::waiver::Waiver;

/// What the survey of one object tells the rules for others.
#[derive(Default)]
pub(crate) struct Pending {
    /// Some object changes by more than being adopted.
    pub has_changes: bool,
    /// Some object that a first install would have made is there already.
    pub is_installed: bool,
    /// Workloads whose pods are replaced.
    pub restarting: BTreeSet<ObjectRef>,
    pub pruned: Vec<ObjectRef>,
}

impl Pending {
    pub fn note_presence(&mut self, id: &ObjectRef, subject: &Subject) {
        self.is_installed |= subject.base().is_some() && !id.holds_data();
    }
}

/// The write that makes an object match its manifest, if it needs one.
pub(crate) fn write(manifest: &Object, subject: &Subject, pending: &mut Pending, cx: &mut Context<'_>) -> Option<Move> {
    let (id, mut body) = (manifest.id(), manifest.json().clone());
    let Some(live) = &subject.live else {
        let next = create(manifest, subject, cx)?;
        pending.has_changes = true;
        cx.changes_admission |= decides_admission(id);
        return Some(next);
    };
    let growth = if id.is(CLAIM) { volume_claim::check(&mut body, live, cx)? } else { None };
    let Some(change) = Change::between(&body, live, cx) else {
        jobs::note_completion(manifest, live, cx);
        return None;
    };
    pending.has_changes |= !change.is_adoption();
    if id.is_any(&[CONFIG_MAP, SECRET]) && (change.alters(&["data"]) || change.alters(&["binaryData"])) {
        cx.changing_configuration.insert(id.clone());
    }
    let is_recreate = !change.immutable.is_empty();
    let replaces_pods = (id.is_any(&[DEPLOYMENT, DAEMON_SET]) && (is_recreate || change.alters(&["spec", "template"])))
        || (id.is(POD) && change.alters(&["spec"]))
        || (!is_built_in(&id.api_version) && change.alters(&["spec", "template", "spec", "containers"]));
    cx.changes_admission |= decides_admission(id);
    pending.restarting.extend(replaces_pods.then(|| id.clone()));
    if replaces_pods && change.after["spec"]["paused"] == true {
        cx.warn(Warn::Paused.about(id));
    }

    let (action, reason, work) = if is_recreate {
        subject.keep_intent(cx);
        let effect = if id.is(JOB) {
            "; it runs again"
        } else if replaces_pods {
            "; all its pods stop first"
        } else {
            ""
        };
        (
            Action::Recreate,
            format!("{} can't change in place{effect}", change.immutable.join(", ")),
            delete_old(&body, live, cx),
        )
    } else if let Some(growth) = growth {
        (Action::ResizeClaim, growth.clone(), Work::apply(growth, live, body))
    } else {
        let reason =
            format!("{}{}", change.summary(), if replaces_pods { "; its controller replaces its pods" } else { "" });
        (Action::Update, reason, Work::apply("updated", live, body))
    };
    let doubt = change.doubt.clone().map(Wait::SuccessorUnchecked);
    let doubt = doubt.or_else(|| check_next_pod(live, &change, cx).map(Wait::PodUnchecked));
    let now = doubt.map_or(Now::Send(work), |wait| Now::wait(wait.on(id)));
    Some(Move { step: Some(Step { replaces_pods, ..step(action, id, reason, &change) }), now })
}

fn decides_admission(id: &ObjectRef) -> bool {
    id.api_version == "v1" && ["Namespace", "LimitRange", "ResourceQuota"].contains(&&*id.kind)
}

/// For a workload whose pods stop before their successors are made.
fn check_next_pod(live: &Object, change: &Change, cx: &mut Context<'_>) -> Option<String> {
    let (id, spec) = (live.id(), &change.after["spec"]);
    let stops_first = id.is(DAEMON_SET) || spec["strategy"]["type"] == "Recreate";
    let stops = !change.immutable.is_empty() || (stops_first && change.alters(&["spec", "template"]));
    if !id.is_any(&[DEPLOYMENT, DAEMON_SET]) || !stops || !change.verified || spec["replicas"] == 0 {
        return None;
    }
    let (name, template) = (id.name.clone(), spec["template"].clone());
    let doubt = NextPod { workload: live, name, template, is_needed: true, predecessor: None, turn: 0 }.check(cx);
    doubt.filter(|_| !cx.desired.policy.waives(Waiver::PodAdmitted))
}

fn create(manifest: &Object, subject: &Subject, cx: &mut Context<'_>) -> Option<Move> {
    let id = manifest.id();
    let (step, body) = match subject.half_replaced() {
        Some(previous) => {
            let change = Change::replacement(manifest.json(), previous, cx);
            (step(Action::Recreate, id, "finish replacing it", &change), rebuilt(manifest.json(), previous))
        }
        None if jobs::has_run(manifest, cx) => return None,
        None => (step(Action::Create, id, "new", &Change::creation(id, manifest.json(), cx)), manifest.json().clone()),
    };
    Some(Move { step: Some(step), now: subject.create(id, body) })
}

/// The first write of a recreate.
fn delete_old(body: &Value, live: &Object, cx: &mut Context<'_>) -> Work {
    let id = live.id();
    if id.is(SECRET) && !foreign_values(live, body)["data"].is_null() {
        cx.refuse(Refuse::ForeignSecretData.at(id, "data"));
    }
    // The record keeps none of their data, so a crash halfway would lose it.
    let keeps_values = |own: &ObjectPolicy| !own.preserve.is_empty() || own.fill.iter().any(|fill| fill.once);
    if id.is_any(&[CONFIG_MAP, SECRET]) && cx.desired.policy.object(id).is_some_and(keeps_values) {
        cx.refuse(Refuse::PreservedData.at(id, "data"));
    }
    cascade::refuse_any_loss(live, cx);
    if id.is(SERVICE) && live.spec()["type"] == "LoadBalancer" {
        cx.warn(Warn::NewAddress.about(id));
    }
    let work = Work::new("deleted, to be made anew", [Request::delete(live, prune::propagation(id))]).disruptive();
    Work { recreating: Some(remembered(live, body)), ..work }
}

pub(crate) fn step(action: Action, id: &ObjectRef, reason: impl Into<String>, change: &Change) -> Step {
    let (unverified, overwrites) = (!change.verified, change.overwrites.clone());
    Step { unverified, overwrites, diff: change.diff(), ..Step::new(action, id.clone(), reason) }
}
