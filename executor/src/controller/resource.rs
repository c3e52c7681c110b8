//! One `StatefulApp`, and the controller's own writes to it. It stays raw JSON, so that an odd one breaks no watch.

use http::Method;
use serde_json::{Value, json};
use stsplan_planner::{ApiError, App, InputError, Manifests, ObjectRef};

use super::clients::Account;
use crate::kube_cluster::{KubeCluster, encode};

pub(super) const API_VERSION: &str = "stsplan.dev/v1alpha1";
pub(super) const KIND: &str = "StatefulApp";
pub(super) const PLURAL: &str = "statefulapps";
pub(super) const APPROVE_ANNOTATION: &str = "stsplan.dev/approve";
const FINALIZER: &str = "stsplan.dev/teardown";

pub(super) struct Resource(Value);

impl Resource {
    pub fn new(object: &kube::api::DynamicObject) -> Self {
        let (metadata, data) = (&object.metadata, &object.data);
        let approve = metadata.annotations.as_ref().and_then(|all| all.get(APPROVE_ANNOTATION));
        let metadata = json!({
            "name": metadata.name, "namespace": metadata.namespace, "uid": metadata.uid, "generation": metadata.generation,
            "deletionTimestamp": metadata.deletion_timestamp, "finalizers": metadata.finalizers,
            "annotations": {APPROVE_ANNOTATION: approve},
        });
        Self(
            json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": data["spec"], "status": data["status"]}),
        )
    }

    fn text(&self, pointer: &str) -> &str {
        self.0.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn id(&self) -> ObjectRef {
        ObjectRef::new(API_VERSION, KIND, self.text("/metadata/namespace"), self.text("/metadata/name"))
    }

    pub fn app(&self) -> Result<App, InputError> {
        App::new(self.text("/metadata/name"), self.text("/metadata/namespace"))
    }

    pub fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    pub fn generation(&self) -> &Value {
        &self.0["metadata"]["generation"]
    }

    pub fn status(&self) -> &Value {
        &self.0["status"]
    }

    pub fn is_deleted(&self) -> bool {
        !self.text("/metadata/deletionTimestamp").is_empty()
    }

    pub fn is_orphaning(&self) -> bool {
        self.text("/spec/deletionPolicy") == "Orphan" || self.has_finalizer("orphan")
    }

    pub fn needs_approval(&self) -> bool {
        self.text("/spec/approval") == "Manual"
    }

    pub fn approved_code(&self) -> &str {
        self.0["metadata"]["annotations"][APPROVE_ANNOTATION].as_str().unwrap_or_default()
    }

    pub fn has_adapter(&self) -> bool {
        self.0["spec"]["sets"].as_array().into_iter().flatten().any(|set| set["adapter"].is_string())
    }

    pub fn is_held(&self) -> bool {
        self.has_finalizer(FINALIZER)
    }

    fn has_finalizer(&self, name: &str) -> bool {
        self.0["metadata"]["finalizers"].as_array().into_iter().flatten().any(|it| it == name)
    }

    pub fn account(&self) -> Account {
        let name = self.0["spec"]["serviceAccountName"].as_str().unwrap_or("default");
        Account { namespace: self.text("/metadata/namespace").into(), name: name.into() }
    }

    /// Whether it asks for nothing that the other doesn't. Our own writes to it change none of this.
    pub fn asks_the_same_as(&self, other: &Self) -> bool {
        let is_newly_approved = !self.approved_code().is_empty() && self.approved_code() != other.approved_code();
        (self.generation(), self.is_deleted()) == (other.generation(), other.is_deleted()) && !is_newly_approved
    }

    pub fn manifests(&self) -> Result<Manifests, InputError> {
        let mut manifests = Manifests::default();
        manifests.add("the resource", self.0.clone())?;
        manifests.check_for_secrets().map(|()| manifests)
    }

    fn url(&self) -> String {
        let id = self.id();
        format!("/apis/{API_VERSION}/namespaces/{}/{PLURAL}/{}", encode(&id.namespace), encode(&id.name))
    }

    /// The UID keeps it off a later resource of the same name.
    async fn patch(&self, cluster: &KubeCluster, subresource: &str, mut patch: Value) -> Result<(), ApiError> {
        patch["metadata"]["uid"] = self.uid().into();
        let url = format!("{}{subresource}?fieldManager=stsplan", self.url());
        cluster.call(Method::PATCH, &url, Some(("application/merge-patch+json", &patch))).await.map(drop)
    }

    pub async fn write_status(&self, cluster: &KubeCluster, status: &Value) -> Result<(), ApiError> {
        self.patch(cluster, "/status", json!({"status": status})).await
    }

    /// Changes the metadata as it is now, if `edit` has a patch for it.
    async fn amend(&self, cluster: &KubeCluster, edit: impl FnOnce(Self) -> Option<Value>) -> Result<(), ApiError> {
        let live = cluster.call(Method::GET, &self.url(), None).await?;
        let version = live["metadata"]["resourceVersion"].clone();
        let Some(mut metadata) = edit(Self(live)) else { return Ok(()) };
        metadata["resourceVersion"] = version;
        self.patch(cluster, "", json!({"metadata": metadata})).await
    }

    /// Adds or removes the finalizer.
    pub async fn hold(&self, cluster: &KubeCluster, is_held: bool) -> Result<(), ApiError> {
        let edit = |live: Self| {
            let others =
                live.0["metadata"]["finalizers"].as_array().into_iter().flatten().filter(|it| *it != FINALIZER);
            let finalizers = Vec::from_iter(others.cloned().chain(is_held.then(|| FINALIZER.into())));
            (live.is_held() != is_held).then(|| json!({"finalizers": finalizers}))
        };
        self.amend(cluster, edit).await
    }

    /// So that it can't approve a later plan that looks the same.
    pub async fn spend_approval(&self, cluster: &KubeCluster) -> Result<(), ApiError> {
        let edit = |live: Self| {
            (live.approved_code() == self.approved_code()).then(|| json!({"annotations": {APPROVE_ANNOTATION: null}}))
        };
        self.amend(cluster, edit).await
    }
}
