//! The model's API server: preconditions, field ownership, defaults, validation and eviction.

use serde_json::{Value, json};

use super::World;
use crate::k8s::apply::defaults::{Place, canonical};
use crate::k8s::apply::fields::Fields;
use crate::k8s::apply::immutable;
use crate::k8s::apply::merge::predict;
use crate::k8s::json::{Json, overlay};
use crate::k8s::object::{BUDGET, CLAIM, Object, ObjectRef, POD, REVISION, SET, STORAGE_CLASS, content, selects};
use crate::k8s::request::{ApiError, FIELD_MANAGER, Request, Verb};
use crate::k8s::volume::{self, Volume};

impl World {
    /// Handles one write, and returns the reply.
    pub fn send(&mut self, request: &Request) -> Result<Value, ApiError> {
        self.send_as(FIELD_MANAGER, request)
    }

    /// Handles a write from another field manager, such as `kubectl-edit`.
    pub fn send_as(&mut self, manager: &str, request: &Request) -> Result<Value, ApiError> {
        let (id, body) = (&request.target, &request.body);
        if request.verb == Verb::Create || (request.verb == Verb::Apply && self.get(id).is_none()) {
            self.admit_new(id, body)?;
        }
        let Some(live) = self.get(id).cloned() else {
            return match request.verb {
                Verb::Apply if !body["metadata"]["uid"].is_null() => {
                    Err(ApiError::new(409, "uid mismatch: no such object"))
                }
                Verb::Apply | Verb::Create => self.create(manager, request),
                _ => Err(ApiError::new(404, format!("{id} not found"))),
            };
        };
        let expected = match request.verb {
            Verb::Create => return Err(ApiError::new(409, format!("{id} already exists"))),
            Verb::Delete => &body["preconditions"],
            Verb::Evict => &body["deleteOptions"]["preconditions"],
            Verb::Apply | Verb::Patch | Verb::Resize => &body["metadata"],
        };
        if request.verb == Verb::Evict {
            self.check_budgets(&live)?;
        }
        if ["uid", "resourceVersion"]
            .iter()
            .any(|key| !expected[key].is_null() && expected[key] != live.metadata()[key])
        {
            return Err(ApiError::new(409, format!("{id} has been modified")));
        }
        if matches!(request.verb, Verb::Delete | Verb::Evict) {
            let finalizer = match body["propagationPolicy"].text() {
                "Orphan" => Some("orphan"),
                "Foreground" => Some("foregroundDeletion"),
                _ => None,
            };
            if !request.dry_run {
                self.delete(&live, finalizer);
            }
            return Ok(json!({"kind": "Status", "status": "Success"}));
        }
        let mut new = match request.verb {
            Verb::Apply => applied(manager, body, &live),
            Verb::Resize => resized(body, &live),
            Verb::Patch | Verb::Create | Verb::Delete | Verb::Evict => patched(manager, body, &live),
        };
        if self.has_webhook && id.is(SET) {
            default_set(&mut new);
            self.pass_webhook(manager, &mut new, Some(&live))?;
        }
        if request.verb != Verb::Resize {
            self.admit(id, &mut new, Some(&live))?;
        }
        self.admit_image(id, &new)?;
        if new["spec"] != *live.spec() && !live.metadata()["generation"].is_null() {
            new.put(&["metadata", "generation"], live.metadata()["generation"].int() + 1);
        }
        Ok(if request.dry_run || new == *live.json() { new } else { self.reply_with_stored(new) })
    }

    fn create(&mut self, manager: &str, request: &Request) -> Result<Value, ApiError> {
        let mut new = content(&request.body);
        if request.verb == Verb::Apply {
            new.put(&["metadata", "managedFields"], json!([entry(manager, "Apply", &new, &Fields::of(&new))]));
        }
        if request.verb == Verb::Create && request.target.is(SET) {
            default_set(&mut new);
            new.put(&["metadata", "managedFields"], json!([entry(manager, "Update", &new, &Fields::of(&new))]));
        }
        if self.has_webhook && request.target.is(SET) {
            self.pass_webhook(manager, &mut new, None)?;
        }
        if let Some(prefix) = new["metadata"]["generateName"].as_str()
            && new["metadata"]["name"].is_null()
        {
            new.put(&["metadata", "name"], format!("{prefix}{:08}", self.version));
        }
        if request.target.group() == "apps" {
            new.put(&["metadata", "generation"], 1);
        }
        if request.target.is(CLAIM) {
            new.put(&["status", "phase"], "Pending");
        }
        self.admit(&request.target, &mut new, None)?;
        Ok(if request.dry_run { new } else { self.reply_with_stored(new) })
    }

    fn reply_with_stored(&mut self, new: Value) -> Value {
        self.store(new).map(|stored| stored.json().clone()).unwrap_or_default()
    }

    /// Webhooks and Pod Security, which come before the server finds a name taken.
    pub(super) fn admit_new(&self, id: &ObjectRef, new: &Value) -> Result<(), ApiError> {
        if self.is_webhook_down && id.is_any(&[POD, SET]) {
            Err(ApiError::new(500, "failed calling webhook: connection refused"))
        } else if id.is(POD) && self.has_bad_image(&new["spec"], "forbidden") {
            Err(ApiError::new(403, format!("pods {:?} is forbidden: violates PodSecurity", id.name)))
        } else {
            self.admit_image(id, new)
        }
    }

    fn admit_image(&self, id: &ObjectRef, new: &Value) -> Result<(), ApiError> {
        let is_rejected = id.is(SET) && self.has_bad_image(&new["spec"]["template"]["spec"], "rejected");
        if is_rejected {
            Err(ApiError::new(400, "admission webhook denied the request: the image is not signed"))
        } else {
            Ok(())
        }
    }

    /// Fills in defaults, and validates.
    pub(super) fn admit(&self, id: &ObjectRef, new: &mut Value, old: Option<&Object>) -> Result<(), ApiError> {
        let invalid =
            |field: &str, why: &str| ApiError { field: field.into(), ..ApiError::new(422, format!("{field}: {why}")) };
        if id.is(SET) {
            default_set(new);
            let strategy = &new["spec"]["updateStrategy"];
            if strategy["type"] == "OnDelete" && !strategy["rollingUpdate"].is_null() {
                return Err(invalid(
                    "spec.updateStrategy.rollingUpdate",
                    "only allowed for updateStrategy 'RollingUpdate'",
                ));
            }
            if !selects(&new["spec"]["selector"], &new["spec"]["template"]["metadata"]["labels"]) {
                return Err(invalid("spec.template.metadata.labels", "`selector` does not match template `labels`"));
            }
        }
        let Some(old) = old else {
            if id.is(SET) {
                self.default_template(id, new);
            } else if id.is(CLAIM) && new["spec"]["storageClassName"].is_null() {
                new.put(&["spec", "storageClassName"], self.default_class());
            }
            return Ok(());
        };
        let finalizers = |json: &Value| json["metadata"]["finalizers"].items().len();
        if old.is_terminating() && finalizers(new) > finalizers(old.json()) {
            return Err(invalid(
                "metadata.finalizers",
                "no new finalizers can be added if the object is being deleted",
            ));
        }
        if let Some(field) = immutable::changed(id, old.json(), new).first() {
            return Err(invalid(field, "field is immutable"));
        }
        if !id.is(CLAIM) {
            return Ok(());
        }
        let (before, after) = (Volume::parse(old.json()), Volume::parse(new));
        let class = self.get(&ObjectRef::of(STORAGE_CLASS, "", before.class.unwrap_or_default()));
        match after.size.cmp(&before.size) {
            std::cmp::Ordering::Equal => Ok(()),
            std::cmp::Ordering::Less if after.size <= volume::capacity(old) => {
                Err(invalid("spec.resources.requests.storage", "field can not be less than status.capacity"))
            }
            _ if old.status()["phase"] == "Pending" => Err(invalid("spec", "is immutable except for bound claims")),
            _ if class.is_some_and(|class| class.json()["allowVolumeExpansion"] != true) => {
                Err(ApiError::new(403, "the storageclass that provisions the pvc must support resize"))
            }
            _ => Ok(()),
        }
    }

    /// The model has no defaults for a pod template. But a revision from a real cluster shows what that would fill in.
    fn default_template(&self, id: &ObjectRef, set: &mut Value) {
        let plain = |template: &Value| canonical(template, Place::pod_template());
        let revisions = self.state.objects.named(REVISION, &id.namespace, &id.name);
        let mut templates = revisions.map(|revision| &revision.json()["data"]["spec"]["template"]);
        if let Some(template) = templates.find(|template| plain(template) == plain(&set["spec"]["template"])) {
            set.put(&["spec", "template"], template.clone());
        }
    }

    fn check_budgets(&self, pod: &Object) -> Result<(), ApiError> {
        let namespace = &pod.id().namespace;
        let covers = |budget: &Object, pod: &Object| selects(&budget.spec()["selector"], &pod.metadata()["labels"]);
        let budgets: Vec<_> =
            self.state.objects.named(BUDGET, namespace, "").filter(|budget| covers(budget, pod)).collect();
        let budget = match budgets[..] {
            _ if pod.is_terminating() || pod.status()["phase"] != "Running" => return Ok(()),
            [] => return Ok(()),
            [budget] => budget,
            _ => return Err(ApiError::new(500, "This pod has more than one PodDisruptionBudget")),
        };
        let is_healthy = |pod: &Object| pod.condition("Ready").is_some() && !pod.is_terminating();
        let pods: Vec<_> = self.state.objects.named(POD, namespace, "").filter(|pod| covers(budget, pod)).collect();
        let owners =
            self.state.objects.named(SET, namespace, "").filter(|set| pods.iter().any(|pod| pod.is_owned_by(set)));
        let expected: i64 = owners.map(|set| set.spec()["replicas"].int()).sum();
        let amount =
            |value: &Value| match value.text().strip_suffix('%').and_then(|percent| percent.parse::<i32>().ok()) {
                Some(percent) => (expected * i64::from(percent) + 99) / 100,
                None => value.int(),
            };
        let desired = match &budget.spec()["maxUnavailable"] {
            Value::Null => amount(&budget.spec()["minAvailable"]),
            most => expected.saturating_sub(amount(most)),
        };
        let healthy = pods.iter().filter(|pod| is_healthy(pod)).count() as i64;
        let is_allowed = if is_healthy(pod) {
            healthy > desired
        } else {
            healthy >= desired || budget.spec()["unhealthyPodEvictionPolicy"] == "AlwaysAllow"
        };
        let refusal = || {
            format!(
                "The disruption budget {} needs {desired} healthy pods and has {healthy} currently",
                budget.id().name
            )
        };
        if is_allowed { Ok(()) } else { Err(ApiError::new(429, refusal())) }
    }
}

fn entry(manager: &str, operation: &str, object: &Value, fields: &Fields) -> Value {
    json!({"manager": manager, "operation": operation, "apiVersion": object["apiVersion"], "fieldsV1": fields.to_json()})
}

/// The fields of one entry of `managedFields`, and the other entries.
fn split<'a>(manager: &str, operation: &str, live: &'a Object) -> (Fields, Vec<(&'a Value, Fields)>) {
    let entries =
        live.metadata()["managedFields"].items().iter().map(|entry| (entry, Fields::parse(&entry["fieldsV1"])));
    let (own, others): (Vec<_>, Vec<_>) =
        entries.partition(|(e, _)| e["manager"] == manager && e["operation"] == operation);
    (own.into_iter().next().map(|(_, fields)| fields).unwrap_or_default(), others)
}

/// Whoever changes a field takes it from its other owners.
fn set_managers(new: &mut Value, live: &Object, own: Value, others: Vec<(&Value, Fields)>) {
    let remaining = others.into_iter().filter_map(|(entry, fields)| {
        let kept = fields.without(&fields.changed(live.json(), new));
        let mut entry = entry.clone();
        entry.put(&["fieldsV1"], kept.to_json());
        (!kept.is_leaf()).then_some(entry)
    });
    let entries: Value = remaining.chain([own]).collect();
    new.put(&["metadata", "managedFields"], entries);
}

fn applied(manager: &str, body: &Value, live: &Object) -> Value {
    let body = content(body);
    let (ours, others) = split(manager, "Apply", live);
    let mut theirs = Fields::default();
    others.iter().for_each(|(_, fields)| theirs.add(fields.without_bare_maps()));
    let mut new = predict(&body, live.json(), &ours, &theirs);
    // The planner's prediction takes this field to be ours by then. A server goes by who does own it.
    let rolling = ["spec", "updateStrategy", "rollingUpdate"];
    if new["spec"]["updateStrategy"]["type"] == "OnDelete"
        && body.at(&rolling).is_null()
        && (ours.at(&rolling).is_none() || theirs.at(&rolling).is_some())
    {
        new.put(&rolling, live.json().at(&rolling).clone());
    }
    set_managers(&mut new, live, entry(manager, "Apply", &body, &Fields::of(&body)), others);
    new
}

fn patched(manager: &str, patch: &Value, live: &Object) -> Value {
    let mut new = live.json().clone();
    overlay(&mut new, patch);
    // The server fills in defaults first, so a patch that sets a default's field to null does not give that field up.
    if live.id().is(SET) {
        default_set(&mut new);
    }
    // The model tracks owners only of objects that were applied.
    if patch["metadata"]["managedFields"].is_null() && live.metadata()["managedFields"][0]["fieldsV1"].is_object() {
        let (earlier, others) = split(manager, "Update", live);
        let mut fields = earlier.without(&earlier.changed(live.json(), &new));
        fields.add(Fields::of(&content(&new)).changed(live.json(), &new));
        let own = entry(manager, "Update", &new, &fields);
        set_managers(&mut new, live, own, others);
    }
    new
}

/// A strategic merge patch, whose containers go by their names.
fn resized(patch: &Value, pod: &Object) -> Value {
    let mut new = pod.json().clone();
    for container in new.at_mut(&["spec", "containers"]).and_then(Value::as_array_mut).into_iter().flatten() {
        let change = patch["spec"]["containers"].items().iter().find(|it| it["name"] == container["name"]);
        change.into_iter().for_each(|change| overlay(container, change));
    }
    new
}

fn default_set(set: &mut Value) {
    let mut default = |path: &[&str], value: Value| {
        if set.at(path).is_null() {
            set.put(path, value);
        }
    };
    default(&["spec", "replicas"], 1.into());
    default(&["spec", "podManagementPolicy"], "OrderedReady".into());
    default(&["spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted"], "Retain".into());
    default(&["spec", "persistentVolumeClaimRetentionPolicy", "whenScaled"], "Retain".into());
    default(&["spec", "template", "spec", "restartPolicy"], "Always".into());
    default(&["spec", "updateStrategy"], json!({"type": "RollingUpdate", "rollingUpdate": {"partition": 0}}));
    default(&["spec", "updateStrategy", "type"], "RollingUpdate".into());
}
