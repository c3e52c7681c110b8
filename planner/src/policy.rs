//! The `StatefulApp` document, which names an application.

use serde::Deserialize;
use serde_json::Value;

use crate::json::Json;
use crate::manifest::{Flaw, read};

pub(crate) const GROUP: &str = "stsplan.dev";
const API_VERSION: &str = "stsplan.dev/v1alpha1";

#[derive(Clone, Debug)]
pub(crate) struct StatefulApp {
    pub name: String,
    pub namespace: Option<String>,
}

#[derive(Deserialize)]
struct Document {
    #[serde(default)]
    spec: Option<Spec>,
}

#[derive(Default, Deserialize)]
struct Spec {
    #[serde(default)]
    resources: Vec<Value>,
}

impl StatefulApp {
    /// The document, and the manifests in its `spec.resources`.
    pub fn parse(mut value: Value) -> Result<(Self, Vec<Value>), Flaw> {
        for (field, expected) in [("apiVersion", API_VERSION), ("kind", "StatefulApp")] {
            if value.remove(&[field]).is_none_or(|found| found != expected) {
                return Err(Flaw::new(&[field], format!("expected {expected}")));
            }
        }
        value.remove(&["status"]);
        let metadata = value.remove(&["metadata"]).unwrap_or_default();
        let document: Document = read(&value, false)?;
        let namespace = metadata["namespace"].as_str().filter(|name| !name.is_empty()).map(String::from);
        Ok((Self { name: metadata["name"].text().into(), namespace }, document.spec.unwrap_or_default().resources))
    }
}
