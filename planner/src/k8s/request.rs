//! Reads and writes of the Kubernetes API, as plain data.

use std::fmt;

use serde_json::{Value, json};

use super::json::Json;
use super::object::{Kind, Object, ObjectRef};

/// The field manager that all writes go under.
pub const FIELD_MANAGER: &str = "stsplan";

/// One list of objects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Query {
    /// Such as `apps/v1`.
    pub api_version: String,
    /// Such as `StatefulSet`.
    pub kind: String,
    /// Empty for a cluster-scoped kind, and for all namespaces.
    pub namespace: String,
    /// Only the object of this name.
    pub name: Option<String>,
    /// A label selector: `key`, `!key` or `key=value`, or several of those with commas.
    pub label: Option<String>,
    /// A field selector: `path=value`.
    pub field: Option<String>,
    /// The planner can do without this list, so a refusal to give it is no error.
    pub optional: bool,
}

impl Query {
    /// Every object of a kind in a namespace.
    pub fn all(api_version: &str, kind: &str, namespace: &str) -> Self {
        let (api_version, kind, namespace) = (api_version.into(), kind.into(), namespace.into());
        Self { api_version, kind, namespace, name: None, label: None, field: None, optional: false }
    }

    /// One object.
    pub fn one(id: &ObjectRef) -> Self {
        Self { name: Some(id.name.clone()), ..Self::all(&id.api_version, &id.kind, &id.namespace) }
    }

    pub(crate) fn of((api_version, kind): Kind, namespace: &str) -> Self {
        Self::all(api_version, kind, namespace)
    }

    /// One object, as a list that can be watched.
    pub(crate) fn watching(id: &ObjectRef) -> Self {
        Self {
            field: Some(format!("metadata.name={}", id.name)),
            ..Self::all(&id.api_version, &id.kind, &id.namespace)
        }
    }

    pub(crate) fn labelled(self, selector: &str) -> Self {
        Self { label: Some(selector.into()), ..self }
    }

    /// The objects that have all the labels of this map.
    pub(crate) fn with_labels(self, labels: &Value) -> Self {
        let pairs: Vec<_> = labels.entries().map(|(key, value)| format!("{key}={}", value.text())).collect();
        Self { label: (!pairs.is_empty()).then(|| pairs.join(",")), ..self }
    }

    /// The same list, as one that can be done without.
    #[must_use]
    pub(crate) fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    /// Whether the list would hold this object.
    pub(crate) fn matches(&self, object: &Object) -> bool {
        let id = object.id();
        let has_label = |selector: &str| match selector.split_once('=') {
            Some((key, value)) => object.label(key) == Some(value),
            None => object.label(selector.trim_start_matches('!')).is_some() != selector.starts_with('!'),
        };
        let has_field = |selector: &String| {
            let (path, value) = selector.split_once('=').unwrap_or_default();
            let own = object.body().at(&path.split('.').collect::<Vec<_>>());
            *own == value || value.parse::<bool>().is_ok_and(|flag| *own == flag)
        };
        let namespace = if self.namespace.is_empty() && self.name.is_none() { &id.namespace } else { &self.namespace };
        *id == ObjectRef::new(&self.api_version, &self.kind, namespace, self.name.as_ref().unwrap_or(&id.name))
            && self.label.as_ref().is_none_or(|label| label.split(',').all(has_label))
            && self.field.as_ref().is_none_or(has_field)
    }
}

/// How a [`Request`] writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verb {
    /// A forced server-side apply of the body.
    Apply,
    /// A POST of the body.
    Create,
    /// A JSON merge patch.
    Patch,
    /// A DELETE, whose body is its `DeleteOptions`.
    Delete,
    /// A POST of the body to a pod's `eviction` subresource.
    Evict,
    /// A strategic merge patch to a pod's `resize` subresource.
    Resize,
}

/// One write. Its preconditions are in its body, as the API server takes them.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct Request {
    /// How to write.
    pub verb: Verb,
    /// What to write to.
    pub target: ObjectRef,
    /// What to send. It may hold secret values.
    pub body: Value,
    /// Whether the server only checks the write.
    pub dry_run: bool,
}

/// An apply creates an absent object whatever its resourceVersion says, and no stored object has this one.
const NO_STORED_VERSION: &str = "1";

impl Request {
    /// A write with no preconditions but those in `body`.
    pub fn new(verb: Verb, target: ObjectRef, body: Value) -> Self {
        Self { verb, target, body, dry_run: false }
    }

    /// Creates by apply, so that we own no defaults. It fails with 409 if the object exists.
    pub(crate) fn create(target: &ObjectRef, mut body: Value) -> Self {
        body.put(&["metadata", "resourceVersion"], NO_STORED_VERSION);
        Self::new(Verb::Apply, target.clone(), body)
    }

    /// Whether a 409 means that the object is there already.
    pub fn is_create(&self) -> bool {
        self.verb == Verb::Create || self.body["metadata"]["resourceVersion"] == NO_STORED_VERSION
    }

    /// Applies `body` if the object is still as observed. Without the UID, an apply would create a deleted object.
    pub(crate) fn apply(live: &Object, body: Value) -> Self {
        Self { verb: Verb::Apply, ..Self::patch(live, body) }
    }

    /// Patches the object if it is still as observed.
    pub fn patch(live: &Object, mut body: Value) -> Self {
        for key in ["uid", "resourceVersion"] {
            body.put(&["metadata", key], live.metadata()[key].clone());
        }
        Self::new(Verb::Patch, live.id().clone(), body)
    }

    /// Adds a finalizer, or removes it.
    pub(crate) fn set_finalizer(live: &Object, name: &str, is_set: bool) -> Self {
        let others = live.metadata()["finalizers"].items().iter().map(Json::text).filter(|other| *other != name);
        let finalizers: Vec<_> = others.chain(is_set.then_some(name)).collect();
        Self::patch(live, json!({"metadata": {"finalizers": finalizers}}))
    }

    /// Deletes the object if it is still as observed. `propagation` is `Background`, `Foreground` or `Orphan`.
    pub fn delete(live: &Object, propagation: &str) -> Self {
        let preconditions = json!({"uid": live.uid(), "resourceVersion": live.metadata()["resourceVersion"]});
        let options = json!({"propagationPolicy": propagation, "preconditions": preconditions});
        Self::new(Verb::Delete, live.id().clone(), options)
    }

    /// Evicts this pod and no successor. With `unchanged`, only while it is as observed.
    pub(crate) fn evict(pod: &Object, unchanged: bool) -> Self {
        let mut body = ObjectRef::new("policy/v1", "Eviction", &pod.id().namespace, &pod.id().name).skeleton();
        body.put(&["deleteOptions", "preconditions", "uid"], pod.uid());
        if unchanged {
            body.put(&["deleteOptions", "preconditions", "resourceVersion"], pod.metadata()["resourceVersion"].clone());
        }
        Self::new(Verb::Evict, pod.id().clone(), body)
    }

    /// The same write, expecting the object as our own last write left it.
    #[must_use]
    pub(crate) fn following(mut self, reply: &Value) -> Self {
        let (expected, written) = (&self.body["metadata"], &reply["metadata"]);
        if !expected["uid"].is_null() && expected["uid"] == written["uid"] {
            self.body.put(&["metadata", "resourceVersion"], written["resourceVersion"].clone());
        }
        self
    }

    /// The same write as a dry run, which status changes don't make conflict.
    pub(crate) fn rehearsed(mut self) -> Self {
        self.body.remove(&["metadata", "resourceVersion"]);
        self.body.remove(&["preconditions", "resourceVersion"]);
        if self.verb == Verb::Delete {
            // A DELETE that has a body ignores its query string.
            self.body.put(&["dryRun"], json!(["All"]));
        }
        Self { dry_run: true, ..self }
    }
}

/// Leaves out the body, which may hold secret values.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}{}", self.verb, self.target, if self.dry_run { " (dry run)" } else { "" })
    }
}

/// The API server's refusal of a request, or the lack of an answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct ApiError {
    /// The HTTP status, or 0 if there was no answer.
    pub code: u16,
    /// The server's words. They may quote secret values.
    pub message: String,
    /// The first field that the server blames, or empty.
    pub field: String,
}

const SEVERAL_BUDGETS: &str = "more than one PodDisruptionBudget";

impl ApiError {
    /// An error that blames no field.
    pub fn new(code: u16, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), field: String::new() }
    }

    /// Reads a `Status` object.
    pub(crate) fn from_status(code: u16, status: &Value) -> Self {
        let causes = status["details"]["causes"].items();
        // The second is from a Prometheus, behind the server's proxy.
        let message = status["message"].as_str().or(status["error"].as_str());
        let mut message = message.map_or_else(|| format!("HTTP status {code}"), String::from);
        // An eviction names its budget only in its cause.
        for cause in causes.iter().filter(|cause| cause["reason"] == "DisruptionBudget") {
            message = cause["message"].text().into();
        }
        Self { code, message, field: causes.first().map_or("", |cause| cause["field"].text()).into() }
    }

    /// The object is not as it was observed: observe again.
    pub fn is_conflict(&self) -> bool {
        // A wrong UID in an apply or a patch is reported as a change to an immutable field.
        matches!(self.code, 404 | 409) || (self.code == 422 && self.message.contains("metadata.uid"))
    }

    /// A PodDisruptionBudget refuses an eviction, or several match and none can allow it.
    pub(crate) fn is_budget_refusal(&self) -> bool {
        (self.code == 429 && self.message.contains("disruption budget")) || self.message.contains(SEVERAL_BUDGETS)
    }

    /// The server, or a webhook behind it, has given no verdict.
    pub(crate) fn is_outage(&self) -> bool {
        self.is_transient() && !self.is_budget_refusal()
    }

    /// The object refers to another that is not there.
    pub(crate) fn lacks_something(&self) -> bool {
        ["not found", "was found"].iter().any(|words| self.message.contains(words))
    }

    /// The request is not one that its account may make.
    pub(crate) fn lacks_right_to_create(&self) -> bool {
        self.code == 403 && self.message.contains("cannot create resource")
    }

    /// A new object needs an address, a port or a share of a quota that is in use.
    pub(crate) fn lacks_room(&self) -> bool {
        self.lacks_address() || self.exceeds_quota()
    }

    pub(crate) fn exceeds_quota(&self) -> bool {
        self.message.contains("exceeded quota")
    }

    /// A Service asks for an address or a node port that another has.
    pub(crate) fn lacks_address(&self) -> bool {
        self.message.contains("already allocated")
    }

    /// A claim's storage class is missing, or does not allow expansion.
    pub(crate) fn forbids_resize(&self) -> bool {
        self.message.contains("must support resize")
    }

    /// The same request may work later.
    pub fn is_transient(&self) -> bool {
        // These two faults come as 500s, though no retry mends them.
        let lasting = [SEVERAL_BUDGETS, "failed to create typed patch object"];
        matches!(self.code, 0 | 408 | 410 | 429 | 500..) && !lasting.iter().any(|text| self.message.contains(text))
    }
}
