//! What is known of the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;

use super::facts::{Facts, HookCall, Probe};
use crate::input::placement::Known;
use crate::k8s::object::{Object, ObjectRef};
use crate::k8s::request::{ApiError, Query, Request, Verb};
use crate::k8s::store::{Kinds, Store};

const ADMISSION_SECONDS: i64 = 30;

/// A write that the planner wants the server to check.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DryRun {
    /// The write.
    pub request: Request,
    /// Changes whenever the answer might.
    pub(crate) key: String,
}

/// The cluster's objects, the time, and the server's answers to the planner's questions.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub(crate) now: i64,
    pub(crate) cluster: Option<String>,
    pub(crate) objects: Store,
    pub(crate) answered: BTreeSet<Query>,
    /// Those of the answered lists that the server would not give.
    pub(crate) forbidden: BTreeSet<Query>,
    pub(crate) kinds: BTreeMap<String, Kinds>,
    pub(crate) dry_runs: BTreeMap<String, Result<Option<Object>, ApiError>>,
    /// For each dry run whose answer may change by itself, when it is no longer believed.
    pub(crate) expiries: BTreeMap<String, i64>,
    /// By the name of each cluster.
    pub(crate) facts: BTreeMap<String, Result<Facts, String>>,
    pub(crate) finished: Option<HookCall>,
}

impl Observed {
    /// Sets the time, by the cluster's clock.
    pub fn set_time(&mut self, now: SystemTime) {
        self.now = now.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs().cast_signed());
    }

    /// Says which cluster this is, by one or more UIDs joined with commas, so that a saved plan fits no other.
    #[doc(hidden)]
    pub fn set_cluster(&mut self, id: String) {
        self.cluster = Some(id);
    }

    /// Says what an API version serves. One that the cluster lacks serves nothing.
    #[doc(hidden)]
    pub fn set_kinds(&mut self, api_version: &str, kinds: Kinds) {
        self.kinds.insert(api_version.into(), kinds);
    }

    /// Adds the result of a list.
    #[doc(hidden)]
    pub fn answer(&mut self, query: Query, objects: impl IntoIterator<Item = Object>) {
        self.answered.insert(query);
        objects.into_iter().for_each(|object| self.insert(object));
    }

    /// Says that the right to an optional list is missing.
    #[doc(hidden)]
    pub fn forbid(&mut self, query: Query) {
        self.answered.insert(query.clone());
        self.forbidden.insert(query);
    }

    /// Adds the result of a dry run.
    #[doc(hidden)]
    pub fn answer_dry_run(&mut self, dry_run: DryRun, result: Result<Value, ApiError>) {
        let lifetime = match &result {
            Err(error) if error.is_outage() || error.lacks_something() => Some(0),
            // Something is taken down on the strength of this, perhaps hours into a change.
            _ => (dry_run.request.verb == Verb::Create).then_some(ADMISSION_SECONDS),
        };
        self.expiries.extend(lifetime.map(|seconds| (dry_run.key.clone(), self.now.saturating_add(seconds))));
        self.dry_runs.insert(dry_run.key, result.map(Object::new));
    }

    /// Adds what an application has said, or why it could not be asked. Ask it after the lists have been read.
    #[doc(hidden)]
    pub fn answer_probe(&mut self, probe: &Probe, facts: Result<Facts, String>) {
        self.facts.insert(probe.cluster.clone(), facts);
    }

    /// Says that a hook has worked.
    #[doc(hidden)]
    pub fn finish(&mut self, call: HookCall) {
        self.finished = Some(call);
    }

    /// Forgets all that no watch tells of: what applications have said, and the dry runs that have expired.
    #[doc(hidden)]
    pub fn forget_facts(&mut self) {
        self.facts.clear();
        for (key, _) in self.expiries.extract_if(.., |_, expiry| *expiry <= self.now) {
            self.dry_runs.remove(&key);
        }
    }

    /// Adds an object, or replaces it.
    pub fn insert(&mut self, object: Object) {
        self.objects.insert(object);
    }

    /// Takes an object out.
    pub fn remove(&mut self, id: &ObjectRef) {
        self.objects.remove(id);
    }

    /// Forgets the objects and the facts, so that they are read again. Discovery and most dry runs still hold.
    #[doc(hidden)]
    pub fn forget_objects(&mut self) {
        self.objects = Store::default();
        self.answered.clear();
        self.forbidden.clear();
        self.forget_facts();
    }

    pub(crate) fn known(&self) -> Known<'_> {
        Known { objects: &self.objects, kinds: &self.kinds }
    }

    /// One object.
    pub fn get(&self, id: &ObjectRef) -> Option<&Object> {
        self.objects.get(id)
    }
}
