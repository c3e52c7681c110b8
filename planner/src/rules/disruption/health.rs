//! What an application has said of itself, and when that counts.

use std::sync::Arc;

use crate::k8s::object::ObjectRef;
use crate::plan::waits::{Blocker, Wait};
use crate::policy::{Policy, Waiver};
use crate::rules::rule::Rule;
use crate::state::facts::{Facts, MemberFacts, Probe};

/// One cluster's answer, which its sets share.
pub(crate) struct Answer {
    pub probe: Arc<Probe>,
    /// The error says why nothing is known.
    pub facts: Result<Facts, String>,
}

/// What an application has said of one running member.
#[derive(Clone)]
pub(crate) enum Readiness {
    Ready,
    NotReady(String),
    /// It may be serving, and may lead.
    Unknown(String),
}

/// A ready pod is not enough: the application in it may still be loading its data, or catching up.
pub(crate) const MEMBER_READY: Rule<fn(&Readiness) -> Option<Wait>> = Rule {
    name: "member-ready",
    waiver: Some(Waiver::MemberReady),
    check: |readiness| match readiness {
        Readiness::Ready => None,
        Readiness::NotReady(why) => Some(Wait::MemberNotReady(why.clone())),
        Readiness::Unknown(why) => Some(Wait::HealthUnknown(why.clone())),
    },
};

impl Answer {
    pub fn of(&self, pod: &str) -> Option<&MemberFacts> {
        self.facts.as_ref().ok()?.members.get(pod)
    }

    /// The wait for an application that does not answer, unless `rule` is waived.
    pub fn silence(&self, set: &ObjectRef, rule: Waiver, policy: &Policy) -> Option<Blocker> {
        match &self.facts {
            Err(why) if !policy.waives(rule) => Some(Wait::HealthUnknown(why.clone()).on(set).under(rule)),
            Err(_) | Ok(_) => None,
        }
    }

    /// Why the application does not count as healthy.
    pub fn ill_health(&self, set: &ObjectRef, policy: &Policy) -> Option<Blocker> {
        if policy.waives(Waiver::ClusterHealthy) {
            return None;
        }
        let reason = match &self.facts {
            Ok(facts) => Wait::Unhealthy(facts.trouble.clone()?),
            Err(why) => Wait::HealthUnknown(why.clone()),
        };
        Some(reason.on(set).under(Waiver::ClusterHealthy))
    }
}
