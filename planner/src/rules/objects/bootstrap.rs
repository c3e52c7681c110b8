//! A Job that runs once in the life of a cluster.
//!
//! It is due from the moment that its sets are made from nothing until it succeeds. So neither the loss of a pod or of
//! the Job, nor the adoption of a cluster that is running, can run it again.

use serde_json::Value;

use super::jobs::{self, Outcome};
use super::readiness;
use crate::k8s::address::Address;
use crate::k8s::json::{Json, digest};
use crate::k8s::object::{CLAIM, JOB, Object, ObjectRef, POD, SET};
use crate::k8s::statefulset::roster;
use crate::plan::step::Action;
use crate::plan::waits::Wait;
use crate::plan::warnings::Warn;
use crate::policy::Policy;
use crate::policy::objects::ObjectPolicy;
use crate::policy::timing::RUN_ANNOTATION;
use crate::rules::change::Change;
use crate::rules::existing::Existing;
use crate::rules::ruling::Ruling;
use crate::rules::view::View;
use crate::rules::work::Task;
use crate::state::record::{Bootstrap, Notes, Record};

const REASON: &str = "bootstrap; it runs once, when every member is ready";

/// Whether a Job has yet to make a cluster of this set.
pub(crate) fn is_due_for(set: &ObjectRef, policy: &Policy, record: &Record) -> bool {
    let is_due = |job: &ObjectPolicy| {
        let notes = record.notes.get(&ObjectRef::of(JOB, &set.namespace, job.name.parts().1).key());
        notes.is_some_and(|notes| matches!(notes.bootstrap, Some(Bootstrap::Due { .. })))
    };
    policy.objects.iter().any(|job| job.bootstrap.contains(&set.name) && is_due(job))
}

pub(crate) fn rule(manifest: &Object, policy: &ObjectPolicy, existing: &Existing, view: &View<'_>) -> Ruling {
    let id = manifest.id();
    let manifest_of = |name: &String| view.desired.objects.get(&ObjectRef::of(SET, &id.namespace, name));
    let sets: Vec<&Object> = policy.bootstrap.iter().filter_map(manifest_of).collect();
    let notes = view.notes(id);
    let noting = |bootstrap: Bootstrap, ruling: Ruling| Ruling {
        notes: Some(Notes { bootstrap: Some(bootstrap), ..notes.clone() }),
        ..ruling
    };
    let leftover = if sets.iter().all(|set| has_left_no_trace(set, view)) {
        existing.live.as_ref().map(|live| live.uid().to_owned())
    } else {
        match &notes.bootstrap {
            Some(Bootstrap::Due { leftover }) => leftover.clone(),
            Some(Bootstrap::Done) => return Ruling::new(None),
            None => {
                return noting(Bootstrap::Done, Ruling::new(None).with_findings([Warn::BootstrapSkipped.about(id)]));
            }
        }
    };
    let this_run = existing.live.as_ref().filter(|live| Some(live.uid()) != leftover.as_deref());
    if this_run.is_some_and(|live| matches!(jobs::outcome(live), Outcome::Succeeded)) {
        return noting(Bootstrap::Done, Ruling::new(None));
    }
    let members = sets.iter().flat_map(|set| roster(set, view.observed.get(set.id()), &view.observed.objects));
    let ruling = run(manifest, &members.collect::<Vec<_>>(), this_run, existing, view);
    noting(Bootstrap::Due { leftover }, ruling)
}

fn run(
    manifest: &Object,
    members: &[Address],
    this_run: Option<&Object>,
    existing: &Existing,
    view: &View<'_>,
) -> Ruling {
    if members.is_empty() {
        return Ruling::new(None);
    }
    let id = manifest.id();
    let mut body = manifest.json().clone();
    let version = digest(&body["spec"]["template"]);
    body.put(&["metadata", "annotations", RUN_ANNOTATION], &*version);
    // One that is still at work is left to it, whatever has changed.
    if let Some(live) = this_run
        && (live.annotation(RUN_ANNOTATION) == Some(&version) || live.condition("Failed").is_none())
    {
        return readiness::rule(manifest, live, view);
    }
    if let Some(live) = &existing.live {
        return jobs::replace(live, &body, REASON, view);
    }
    let change = Change::creation(id, &body, view);
    let now = match members.iter().find(|member| member.ip.is_none()) {
        Some(member) => Wait::NoAddress.on(&ObjectRef::of(POD, &id.namespace, &*member.name)).into(),
        None => existing.create(id, body),
    };
    Ruling::new(Some(Task::new(change.step(Action::Create, id, REASON, view), now))).with_findings(change.refusals)
}

fn has_left_no_trace(set: &Object, view: &View<'_>) -> bool {
    let (id, objects) = (set.id(), &view.observed.objects);
    let has_claims = |template: &Value| {
        let stem = format!("{}-{}", template["metadata"]["name"].text(), id.name);
        objects.numbered(CLAIM, &id.namespace, &stem).iter().any(|(_, claim)| !claim.is_terminating())
    };
    objects.get(id).is_none()
        && view.previous.as_ref().is_none_or(|previous| previous.id() != id)
        && objects.numbered(POD, &id.namespace, &id.name).iter().all(|(_, pod)| pod.is_terminating())
        && !set.spec()["volumeClaimTemplates"].items().iter().any(has_claims)
}
