//! The rules for a StatefulSet.
//!
//! [`survey`] reads a set into a [`Set`], and every other rule here is a function of that:
//!
//! 1. [`activity`] says which acts come next, and is the only place that does. It follows the [`procedures`].
//! 2. [`act`] turns an act into a step to show, and into writes or a wait.
//! 3. For a plan, [`act`] instead takes each act to succeed, which yields the next.

pub(crate) mod act;
pub(crate) mod activity;
mod application;
mod budgets;
mod calls;
mod candidate;
mod checks;
mod claim_settings;
mod configuration;
pub(crate) mod evictions;
pub(crate) mod groups;
mod growth;
mod handover;
mod in_place;
mod life;
mod members;
mod moves;
mod next_pod;
mod nodes;
pub(crate) mod outages;
mod outdated;
pub(crate) mod pace;
mod procedures;
mod recreate;
mod removal;
mod removed;
mod retirement;
mod revisions;
mod rollout;
mod scaling;
pub(crate) mod spec;
mod storage;
pub(crate) mod survey;
mod terminating;
mod unbound;
mod unfinished;
mod write;

use std::sync::Arc;

use self::application::Application;
use self::members::Members;
use self::moves::Moves;
use self::removal::Removal;
use self::spec::SetSpec;
pub(crate) use self::storage::RETIRED_ANNOTATION;
use self::storage::Storage;
use crate::k8s::object::{ObjectRef, POD};
use crate::k8s::ordinal::{Ordinal, Ordinals};
use crate::policy::Policy;
use crate::policy::sets::SetPolicy;
use crate::rules::disruption::candidate::Pace;

pub(crate) struct Set {
    pub id: ObjectRef,
    app_policy: Arc<Policy>,
    policy: Arc<SetPolicy>,
    /// The time, in seconds since the epoch.
    time: i64,
    spec: SetSpec,
    members: Members,
    storage: Storage,
    moves: Moves,
    application: Application,
    removal: Removal,
    /// `None` while nothing is to be taken down.
    pace: Option<Arc<Pace>>,
}

impl Set {
    /// The ordinals that it has.
    fn current(&self) -> Ordinals {
        self.spec.current.ordinals
    }

    /// The ordinals that it is to have.
    fn wanted(&self) -> Ordinals {
        self.spec.wanted.ordinals
    }

    fn pod_name(&self, ordinal: Ordinal) -> String {
        format!("{}-{ordinal}", self.id.name)
    }

    fn pod_id(&self, ordinal: Ordinal) -> ObjectRef {
        ObjectRef::of(POD, &self.id.namespace, self.pod_name(ordinal))
    }

    fn claim_name(&self, template: &str, ordinal: Ordinal) -> String {
        format!("{template}-{}-{ordinal}", self.id.name)
    }

    /// Whether there is anything of it yet: the object, or pods that it will adopt.
    fn exists(&self) -> bool {
        self.spec.existing.base().is_some() || !self.members.is_empty()
    }

    /// How many members it has.
    fn size(&self) -> u32 {
        if self.exists() { self.current().len() } else { 0 }
    }

    fn has_member(&self, ordinal: Ordinal) -> bool {
        self.exists() && self.current().contains(ordinal)
    }

    /// Whether its controller lets its pods be replaced in one order only.
    fn has_fixed_order(&self) -> bool {
        self.spec.is_partitioned() || self.members.awaits_claim_template()
    }

    /// How many of its own members may be down at once.
    fn budget(&self) -> u32 {
        if self.has_fixed_order() {
            return 1;
        }
        self.policy.max_unavailable.map_or(u32::MAX, u32::from).min(self.app_policy.max_unavailable())
    }

    /// The members whose pods are to go down for a new template or new volumes, but for those that are resized in place.
    fn restarting(&self) -> impl Iterator<Item = Ordinal> + Clone {
        let outdated = self.members.outdated.iter().copied();
        outdated.filter(|member| !self.members.is_resized_in_place(*member)).chain(self.moves.stopping())
    }

    pub fn has_moves(&self) -> bool {
        self.moves.len() > 0
    }

    /// Whether a move is under way or to come, or a member has yet to be back from one.
    pub fn is_unsettled(&self) -> bool {
        self.has_moves() || !self.members.is_settled || !self.application.under_way.is_empty()
    }

    /// The name of its cluster, if an adapter speaks for it.
    pub fn cluster(&self) -> Option<&str> {
        self.application.answer.as_ref().map(|answer| answer.probe.cluster.as_str())
    }
}
