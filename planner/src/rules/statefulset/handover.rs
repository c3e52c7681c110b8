//! A handover that a person has asked for, with no restart after it.

use super::act::Act;
use super::{Set, groups};
use crate::k8s::ordinal::Ordinal;
use crate::plan::notice::Finding;
use crate::plan::refusals::Refuse;
use crate::plan::warnings::Warn;
use crate::policy::hook::Hook;
use crate::rules::view::View;

/// The member that has yet to hand over, or why the one that was named does not.
pub(super) fn asked_of(set: &Set, view: &View<'_>) -> (Option<Ordinal>, Option<Finding>) {
    let named = view.desired.orders.handover.as_ref();
    let Some(member) = named.and_then(|pod| set.current().iter().find(|member| set.pod_id(*member) == *pod)) else {
        return (None, None);
    };
    let (pod, application) = (set.pod_id(member), &set.application);
    let obstacle = if !application.profile.has(Hook::Handover) {
        Some("its set has no adapter that hands over")
    } else if application.profile.all_hand_over {
        Some("every member leads something, and gives that up only for the time of its restart")
    } else {
        groups::has_no_peer(set, member).then_some("its cluster has no other member")
    };
    let is_unknown = application.answer.as_ref().is_some_and(|answer| answer.facts.is_err())
        || application.silence(member).is_some();
    match obstacle {
        Some(why) => (None, Some(Refuse::CannotHandOver(why).at(&pod, ""))),
        None if application.leads(member) || is_unknown => (Some(member), None),
        None => (None, Some(Warn::NotLeader.about(&pod))),
    }
}

pub(super) fn next(set: &Set) -> Option<Act> {
    set.application.asked_to_hand_over.map(|member| Act::Call(Hook::Handover, member))
}
