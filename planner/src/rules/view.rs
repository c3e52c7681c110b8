//! All that a rule can read.
//!
//! Some of it may not have been fetched yet: a list, a dry run, or what an application says. The rule then does without,
//! and the view remembers the question, so that the engine can have it answered and run the rules again.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use super::ruling::Effects;
use crate::input::desired::Desired;
use crate::k8s::json::digest;
use crate::k8s::kinds::is_built_in;
use crate::k8s::object::{NAMESPACE, Object, ObjectRef, content};
use crate::k8s::request::{ApiError, Query, Request};
use crate::plan::notice::Finding;
use crate::plan::refusals::Refuse;
use crate::policy::hook::Hook;
use crate::policy::{Metric, Policy};
use crate::state::cascade::Cascades;
use crate::state::facts::{Facts, Probe};
use crate::state::metrics::{MetricQuery, Reading};
use crate::state::observed::Observed;
use crate::state::procedures::{Move, UnderWay};
use crate::state::record::{Notes, Record};
use crate::state::scrubber::Scrubber;

pub(crate) struct View<'a> {
    pub desired: &'a Desired,
    pub observed: &'a Observed,
    /// The record as it was observed.
    pub record: Option<&'a Record>,
    /// The object that the record says is being replaced.
    pub previous: Option<Object>,
    /// What the objects that come earlier will have done.
    pub earlier: Effects,
    /// A plan shows diffs, and asks no questions. A pass of the loop is the other way round.
    pub is_for_plan: bool,
    /// What pods can't start without, each with one workload whose pods those are. It is worked out on first use.
    pub needed: OnceCell<BTreeMap<ObjectRef, ObjectRef>>,
    unanswered: RefCell<Unanswered>,
    /// By namespace.
    cascades: RefCell<BTreeMap<String, Rc<Cascades<'a>>>>,
    scrubber: OnceCell<Scrubber>,
}

/// What the rules would have liked to know.
#[derive(Default)]
pub(crate) struct Unanswered {
    pub queries: BTreeSet<Query>,
    /// By their keys.
    pub dry_runs: BTreeMap<String, Request>,
    pub probes: Vec<Arc<Probe>>,
    pub metrics: BTreeSet<MetricQuery>,
}

/// What the server says of a write.
pub(crate) enum Verdict<'a> {
    /// With the object as it would be stored, if the server sent it.
    Accepted(Option<&'a Object>),
    Rejected(&'a ApiError),
    /// The dry run has failed, in a way that says nothing of the write. Nothing may be taken down for it.
    Failed(&'a ApiError),
    /// Not asked yet, or it can't be asked before earlier steps have run.
    Unknown,
}

impl<'a> View<'a> {
    pub fn new(desired: &'a Desired, observed: &'a Observed, record: Option<&'a Record>, is_for_plan: bool) -> Self {
        Self {
            desired,
            observed,
            record,
            previous: record.and_then(Record::previous),
            earlier: Effects::default(),
            is_for_plan,
            needed: OnceCell::new(),
            unanswered: RefCell::default(),
            cascades: RefCell::default(),
            scrubber: OnceCell::new(),
        }
    }

    pub fn policy(&self) -> &'a Policy {
        &self.desired.policy
    }

    pub fn notes(&self, id: &ObjectRef) -> Notes {
        self.record.and_then(|record| record.notes.get(&id.key())).cloned().unwrap_or_default()
    }

    pub fn under_way(&self, set: &ObjectRef) -> UnderWay {
        let procedures = self.record.map(|record| &record.procedures).filter(|procedures| !procedures.is_empty());
        procedures.and_then(|procedures| procedures.members.get(&set.key())).cloned().unwrap_or_default()
    }

    pub fn move_under_way(&self, set: &ObjectRef) -> Option<&'a Move> {
        self.record.map(|record| &record.procedures.moves).filter(|moves| !moves.is_empty())?.get(&set.key())
    }

    /// Asks for a list to be among the observed objects.
    pub fn want(&self, query: Query) {
        if !self.observed.answered.contains(&query) {
            self.unanswered.borrow_mut().queries.insert(query);
        }
    }

    /// What an application says, or why that is not known.
    pub fn facts(&self, probe: &Arc<Probe>) -> Result<Facts, String> {
        if let Some(facts) = self.observed.facts.get(&probe.cluster) {
            return facts.clone();
        }
        self.unanswered.borrow_mut().probes.push(probe.clone());
        Err("it has not been asked".into())
    }

    pub fn reading(&self, metric: &Metric) -> Reading {
        let query = MetricQuery { path: metric.endpoint(self.desired.app.namespace()), query: metric.query.clone() };
        if let Some(reply) = self.observed.metrics.get(&query) {
            return Reading::of(metric, reply.as_ref());
        }
        self.unanswered.borrow_mut().metrics.insert(query);
        Reading::Unknown("it has not been asked".into())
    }

    /// What goes with each object of a namespace, or with each cluster-scoped one.
    pub fn cascades(&self, namespace: &str) -> Rc<Cascades<'a>> {
        let find = || {
            let cascades = Cascades::find(namespace, self.observed);
            for query in &cascades.queries {
                self.want(query.clone());
            }
            Rc::new(cascades)
        };
        self.cascades.borrow_mut().entry(namespace.into()).or_insert_with(find).clone()
    }

    /// Whether this hook is what the last round of writes did, and it worked.
    pub fn has_finished(&self, hook: Hook, target: &ObjectRef) -> bool {
        let (Some(call), Some(record)) = (&self.observed.finished, self.record) else { return false };
        call.hook == hook && call.target == *target && call.serial == record.serial
    }

    /// The server's verdict on a write. It holds for as long as `basis` keeps its content.
    pub fn dry_run(&self, request: Request, basis: Option<&Object>) -> Verdict<'a> {
        self.dry_run_once(self.key_of(&request, basis), request)
    }

    /// The server's verdict on the first of the writes that share `key`.
    pub fn dry_run_once(&self, key: String, request: Request) -> Verdict<'a> {
        match self.observed.dry_runs.get(&key) {
            Some(Ok(result)) => Verdict::Accepted(result.as_ref()),
            Some(Err(error)) if error.code == 409 && request.is_create() => Verdict::Accepted(None),
            Some(Err(error)) if self.may_pass_later(&request.target, error) => Verdict::Failed(error),
            Some(Err(error)) => Verdict::Rejected(error),
            None if self.is_for_plan || self.desired.orders.skips_dry_runs => Verdict::Unknown,
            None if self.is_premature(&request.target) => Verdict::Unknown,
            None => {
                self.unanswered.borrow_mut().dry_runs.entry(key).or_insert_with(|| request.rehearsed());
                Verdict::Unknown
            }
        }
    }

    /// Whether the server accepts a write, and the refusal if it rejects it.
    pub fn verify(&self, request: Request, basis: Option<&Object>) -> (bool, Option<Finding>) {
        self.verify_once(self.key_of(&request, basis), request)
    }

    pub fn verify_once(&self, key: String, request: Request) -> (bool, Option<Finding>) {
        let target = request.target.clone();
        match self.dry_run_once(key, request) {
            Verdict::Accepted(_) => (true, None),
            Verdict::Rejected(error) => (false, Some(self.rejection(&target, error))),
            Verdict::Failed(_) | Verdict::Unknown => (false, None),
        }
    }

    /// Changes whenever the verdict on the write might.
    pub fn key_of(&self, request: &Request, basis: Option<&Object>) -> String {
        // Offline there is no verdict to find.
        if self.is_for_plan && self.observed.dry_runs.is_empty() {
            return String::new();
        }
        let Request { verb, target, body, .. } = request.clone().rehearsed();
        digest(&(format!("{verb:?}"), target, body, basis.map(|object| content(object.body()))))
    }

    pub fn rejection(&self, target: &ObjectRef, error: &ApiError) -> Finding {
        let error = ApiError { message: self.quote(error), ..error.clone() };
        Refuse::Rejected(&error).at(target, &*error.field)
    }

    /// The server's words, on one line and with no secret value.
    pub fn quote(&self, error: &ApiError) -> String {
        self.scrub(&error.message).split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub fn scrub(&self, text: &str) -> String {
        self.scrubber.get_or_init(|| Scrubber::new(self.desired, self.observed)).scrub(text)
    }

    pub fn is_yet_to_come(&self, id: &ObjectRef) -> bool {
        self.desired.objects.contains_key(id) && self.observed.get(id).is_none()
    }

    pub fn take_unanswered(&mut self) -> Unanswered {
        self.unanswered.take()
    }

    /// The object's namespace is still to be made, or its CRD to be made or changed.
    fn is_premature(&self, id: &ObjectRef) -> bool {
        let is_pending = |crd: &Object| self.earlier.pending_definitions.contains(crd.id());
        self.is_yet_to_come(&ObjectRef::of(NAMESPACE, "", &*id.namespace))
            || (!is_built_in(&id.api_version) && self.desired.definition_of(id).is_some_and(is_pending))
    }

    fn may_pass_later(&self, target: &ObjectRef, error: &ApiError) -> bool {
        // Such as a binding to a role, or a pod of an account, that an earlier step makes.
        let is_missed = |id: &ObjectRef| id != target && error.message.contains(&id.name) && self.is_yet_to_come(id);
        let is_outdated = error.is_conflict() && !error.message.starts_with("namespaces ");
        error.is_outage()
            || is_outdated
            || (error.lacks_something() && self.desired.objects.keys().any(is_missed))
            || (error.lacks_address() && self.earlier.inheriting_addresses.contains(target))
    }
}
