//! The checker's own picture of the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_json::Value;

use crate::k8s::object::Object;
use crate::model::journal::Change;

/// A namespace and a name.
pub(in crate::model) type Name = (String, String);

pub(super) fn name_of(object: &Object) -> Name {
    (object.id().namespace.clone(), object.id().name.clone())
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], |items| items)
}

pub(super) fn ordinals(set: &Value) -> Range<u64> {
    let start = set["spec"]["ordinals"]["start"].as_u64().unwrap_or(0);
    start..start.saturating_add(set["spec"]["replicas"].as_u64().unwrap_or(1))
}

/// The set's name and the ordinal in a pod's name.
pub(super) fn parent(pod: &Name) -> Option<(Name, u64)> {
    let (set, ordinal) = pod.1.rsplit_once('-')?;
    Some(((pod.0.clone(), set.into()), ordinal.parse().ok()?))
}

pub(super) fn partition(set: &Value) -> u64 {
    set["spec"]["updateStrategy"]["rollingUpdate"]["partition"].as_u64().unwrap_or(0)
}

/// The manifest of a pod's set.
pub(super) fn manifest_of<'a>(pod: &Name, manifests: &'a [Object]) -> Option<&'a Value> {
    let (set, _) = parent(pod)?;
    manifests.iter().find(|manifest| manifest.id().kind == "StatefulSet" && name_of(manifest) == set).map(Object::json)
}

pub(super) fn is_kept(member: &Name, manifests: &[Object]) -> bool {
    let Some((manifest, (_, ordinal))) = manifest_of(member, manifests).zip(parent(member)) else { return false };
    manifest["spec"]["replicas"].is_null() || ordinals(manifest).contains(&ordinal)
}

#[derive(Clone, Default)]
pub(super) struct Cluster {
    pub now: i64,
    /// A set that was deleted with its pods left running stays here, as they are still its members.
    pub sets: BTreeMap<Name, Object>,
    /// Without those that copy volumes.
    pub pods: BTreeMap<Name, Object>,
    /// Everything, by kind.
    objects: BTreeMap<(String, Name), Object>,
}

impl Cluster {
    pub fn new<'a>(objects: impl Iterator<Item = &'a Object>, now: i64) -> Self {
        let mut cluster = Self { now, ..Self::default() };
        objects.for_each(|object| cluster.update(&Change { before: None, after: Some(object.clone()) }));
        cluster
    }

    pub fn update(&mut self, Change { before, after }: &Change) {
        let Some(object) = after.as_ref().or(before.as_ref()) else { return };
        let (kind, name) = (object.id().kind.clone(), name_of(object));
        let is_orphaning =
            items(&object.json()["metadata"]["finalizers"]).iter().any(|finalizer| finalizer == "orphan");
        let index = match kind.as_str() {
            "StatefulSet" if after.is_some() || !is_orphaning => Some(&mut self.sets),
            "Pod" if object.json()["metadata"]["annotations"]["stsplan.dev/copier"].is_null() => Some(&mut self.pods),
            _ => None,
        };
        index.into_iter().for_each(|index| put(index, name.clone(), after));
        put(&mut self.objects, (kind, name), after);
    }

    pub fn get(&self, kind: &str, name: &Name) -> Option<&Value> {
        self.objects.get(&(kind.into(), name.clone())).map(Object::json)
    }

    pub fn all(&self) -> impl Iterator<Item = &Object> {
        self.objects.values()
    }

    pub fn volume_of(&self, claim: &Value) -> Option<&Value> {
        self.get("PersistentVolume", &(String::new(), claim["spec"]["volumeName"].as_str()?.into()))
    }

    /// What the database knows a claim's data by.
    pub fn origin_of<'a>(&'a self, claim: &'a Value) -> &'a Value {
        self.volume_of(claim).map_or(&claim["metadata"]["uid"], |volume| &volume["contents"]["origin"])
    }

    /// The name of each pod that a set should have, with that set.
    pub fn members(&self) -> impl Iterator<Item = (Name, &Value)> {
        self.sets.iter().flat_map(|((namespace, name), set)| {
            ordinals(set.json()).map(move |ordinal| ((namespace.clone(), format!("{name}-{ordinal}")), set.json()))
        })
    }

    pub fn is_member(&self, pod: &Name) -> bool {
        parent(pod).is_some_and(|(set, ordinal)| {
            self.sets.get(&set).is_some_and(|set| ordinals(set.json()).contains(&ordinal))
        })
    }

    pub fn readiness(&self) -> BTreeMap<Name, bool> {
        self.members().map(|(name, _)| (name.clone(), self.pods.get(&name).and_then(ready_since).is_some())).collect()
    }

    pub fn ready_pods(&self) -> BTreeSet<Name> {
        self.pods.iter().filter(|(_, pod)| ready_since(pod).is_some()).map(|(name, _)| name.clone()).collect()
    }

    pub fn is_available(&self, name: &Name) -> bool {
        let Some(since) = self.pods.get(name).and_then(ready_since) else { return false };
        let set = parent(name).and_then(|(set, _)| self.sets.get(&set));
        match set.and_then(|set| set.json()["spec"]["minReadySeconds"].as_i64()).unwrap_or(0) {
            0 => true,
            wait => since.parse::<jiff::Timestamp>().is_ok_and(|since| self.now - since.as_second() >= wait),
        }
    }

    /// The template that a pod was made from.
    pub fn template_of(&self, pod: &Object) -> Option<&Value> {
        let revision = pod.json()["metadata"]["labels"]["controller-revision-hash"].as_str()?;
        Some(
            &self.get("ControllerRevision", &(pod.id().namespace.clone(), revision.into()))?["data"]["spec"]["template"],
        )
    }
}

fn put<K: Ord>(map: &mut BTreeMap<K, Object>, key: K, object: &Option<Object>) {
    match object {
        Some(object) => map.insert(key, object.clone()),
        None => map.remove(&key),
    };
}

/// `None` unless the pod is ready and not being deleted.
pub(super) fn ready_since(pod: &Object) -> Option<&str> {
    let json = pod.json();
    let ready = items(&json["status"]["conditions"]).iter().find(|c| c["type"] == "Ready" && c["status"] == "True")?;
    json["metadata"]["deletionTimestamp"].is_null().then(|| ready["lastTransitionTime"].as_str().unwrap_or_default())
}
