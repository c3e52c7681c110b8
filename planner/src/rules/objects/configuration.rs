//! Warns when configuration changes under pods that will not restart.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::workloads;
use crate::k8s::json::Json;
use crate::k8s::object::{CONFIG_MAP, Object, ObjectRef, SECRET};
use crate::plan::notice::Finding;
use crate::plan::warnings::Warn;
use crate::rules::ruling::Effects;
use crate::rules::view::View;

pub(crate) fn stale_pods(view: &View<'_>) -> Vec<Finding> {
    let Effects { changing_configuration, restarting, .. } = &view.earlier;
    if changing_configuration.is_empty() {
        return Vec::new();
    }
    let mut users: BTreeMap<ObjectRef, Vec<String>> = BTreeMap::new();
    for (id, manifest) in &view.desired.objects {
        let is_running = id.is_any(&workloads::KINDS) && view.observed.get(id).is_some();
        if is_running && !restarting.contains(id) && manifest.spec()["replicas"] != 0 {
            for source in sources(manifest).intersection(changing_configuration) {
                users.entry(source.clone()).or_default().push(id.to_string());
            }
        }
    }
    users.iter().map(|(source, users)| Warn::StaleConfiguration { users: users.join(", ") }.about(source)).collect()
}

/// The ConfigMaps and Secrets that a workload's pods read, through variables or volumes.
pub(crate) fn sources(workload: &Object) -> BTreeSet<ObjectRef> {
    let found = references(workloads::pod_spec(workload), &workload.id().namespace);
    found.into_iter().map(|reference| reference.id).collect()
}

/// A place in a pod's spec that names a ConfigMap or a Secret.
pub(crate) struct Reference {
    pub id: ObjectRef,
    pub is_optional: bool,
}

pub(crate) fn references(value: &Value, namespace: &str) -> Vec<Reference> {
    let mut found: Vec<_> = value.items().iter().flat_map(|item| references(item, namespace)).collect();
    for (key, child) in value.entries() {
        let name = child["name"].as_str().or(child["secretName"].as_str());
        let to =
            |kind, name| Reference { id: ObjectRef::of(kind, namespace, name), is_optional: child["optional"] == true };
        match (key.as_str(), name) {
            ("configMap" | "configMapRef" | "configMapKeyRef", Some(name)) => found.push(to(CONFIG_MAP, name)),
            ("secret" | "secretRef" | "secretKeyRef", Some(name)) => found.push(to(SECRET, name)),
            _ => found.extend(references(child, namespace)),
        }
    }
    found
}
