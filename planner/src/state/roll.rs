//! The roll that is under way, as the record keeps it: which pods it has replaced, and how far it may go.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use super::observed::Observed;
use crate::input::orders::Resumption;
use crate::k8s::object::{Object, ObjectRef, POD};
use crate::k8s::pod::crashes;
use crate::policy::Policy;

/// Only the latest pods are watched, which bounds the record.
const MOST_WATCHED: usize = 32;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Roll {
    /// The pods that it has set out to replace, the latest last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<Replaced>,
    /// What a command's flags have said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<NonZeroU32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak_seconds: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_past_canary: bool,
    /// By the UID of each new pod, the restarts of its containers that a person has let pass.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub accepted_crashes: BTreeMap<String, i64>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Replaced {
    pub namespace: String,
    pub name: String,
    /// Of the old pod.
    pub uid: String,
}

impl Replaced {
    pub fn of(pod: &Object) -> Self {
        Self { namespace: pod.id().namespace.clone(), name: pod.id().name.clone(), uid: pod.uid().into() }
    }

    pub fn id(&self) -> ObjectRef {
        ObjectRef::of(POD, &self.namespace, &*self.name)
    }

    /// False for a pod whose eviction has been refused, or is yet to be sent.
    pub fn has_gone(&self, observed: &Observed) -> bool {
        observed.get(&self.id()).is_none_or(|pod| pod.uid() != self.uid || pod.is_terminating())
    }

    pub fn successor<'a>(&self, observed: &'a Observed) -> Option<&'a Object> {
        observed.get(&self.id()).filter(|pod| pod.uid() != self.uid && !pod.is_terminating())
    }
}

impl Roll {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// A member keeps its first pod's UID, so that its new pod is still watched if a second restart does not happen.
    pub fn add(&mut self, pod: Replaced) {
        let earlier = self.pods.iter().position(|other| other.id() == pod.id());
        let pod = earlier.map_or(pod, |index| self.pods.remove(index));
        self.pods.push(pod);
    }

    /// The canaries stay, as they are counted.
    pub fn forget_the_oldest(&mut self, policy: &Policy) {
        let most = self.canaries(policy).map_or(0, |count| count + 1).max(MOST_WATCHED);
        self.pods.drain(..self.pods.len().saturating_sub(most));
    }

    /// After how many members it stops, unless it is past that.
    pub fn canaries(&self, policy: &Policy) -> Option<usize> {
        self.canary.or(policy.rollout.canary).filter(|_| !self.is_past_canary).map(|count| count.get() as usize)
    }

    pub fn has_all_canaries(&self, policy: &Policy, observed: &Observed) -> bool {
        self.canaries(policy).is_some_and(|count| self.pods.iter().filter(|it| it.has_gone(observed)).count() >= count)
    }

    /// The new pods whose containers have restarted, more often than has been let pass.
    pub fn crashed<'a>(&'a self, observed: &'a Observed) -> impl Iterator<Item = &'a Object> {
        let successors = self.pods.iter().filter_map(|old| old.successor(observed));
        successors.filter(|pod| crashes(pod) > self.accepted_crashes.get(pod.uid()).copied().unwrap_or(0))
    }

    pub fn resumed(mut self, resumption: &Resumption) -> Self {
        if !self.pods.is_empty() {
            self.is_past_canary |= self.pods.iter().any(|old| resumption.canary.as_ref() == Some(&old.uid));
            self.accepted_crashes.extend(resumption.crashes.clone());
        }
        self
    }
}
