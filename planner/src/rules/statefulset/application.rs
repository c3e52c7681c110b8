//! What the application in a set's pods has said, and the hooks that follow from it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::member::Health;
use super::outages::{Outage, notices};
use super::{Act, Goal, Set, gates};
use crate::k8s::object::ObjectRef;
use crate::plan::notice::Notice;
use crate::plan::step::{Action, Step};
use crate::plan::waits::Wait;
use crate::planted::Bug;
use crate::policy::hook::Hook;
use crate::policy::protocol::Protocol;
use crate::policy::sets::AdapterName;
use crate::policy::waiver::Waiver;
use crate::rules::work::{Now, Work};
use crate::state::facts::{Facts, HookCall, MemberFacts, Peer, Probe};
use crate::state::record::Owed;

/// One cluster's answer, which its sets share.
pub(super) struct Answer {
    pub probe: Arc<Probe>,
    /// The error says why nothing is known.
    pub facts: Result<Facts, String>,
}

#[derive(Default)]
pub(super) struct Application {
    /// `None` without an adapter, before the bootstrap, and when the whole cluster is wound up.
    pub answer: Option<Arc<Answer>>,
    /// Without the hooks that are waived.
    pub protocol: Protocol,
    pub owed: Owed,
    /// Whether there is more to a departure than the scale-down.
    pub tracks_departures: bool,
    pub is_unformed: bool,
    /// The members that run and have not answered, each with why.
    pub silent: BTreeMap<u32, String>,
    pub unjoined: BTreeSet<u32>,
    pub drained: BTreeSet<u32>,
    pub to_hand_over: BTreeSet<u32>,
}

impl Application {
    /// `None` without an adapter.
    pub fn facts(&self) -> Option<Result<&Facts, &String>> {
        self.answer.as_ref().map(|answer| answer.facts.as_ref())
    }
}

impl Set {
    pub(super) fn peer(&self, ordinal: u32) -> Peer {
        let member = self.members.get(&ordinal);
        Peer {
            address: self.now.address(&self.id, ordinal, member.map(|member| &member.pod)),
            pod: member.filter(|member| member.is_running()).map(|member| member.pod.clone()),
            policy: self.policy.clone(),
            is_staying: self.wanted.members.contains(&ordinal),
            is_outdated: self.outdated.contains(&ordinal),
            container: self.now.container.clone(),
        }
    }

    pub(super) fn hear(&mut self, answer: Arc<Answer>) {
        let mut protocol = self.policy.protocol();
        protocol.hooks.retain(|hook| !self.rules.waives(hook.rule()));
        let mut application = Application { protocol, ..Application::default() };
        let is_in_order = self.is_partitioned() || self.is_wedged();
        for ordinal in self.now.members.clone() {
            let (Ok(facts), true) = (&answer.facts, self.exists()) else { break };
            let said = facts.members.get(&self.pod_name(ordinal));
            let says = |holds: fn(&MemberFacts) -> bool| said.is_some_and(holds);
            let is_unjoined = says(|it| it.is_unjoined) && application.protocol.has(Hook::Join) && !facts.is_unformed;
            application.unjoined.extend(is_unjoined.then_some(ordinal));
            application.drained.extend((says(|it| it.is_drained) || facts.is_unformed).then_some(ordinal));
            let Some(member) = self.members.get_mut(&ordinal).filter(|member| member.is_running()) else { continue };
            member.is_leader = says(|it| it.is_leader);
            let leads =
                if application.protocol.all_hand_over { !says(|it| it.is_handed_over) } else { member.is_leader };
            application.to_hand_over.extend((leads && !is_unjoined).then_some(ordinal));
            let silence = said.map_or(Some("its adapter says nothing of it".into()), |it| it.silence().cloned());
            let is_silent = silence.is_some() && !member.has_stopped(self.now.container.as_deref());
            if is_silent && !facts.is_unformed {
                application.silent.extend(silence.clone().map(|why| (ordinal, why)));
            }
            if member.health.is_ready() && !facts.is_unformed && !self.rules.waives(Waiver::MemberReady) {
                member.trouble = said.filter(|_| !is_silent).and_then(|it| it.trouble.clone());
                member.silence = silence;
            }
            if member.trouble.is_some() {
                member.health = Health::Unready;
                // Where pods go in a fixed order, a repair could wait for ever in front of the join that would mend it.
                self.sick.extend((member.stale.is_some() && !(is_unjoined && is_in_order)).then_some(ordinal));
            }
        }
        application.is_unformed = answer.facts.as_ref().is_ok_and(|facts| facts.is_unformed);
        self.application = Application { answer: Some(answer), ..application };
    }

    /// Whether no other member is known to be up to date. A member that is down may then have writes that no other has.
    pub(super) fn may_hold_the_last_copy(&self, ordinal: u32) -> bool {
        let Application { answer: Some(answer), drained, unjoined, .. } = &self.application else { return false };
        let name = self.pod_name(ordinal);
        let is_up_to_date = |peer: &Peer| {
            let said = answer.facts.as_ref().ok().and_then(|facts| facts.members.get(&peer.address.name));
            peer.pod.is_some() && said.is_some_and(|said| said.trouble.is_none() && !said.is_drained)
        };
        let has_data = self.claims_kept_for(ordinal).next().is_some()
            && !drained.contains(&ordinal)
            && !unjoined.contains(&ordinal);
        has_data
            && !answer.probe.members.iter().any(|peer| peer.address.name != name && is_up_to_date(peer))
            && !self.rules.waives(Waiver::Drain)
            && !Bug::DropsLastCopy.is_planted()
    }

    /// A member whose scale-down has been reverted too late: it has to leave before it can come back.
    pub(super) fn is_expelled(&self, ordinal: u32) -> bool {
        let Application { protocol, owed, drained, .. } = &self.application;
        protocol.drain_is_final
            && owed.departures.contains(&ordinal)
            && drained.contains(&ordinal)
            && self.now.members.contains(&ordinal)
            && self.wanted.members.contains(&ordinal)
    }

    /// Finishes or undoes what the record says has been started.
    pub(super) fn owed_act(&self) -> Option<Act> {
        let owed = &self.application.owed;
        let is_reverted = |it: &&u32| self.now.members.contains(it) && self.wanted.members.contains(it);
        let reverted =
            owed.departures.iter().filter(is_reverted).find_map(|&ordinal| match self.is_expelled(ordinal) {
                true => self.is_at_an_end(ordinal).then_some(Act::ScaleDown(ordinal)),
                false => Some(Act::Call(Hook::Undrain, ordinal)),
            });
        let resumption = || {
            let protocol = &self.application.protocol;
            let leaves_handed_over = !(protocol.has(Hook::Drain) && protocol.drain_hands_over);
            let is_leaving = |ordinal: u32| self.next_to_leave() == Some(ordinal) && leaves_handed_over;
            let mut present = owed.resumptions.range(self.now.members.clone()).filter(|_| self.cluster().is_some());
            present.find(|ordinal| !self.is_due_a_restart(**ordinal) && !is_leaving(**ordinal))
        };
        (self.aftermath().or(reverted)).or_else(|| resumption().map(|ordinal| Act::Call(Hook::Resume, *ordinal)))
    }

    /// For a set without a manifest. One that is being removed also ends the departure that it has started, and sheds
    /// the sick members that would hold up the rest of their cluster or quorum.
    pub(super) fn finish(&self) -> Option<Act> {
        let Goal::Remove = self.goal else {
            // Without a manifest there is no mending a broken pod, so what would wait for one is left on record.
            return self.owed_act().filter(|act| match act {
                Act::Call(Hook::Resume, ordinal) => !self.is_stopped(*ordinal),
                Act::Call(..) => {
                    self.application.answer.iter().flat_map(|it| &it.probe.members).any(|it| it.pod.is_some())
                }
                Act::SeeOff(_) => self.members.range(self.now.members.clone()).all(|(_, it)| !it.health.is_sick()),
                _ => true,
            });
        };
        let has_peers = self.cluster().is_some() || !self.quorums.is_empty();
        let is_urgent = self.is_departing() || (has_peers && self.drop_sick_member().is_some());
        self.aftermath().or_else(|| self.removal_acts().pop().filter(|_| is_urgent))
    }

    fn is_stopped(&self, ordinal: u32) -> bool {
        self.members.get(&ordinal).is_none_or(|member| !member.is_running())
    }

    fn is_departing(&self) -> bool {
        let mut departures = self.application.owed.departures.iter();
        departures.any(|ordinal| self.now.members.contains(ordinal) && !self.wanted.members.contains(ordinal))
    }

    /// All that makes the application whole, before any more of it is disrupted.
    pub(super) fn mend(&self) -> Option<Act> {
        let Application { protocol, owed, is_unformed, unjoined, .. } = &self.application;
        let whole = |hook: Hook, is_due: bool| {
            (is_due && protocol.has(hook) && !self.wanted.members.is_empty())
                .then_some(Act::Call(hook, self.wanted.members.start))
        };
        let joining = || unjoined.range(self.wanted.members.clone()).find(|it| !owed.departures.contains(it));
        self.owed_act()
            .or_else(|| self.scale_up_at_once())
            .or_else(|| whole(Hook::Form, *is_unformed))
            .or_else(|| joining().map(|ordinal| Act::Call(Hook::Join, *ordinal)))
            .or_else(|| self.scale_down().filter(|_| self.is_departing()))
            .or_else(|| self.scale_up())
            .or_else(|| whole(Hook::Rebalance, owed.rebalance))
    }

    /// `act`, unless the member has to hand over first.
    pub(super) fn after_handover(&self, ordinal: u32, act: Act) -> Act {
        let Application { protocol, to_hand_over, .. } = &self.application;
        let is_due = protocol.has(Hook::Handover) && to_hand_over.contains(&ordinal) && !self.has_no_peer();
        if is_due { Act::Call(Hook::Handover, ordinal) } else { act }
    }

    pub(super) fn describe_call(&self, hook: Hook, ordinal: u32) -> Option<Step> {
        let reason = match hook {
            Hook::Form => "make a cluster of its members".into(),
            Hook::Join => "add it to the cluster".into(),
            Hook::Rebalance if self.policy.adapter == Some(AdapterName::RedisCluster) => {
                format!("share out the slots, with replicasPerMaster: {}", self.policy.replicas_per_master())
            }
            Hook::Rebalance => "share out the data".into(),
            Hook::Handover => "move its leadership away".into(),
            Hook::Resume => "let it lead again".into(),
            Hook::Drain => "take it out of the cluster".into(),
            Hook::Undrain => "it is to stay after all".into(),
            Hook::Forget => "clear away what is left of it".into(),
        };
        let step = Step::new(Action::Hook, self.target_of(hook, ordinal), format!("{hook}: {reason}"));
        self.application.protocol.has(hook).then_some(Step { hook: Some(hook), ..step })
    }

    fn target_of(&self, hook: Hook, ordinal: u32) -> ObjectRef {
        if matches!(hook, Hook::Form | Hook::Rebalance) { self.id.clone() } else { self.pod_id(ordinal) }
    }

    pub(super) fn perform_call(&self, hook: Hook, ordinal: u32, outages: &[Outage]) -> Now {
        let Some(answer) = &self.application.answer else { return Now::Wait(Vec::new()) };
        let waits = self.obstacles_to(hook, ordinal, outages).or_else(|| self.unknown(hook.rule()).map(|it| vec![it]));
        if let Some(waits) = waits {
            return Now::Wait(waits);
        }
        let target = self.target_of(hook, ordinal);
        let call = HookCall { hook, member: self.peer(ordinal), probe: answer.probe.clone(), target, serial: 0 };
        Now::Send(
            Work { call: Some(call.into()), ..Work::new("done", []) }
                .disruptive()
                .owing(&self.id, self.debt(hook, ordinal)),
        )
    }

    fn obstacles_to(&self, hook: Hook, ordinal: u32, outages: &[Outage]) -> Option<Vec<Notice>> {
        let own = || notices(&self.outages());
        match hook {
            Hook::Handover if self.is_due_a_restart(ordinal) => self.gate(gates::BOUNCE, ordinal, outages),
            Hook::Drain if self.application.owed.departures.contains(&ordinal) => {
                self.gate(gates::DRAIN_UNDER_WAY, ordinal, outages)
            }
            Hook::Handover | Hook::Drain => self.gate(gates::SCALE_DOWN, ordinal, outages),
            // Such a member can't start until the cluster expects it.
            Hook::Join if self.application.protocol.grows_by_one => None,
            Hook::Join | Hook::Resume => self.is_stopped(ordinal).then(own),
            Hook::Form | Hook::Rebalance => self.wanted.members.clone().any(|it| self.is_stopped(it)).then(own),
            Hook::Undrain | Hook::Forget => None,
        }
        .filter(|waits| !waits.is_empty())
    }

    /// The wait for an application that does not answer, unless `rule` is waived.
    pub(super) fn unknown(&self, rule: Waiver) -> Option<Notice> {
        let why = self.application.facts()?.err().filter(|_| !self.rules.waives(rule))?;
        Some(Wait::HealthUnknown(why.clone()).on(&self.id).under(rule.name()))
    }

    /// What the record has to say before a hook is run, so that a crash can't lose it.
    fn debt(&self, hook: Hook, ordinal: u32) -> Owed {
        let protocol = &self.application.protocol;
        Owed {
            resumptions: BTreeSet::from_iter((hook == Hook::Handover && protocol.has(Hook::Resume)).then_some(ordinal)),
            departures: BTreeSet::from_iter((hook == Hook::Drain).then_some(ordinal)),
            rebalance: matches!(hook, Hook::Join | Hook::Undrain) && protocol.has(Hook::Rebalance),
        }
    }

    pub(super) fn assume_called(&mut self, hook: Hook, ordinal: u32) {
        let debt = self.debt(hook, ordinal);
        let application = &mut self.application;
        application.owed.add(&debt);
        match hook {
            Hook::Form => application.is_unformed = false,
            Hook::Join => drop(application.unjoined.remove(&ordinal)),
            Hook::Rebalance => application.owed.rebalance = false,
            Hook::Handover => drop(application.to_hand_over.remove(&ordinal)),
            Hook::Resume => drop(application.owed.resumptions.remove(&ordinal)),
            Hook::Drain => drop(application.drained.insert(ordinal)),
            Hook::Undrain | Hook::Forget => drop(application.owed.departures.remove(&ordinal)),
        }
    }

    /// Whether members leave only after the roll, so that data never has to move to an older version. A partition can't
    /// be stepped past members that are to leave.
    pub fn shrinks_last(&self) -> bool {
        let has_to_step = self.is_partitioned() && !self.wanted.members.is_empty();
        self.application.answer.is_some() && !self.rules.waives(Waiver::FullyUpdated) && !has_to_step
    }
}
