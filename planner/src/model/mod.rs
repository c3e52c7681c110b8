//! A model of a cluster, and trials of the planner on it.
//!
//! [`World`] is an API server in memory, with the StatefulSet controller, the garbage collector, the kubelet, the volume
//! resizer, disruption budgets and a simple database behind it. They move only when told to, one write at a time, so that a test can
//! interleave them with the planner's writes in any order. [`rehearse`] does that, injects faults, and has an
//! independent checker judge the history against the promises.

mod api;
mod checker;
mod collector;
mod controller;
mod copier;
mod data;
mod database;
pub(crate) mod faults;
pub(crate) mod journal;
mod kubelet;
mod pump;
mod rehearsal;
mod storage;
mod timeline;
pub(crate) mod trial;
mod volumes;
pub(crate) mod webhook;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

pub use self::checker::Violation;
use self::journal::Change;
pub use self::rehearsal::{Rehearsal, rehearse, rehearse_with_progress};
use crate::k8s::json::Json;
use crate::k8s::kinds::is_cluster_scoped;
use crate::k8s::object::{CLAIM, CRD, Kind, Object, ObjectRef, POD, REVISION, SET, STORAGE_CLASS, group_of};
use crate::k8s::request::Query;
use crate::k8s::store::Kinds;
use crate::k8s::volume;
use crate::state::observed::Observed;

/// A cluster in memory.
///
/// A pod whose image's name contains `broken` runs but never turns ready, one with `missing` never starts, one
/// with `flaky` crashes once, and one with `forbidden` is not admitted. Nor is a StatefulSet with `rejected`. A volume of 100Ti or more can't be had,
/// and neither can one of the class `missing`. No node has room to resize a pod to 100 CPUs.
#[derive(Clone, Debug)]
pub struct World {
    /// The objects, and the time.
    state: Observed,
    version: u64,
    /// What has happened since they were last taken.
    changes: Vec<Change>,
    /// Each set as its controller last saw it.
    controller_view: BTreeMap<ObjectRef, Object>,
    /// The garbage collector has not seen the owners of these objects yet. It has by the next second.
    newly_owned: BTreeSet<ObjectRef>,
    /// The UIDs of pods that stay unready until they are healed or replaced.
    sick: BTreeSet<String>,
    /// For each claim that awaits its node, the UID of the pod that had it mounted by then.
    mounted_by: BTreeMap<ObjectRef, String>,
    offline_classes: BTreeSet<String>,
    /// The UIDs of the objects that are gone, but for pods.
    removed: BTreeSet<String>,
    /// Our own stands before the sets.
    has_webhook: bool,
    /// Someone else's.
    is_webhook_down: bool,
    do_copies_fail: bool,
    has_no_metrics: bool,
    does_everything_work: bool,
}

/// Any time will do.
const START: i64 = 1_700_000_000;

/// Empty but for three storage classes: `standard`, the default, grows online; `offline` grows at a pod's restart;
/// `fixed` can't grow.
impl Default for World {
    fn default() -> Self {
        let mut world = Self::of(&Observed { now: START, ..Observed::default() });
        for name in ["standard", "offline", "fixed"] {
            let mut class = ObjectRef::of(STORAGE_CLASS, "", name).skeleton();
            class.put(&["allowVolumeExpansion"], name != "fixed");
            let is_default = (name == "standard").to_string();
            class.put(&["metadata", "annotations"], json!({"storageclass.kubernetes.io/is-default-class": is_default}));
            world.insert(class);
        }
        world.offline_classes.insert("offline".into());
        world
    }
}

impl World {
    /// A world that starts as a real cluster was observed. Its pods that were not ready stay so until replaced.
    pub fn of(observed: &Observed) -> Self {
        let mut world = Self {
            state: Observed {
                now: observed.now,
                kinds: observed.kinds.clone(),
                facts: observed.facts.clone(),
                ..Observed::default()
            },
            version: 1,
            changes: Vec::new(),
            controller_view: BTreeMap::new(),
            newly_owned: BTreeSet::new(),
            sick: BTreeSet::new(),
            mounted_by: BTreeMap::new(),
            offline_classes: BTreeSet::new(),
            removed: BTreeSet::new(),
            has_webhook: false,
            is_webhook_down: false,
            do_copies_fail: false,
            has_no_metrics: false,
            does_everything_work: false,
        };
        observed.objects.iter().for_each(|object| drop(world.store(object.json().clone())));
        world.newly_owned.clear();
        for revision in world.all(REVISION) {
            world.edit(revision.id(), |json| drop(json.remove(&["data", "spec", "template", "$patch"])));
        }
        world.all(SET).iter().for_each(|set| world.fill_in_around(set));
        world.all(CLAIM).iter().filter(|claim| volume::is_bound(claim)).for_each(|claim| world.provide_for(claim));
        let is_sick = |pod: &&Object| pod.condition("Ready").is_none() && !pod.is_terminating();
        world.sick = world.all(POD).iter().filter(is_sick).map(|pod| pod.uid().into()).collect();
        world
    }

    /// The objects that a list would return.
    pub fn list(&self, query: &Query) -> Vec<Object> {
        let name = query.name.as_deref().unwrap_or_default();
        let first = ObjectRef::new(&query.api_version, &query.kind, &query.namespace, name);
        let rest = self.state.objects.starting_at(first);
        let is_near =
            |id: &ObjectRef| id.kind == query.kind && (query.namespace.is_empty() || id.namespace == query.namespace);
        let of_kind = rest.take_while(|object| is_near(object.id()));
        of_kind.filter(|object| query.matches(object)).cloned().collect()
    }

    /// The kinds that an API version serves: the usual built-in ones, and those of the CRDs that are there.
    pub(crate) fn kinds(&self, api_version: &str) -> Kinds {
        let built_in = match api_version {
            "v1" => {
                "ConfigMap Endpoints Namespace PersistentVolume PersistentVolumeClaim Pod Secret Service ServiceAccount"
            }
            "apps/v1" => "DaemonSet Deployment StatefulSet",
            "apiextensions.k8s.io/v1" => "CustomResourceDefinition",
            "autoscaling/v2" => "HorizontalPodAutoscaler",
            "batch/v1" => "CronJob Job",
            "networking.k8s.io/v1" => "Ingress NetworkPolicy",
            "policy/v1" => "PodDisruptionBudget",
            "rbac.authorization.k8s.io/v1" => "ClusterRole ClusterRoleBinding Role RoleBinding",
            "storage.k8s.io/v1" => "StorageClass",
            _ => "",
        };
        let built_in = built_in.split_whitespace().map(|kind| (kind.into(), !is_cluster_scoped(api_version, kind)));
        let custom = self
            .state
            .objects
            .named(CRD, "", "")
            .map(Object::spec)
            .filter(|spec| spec["group"] == group_of(api_version));
        built_in.chain(custom.map(|spec| (spec["names"]["kind"].text().into(), spec["scope"] != "Cluster"))).collect()
    }

    /// One object.
    pub fn get(&self, id: &ObjectRef) -> Option<&Object> {
        self.state.get(id)
    }

    /// Stores an object as it is, status and all, with no admission. It gets a UID if it has none.
    pub fn insert(&mut self, object: Value) {
        self.store(object);
    }

    /// Edits an object as it is stored, status and all.
    pub fn edit(&mut self, id: &ObjectRef, edit: impl FnOnce(&mut Value)) {
        if let Some(mut json) = self.get(id).map(|object| object.json().clone()) {
            edit(&mut json);
            self.store(json);
        }
    }

    /// The reply to any query: one series, which is 0.
    pub(crate) fn metric(&self) -> Value {
        let result =
            if self.has_no_metrics { json!([]) } else { json!([{"metric": {}, "value": [self.state.now, "0"]}]) };
        json!({"status": "success", "data": {"resultType": "vector", "result": result}})
    }

    /// The time.
    pub fn now(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(self.state.now.unsigned_abs())
    }

    /// Moves the clock, and nothing else.
    pub fn pass_time(&mut self, seconds: u32) {
        self.state.now += i64::from(seconds);
        if seconds > 0 {
            self.newly_owned.clear();
        }
    }

    /// Lets one controller make one write. `choice` picks among those that have one to make. False if none has.
    pub(crate) fn step(&mut self, choice: u64) -> bool {
        let actors: Vec<_> = self.state.objects.iter().chain(self.departed_sets()).cloned().collect();
        let start = (choice % actors.len().max(1) as u64) as usize;
        let coin = choice >> 32 & 1 == 1;
        actors[start..].iter().chain(&actors[..start]).any(|object| {
            let id = object.id();
            self.collect(id)
                || match id.kind.as_str() {
                    "StatefulSet" => self.run_set(id, coin),
                    "Pod" => self.run_pod(object),
                    "PersistentVolumeClaim" => self.run_claim(object),
                    "PersistentVolume" => self.run_volume(object),
                    "Database" => self.run_database(object),
                    _ => self.run_other(object),
                }
        })
    }

    /// Lets the controllers do all that they can without time passing.
    pub fn settle(&mut self) {
        while self.step(0) {}
    }

    /// The changes since the last call, in order.
    pub(crate) fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    fn all(&self, kind: Kind) -> Vec<Object> {
        self.state.objects.all(kind).cloned().collect()
    }

    fn timestamp(&self) -> String {
        jiff::Timestamp::from_second(self.state.now).unwrap_or_default().to_string()
    }

    fn store(&mut self, mut json: Value) -> Option<Object> {
        self.version += 1;
        json.put(&["metadata", "resourceVersion"], self.version.to_string());
        if json["metadata"]["uid"].is_null() {
            json.put(&["metadata", "uid"], format!("uid-{}", self.version));
            json.put(&["metadata", "creationTimestamp"], self.timestamp());
        }
        let after = Object::new(json)?;
        let before = self.state.objects.insert(after.clone());
        if after.owners().iter().any(|owner| before.as_ref().is_none_or(|old| !old.owners().contains(owner))) {
            self.newly_owned.insert(after.id().clone());
        }
        self.changes.push(Change { before, after: Some(after.clone()) });
        Some(after)
    }

    fn remove(&mut self, id: &ObjectRef) {
        self.version += 1;
        let before = self.state.objects.remove(id);
        if let Some(object) = &before
            && !id.is(POD)
        {
            self.removed.insert(object.uid().to_owned());
        }
        self.changes.push(Change { before, after: None });
    }

    /// Starts an object's deletion. Pods and claims always linger, as does whatever has a finalizer.
    fn delete(&mut self, object: &Object, finalizer: Option<&str>) {
        if finalizer.is_none() && !object.id().is_any(&[POD, CLAIM]) {
            self.remove(object.id());
        } else if !object.is_terminating() {
            let now = self.timestamp();
            self.edit(object.id(), |json| {
                json.put(&["metadata", "deletionTimestamp"], now);
                // The model's claims get their protection only now, when it comes to matter.
                if let Some(name) = finalizer.or(object.id().is(CLAIM).then_some(volume::PROTECTION)) {
                    json.put(&["metadata", "finalizers"], json!([name]));
                }
            });
        }
    }
}
