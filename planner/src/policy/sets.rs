//! The policy of one StatefulSet.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::connection::Connection;
use super::custom::Custom;
use super::hook::Hook;
use super::objects::Name;
use super::profile::built_in_profile;

/// The policy of one StatefulSet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct SetPolicy {
    /// The StatefulSet's name.
    pub name: String,
    /// The application that its pods run.
    #[doc(hidden)]
    pub adapter: Option<AdapterName>,
    /// Sets that give the same name here make up one cluster. By default each is its own, but for `tidb`.
    pub(crate) cluster: Option<String>,
    /// How the adapter reaches its pods.
    #[serde(default)]
    pub connection: Connection,
    /// For `tidb`: the component that it runs.
    #[doc(hidden)]
    pub role: Option<Role>,
    /// For `redis-cluster`: how members are shared out when the cluster is formed or scaled. The default is 1.
    pub(crate) replicas_per_master: Option<u32>,
    /// For `redis-sentinel`: its sentinels.
    #[doc(hidden)]
    pub sentinel: Option<Sentinel>,
    /// For `custom`: its checks and hooks.
    #[doc(hidden)]
    pub custom: Option<Custom>,
    /// For `external`: the hooks that the program's own adapter has.
    pub(crate) hooks: Option<BTreeSet<Hook>>,
    /// A budget for this set alone, within the application's.
    pub(crate) max_unavailable: Option<NonZeroU32>,
    /// Refuse to remove any member.
    #[serde(default)]
    pub(crate) lock_scale_down: bool,
    /// Roll its pods when a ConfigMap or Secret that they use changes.
    #[serde(default)]
    pub(crate) restart_on_config_change: bool,
    /// What becomes of its claims.
    #[serde(default)]
    pub(crate) claims: Claims,
}

/// An application that stsplan can talk to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum AdapterName {
    /// Redis Cluster.
    RedisCluster,
    /// A Redis master and its replicas, under Sentinel.
    RedisSentinel,
    /// etcd.
    Etcd,
    /// OpenSearch.
    Opensearch,
    /// Redpanda.
    Redpanda,
    /// TiDB, with PD and TiKV.
    Tidb,
    /// Checks and hooks that the policy declares.
    Custom,
    /// An adapter that a program brings to the library.
    External,
}

/// A component of TiDB. They are changed in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// The placement driver.
    Pd,
    /// The stores.
    Tikv,
    /// The SQL servers.
    Tidb,
}

/// The sentinels of a Redis.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Sentinel {
    /// The Deployment or StatefulSet that runs them. Without one, they are sidecars of the members.
    pub(crate) workload: Option<Name>,
    /// Their name for the master. It is needed only if they watch several.
    pub master_name: Option<String>,
    /// How to reach them.
    pub connection: Connection,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub(crate) struct Claims {
    /// Takes the place of the storage class of this set's claim templates.
    pub storage_class: Option<String>,
    /// When a member leaves. The default is the manifest's, or `Retire` where the adapter knows the data to be dead.
    pub when_scaled: Option<WhenScaled>,
    /// When the set is dropped or destroyed. The default is the manifest's.
    pub when_deleted: Option<WhenDeleted>,
    /// When a new member would get a retired claim.
    pub when_reused: WhenReused,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum WhenScaled {
    /// Keep the claim for the next member of that name.
    Retain,
    /// Keep the claim, but let no member start on it.
    Retire,
    /// Delete the claim.
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum WhenDeleted {
    /// Keep the claims.
    Retain,
    /// The set owns its claims, and they go with it.
    Delete,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum WhenReused {
    /// Refuse the change.
    #[default]
    Refuse,
    /// Delete the claim first.
    Delete,
}

impl Sentinel {
    /// Whether they run in the members' own pods.
    pub fn are_sidecars(&self) -> bool {
        self.workload.is_none()
    }
}

impl SetPolicy {
    /// For `redis-cluster`: how many replicas each master should have.
    #[doc(hidden)]
    pub fn replicas_per_master(&self) -> u32 {
        self.replicas_per_master.unwrap_or(1)
    }

    pub(crate) fn cluster(&self) -> &str {
        let usual = || built_in_profile(self)?.cluster.as_deref();
        self.cluster.as_deref().or_else(usual).unwrap_or(&self.name)
    }

    /// The workload whose pods the adapter needs besides the members.
    pub(crate) fn helpers(&self) -> Option<&Name> {
        self.sentinel.as_ref()?.workload.as_ref()
    }

    pub(crate) fn retires_claims(&self) -> bool {
        match self.claims.when_scaled {
            Some(WhenScaled::Retain) => false,
            Some(WhenScaled::Retire) => true,
            // A controller that is stuck deletes no claim, so under `Delete` one may be left over.
            Some(WhenScaled::Delete) | None => self.profile().drain_is_final,
        }
    }
}
