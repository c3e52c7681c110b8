//! Which of a set's pods have to be replaced, and why.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use super::in_place::InPlace;
use super::members::{Cause, OutdatedPod};
use super::{Set, configuration};
use crate::input::desired::Aim;
use crate::k8s::ordinal::Ordinal;
use crate::k8s::pod::Health;
use crate::k8s::statefulset::Shape;
use crate::rules::view::View;
use crate::state::record::{Inherited, Notes};

/// Judges each pod against the set as it will be written. Also returns the notes, with what they say of pods brought up
/// to date. `resizing` are the members whose volumes need a restart. A pod that needs one anyway is taken out of
/// `in_place`.
pub(super) fn find(
    set: &Set,
    old_revision: &BTreeSet<Ordinal>,
    resizing: &BTreeSet<Ordinal>,
    in_place: &mut BTreeMap<Ordinal, InPlace>,
    notes: Notes,
    view: &View<'_>,
) -> (Vec<OutdatedPod>, Notes) {
    let (mut notes, misconfigured) = configuration::follow(set, notes, view);
    let uids = || set.members.all().map(|member| member.pod.uid());
    if let Aim::Restart { pods } = &view.desired.aim {
        notes.restart.extend(uids().filter(|uid| pods.contains(*uid)).map(String::from));
    }
    if view.desired.orders.is_abort {
        notes.restart.clear();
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
        if !set.current().contains(ordinal) || member.health == Health::Terminating {
            continue;
        }
        let needs_a_new_pod = if *shape != wanted_shape {
            Some(Cause::Shape)
        } else if notes.restart.contains(uid) {
            Some(Cause::Requested)
        } else if misconfigured.contains(uid) {
            Some(Cause::Configuration)
        } else {
            resizing.contains(&ordinal).then_some(Cause::Resize)
        };
        let resources = in_place.contains_key(&ordinal).then_some(Cause::Resources);
        if needs_a_new_pod.is_some() {
            in_place.remove(&ordinal);
        }
        let revision = old_revision.contains(&ordinal).then_some(Cause::Revision);
        let Some(cause) = revision.or(needs_a_new_pod).or(resources) else { continue };
        let lacks_claims = !wanted_shape.claim_templates.is_subset(&shape.claim_templates);
        outdated.push(OutdatedPod { ordinal, cause, lacks_claims });
    }
    notes.inherited = inherited.into_iter().map(|(shape, pods)| Inherited { shape, pods }).collect();
    (outdated, notes)
}
