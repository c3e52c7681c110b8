//! What a person agreed to. It goes by action, target and UID, so that it still holds after planning again.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::step::{Action, Step};
use super::{Plan, saved};
use crate::k8s::error::InputError;
use crate::k8s::json::short_digest;
use crate::k8s::object::{ObjectRef, POD, SET};
use crate::planted::Bug;
use crate::policy::app::App;
use crate::policy::hook::Hook;

/// The steps that may be run.
///
/// It serializes to a list of short texts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Approval(BTreeSet<String>);

/// With this among its texts, harmless steps have to be listed too.
const EXACT: &str = "nothing else";

/// One text of an approval: `update Secret/default/db; 3f2a…; 91c0…`. What it leaves out may be anything.
struct Entry<'a> {
    what: String,
    uid: Option<&'a str>,
    overwrites: Option<&'a str>,
}

impl<'a> Entry<'a> {
    fn new(action: Action, target: &ObjectRef, member: Option<&String>) -> Self {
        let member = member.map(|member| format!(" {member}")).unwrap_or_default();
        Self { what: format!("{action} {}{member}", target.key()), uid: None, overwrites: None }
    }

    fn of(step: &'a Step) -> Self {
        let (uid, overwrites) = (step.uid.as_deref(), step.overwrites.as_deref());
        Self { uid, overwrites, ..Self::new(step.action, &step.target, step.member.as_ref()) }
    }

    fn losses(step: &'a Step) -> impl Iterator<Item = Self> {
        step.deleted_claims().map(|claim| Self {
            uid: step.claim_uids.get(&claim.name).map(String::as_str),
            ..Self::new(Action::Delete, &claim, None)
        })
    }

    /// That the plan does something to this object, or to the set of this pod.
    fn about(target: &ObjectRef) -> Self {
        let subject = if target.is(POD) { set_of(target) } else { target.clone() };
        Self { what: format!("about {}", subject.key()), uid: None, overwrites: None }
    }

    fn text(self) -> String {
        match (self.uid, self.overwrites) {
            (None, None) => self.what,
            (uid, overwrites) => {
                format!("{}; {}; {}", self.what, uid.unwrap_or_default(), overwrites.unwrap_or_default())
            }
        }
    }
}

fn set_of(pod: &ObjectRef) -> ObjectRef {
    ObjectRef::of(SET, &pod.namespace, pod.name.rsplit_once('-').map_or("", |(set, _)| set))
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
    /// Approves a plan's disruptive and destructive steps, and any harmless write that the manifests turn out to need.
    pub fn of(plan: &Plan) -> Self {
        let disruptive = plan.steps.iter().filter(|step| step.needs_approval() && !step.is_approved_with_another());
        // Whichever pod has that name may be restarted, and a workload's write is as good as another.
        let entries = disruptive.map(|step| match step.action {
            Action::Bounce | Action::ResizePod | Action::Update => {
                Entry { uid: None, overwrites: None, ..Entry::of(step) }
            }
            _ => Entry { overwrites: None, ..Entry::of(step) },
        });
        Self(entries.map(Entry::text).chain(side_effects(&plan.steps)).collect())
    }

    /// Approves the plan as it was shown, and no other write. This is for a plan that a person has reviewed.
    pub fn exactly(plan: &Plan) -> Self {
        Self::of_all(&plan.steps)
    }

    fn of_all(steps: &[Step]) -> Self {
        let writes = steps.iter().filter(|step| !step.is_approved_with_another()).map(Entry::of);
        let targets = steps.iter().flat_map(|step| step.possible_restarts().chain([step.target.clone()]));
        let entries = writes.chain(targets.map(|target| Entry::about(&target))).map(Entry::text);
        Self(entries.chain(side_effects(steps)).chain([EXACT.into()]).collect())
    }

    /// Reads what `plan -o json` printed, and checks that it covers `current`, which is the plan as of now.
    pub fn from_saved(name: &str, bytes: &[u8], current: &Plan) -> Result<Self, SavedPlanError> {
        let saved: Saved = saved::read(name, bytes)?;
        let (approval, app) = (Self::of_all(&saved.steps), App::new(&current.app, &current.namespace)?);
        let cause = if (&saved.app, &saved.namespace) != (&current.app, &current.namespace) {
            format!("is for {} in namespace {}", saved.app, saved.namespace)
        } else if saved.cluster.is_some() && !is_same_cluster(saved.cluster.as_deref(), current.cluster.as_deref()) {
            "was made for another cluster".into()
        } else if saved.digest != current.digest && !current.manifests.was_stored_as(&saved.digest, &app) {
            "was made from other manifests, with other waivers, or for an application that has been made anew".into()
        } else if saved.cluster.is_none() {
            "was made from a state file that names no cluster".into()
        } else if !saved.refusals.is_empty() {
            "was a refusal".into()
        } else if let Some(step) = current.steps.iter().find(|step| !approval.allows(step)) {
            let is_listed = saved.steps.iter().any(|it| (it.action, &it.target) == (step.action, &step.target));
            let why = if is_listed { "; the object has been changed or replaced since" } else { "" };
            format!("does not approve what is needed now: {step}: {}{why}", step.reason)
        } else {
            return Ok(approval);
        };
        Err(SavedPlanError::Stale(format!("the plan in {name} {cause}")))
    }

    /// Whether a step may be run.
    pub fn allows(&self, step: &Step) -> bool {
        let target = &step.target;
        let leaves = || self.lists(&Entry::new(Action::ScaleDown, &set_of(target), Some(&target.name)));
        let is_allowed = match (step.action, step.hook) {
            _ if Bug::ApprovesAnything.is_planted() => true,
            (_, Some(_)) if !step.is_approved_with_another() => self.lists(&Entry::of(step)),
            // Who leads may change, so a hook that prepares for a member's going is approved along with that.
            (_, Some(Hook::Handover)) => self.lists(&Entry::new(Action::Bounce, target, None)) || leaves(),
            (_, Some(Hook::Drain)) => leaves() || self.lists(&Entry::new(Action::ReplaceClaims, target, None)),
            _ if !step.needs_approval() && (!self.0.contains(EXACT) || Bug::ApprovesHarmlessWrites.is_planted()) => {
                true
            }
            // What holds a roll, ends it, or clears up after a member is part of any change to that set.
            (_, Some(_)) => self.lists(&Entry::about(target)),
            (Action::Update, _) if step.overwrites.is_none() && !step.replaces_pods => {
                self.lists(&Entry::about(target))
            }
            // A copy that has been lost, as with its member's pod, is made again.
            (Action::CopyClaims, _) => {
                let switch = Entry { uid: step.uid.as_deref(), ..Entry::new(Action::SwitchClaims, target, None) };
                self.lists(&Entry::of(step)) || self.lists(&switch)
            }
            // A hook's Job is replaced by a deletion and then a plain create.
            (Action::Create, _) => {
                self.lists(&Entry::of(step)) || self.lists(&Entry::new(Action::Recreate, target, None))
            }
            _ => self.lists(&Entry::of(step)),
        };
        is_allowed && Entry::losses(step).all(|loss| self.lists(&loss))
    }

    fn lists(&self, entry: &Entry<'_>) -> bool {
        let fits = |listed: &str, actual: Option<&str>| listed.is_empty() || actual.is_none_or(|it| it == listed);
        let prefix = format!("{}; ", entry.what);
        let details = self.0.range(prefix.clone()..).map_while(|text| text.strip_prefix(&prefix));
        let mut details = details.filter_map(|details| details.split_once("; "));
        self.0.contains(&entry.what)
            || details.any(|(uid, overwrites)| fits(uid, entry.uid) && fits(overwrites, entry.overwrites))
    }
}

/// The claims that the steps delete, and the pods that they may restart.
fn side_effects(steps: &[Step]) -> impl Iterator<Item = String> {
    let possible = steps.iter().flat_map(Step::possible_restarts).map(|pod| Entry::new(Action::Bounce, &pod, None));
    possible.chain(steps.iter().flat_map(Entry::losses)).map(Entry::text)
}

impl Plan {
    /// A short digest of the manifests and of the steps.
    pub(crate) fn approval_code(&self) -> String {
        short_digest(&(&self.digest, Approval::exactly(self)))
    }

    /// Whether any step disrupts, destroys or can't be undone, or may come to.
    pub(crate) fn needs_approval(&self) -> bool {
        !Approval::of(self).0.is_empty()
    }
}

/// An identity is one or more UIDs, as people with different rights can see different objects.
fn is_same_cluster(saved: Option<&str>, current: Option<&str>) -> bool {
    saved
        .zip(current)
        .is_some_and(|(saved, current)| saved.split(',').any(|uid| current.split(',').any(|other| uid == other)))
}

impl Step {
    /// That goes for each hook but a handover that is asked for by name, which has its pod's UID.
    fn is_approved_with_another(&self) -> bool {
        self.hook.is_some() && self.uid.is_none()
    }

    /// Whether the step disrupts, destroys, or can't be undone.
    fn needs_approval(&self) -> bool {
        match self.action {
            Action::Create | Action::Update | Action::ScaleUp => self.replaces_pods,
            Action::Hook => matches!(self.hook, Some(Hook::Handover | Hook::Drain)),
            Action::ScaleDown | Action::Bounce | Action::ResizeClaim | Action::Recreate | Action::Delete => true,
            Action::CopyClaims | Action::SwitchClaims | Action::ReplaceClaims | Action::ResizePod => true,
        }
    }
}
