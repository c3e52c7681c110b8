//! What a person agreed to. It goes by action and target, so that it still holds after planning again.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::facts::Hook;
use crate::json::digest;
use crate::manifest::{InputError, syntax};
use crate::object::{ObjectRef, SET};
use crate::plan::{Action, FORMAT_VERSION, Plan, Step};

/// The disruptive and destructive steps that may be run.
///
/// It serializes to a list of short texts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Approval(BTreeSet<String>);

fn key(action: Action, target: &ObjectRef, member: Option<&String>) -> String {
    format!("{action} {}{}", target.key(), member.map(|member| format!(" {member}")).unwrap_or_default())
}

fn loss(claim: ObjectRef) -> String {
    key(Action::Delete, &claim, None)
}

/// The parts of a saved plan that make it an approval.
#[derive(Deserialize)]
struct Saved {
    app: String,
    namespace: String,
    cluster: Option<String>,
    digest: String,
    steps: Vec<Step>,
    refusals: Vec<serde::de::IgnoredAny>,
}

/// Why a saved plan can't be used.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SavedPlanError {
    /// The file is not a plan.
    #[error(transparent)]
    Unreadable(#[from] InputError),
    /// The file is a plan for something else.
    #[error("{0}; make a new plan and review it")]
    Stale(String),
}

impl Approval {
    /// Approves a plan's steps.
    pub fn of(plan: &Plan) -> Self {
        Self::of_steps(&plan.steps)
    }

    fn of_steps(steps: &[Step]) -> Self {
        let planned = steps.iter().filter(|step| step.needs_approval() && step.hook.is_none()).map(Step::approval_key);
        let possible = steps.iter().flat_map(Step::possible_restarts).map(|pod| key(Action::Bounce, &pod, None));
        Self(planned.chain(possible).chain(steps.iter().flat_map(Step::deleted_claims).map(loss)).collect())
    }

    /// Reads what `plan -o json` printed, and checks that it covers `current`, which is the plan as of now.
    pub fn from_saved(name: &str, bytes: &[u8], current: &Plan) -> Result<Self, SavedPlanError> {
        let not_a_plan = |cause: String| InputError(format!("{name}: not the output of `plan -o json`: {cause}"));
        let text = syntax::decode(bytes).map_err(not_a_plan)?;
        let value: serde_json::Value = serde_json::from_str(&text).map_err(|error| not_a_plan(error.to_string()))?;
        if value["formatVersion"] != FORMAT_VERSION {
            return Err(not_a_plan(format!("its formatVersion is not {FORMAT_VERSION}")).into());
        }
        let saved: Saved = serde_json::from_value(value).map_err(|error| not_a_plan(error.to_string()))?;
        let approval = Self::of_steps(&saved.steps);
        let cause = if (&saved.app, &saved.namespace) != (&current.app, &current.namespace) {
            format!("is for {} in namespace {}", saved.app, saved.namespace)
        } else if saved.digest != current.digest {
            "was made from other manifests, or with other waivers".into()
        } else if saved.cluster.is_none() {
            "was made from a state file that names no cluster".into()
        } else if !is_same_cluster(saved.cluster.as_deref(), current.cluster.as_deref()) {
            "was made for another cluster".into()
        } else if !saved.refusals.is_empty() {
            "was a refusal".into()
        } else if let Some(step) = current.steps.iter().find(|step| !approval.allows(step)) {
            format!("does not approve what is needed now: {step}: {}", step.reason)
        } else {
            return Ok(approval);
        };
        Err(SavedPlanError::Stale(format!("the plan in {name} {cause}")))
    }

    /// Whether a step is approved, or is harmless.
    pub fn allows(&self, step: &Step) -> bool {
        // Who leads may change, so a hook that prepares for a member's going is approved along with that.
        let leaves = || {
            let set = step.target.name.rsplit_once('-').map_or("", |(set, _)| set);
            let set = ObjectRef::of(SET, &step.target.namespace, set);
            self.0.contains(&key(Action::ScaleDown, &set, Some(&step.target.name)))
        };
        let is_listed = || match step.hook {
            Some(Hook::Handover) => self.0.contains(&key(Action::Bounce, &step.target, None)) || leaves(),
            Some(_) => leaves(),
            None => self.0.contains(&step.approval_key()),
        };
        (!step.needs_approval() || is_listed()) && step.deleted_claims().all(|claim| self.0.contains(&loss(claim)))
    }
}

impl Plan {
    /// A short digest of the manifests and of all that needs approval. The harmless steps don't change it.
    #[doc(hidden)]
    pub fn approval_code(&self) -> String {
        digest(&(&self.digest, Approval::of(self)))[..16].into()
    }
}

/// An identity is one or more UIDs, as people with different rights can see different objects.
fn is_same_cluster(saved: Option<&str>, current: Option<&str>) -> bool {
    saved
        .zip(current)
        .is_some_and(|(saved, current)| saved.split(',').any(|uid| current.split(',').any(|other| uid == other)))
}

impl Step {
    /// Whether the step disrupts, destroys, or can't be undone.
    fn needs_approval(&self) -> bool {
        match self.action {
            Action::Create | Action::Update | Action::ScaleUp => self.replaces_pods,
            Action::Hook => matches!(self.hook, Some(Hook::Handover | Hook::Drain)),
            _ => true,
        }
    }

    fn approval_key(&self) -> String {
        key(self.action, &self.target, self.member.as_ref())
    }
}
