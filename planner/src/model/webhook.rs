//! A deploy tool and a node's drain, and the webhook that stands between them and the model's API server.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::World;
use super::checker::Actor;
use super::trial::Trial;
use crate::engine::decide::{Next, Questions, next, plan};
use crate::engine::eviction::{Verdict, judge_eviction};
use crate::input::desired::Desired;
use crate::k8s::apply::ownership::LAST_APPLIED;
use crate::k8s::json::{Json, merge_patch, overlay};
use crate::k8s::object::{Object, ObjectRef, POD, SET};
use crate::k8s::request::{ApiError, FIELD_MANAGER, Request, Verb};
use crate::plan::Plan;
use crate::plan::notice::Refusal;
use crate::policy::app::App;
use crate::rules::guard::split;
use crate::state::observed::{Observed, Reply};
use crate::state::wish::{WISH_ANNOTATION, wanted_spec};

/// How a deploy tool writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tool {
    /// As helm 4, Flux and Argo CD with `ServerSideApply`.
    ServerSide,
    /// With a three-way patch, as helm 3.
    ClientSide,
    /// The same, keeping its manifest in an annotation, as `kubectl apply` and Argo CD.
    LastApplied,
}

/// What a tool has deployed.
#[derive(Clone)]
pub(super) struct Deployed {
    tool: Tool,
    pub manifests: BTreeMap<ObjectRef, Object>,
}

/// Why a deploy has failed.
pub enum Denial {
    /// The planner refuses the change.
    Refused(Vec<Refusal>),
    /// The server has rejected it, or the webhook has said to try again.
    Error(ApiError),
}

const BUSY: u16 = 429;

impl World {
    /// `new` has its defaults, and has yet to be validated.
    pub(super) fn pass_webhook(&self, manager: &str, new: &mut Value, old: Option<&Object>) -> Result<(), ApiError> {
        let busy = || ApiError::new(BUSY, "the set is being replaced");
        if manager == FIELD_MANAGER {
            *new = split::own_write(old.map(Object::json), new);
        } else if let Some(old) = old {
            *new = split::update(old.json(), new, manager).map_err(|_| busy())?.object;
        }
        Ok(())
    }

    fn observe(&mut self, observed: &mut Observed, Questions { queries, dry_runs, probes, metrics }: Questions) {
        observed.now = self.state.now;
        for query in queries {
            let objects = self.list(&query);
            observed.learn(Reply::List(query, objects));
        }
        for dry_run in dry_runs {
            let result = self.send(&dry_run.request);
            observed.learn(Reply::DryRun(dry_run, result));
        }
        metrics.into_iter().for_each(|query| observed.learn(Reply::Metric(query, Ok(self.metric()))));
        for probe in probes {
            let facts = self.facts(&probe);
            observed.learn(Reply::Facts(probe, facts));
        }
    }

    fn plan_for(&mut self, desired: &Desired) -> Plan {
        let mut observed = Observed::default();
        while let Next::Ask(questions) = next(desired, &observed) {
            self.observe(&mut observed, questions);
        }
        plan(desired, &observed)
    }
}

impl Tool {
    fn manager(self) -> &'static str {
        if self == Self::LastApplied { "kubectl-client-side-apply" } else { "helm" }
    }

    fn request(self, manifest: &Object, last: Option<&Object>, is_there: bool) -> Request {
        let mut body = manifest.json().clone();
        if self == Self::LastApplied {
            body.put(&["metadata", "annotations", LAST_APPLIED], manifest.json().to_string());
        }
        let verb = match last.filter(|_| is_there) {
            _ if self == Self::ServerSide => Verb::Apply,
            None => Verb::Create,
            Some(last) => {
                body = with_removals(merge_patch(last.json(), manifest.json()), &body);
                Verb::Patch
            }
        };
        Request::new(verb, manifest.id().clone(), body)
    }
}

fn with_removals(mut removals: Value, manifest: &Value) -> Value {
    overlay(&mut removals, manifest);
    removals
}

impl Trial {
    /// Has a tool apply these manifests, which a guard watches over. It stops at the first that is denied.
    pub fn deploy(&mut self, guard: &Desired, tool: Tool, manifests: &[Object]) -> Result<(), Denial> {
        self.checker.note("the tool deploys");
        self.deployed.get_or_insert_with(|| Deployed { tool, manifests: BTreeMap::new() });
        let result = manifests.iter().try_for_each(|manifest| self.deploy_one(guard, manifest));
        self.world.has_webhook = true;
        let is_busy = matches!(&result, Err(Denial::Error(error)) if error.code == BUSY);
        self.owes_a_sync |= is_busy || self.has_missed_an_edit();
        result
    }

    /// The same sync again. Returns whether all of it has gone through.
    pub(super) fn sync(&mut self, guard: &Desired) -> bool {
        let manifests = self.deployed.iter().flat_map(|it| it.manifests.values().cloned()).collect::<Vec<_>>();
        manifests.iter().filter(|manifest| self.deploy_one(guard, manifest).is_err()).count() == 0
            && !self.has_missed_an_edit()
    }

    /// A client-side tool can't take back an outsider's image while that is only wished for.
    fn has_missed_an_edit(&self) -> bool {
        let holds_one = |set: &Object| set.annotation(WISH_ANNOTATION).is_some_and(|wish| wish.contains("outsider:"));
        self.deployed.as_ref().is_some_and(|it| it.tool != Tool::ServerSide)
            && self.world.all(SET).iter().any(holds_one)
    }

    fn deploy_one(&mut self, guard: &Desired, manifest: &Object) -> Result<(), Denial> {
        let Some(Deployed { tool, manifests }) = &self.deployed else { return Ok(()) };
        let (id, manager) = (manifest.id(), tool.manager());
        let live = self.world.get(id).cloned();
        let request = tool.request(manifest, manifests.get(id), live.is_some());
        if id.is(SET) && self.world.has_webhook {
            self.review(guard, manager, &request, live.as_ref())?;
        }
        self.world.send_as(manager, &request).map_err(Denial::Error)?;
        self.deployed.iter_mut().for_each(|it| drop(it.manifests.insert(id.clone(), manifest.clone())));
        self.show_checker(Actor::Tool);
        Ok(())
    }

    /// The part of the webhook that reads the cluster.
    fn review(&mut self, guard: &Desired, manager: &str, write: &Request, live: Option<&Object>) -> Result<(), Denial> {
        let Some(live) = live else {
            let previous = guard.record(&self.world.state).ok().flatten().and_then(|record| record.previous());
            let is_replaced = previous.is_some_and(|old| *old.id() == write.target);
            return if is_replaced { Err(Denial::Error(ApiError::new(BUSY, "it is being replaced"))) } else { Ok(()) };
        };
        let stored = self.world.send_as(manager, &Request { dry_run: true, ..write.clone() }).map_err(Denial::Error)?;
        if wanted_spec(&stored) == wanted_spec(live.json()) {
            return Ok(());
        }
        let mut proposing = guard.clone();
        proposing.guard.iter_mut().for_each(|it| drop(it.proposed.insert(live.id().clone(), wanted_spec(&stored))));
        let mut world = self.world.clone();
        let with_it = world.plan_for(&proposing);
        let objections =
            if with_it.refusals.is_empty() { Vec::new() } else { with_it.objections(&world.plan_for(guard)) };
        if objections.is_empty() { Ok(()) } else { Err(Denial::Refused(objections)) }
    }

    /// Asks the webhook for the eviction of every pod, from this one on. Returns those that it has let through, each
    /// with its place in the history.
    pub(super) fn ask_for_evictions(&mut self, app: &App, first: usize) -> Vec<(Object, usize)> {
        let mut pods = self.world.all(POD);
        let first = first % pods.len().max(1);
        pods.rotate_left(first);
        pods.into_iter().filter_map(|pod| Some((pod.clone(), self.ask_for_eviction(app, &pod)?))).collect()
    }

    fn ask_for_eviction(&mut self, app: &App, pod: &Object) -> Option<usize> {
        let mut observed = Observed::default();
        loop {
            let at = self.checker.position();
            let (record, call) = match judge_eviction(app, &observed, pod.id()) {
                Err(questions) => {
                    self.world.observe(&mut observed, questions);
                    self.show_checker(Actor::Cluster);
                    continue;
                }
                Ok(Verdict::NoConcern) => return None,
                Ok(Verdict::Wait(_)) => (None, None),
                Ok(Verdict::HandOver(record, call)) => (Some(record), Some(call)),
                Ok(Verdict::Admit(record)) => (Some(record), None),
            };
            let verdict = match (&record, &call) {
                (None, _) => "has to wait",
                (Some(_), Some(_)) => "needs a handover",
                (Some(_), None) => "is let through",
            };
            self.count("eviction", verdict);
            self.checker.fault(format!("the eviction of {} {verdict}", pod.id()));
            self.world.send(&record?).ok()?;
            call.iter().for_each(|call| drop(self.world.call(call)));
            self.show_checker(Actor::Cluster);
            return call.is_none().then_some(at);
        }
    }

    /// An eviction that has been let through reaches the pod, unless its PodDisruptionBudget objects.
    pub(super) fn evict(&mut self, pod: &Object, admitted_at: usize) {
        let body = json!({"deleteOptions": {"preconditions": {"uid": pod.uid()}}});
        if self.world.send_as("drain", &Request::new(Verb::Evict, pod.id().clone(), body)).is_ok() {
            self.checker.fault(format!("{} is evicted", pod.id()));
            self.show_checker(Actor::Drain { observed_at: admitted_at });
        }
    }
}
