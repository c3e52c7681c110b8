//! One `StatefulApp`, and the controller's own writes to it.
//!
//! Its spec stays text until its own task reads it, so that an odd one breaks no watch, however deeply it is nested.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use http::Method;
use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::ResourceExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use stsplan_planner::policy::Waiver;
use stsplan_planner::seam::{self, FIELD_MANAGER};
use stsplan_planner::{ApiError, App, InputError, Manifests, ObjectRef, Placement};

use super::clients::Account;
use crate::cluster::kube_cluster::{KubeCluster, encode};
use crate::error::Error;
use crate::session::Session;

pub(super) const GROUP: &str = "stsplan.dev";
pub(super) const VERSION: &str = "v1alpha1";
pub(super) const API_VERSION: &str = "stsplan.dev/v1alpha1";
pub(super) const KIND: &str = "StatefulApp";
pub(super) const PLURAL: &str = "statefulapps";
pub(super) const APPROVE_ANNOTATION: &str = "stsplan.dev/approve";
const FINALIZER: &str = "stsplan.dev/teardown";

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Resource {
    #[serde(deserialize_with = "needed_metadata")]
    metadata: ObjectMeta,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

/// `managedFields` is nested as deeply as the spec, and kubectl's annotation is a copy of it.
fn needed_metadata<'de, D: Deserializer<'de>>(input: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Needed {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        generation: Option<i64>,
        creation_timestamp: Option<Time>,
        deletion_timestamp: Option<Time>,
        finalizers: Option<Vec<String>>,
        annotations: Option<BTreeMap<String, String>>,
    }
    let needed = Needed::deserialize(input)?;
    let approval = needed.annotations.and_then(|mut all| all.remove_entry(APPROVE_ANNOTATION));
    Ok(ObjectMeta {
        name: needed.name,
        namespace: needed.namespace,
        uid: needed.uid,
        resource_version: needed.resource_version,
        generation: needed.generation,
        creation_timestamp: needed.creation_timestamp,
        deletion_timestamp: needed.deletion_timestamp,
        finalizers: needed.finalizers,
        annotations: approval.map(|only| [only].into()),
        ..ObjectMeta::default()
    })
}

impl kube::Resource for Resource {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        KIND.into()
    }

    fn group((): &()) -> Cow<'_, str> {
        GROUP.into()
    }

    fn version((): &()) -> Cow<'_, str> {
        VERSION.into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        PLURAL.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl Resource {
    /// One field of the spec. The CRD's schema sees to its type.
    fn setting<T: DeserializeOwned + Default>(&self, name: &str) -> T {
        let fields =
            self.spec.as_ref().and_then(|spec| serde_json::from_str::<BTreeMap<String, &RawValue>>(spec.get()).ok());
        fields.and_then(|fields| serde_json::from_str(fields.get(name)?.get()).ok()).unwrap_or_default()
    }

    pub fn id(&self) -> ObjectRef {
        ObjectRef::new(API_VERSION, KIND, &self.namespace().unwrap_or_default(), self.name_any())
    }

    pub fn app(&self) -> Result<App, InputError> {
        App::new(&self.name_any(), &self.namespace().unwrap_or_default())
    }

    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    /// What the history says that a run was for.
    pub fn cause(&self) -> String {
        match self.is_guard() {
            true => "guard".into(),
            false => format!("StatefulApp generation {}", self.generation()),
        }
    }

    pub fn generation(&self) -> i64 {
        self.metadata.generation.unwrap_or_default()
    }

    pub fn created(&self) -> Option<Timestamp> {
        self.metadata.creation_timestamp.as_ref().map(|time| time.0)
    }

    pub fn is_guard(&self) -> bool {
        self.setting("guard")
    }

    /// The StatefulSets that it guards or has manifests of, whether or not the spec is valid.
    pub fn set_names(&self) -> Vec<String> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Named {
            name: String,
            kind: String,
            metadata: Option<Box<Named>>,
        }
        let names: Vec<_> = if self.is_guard() {
            self.setting::<Vec<Named>>("sets").into_iter().map(|set| set.name).collect()
        } else {
            let sets = self.setting::<Vec<Named>>("resources").into_iter().filter(|it| it.kind == "StatefulSet");
            sets.filter_map(|set| Some(set.metadata?.name)).collect()
        };
        names.into_iter().filter(|name| App::new(name, "default").is_ok()).collect()
    }

    pub fn status(&self) -> Value {
        self.status.as_ref().and_then(|status| serde_json::from_str(status.get()).ok()).unwrap_or_default()
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn is_orphaning(&self) -> bool {
        self.setting::<String>("deletionPolicy") == "Orphan" || self.finalizers().iter().any(|it| it == "orphan")
    }

    pub fn needs_approval(&self) -> bool {
        self.setting::<String>("approval") == "Manual"
    }

    pub fn is_paused(&self) -> bool {
        self.setting("paused") && !self.waives(Waiver::Paused)
    }

    pub fn waives(&self, rule: Waiver) -> bool {
        self.setting::<Vec<String>>("waive").iter().any(|name| name == rule.name())
    }

    pub fn approved_code(&self) -> &str {
        self.annotations().get(APPROVE_ANNOTATION).map_or("", String::as_str)
    }

    pub fn has_adapter(&self) -> bool {
        self.setting::<Vec<Value>>("sets").iter().any(|set| set["adapter"].is_string())
    }

    /// Read from the spec as it is now, whether or not that is valid.
    pub fn sets_that_lose_their_claims(&self) -> BTreeSet<String> {
        let sets =
            self.setting::<Vec<Value>>("sets").into_iter().filter(|set| set["claims"]["whenDeleted"] == "Delete");
        sets.filter_map(|set| set["name"].as_str().map(String::from)).collect()
    }

    pub fn is_held(&self) -> bool {
        self.finalizers().iter().any(|it| it == FINALIZER)
    }

    pub fn account(&self) -> Account {
        let name = self.setting::<Option<String>>("serviceAccountName").unwrap_or_else(|| "default".into());
        Account { namespace: self.namespace().unwrap_or_default(), name }
    }

    /// Whether it asks for nothing that the other doesn't. Our own writes to it change none of this.
    pub fn asks_the_same_as(&self, other: &Self) -> bool {
        let is_newly_approved = !self.approved_code().is_empty() && self.approved_code() != other.approved_code();
        (self.generation(), self.is_deleted()) == (other.generation(), other.is_deleted()) && !is_newly_approved
    }

    pub async fn open<'a>(&self, cluster: &'a KubeCluster) -> Result<Session<'a, KubeCluster>, Error> {
        let mut placement = Placement::new(self.app()?.namespace());
        placement.enforce_namespace = true;
        Ok(Session::open(cluster, &self.manifests()?, &placement).await?.instance(self.uid()))
    }

    fn manifests(&self) -> Result<Manifests, InputError> {
        let metadata = json!({"name": self.metadata.name, "namespace": self.metadata.namespace});
        let spec = self.spec.as_ref().map_or("{}", |spec| spec.get());
        let text =
            format!(r#"{{"apiVersion": "{API_VERSION}", "kind": "{KIND}", "metadata": {metadata}, "spec": {spec}}}"#);
        let mut manifests = Manifests::default();
        seam::manifests::add_resource(&mut manifests, "the resource", &text)?;
        Ok(manifests)
    }

    fn url(&self) -> String {
        let id = self.id();
        format!("/apis/{API_VERSION}/namespaces/{}/{PLURAL}/{}", encode(&id.namespace), encode(&id.name))
    }

    /// The UID keeps it off a later resource of the same name.
    async fn patch(&self, cluster: &KubeCluster, subresource: &str, mut patch: Value) -> Result<(), ApiError> {
        patch["metadata"]["uid"] = self.uid().into();
        let url = format!("{}{subresource}?fieldManager={FIELD_MANAGER}", self.url());
        cluster.exchange(Method::PATCH, &url, Some(("application/merge-patch+json", &patch))).await.map(drop)
    }

    pub async fn write_status(&self, cluster: &KubeCluster, status: &Value) -> Result<(), ApiError> {
        self.patch(cluster, "/status", json!({"status": status})).await
    }

    /// Changes the metadata as it is now, if it is still there and `edit` has a patch for it.
    async fn amend(&self, cluster: &KubeCluster, edit: impl FnOnce(&Self) -> Option<Value>) -> Result<(), Error> {
        let amend = async {
            let reply = cluster.exchange(Method::GET, &self.url(), None).await?;
            let live: Self =
                serde_json::from_slice(&reply).map_err(|_| ApiError::new(0, "the reply is no StatefulApp"))?;
            let Some(mut metadata) = edit(&live) else { return Ok(()) };
            metadata["resourceVersion"] = live.metadata.resource_version.into();
            self.patch(cluster, "", json!({"metadata": metadata})).await
        };
        match amend.await {
            Err(source) if source.code != 404 || !self.is_deleted() => {
                Err(Error::Request { action: "change the StatefulApp".into(), source })
            }
            _ => Ok(()),
        }
    }

    /// Adds or removes the finalizer.
    pub async fn hold(&self, cluster: &KubeCluster, is_held: bool) -> Result<(), Error> {
        let edit = |live: &Self| {
            let others = live.finalizers().iter().map(String::as_str).filter(|it| *it != FINALIZER);
            let finalizers: Vec<_> = others.chain(is_held.then_some(FINALIZER)).collect();
            (live.is_held() != is_held).then(|| json!({"finalizers": finalizers}))
        };
        self.amend(cluster, edit).await
    }

    /// So that it can't approve a later plan that looks the same.
    pub async fn spend_approval(&self, cluster: &KubeCluster) -> Result<(), Error> {
        let edit = |live: &Self| {
            (live.approved_code() == self.approved_code()).then(|| json!({"annotations": {APPROVE_ANNOTATION: null}}))
        };
        self.amend(cluster, edit).await
    }
}
