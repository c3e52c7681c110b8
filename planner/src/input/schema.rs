//! Finds misspelled fields and wrong types, by reading a manifest through its Kubernetes type.

use std::borrow::Cow;

use k8s_openapi::Resource;
use k8s_openapi::api::{apps, autoscaling, batch, core, networking, policy, rbac, storage};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use crate::k8s::error::Flaw;
use crate::k8s::json::Json;
use crate::k8s::reader::read;

/// Other kinds have only their metadata checked here. The server's dry run checks the rest.
pub(super) fn check(object: &Value, lenient: bool) -> Result<(), Flaw> {
    macro_rules! check_as_one_of {
        ($($kind:ty),* $(,)?) => {$(
            if object["kind"] == <$kind>::KIND && object["apiVersion"] == <$kind>::API_VERSION {
                return read::<$kind>(&without_base64(object), lenient).map(drop);
            }
        )*};
    }
    check_as_one_of!(
        apps::v1::DaemonSet,
        apps::v1::Deployment,
        apps::v1::StatefulSet,
        autoscaling::v2::HorizontalPodAutoscaler,
        batch::v1::CronJob,
        batch::v1::Job,
        core::v1::ConfigMap,
        core::v1::Namespace,
        core::v1::PersistentVolumeClaim,
        core::v1::Pod,
        core::v1::Secret,
        core::v1::Service,
        core::v1::ServiceAccount,
        networking::v1::Ingress,
        networking::v1::NetworkPolicy,
        policy::v1::PodDisruptionBudget,
        rbac::v1::ClusterRole,
        rbac::v1::ClusterRoleBinding,
        rbac::v1::Role,
        rbac::v1::RoleBinding,
        storage::v1::StorageClass,
    );
    read::<ObjectMeta>(&object["metadata"], lenient).map(drop).map_err(|flaw| flaw.under("metadata"))
}

/// The types reject base64 that the server takes, and their errors quote it.
fn without_base64(object: &Value) -> Cow<'_, Value> {
    let field = if object["kind"] == "Secret" { "data" } else { "binaryData" };
    if object[field].is_null() {
        return Cow::Borrowed(object);
    }
    let mut object = object.clone();
    let values = object.at_mut(&[field]).and_then(Value::as_object_mut).into_iter().flat_map(|map| map.values_mut());
    values.filter(|value| value.is_string()).for_each(|value| *value = "".into());
    Cow::Owned(object)
}
