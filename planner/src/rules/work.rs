//! What the rules hand to the scheduler: a step to show, and what can be done about it right now.

use serde_json::Value;

use crate::k8s::apply::ownership::Ownership;
use crate::k8s::object::{Object, ObjectRef};
use crate::k8s::request::Request;
use crate::plan::notice::Notice;
use crate::plan::step::Step;
use crate::state::facts::HookCall;
use crate::state::record::Owed;

pub(crate) struct Move {
    /// `None` for a pure wait.
    pub step: Option<Step>,
    pub now: Now,
}

pub(crate) enum Now {
    Send(Work),
    Wait(Vec<Notice>),
    /// No wait will help. A hook's mark is recorded, so that the next run tries again.
    Fail(Notice, Option<String>),
    /// Only a mark in the release's record is left to make.
    Mark(String),
    /// Every hook of the release has run.
    FinishRelease,
}

impl Now {
    pub fn wait(notice: Notice) -> Self {
        Self::Wait(vec![notice])
    }
}

/// The next writes of a step. Most steps take one round of these; a recreate takes several.
pub(crate) struct Work {
    pub summary: String,
    pub requests: Vec<Request>,
    /// Sent if a PodDisruptionBudget refuses.
    pub fallback: Option<Request>,
    /// Only one such work goes in a pass.
    pub disruptive: bool,
    /// The object to record as being replaced, before anything is sent.
    pub recreating: Option<Value>,
    /// What to record of a set's application, before anything is sent.
    pub owed: Option<Box<(ObjectRef, Owed)>>,
    pub call: Option<Box<HookCall>>,
}

impl Work {
    pub fn new(summary: impl Into<String>, requests: impl IntoIterator<Item = Request>) -> Self {
        let requests = requests.into_iter().collect();
        Self {
            summary: summary.into(),
            requests,
            fallback: None,
            disruptive: false,
            recreating: None,
            owed: None,
            call: None,
        }
    }

    /// Applies `body`, after taking over the fields that kubectl or helm set.
    pub fn apply(summary: impl Into<String>, live: &Object, body: Value) -> Self {
        let takeover = Ownership::for_applying(&body, live).request(live);
        Self::new(summary, takeover.into_iter().chain([Request::apply(live, body)]))
    }

    pub fn disruptive(self) -> Self {
        Self { disruptive: true, ..self }
    }

    pub fn owing(self, set: &ObjectRef, owed: Owed) -> Self {
        Self { owed: (!owed.is_empty()).then(|| Box::new((set.clone(), owed))), ..self }
    }
}

/// Writes that can be sent now, for one step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Operation {
    /// The step, without its number. It has to be approved.
    pub step: Step,
    /// What these writes do, for progress lines and Events.
    pub summary: String,
    /// To be sent in order, until one fails. Pass each through [`Request::following`] with the reply before it.
    #[doc(hidden)]
    pub requests: Vec<Request>,
    /// To be sent if a PodDisruptionBudget refuses.
    #[doc(hidden)]
    pub fallback: Option<Request>,
    /// A hook to run, in place of any request.
    #[doc(hidden)]
    pub call: Option<HookCall>,
}
