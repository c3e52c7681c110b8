//! What a command asks for, where no manifest says it.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::k8s::json::Json;
use crate::k8s::object::ObjectRef;
use crate::k8s::volume::SIZE;

#[derive(Clone, Debug, Default)]
pub(crate) struct Orders {
    /// All other sets stay as they are, but for what is under way in them.
    pub only_sets: Option<BTreeSet<ObjectRef>>,
    pub resize: Option<Resize>,
    /// The pod that is to give up its leadership.
    pub handover: Option<ObjectRef>,
    pub resumption: Resumption,
    /// Restarts, replacements and a resize that are on record are given up.
    pub is_abort: bool,
    /// The set is nobody's application. It gets a record for as long as this command takes.
    pub is_temporary: bool,
    /// It is asked on behalf of someone else's eviction, which no canary, soak, window or metric holds up.
    pub is_eviction: bool,
    pub skips_dry_runs: bool,
    /// These two take the place of the policy's, until the roll has ended.
    pub canary: Option<NonZeroU32>,
    pub soak_seconds: Option<u64>,
}

/// New sizes for a set's claim templates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Resize {
    pub set: ObjectRef,
    /// By the name of each template.
    pub sizes: BTreeMap<String, String>,
}

impl Resize {
    pub fn apply_to(&self, set: &mut Value) {
        for template in
            set.at_mut(&["spec", "volumeClaimTemplates"]).and_then(Value::as_array_mut).into_iter().flatten()
        {
            if let Some(size) = self.sizes.get(template["metadata"]["name"].text()) {
                template.put(&SIZE, &**size);
            }
        }
    }
}

/// What a person has seen, and lets the change go past. Whatever comes later stops it again.
#[derive(Clone, Debug, Default)]
pub(crate) struct Resumption {
    /// The words of the pause that ends.
    pub pause: Option<String>,
    /// The UID of a pod that the canaries have replaced. It names the one roll that may go past them.
    pub canary: Option<String>,
    /// By the UID of each pod, how often its containers have restarted.
    pub crashes: BTreeMap<String, i64>,
}
