//! The Plan: the whole way to the desired state, as plain data.

mod advice;
pub(crate) mod approval;
pub(crate) mod notice;
pub(crate) mod refusals;
pub(crate) mod saved;
pub(crate) mod step;
pub(crate) mod waits;
pub(crate) mod warnings;

use std::collections::BTreeSet;

use serde::Serialize;

use self::notice::{Notice, Refusal};
use self::step::{Action, Step};
use crate::input::digest::Digest;
use crate::k8s::object::ObjectRef;

pub(crate) const FORMAT_VERSION: u32 = 1;

/// Every step to the desired state, in order. It holds no secret value, and no object to apply.
///
/// It serializes to what `plan -o json` prints.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Plan {
    /// The version of the JSON form.
    pub format_version: u32,
    /// The application's name.
    pub app: String,
    /// The application's namespace.
    pub namespace: String,
    /// The cluster that was observed, if it is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// A digest of the manifests, whatever their order and layout.
    pub digest: String,
    /// The same, to be held against a saved plan's.
    #[serde(skip)]
    pub(crate) manifests: Digest,
    /// How many members may be down at once.
    pub max_unavailable: u32,
    /// Under a refusal, only the steps that finish or undo an interrupted one.
    pub steps: Vec<Step>,
    /// What can't be done. With any of these, nothing new is written.
    pub refusals: Vec<Refusal>,
    /// What has to happen before the plan can go on, or count as done.
    pub waiting_on: Vec<Notice>,
    /// What a reviewer should know.
    pub warnings: Vec<Notice>,
}

impl Plan {
    /// The StatefulSet pods that are restarted for certain.
    pub fn restarts(&self) -> BTreeSet<&ObjectRef> {
        self.steps.iter().filter(|step| step.action == Action::Bounce).map(|step| &step.target).collect()
    }

    /// The refusals that a write brings about. One that is there anyway must not keep a mending write out.
    pub(crate) fn objections(&self, without_it: &Self) -> Vec<Refusal> {
        self.refusals.iter().filter(|refusal| !without_it.refusals.contains(refusal)).cloned().collect()
    }

    /// The claims that are deleted, directly or by cascade.
    pub fn deleted_claims(&self) -> BTreeSet<ObjectRef> {
        self.steps.iter().flat_map(Step::deleted_claims).collect()
    }
}
