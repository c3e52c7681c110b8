//! Asking a set's application to run a hook.

use std::sync::Arc;

use super::moves::stages as moving;
use super::{Set, application, candidate, outages};
use crate::k8s::object::ObjectRef;
use crate::k8s::ordinal::Ordinal;
use crate::plan::step::{Action, Step};
use crate::plan::waits::Blocker;
use crate::policy::hook::Hook;
use crate::rules::disruption::candidate::Disruption;
use crate::rules::disruption::outage::{Outage, blockers_of};
use crate::rules::work::{Now, Work};
use crate::state::facts::HookCall;

/// `None` for a hook that the adapter does not have.
pub(super) fn step(set: &Set, hook: Hook, member: Ordinal) -> Option<Step> {
    let profile = &set.application.profile;
    let reason = match hook {
        Hook::Form => "make a cluster of its members",
        Hook::Join => "add it to the cluster",
        Hook::Rebalance => &format!("share out {}", profile.rebalances.as_deref().unwrap_or("the data")),
        Hook::Handover => "move its leadership away",
        Hook::Resume => "let it lead again",
        Hook::Drain if set.application.is_unjoined(member) => "take it out of the cluster, if it is still in it",
        Hook::Drain => "take it out of the cluster",
        Hook::Undrain if moving::is_switching(set, member) => "it is back",
        Hook::Undrain => "it is to stay after all",
        Hook::Reconnect => "have its members find each other again",
        Hook::Forget => "clear away what is left of it",
    };
    let step = Step::new(Action::Hook, target(set, hook, member), format!("{hook}: {reason}"));
    let is_named = hook == Hook::Handover && set.application.asked_to_hand_over == Some(member);
    let uid = is_named.then(|| set.members.get(member).map_or("", |it| it.pod.uid()).into());
    (profile.has(hook) || hook == Hook::Forget).then_some(Step { hook: Some(hook), uid, ..step })
}

fn target(set: &Set, hook: Hook, member: Ordinal) -> ObjectRef {
    if matches!(hook, Hook::Form | Hook::Rebalance | Hook::Reconnect) { set.id.clone() } else { set.pod_id(member) }
}

pub(super) fn perform(set: &Set, hook: Hook, member: Ordinal, outages: &[Outage]) -> Now {
    let Some(answer) = &set.application.answer else { return Now::Wait(Vec::new()) };
    let blockers = obstacles(set, hook, member, outages);
    if !blockers.is_empty() {
        return Now::Wait(blockers);
    }
    if let Some(silence) = answer.silence(&set.id, hook.rule(), &set.app_policy) {
        return silence.into();
    }
    let target = target(set, hook, member);
    let mut call =
        HookCall { hook, member: application::peer(set, member), probe: answer.probe.clone(), target, serial: 0 };
    if hook == Hook::Drain && moving::needs_drain(set, member) {
        (call.member.is_staying, call.member.is_replaced) = (false, true);
        let peers = &mut Arc::make_mut(&mut call.probe).members;
        peers
            .iter_mut()
            .filter(|peer| peer.address.name == call.member.address.name)
            .for_each(|peer| *peer = call.member.clone());
    }
    Work { call: Some(call), ..Work::new("done", []) }.disruptive().into()
}

fn obstacles(set: &Set, hook: Hook, member: Ordinal, outages: &[Outage]) -> Vec<Blocker> {
    let gates = |disruption| candidate::shut_gate(set, disruption, member, outages).unwrap_or_default();
    let until_running = |is_running: bool| if is_running { Vec::new() } else { blockers_of(&outages::of(set)) };
    if let (Hook::Handover | Hook::Drain, Some(disruption)) = (hook, moving::disruption(set, member)) {
        let is_under_way = hook == Hook::Drain && moving::has_drain(set, member);
        // A repair that needs a handover is not held to a move's gates.
        if hook == Hook::Drain || !set.members.repairs.contains(&member) {
            return gates(if is_under_way { Disruption::DrainUnderWay } else { disruption });
        }
    }
    match hook {
        Hook::Handover if set.application.asked_to_hand_over == Some(member) => gates(Disruption::Handover),
        Hook::Handover if set.members.is_due_a_restart(member) => gates(Disruption::Restart),
        Hook::Drain if set.application.under_way.is_departing(member) => gates(Disruption::DrainUnderWay),
        Hook::Handover | Hook::Drain => gates(Disruption::ScaleDown),
        // Such a member can't start until the cluster expects it.
        Hook::Join if set.application.profile.grows_by_one => Vec::new(),
        Hook::Join | Hook::Resume => until_running(set.members.is_running(member)),
        Hook::Form | Hook::Rebalance => until_running(set.wanted().iter().all(|other| set.members.is_running(other))),
        Hook::Undrain | Hook::Forget | Hook::Reconnect => Vec::new(),
    }
}
