//! What the application in a set's pods has said, and what has been started in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Set;
use crate::k8s::ordinal::Ordinal;
use crate::k8s::pod::Health;
use crate::planted::Bug;
use crate::policy::Waiver;
use crate::policy::hook::Hook;
use crate::policy::profile::Profile;
use crate::rules::disruption::health::{Answer, MEMBER_READY, Readiness};
use crate::rules::disruption::outage::Tally;
use crate::state::facts::{MemberFacts, Peer};
use crate::state::procedures::UnderWay;

#[derive(Default)]
pub(super) struct Application {
    /// `None` without an adapter, before the bootstrap, and when the whole cluster is wound up.
    pub answer: Option<Arc<Answer>>,
    /// Without the hooks that are waived.
    pub profile: Profile,
    /// Those of the recorded stages that this run sees to.
    pub under_way: UnderWay,
    /// Whether there is more to a departure than the scale-down.
    pub tracks_departures: bool,
    pub is_unformed: bool,
    pub is_out_of_touch: bool,
    pub quorums: Vec<Tally>,
    /// Another set of its cluster or its quorums is to have members.
    pub expects_other_sets: bool,
    /// The leader that a person has named.
    pub asked_to_hand_over: Option<Ordinal>,
    reports: BTreeMap<Ordinal, Report>,
}

/// What is known of one member. Each flag is set only on the application's word.
#[derive(Default)]
struct Report {
    /// `None` if it is not running, or its cluster has yet to be formed.
    readiness: Option<Readiness>,
    is_unjoined: bool,
    is_drained: bool,
    /// It leads something that it has not handed over.
    leads: bool,
}

impl Application {
    pub fn peers(&self) -> &[Peer] {
        self.answer.as_ref().map_or(&[], |answer| &answer.probe.members)
    }

    pub fn is_unjoined(&self, member: Ordinal) -> bool {
        self.reports.get(&member).is_some_and(|report| report.is_unjoined)
    }

    pub fn unjoined(&self) -> impl Iterator<Item = Ordinal> {
        self.reports.iter().filter(|(_, report)| report.is_unjoined).map(|(member, _)| *member)
    }

    pub fn set_unjoined(&mut self, member: Ordinal, is_unjoined: bool) {
        if self.profile.has(Hook::Join) {
            self.reports.entry(member).or_default().is_unjoined = is_unjoined;
        }
    }

    pub fn is_drained(&self, member: Ordinal) -> bool {
        self.reports.get(&member).is_some_and(|report| report.is_drained)
    }

    pub fn leads(&self, member: Ordinal) -> bool {
        self.reports.get(&member).is_some_and(|report| report.leads)
    }

    /// Why nothing is known of a member that is running, if nothing is.
    pub fn silence(&self, member: Ordinal) -> Option<&String> {
        match self.reports.get(&member)?.readiness.as_ref()? {
            Readiness::Unknown(why) => Some(why),
            Readiness::Ready | Readiness::NotReady(_) => None,
        }
    }

    /// For a plan: the member has started on empty volumes.
    pub fn assume_emptied(&mut self, member: Ordinal) {
        self.reports.remove(&member);
        self.set_unjoined(member, true);
    }

    pub fn assume_called(&mut self, hook: Hook, member: Ordinal) {
        let report = self.reports.entry(member).or_default();
        match hook {
            Hook::Form => self.is_unformed = false,
            Hook::Reconnect => self.is_out_of_touch = false,
            Hook::Join => report.is_unjoined = false,
            Hook::Rebalance => self.under_way.end_joins(),
            Hook::Handover => (report.leads, self.asked_to_hand_over) = (false, None),
            Hook::Resume => self.under_way.end_handover(member),
            Hook::Drain => report.is_drained = true,
            Hook::Undrain | Hook::Forget => self.under_way.end_departure(member),
        }
    }
}

/// The member, as an adapter is told of it.
pub(super) fn peer(set: &Set, ordinal: Ordinal) -> Peer {
    let member = set.members.get(ordinal);
    Peer {
        address: set.spec.current.address(&set.id, ordinal, member.map(|member| &member.pod)),
        pod: member.filter(|member| member.is_running()).map(|member| member.pod.clone()),
        policy: set.policy.clone(),
        is_staying: set.wanted().contains(ordinal),
        is_replaced: false,
        is_outdated: set.members.outdated.contains(&ordinal) || set.moves.is_due(ordinal),
        container: set.spec.current.container.clone(),
    }
}

/// Takes the answer of the set's cluster into the set.
pub(super) fn hear(set: &mut Set, answer: Arc<Answer>) {
    let mut profile = set.policy.profile();
    profile.hooks.retain(|hook| !set.app_policy.waives(hook.rule()));
    set.application = Application { profile, ..Application::default() };
    if let Ok(facts) = &answer.facts {
        set.application.is_unformed = facts.is_unformed;
        set.application.is_out_of_touch = facts.is_out_of_touch && set.application.profile.has(Hook::Reconnect);
        if set.exists() {
            for ordinal in set.current().iter() {
                let said = facts.members.get(&set.pod_name(ordinal));
                let report = report_on(set, ordinal, said);
                correct_health(set, ordinal, &report, said.is_some_and(|said| said.is_leader));
                set.application.reports.insert(ordinal, report);
            }
        }
    }
    set.application.answer = Some(answer);
}

fn report_on(set: &Set, ordinal: Ordinal, said: Option<&MemberFacts>) -> Report {
    let Application { profile, is_unformed, .. } = &set.application;
    let says = |holds: fn(&MemberFacts) -> bool| said.is_some_and(holds);
    let is_unjoined = says(|said| said.is_unjoined) && profile.has(Hook::Join) && !is_unformed;
    let report = Report { is_unjoined, is_drained: says(|said| said.is_drained) || *is_unformed, ..Report::default() };
    let Some(member) = set.members.get(ordinal).filter(|member| member.is_running()) else { return report };
    let leads = if profile.all_hand_over { !says(|said| said.is_handed_over) } else { says(|said| said.is_leader) };
    let readiness = match readiness_in(said) {
        // The kubelet's word is proof enough.
        Readiness::Unknown(why) if member.has_stopped(set.spec.current.container.as_deref()) => {
            Readiness::NotReady(why)
        }
        readiness => readiness,
    };
    Report { leads: leads && !is_unjoined, readiness: (!is_unformed).then_some(readiness), ..report }
}

fn readiness_in(said: Option<&MemberFacts>) -> Readiness {
    let Some(said) = said else { return Readiness::Unknown("its adapter says nothing of it".into()) };
    match said.trouble.clone() {
        None => Readiness::Ready,
        Some(why) if said.is_confirmed || Bug::TakesSilenceForNo.is_planted() => Readiness::NotReady(why),
        Some(why) => Readiness::Unknown(why),
    }
}

/// A member whose pod is ready counts as ready only if its application agrees.
fn correct_health(set: &mut Set, ordinal: Ordinal, report: &Report, is_leader: bool) {
    // Where pods go in a fixed order, a repair could wait for ever in front of the join that would mend it.
    let joins_first = report.is_unjoined && set.has_fixed_order();
    let Some(member) = set.members.get_mut(ordinal).filter(|member| member.is_running()) else { return };
    member.is_leader = is_leader;
    if let (Some(check), Some(readiness)) = (MEMBER_READY.in_force(&set.app_policy), &report.readiness)
        && member.health.is_ready()
    {
        member.symptom = check(readiness).map(Box::new);
    }
    if member.says_it_is_not_ready() {
        member.health = Health::Unready;
        if member.outdated.is_some() && !joins_first {
            set.members.repairs.insert(ordinal);
        }
    }
}

fn running_others(set: &Set, ordinal: Ordinal) -> impl Iterator<Item = &Peer> {
    let name = set.pod_name(ordinal);
    set.application.peers().iter().filter(move |peer| peer.address.name != name && peer.pod.is_some())
}

/// Whether another member has said that it is ready, and holds data.
fn has_up_to_date_peer(set: &Set, ordinal: Ordinal) -> bool {
    let Some(answer) = &set.application.answer else { return false };
    let mut statements = running_others(set, ordinal).filter_map(|peer| answer.of(&peer.address.name));
    statements.any(|said| said.trouble.is_none() && !said.is_drained)
}

/// Whether the application has shown that the member's volumes hold nothing that it needs.
pub(super) fn has_copy_elsewhere(set: &Set, ordinal: Ordinal) -> bool {
    set.application.is_drained(ordinal) || has_up_to_date_peer(set, ordinal)
}

/// The same, and another member runs that can say so again once this one has stopped.
pub(super) fn has_witnessed_copy(set: &Set, ordinal: Ordinal) -> bool {
    has_copy_elsewhere(set, ordinal) && running_others(set, ordinal).next().is_some()
}

/// Whether no other member is known to be up to date. A member that is down may then have writes that no other has.
pub(super) fn may_hold_the_last_copy(set: &Set, ordinal: Ordinal) -> bool {
    set.application.answer.is_some()
        && set.storage.has_data(ordinal)
        && !set.application.is_unjoined(ordinal)
        && !has_copy_elsewhere(set, ordinal)
        && !set.app_policy.waives(Waiver::Drain)
        && !Bug::DropsLastCopy.is_planted()
}
