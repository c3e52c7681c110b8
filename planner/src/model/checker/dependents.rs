//! Promise 2 for what surrounds the pods: their Services, their PodDisruptionBudgets and their ConfigMaps.

use std::collections::BTreeSet;

use serde_json::Value;

use super::cluster::{Cluster, Name, items, manifest_of, name_of, parent, ready_since};
use crate::k8s::object::Object;
use crate::model::journal::Change;

fn matches(selector: &Value, labels: &Value) -> bool {
    selector.as_object().is_some_and(|pairs| pairs.iter().all(|(key, value)| labels[key] == *value))
}

fn is_behind(service: &Value, pod: &Object) -> bool {
    ready_since(pod).is_some() && matches(&service["spec"]["selector"], &pod.json()["metadata"]["labels"])
}

/// Whether the manifests have this member behind this Service.
fn is_meant_for(service: &Name, member: &Name, manifests: &[Object]) -> bool {
    let service = manifests.iter().find(|it| it.id().kind == "Service" && name_of(it) == *service);
    let labels = manifest_of(member, manifests).map(|set| &set["spec"]["template"]["metadata"]["labels"]);
    service.zip(labels).is_some_and(|(service, labels)| matches(&service.json()["spec"]["selector"], labels))
}

/// A ready member that this write takes out of its Service, though it is to be in it.
pub(super) fn deselected(Change { before, after }: &Change, cluster: &Cluster, manifests: &[Object]) -> Option<Name> {
    let (old, new) = before.as_ref().zip(after.as_ref())?;
    let is_lost = |(name, pod): &(&Name, &Object)| {
        cluster.is_member(name)
            && is_behind(old.json(), pod)
            && !is_behind(new.json(), pod)
            && is_meant_for(&name_of(new), name, manifests)
    };
    cluster.pods.iter().find(is_lost).map(|(name, _)| name.clone())
}

/// A Service that loses this member to a restart, and does not select the members that have had theirs.
pub(super) fn drained_service(
    member: &Name,
    cluster: &Cluster,
    manifests: &[Object],
    named_outages: &BTreeSet<Name>,
) -> Option<Name> {
    let labels = &cluster.pods.get(member)?.json()["metadata"]["labels"];
    let next_labels = &cluster.sets.get(&parent(member)?.0)?.json()["spec"]["template"]["metadata"]["labels"];
    let loses_it = |service: &&Object| {
        let selector = &service.json()["spec"]["selector"];
        service.id().kind == "Service" && matches(selector, labels) && !matches(selector, next_labels)
    };
    let mut services = cluster.all().filter(loses_it).map(name_of);
    services.find(|service| is_meant_for(service, member, manifests) && !named_outages.contains(service))
}

/// Whether a PodDisruptionBudget allows no eviction of this pod, however many are ready.
pub(super) fn is_never_evictable(pod: &Name, cluster: &Cluster) -> bool {
    let Some(pod) = cluster.pods.get(pod) else { return false };
    cluster.all().filter(|it| it.id().kind == "PodDisruptionBudget").map(|it| &it.json()["spec"]).any(|budget| {
        budget["maxUnavailable"] == 0 && matches(&budget["selector"]["matchLabels"], &pod.json()["metadata"]["labels"])
    })
}

/// A member that could not start again without this ConfigMap.
pub(super) fn user(config_map: &Object, cluster: &Cluster) -> Option<Name> {
    let needs_it = |template: &Value| {
        let mut sources = items(&template["spec"]["containers"]).iter().flat_map(|it| items(&it["envFrom"]));
        sources.any(|source| source["configMapRef"]["name"] == config_map.id().name)
    };
    let is_user = |(name, set): &(Name, &Value)| {
        needs_it(&set["spec"]["template"])
            || cluster.pods.get(name).and_then(|pod| cluster.template_of(pod)).is_some_and(needs_it)
    };
    cluster.members().find(is_user).map(|(name, _)| name)
}
