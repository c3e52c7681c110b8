//! The hooks that the record says are owed to a set's application.
//!
//! A debt ends only when its hook has worked or has lost its point. One whose hook can't be run now stays on record.

use super::Set;
use super::application::Application;
use crate::input::desired::Aim;
use crate::k8s::object::ObjectRef;
use crate::plan::warnings::Warn;
use crate::planted::Bug;
use crate::policy::hook::Hook;
use crate::rules::context::Context;
use crate::state::record::Owed;

#[derive(Clone, Copy, PartialEq)]
enum Debt {
    /// This run sees to it.
    Due,
    /// It stays on record for a later run.
    Deferred,
    Ended,
}

/// A destroy runs no hook, and deletes the record.
pub(crate) fn warn_of_forgotten_debts(cx: &mut Context<'_>) {
    let mut notes = cx.stored.iter().flat_map(|record| record.notes.values());
    if matches!(cx.desired.aim, Aim::Destroy(_)) && notes.any(|notes| !notes.owed.is_empty()) {
        cx.warn(Warn::DebtsForgotten.about(&cx.desired.app.record()));
    }
}

impl Set {
    pub(super) fn settle_debts(&mut self, cx: &mut Context<'_>) {
        let recorded = std::mem::take(&mut cx.record.notes_on(&self.id).owed);
        self.application.owed = recorded.clone();
        let (mut due, mut kept) = (Owed::default(), Owed::default());
        if recorded.rebalance {
            let debt = self.debt_of(Hook::Rebalance, &self.id, cx);
            (due.rebalance, kept.rebalance) = (debt == Debt::Due, debt != Debt::Ended);
        }
        for ordinal in recorded.resumptions {
            let debt = self.resumption_debt(ordinal, recorded.departures.contains(&ordinal), cx);
            due.resumptions.extend((debt == Debt::Due).then_some(ordinal));
            kept.resumptions.extend((debt != Debt::Ended).then_some(ordinal));
        }
        for ordinal in recorded.departures {
            let debt = self.departure_debt(ordinal, cx);
            due.departures.extend((debt == Debt::Due).then_some(ordinal));
            kept.departures.extend((debt != Debt::Ended).then_some(ordinal));
        }
        cx.record.notes_on(&self.id).owed = kept;
        self.application.owed = due;
    }

    /// Its cluster has no member to ask, and comes back as it was left.
    fn is_shut_down(&self) -> bool {
        self.policy.adapter.is_some() && self.application.answer.as_ref().is_none_or(|it| it.probe.members.is_empty())
    }

    fn debt_of(&self, hook: Hook, target: &ObjectRef, cx: &mut Context<'_>) -> Debt {
        let is_missing = !self.policy.protocol().has(hook);
        if cx.has_finished(hook, target) || (is_missing && self.rules.waives(hook.rule())) {
            Debt::Ended
        } else if self.is_shut_down() {
            Debt::Deferred
        } else if self.application.protocol.has(hook) {
            Debt::Due
        } else {
            cx.warn(Warn::HookOwed { hook, is_missing }.about(target));
            Debt::Deferred
        }
    }

    fn resumption_debt(&self, ordinal: u32, is_departing: bool, cx: &mut Context<'_>) -> Debt {
        let is_expected = self.now.members.contains(&ordinal) || self.wanted.members.contains(&ordinal);
        match self.application.answer {
            _ if Bug::ForgetsResume.is_planted() => Debt::Ended,
            // The forecast shows the hook, once the member is back.
            Some(_) if is_expected && self.is_shut_down() && self.application.protocol.has(Hook::Resume) => Debt::Due,
            _ if is_expected || self.is_shut_down() => self.debt_of(Hook::Resume, &self.pod_id(ordinal), cx),
            _ if is_departing && self.application.protocol.has(Hook::Drain) => Debt::Ended,
            // It has left with no drain, so it would come back as it was.
            _ => Debt::Deferred,
        }
    }

    fn departure_debt(&self, ordinal: u32, cx: &mut Context<'_>) -> Debt {
        match (self.now.members.contains(&ordinal), self.wanted.members.contains(&ordinal)) {
            (true, false) => Debt::Due,
            (true, true) => self.reverted_departure_debt(ordinal, cx),
            (false, _) if self.leaving.contains(&ordinal) || self.retirement(ordinal).is_some() => Debt::Due,
            (false, _) if self.policy.protocol().has(Hook::Forget) || self.is_shut_down() => {
                self.debt_of(Hook::Forget, &self.pod_id(ordinal), cx)
            }
            (false, _) => Debt::Ended,
        }
    }

    fn reverted_departure_debt(&self, ordinal: u32, cx: &mut Context<'_>) -> Debt {
        let Application { protocol, drained, unjoined, silent, .. } = &self.application;
        let (declared, pod) = (self.policy.protocol(), self.pod_id(ordinal));
        let is_unknown = matches!(self.application.facts(), Some(Err(_))) || silent.contains_key(&ordinal);
        // With no adapter, a departure is recorded only to retire claims. So any other is of an adapter that is gone.
        let had_an_adapter = self.policy.adapter.is_none() && !self.policy.retires_claims();
        if self.is_expelled(ordinal) || (protocol.drain_is_final && is_unknown) {
            Debt::Due
        } else if declared.has(Hook::Undrain) || had_an_adapter {
            self.debt_of(Hook::Undrain, &pod, cx)
        } else if !declared.has(Hook::Drain) || protocol.drain_is_final || unjoined.contains(&ordinal) {
            Debt::Ended
        } else {
            cx.warn(Warn::LeftDrained.about(&pod));
            if drained.contains(&ordinal) || is_unknown { Debt::Deferred } else { Debt::Ended }
        }
    }
}
