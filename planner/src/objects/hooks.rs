//! Helm hooks and Argo CD's hooks and sync waves, turned into order.
//!
//! Hooks run once for each release. A release starts when changed manifests change something.

use super::jobs::{self, Outcome};
use super::{Pending, cascade, prune, step, write};
use crate::compare::Change;
use crate::context::Context;
use crate::digest::Digest;
use crate::json::Json;
use crate::kinds::{Tier, tier};
use crate::manifest::Flaw;
use crate::object::{JOB, Object, POD, SET};
use crate::plan::{Action, Step};
use crate::record::Release;
use crate::schedule::{Part, Phase, Schedule, Stage};
use crate::subject::Subject;
use crate::work::{Move, Now};

pub(crate) const ARGO_HOOK: &str = "argocd.argoproj.io/hook";
const HELM_HOOK: &str = "helm.sh/hook";
/// Tells the Job of this run of a hook from one that an earlier run left.
pub(crate) const RUN_ANNOTATION: &str = "stsplan.dev/run";

pub(crate) enum Timing {
    Ordinary(Stage),
    Hook(Hook),
    Skipped(String),
}

pub(crate) struct Hook {
    events: Vec<Event>,
    wave: i64,
    delete_on_success: bool,
}

#[derive(Clone, Copy)]
struct Event {
    name: &'static str,
    phase: Phase,
    /// `None` for both installs and upgrades.
    install: Option<bool>,
}

const EVENTS: [Event; 7] = [
    Event { name: "pre-install", phase: Phase::PreHooks, install: Some(true) },
    Event { name: "pre-upgrade", phase: Phase::PreHooks, install: Some(false) },
    Event { name: "PreSync", phase: Phase::PreHooks, install: None },
    Event { name: "Sync", phase: Phase::Main, install: None },
    Event { name: "post-install", phase: Phase::PostHooks, install: Some(true) },
    Event { name: "post-upgrade", phase: Phase::PostHooks, install: Some(false) },
    Event { name: "PostSync", phase: Phase::SettledHooks, install: None },
];

fn names(object: &Object) -> Option<&str> {
    object.annotation(ARGO_HOOK).or(object.annotation(HELM_HOOK)).filter(|names| *names != "crd-install")
}

pub(crate) fn is_hook(object: &Object) -> bool {
    matches!(Timing::of(object), Ok(Timing::Hook(_)))
}

impl Timing {
    pub fn of(object: &Object) -> Result<Self, Flaw> {
        let keys = ["argocd.argoproj.io/sync-wave", "helm.sh/hook-weight"];
        let keys = &keys[..if names(object).is_some() { 2 } else { 1 }];
        let wave = match keys.iter().find_map(|key| Some((key, object.annotation(key)?.trim()))) {
            None | Some((_, "")) => 0,
            Some((key, text)) => {
                let flaw = |_| Flaw::new(&["metadata", "annotations", key], format!("{text:?} is not a whole number"));
                text.parse::<i32>().map_err(flaw)?.into()
            }
        };
        let ordinary = |phase| match tier(object.id()) {
            Tier::Foundation => Stage::new(Phase::Foundation, 0, Part::Write(Tier::Foundation)),
            tier => Stage::new(phase, wave, Part::Write(tier)),
        };
        let Some(names) = names(object) else { return Ok(Self::Ordinary(ordinary(Phase::Main))) };
        let is_named = |event: &Event| names.split(',').any(|name| name.trim().eq_ignore_ascii_case(event.name));
        let events = Vec::from_iter(EVENTS.into_iter().filter(is_named));
        let policies = ["argocd.argoproj.io/hook-delete-policy", "helm.sh/hook-delete-policy"];
        let policy = policies.iter().find_map(|key| object.annotation(key)).unwrap_or_default();
        let delete_on_success = policy.contains("hook-succeeded") || policy.contains("HookSucceeded");
        Ok(match events.first() {
            None => Self::Skipped(names.into()),
            // What holds data is never thrown away like a hook. It only takes the hook's place in the order.
            Some(first) if object.id().holds_data() || object.id().is(SET) => Self::Ordinary(ordinary(first.phase)),
            Some(_) => Self::Hook(Hook { events, wave, delete_on_success }),
        })
    }

    /// The object's sync wave, if it belongs to the main phase.
    pub fn main_wave(object: &Object) -> Option<i64> {
        match Self::of(object).ok()? {
            Self::Ordinary(stage) => (stage.phase == Phase::Main).then_some(stage.wave),
            Self::Hook(hook) => hook.events.iter().any(|event| event.phase == Phase::Main).then_some(hook.wave),
            Self::Skipped(_) => None,
        }
    }
}

pub(crate) fn schedule(hooks: &[(&Object, Hook)], pending: &Pending, schedule: &mut Schedule, cx: &mut Context<'_>) {
    cx.record.release = (!hooks.is_empty()).then(|| release(hooks, pending, cx));
    let Some(release) = cx.record.release.clone().filter(|release| !release.finished) else { return };
    for (manifest, hook) in hooks {
        let mut subject = Subject::find(manifest.id(), cx);
        schedule.add(Stage::RESUME, subject.hand_back.take());
        if subject.is_ours_to_take(manifest, cx) {
            Runs { manifest, hook, release: &release, subject }.schedule(schedule, cx);
        }
    }
    let end = Stage::new(Phase::SettledHooks, i64::MAX, Part::Finish);
    schedule.add(end, Move { step: None, now: Now::FinishRelease });
}

fn release(hooks: &[(&Object, Hook)], pending: &Pending, cx: &Context<'_>) -> Release {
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
    hook: &'a Hook,
    release: &'a Release,
    subject: Subject,
}

impl Runs<'_> {
    fn schedule(mut self, schedule: &mut Schedule, cx: &mut Context<'_>) {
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
                schedule.add(self.subject.stage(stage, cx), run);
            }
            if self.hook.delete_on_success && !self.release.hooks_done.contains(&cleaned) {
                let live = cx.observed.get(id);
                live.into_iter().for_each(|live| cascade::refuse_any_loss(live, cx));
                let step = Step::new(Action::Delete, id.clone(), format!("{} hook has run", event.name));
                let step = Some(step).filter(|_| is_left || self.subject.live.is_some());
                let stage = Stage { wave: i64::MAX, part: Part::Cleanup, ..stage };
                schedule.add(stage, Move { step, now: live.map_or(Now::Mark(cleaned), prune::deletion) });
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
