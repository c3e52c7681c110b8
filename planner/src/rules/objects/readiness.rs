//! When an object that matches its manifest counts as done.

use super::claims;
use super::jobs::{self, Outcome};
use crate::k8s::json::Json;
use crate::k8s::object::{CLAIM, CRD, DAEMON_SET, DEPLOYMENT, JOB, Object};
use crate::plan::waits::Wait;
use crate::rules::ruling::Ruling;
use crate::rules::view::View;
use crate::rules::work::{Now, Task};

/// What is still to be waited for.
pub(crate) fn rule(manifest: &Object, live: &Object, view: &View<'_>) -> Ruling {
    let id = live.id();
    let now = if id.is(JOB) {
        job(live)
    } else if id.is(CLAIM) {
        return claims::readiness(manifest, live, view);
    } else if id.is(CRD) && live.condition("Established").is_none() {
        Some(Wait::NotServed.on(id).into())
    } else if id.is_any(&[DEPLOYMENT, DAEMON_SET]) && live.spec()["paused"] != true {
        rollout(live).map(|wait| wait.on(id).into())
    } else {
        None
    };
    Ruling::new(now.map(Task::without_step))
}

fn job(live: &Object) -> Option<Now> {
    match jobs::outcome(live) {
        Outcome::Succeeded => None,
        // Whoever suspended it decides when it runs.
        Outcome::Running(_) if live.spec()["suspend"] == true => None,
        Outcome::Running(detail) => Some(Wait::JobRunning(detail).on(live.id()).into()),
        Outcome::Failed(reason) => Some(Now::Fail(Wait::JobFailed(reason).on(live.id()).into(), None)),
    }
}

fn rollout(live: &Object) -> Option<Wait> {
    let count = |field: &str| live.status()[field].int();
    let (wanted, mut updated, available, total) = if live.id().is(DEPLOYMENT) {
        let wanted = live.spec()["replicas"].as_i64().unwrap_or(1);
        (wanted, count("updatedReplicas"), count("availableReplicas"), count("replicas"))
    } else {
        (count("desiredNumberScheduled"), count("updatedNumberScheduled"), count("numberAvailable"), 0)
    };
    if live.spec()["updateStrategy"]["type"] == "OnDelete" {
        updated = wanted;
    }
    if !live.is_synced() {
        return Some(Wait::ControllerBehind);
    }
    let conditions = live.status()["conditions"].items().iter();
    let trouble = conditions.filter(|c| c["reason"] == "ProgressDeadlineExceeded" || c["type"] == "ReplicaFailure");
    let trouble: String = trouble.map(|condition| format!("; {}", condition["message"].text())).collect();
    let progress = format!("{updated} of {wanted} pods updated, {available} available{trouble}");
    (updated < wanted || available < wanted || total > updated).then_some(Wait::RollingOut(progress))
}
