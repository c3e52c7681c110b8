//! Which of a set's pods have its template, by the revision that each was made from.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::Set;
use crate::k8s::apply::defaults::{Place, canonical};
use crate::k8s::json::Json;
use crate::k8s::object::{Object, ObjectRef, REVISION};
use crate::k8s::ordinal::Ordinal;
use crate::k8s::request::{Query, Request};
use crate::k8s::statefulset::REVISION_LABEL;
use crate::plan::step::{Action, Step};
use crate::rules::change::Change;
use crate::rules::view::View;
use crate::rules::work::{Now, Work};

#[derive(Default)]
pub(super) struct Revisions {
    /// The pods that have another template, and that no partition holds back.
    pub old: BTreeSet<Ordinal>,
    /// The pods that have the template, though the controller has made a new revision of it.
    pub mislabelled: BTreeSet<Ordinal>,
    /// See [`Notes::respelled`](crate::state::record::Notes::respelled).
    pub respelled: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Likeness {
    Same,
    /// Such as a revision from before Kubernetes 1.34, which has `creationTimestamp: null`.
    Respelled,
    Other,
}

/// Judges each pod against the set as it will be written. In a roll, only the revisions in `respelled` are read.
pub(super) fn find(set: &Set, change: Option<&Change>, respelled: &BTreeSet<String>, view: &View<'_>) -> Revisions {
    if set.spec.manifest().is_none() {
        return Revisions { respelled: respelled.clone(), ..Revisions::default() };
    }
    let existing = &set.spec.existing;
    let spec = change.map(|change| &change.after["spec"]).or(existing.base().map(Object::spec)).unwrap_or(&Value::Null);
    let template = LazyCell::new(|| canonical(&spec["template"], Place::pod_template()));
    let is_rewritten = change.is_some_and(|change| change.alters(&["spec", "template"]));
    let latest = existing.live.as_ref().filter(|_| set.spec.is_synced).map(|live| &live.status()["updateRevision"]);
    // A new set's first pods may be seen before its first revision is, as the two are not listed at one instant.
    let is_unlisted = || {
        let query = Query::of(REVISION, &set.id.namespace).optional();
        let is_new = existing.live.as_ref().is_some_and(|live| live.status()["observedGeneration"].int() == 0);
        is_new && !is_rewritten && view.observed.has_read(&query)
    };
    let likeness = |revision: &str| match latest {
        Some(latest) if is_rewritten && *latest == revision => Likeness::Other,
        Some(latest) if !is_rewritten && (latest.is_null() || *latest == revision) => Likeness::Same,
        Some(_) if !is_rewritten && !respelled.contains(revision) => Likeness::Other,
        // The controller takes an old revision back into use if the template returns to it, as in a revert.
        Some(_) | None => match template_of(revision, &set.id.namespace, view) {
            Some(old) if old == spec["template"] && !respelled.contains(revision) => Likeness::Same,
            Some(old) if canonical(&old, Place::pod_template()) == *template => Likeness::Respelled,
            None if is_unlisted() => Likeness::Same,
            Some(_) | None => Likeness::Other,
        },
    };
    let first_released = set.current().start.plus(set.spec.wanted.strategy.partition());
    let (mut verdicts, mut revisions) = (BTreeMap::new(), Revisions::default());
    for (ordinal, member) in set.members.within(..) {
        let revision = member.pod.label(REVISION_LABEL).unwrap_or_default();
        match *verdicts.entry(revision).or_insert_with(|| likeness(revision)) {
            Likeness::Other if ordinal >= first_released => drop(revisions.old.insert(ordinal)),
            Likeness::Respelled if latest.is_some() && !is_rewritten && !member.pod.is_terminating() => {
                revisions.mislabelled.insert(ordinal);
            }
            Likeness::Same | Likeness::Respelled | Likeness::Other => {}
        }
    }
    verdicts.retain(|_, likeness| *likeness == Likeness::Respelled);
    Revisions { respelled: verdicts.into_keys().map(String::from).collect(), ..revisions }
}

pub(super) fn template_of(revision: &str, namespace: &str, view: &View<'_>) -> Option<Value> {
    view.want(Query::of(REVISION, namespace).optional());
    let stored = view.observed.get(&ObjectRef::of(REVISION, namespace, revision))?;
    let mut template = stored.body()["data"]["spec"]["template"].clone();
    template.remove(&["$patch"]);
    Some(template)
}

pub(super) fn relabel_step(set: &Set) -> Step {
    Step::new(Action::Update, set.id.clone(), "some pods have its template under an older revision; relabel them")
}

/// The controller goes by this label alone, and would replace the pods once its own roll is no longer held.
pub(super) fn relabel(set: &Set, live: &Object) -> Now {
    let members = set.members.mislabelled.iter().filter_map(|member| set.members.get(*member));
    Work::new("pods relabelled", members.map(|member| relabelling(&member.pod, live))).into()
}

/// Gives a pod the label of its set's latest revision.
pub(super) fn relabelling(pod: &Object, live: &Object) -> Request {
    Request::patch(pod, json!({"metadata": {"labels": {REVISION_LABEL: live.status()["updateRevision"]}}}))
}
