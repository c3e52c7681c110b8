//! Evictions that others ask for, as a node's drain does. They pass the gates of a restart.
//!
//! The webhook answers before the pod is touched. So it first notes the eviction in the record. From then on, and so
//! through its handover, the member counts as out, for other evictions and for the loop alike.

use super::procedures::RESTART;
use super::{Set, act, candidate};
use crate::k8s::object::Object;
use crate::planted::Bug;
use crate::rules::disruption::candidate::Disruption;
use crate::rules::disruption::outage::Outage;
use crate::rules::work::Now;
use crate::state::record::Notes;

pub(super) fn mark(set: &mut Set, notes: &Notes) {
    if notes.evictions.is_empty() || Bug::ForgetsEvictions.is_planted() {
        return;
    }
    for member in set.members.all_mut().filter(|member| !member.pod.is_terminating()) {
        member.is_being_evicted = notes.evictions.get(member.pod.uid()).is_some_and(|until| set.time < *until);
    }
}

/// What is next for this pod: a wait, its handover, or its eviction. `None` if it is no member of the set.
pub(crate) fn next(set: &Set, pod: &Object, outages: &[Outage]) -> Option<Now> {
    let (ordinal, _) = set.members.within(set.current()).find(|(_, member)| member.pod.uid() == pod.uid())?;
    // A member that has been put out of its cluster is due no restart, and has nothing to hand over.
    let next = RESTART.next(set, ordinal).unwrap_or(act::Act::Bounce(ordinal));
    Some(match act::task(set, next, outages).now {
        // Any write is taken for a yes, also one that disrupts nothing and so has passed no gate.
        now @ Now::Send(_) => candidate::shut_gate(set, Disruption::Restart, ordinal, outages).map_or(now, Now::Wait),
        now => now,
    })
}
