//! What a person agreed to. It goes by action and target, so that it still holds after planning again.

use std::collections::BTreeSet;

use serde::Deserialize;

use crate::facts::Hook;
use crate::manifest::{InputError, syntax};
use crate::object::{ObjectRef, SET};
use crate::plan::{Action, FORMAT_VERSION, Plan, Step};

/// The disruptive and destructive steps that may be run.
#[derive(Clone, Debug, Default)]
pub struct Approval {
    steps: BTreeSet<(Action, ObjectRef, Option<String>)>,
    claims: BTreeSet<ObjectRef>,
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
        let planned = steps.iter().filter(|step| step.needs_approval());
        let planned = planned.map(Step::approval_key);
        let possible = steps.iter().flat_map(Step::possible_restarts).map(|pod| (Action::Bounce, pod, None));
        Self { steps: planned.chain(possible).collect(), claims: steps.iter().flat_map(Step::deleted_claims).collect() }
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
        let has = |action, target: ObjectRef, member| self.steps.contains(&(action, target, member));
        let leaves = || {
            let set = step.target.name.rsplit_once('-').map_or("", |(set, _)| set);
            has(Action::ScaleDown, ObjectRef::of(SET, &step.target.namespace, set), Some(step.target.name.clone()))
        };
        let is_listed = || match step.hook {
            Some(Hook::Handover) => has(Action::Bounce, step.target.clone(), None) || leaves(),
            Some(_) => leaves(),
            None => self.steps.contains(&step.approval_key()),
        };
        (!step.needs_approval() || is_listed()) && step.deleted_claims().all(|claim| self.claims.contains(&claim))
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

    fn approval_key(&self) -> (Action, ObjectRef, Option<String>) {
        (self.action, self.target.clone(), self.member.clone())
    }
}
