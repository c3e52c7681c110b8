//! Decides whether a live object differs from its manifest, and what kind of write closes the gap.
//!
//! A local prediction settles every object that is unchanged, so a plan at rest costs no request per object.
//! Where the prediction sees a change, the server's dry run has the last word.

use serde_json::{Value, json};

use super::view::{Verdict, View};
use crate::k8s::apply::defaults::{Place, canonical};
use crate::k8s::apply::ownership::{LAST_APPLIED, Ownership};
use crate::k8s::apply::{immutable, merge};
use crate::k8s::diff;
use crate::k8s::json::{Json, merge_patch, short_digest};
use crate::k8s::object::{Object, ObjectRef, SET, content};
use crate::k8s::request::{Request, Verb};
use crate::k8s::secrets::{HIDDEN, each_secret};
use crate::plan::notice::Finding;
use crate::plan::refusals::Refuse;
use crate::plan::step::{Action, Step};
use crate::planted::Bug;
use crate::policy::app::{APP_LABEL, HOME_ANNOTATION};
use crate::policy::timing::RUN_ANNOTATION;

/// A write that an object needs.
#[derive(Clone, Default)]
pub(crate) struct Change {
    /// Null for a new object.
    pub before: Value,
    pub after: Value,
    /// The changed fields that only a new object can have.
    pub immutable: Vec<&'static str>,
    pub is_verified: bool,
    /// Why the server has given no verdict on the object that is to replace this one, though it was asked.
    pub doubt: Option<String>,
    /// A digest of the live values that the write replaces.
    pub overwrites: Option<String>,
    pub refusals: Vec<Finding>,
}

impl Change {
    pub fn creation(id: &ObjectRef, body: &Value, view: &View<'_>) -> Self {
        let change = Self { after: body.clone(), ..Self::default() };
        // While a namesake is still being deleted, an apply would be judged as a change to that.
        if view.observed.get(id).is_some() {
            return Self { doubt: None, ..change.verified_as_new(id, body, view) };
        }
        let (is_verified, refusal) = view.verify(Request::create(id, body.clone()), None);
        Self { is_verified, refusals: refusal.into_iter().collect(), ..change }
    }

    /// `None` if applying `body` would leave the object as it is.
    pub fn between(body: &Value, live: &Object, view: &View<'_>) -> Option<Self> {
        let id = live.id();
        let ownership = Ownership::for_applying(body, live);
        let before = content(live.body());
        let predicted = ownership.predict(body, &before);
        if before == predicted {
            return None;
        }
        let mut change = Self::of(id, before, predicted);
        let trial = if ownership.is_in_place() {
            Request::apply(live, body.clone())
        } else {
            // An apply removes only what we own, so until we do, a patch stands in for it.
            Request::patch(live, merge_patch(&change.before, &change.after))
        };
        let verdict = view.dry_run(trial, Some(live));
        let is_verdict_misleading = immutable::is_silently_kept(id, &change.before, &change.after);
        match if is_verdict_misleading { Verdict::Unknown } else { verdict } {
            Verdict::Accepted(result) => {
                let result = result.map_or_else(|| change.after.clone(), |result| content(result.body()));
                if !merge::confirms(&change.before, &change.after, &result) {
                    return None;
                }
                change = Self { is_verified: true, ..Self::of(id, change.before, result) };
                // A set's pods don't follow these fields even on a server that lets them change.
                if !id.is(SET) {
                    change.immutable.clear();
                }
            }
            Verdict::Rejected(error) if matches!(error.code, 403 | 422) && !change.immutable.is_empty() => {}
            Verdict::Rejected(error) => change.refusals.push(view.rejection(id, error)),
            Verdict::Failed(_) | Verdict::Unknown => {}
        }
        if !change.immutable.is_empty() {
            change = change.verified_as_recreate(body, live, view);
        }
        Some(Self { overwrites: Some(change.digest_of_old_values(live)), ..change })
    }

    /// For an object that is deleted in order to be replaced.
    pub fn replacement(body: &Value, previous: &Object, view: &View<'_>) -> Self {
        let before = content(previous.body());
        let predicted = Ownership::for_applying(body, previous).predict(body, &before);
        Self { doubt: None, ..Self::of(previous.id(), before, predicted).verified_as_new(previous.id(), body, view) }
    }

    fn of(id: &ObjectRef, before: Value, after: Value) -> Self {
        Self { immutable: immutable::changed(id, &before, &after), before, after, ..Self::default() }
    }

    /// The server checks a new object in full before it finds the name taken, so 409 is a pass.
    fn verified_as_new(mut self, id: &ObjectRef, body: &Value, view: &View<'_>) -> Self {
        self.is_verified = false;
        match view.dry_run(Request::new(Verb::Create, id.clone(), body.clone()), None) {
            Verdict::Accepted(_) => self.is_verified = true,
            Verdict::Failed(error) => self.doubt = Some(view.quote(error)),
            // The old object has that room, and gives it up first.
            Verdict::Rejected(error) if error.lacks_room() => {}
            Verdict::Rejected(error) => self.refusals.push(view.rejection(id, error)),
            Verdict::Unknown => {}
        }
        self
    }

    fn verified_as_recreate(mut self, body: &Value, live: &Object, view: &View<'_>) -> Self {
        if live.id().holds_data() {
            self.refusals.push(Refuse::ImmutableData.at(live.id(), self.immutable[0]));
            return self;
        }
        self = self.verified_as_new(live.id(), body, view);
        if Bug::RecreatesInDoubt.is_planted() {
            self.doubt = None;
        }
        let (can_delete, refusal) = view.verify(Request::delete(live, "Background"), Some(live));
        self.is_verified &= can_delete;
        self.refusals.extend(refusal);
        if live.id().is(SET) {
            // Which pods restart depends on the template as webhooks leave it, which only an update can show.
            let mut patch = merge_patch(&self.before, &self.after);
            for field in &self.immutable {
                patch.remove(&field.split('.').collect::<Vec<_>>());
            }
            if let Verdict::Accepted(Some(result)) = view.dry_run(Request::patch(live, patch), Some(live)) {
                self.after.put(&["spec", "template"], result.spec()["template"].clone());
            }
        }
        self
    }

    pub fn step(&self, action: Action, id: &ObjectRef, reason: impl Into<String>, view: &View<'_>) -> Step {
        let mut step = Step::new(action, id.clone(), reason);
        step.unverified = !self.is_verified;
        step.overwrites.clone_from(&self.overwrites);
        if view.is_for_plan {
            step.diff = diff::unified(without_marks(&self.before), without_marks(&self.after));
        }
        step
    }

    /// A secret value counts by the version of its object, so that the digest gives nothing away.
    fn digest_of_old_values(&self, live: &Object) -> String {
        let masked = |object: &Value| {
            let (mut object, mut secrets) = (object.clone(), Vec::new());
            each_secret(&mut object, &mut |_, value| secrets.push(std::mem::replace(value, HIDDEN.into())));
            (object, secrets)
        };
        let ((before, old_secrets), (after, new_secrets)) = (masked(&self.before), masked(&self.after));
        let mut old_values = merge_patch(&after, &before);
        old_values.retain_fields(&|value| !value.is_null() && *value != json!({}));
        // A status changes the resourceVersion, and leaves the generation alone.
        let version = live.metadata().get("generation").unwrap_or(&live.metadata()["resourceVersion"]);
        let is_secret_lost = old_secrets.iter().any(|old| !new_secrets.contains(old));
        short_digest(&(old_values, is_secret_lost.then_some(version)))
    }

    pub fn alters(&self, path: &[&str]) -> bool {
        self.before.at(path) != self.after.at(path)
    }

    /// Whether the write only makes the object a member of the application.
    pub fn is_adoption(&self) -> bool {
        let unmarked = |object: &Value| {
            let mut object = object.clone();
            object.remove(&["metadata", "labels", APP_LABEL]);
            [HOME_ANNOTATION, LAST_APPLIED]
                .iter()
                .for_each(|key| drop(object.remove(&["metadata", "annotations", key])));
            canonical(&object, Place::root(&object))
        };
        !self.before.is_null()
            && self.before["metadata"]["labels"][APP_LABEL].is_null()
            && unmarked(&self.before) == unmarked(&self.after)
    }

    /// The reason for an update that has no better one.
    pub fn summary(&self) -> &'static str {
        match self.before["metadata"]["labels"][APP_LABEL].is_null() {
            true if self.is_adoption() => "adopt",
            true => "adopt; differs from its manifest",
            false => "differs from its manifest",
        }
    }
}

/// The object without what stsplan itself has put on it.
fn without_marks(object: &Value) -> Value {
    let mut object = object.clone();
    object.remove(&["metadata", "labels", APP_LABEL]);
    for key in [HOME_ANNOTATION, RUN_ANNOTATION] {
        object.remove(&["metadata", "annotations", key]);
    }
    object
}
