//! Kubernetes objects, kept as raw JSON because typed structs drop the fields that they don't know.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::json::Json;

/// Names one object. Two references that differ only in their API version are equal.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ObjectRef {
    /// Such as `apps/v1`.
    pub api_version: String,
    /// Such as `StatefulSet`.
    pub kind: String,
    /// Empty for a cluster-scoped object.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The object's name.
    pub name: String,
}

/// A kind of object that the planner knows by name: its API version, then its kind.
pub(crate) type Kind = (&'static str, &'static str);

pub(crate) const ACCOUNT: Kind = ("v1", "ServiceAccount");
pub(crate) const BUDGET: Kind = ("policy/v1", "PodDisruptionBudget");
pub(crate) const CLAIM: Kind = ("v1", "PersistentVolumeClaim");
pub(crate) const CONFIG_MAP: Kind = ("v1", "ConfigMap");
pub(crate) const CRD: Kind = ("apiextensions.k8s.io/v1", "CustomResourceDefinition");
pub(crate) const DAEMON_SET: Kind = ("apps/v1", "DaemonSet");
pub(crate) const DEPLOYMENT: Kind = ("apps/v1", "Deployment");
pub(crate) const EVENT: Kind = ("v1", "Event");
pub(crate) const JOB: Kind = ("batch/v1", "Job");
pub(crate) const NAMESPACE: Kind = ("v1", "Namespace");
pub(crate) const NODE: Kind = ("v1", "Node");
pub(crate) const POD: Kind = ("v1", "Pod");
pub(crate) const QUOTA: Kind = ("v1", "ResourceQuota");
pub(crate) const REVISION: Kind = ("apps/v1", "ControllerRevision");
pub(crate) const SECRET: Kind = ("v1", "Secret");
pub(crate) const SERVICE: Kind = ("v1", "Service");
pub(crate) const SET: Kind = ("apps/v1", "StatefulSet");
pub(crate) const STORAGE_CLASS: Kind = ("storage.k8s.io/v1", "StorageClass");
pub(crate) const VOLUME: Kind = ("v1", "PersistentVolume");

pub(crate) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

impl ObjectRef {
    /// `namespace` is empty for a cluster-scoped object.
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: impl Into<String>) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    pub(crate) fn of((api_version, kind): Kind, namespace: &str, name: impl Into<String>) -> Self {
        Self::new(api_version, kind, namespace, name)
    }

    pub(crate) fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    pub(crate) fn is(&self, (api_version, kind): Kind) -> bool {
        self.kind == kind && (self.api_version == api_version || self.group() == group_of(api_version))
    }

    pub(crate) fn is_any(&self, kinds: &[Kind]) -> bool {
        kinds.iter().any(|kind| self.is(*kind))
    }

    /// Deleting one of these can delete data.
    pub(crate) fn holds_data(&self) -> bool {
        self.is_any(&[CLAIM, VOLUME, NAMESPACE, CRD])
    }

    /// The key of the object's entries in the record.
    pub(crate) fn key(&self) -> String {
        format!("{}/{}/{}", self.kind, self.namespace, self.name)
    }

    /// An object with this identity and nothing else.
    pub(crate) fn skeleton(&self) -> Value {
        let mut body = json!({"apiVersion": self.api_version, "kind": self.kind, "metadata": {"name": self.name}});
        if !self.namespace.is_empty() {
            body.put(&["metadata", "namespace"], &*self.namespace);
        }
        body
    }
}

impl Ord for ObjectRef {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_group =
            || if self.api_version == other.api_version { Ordering::Equal } else { self.group().cmp(other.group()) };
        let by_kind = self.kind.cmp(&other.kind).then_with(by_group);
        by_kind.then_with(|| self.namespace.cmp(&other.namespace)).then_with(|| self.name.cmp(&other.name))
    }
}

impl PartialOrd for ObjectRef {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ObjectRef {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ObjectRef {}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// One object. Cloning is cheap.
#[derive(Clone)]
pub struct Object(Arc<Parts>);

struct Parts {
    id: ObjectRef,
    // The rules ask every pod and claim for these three, and a look into the JSON misses the cache at each key.
    uid: Box<str>,
    controller_uid: Option<Box<str>>,
    is_terminating: bool,
    body: Value,
    packed: Option<Box<Packed>>,
}

/// `metadata.managedFields`, taken out of the body. As a tree it is half of most objects, and as text a tenth of that.
struct Packed {
    managed_fields: Box<str>,
    /// The body with them put back, once someone has asked for that.
    whole: OnceLock<Value>,
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.json() == other.json()
    }
}

impl Object {
    /// `None` unless the JSON has an `apiVersion`, a `kind` and a `metadata.name`.
    pub fn new(json: Value) -> Option<Self> {
        let metadata = &json["metadata"];
        let (api_version, kind) = (json["apiVersion"].as_str()?, json["kind"].as_str()?);
        let id = ObjectRef::new(api_version, kind, metadata["namespace"].text(), metadata["name"].as_str()?);
        Some(Self::named(id, json))
    }

    fn named(id: ObjectRef, json: Value) -> Self {
        let metadata = &json["metadata"];
        let (uid, is_terminating) = (metadata["uid"].text().into(), !metadata["deletionTimestamp"].is_null());
        let controller_uid = controller_in(metadata).map(|owner| owner["uid"].text().into());
        Self(Arc::new(Parts { id, uid, controller_uid, is_terminating, body: json, packed: None }))
    }

    /// The same object as [`new`](Self::new) makes, in less memory. Its `managedFields` may be JSON text already.
    pub(crate) fn packed(mut json: Value) -> Option<Self> {
        pack(&mut json);
        let managed_fields = json.remove(&["metadata", "managedFields"]);
        let mut object = Self::new(json)?;
        Arc::get_mut(&mut object.0)?.packed = managed_fields
            .map(|fields| Box::new(Packed { managed_fields: fields.text().into(), whole: OnceLock::new() }));
        Some(object)
    }

    /// The object's identity.
    pub fn id(&self) -> &ObjectRef {
        &self.0.id
    }

    /// The whole object. It may hold secret values.
    pub fn json(&self) -> &Value {
        let Some(packed) = &self.0.packed else { return self.body() };
        packed.whole.get_or_init(|| {
            let mut whole = self.body().clone();
            whole["metadata"]["managedFields"] = self.managed_fields().into_owned();
            whole
        })
    }

    /// The object, for all but its `managedFields`, which this may lack.
    pub(crate) fn body(&self) -> &Value {
        &self.0.body
    }

    pub(crate) fn managed_fields(&self) -> Cow<'_, Value> {
        match &self.0.packed {
            Some(packed) => Cow::Owned(serde_json::from_str(&packed.managed_fields).unwrap_or_default()),
            None => Cow::Borrowed(&self.metadata()["managedFields"]),
        }
    }

    /// Empty for an object that is not from a cluster.
    pub fn uid(&self) -> &str {
        &self.0.uid
    }

    pub(crate) fn known_uid(&self) -> Option<String> {
        (!self.uid().is_empty()).then(|| self.uid().into())
    }

    /// A copy with an edit that leaves the identity alone.
    pub(crate) fn edited(&self, edit: impl FnOnce(&mut Value)) -> Self {
        let mut json = self.json().clone();
        edit(&mut json);
        Self::named(self.id().clone(), json)
    }

    /// As [`edited`](Self::edited), with no copy if nothing else holds the object.
    pub(crate) fn into_edited(mut self, edit: impl FnOnce(&mut Value)) -> Self {
        let Some(parts) = Arc::get_mut(&mut self.0).filter(|parts| parts.packed.is_none()) else {
            return self.edited(edit);
        };
        let mut json = parts.body.take();
        edit(&mut json);
        Self::named(parts.id.clone(), json)
    }

    pub(crate) fn metadata(&self) -> &Value {
        &self.body()["metadata"]
    }

    pub(crate) fn spec(&self) -> &Value {
        &self.body()["spec"]
    }

    pub(crate) fn status(&self) -> &Value {
        &self.body()["status"]
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.metadata()["labels"][key].as_str()
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata()["annotations"][key].as_str()
    }

    pub(crate) fn is_terminating(&self) -> bool {
        self.0.is_terminating
    }

    pub(crate) fn has_finalizer(&self, name: &str) -> bool {
        self.metadata()["finalizers"].items().iter().any(|own| own == name)
    }

    pub(crate) fn owners(&self) -> &[Value] {
        self.metadata()["ownerReferences"].items()
    }

    pub(crate) fn is_owned_by(&self, owner: &Object) -> bool {
        self.owners().iter().any(|reference| reference["uid"].text() == owner.uid())
    }

    pub(crate) fn controller(&self) -> Option<&Value> {
        controller_in(self.metadata())
    }

    pub(crate) fn controller_uid(&self) -> Option<&str> {
        self.0.controller_uid.as_deref()
    }

    /// The status condition of this type, if it is true.
    pub(crate) fn condition(&self, name: &str) -> Option<&Value> {
        self.status()["conditions"].items().iter().find(|c| c["type"] == name && c["status"] == "True")
    }

    /// Whether the status describes the present spec.
    pub(crate) fn is_synced(&self) -> bool {
        self.status()["observedGeneration"].int() >= self.metadata()["generation"].int()
    }
}

/// Prints only the identity, as the body may hold secret values.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id().fmt(f)
    }
}

fn controller_in(metadata: &Value) -> Option<&Value> {
    metadata["ownerReferences"].items().iter().find(|owner| owner["controller"] == true)
}

/// Turns an object's `managedFields` into JSON text, for [`Object::packed`].
pub(crate) fn pack(object: &mut Value) {
    if let Some(fields) = object.at_mut(&["metadata", "managedFields"]).filter(|fields| !fields.is_string()) {
        *fields = fields.to_string().into();
    }
}

/// The object without its status and the metadata that only the server writes.
pub(crate) fn content(object: &Value) -> Value {
    const BOOKKEEPING: [&str; 8] = [
        "creationTimestamp",
        "deletionGracePeriodSeconds",
        "deletionTimestamp",
        "generation",
        "managedFields",
        "resourceVersion",
        "selfLink",
        "uid",
    ];
    let copy = |map: &Value, skip: &[&str]| -> Value {
        map.entries().filter(|(key, _)| !skip.contains(&key.as_str())).map(|(k, v)| (k.clone(), v.clone())).collect()
    };
    let mut content = copy(object, &["status", "metadata"]);
    content.put(&["metadata"], copy(&object["metadata"], &BOOKKEEPING));
    content
}

/// Whether a label selector, with `matchLabels` and `matchExpressions`, selects these labels.
pub(crate) fn selects(selector: &Value, labels: &Value) -> bool {
    let holds = |expression: &Value| {
        let value = &labels[expression["key"].text()];
        match expression["operator"].text() {
            "In" => expression["values"].items().contains(value),
            "NotIn" => !expression["values"].items().contains(value),
            "Exists" => !value.is_null(),
            _ => value.is_null(),
        }
    };
    selector["matchLabels"].entries().all(|(key, value)| labels[key] == *value)
        && selector["matchExpressions"].items().iter().all(holds)
}

/// Whether a PodDisruptionBudget selects these labels. With no selector it selects nothing, and with an empty one all.
pub(crate) fn covers(budget: &Object, labels: &Value) -> bool {
    budget.spec()["selector"].is_object() && selects(&budget.spec()["selector"], labels)
}
