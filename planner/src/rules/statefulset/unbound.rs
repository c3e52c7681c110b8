//! Making anew the claims that have never been bound, once their template has been corrected.
//!
//! The controller makes the missing claims of a pod that is Pending, so no pod has to be replaced.

use std::collections::BTreeSet;

use super::spec::SetSpec;
use super::storage::{Claim, Fate};
use super::{Set, moves};
use crate::k8s::volume::{self, Volume};
use crate::plan::step::{Action, Step};
use crate::plan::waits::Wait;
use crate::rules::objects::prune;
use crate::rules::view::View;
use crate::rules::volumes;
use crate::rules::work::Now;

/// The indexes of those claims. `noted` has the UIDs of the ones that were found while the set had its old template.
pub(super) fn find(set: &Set, noted: &BTreeSet<String>, view: &View<'_>) -> BTreeSet<usize> {
    let SetSpec { current, wanted, existing, .. } = &set.spec;
    let is_corrected = |claim: &Claim| {
        let Some(new) = wanted.templates.iter().find(|new| new.name == claim.template) else { return false };
        // Admission may have rewritten the claim, so that is compared only where there is no template that made it.
        let old = match current.templates.iter().find(|old| old.name == new.name && existing.base().is_some()) {
            Some(old) => old.clone(),
            None => {
                let own = Volume::parse(claim.object.body());
                Volume { class: new.class.as_ref().and(own.class), ..own }
            }
        };
        // Where the policy would move such a claim once it is bound, there is nothing to wait for.
        let is_outgrown = || {
            let is_too_small = Volume::parse(claim.object.body()).size < new.size;
            moves::due::method(set).is_some()
                && is_too_small
                && volumes::why_unexpandable(&claim.object, view).is_some()
        };
        new.has_other_settings_than(&old)
            || new.size < old.size
            || moves::due::is_of_a_corrected_template(&claim.object, new)
            || is_outgrown()
    };
    // A move that has yet to begin may need its member to run first.
    let moving = view.move_under_way(&set.id).map(|it| it.member);
    let is_due = |claim: &Claim| {
        claim.fate == Fate::Kept
            && !(set.moves.takes(&claim.object) && moving == Some(claim.ordinal))
            && volume::was_never_bound(&claim.object)
            && (noted.contains(claim.object.uid()) || is_corrected(claim))
    };
    set.storage.claims.iter().enumerate().filter(|(_, claim)| is_due(claim)).map(|(index, _)| index).collect()
}

pub(super) fn step(set: &Set, claim: usize) -> Step {
    let reason = "never bound, so it holds no data; the set makes it anew";
    Step::new(Action::Delete, set.storage.claims[claim].object.id().clone(), reason)
}

/// A controller that has not seen the new template would make the claim just as it was.
pub(super) fn replace(set: &Set, claim: usize) -> Now {
    if set.spec.is_synced {
        prune::deletion(&set.storage.claims[claim].object)
    } else {
        Wait::ControllerBehind.on(&set.id).into()
    }
}
