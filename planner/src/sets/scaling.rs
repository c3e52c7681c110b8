//! Adding members, and removing them one at a time.

use std::ops::Range;

use serde_json::json;

use super::gates::{self, Outage};
use super::member::Health;
use super::spec::Strategy;
use super::{Act, Goal, Set};
use crate::object::Object;
use crate::plan::{Action, Step};
use crate::request::Request;
use crate::work::{Now, Work};

impl Set {
    /// New members come before old ones go, which matters when `ordinals.start` moves.
    pub(super) fn widened(&self) -> Range<u32> {
        let (now, wanted) = (&self.now.members, &self.wanted.members);
        match () {
            () if now.is_empty() => wanted.clone(),
            () if wanted.is_empty() => now.clone(),
            () => now.start.min(wanted.start)..now.end.max(wanted.end),
        }
    }

    /// A partition that was raised to hold a roll must not reach the new members, or they would start outdated.
    pub(super) fn widened_strategy(&self) -> Strategy {
        let enough = self.wanted.strategy.partition().max(self.now.replicas());
        if self.now.strategy.partition() > enough { Strategy::Rolling { partition: enough } } else { self.now.strategy }
    }

    pub(super) fn narrowed(&self, leaving: u32) -> Range<u32> {
        let now = &self.now.members;
        match leaving + 1 == now.end {
            true if leaving == now.start => self.wanted.members.start..self.wanted.members.start,
            true => now.start..leaving,
            false => leaving + 1..now.end,
        }
    }

    pub(super) fn scale_up(&self) -> Option<Act> {
        (self.widened() != self.now.members && !self.is_wedged()).then_some(Act::ScaleUp)
    }

    pub(super) fn scale_down(&self) -> Option<Act> {
        let now = &self.now.members;
        if let Some(ordinal) = self.leaving.last() {
            return Some(Act::SeeOff(*ordinal));
        }
        if now.is_empty() || (self.is_wedged() && !matches!(self.goal, Goal::Remove)) {
            return None;
        }
        [now.end - 1, now.start].into_iter().find(|ordinal| !self.wanted.members.contains(ordinal)).map(Act::ScaleDown)
    }

    /// A member that is out and is to go anyway goes before any repair, as it counts against a PodDisruptionBudget.
    pub(super) fn drop_sick_member(&self) -> Option<Act> {
        self.scale_down().filter(|act| {
            let (Act::ScaleDown(ordinal) | Act::SeeOff(ordinal)) = act else { return false };
            self.members.get(ordinal).is_none_or(|member| !member.health.is_ready())
        })
    }

    pub(super) fn describe_scale_up(&self) -> Step {
        let reason = format!("{} -> {} members", self.now.replicas(), self.widened().len());
        Step { unverified: !self.is_verified, ..Step::new(Action::ScaleUp, self.id.clone(), reason) }
    }

    pub(super) fn perform_scale_up(&self, live: &Object) -> Now {
        self.apply(format!("scaled to {}", self.widened().len()), live, self.widened(), self.widened_strategy())
    }

    pub(super) fn describe_scale_down(&self, ordinal: u32) -> Step {
        let deletes = self.now.deletes_claims_with_member && !matches!(self.goal, Goal::Remove);
        let claims = match () {
            () if self.now.templates.is_empty() || matches!(self.goal, Goal::Remove) => "",
            () if deletes => "; whenScaled deletes their claims",
            () => "; their claims are kept",
        };
        let reason = format!("down to {}, one at a time{claims}", self.wanted.replicas());
        let templates = self.now.templates.iter().filter(|_| deletes);
        Step {
            member: Some(self.pod_name(ordinal)),
            deletes_claims: templates.map(|template| self.claim_name(&template.name, ordinal)).collect(),
            unverified: !self.is_verified,
            ..Step::new(Action::ScaleDown, self.id.clone(), reason)
        }
    }

    pub(super) fn perform_scale_down(&self, live: &Object, ordinal: u32, outages: &[Outage]) -> Now {
        let gates = if self.removal.is_ungated { &[] } else { gates::SCALE_DOWN };
        if let Some(waits) = self.gate(gates, ordinal, outages) {
            return Now::Wait(waits);
        }
        let members = self.narrowed(ordinal);
        let summary = format!("scaled to {}, removing {}", members.len(), self.pod_name(ordinal));
        let work = match self.goal {
            Goal::Match(_) => Work::apply(summary, live, self.body(members, self.now.strategy)),
            _ => Work::new(summary, [Request::patch(live, json!({"spec": {"replicas": members.len()}}))]),
        };
        Now::Send(work.disruptive())
    }

    /// The rest of a scale-down that has been written. `None` once its pod is shutting down.
    pub(super) fn describe_departure(&self, ordinal: u32) -> Option<Step> {
        self.members.get(&ordinal).filter(|member| member.health != Health::Terminating)?;
        Some(Step {
            reason: "no longer a member; under way".into(),
            unverified: false,
            ..self.describe_scale_down(ordinal)
        })
    }

    /// Waits for a removed member's pod to go, and deletes it where the controller never would.
    pub(super) fn see_off(&self, ordinal: u32, outages: &[Outage]) -> Now {
        let own = self.outages();
        let is_stuck = self.is_wedged() || (self.now.ordered && own.iter().any(|outage| !outage.is_departing));
        let lingering = self
            .members
            .get(&ordinal)
            .filter(|member| is_stuck && self.is_synced && member.health != Health::Terminating);
        let Some(member) = lingering else { return Now::Wait(gates::notices(&own)) };
        let gates = if self.removal.is_ungated { &[] } else { gates::DEPARTURE };
        match self.gate(gates, ordinal, outages) {
            Some(waits) => Now::Wait(waits),
            None => {
                let request = Request::delete(&member.pod, "Background");
                Now::Send(
                    Work::new(format!("deleted {}, which had left", self.pod_name(ordinal)), [request]).disruptive(),
                )
            }
        }
    }
}
