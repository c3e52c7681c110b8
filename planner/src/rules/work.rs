//! What the rules hand to the schedule: a step to show, and what can be done about it right now.

use serde_json::Value;

use crate::k8s::apply::ownership::Ownership;
use crate::k8s::object::{Object, ObjectRef};
use crate::k8s::request::Request;
use crate::plan::step::Step;
use crate::plan::waits::Blocker;
use crate::state::facts::HookCall;
use crate::state::procedures::{Begun, Move, Recreate, Stage};
use crate::state::roll::Replaced;

pub(crate) struct Task {
    /// `None` for a pure wait.
    pub step: Option<Step>,
    pub now: Now,
}

impl Task {
    pub fn new(step: Step, now: Now) -> Self {
        Self { step: Some(step), now }
    }

    pub fn without_step(now: Now) -> Self {
        Self { step: None, now }
    }
}

pub(crate) enum Now {
    Send(Box<Work>),
    Wait(Vec<Blocker>),
    /// No wait will help. A hook's mark is recorded, so that the next run tries again.
    Fail(Box<Blocker>, Option<String>),
    /// Only a mark in the release's record is left to make.
    Mark(String),
    /// Every hook of the release has run.
    FinishRelease,
}

impl From<Work> for Now {
    fn from(work: Work) -> Self {
        Self::Send(Box::new(work))
    }
}

impl From<Blocker> for Now {
    fn from(blocker: Blocker) -> Self {
        Self::Wait(vec![blocker])
    }
}

/// The next writes of a step. Most steps take one round of these; a recreate takes several.
#[derive(Default)]
pub(crate) struct Work {
    pub summary: String,
    pub requests: Vec<Request>,
    /// Sent if a PodDisruptionBudget refuses.
    pub fallback: Option<Request>,
    /// What it may be refused for, and can't itself end.
    pub doubts: Vec<Blocker>,
    /// A hook to run, in place of any request.
    pub call: Option<HookCall>,
    /// Only one such work goes in a pass.
    pub is_disruptive: bool,
    /// What the record has to say before anything is sent, so that a crash can't lose it.
    pub begins: Option<Begins>,
    /// Likewise: how this set's move stands from then on.
    pub moves: Option<(ObjectRef, Move)>,
    /// Likewise: the pod whose successor the roll is to watch.
    pub replaces: Option<Replaced>,
    /// Likewise: the ConfigMap or Secret whose data changes, and the time.
    pub reconfigures: Option<(ObjectRef, i64)>,
}

pub(crate) enum Begins {
    Recreate(Recreate),
    /// For a member of this set.
    Member(ObjectRef, Begun),
}

impl Work {
    pub fn new(summary: impl Into<String>, requests: impl IntoIterator<Item = Request>) -> Self {
        Self { summary: summary.into(), requests: requests.into_iter().collect(), ..Self::default() }
    }

    /// Applies `body`, after taking over the fields that kubectl or helm set.
    pub fn apply(summary: impl Into<String>, live: &Object, body: Value) -> Self {
        let takeover = Ownership::for_applying(&body, live).request(live);
        Self::new(summary, takeover.into_iter().chain([Request::apply(live, body)]))
    }

    pub fn disruptive(self) -> Self {
        Self { is_disruptive: true, ..self }
    }

    /// As a stage of replacing the object `old`.
    pub fn recreating(self, stage: Stage, old: Value) -> Self {
        Self { begins: Some(Begins::Recreate(Recreate { stage, old })), ..self }
    }
}
