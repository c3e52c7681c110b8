//! When an object that matches its manifest counts as done.

use super::jobs::{self, Outcome};
use crate::k8s::json::Json;
use crate::k8s::object::{CLAIM, CRD, DAEMON_SET, DEPLOYMENT, JOB, Object};
use crate::k8s::volume::Volume;
use crate::plan::notice::Notice;
use crate::plan::waits::Wait;
use crate::plan::warnings::Warn;
use crate::rules::context::Context;
use crate::rules::volumes::Growth;
use crate::rules::work::{Move, Now};

/// What is still to be waited for.
pub(crate) fn of(live: &Object, cx: &mut Context<'_>) -> Option<Move> {
    let id = live.id();
    let now = if id.is(JOB) {
        match jobs::outcome(live) {
            Outcome::Succeeded => return None,
            // Whoever suspended it decides when it runs.
            Outcome::Running(_) if live.spec()["suspend"] == true => return None,
            Outcome::Running(notice) => Now::wait(notice),
            Outcome::Failed(notice) => {
                let message = format!("{}; change its manifest or delete it to run it again", notice.message);
                Now::Fail(Notice { message, ..notice }, None)
            }
        }
    } else if id.is(CLAIM) {
        Now::wait(growth(live, cx)?)
    } else if id.is(CRD) && live.condition("Established").is_none() {
        Now::wait(Wait::NotServed.on(id))
    } else if id.is_any(&[DEPLOYMENT, DAEMON_SET]) && live.spec()["paused"] != true {
        Now::wait(rollout(live)?.on(id))
    } else {
        return None;
    };
    Some(Move { step: None, now })
}

fn growth(claim: &Object, cx: &mut Context<'_>) -> Option<Notice> {
    let size = Volume::parse(claim.json()).size?;
    match Growth::toward(&size, claim)? {
        Growth::OnNode { .. } => cx.warn(Warn::ClaimNeedsRestart.about(claim.id())),
        growth => return Some(growth.wait(&size, claim)),
    }
    None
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
