//! The `RedisCluster` resource.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A Redis Cluster of three masters.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.stsplan.dev", version = "v1", kind = "RedisCluster", namespaced, status = "RedisClusterStatus")]
#[kube(printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyMembers"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message"))]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.replicasPerMaster > 0 || has(self.storage)", "message": "with no replicas and no storage, a restart loses data"},
    {"rule": "self.environment == oldSelf.environment", "message": "old and new members would not reach each other"},
]))]
#[serde(rename_all = "camelCase")]
pub struct RedisClusterSpec {
    #[schemars(range(max = 9))]
    pub replicas_per_master: u8,
    #[schemars(range(max = 255))]
    pub major_version: u8,
    #[serde(default)]
    pub environment: Environment,
    /// A container's `requests` and `limits`.
    #[serde(default)]
    pub resources: BTreeMap<String, BTreeMap<String, String>>,
    /// Without it, a member's data goes with its pod, and comes back from its shard.
    pub storage: Option<Storage>,
    /// No two members share a node.
    #[serde(default)]
    pub isolation: bool,
    /// Members may run on control-plane nodes.
    #[serde(default)]
    pub tolerate_control_plane: bool,
    /// Kernel settings, which a privileged init container makes.
    #[serde(default)]
    pub sysctls: BTreeMap<String, String>,
    /// Run an exporter.
    #[serde(default)]
    pub metrics: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Environment {
    /// The default is 6379. The cluster's bus takes the port 10000 above it.
    #[schemars(range(min = 1, max = 55535))]
    pub port: Option<u16>,
    /// The Secret whose `password` clients need. The password itself would be no secret here.
    pub password_secret: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Storage {
    pub class: Option<String>,
    pub size: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RedisClusterStatus {
    pub observed_generation: Option<i64>,
    pub ready_members: usize,
    pub message: String,
}
