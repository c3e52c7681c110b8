//! Decides whether a live object differs from its manifest, and what kind of write closes the gap.
//!
//! A local prediction settles every object that is unchanged, so a plan at rest costs no request per object.
//! Where the prediction sees a change, the server's dry run has the last word.

use serde_json::{Value, json};

use super::context::{Context, Verdict};
use super::objects::hooks::RUN_ANNOTATION;
use crate::k8s::apply::defaults::{Place, canonical};
use crate::k8s::apply::ownership::{LAST_APPLIED, Ownership};
use crate::k8s::apply::{immutable, merge};
use crate::k8s::diff;
use crate::k8s::json::{Json, merge_patch, short_digest};
use crate::k8s::object::{Object, ObjectRef, SET, content};
use crate::k8s::request::{Request, Verb};
use crate::k8s::secrets::{HIDDEN, each_secret};
use crate::plan::refusals::Refuse;
use crate::planted::Bug;
use crate::policy::app::{APP_LABEL, HOME_ANNOTATION};

/// A write that an object needs.
#[derive(Clone)]
pub(crate) struct Change {
    /// Null for a new object.
    pub before: Value,
    pub after: Value,
    /// The changed fields that only a new object can have.
    pub immutable: Vec<&'static str>,
    pub verified: bool,
    /// Why the server has given no verdict on the object that is to replace this one, though it was asked.
    pub doubt: Option<String>,
    /// See [`Step::overwrites`](crate::Step::overwrites).
    pub overwrites: Option<String>,
    pub wants_diff: bool,
}

impl Change {
    pub fn creation(id: &ObjectRef, body: &Value, cx: &mut Context<'_>) -> Self {
        // While a namesake is still being deleted, an apply would be judged as a change to that.
        let verified = match cx.observed.get(id) {
            Some(_) => verify_new(id, body, cx) == Ok(true),
            None => cx.verify(Request::create(id, body.clone()), None),
        };
        Self { verified, wants_diff: cx.wants_diffs, ..Self::plain(Value::Null, body.clone()) }
    }

    /// `None` if applying `body` would leave the object as it is.
    pub fn between(body: &Value, live: &Object, cx: &mut Context<'_>) -> Option<Self> {
        let ownership = Ownership::for_applying(body, live);
        let before = content(live.json());
        let predicted = ownership.predict(body, &before);
        if before == predicted {
            return None;
        }
        let mut change = Self::of(live.id(), before, predicted);
        // An apply removes only what we own, so until we do, a patch stands in for it.
        let trial = match ownership.is_in_place() {
            true => Request::apply(live, body.clone()),
            false => Request::patch(live, merge_patch(&change.before, &change.after)),
        };
        match cx.dry_run(trial, Some(live)) {
            _ if immutable::is_silently_kept(live.id(), &change.before, &change.after) => {}
            Verdict::Accepted(result) => {
                let result = result.map_or_else(|| change.after.clone(), |result| content(result.json()));
                if !merge::confirms(&change.before, &change.after, &result) {
                    return None;
                }
                change = Self { verified: true, ..Self::of(live.id(), change.before, result) };
                // A set's pods don't follow these fields even on a server that lets them change.
                change.immutable.retain(|_| live.id().is(SET));
            }
            Verdict::Rejected(error) if matches!(error.code, 403 | 422) && !change.immutable.is_empty() => {}
            Verdict::Rejected(error) => cx.reject(live.id(), error),
            Verdict::Failed(_) | Verdict::Unknown => {}
        }
        if !change.immutable.is_empty() {
            change.check_recreation(body, live, cx);
        }
        Some(Self { wants_diff: cx.wants_diffs, overwrites: Some(change.digest_of_old_values(live)), ..change })
    }

    /// For an object that has been deleted in order to be replaced.
    pub fn replacement(body: &Value, previous: &Object, cx: &mut Context<'_>) -> Self {
        let before = content(previous.json());
        let predicted = Ownership::for_applying(body, previous).predict(body, &before);
        let verified = verify_new(previous.id(), body, cx) == Ok(true);
        Self { verified, wants_diff: cx.wants_diffs, ..Self::of(previous.id(), before, predicted) }
    }

    pub fn of(id: &ObjectRef, before: Value, after: Value) -> Self {
        Self { immutable: immutable::changed(id, &before, &after), ..Self::plain(before, after) }
    }

    fn plain(before: Value, after: Value) -> Self {
        Self { before, after, immutable: Vec::new(), verified: false, doubt: None, overwrites: None, wants_diff: false }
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

    fn check_recreation(&mut self, body: &Value, live: &Object, cx: &mut Context<'_>) {
        if live.id().holds_data() {
            return cx.refuse(Refuse::ImmutableData.at(live.id(), self.immutable[0]));
        }
        let verdict = verify_new(live.id(), body, cx);
        self.doubt = verdict.clone().err().filter(|_| !Bug::RecreatesInDoubt.is_planted());
        self.verified = (verdict == Ok(true)) & cx.verify(Request::delete(live, "Background"), Some(live));
        if live.id().is(SET) {
            // Which pods restart depends on the template as webhooks leave it, which only an update can show.
            let mut patch = merge_patch(&self.before, &self.after);
            self.immutable.iter().for_each(|field| drop(patch.remove(&Vec::from_iter(field.split('.')))));
            if let Verdict::Accepted(Some(result)) = cx.dry_run(Request::patch(live, patch), Some(live)) {
                self.after.put(&["spec", "template"], result.spec()["template"].clone());
            }
        }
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

    pub fn diff(&self) -> String {
        if self.wants_diff {
            diff::unified(without_marks(&self.before), without_marks(&self.after))
        } else {
            String::new()
        }
    }
}

/// The server checks a new object in full before it finds the name taken, so 409 is a pass.
///
/// The error says why a dry run has failed with no verdict.
fn verify_new(id: &ObjectRef, body: &Value, cx: &mut Context<'_>) -> Result<bool, String> {
    let is_held_by_the_old =
        |message: &str| message.contains("already allocated") || message.contains("exceeded quota");
    match cx.dry_run(Request::new(Verb::Create, id.clone(), body.clone()), None) {
        Verdict::Accepted(_) => return Ok(true),
        Verdict::Failed(error) => return Err(cx.quote(error)),
        Verdict::Rejected(error) if !is_held_by_the_old(&error.message) => cx.reject(id, error),
        Verdict::Rejected(_) | Verdict::Unknown => {}
    }
    Ok(false)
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
