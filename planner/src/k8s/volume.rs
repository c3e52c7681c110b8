//! PersistentVolumeClaims, and the templates that they are made from.

use std::collections::BTreeSet;

use serde_json::Value;

use super::json::Json;
use super::quantity::Quantity;

pub(crate) const SIZE: [&str; 4] = ["spec", "resources", "requests", "storage"];
const LEGACY_CLASS: &str = "volume.beta.kubernetes.io/storage-class";

/// A claim, or a claim template.
#[derive(Clone)]
pub(crate) struct Volume {
    pub name: String,
    pub size: Option<Quantity>,
    /// `None` leaves it to the cluster's default.
    pub class: Option<String>,
    pub access_modes: BTreeSet<String>,
    pub mode: String,
}

impl Volume {
    pub fn parse(claim: &Value) -> Self {
        let spec = &claim["spec"];
        let class = claim["metadata"]["annotations"][LEGACY_CLASS].as_str().or(spec["storageClassName"].as_str());
        Self {
            name: claim["metadata"]["name"].text().into(),
            size: Quantity::from_json(claim.at(&SIZE)),
            class: class.map(String::from),
            access_modes: spec["accessModes"].items().iter().map(|mode| mode.text().into()).collect(),
            mode: spec["volumeMode"].as_str().unwrap_or("Filesystem").into(),
        }
    }
}

pub(crate) fn set_class(claim: &mut Value, class: &str) {
    claim.remove(&["metadata", "annotations", LEGACY_CLASS]);
    claim.put(&["spec", "storageClassName"], class);
}
