//! Warns when configuration changes under pods that will not restart.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::k8s::json::Json;
use crate::k8s::object::{CONFIG_MAP, DAEMON_SET, DEPLOYMENT, Object, ObjectRef, SECRET, SET};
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
        let is_running = id.is_any(&[SET, DEPLOYMENT, DAEMON_SET]) && view.observed.get(id).is_some();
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
    let mut found = BTreeSet::new();
    references(&workload.spec()["template"]["spec"], &workload.id().namespace, &mut found);
    found
}

fn references(value: &Value, namespace: &str, found: &mut BTreeSet<ObjectRef>) {
    value.items().iter().for_each(|item| references(item, namespace, found));
    for (key, child) in value.entries() {
        let name = child["name"].as_str().or(child["secretName"].as_str());
        match (key.as_str(), name) {
            ("configMap" | "configMapRef" | "configMapKeyRef", Some(name)) => {
                found.insert(ObjectRef::of(CONFIG_MAP, namespace, name));
            }
            ("secret" | "secretRef" | "secretKeyRef", Some(name)) => {
                found.insert(ObjectRef::of(SECRET, namespace, name));
            }
            _ => references(child, namespace, found),
        }
    }
}
