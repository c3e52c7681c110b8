//! Runs helm's and Argo CD's hooks.
//!
//! Hooks run once for each release. A release starts when changed manifests change something.

use super::jobs::{self, Outcome};
use super::{prune, write};
use crate::input::digest::Digest;
use crate::k8s::json::Json;
use crate::k8s::kinds::tier;
use crate::k8s::object::{JOB, Object, POD};
use crate::plan::step::{Action, Step};
use crate::plan::waits::Wait;
use crate::policy::slot::{Part, Slot};
use crate::policy::timing::{Event, RUN_ANNOTATION, SyncHook};
use crate::rules::change::Change;
use crate::rules::existing::Existing;
use crate::rules::ruling::{Effects, Ruling};
use crate::rules::view::View;
use crate::rules::work::{Now, Task};
use crate::state::record::Release;

/// The release that is under way, the one that has to start, or else the last.
pub(crate) fn release(hooks: &[(&Object, SyncHook)], view: &View<'_>) -> Release {
    let (app, manifests_digest) = (&view.desired.app, &view.desired.digest);
    let Effects { has_changes, is_installed, .. } = view.earlier;
    let hooks_digest = Digest::of(hooks.iter().map(|(manifest, _)| manifest.json()).collect());
    let last = view.record.and_then(|record| record.release.as_ref());
    let is_first = view.record.is_none() && !is_installed;
    let is_due = match last {
        Some(last) if manifests_digest.was_stored_as(&last.manifests_digest, app) => false,
        Some(last) => !last.finished || has_changes || !hooks_digest.was_stored_as(&last.hooks_digest, app),
        // To adopt what helm installed runs no hook, unless something changes.
        None => is_first || has_changes || view.record.is_some(),
    };
    match last {
        Some(last) if !is_due => last.clone(),
        Some(_) | None => Release {
            number: last.map_or(1, |last| last.number.wrapping_add(1)),
            install: is_first || last.is_some_and(|last| last.install && !last.finished),
            finished: !is_due,
            manifests_digest: manifests_digest.stored(app),
            hooks_digest: hooks_digest.stored(app),
            ..Release::default()
        },
    }
}

/// One hook's runs in one release. It has two if it is both a pre- and a post-hook.
pub(crate) fn rule(
    manifest: &Object,
    hook: &SyncHook,
    release: &Release,
    mut existing: Existing,
    view: &View<'_>,
) -> Ruling<Vec<(Slot, Task)>> {
    let id = manifest.id();
    let runs_to_an_end = id.is_any(&[JOB, POD]);
    let mut ruling = Ruling::new(Vec::new());
    // Whether an earlier run that is still to come will leave the object behind.
    let mut is_left = false;
    for event in hook.events.iter().filter(|event| event.install.is_none_or(|install| install == release.install)) {
        let slot = Slot::new(event.phase, hook.wave, if runs_to_an_end { Part::Hook } else { Part::Write(tier(id)) });
        let ran = format!("ran {} {}", event.name, id.key());
        if !release.hooks_done.contains(&ran) {
            let run = if runs_to_an_end {
                run_job(manifest, event, release, &existing, view)
            } else {
                write::rule(manifest, &existing, view)
            };
            let slot = existing.slot(slot, &run);
            let mut task = ruling.include(run).unwrap_or(Task::without_step(Now::Mark(ran)));
            if is_left && !runs_to_an_end {
                task.step = None;
            }
            if let Some(step) = &mut task.step {
                step.reason = format!("{} hook", event.name);
                if is_left {
                    step.action = Action::Recreate;
                }
                is_left = true;
            }
            ruling.value.push((slot, task));
        }
        let cleaned = format!("cleaned {} {}", event.name, id.key());
        if hook.delete_on_success && !release.hooks_done.contains(&cleaned) {
            let live = view.observed.get(id);
            ruling.findings.extend(live.and_then(|live| prune::refusal_to_delete(live, view)));
            let is_there = is_left || existing.live.is_some();
            let step = is_there.then(|| Step::new(Action::Delete, id.clone(), format!("{} hook has run", event.name)));
            let task = Task { step, now: live.map_or(Now::Mark(cleaned), prune::deletion) };
            ruling.value.push((Slot { wave: i64::MAX, part: Part::Cleanup, ..slot }, task));
            is_left = false;
            existing.live = None;
        }
    }
    ruling
}

/// No task once this run's Job has succeeded.
fn run_job(manifest: &Object, event: &Event, release: &Release, existing: &Existing, view: &View<'_>) -> Ruling {
    let id = manifest.id();
    let run = format!("{}-{}-{}", release.number, release.manifests_digest.get(..8).unwrap_or_default(), event.name);
    let mut body = manifest.json().clone();
    body.put(&["metadata", "annotations", RUN_ANNOTATION], &*run);
    let Some(live) = &existing.live else {
        let change = Change::creation(id, &body, view);
        let task = Task::new(change.step(Action::Create, id, "", view), existing.create(id, body));
        return Ruling::new(Some(task)).with_findings(change.refusals);
    };
    let reported = format!("failed {}", live.uid());
    if live.annotation(RUN_ANNOTATION) != Some(&run) || release.hooks_done.contains(&reported) {
        return jobs::replace(live, &body, "", view);
    }
    let now = match jobs::outcome(live) {
        Outcome::Succeeded => None,
        Outcome::Running(detail) => Some(Wait::JobRunning(detail).on(id).into()),
        Outcome::Failed(reason) => Some(Now::Fail(Wait::HookFailed(reason).on(id).into(), Some(reported))),
    };
    Ruling::new(now.map(Task::without_step))
}
