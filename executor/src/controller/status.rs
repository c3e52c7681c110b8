//! A `StatefulApp`'s status, and the Event, the log line and the counts that each change of it makes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use stsplan_planner::seam::{self, printable};
use stsplan_planner::{Action, Notice, Obstacle, Plan};
use tracing::{info, warn};

use super::Shared;
use super::metrics::Counted;
use super::resource::{APPROVE_ANNOTATION, Resource};
use crate::cluster::api::Api;
use crate::cluster::events;
use crate::error::Error;

/// A status is stored with the spec, and both are sent to every watcher.
const MOST_LINES: usize = 20;
const LONGEST_PLAN: usize = 32 << 10;
const LONGEST_MESSAGE: usize = 2 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum State {
    Ready,
    /// As desired, but the application says that it is not healthy.
    Unhealthy,
    /// There are steps to take, or members to wait for.
    #[default]
    Working,
    AwaitingApproval,
    Paused,
    Deleting,
    Refused,
    Failed,
}

/// All that the status is made from.
#[derive(Clone, Default)]
pub(super) struct Report {
    pub state: State,
    /// The code of the refusal.
    pub code: &'static str,
    /// What there is to say beyond the plan.
    pub message: String,
    pub plan: Option<Plan>,
    /// What the loop waits for. The plan's own waits stand in for it.
    pub waits: Vec<Obstacle>,
    pub approved: Value,
    /// It has failed in a way that may pass by itself.
    pub is_passing: bool,
}

/// An adapter's errors are text, so there the API server's own words are all that tells of a missing right.
fn lacks_a_right(obstacle: &Obstacle) -> bool {
    const FORBIDDEN: &str = "is forbidden";
    match obstacle {
        Obstacle::Request { error, .. } | Obstacle::Write { error, .. } => {
            error.code == 403 && error.message.contains(FORBIDDEN)
        }
        Obstacle::Wait(Notice { message, .. }) | Obstacle::Hook { cause: Some(message), .. } => {
            message.contains(FORBIDDEN)
        }
        _ => false,
    }
}

/// It differs for each spec, so that no approval is left lying for a later one that is the same.
pub(super) fn approval_code(generation: i64, plan: &Plan) -> String {
    format!("{generation}-{}", seam::plans::approval_code(plan))
}

impl Report {
    pub fn setback(error: &Error, obstacles: &[Obstacle]) -> Self {
        let message = error.to_string();
        let (state, code) = match error {
            Error::Input(_) => (State::Refused, "invalid"),
            Error::Request { source, .. } if source.code == 403 => (State::Refused, "forbidden"),
            Error::Write(_) if obstacles.iter().any(lacks_a_right) => (State::Refused, "forbidden"),
            Error::Refused(refusals) => (State::Refused, refusals.first().map_or("", |refusal| refusal.code)),
            Error::Held(_) | Error::Superseded(_) => (State::Working, ""),
            Error::Paused => (State::Paused, ""),
            _ => (State::Failed, ""),
        };
        let is_passing =
            matches!(error, Error::Request { source, .. } if source.is_transient() || source.is_conflict());
        let message = message.trim_start_matches("refused:").trim().into();
        Self { state, code, message, is_passing, ..Self::default() }
    }

    /// A probe or a hook that lacks a right is tried again like any other, but only a person can end that wait.
    pub fn with_missing_right(self) -> Self {
        match self.waits.iter().find(|wait| lacks_a_right(wait)).map(Obstacle::to_string) {
            Some(message) => Self { state: State::Refused, code: "forbidden", message, ..self },
            None => self,
        }
    }

    fn summary(&self, generation: i64) -> String {
        let mut summary = match (self.state, &self.plan) {
            _ if !self.message.is_empty() => self.message.clone(),
            (_, None) => String::new(),
            (State::AwaitingApproval, Some(plan)) => {
                format!(
                    "{}; to go on, annotate with {APPROVE_ANNOTATION}={}",
                    seam::plans::summary(plan),
                    approval_code(generation, plan)
                )
            }
            (State::Ready, _) => "as desired".into(),
            (_, Some(plan)) if plan.steps.is_empty() => "waiting".into(),
            (_, Some(plan)) => seam::plans::summary(plan),
        };
        summary.truncate(summary.floor_char_boundary(LONGEST_MESSAGE));
        summary.lines().map(|line| printable(line.trim())).collect::<Vec<_>>().join(" ")
    }

    fn waits(&self) -> Vec<String> {
        let planned = self.plan.iter().flat_map(|plan| &plan.waiting_on).map(Notice::to_string);
        if self.waits.is_empty() { lines(planned) } else { lines(self.waits.iter().map(Obstacle::to_string)) }
    }

    /// Every field is there, as a null is what removes one in a patch. Times are kept from `last` where they hold.
    fn status(&self, generation: i64, last: &Value, now: &str) -> Value {
        let (state, summary, plan) = (format!("{:?}", self.state), self.summary(generation), self.plan.as_ref());
        let steps = plan.map_or(&[][..], |plan| &plan.steps);
        let is_progressing = matches!(self.state, State::Working | State::Deleting);
        let was_restarting = condition_of(last, "Restarting")["status"] == "True";
        // The last pod is still on its way back when its step has left the plan.
        let is_restarting =
            is_progressing && (was_restarting || steps.iter().any(|step| step.action == Action::Bounce));
        let facts = [
            ("Ready", self.state == State::Ready),
            ("Progressing", is_progressing),
            ("Restarting", is_restarting),
            ("Refused", self.state == State::Refused),
            // These two are kstatus's, which Flux and helm wait by.
            ("Reconciling", is_progressing || self.is_passing),
            ("Stalled", matches!(self.state, State::Refused | State::Failed) && !self.is_passing),
        ];
        let conditions = facts.map(|(name, holds)| {
            let (status, earlier) = (if holds { "True" } else { "False" }, condition_of(last, name));
            let since =
                if earlier["status"] == status { earlier["lastTransitionTime"].as_str().unwrap_or(now) } else { now };
            let message = if holds || name == "Ready" { &*summary } else { "" };
            json!({
                "type": name, "status": status, "reason": state, "message": message,
                "observedGeneration": generation, "lastTransitionTime": since,
            })
        });
        let pending = if self.state == State::AwaitingApproval { plan } else { None };
        let text = pending.map(|plan| plan.to_text(false)).map(|text| match text.floor_char_boundary(LONGEST_PLAN) {
            end if end < text.len() => format!("{}\n[cut short; `stsplan plan` prints all of it]\n", &text[..end]),
            _ => text,
        });
        let some = |lines: Vec<String>| Some(lines).filter(|lines| !lines.is_empty());
        json!({
            "observedGeneration": generation, "state": state, "summary": summary, "conditions": conditions,
            "remainingSteps": steps.len(),
            "steps": some(lines(steps.iter().map(|step| format!("{step}: {}", step.reason)))),
            "waitingOn": some(self.waits()),
            "warnings": some(lines(plan.iter().flat_map(|plan| &plan.warnings).map(Notice::to_string))),
            "plan": text, "digest": pending.map(|plan| approval_code(generation, plan)), "approved": self.approved,
        })
    }
}

fn lines(all: impl Iterator<Item = String>) -> Vec<String> {
    all.take(MOST_LINES).map(|line| printable(&line).into()).collect()
}

fn condition_of<'a>(status: &'a Value, name: &str) -> &'a Value {
    status["conditions"].as_array().into_iter().flatten().find(|it| it["type"] == name).unwrap_or(&Value::Null)
}

/// Writes a status only when it differs from the last.
pub(super) struct Publisher {
    pub last: Value,
    /// By the name of each guarded set, how it stood when it was last observed.
    pub stamps: BTreeMap<String, String>,
    /// A write has failed, and may have landed all the same.
    is_in_doubt: bool,
    waits: BTreeSet<(&'static str, String)>,
    counted: Option<Counted>,
}

impl Publisher {
    pub fn new(resource: &Resource) -> Self {
        Self {
            last: resource.status(),
            stamps: BTreeMap::new(),
            is_in_doubt: false,
            waits: BTreeSet::new(),
            counted: None,
        }
    }

    /// Returns whether the status is now as reported.
    pub async fn publish(&mut self, shared: &Shared, resource: &Resource, report: &Report) -> bool {
        let cluster = &shared.clients.own;
        self.counted.replace(shared.metrics.count_as(format!("{:?}", report.state)));
        let mut status =
            report.status(resource.generation(), &self.last, &format!("{:.0}", events::timestamp(cluster.now())));
        let guarded: Vec<_> = self.stamps.iter().map(|(name, stamp)| json!({"name": name, "stamp": stamp})).collect();
        status["guarded"] = json!((!guarded.is_empty()).then_some(guarded));
        let differs = |field: &str| status[field] != self.last[field];
        if !self.is_in_doubt && !status.as_object().into_iter().flatten().any(|(field, _)| differs(field)) {
            return true;
        }
        self.is_in_doubt = resource.write_status(cluster, &status).await.is_err();
        if self.is_in_doubt {
            return false;
        }
        let waits = report.plan.iter().flat_map(|plan| &plan.waiting_on);
        let waits: BTreeSet<_> = waits.map(|wait| (wait.rule.unwrap_or(wait.code), wait.target.to_string())).collect();
        for (rule, _) in waits.difference(&self.waits) {
            shared.metrics.waits.get_or_create(&[("rule", (*rule).into())]).inc();
        }
        let is_trouble = matches!(report.state, State::Refused | State::Failed);
        let is_at_work = matches!(report.state, State::Working | State::Deleting);
        if differs("state") || differs("observedGeneration") || (differs("summary") && !is_at_work) {
            let (state, summary) = (format!("{:?}", report.state), report.summary(resource.generation()));
            if is_trouble {
                warn!(state, summary, "state changed")
            } else {
                info!(state, summary, "state changed")
            }
            if report.state == State::Refused {
                shared.metrics.refusals.get_or_create(&[("code", report.code.into())]).inc();
            }
            let kind = if is_trouble { "Warning" } else { "Normal" };
            events::send(cluster, (&resource.id(), Some(resource.uid())), kind, &state, summary).await;
        }
        (self.last, self.waits) = (status, waits);
        true
    }
}
