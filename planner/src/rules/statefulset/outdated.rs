//! Which of a set's pods have to be replaced, and why.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::members::{Cause, OutdatedPod};
use super::{Set, configuration};
use crate::input::desired::Aim;
use crate::k8s::apply::defaults::{Place, canonical};
use crate::k8s::json::Json;
use crate::k8s::object::{Object, ObjectRef, REVISION};
use crate::k8s::ordinal::Ordinal;
use crate::k8s::pod::Health;
use crate::k8s::request::Query;
use crate::k8s::statefulset::{REVISION_LABEL, Shape};
use crate::rules::change::Change;
use crate::rules::view::View;
use crate::state::record::{Inherited, Notes};

/// Judges each pod against the set as it will be written. Also returns the notes, with what they say of pods brought up
/// to date. `resizing` are the members whose volumes need a restart.
pub(super) fn find(
    set: &Set,
    change: Option<&Change>,
    resizing: &BTreeSet<Ordinal>,
    notes: Notes,
    view: &View<'_>,
) -> (Vec<OutdatedPod>, Notes) {
    let old_revision = pods_of_old_revisions(set, change, view);
    let (mut notes, is_reconfigured) = configuration::follow(set, notes, view);
    let uids = || set.members.all().map(|member| member.pod.uid());
    if let Aim::Restart { pods } = &view.desired.aim {
        notes.restart.extend(uids().filter(|uid| pods.contains(*uid)).map(String::from));
    }
    let present = LazyCell::new(|| uids().collect::<BTreeSet<_>>());
    notes.restart.retain(|uid| present.contains(&**uid));
    notes.misconfigured.retain(|uid| present.contains(&**uid));

    let (own_shape, wanted_shape) = (set.spec.current.shape(), set.spec.wanted.shape());
    let mut inherited: BTreeMap<Shape, BTreeSet<String>> = BTreeMap::new();
    let mut outdated = Vec::new();
    for (ordinal, member) in set.members.within(..) {
        let uid = member.pod.uid();
        let noted = notes.inherited.iter().find(|group| group.pods.contains(uid));
        let shape = noted.map_or(&own_shape, |group| &group.shape);
        // A pod without a note has the shape of the set that there is, and during a recreate that set changes.
        if *shape != own_shape || (set.spec.existing.live.is_none() && *shape != wanted_shape) {
            inherited.entry(shape.clone()).or_default().insert(uid.into());
        }
        let cause = if !set.current().contains(ordinal) || member.health == Health::Terminating {
            continue;
        } else if old_revision.contains(&ordinal) {
            Cause::Revision
        } else if *shape != wanted_shape {
            Cause::Shape
        } else if notes.restart.contains(uid) {
            Cause::Requested
        } else if is_reconfigured || notes.misconfigured.contains(uid) {
            Cause::Configuration
        } else if resizing.contains(&ordinal) {
            Cause::Resize
        } else {
            continue;
        };
        let lacks_claims = !wanted_shape.claim_templates.is_subset(&shape.claim_templates);
        outdated.push(OutdatedPod { ordinal, cause, lacks_claims });
    }
    notes.inherited = inherited.into_iter().map(|(shape, pods)| Inherited { shape, pods }).collect();
    (outdated, notes)
}

fn pods_of_old_revisions(set: &Set, change: Option<&Change>, view: &View<'_>) -> BTreeSet<Ordinal> {
    if set.spec.manifest().is_none() {
        return BTreeSet::new();
    }
    let existing = &set.spec.existing;
    let spec = change.map(|change| &change.after["spec"]).or(existing.base().map(Object::spec)).unwrap_or(&Value::Null);
    let template = LazyCell::new(|| canonical(&spec["template"], Place::pod_template()));
    let is_rewritten = change.is_some_and(|change| change.alters(&["spec", "template"]));
    let latest = match &existing.live {
        Some(live) if set.spec.is_synced => Some(&live.status()["updateRevision"]),
        Some(_) | None => None,
    };
    let is_current = |revision: &str| match latest {
        Some(latest) if !is_rewritten => latest.is_null() || *latest == revision,
        Some(latest) if *latest == revision => false,
        // The controller takes an old revision back into use if the template returns to it, as in a revert.
        Some(_) | None => template_of(revision, &set.id.namespace, view).is_some_and(|old| old == *template),
    };
    let first_released = set.current().start.plus(set.spec.wanted.strategy.partition());
    let mut verdicts: BTreeMap<&str, bool> = BTreeMap::new();
    let mut old = BTreeSet::new();
    for (ordinal, member) in set.members.within(first_released..) {
        let revision = member.pod.label(REVISION_LABEL).unwrap_or_default();
        if !*verdicts.entry(revision).or_insert_with(|| is_current(revision)) {
            old.insert(ordinal);
        }
    }
    old
}

fn template_of(revision: &str, namespace: &str, view: &View<'_>) -> Option<Value> {
    view.want(Query::of(REVISION, namespace).optional());
    let stored = view.observed.get(&ObjectRef::of(REVISION, namespace, revision))?;
    let mut template = stored.body()["data"]["spec"]["template"].clone();
    template.remove(&["$patch"]);
    Some(canonical(&template, Place::pod_template()))
}
