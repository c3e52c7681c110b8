//! Finds misspelled fields and wrong types, by reading a manifest through its Kubernetes type.

use base64::alphabet::STANDARD;
use base64::engine::{Engine, GeneralPurpose, GeneralPurposeConfig};
use k8s_openapi::Resource;
use k8s_openapi::api::{apps, autoscaling, batch, core, networking, policy, rbac, storage};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Flaw;
use super::syntax::{Path, Segment};
use crate::json::Json;

/// Other kinds have only their metadata checked here. The server's dry run checks the rest.
pub(super) fn check(object: &Value, lenient: bool) -> Result<(), Flaw> {
    macro_rules! check_as_one_of {
        ($($kind:ty),* $(,)?) => {$(
            if object["kind"] == <$kind>::KIND && object["apiVersion"] == <$kind>::API_VERSION {
                return parse::<$kind>(&without_base64(object), lenient).map(drop);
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
    parse::<ObjectMeta>(&object["metadata"], lenient).map(drop).map_err(|mut flaw| {
        flaw.path.0.insert(0, Segment::Key("metadata".into()));
        flaw
    })
}

pub(crate) fn parse_strictly<T: DeserializeOwned>(value: &Value) -> Result<T, Flaw> {
    parse(value, false)
}

fn parse<T: DeserializeOwned>(value: &Value, lenient: bool) -> Result<T, Flaw> {
    let mut unknown = None;
    let mut note = |path: serde_ignored::Path<'_>| unknown = unknown.take().or_else(|| Some(ignored_path(&path)));
    let parsed = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(value, &mut note));
    let parsed = parsed.map_err(|error| {
        let segment = |segment: &serde_path_to_error::Segment| match segment {
            serde_path_to_error::Segment::Seq { index } => Segment::Index(*index),
            other => Segment::Key(other.to_string()),
        };
        Flaw { path: Path(error.path().iter().map(segment).collect()), cause: reword(&error.inner().to_string()) }
    })?;
    match unknown.filter(|_| !lenient) {
        Some(path) => Err(Flaw { path, cause: "unknown field".into() }),
        None => Ok(parsed),
    }
}

fn ignored_path(path: &serde_ignored::Path<'_>) -> Path {
    use serde_ignored::Path::{Map, NewtypeStruct, NewtypeVariant, Root, Seq};
    let (parent, segment) = match path {
        Root => return Path::default(),
        Seq { parent, index } => (parent, Some(Segment::Index(*index))),
        Map { parent, key } => (parent, Some(Segment::Key(key.clone()))),
        serde_ignored::Path::Some { parent } | NewtypeStruct { parent } | NewtypeVariant { parent } => (parent, None),
    };
    let mut path = ignored_path(parent);
    path.0.extend(segment);
    path
}

/// serde quotes the value, which may be secret, and speaks of Rust's types.
fn reword(message: &str) -> String {
    let rest = message.strip_prefix("invalid type: ").or_else(|| message.strip_prefix("invalid value: "));
    let Some((found, expected)) = rest.and_then(|rest| rest.rsplit_once(", expected ")) else { return message.into() };
    let found = match found.split(' ').next().unwrap_or_default() {
        "string" => "a string",
        "integer" | "floating" => "a number",
        "boolean" => "a boolean",
        "sequence" => "a list",
        "map" => "a map",
        _ => "nothing",
    };
    let expected = match expected {
        "i32" | "i64" => "a whole number within range",
        "u32" | "u64" => "a whole number, 0 or more",
        "a sequence" => "a list",
        "IntOrString" => "a whole number or a string",
        "Quantity" | "Time" => "a string",
        name if name.starts_with(char::is_uppercase) || name.starts_with("struct ") => "a map",
        other => other,
    };
    let is_unquoted = expected == "a string" && ["a number", "a boolean"].contains(&found);
    format!("expected {expected}, found {found}{}", if is_unquoted { "; put it in quotes" } else { "" })
}

/// The types reject base64 that the server takes, and their errors quote it.
fn without_base64(object: &Value) -> Value {
    let mut object = object.clone();
    let field = if object["kind"] == "Secret" { "data" } else { "binaryData" };
    let values = object.at_mut(&[field]).and_then(Value::as_object_mut).into_iter().flat_map(|map| map.values_mut());
    values.filter(|value| value.is_string()).for_each(|value| *value = "".into());
    object
}

/// As lenient as the server: line breaks and stray trailing bits pass.
pub(crate) fn decode_base64(text: &str) -> Option<Vec<u8>> {
    let engine = GeneralPurpose::new(&STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));
    engine.decode(text.replace(['\r', '\n'], "")).ok()
}
