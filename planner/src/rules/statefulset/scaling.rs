//! Adding members, and removing them one at a time.

use std::ops::Range;

use serde_json::json;

use super::application::Application;
use super::claims::Fate;
use super::member::Health;
use super::outages::{Outage, notices};
use super::{Act, Goal, Set, gates};
use crate::k8s::json::{Json, short_digest};
use crate::k8s::object::Object;
use crate::k8s::request::Request;
use crate::k8s::statefulset::Strategy;
use crate::plan::step::{Action, Step};
use crate::policy::hook::Hook;
use crate::policy::waiver::Waiver;
use crate::rules::work::{Now, Work};
use crate::state::record::Owed;

impl Set {
    /// New members come before old ones go, which matters when `ordinals.start` moves.
    pub(super) fn widened(&self) -> Range<u32> {
        let (now, wanted) = (&self.now.members, &self.wanted.members);
        match () {
            () if now.is_empty() => wanted.clone(),
            () if wanted.is_empty() => now.clone(),
            () if self.grows_by_one() && now.end < wanted.end => now.start..now.end + 1,
            () if self.grows_by_one() && now.start > wanted.start => now.start - 1..now.end,
            () => now.start.min(wanted.start)..now.end.max(wanted.end),
        }
    }

    pub(super) fn grows_by_one(&self) -> bool {
        self.application.protocol.grows_by_one && !self.now.members.is_empty()
    }

    /// The members that the next scale-up adds to the application. One whose data is still good has never left it.
    fn newcomers(&self) -> Vec<u32> {
        let has_data = |ordinal: u32| self.claims_kept_for(ordinal).next().is_some();
        let is_returning = |ordinal: u32| self.application.protocol.drain_is_final && has_data(ordinal);
        self.widened().filter(|ordinal| !self.now.members.contains(ordinal) && !is_returning(*ordinal)).collect()
    }

    pub(super) fn is_at_an_end(&self, ordinal: u32) -> bool {
        ordinal == self.now.members.start || ordinal + 1 == self.now.members.end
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
        let is_due = matches!(self.goal, Goal::Match(_)) && self.widened() != self.now.members && !self.is_wedged();
        // A lone member may be set up to stay alone, and then no other could turn ready before its restart.
        let is_early =
            || self.owed_act().is_some() || (self.is_lone() && !self.expects_company && !self.turns.is_empty());
        (is_due && !is_early()).then(|| self.discard().unwrap_or(Act::ScaleUp))
    }

    /// Members that are added one by one wait for a healthy cluster, so they come after the repairs.
    pub(super) fn scale_up_at_once(&self) -> Option<Act> {
        self.scale_up().filter(|_| !self.grows_by_one())
    }

    pub(super) fn scale_down(&self) -> Option<Act> {
        let seeing_off = self.leaving.last().copied().map(Act::SeeOff);
        (seeing_off.or_else(|| self.aftermath()).or_else(|| self.unfinished_drain()))
            .or_else(|| self.next_to_leave().map(|ordinal| self.departure(ordinal)))
    }

    /// It goes on even if its member is no longer the next to leave, as the cluster is not healthy until it ends.
    /// But one that has never joined goes first: it holds no data, and counts against the quorum.
    fn unfinished_drain(&self) -> Option<Act> {
        let Application { protocol, owed, drained, unjoined, .. } = &self.application;
        let is_stranger_next = self.next_to_leave().is_some_and(|ordinal| unjoined.contains(&ordinal));
        let is_leaving = |it: &&u32| self.now.members.contains(it) && !self.wanted.members.contains(it);
        let ordinal = owed.departures.difference(drained).find(is_leaving)?;
        (protocol.has(Hook::Drain) && !is_stranger_next).then_some(Act::Call(Hook::Drain, *ordinal))
    }

    fn departure(&self, ordinal: u32) -> Act {
        let Application { protocol, drained, .. } = &self.application;
        match Act::Call(Hook::Drain, ordinal) {
            _ if !protocol.has(Hook::Drain) => self.after_handover(ordinal, Act::ScaleDown(ordinal)),
            _ if drained.contains(&ordinal) => Act::ScaleDown(ordinal),
            drain if protocol.drain_hands_over => drain,
            drain => self.after_handover(ordinal, drain),
        }
    }

    pub(super) fn next_to_leave(&self) -> Option<u32> {
        let now = &self.now.members;
        if now.is_empty() || (self.is_wedged() && !matches!(self.goal, Goal::Remove)) {
            return None;
        }
        let may_leave = |ordinal: &u32| !self.wanted.members.contains(ordinal) && self.bridge() != Some(*ordinal);
        let ends = [now.end - 1, now.start].into_iter().filter(may_leave);
        ends.min_by_key(|ordinal| !self.application.owed.departures.contains(ordinal))
    }

    /// Where all ordinals move, the member that adjoins the new ones. Without it there would be a gap.
    pub(super) fn bridge(&self) -> Option<u32> {
        let (now, wanted) = (&self.now.members, &self.wanted.members);
        match () {
            () if now.len() < 2 || wanted.is_empty() => None,
            () if now.end == wanted.start => Some(now.end - 1),
            () => (now.start == wanted.end).then_some(now.start),
        }
    }

    /// A member that is out and is to go anyway goes before any repair, as it counts against a PodDisruptionBudget.
    pub(super) fn drop_sick_member(&self) -> Option<Act> {
        let ordinal = self.leaving.last().copied().or_else(|| self.next_to_leave())?;
        let is_out = self.members.get(&ordinal).is_none_or(|member| !member.health.is_ready());
        let has_to_wait = self.now.members.contains(&ordinal) && self.may_hold_the_last_copy(ordinal);
        self.scale_down().filter(|_| is_out && !has_to_wait)
    }

    pub(super) fn describe_scale_up(&self) -> Step {
        let reason = format!("{} -> {} members", self.now.replicas(), self.widened().len());
        let overwrites = Some(short_digest(&self.now.members));
        Step { unverified: !self.is_verified, overwrites, ..Step::new(Action::ScaleUp, self.id.clone(), reason) }
    }

    pub(super) fn assume_scaled_up(&mut self) {
        let joining =
            if self.now.members.is_empty() || self.application.is_unformed { Vec::new() } else { self.newcomers() };
        (self.now.strategy, self.now.members) = (self.widened_strategy(), self.widened());
        let Application { protocol, owed, unjoined, .. } = &mut self.application;
        unjoined.extend(joining.into_iter().filter(|_| protocol.has(Hook::Join)));
        owed.departures.retain(|ordinal| !self.wanted.members.contains(ordinal));
    }

    pub(super) fn assume_scaled_down(&mut self, ordinal: u32) {
        self.now.members = self.narrowed(ordinal);
        self.forget(ordinal);
        let debt = self.debt_of_departure(ordinal);
        self.application.owed.add(&debt);
        self.application.owed.resumptions.remove(&ordinal);
        self.application.unjoined.remove(&ordinal);
        let lacks =
            |name: &String| !self.claims.iter().any(|claim| claim.ordinal == ordinal && claim.template == *name);
        self.just_departed = self.now.templates.iter().any(|template| lacks(&template.name)).then_some(ordinal);
        if self.policy.retires_claims() && self.now.deletes_claims_with_member && !matches!(self.goal, Goal::Remove) {
            self.assume_fate(ordinal, Fate::Going);
        }
    }

    fn debt_of_departure(&self, ordinal: u32) -> Owed {
        Owed {
            departures: self.application.tracks_departures.then_some(ordinal).into_iter().collect(),
            ..Owed::default()
        }
    }

    pub(super) fn perform_scale_up(&self, live: &Object, outages: &[Outage]) -> Now {
        if self.grows_by_one() && !self.newcomers().is_empty() && !self.rules.waives(Waiver::ClusterHealthy) {
            let rule = Waiver::ClusterHealthy.name();
            let peers = self.application.answer.iter().flat_map(|answer| &answer.probe.members);
            let is_of_cluster =
                |it: &&Outage| it.set == self.id.name || peers.clone().any(|peer| peer.policy.name == it.set);
            let staying = outages.iter().filter(is_of_cluster).filter(|outage| outage.is_staying);
            let waits = Vec::from_iter(notices(staying).into_iter().chain(self.ill_health()).map(|it| it.under(rule)));
            if !waits.is_empty() {
                return Now::Wait(waits);
            }
        }
        self.apply(format!("scaled to {}", self.widened().len()), live, self.widened(), self.widened_strategy())
    }

    pub(super) fn describe_scale_down(&self, ordinal: u32) -> Step {
        let deletes = self.now.deletes_claims_with_member && !matches!(self.goal, Goal::Remove);
        let claims = match () {
            () if self.now.templates.is_empty() || matches!(self.goal, Goal::Remove) => "",
            () if deletes => "; whenScaled deletes their claims",
            () if self.application.tracks_departures && self.policy.retires_claims() => "; their claims are retired",
            () => "; their claims are kept",
        };
        let reason = match self.is_expelled(ordinal) {
            true => format!("drained for good, so it has to leave before it can come back{claims}"),
            false => format!("down to {}, one at a time{claims}", self.wanted.replicas()),
        };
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
            _ => {
                let ordinals = (members.start != self.now.members.start).then(|| json!({"start": members.start}));
                let mut patch = json!({"spec": {"replicas": members.len()}});
                patch.put(&["spec", "ordinals"], ordinals);
                Work::new(summary, [Request::patch(live, patch)])
            }
        };
        Now::Send(work.disruptive().owing(&self.id, self.debt_of_departure(ordinal)))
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
        let Some(member) = lingering else { return Now::Wait(notices(&own)) };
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
