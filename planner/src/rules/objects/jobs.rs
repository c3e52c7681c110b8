//! Objects that run to an end.

use crate::k8s::json::{Json, digest};
use crate::k8s::object::{JOB, Object};
use crate::plan::notice::Notice;
use crate::plan::waits::Wait;
use crate::rules::context::Context;

pub(crate) enum Outcome {
    Running(Notice),
    Succeeded,
    Failed(Notice),
}

/// Of a Job or a Pod.
pub(crate) fn outcome(live: &Object) -> Outcome {
    let status = live.status();
    if live.condition("Complete").is_some() || status["phase"] == "Succeeded" {
        return Outcome::Succeeded;
    }
    if let Some(failure) = live.condition("Failed").or((status["phase"] == "Failed").then_some(status)) {
        // A pod leaves it to its containers to say why.
        let ends = status["containerStatuses"].items().iter().map(|container| &container["state"]["terminated"]);
        let failure = ends.into_iter().find(|end| end["exitCode"].int() != 0).unwrap_or(failure);
        let code = failure["exitCode"].as_i64().map(|code| format!("exit code {code}")).unwrap_or_default();
        let words = [failure["reason"].text(), &code, failure["message"].text()];
        let reason = Vec::from_iter(words.into_iter().filter(|text| !text.is_empty())).join(": ");
        return Outcome::Failed(Wait::JobFailed(reason).on(live.id()));
    }
    let failed = status["failed"].int();
    Outcome::Running(
        Wait::JobRunning(if failed > 0 { format!("{failed} failed so far") } else { String::new() }).on(live.id()),
    )
}

/// For a live object that matches its manifest.
pub(super) fn note_completion(manifest: &Object, live: &Object, cx: &mut Context<'_>) {
    if manifest.id().is(JOB) {
        let is_complete = matches!(outcome(live), Outcome::Succeeded);
        cx.record.notes_on(manifest.id()).completed = is_complete.then(|| fingerprint(manifest));
    }
}

/// Whether an absent Job has run as this manifest describes it.
pub(super) fn has_run(manifest: &Object, cx: &mut Context<'_>) -> bool {
    manifest.id().is(JOB) && cx.record.notes_on(manifest.id()).completed == Some(fingerprint(manifest))
}

/// Only the template counts, as only a change there runs a Job again that is still present.
fn fingerprint(manifest: &Object) -> String {
    digest(&manifest.spec()["template"])
}
