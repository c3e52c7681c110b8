//! Keeping a Service's endpoints while its selector, or its pods' labels, change.
//!
//! A selector that only the new pods match is written after the roll. Where no order keeps the endpoints, the plan warns.

use serde_json::Value;

use super::{prune, workloads};
use crate::k8s::json::{Json, merge_patch, overlay};
use crate::k8s::object::{self, Object, ObjectRef, POD, SERVICE, SET};
use crate::k8s::ordinal::Ordinal;
use crate::k8s::request::Query;
use crate::k8s::statefulset::Spec;
use crate::plan::notice::Finding;
use crate::plan::step::{Action, Step};
use crate::plan::warnings::{EndpointLoss, Warn};
use crate::planted::Bug;
use crate::policy::slot::{Part, Phase, Slot};
use crate::rules::change::Change;
use crate::rules::existing::Existing;
use crate::rules::ruling::Ruling;
use crate::rules::view::View;
use crate::rules::work::{Task, Work};
use crate::state::record::Notes;

const SELECTOR: [&str; 2] = ["spec", "selector"];

/// Every workload is ready by then, and nothing has been pruned.
pub(crate) const AFTER_THE_ROLL: Slot = Slot::new(Phase::Settle, 0, Part::Cleanup);

/// One of the application's pods that the Service selects at present.
struct Endpoint<'a> {
    workload: &'a ObjectRef,
    labels: &'a Value,
    /// Those of the pod that takes its place.
    next_labels: Value,
    is_below_partition: bool,
}

fn selects(selector: &Value, labels: &Value) -> bool {
    selector.entries().next().is_some() && selector.entries().all(|(key, value)| labels[key] == *value)
}

/// The workloads whose pods get other labels, each as it is and as it is to be.
pub(crate) fn relabelled<'a>(view: &View<'a>) -> Vec<(&'a Object, &'a Object)> {
    let manifests = view.desired.objects.values().filter(|manifest| manifest.id().is_any(&workloads::KINDS));
    let pairs = manifests.filter_map(|manifest| Some((view.observed.get(manifest.id())?, manifest)));
    pairs.filter(|(live, manifest)| workloads::labels(live) != workloads::labels(manifest)).collect()
}

/// The manifest with the live selector, if that has to stay until the roll has ended.
pub(crate) fn hold(
    manifest: &Object,
    existing: &Existing,
    relabelled: &[(&Object, &Object)],
    view: &View<'_>,
) -> Ruling<Option<Object>> {
    let id = manifest.id();
    let Some(base) = existing.base().filter(|_| id.is(SERVICE)) else { return Ruling::new(None) };
    let (old, new, notes) = (base.body().at(&SELECTOR), manifest.body().at(&SELECTOR), view.notes(id));
    let touches_selector = |(live, manifest): &(&Object, &Object)| {
        old.entries().any(|(key, _)| workloads::labels(live)[key] != workloads::labels(manifest)[key])
    };
    let is_affected = old.is_object() && new.is_object() && (old != new || relabelled.iter().any(touches_selector));
    let mut ruling = Ruling::new(None);
    if is_affected {
        let endpoints = endpoints(old, &id.namespace, view);
        let successors = workloads::manifests(&id.namespace, view).filter(|it| selects(new, workloads::labels(it)));
        let change = SelectorChange { service: manifest, old, new, endpoints, successors: successors.collect() };
        let is_held = old != new && change.can_wait() && (notes.holds_selector || change.has_to_wait().is_some());
        ruling.findings.extend(change.outage(is_held));
        let is_held = is_held && !Bug::NarrowsServiceFirst.is_planted();
        ruling.value = is_held.then(|| manifest.edited(|json| json.put(&SELECTOR, old.clone())));
    }
    if notes.holds_selector != ruling.value.is_some() {
        ruling.notes = Some(Notes { holds_selector: ruling.value.is_some(), ..notes });
    }
    ruling
}

/// The write of the selector that was held.
pub(crate) fn release(manifest: &Object, existing: &Existing, view: &View<'_>) -> Ruling {
    let Some(base) = existing.base() else { return Ruling::new(None) };
    let Some(mut change) = Change::between(manifest.json(), base, view) else { return Ruling::new(None) };
    // An earlier step makes the rest of the change.
    change.before = change.after.clone();
    change.before.put(&SELECTOR, base.body().at(&SELECTOR).clone());
    let step = change.step(Action::Update, base.id(), "its new selector, now that pods match it", view);
    let work = Work::apply("selector changed", base, manifest.json().clone());
    let mut ruling = Ruling::new(Some(Task::new(Step { overwrites: None, ..step }, work.into())));
    ruling.effects.has_changes = true;
    ruling.with_findings(change.refusals)
}

fn endpoints<'a>(selector: &Value, namespace: &str, view: &View<'a>) -> Vec<Endpoint<'a>> {
    view.want(Query::of(POD, namespace).with_labels(selector));
    let objects = &view.observed.objects;
    let dropped = workloads::KINDS.into_iter().flat_map(|kind| objects.named(kind, namespace, ""));
    let dropped = dropped.filter(|live| prune::is_dropped(live, view));
    let mut endpoints = Vec::new();
    for workload in workloads::manifests(namespace, view).chain(dropped) {
        let id = workload.id();
        let previous = view.previous.as_ref().filter(|previous| previous.id() == id);
        let Some(live) = view.observed.get(id).or(previous) else { continue };
        let first_released = Spec::parse(workload.body()).first_released();
        for pod in objects.named(POD, namespace, &id.name) {
            let labels = &pod.metadata()["labels"];
            if !object::selects(&live.spec()["selector"], labels) || !selects(selector, labels) {
                continue;
            }
            let mut next_labels = labels.clone();
            overlay(&mut next_labels, &merge_patch(workloads::labels(live), workloads::labels(workload)));
            overlay(&mut next_labels, workloads::labels(workload));
            let ordinal = pod.id().name.rsplit('-').next().and_then(|number| number.parse().ok()).map(Ordinal);
            let is_below_partition = id.is(SET) && ordinal.is_some_and(|ordinal| ordinal < first_released);
            endpoints.push(Endpoint { workload: id, labels, next_labels, is_below_partition });
        }
    }
    endpoints
}

struct SelectorChange<'a> {
    service: &'a Object,
    old: &'a Value,
    new: &'a Value,
    endpoints: Vec<Endpoint<'a>>,
    /// The manifests whose pods the new selector matches.
    successors: Vec<&'a Object>,
}

impl SelectorChange<'_> {
    /// The endpoints that the new selector matches only once they have been replaced.
    fn latecomers(&self) -> impl Iterator<Item = &Endpoint<'_>> {
        self.endpoints.iter().filter(|it| !selects(self.new, it.labels) && selects(self.new, &it.next_labels))
    }

    fn loses_every_endpoint(&self) -> bool {
        !self.endpoints.is_empty() && !self.endpoints.iter().any(|it| selects(self.new, &it.next_labels))
    }

    /// The workload whose new pods the new selector needs, if there is one.
    fn has_to_wait(&self) -> Option<&ObjectRef> {
        let successor = self.successors.first().filter(|_| self.loses_every_endpoint());
        self.latecomers().next().map(|endpoint| endpoint.workload).or(successor.map(|it| it.id()))
    }

    /// Members may need their headless Service in order to turn ready.
    fn can_wait(&self) -> bool {
        let is_headless = self.service.spec()["clusterIP"] == "None";
        let is_matched = |workload: &&Object| selects(self.old, workloads::labels(workload));
        self.endpoints.iter().all(|it| selects(self.old, &it.next_labels))
            && (!is_headless || self.successors.iter().all(is_matched))
    }

    fn outage(&self, is_held: bool) -> Option<Finding> {
        let (workload, loss) = if let Some(endpoint) = self.latecomers().find(|it| it.is_below_partition) {
            (endpoint.workload, EndpointLoss::BelowPartition)
        } else if let Some(workload) = self.has_to_wait() {
            ((!is_held).then_some(workload)?, EndpointLoss::UntilReplaced)
        } else {
            (self.endpoints.first().filter(|_| self.loses_every_endpoint())?.workload, EndpointLoss::ForGood)
        };
        Some(Warn::EndpointsLost { workload, loss }.about(self.service.id()))
    }
}
