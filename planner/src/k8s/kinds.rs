//! What is known of kinds without asking a cluster.

use super::object::{CRD, DAEMON_SET, DEPLOYMENT, JOB, NAMESPACE, ObjectRef, POD, SET, group_of};

/// Whether Kubernetes itself defines the group. Its kinds get defaults and drop empty values; custom ones need not.
pub(crate) fn is_built_in(api_version: &str) -> bool {
    let group = group_of(api_version);
    let k8s_groups = [
        "admissionregistration",
        "apiextensions",
        "apiregistration",
        "coordination",
        "discovery",
        "flowcontrol.apiserver",
        "networking",
        "node",
        "rbac.authorization",
        "scheduling",
        "storage",
    ];
    !group.contains('.') || group.strip_suffix(".k8s.io").is_some_and(|name| k8s_groups.contains(&name))
}

pub(crate) fn is_cluster_scoped(api_version: &str, kind: &str) -> bool {
    const KINDS: [&str; 20] = [
        "APIService",
        "CSIDriver",
        "ClusterRole",
        "ClusterRoleBinding",
        "CustomResourceDefinition",
        "FlowSchema",
        "IngressClass",
        "MutatingAdmissionPolicy",
        "MutatingWebhookConfiguration",
        "Namespace",
        "Node",
        "PersistentVolume",
        "PriorityClass",
        "PriorityLevelConfiguration",
        "RuntimeClass",
        "StorageClass",
        "ValidatingAdmissionPolicy",
        "ValidatingAdmissionPolicyBinding",
        "ValidatingWebhookConfiguration",
        "VolumeAttributesClass",
    ];
    is_built_in(api_version) && KINDS.contains(&kind)
}

/// What replaced an API that Kubernetes has removed.
pub(crate) fn successor(id: &ObjectRef) -> Option<&'static str> {
    Some(match (id.api_version.as_str(), id.kind.as_str()) {
        ("policy/v1beta1" | "extensions/v1beta1", "PodSecurityPolicy") => "Pod Security Admission",
        ("extensions/v1beta1", "Ingress" | "NetworkPolicy") => "networking.k8s.io/v1",
        ("networking.k8s.io/v1beta1", "Ingress" | "IngressClass") => "networking.k8s.io/v1",
        ("extensions/v1beta1" | "apps/v1beta1" | "apps/v1beta2", _) => "apps/v1",
        ("policy/v1beta1", _) => "policy/v1",
        ("batch/v1beta1" | "batch/v2alpha1", _) => "batch/v1",
        ("autoscaling/v2beta1" | "autoscaling/v2beta2", _) => "autoscaling/v2",
        ("rbac.authorization.k8s.io/v1beta1" | "rbac.authorization.k8s.io/v1alpha1", _) => {
            "rbac.authorization.k8s.io/v1"
        }
        ("apiextensions.k8s.io/v1beta1", _) => "apiextensions.k8s.io/v1",
        ("apiregistration.k8s.io/v1beta1", _) => "apiregistration.k8s.io/v1",
        ("admissionregistration.k8s.io/v1beta1", kind) if kind.ends_with("WebhookConfiguration") => {
            "admissionregistration.k8s.io/v1"
        }
        ("coordination.k8s.io/v1beta1", "Lease") => "coordination.k8s.io/v1",
        ("discovery.k8s.io/v1beta1", _) => "discovery.k8s.io/v1",
        ("node.k8s.io/v1beta1", _) => "node.k8s.io/v1",
        ("scheduling.k8s.io/v1beta1", "PriorityClass") => "scheduling.k8s.io/v1",
        ("storage.k8s.io/v1beta1", kind) if kind != "VolumeAttributesClass" => "storage.k8s.io/v1",
        (version, _) if version.starts_with("flowcontrol.apiserver.k8s.io/v1beta") => "flowcontrol.apiserver.k8s.io/v1",
        _ => return None,
    })
}

/// The order in which kinds are written. Pruning goes in reverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tier {
    /// Namespaces and CRDs.
    Foundation,
    /// Accounts, roles, configuration, storage and Services.
    Configuration,
    /// Only an administrator may bind a role that is not there yet.
    Binding,
    Workload,
    /// Custom resources and autoscalers, which often refer to workloads.
    Extension,
    /// Webhooks, which would reject writes until their servers are up.
    Interceptor,
}

pub(crate) fn tier(id: &ObjectRef) -> Tier {
    match id.kind.as_str() {
        _ if id.is_any(&[NAMESPACE, CRD]) => Tier::Foundation,
        _ if id.is_any(&[SET, DEPLOYMENT, DAEMON_SET, JOB, POD]) => Tier::Workload,
        _ if !is_built_in(&id.api_version) => Tier::Extension,
        "CronJob" | "ReplicaSet" | "ReplicationController" => Tier::Workload,
        "RoleBinding" | "ClusterRoleBinding" => Tier::Binding,
        "HorizontalPodAutoscaler" | "Ingress" => Tier::Extension,
        "APIService" | "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => Tier::Interceptor,
        _ => Tier::Configuration,
    }
}

/// Where a workload of this kind has its pods' spec.
pub(crate) fn pod_spec_path(id: &ObjectRef) -> &'static [&'static str] {
    match id.kind.as_str() {
        "Pod" => &["spec"],
        "CronJob" => &["spec", "jobTemplate", "spec", "template", "spec"],
        _ => &["spec", "template", "spec"],
    }
}
