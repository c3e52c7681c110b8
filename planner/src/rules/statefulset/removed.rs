//! Members that someone else has scaled away, with no drain.

use std::collections::BTreeSet;

use super::Set;
use crate::k8s::ordinal::Ordinal;
use crate::plan::notice::Finding;
use crate::plan::warnings::Warn;
use crate::policy::Waiver;
use crate::policy::hook::Hook;
use crate::state::procedures::{Begun, Procedure, Stage};

#[derive(Default)]
pub(super) struct Removed {
    /// What [`Notes::members`](crate::state::record::Notes::members) is to say from now on.
    pub members: BTreeSet<Ordinal>,
    /// The departures that begin now.
    pub begun: Vec<Begun>,
    pub warnings: Vec<Finding>,
}

/// `noted` are the members that the set had when it was last seen. One that is wanted again just comes back.
pub(super) fn find(set: &Set, noted: &BTreeSet<Ordinal>) -> Removed {
    let (application, mut removed) = (&set.application, Removed::default());
    // The note is first made along with a change, so that nothing is written at rest.
    let is_followed = !noted.is_empty() || set.spec.write.is_some() || set.current() != set.wanted();
    if !is_followed || !application.tracks_departures || application.answer.is_none() || set.spec.is_removed() {
        return removed;
    }
    removed.members.extend(set.current().iter());
    let is_gone = |member: &Ordinal| !set.current().contains(*member) && set.spec.existing.base().is_some();
    for member in noted.iter().copied().filter(is_gone) {
        let has_drain = application.profile.has(Hook::Drain);
        let is_cleared = application.profile.forgets_undrained || !has_drain;
        let is_on_record = application.under_way.is_departing(member);
        if set.app_policy.waives(Waiver::Drain) || (is_on_record && !application.under_way.was_removed(member)) {
            continue;
        }
        removed.members.insert(member);
        if set.wanted().contains(member) {
            continue;
        }
        removed.warnings.extend(has_drain.then(|| Warn::LeftUndrained { is_cleared }.about(&set.pod_id(member))));
        if is_on_record || (is_cleared && can_do_without(set)) {
            removed.members.remove(&member);
            removed.begun.push(Begun {
                procedure: Procedure::Leave,
                stage: Stage::Removed,
                member: Some(member),
                uid: None,
            });
        }
    }
    removed
}

/// Until the rest are seen to work, the way out may be to bring the member back. Only a manifest says that it may go.
fn can_do_without(set: &Set) -> bool {
    let answers = set.application.answer.as_ref().is_some_and(|answer| answer.facts.is_ok());
    let works = |member: Ordinal| set.members.is_ready(member) && set.application.silence(member).is_none();
    set.spec.manifest().is_some() && answers && set.current().iter().all(works)
}

/// Whether the cluster has to be told of a member that has gone.
pub(super) fn needs_forgetting(set: &Set, member: Ordinal) -> bool {
    let application = &set.application;
    let is_undrained = application.under_way.was_removed(member) && !set.app_policy.waives(Waiver::Drain);
    application.profile.has(Hook::Forget) || (is_undrained && application.profile.forgets_undrained)
}
