//! The fields that can't change, in the kinds that we know how to replace or must never replace.

use serde_json::Value;

use crate::k8s::json::Json;
use crate::k8s::kinds::is_built_in;
use crate::k8s::object::{ObjectRef, SERVICE};

pub(crate) fn changed(id: &ObjectRef, before: &Value, after: &Value) -> Vec<&'static str> {
    let is_frozen = before["immutable"] == true;
    let fields: &[&str] = match id.kind.as_str() {
        _ if !is_built_in(&id.api_version) => &[],
        "StatefulSet" => {
            &["spec.volumeClaimTemplates", "spec.selector", "spec.serviceName", "spec.podManagementPolicy"]
        }
        "Deployment" | "DaemonSet" | "ReplicaSet" => &["spec.selector"],
        "Job" => &[
            "spec.template",
            "spec.selector",
            "spec.completions",
            "spec.completionMode",
            "spec.podFailurePolicy",
            "spec.successPolicy",
            "spec.backoffLimitPerIndex",
            "spec.managedBy",
        ],
        "Pod" => &["spec"],
        "ConfigMap" if is_frozen => &["data", "binaryData", "immutable"],
        "Secret" if is_frozen => &["data", "type", "immutable"],
        "Secret" => &["type"],
        // An ExternalName Service has no address to lose.
        "Service" if [before, after].iter().all(|service| service["spec"]["type"] != "ExternalName") => {
            &["spec.clusterIP", "spec.loadBalancerClass"]
        }
        "RoleBinding" | "ClusterRoleBinding" => &["roleRef"],
        "StorageClass" => &["provisioner", "parameters", "reclaimPolicy", "volumeBindingMode"],
        "PriorityClass" => &["value", "preemptionPolicy"],
        "IngressClass" => &["spec.controller"],
        "RuntimeClass" => &["handler"],
        "PersistentVolumeClaim" => &["spec.selector", "spec.dataSource"],
        "CustomResourceDefinition" => &["spec.scope", "spec.names.kind"],
        _ => &[],
    };
    let differs = |field: &&str| {
        let path: Vec<_> = field.split('.').collect();
        before.at(&path) != after.at(&path)
    };
    fields.iter().copied().filter(differs).collect()
}

/// A headless Service that omits `clusterIP` is accepted, and stays headless.
pub(crate) fn is_silently_kept(id: &ObjectRef, before: &Value, after: &Value) -> bool {
    let (old, new) = (&before["spec"], &after["spec"]);
    id.is(SERVICE) && old["clusterIP"] == "None" && new["clusterIP"].is_null() && new["type"] != "ExternalName"
}
