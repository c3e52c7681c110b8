//! The ConfigMaps, Secrets and ServiceAccounts that pods can't start without. They are not pruned.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{configuration, prune, workloads};
use crate::k8s::json::Json;
use crate::k8s::object::{ACCOUNT, CONFIG_MAP, Object, ObjectRef, POD, REVISION, SECRET, SET, selects};
use crate::k8s::request::Query;
use crate::k8s::statefulset::Spec;
use crate::rules::view::View;

/// A workload whose pods may need this object even after the change.
pub(super) fn user<'v>(id: &ObjectRef, view: &'v View<'_>) -> Option<&'v ObjectRef> {
    if id.is_any(&[CONFIG_MAP, SECRET, ACCOUNT]) { view.needed.get_or_init(|| find(view)).get(id) } else { None }
}

fn find(view: &View<'_>) -> BTreeMap<ObjectRef, ObjectRef> {
    let is_workload = |object: &&Object| object.id().is_any(&workloads::KINDS);
    let is_kept = |live: &&Object| prune::is_dropped(live, view) && !prune::is_removed(live, view).value;
    let kept = workloads::KINDS.into_iter().flat_map(|kind| view.observed.objects.all(kind)).filter(is_kept);
    let mut needed = BTreeMap::new();
    for workload in view.desired.objects.values().filter(is_workload).chain(kept) {
        for pod_spec in old_pod_specs(workload, view).into_iter().chain([workloads::pod_spec(workload)]) {
            let required = requirements(pod_spec, &workload.id().namespace);
            needed.extend(required.into_iter().map(|id| (id, workload.id().clone())));
        }
    }
    needed
}

/// What pods may still be made from, where the workload does not replace them all.
fn old_pod_specs<'a>(workload: &Object, view: &View<'a>) -> Vec<&'a Value> {
    let (id, spec, objects) = (workload.id(), workload.spec(), &view.observed.objects);
    let keeps_old_pods = if id.is(SET) {
        Spec::parse(workload.body()).strategy.partition() > 0
    } else {
        spec["paused"] == true || spec["updateStrategy"]["type"] == "OnDelete"
    };
    if !keeps_old_pods {
        return Vec::new();
    }
    let mut specs: Vec<_> = view.observed.get(id).map(workloads::pod_spec).into_iter().collect();
    if id.is(SET) {
        // Which revision a pod below the partition comes back on can change during the run, so any counts.
        view.want(Query::of(REVISION, &id.namespace).optional());
        let is_its = |it: &&Object| it.id().name.rsplit_once('-').is_some_and(|(set, _)| set == id.name);
        let revisions = objects.named(REVISION, &id.namespace, &id.name).filter(is_its);
        specs.extend(revisions.map(|revision| &revision.body()["data"]["spec"]["template"]["spec"]));
    } else {
        view.want(Query::of(POD, &id.namespace).with_labels(&spec["selector"]["matchLabels"]).optional());
    }
    let pods = objects.named(POD, &id.namespace, &id.name);
    specs.extend(pods.filter(|pod| selects(&spec["selector"], &pod.metadata()["labels"])).map(Object::spec));
    specs
}

fn requirements(pod_spec: &Value, namespace: &str) -> Vec<ObjectRef> {
    let sources = configuration::references(pod_spec, namespace).into_iter().filter(|source| !source.is_optional);
    let pull_secrets = pod_spec["imagePullSecrets"].items().iter().map(|secret| secret["name"].text());
    let account = pod_spec["serviceAccountName"].as_str().map(|name| ObjectRef::of(ACCOUNT, namespace, name));
    let pull_secrets = pull_secrets.map(|name| ObjectRef::of(SECRET, namespace, name));
    sources.map(|source| source.id).chain(pull_secrets).chain(account).collect()
}
