//! The document around the policy.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::Policy;
use crate::json::Json;
use crate::manifest::{Flaw, read};

pub(crate) const GROUP: &str = "stsplan.dev";
const API_VERSION: &str = "stsplan.dev/v1alpha1";
const KIND: &str = "StatefulApp";

#[derive(Clone, Debug)]
pub(crate) struct StatefulApp {
    pub name: String,
    pub namespace: Option<String>,
    pub policy: Policy,
}

#[derive(serde::Deserialize)]
struct Document {
    #[serde(default)]
    spec: Policy,
}

impl StatefulApp {
    pub fn id(namespace: &str, name: &str) -> crate::object::ObjectRef {
        crate::object::ObjectRef::new(API_VERSION, KIND, namespace, name)
    }

    /// The document, and the manifests in its `spec.resources`.
    pub fn parse(mut value: Value) -> Result<(Self, Vec<Value>), Flaw> {
        for (field, expected) in [("apiVersion", API_VERSION), ("kind", KIND)] {
            if value.remove(&[field]).is_none_or(|found| found != expected) {
                return Err(Flaw::new(&[field], format!("expected {expected}")));
            }
        }
        value.remove(&["status"]);
        let metadata = value.remove(&["metadata"]).unwrap_or_default();
        let resources = match value.remove(&["spec", "resources"]) {
            None | Some(Value::Null) => Vec::new(),
            Some(Value::Array(resources)) => resources,
            Some(_) => return Err(Flaw::new(&["spec", "resources"], "expected a list")),
        };
        value.retain_fields(&|field| !field.is_null());
        let Document { spec: policy } = read(&value, false)?;
        policy.check()?;
        let namespace = metadata["namespace"].as_str().filter(|name| !name.is_empty()).map(String::from);
        Ok((Self { name: metadata["name"].text().into(), namespace, policy }, resources))
    }
}

/// The JSON Schema of a `StatefulApp`.
pub fn schema() -> Value {
    let mut spec = SchemaSettings::draft07().into_generator().into_root_schema_for::<Policy>().to_value();
    spec.retain_fields(&|field| !field.is_null());
    let resources =
        json!({"description": "The application's manifests.", "type": "array", "items": {"type": "object"}});
    spec.put(&["properties", "resources"], resources);
    let [dialect, definitions, _] = ["$schema", "definitions", "title"].map(|key| spec.remove(&[key]));
    json!({
        "$schema": dialect, "title": KIND, "definitions": definitions,
        "type": "object", "required": ["apiVersion", "kind", "metadata"], "additionalProperties": false,
        "properties": {
            "apiVersion": {"const": API_VERSION}, "kind": {"const": KIND},
            "metadata": {"type": "object", "required": ["name"]}, "spec": spec, "status": {"type": "object"},
        },
    })
}
