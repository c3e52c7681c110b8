//! The members that are out, which is what the gates count.

use super::application::Application;
use super::member::Health;
use super::{Goal, Set};
use crate::k8s::statefulset::Strategy;
use crate::plan::notice::Notice;
use crate::plan::waits::Wait;
use crate::policy::waiver::Waiver;

/// A member that is not available, or a pod that has yet to go.
#[derive(Clone)]
pub(crate) struct Outage {
    pub(super) notice: Notice,
    pub(super) set: String,
    pub(super) zone: Option<String>,
    /// It stands for any number of pods, as there is no telling what a controller is about to replace.
    pub(super) is_unbounded: bool,
    /// Nothing that is planned ends it.
    lasts: bool,
    /// The set is to keep this member.
    pub(super) is_staying: bool,
    /// It is no longer a member.
    pub(super) is_departing: bool,
    pub(super) is_terminating: bool,
    /// A sick set that is being replaced by another must not hold up its successor.
    pub(super) spends_budget: bool,
}

pub(super) const MOST_NOTICES: usize = 10;

pub(super) fn notices<'a>(outages: impl IntoIterator<Item = &'a Outage>) -> Vec<Notice> {
    outages.into_iter().take(MOST_NOTICES).map(|outage| outage.notice.clone()).collect()
}

impl Set {
    /// What keeps the set from counting as ready.
    pub(super) fn unsettled(&self) -> Vec<Notice> {
        let outages = notices(&self.outages());
        let unknown = || self.unknown(Waiver::MemberReady).filter(|_| !self.now.members.is_empty());
        if outages.is_empty() { unknown().into_iter().collect() } else { outages }
    }

    /// What would hold up a disruption, whatever is done before it.
    pub fn obstacles(&self) -> Vec<Notice> {
        let lasting = self.outages().into_iter().filter(|outage| outage.lasts).map(|outage| outage.notice);
        let is_gated = self.exists() && self.will_disrupt() && !self.is_lone() && self.sick.is_empty();
        lasting.chain(self.ill_health().filter(|_| is_gated)).collect()
    }

    /// Why the application does not count as healthy, if it has an adapter.
    pub fn ill_health(&self) -> Option<Notice> {
        let rule = Some(Waiver::ClusterHealthy).filter(|rule| !self.rules.waives(*rule))?;
        let trouble = || self.application.facts()?.ok()?.trouble.clone();
        self.unknown(rule).or_else(|| Some(Wait::Unhealthy(trouble()?).on(&self.id).under(rule.name())))
    }

    pub fn outages(&self) -> Vec<Outage> {
        let is_removed = matches!(self.goal, Goal::Remove);
        let ordinals = self.now.members.clone().filter(|_| self.exists()).chain(self.leaving.iter().copied());
        let outage = |ordinal: u32| {
            let member = self.members.get(&ordinal);
            let is_departing = self.leaving.contains(&ordinal);
            let is_going = is_departing || self.is_released(ordinal);
            let notice = match member {
                None => self.missing(ordinal),
                Some(member) if member.health.is_sick() && self.is_stranded(ordinal) => {
                    Wait::Wedged.on(member.pod.id())
                }
                Some(member) => member
                    .wait(self.now.min_ready_seconds)
                    .or_else(|| is_going.then(|| Wait::PodGoing.on(member.pod.id())))?,
            };
            let is_staying = self.wanted.members.contains(&ordinal) && !is_removed;
            let is_terminating = member.is_some_and(|member| member.health == Health::Terminating);
            let lasts = is_staying && member.is_some_and(|member| member.stale.is_none() || member.silence.is_some());
            Some(Outage {
                notice,
                set: self.id.name.clone(),
                zone: member.and_then(|member| member.zone.clone()).or_else(|| self.zone_of_template()),
                is_unbounded: false,
                lasts,
                is_staying,
                is_departing,
                is_terminating,
                spends_budget: is_departing || !(is_removed || self.waits_outside(ordinal)),
            })
        };
        let is_unknown =
            self.subject.live.is_some() && !self.is_synced && self.now.strategy != Strategy::OnDelete && !is_removed;
        let unknown = is_unknown.then(|| Outage {
            notice: Wait::ControllerBehind.on(&self.id),
            set: self.id.name.clone(),
            zone: None,
            is_unbounded: true,
            lasts: false,
            is_staying: true,
            is_departing: false,
            is_terminating: false,
            spends_budget: true,
        });
        ordinals.filter_map(outage).chain(unknown).collect()
    }

    /// It has been drained, but can't be removed until the others have their new claims.
    fn waits_outside(&self, ordinal: u32) -> bool {
        let Application { owed, drained, .. } = &self.application;
        self.is_wedged()
            && owed.departures.contains(&ordinal)
            && drained.contains(&ordinal)
            && !self.wanted.members.contains(&ordinal)
            && self.members.get(&ordinal).is_some_and(|member| member.trouble.is_some())
    }

    fn zone_of_template(&self) -> Option<String> {
        let labels = &self.subject.base()?.spec()["template"]["metadata"]["labels"];
        labels[self.rules.budget.zone_label.as_ref()?].as_str().map(String::from)
    }

    fn is_stranded(&self, ordinal: u32) -> bool {
        !self.is_being_recreated() && self.lacking_claims.range(..ordinal).any(|lower| !self.sick.contains(lower))
    }

    pub(super) fn missing(&self, ordinal: u32) -> Notice {
        let is_behind = |lower: u32| self.members.get(&lower).is_none_or(|member| member.health != Health::Available);
        let wait = if self.is_stranded(ordinal) {
            Wait::Wedged
        } else {
            Wait::PodMissing {
                is_queued: self.now.ordered && ordinal > self.now.members.start && is_behind(ordinal - 1),
            }
        };
        wait.on(&self.pod_id(ordinal))
    }
}
