//! The `StatefulApp` document, which names an application and holds its policy.
//!
//! These types mirror the document's fields, and their comments are also the descriptions in the JSON Schema. A program
//! can fill them in, and needs no YAML:
//!
//! ```
//! use stsplan_planner::Manifests;
//! use stsplan_planner::policy::{AdapterName, Policy, Quorum, SetPolicy};
//!
//! let mut db = SetPolicy::new("db");
//! db.adapter = Some(AdapterName::Etcd);
//! let mut policy = Policy::default();
//! policy.sets.push(db);
//! policy.quorums.push(Quorum::new("voters", ["db"]));
//!
//! let mut manifests = Manifests::default();
//! manifests.add_policy("db", &policy)?;
//! # Ok::<(), stsplan_planner::InputError>(())
//! ```

pub(crate) mod app;
mod built_in;
pub(crate) mod catalog;
mod checks;
mod connection;
mod custom;
pub(crate) mod document;
pub(crate) mod expression;
pub(crate) mod field;
pub(crate) mod hook;
pub(crate) mod objects;
pub(crate) mod order;
pub(crate) mod placeholders;
pub(crate) mod profile;
mod require;
mod rollout;
pub(crate) mod sets;
pub(crate) mod slot;
pub(crate) mod stored;
pub(crate) mod timing;
pub(crate) mod waiver;
mod window;

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::connection::{Connection, Credentials, Port, Tls};
pub use self::custom::call::{Call, CallStep, Exec, Http, Recipient, Tcp};
pub use self::custom::{Application, Custom};
pub use self::document::schema;
pub use self::expression::{Condition, Expression};
pub use self::field::Field;
pub use self::objects::{Fill, Name, ObjectPolicy};
pub use self::rollout::{Metric, Prometheus, Rollout};
pub use self::sets::{
    AdapterName, Claims, Replace, Resize, Role, Sentinel, SetPolicy, WhenChanged, WhenDeleted, WhenReused, WhenScaled,
};
pub use self::waiver::Waiver;
pub use self::window::{Day, Window};
use crate::k8s::json::Json;
use crate::k8s::object::ObjectRef;
use crate::planted::Bug;

/// How an application may be changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Policy {
    /// The sets are another tool's to deploy. The controller carries out what that tool asks of them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub guard: bool,
    /// Plan, but change nothing.
    pub paused: bool,
    /// How many members may be down at once, across all StatefulSets.
    pub budget: Budget,
    /// A canary, a soak, metrics and maintenance windows.
    #[serde(skip_serializing_if = "Rollout::is_default")]
    pub rollout: Rollout,
    /// Rules that do not hold.
    pub waive: BTreeSet<Waiver>,
    /// Takes the place of the storage class of every claim and claim template.
    pub storage_class: Option<String>,
    /// Groups of members that vote.
    pub quorums: Vec<Quorum>,
    /// What holds for single StatefulSets.
    pub sets: Vec<SetPolicy>,
    /// What holds for single objects of any kind.
    pub objects: Vec<ObjectPolicy>,
}

/// How many members may be down at once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Budget {
    /// The default is 1.
    pub max_unavailable: Option<NonZeroU32>,
    /// The label of a pod or its node that names its zone. Only members of one zone are down at once.
    pub zone_label: Option<String>,
}

/// Members that vote.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Quorum {
    /// Keeps it the same quorum when its sets change.
    pub name: String,
    /// The StatefulSets whose members vote.
    pub sets: BTreeSet<String>,
    /// No member leaves if fewer than this would stay.
    #[serde(default = "usual_quorum_size")]
    pub min_size: u32,
}

impl Quorum {
    /// With a minimum size of 3.
    pub fn new(name: impl Into<String>, sets: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { name: name.into(), sets: sets.into_iter().map(Into::into).collect(), min_size: usual_quorum_size() }
    }
}

fn usual_quorum_size() -> u32 {
    3
}

impl Policy {
    pub(crate) fn set(&self, name: &str) -> Option<&SetPolicy> {
        self.sets.iter().find(|set| set.name == name)
    }

    pub(crate) fn object(&self, id: &ObjectRef) -> Option<&ObjectPolicy> {
        self.objects.iter().find(|object| object.name.is(id))
    }

    /// Without the fields that are left at their defaults.
    pub(crate) fn to_json(&self) -> Value {
        let mut json = json!(self);
        json.retain_fields(&|field| {
            !(field.is_null() || *field == false || *field == json!([]) || *field == json!({}))
        });
        json
    }

    pub(crate) fn waives(&self, rule: Waiver) -> bool {
        self.waive.contains(&rule) || Bug::Ignores(rule.name()).is_planted()
    }

    pub(crate) fn max_unavailable(&self) -> u32 {
        self.budget.max_unavailable.map_or(1, u32::from)
    }

    /// Those that are declared, and one for each cluster that is known to vote and has none.
    pub(crate) fn all_quorums(&self) -> Vec<Quorum> {
        let mut quorums = self.quorums.clone();
        if Bug::ForgetsImpliedQuorum.is_planted() {
            return quorums;
        }
        let is_declared = |set: &SetPolicy| self.quorums.iter().any(|quorum| quorum.sets.contains(&set.name));
        for set in self.sets.iter().filter(|set| set.profile().votes && !is_declared(set)) {
            match quorums.iter_mut().find(|quorum| quorum.name == set.cluster()) {
                Some(quorum) => quorum.sets.extend([set.name.clone()]),
                None => quorums.push(Quorum::new(set.cluster(), [&set.name])),
            }
        }
        quorums
    }
}
