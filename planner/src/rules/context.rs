//! The inputs of one planning pass, and what it finds along the way.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::input::desired::Desired;
use crate::k8s::json::digest;
use crate::k8s::kinds::is_built_in;
use crate::k8s::object::{NAMESPACE, Object, ObjectRef, content};
use crate::k8s::request::{ApiError, Query, Request};
use crate::plan::notice::{Notice, Refusal};
use crate::plan::refusals::Refuse;
use crate::policy::hook::Hook;
use crate::state::cascade::Cascades;
use crate::state::facts::{Facts, Probe};
use crate::state::observed::{DryRun, Observed};
use crate::state::record::Record;
use crate::state::scrubber::Scrubber;

pub(crate) struct Context<'a> {
    pub desired: &'a Desired,
    pub observed: &'a Observed,
    /// The record as observed.
    pub stored: Option<Record>,
    /// The object that the stored record says is being replaced.
    pub previous: Option<Object>,
    /// The record as it should be.
    pub record: Record,
    pub refusals: BTreeSet<Refusal>,
    pub warnings: BTreeSet<Notice>,
    /// What the planner would like to know, and for now does without.
    pub queries: BTreeSet<Query>,
    pub dry_runs: BTreeMap<String, Request>,
    pub probes: Vec<Arc<Probe>>,
    /// ConfigMaps and Secrets whose data is about to change.
    pub changing_configuration: BTreeSet<ObjectRef>,
    /// CRDs that are not yet served as their manifests say.
    pub pending_definitions: BTreeSet<ObjectRef>,
    /// Something that decides which pods are admitted, such as a quota, is about to change.
    pub changes_admission: bool,
    /// What goes with each object, for the objects of each namespace.
    pub cascades: BTreeMap<String, Cascades<'a>>,
    /// Only a plan shows diffs, so a pass of the loop is spared them.
    pub wants_diffs: bool,
    scrubber: OnceCell<Scrubber>,
}

pub(crate) enum Verdict<'a> {
    /// With the object as it would be stored, if the server sent it.
    Accepted(Option<&'a Object>),
    Rejected(&'a ApiError),
    /// The dry run has failed, in a way that says nothing of the write. Nothing may be taken down for it.
    Failed(&'a ApiError),
    /// Not asked yet, or it can't be asked before earlier steps have run.
    Unknown,
}

impl<'a> Context<'a> {
    pub fn new(desired: &'a Desired, observed: &'a Observed, stored: Option<Record>) -> Self {
        Self {
            desired,
            observed,
            previous: stored.as_ref().and_then(Record::previous),
            // The survey of the object that is being replaced puts the intent back, for as long as it holds.
            record: Record { recreating: None, ..stored.clone().unwrap_or_default() },
            stored,
            refusals: BTreeSet::new(),
            warnings: BTreeSet::new(),
            queries: BTreeSet::new(),
            dry_runs: BTreeMap::new(),
            probes: Vec::new(),
            changing_configuration: BTreeSet::new(),
            pending_definitions: BTreeSet::new(),
            changes_admission: false,
            cascades: BTreeMap::new(),
            wants_diffs: false,
            scrubber: OnceCell::new(),
        }
    }

    pub fn refuse(&mut self, refusal: Refusal) {
        self.refusals.insert(refusal);
    }

    pub fn warn(&mut self, warning: Notice) {
        self.warnings.insert(warning);
    }

    pub fn reject(&mut self, target: &ObjectRef, error: &ApiError) {
        let error = ApiError { message: self.quote(error), ..error.clone() };
        self.refuse(Refuse::Rejected(&error).at(target, &*error.field));
    }

    /// The server's words, on one line and with no secret value.
    pub fn quote(&self, error: &ApiError) -> String {
        Vec::from_iter(self.scrub(&error.message).split_whitespace()).join(" ")
    }

    pub fn scrub(&self, text: &str) -> String {
        self.scrubber.get_or_init(|| Scrubber::new(self.desired, self.observed)).scrub(text)
    }

    pub fn want(&mut self, query: Query) {
        if !self.observed.answered.contains(&query) {
            self.queries.insert(query);
        }
    }

    /// What an application says, or why that is not known.
    pub fn facts(&mut self, probe: &Arc<Probe>) -> Result<Facts, String> {
        self.observed.facts.get(&probe.cluster).cloned().unwrap_or_else(|| {
            self.probes.push(probe.clone());
            Err("it has not been asked".into())
        })
    }

    /// Whether this hook is what the last round of writes did, and it worked.
    pub fn has_finished(&self, hook: Hook, target: &ObjectRef) -> bool {
        let serial = self.stored.as_ref().map(|record| record.serial);
        self.observed
            .finished
            .as_ref()
            .is_some_and(|it| (it.hook, &it.target, Some(it.serial)) == (hook, target, serial))
    }

    /// The server's verdict on a write. It holds for as long as `basis` keeps its content.
    pub fn dry_run(&mut self, request: Request, basis: Option<&Object>) -> Verdict<'a> {
        self.dry_run_once(key_of(&request, basis), request)
    }

    /// The server's verdict on the first of the writes that share `key`.
    pub fn dry_run_once(&mut self, key: String, request: Request) -> Verdict<'a> {
        match self.observed.dry_runs.get(&key) {
            None if self.is_premature(&request.target) => {}
            None => drop(self.dry_runs.entry(key).or_insert_with(|| request.rehearsed())),
            Some(Ok(result)) => return Verdict::Accepted(result.as_ref()),
            Some(Err(error)) if error.code == 409 && request.is_create() => return Verdict::Accepted(None),
            Some(Err(error)) if !self.may_pass_later(&request.target, error) => return Verdict::Rejected(error),
            Some(Err(error)) => return Verdict::Failed(error),
        }
        Verdict::Unknown
    }

    /// Whether the server accepts a write. If it rejects it, that is a refusal.
    pub fn verify(&mut self, request: Request, basis: Option<&Object>) -> bool {
        self.verify_once(key_of(&request, basis), request)
    }

    pub fn verify_once(&mut self, key: String, request: Request) -> bool {
        let target = request.target.clone();
        match self.dry_run_once(key, request) {
            Verdict::Accepted(_) => return true,
            Verdict::Rejected(error) => self.reject(&target, error),
            Verdict::Failed(_) | Verdict::Unknown => {}
        }
        false
    }

    pub fn is_yet_to_come(&self, id: &ObjectRef) -> bool {
        self.desired.objects.contains_key(id) && self.observed.get(id).is_none()
    }

    /// The object's namespace is still to be made, or its CRD to be made or changed.
    fn is_premature(&self, id: &ObjectRef) -> bool {
        let is_pending = |crd: &Object| self.pending_definitions.contains(crd.id());
        self.is_yet_to_come(&ObjectRef::of(NAMESPACE, "", &*id.namespace))
            || (!is_built_in(&id.api_version) && self.desired.definition_of(id).is_some_and(is_pending))
    }

    fn may_pass_later(&self, target: &ObjectRef, error: &ApiError) -> bool {
        // Such as a binding to a role, or a pod of an account, that an earlier step makes.
        let names = |id: &ObjectRef| id != target && error.message.contains(&id.name) && self.is_yet_to_come(id);
        let is_outdated = error.is_conflict() && !error.message.starts_with("namespaces ");
        error.is_outage() || is_outdated || (error.lacks_something() && self.desired.objects.keys().any(names))
    }

    pub fn take_dry_runs(&mut self) -> Vec<DryRun> {
        std::mem::take(&mut self.dry_runs).into_iter().map(|(key, request)| DryRun { request, key }).collect()
    }
}

pub(crate) fn key_of(request: &Request, basis: Option<&Object>) -> String {
    let request = request.clone().rehearsed();
    digest(&(format!("{:?}", request.verb), request.target, request.body, basis.map(|object| content(object.json()))))
}
