//! A Job that runs once in the life of a cluster.
//!
//! It is owed from the moment that its sets are made from nothing until it succeeds. So neither the loss of a pod or of
//! the Job, nor the adoption of a cluster that is running, can run it again.

use super::hooks::RUN_ANNOTATION;
use super::jobs::{self, Outcome};
use super::{cascade, prune, readiness, step};
use crate::k8s::json::{Json, digest};
use crate::k8s::object::{CLAIM, JOB, Object, ObjectRef, POD, SET};
use crate::k8s::statefulset::roster;
use crate::plan::step::Action;
use crate::plan::waits::Wait;
use crate::plan::warnings::Warn;
use crate::policy::objects::ObjectPolicy;
use crate::rules::change::Change;
use crate::rules::context::Context;
use crate::rules::subject::Subject;
use crate::rules::work::{Move, Now};
use crate::state::record::Bootstrap;

/// Whether a Job has yet to make a cluster of this set.
pub(crate) fn is_owed_to(set: &ObjectRef, cx: &Context<'_>) -> bool {
    let jobs = cx.desired.policy.objects.iter().filter(|job| job.bootstrap.contains(&set.name));
    let mut notes =
        jobs.filter_map(|job| cx.record.notes.get(&ObjectRef::of(JOB, &set.namespace, job.name.parts().1).key()));
    notes.any(|notes| matches!(notes.bootstrap, Some(Bootstrap::Owed { .. })))
}

pub(crate) fn run(manifest: &Object, policy: &ObjectPolicy, subject: &Subject, cx: &mut Context<'_>) -> Option<Move> {
    let (id, desired) = (manifest.id(), cx.desired);
    let sets = policy.bootstrap.iter().filter_map(|name| desired.objects.get(&ObjectRef::of(SET, &id.namespace, name)));
    let sets = Vec::from_iter(sets);
    if sets.iter().all(|set| has_left_no_trace(set, cx)) {
        let leftover = subject.live.as_ref().map(|live| live.uid().to_owned());
        cx.record.notes_on(id).bootstrap = Some(Bootstrap::Owed { leftover });
    }
    let leftover = match cx.record.notes_on(id).bootstrap.replace(Bootstrap::Done) {
        Some(Bootstrap::Owed { leftover }) => leftover,
        Some(Bootstrap::Done) => return None,
        None => {
            cx.warn(Warn::BootstrapSkipped.about(id));
            return None;
        }
    };
    let is_this_run = |live: &&Object| Some(live.uid()) != leftover.as_deref();
    let running = subject.live.as_ref().filter(is_this_run);
    if running.is_some_and(|live| matches!(jobs::outcome(live), Outcome::Succeeded)) {
        return None;
    }
    cx.record.notes_on(id).bootstrap = Some(Bootstrap::Owed { leftover: leftover.clone() });

    let members =
        Vec::from_iter(sets.iter().flat_map(|set| roster(set, cx.observed.get(set.id()), &cx.observed.objects)));
    members.first()?;
    let mut body = manifest.json().clone();
    let version = digest(&body["spec"]["template"]);
    body.put(&["metadata", "annotations", RUN_ANNOTATION], &*version);
    let reason = "bootstrap; it runs once, when every member is ready";
    match (&subject.live, running) {
        // One that is still at work is left to it, whatever has changed.
        (_, Some(live)) if live.annotation(RUN_ANNOTATION) == Some(&version) || live.condition("Failed").is_none() => {
            readiness::of(live, cx)
        }
        (Some(live), _) => {
            cascade::refuse_any_loss(live, cx);
            let step = step(Action::Recreate, id, reason, &Change::replacement(&body, live, cx));
            Some(Move { step: Some(step), now: prune::deletion(live) })
        }
        (None, _) => {
            let step = step(Action::Create, id, reason, &Change::creation(id, &body, cx));
            let unplaced = members.iter().find(|member| member.ip.is_none());
            let unplaced = unplaced.map(|member| Wait::NoAddress.on(&ObjectRef::of(POD, &id.namespace, &*member.name)));
            Some(Move { step: Some(step), now: unplaced.map_or_else(|| subject.create(id, body), Now::wait) })
        }
    }
}

fn has_left_no_trace(set: &Object, cx: &Context<'_>) -> bool {
    let id = set.id();
    let has_claims = |template: &serde_json::Value| {
        let stem = format!("{}-{}", template["metadata"]["name"].text(), id.name);
        cx.observed.objects.numbered(CLAIM, &id.namespace, &stem).iter().any(|(_, claim)| !claim.is_terminating())
    };
    cx.observed.get(id).is_none()
        && cx.previous.as_ref().is_none_or(|previous| previous.id() != id)
        && cx.observed.objects.numbered(POD, &id.namespace, &id.name).iter().all(|(_, pod)| pod.is_terminating())
        && !set.spec()["volumeClaimTemplates"].items().iter().any(has_claims)
}
