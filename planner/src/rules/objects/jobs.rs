//! Objects that run to an end.

use serde_json::Value;

use super::prune;
use crate::k8s::json::{Json, digest};
use crate::k8s::object::{JOB, Object};
use crate::k8s::pod::container_statuses;
use crate::plan::step::Action;
use crate::rules::change::Change;
use crate::rules::ruling::Ruling;
use crate::rules::view::View;
use crate::rules::work::Task;

pub(super) enum Outcome {
    /// With how it has gone so far.
    Running(String),
    Succeeded,
    /// With the cause.
    Failed(String),
}

/// Of a Job or a Pod.
pub(super) fn outcome(live: &Object) -> Outcome {
    let status = live.status();
    if live.condition("Complete").is_some() || status["phase"] == "Succeeded" {
        return Outcome::Succeeded;
    }
    if let Some(failure) = live.condition("Failed").or((status["phase"] == "Failed").then_some(status)) {
        // A pod leaves it to its containers to say why.
        let ends = container_statuses(live).map(|container| &container["state"]["terminated"]);
        // The last, as a sidecar is killed once the others have ended.
        let failure = ends.filter(|end| end["exitCode"].int() != 0).last().unwrap_or(failure);
        let code = failure["exitCode"].as_i64().map(|code| format!("exit code {code}")).unwrap_or_default();
        let mut words = vec![failure["reason"].text(), &code, failure["message"].text()];
        words.retain(|text| !text.is_empty());
        return Outcome::Failed(words.join(": "));
    }
    let failed = status["failed"].int();
    Outcome::Running(if failed > 0 { format!("{failed} failed so far") } else { String::new() })
}

/// Deletes the Job of an earlier run, so that the next pass makes this run's.
pub(super) fn replace(live: &Object, body: &Value, reason: &str, view: &View<'_>) -> Ruling {
    let change = Change::replacement(body, live, view);
    let task = Task::new(change.step(Action::Recreate, live.id(), reason, view), prune::deletion(live));
    Ruling::new(Some(task)).with_findings(prune::refusal_to_delete(live, view)).with_findings(change.refusals)
}

/// What the record keeps of a Job that matches its manifest, once it has succeeded.
pub(super) fn completion(manifest: &Object, live: &Object) -> Option<String> {
    matches!(outcome(live), Outcome::Succeeded).then(|| fingerprint(manifest))
}

/// Whether an absent Job has run as this manifest describes it.
pub(super) fn has_run(manifest: &Object, view: &View<'_>) -> bool {
    manifest.id().is(JOB) && view.notes(manifest.id()).completed == Some(fingerprint(manifest))
}

/// Only the template counts, as only a change there runs a Job again that is still present.
fn fingerprint(manifest: &Object) -> String {
    digest(&manifest.spec()["template"])
}
