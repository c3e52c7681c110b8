//! Helm hooks and Argo CD's hooks and sync waves, turned into order.
//!
//! Hooks run once for each release. A release starts when changed manifests change something.

use super::jobs::{self, Outcome};
use super::{Pending, cascade, prune, step, write};
use crate::input::digest::Digest;
use crate::k8s::json::Json;
use crate::k8s::kinds::tier;
use crate::k8s::object::{JOB, Object, POD};
use crate::plan::step::{Action, Step};
use crate::policy::slot::{Part, Phase, Stage};
use crate::policy::timing::{Event, SyncHook};
use crate::rules::change::Change;
use crate::rules::context::Context;
use crate::rules::subject::Subject;
use crate::rules::work::{Move, Now};
use crate::state::record::Release;

/// Tells the Job of this run of a hook from one that an earlier run left.
pub(crate) const RUN_ANNOTATION: &str = "stsplan.dev/run";

pub(crate) fn schedule(
    hooks: &[(&Object, SyncHook)],
    pending: &Pending,
    schedule: &mut Vec<(Stage, Move)>,
    cx: &mut Context<'_>,
) {
    cx.record.release = (!hooks.is_empty()).then(|| release(hooks, pending, cx));
    let Some(release) = cx.record.release.clone().filter(|release| !release.finished) else { return };
    for (manifest, hook) in hooks {
        let mut subject = Subject::find(manifest.id(), cx);
        schedule.extend(subject.hand_back.take().map(|next| (Stage::RESUME, next)));
        if subject.is_ours_to_take(manifest, cx) {
            Runs { manifest, hook, release: &release, subject }.schedule(schedule, cx);
        }
    }
    let end = Stage::new(Phase::SettledHooks, i64::MAX, Part::Finish);
    schedule.push((end, Move { step: None, now: Now::FinishRelease }));
}

fn release(hooks: &[(&Object, SyncHook)], pending: &Pending, cx: &Context<'_>) -> Release {
    let (app, hooks_digest) =
        (&cx.desired.app, Digest::of(hooks.iter().map(|(manifest, _)| manifest.json()).collect()));
    let last = cx.stored.as_ref().and_then(|record| record.release.clone());
    let is_first = cx.stored.is_none() && !pending.is_installed;
    let is_due = match &last {
        Some(last) if cx.desired.digest.was_stored_as(&last.manifests_digest, app) => false,
        Some(last) => !last.finished || pending.has_changes || !hooks_digest.was_stored_as(&last.hooks_digest, app),
        // To adopt what helm installed runs no hook, unless something changes.
        None => is_first || pending.has_changes || cx.stored.is_some(),
    };
    let install = is_first || last.as_ref().is_some_and(|last| last.install && !last.finished);
    let number = last.as_ref().map_or(1, |last| last.number.wrapping_add(1));
    last.filter(|_| !is_due).unwrap_or_else(|| {
        let [manifests_digest, hooks_digest] = [&cx.desired.digest, &hooks_digest].map(|it| it.stored(app));
        Release { number, install, finished: !is_due, manifests_digest, hooks_digest, ..Release::default() }
    })
}

/// One hook's runs in one release. It has two if it is both a pre- and a post-hook.
struct Runs<'a> {
    manifest: &'a Object,
    hook: &'a SyncHook,
    release: &'a Release,
    subject: Subject,
}

impl Runs<'_> {
    fn schedule(mut self, schedule: &mut Vec<(Stage, Move)>, cx: &mut Context<'_>) {
        let id = self.manifest.id();
        let runs_to_an_end = id.is_any(&[JOB, POD]);
        let is_due = |event: &&Event| event.install.is_none_or(|install| install == self.release.install);
        // Whether an earlier run that is still to come will leave the object behind.
        let mut is_left = false;
        for event in self.hook.events.iter().filter(is_due) {
            let part = if runs_to_an_end { Part::Hook } else { Part::Write(tier(id)) };
            let stage = Stage::new(event.phase, self.hook.wave, part);
            let [ran, cleaned] = ["ran", "cleaned"].map(|what| format!("{what} {} {}", event.name, id.key()));
            if !self.release.hooks_done.contains(&ran) {
                let run = match runs_to_an_end {
                    true => self.run_job(event, cx),
                    false => write(self.manifest, &self.subject, &mut Pending::default(), cx),
                };
                let mut run = run.unwrap_or(Move { step: None, now: Now::Mark(ran) });
                run.step = run.step.filter(|_| runs_to_an_end || !is_left).map(|step| Step {
                    action: if is_left { Action::Recreate } else { step.action },
                    reason: format!("{} hook", event.name),
                    ..step
                });
                is_left |= run.step.is_some();
                schedule.push((self.subject.stage(stage, cx), run));
            }
            if self.hook.delete_on_success && !self.release.hooks_done.contains(&cleaned) {
                let live = cx.observed.get(id);
                live.into_iter().for_each(|live| cascade::refuse_any_loss(live, cx));
                let step = Step::new(Action::Delete, id.clone(), format!("{} hook has run", event.name));
                let step = Some(step).filter(|_| is_left || self.subject.live.is_some());
                let stage = Stage { wave: i64::MAX, part: Part::Cleanup, ..stage };
                schedule.push((stage, Move { step, now: live.map_or(Now::Mark(cleaned), prune::deletion) }));
                (is_left, self.subject.live) = (false, None);
            }
        }
    }

    /// `None` once this run's Job has succeeded.
    fn run_job(&self, event: &Event, cx: &mut Context<'_>) -> Option<Move> {
        let id = self.manifest.id();
        let manifests = self.release.manifests_digest.get(..8).unwrap_or_default();
        let run = format!("{}-{}-{}", self.release.number, manifests, event.name);
        let mut body = self.manifest.json().clone();
        body.put(&["metadata", "annotations", RUN_ANNOTATION], &*run);
        let Some(live) = &self.subject.live else {
            let step = step(Action::Create, id, "", &Change::creation(id, &body, cx));
            return Some(Move { step: Some(step), now: self.subject.create(id, body) });
        };
        let reported = format!("failed {}", live.uid());
        if live.annotation(RUN_ANNOTATION) == Some(&run) && !self.release.hooks_done.contains(&reported) {
            let now = match jobs::outcome(live) {
                Outcome::Succeeded => return None,
                Outcome::Running(notice) => Now::wait(notice),
                Outcome::Failed(notice) => Now::Fail(notice, Some(reported)),
            };
            return Some(Move { step: None, now });
        }
        cascade::refuse_any_loss(live, cx);
        let step = step(Action::Recreate, id, "", &Change::replacement(&body, live, cx));
        Some(Move { step: Some(step), now: prune::deletion(live) })
    }
}
