//! What is known of the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;

use super::facts::{Facts, HookCall, Probe};
use super::metrics::MetricQuery;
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
    /// The server's `Warning` headers, once it has answered.
    pub warnings: Vec<String>,
    /// Changes whenever the answer might.
    pub(crate) key: String,
}

/// Something that has been found out.
pub enum Reply {
    /// Which cluster this is, by one or more UIDs joined with commas, so that a saved plan fits no other.
    Cluster(String),
    /// What an API version serves. One that the cluster lacks serves nothing.
    Kinds(String, Kinds),
    /// The result of a list.
    List(Query, Vec<Object>),
    /// The right to an optional list is missing.
    Forbidden(Query),
    /// The server's verdict on a write.
    DryRun(DryRun, Result<Value, ApiError>),
    /// What an application has said, or why it could not be asked.
    Facts(Arc<Probe>, Result<Facts, String>),
    /// The body of Prometheus' reply, or why there is none.
    Metric(MetricQuery, Result<Value, String>),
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
    /// For each dry run that has had any, its target and the server's warnings.
    pub(crate) warnings: BTreeMap<String, (ObjectRef, Vec<String>)>,
    /// For each dry run whose answer may change by itself, when it is no longer believed.
    pub(crate) expiries: BTreeMap<String, i64>,
    /// By the name of each cluster.
    pub(crate) facts: BTreeMap<String, Result<Facts, String>>,
    pub(crate) metrics: BTreeMap<MetricQuery, Result<Value, String>>,
    pub(crate) finished: Option<HookCall>,
}

impl Observed {
    /// Sets the time, by the cluster's clock.
    pub fn set_time(&mut self, now: SystemTime) {
        self.now = now.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs().cast_signed());
    }

    pub(crate) fn learn(&mut self, reply: Reply) {
        match reply {
            Reply::Cluster(id) => self.cluster = Some(id),
            Reply::Kinds(api_version, kinds) => self.kinds.extend([(api_version, kinds)]),
            Reply::List(query, objects) => {
                self.answered.insert(query);
                for object in objects {
                    self.insert(object);
                }
            }
            Reply::Forbidden(query) => {
                self.answered.insert(query.clone());
                self.forbidden.insert(query);
            }
            Reply::DryRun(dry_run, result) => self.learn_verdict(dry_run, result),
            Reply::Facts(probe, facts) => self.facts.extend([(probe.cluster.clone(), facts)]),
            Reply::Metric(query, reply) => self.metrics.extend([(query, reply)]),
        }
    }

    fn learn_verdict(&mut self, DryRun { request, warnings, key }: DryRun, result: Result<Value, ApiError>) {
        if !warnings.is_empty() {
            self.warnings.insert(key.clone(), (request.target.clone(), warnings));
        }
        if result.as_ref().is_err_and(|error| error.is_outage() || error.lacks_something() || error.lacks_address()) {
            self.expiries.insert(key.clone(), self.now);
        } else if request.verb == Verb::Create {
            // Something is taken down on the strength of this, perhaps hours into a change.
            self.expiries.insert(key.clone(), self.now.saturating_add(ADMISSION_SECONDS));
        }
        self.dry_runs.insert(key, result.map(Object::new));
    }

    /// Forgets all that no watch tells of: what applications and Prometheus have said, and the dry runs that have expired.
    pub(crate) fn forget_facts(&mut self) {
        self.facts.clear();
        self.metrics.clear();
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
    pub(crate) fn forget_objects(&mut self) {
        self.objects = Store::default();
        self.answered.clear();
        self.forbidden.clear();
        self.forget_facts();
    }

    /// Whether the server has given the answer, so that an object that is not here does not exist.
    pub(crate) fn has_read(&self, query: &Query) -> bool {
        self.answered.contains(query) && !self.forbidden.contains(query)
    }

    pub(crate) fn known(&self) -> Known<'_> {
        Known { objects: &self.objects, kinds: &self.kinds }
    }

    /// One object.
    pub fn get(&self, id: &ObjectRef) -> Option<&Object> {
        self.objects.get(id)
    }
}
