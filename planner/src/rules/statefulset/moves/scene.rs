//! The objects that one move is about.

use serde_json::Value;

use super::super::Set;
use super::super::storage::RETIRED_ANNOTATION;
use super::copier::Copier;
use super::{Progress, names, switch};
use crate::k8s::object::{Object, ObjectRef, POD, STORAGE_CLASS, VOLUME};
use crate::k8s::pod::{claim_names, has_ended};
use crate::k8s::request::Query;
use crate::k8s::volume::{self, Volume};
use crate::plan::waits::{Blocker, Wait};
use crate::policy::hook::Hook;
use crate::rules::view::View;
use crate::rules::volumes;
use crate::state::procedures::{HOLD_FINALIZER, Method, Move, MovedClaim};

pub(super) struct Scene {
    /// Whatever pod has the member's name, though its set may be gone.
    pub pod: Option<Object>,
    /// In the order of the move's claims.
    pub claims: Vec<Claims>,
    /// For a member that starts empty: its claims of templates that the set no longer has, unless they are retired.
    pub former_claims: Vec<Object>,
    pub copier: Copier,
    /// A pod that is neither the member's nor ours, and could write to its volumes.
    pub other_user: Option<Blocker>,
    pub may_read_volumes: bool,
}

/// What there is for one of the member's claim names.
pub(super) struct Claims {
    pub old: Option<Object>,
    /// Any other claim of that name.
    pub successor: Option<Object>,
    pub scratch: Option<Object>,
    pub retired: Option<Object>,
    pub old_volume: Option<Object>,
    pub new_volume: Option<Object>,
    /// The new volume is made at once, wherever the driver likes, unless it is told a node.
    pub binds_at_once: bool,
}

impl Scene {
    /// It also brings the record up to date: with the volumes' names, an undrain that has worked, and a switch that has come to nothing.
    pub fn observe(set: &Set, record: &mut Move, view: &View<'_>) -> Self {
        view.want(Query::of(POD, &set.id.namespace));
        record.is_undrained |= record.has_drain && view.has_finished(Hook::Undrain, &set.pod_id(record.member));
        let pod = view.observed.get(&set.pod_id(record.member)).cloned();
        let (is_copy, is_switching) = (record.method == Method::Copy, record.switching_under.is_some());
        let claims: Vec<_> =
            record.claims.iter_mut().map(|it| Claims::observe(set, it, is_copy, is_switching, view)).collect();
        let mut volumes = record.claims.iter().flat_map(|moved| moved.old_volume.iter().chain(&moved.new_volume));
        let may_read_volumes = !volumes.any(|name| view.observed.forbidden.contains(&volume_query(name)));
        let other_user = other_user(set, record, view);
        let former_claims = former_claims(set, record, view);
        let mut scene =
            Self { pod, claims, former_claims, copier: Copier::Absent(Value::Null), other_user, may_read_volumes };
        if scene.has_lost_its_hold(record) && switch::rebind(set, record, &scene).is_none() {
            record.switching_under = None;
        }
        scene.copier = Copier::observe(set, record, scene.pod.as_ref(), &scene.claims, view);
        scene
    }

    /// Whether the pod that was held down for the switch has gone before any claim has. The member may have run since.
    pub fn has_lost_its_hold(&self, record: &Move) -> bool {
        let mut had_claims = record.claims.iter().zip(&self.claims).filter(|(moved, _)| moved.uid.is_some()).peekable();
        record.switching_under.as_deref().is_some_and(|uid| self.marked_pod().is_none_or(|pod| pod.uid() != uid))
            && had_claims.peek().is_some()
            && had_claims.all(|(_, claims)| claims.old.as_ref().is_some_and(|old| !old.is_terminating()))
    }

    /// Whether the pod that was held down has been replaced in a switch that goes on. What is left of it restarts nothing.
    pub fn has_next_pod(&self, record: &Move) -> bool {
        let is_next = |held: &str| self.pod.as_ref().is_some_and(|pod| pod.uid() != held);
        record.switching_under.as_deref().is_some_and(is_next) && !self.has_lost_its_hold(record)
    }

    /// The member's pod, if it has our finalizer.
    pub fn marked_pod(&self) -> Option<&Object> {
        self.pod.as_ref().filter(|pod| pod.has_finalizer(HOLD_FINALIZER))
    }

    pub fn live_scratch_claims(&self) -> impl Iterator<Item = &Object> {
        self.claims.iter().filter_map(|claims| claims.scratch.as_ref()).filter(|claim| !claim.is_terminating())
    }

    pub fn progress(&self, set: &Set, record: &Move) -> Progress {
        let is_switching = record.switching_under.is_some();
        Progress {
            has_first_pass: record.method == Method::Copy && self.copier.has_first_pass(),
            is_held: is_switching || self.marked_pod().is_some_and(Object::is_terminating),
            is_switched: is_switching && switch::rebind(set, record, self).is_none(),
            has_leftovers: self.marked_pod().is_some()
                || self.copier.live_pod().is_some()
                || self.live_scratch_claims().next().is_some(),
        }
    }
}

impl Claims {
    fn observe(set: &Set, moved: &mut MovedClaim, is_copy: bool, is_switching: bool, view: &View<'_>) -> Self {
        let claim = |name: &str| view.observed.get(&names::claim_id(set, name)).cloned();
        let (old, successor) = match claim(names::claim(moved)) {
            Some(present) if present.known_uid() == moved.uid => (Some(present), None),
            other => (None, other),
        };
        let scratch = claim(&names::scratch(moved)).filter(|_| is_copy);
        if let Some(old) = &old {
            moved.old_volume = volume::volume_name(old).map(String::from);
        }
        if !is_switching {
            moved.new_volume = scratch.as_ref().and_then(volume::volume_name).map(String::from);
        }
        let volume = |name: &Option<String>| {
            view.want(volume_query(name.as_deref()?));
            let volume = view.observed.get(&ObjectRef::of(VOLUME, "", name.as_deref()?))?;
            // A record that has been edited must not reach the volumes of another namespace.
            (volume.spec()["claimRef"]["namespace"] == *set.id.namespace).then(|| volume.clone())
        };
        let binds_at_once = is_copy && {
            view.want(Query::of(STORAGE_CLASS, "").optional());
            let name = Volume::parse(&moved.successor).class.or_else(|| volumes::default_class(view));
            let class = name.and_then(|name| view.observed.get(&ObjectRef::of(STORAGE_CLASS, "", name)));
            class.is_some_and(|class| class.body()["volumeBindingMode"] == "Immediate")
        };
        let (old_volume, new_volume) = (volume(&moved.old_volume), volume(&moved.new_volume));
        Self { old, successor, scratch, retired: claim(&names::retired(moved)), old_volume, new_volume, binds_at_once }
    }
}

fn former_claims(set: &Set, record: &Move, view: &View<'_>) -> Vec<Object> {
    let templates = view.notes(&set.id).former_templates.into_iter().filter(|_| record.method == Method::Empty);
    let names = templates.map(|template| set.claim_name(&template, record.member));
    let unmoved = names.filter(|name| record.claims.iter().all(|moved| names::claim(moved) != name));
    let claims = unmoved.filter_map(|name| view.observed.get(&names::claim_id(set, name)));
    claims.filter(|claim| claim.annotation(RETIRED_ANNOTATION).is_none() && !claim.is_terminating()).cloned().collect()
}

fn volume_query(name: &str) -> Query {
    Query::watching(&ObjectRef::of(VOLUME, "", name)).optional()
}

fn other_user(set: &Set, record: &Move, view: &View<'_>) -> Option<Blocker> {
    let own = [set.pod_id(record.member), names::copier(set, record)];
    let pods = view.observed.objects.named(POD, &set.id.namespace, "");
    pods.filter(|pod| !own.contains(pod.id()) && !has_ended(pod)).find_map(|pod| {
        let claim = claim_names(pod).find(|name| record.claims.iter().any(|moved| names::claim(moved) == *name))?;
        Some(Wait::ClaimInUse { by: pod.id().name.clone() }.on(&names::claim_id(set, claim)))
    })
}
