//! Small manifests for tests to start from.

#![allow(dead_code, reason = "each test program uses some of these")]

use serde_json::{Value, json};

pub const IMAGE: &str = "/spec/template/spec/containers/0/image";
pub const ENV: &str = "/spec/template/spec/containers/0/env";
pub const REPLICAS: &str = "/spec/replicas";
pub const SIZE: &str = "/spec/volumeClaimTemplates/0/spec/resources/requests/storage";
pub const CLASS: &str = "/spec/volumeClaimTemplates/0/spec/storageClassName";
pub const RETENTION: &str = "/spec/persistentVolumeClaimRetentionPolicy";
pub const PARTITION: &str = "/spec/updateStrategy/rollingUpdate/partition";

pub trait With {
    /// Sets the value at a JSON pointer, making the maps and the last item above it. Null removes a field.
    fn with(&self, pointer: &str, value: impl Into<Value>) -> Value;
}

impl With for Value {
    fn with(&self, pointer: &str, value: impl Into<Value>) -> Value {
        let (mut edited, value) = (self.clone(), value.into());
        let Some(path) = pointer.strip_prefix('/') else { return value };
        let (key, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
        let key = key.replace("~1", "/");
        match (&mut edited, key.parse::<usize>()) {
            (Value::Array(items), Ok(index)) if index == items.len() => items.push(Value::Null.with(rest, value)),
            (Value::Array(items), Ok(index)) => items[index] = items[index].with(rest, value),
            (Value::Object(map), _) if rest.is_empty() && value.is_null() => drop(map.remove(&key)),
            (map, _) => map[&key] = map[&key].with(rest, value),
        }
        edited
    }
}

pub fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

/// Three pods of `app:1`, each with a 1Gi claim named `data`. With a shell in the image, they really run.
pub fn set(name: &str) -> Value {
    let container = json!({
        "name": "app", "image": "app:1", "command": ["sh", "-c", "trap exit TERM; sleep 86400 & wait"],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    });
    let pod = json!({"terminationGracePeriodSeconds": 2, "containers": [container]});
    let spec = json!({
        "replicas": 3, "serviceName": name, "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
        "volumeClaimTemplates": [claim_template("data")],
    });
    object("apps/v1", "StatefulSet", name).with("/spec", spec)
}

pub fn claim_template(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}})
}

pub fn deleting_claims() -> Value {
    json!({"whenDeleted": "Delete", "whenScaled": "Delete"})
}

pub fn config(name: &str, value: &str) -> Value {
    object("v1", "ConfigMap", name).with("/data/setting", value)
}

pub fn secret(name: &str, value: &str) -> Value {
    object("v1", "Secret", name).with("/stringData/password", value)
}

pub fn service(name: &str) -> Value {
    let spec = json!({"selector": {"app": name}, "ports": [{"name": "http", "port": 80}]});
    object("v1", "Service", name).with("/spec", spec)
}

pub fn job(name: &str, image: &str) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "job", "image": image}]});
    object("batch/v1", "Job", name).with("/spec", json!({"backoffLimit": 0, "template": {"spec": pod}}))
}

pub fn hook(name: &str, events: &str) -> Value {
    job(name, "job:1").with("/metadata/annotations/helm.sh~1hook", events)
}

pub fn deployment(name: &str) -> Value {
    let pod =
        json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": "app:1"}]}});
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": pod});
    object("apps/v1", "Deployment", name).with("/spec", spec)
}

pub fn budget(name: &str, most_unavailable: u32) -> Value {
    let spec = json!({"maxUnavailable": most_unavailable, "selector": {"matchLabels": {"app": name}}});
    object("policy/v1", "PodDisruptionBudget", name).with("/spec", spec)
}

/// A JSON stream, which both stsplan and kubectl read.
pub fn stream(objects: &[&Value]) -> String {
    objects.iter().map(|object| format!("{object}\n")).collect()
}

/// The objects of an example in `fixtures/`.
#[derive(Clone)]
pub struct Example(pub Vec<Value>);

impl Example {
    pub fn read(name: &str) -> Self {
        let path = format!("{}/../fixtures/{name}/app.yaml", env!("CARGO_MANIFEST_DIR"));
        Self(serde_saphyr::from_multiple(&std::fs::read_to_string(path).unwrap()).unwrap())
    }

    /// Edits each object whose `Kind/name` starts with `which`.
    pub fn with(&self, which: &str, pointer: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        let edit = |it: &Value| if is_named(it, which) { it.with(pointer, value.clone()) } else { it.clone() };
        assert!(self.0.iter().any(|object| is_named(object, which)), "no {which}");
        Self(self.0.iter().map(edit).collect())
    }

    pub fn without(&self, which: &str) -> Self {
        Self(self.0.iter().filter(|object| !is_named(object, which)).cloned().collect())
    }

    pub fn and(&self, object: Value) -> Self {
        Self([&self.0[..], &[object]].concat())
    }

    pub fn objects(&self) -> Vec<&Value> {
        self.0.iter().collect()
    }
}

fn is_named(object: &Value, which: &str) -> bool {
    format!("{}/{}", object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap()).starts_with(which)
}

/// A StatefulApp named `web`.
pub fn policy(spec: Value) -> Value {
    object("stsplan.dev/v1alpha1", "StatefulApp", "web").with("/spec", spec)
}
