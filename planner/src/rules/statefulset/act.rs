//! The three readings of an act: its step in a plan, its writes, and the set once it has succeeded.

use super::activity::Activity;
use super::storage::Fate;
use super::write::{self, Edit};
use super::{
    Set, activity, calls, claim_settings, growth, in_place, moves, outages, procedures, recreate, removal, retirement,
    revisions, rollout, scaling, unbound,
};
use crate::k8s::ordinal::Ordinal;
use crate::plan::step::Step;
use crate::plan::waits::Wait;
use crate::policy::hook::Hook;
use crate::rules::disruption::outage::Outage;
use crate::rules::existing::Existing;
use crate::rules::objects::prune;
use crate::rules::work::{Begins, Now, Task};
use crate::state::roll::Replaced;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Act {
    /// The claim at this index.
    Grow(usize),
    /// Give the claim at this index its template's other settings.
    UpdateClaim(usize),
    /// Delete the claim at this index, which has never been bound.
    ReplaceClaim(usize),
    Write(Edit),
    /// Tell the controller that pods of another revision have its template.
    Relabel,
    /// Stop the controller from rolling pods on its own.
    Hold,
    /// Give the set its manifest's strategy.
    Restore,
    ScaleUp,
    /// With the member that leaves.
    ScaleDown(Ordinal),
    /// Wait for the pod of a member that has left to go, or delete it.
    RemovePod(Ordinal),
    Bounce(Ordinal),
    ResizePod(Ordinal),
    /// Copy a running member's files, or measure them.
    Copy(Ordinal),
    /// Evict a member's pod, and keep its controller from making another.
    Stop(Ordinal),
    /// Give a stopped member its new volumes, and let it start.
    Switch(Ordinal),
    CancelMove(Ordinal),
    /// A hook, and the member that it is about.
    Call(Hook, Ordinal),
    RetireClaims(Ordinal),
    /// Delete the retired claim at this index.
    Discard(usize),
    /// The first stage of removing the set.
    KeepClaims,
    /// The claim at this index, of a set that is removed.
    DeleteClaim(usize),
    Delete,
    AwaitController,
    AwaitMembers,
}

/// `outages` are those of the whole application.
pub(crate) fn task(set: &Set, act: Act, outages: &[Outage]) -> Task {
    let mut now = perform(set, act, outages);
    if let Now::Send(work) = &mut now {
        if let Some(begun) = procedures::begun_by(set, act) {
            work.begins = Some(Begins::Member(set.id.clone(), begun));
        }
        if let Some(record) = moves::stages::begun_by(set, act) {
            work.moves = Some((set.id.clone(), record));
        }
        if let Act::Bounce(member) | Act::Stop(member) = act {
            work.replaces = set.members.get(member).map(|member| Replaced::of(&member.pod));
        }
    }
    Task { step: describe(set, act), now }
}

/// `None` for an act that only waits.
fn describe(set: &Set, act: Act) -> Option<Step> {
    match act {
        Act::Grow(claim) => growth::step(set, claim),
        Act::UpdateClaim(claim) => claim_settings::step(set, claim),
        Act::ReplaceClaim(claim) => Some(unbound::step(set, claim)),
        Act::Write(_) => write::step(set),
        Act::Relabel => Some(revisions::relabel_step(set)),
        Act::Hold => Some(rollout::hold_step(set)),
        Act::Restore => Some(rollout::restore_step(set)),
        Act::ScaleUp => Some(scaling::scale_up_step(set)),
        Act::ScaleDown(member) => Some(scaling::scale_down_step(set, member)),
        Act::RemovePod(member) => scaling::remove_pod_step(set, member),
        Act::Bounce(member) => Some(rollout::bounce_step(set, member)),
        Act::ResizePod(member) => in_place::step(set, member),
        Act::Copy(member) => moves::steps::copy(set, member),
        Act::Stop(member) => moves::steps::stop(set, member),
        Act::Switch(member) => moves::steps::switch(set, member),
        Act::CancelMove(member) => Some(moves::steps::cancel(set, member)),
        Act::Call(hook, member) => calls::step(set, hook, member),
        Act::RetireClaims(member) => Some(retirement::retire_step(set, member)),
        Act::Discard(claim) => Some(retirement::discard_step(set, claim)),
        Act::KeepClaims => Some(removal::keep_claims_step(set)),
        Act::DeleteClaim(claim) => Some(removal::delete_claim_step(set, claim)),
        Act::Delete => removal::delete_step(set),
        Act::AwaitController | Act::AwaitMembers => None,
    }
}

fn perform(set: &Set, act: Act, outages: &[Outage]) -> Now {
    let Existing { live, terminating, .. } = &set.spec.existing;
    match (act, live) {
        (Act::Grow(claim), _) => growth::grow(set, claim),
        (Act::UpdateClaim(claim), _) => claim_settings::perform(set, claim),
        (Act::ReplaceClaim(claim), _) => unbound::replace(set, claim),
        (Act::Discard(claim), _) => prune::deletion(&set.storage.claims[claim].object),
        (Act::Switch(member), _) => moves::stages::switch(set, member),
        (Act::CancelMove(member), _) => moves::stages::cancel(set, member),
        (Act::Write(Edit::Create), _) if terminating.is_none() => {
            retirement::uncollected_claims(set).unwrap_or_else(|| recreate::create(set))
        }
        (_, None) => terminating.as_deref().cloned().unwrap_or_else(|| Wait::ControllerBehind.on(&set.id)).into(),
        (Act::Write(edit), Some(live)) => write::perform(set, edit, live),
        (Act::Relabel, Some(live)) => revisions::relabel(set, live),
        (Act::Hold, Some(live)) => set.spec.apply("hold the roll", live, set.spec.holding_strategy()).into(),
        (Act::Restore, Some(live)) => rollout::perform_restore(set, live),
        (Act::ScaleUp, Some(live)) => {
            retirement::uncollected_claims(set).unwrap_or_else(|| scaling::perform_scale_up(set, live, outages))
        }
        (Act::ScaleDown(member), Some(live)) => scaling::perform_scale_down(set, live, member, outages),
        (Act::RemovePod(member), Some(_)) => scaling::remove_pod(set, member, outages),
        (Act::Bounce(member), Some(live)) => rollout::bounce(set, live, member, outages),
        (Act::ResizePod(member), Some(live)) => in_place::perform(set, live, member, outages),
        (Act::Copy(member), Some(_)) => moves::stages::copy(set, member),
        (Act::Stop(member), Some(_)) => moves::stages::stop(set, member, outages),
        (Act::Call(hook, member), Some(_)) => calls::perform(set, hook, member, outages),
        (Act::RetireClaims(member), Some(_)) => retirement::retire(set, member),
        (Act::KeepClaims, Some(live)) => removal::keep_claims(set, live),
        (Act::DeleteClaim(claim), Some(_)) => prune::deletion(&set.storage.claims[claim].object),
        (Act::Delete, Some(live)) => removal::delete(set, live),
        (Act::AwaitController, Some(_)) => Wait::ControllerBehind.on(&set.id).into(),
        (Act::AwaitMembers, Some(_)) => Now::Wait(outages::unsettled(set)),
    }
}

/// Takes the act to have succeeded, and each wait after it to have passed.
fn assume(set: &mut Set, act: Act) {
    if let Some(begun) = procedures::begun_by(set, act) {
        set.application.under_way.add(begun);
    }
    moves::stages::assume(set, act);
    match act {
        Act::Grow(claim) => set.storage.assume_grown(claim),
        Act::UpdateClaim(claim) => drop(set.storage.updates.remove(&claim)),
        Act::ReplaceClaim(claim) => set.storage.unbound.retain(|other| *other != claim),
        Act::Write(_) => write::assume(set),
        Act::Relabel => set.members.mislabelled.clear(),
        Act::Hold => set.spec.current.strategy = set.spec.holding_strategy(),
        Act::Restore => set.spec.current.strategy = set.spec.wanted.strategy,
        Act::ScaleUp => scaling::assume_scaled_up(set),
        Act::ScaleDown(member) => scaling::assume_scaled_down(set, member),
        Act::RemovePod(member) => set.members.leaving.retain(|other| *other != member),
        Act::Bounce(member) => rollout::assume_bounced(set, member),
        Act::ResizePod(member) => set.members.assume_gone(member),
        Act::Copy(_) | Act::Stop(_) | Act::Switch(_) | Act::CancelMove(_) => {}
        Act::Call(hook, member) => set.application.assume_called(hook, member),
        Act::RetireClaims(member) => set.storage.assume_retired(member),
        Act::Discard(claim) => set.storage.claims[claim].fate = Fate::Going,
        Act::KeepClaims => set.removal.needs_retention = false,
        Act::DeleteClaim(claim) => set.removal.assume_deleted(claim),
        Act::Delete => set.removal.is_done = true,
        Act::AwaitController => set.spec.is_synced = true,
        Act::AwaitMembers => set.members.is_settled = true,
    }
    moves::stages::assume_next(set);
}

/// Far more than an activity ever does to a set, a member or a claim.
const MOST_ACTS_ON_A_PART: usize = 32;

/// Plays an activity to its end on the set's own state, and hands over each batch of steps. False if it goes in circles.
pub(crate) fn play(set: &mut Set, activity: Activity, mut emit: impl FnMut(Vec<Step>)) -> bool {
    let ordinals = set.current().len() as usize + set.wanted().len() as usize;
    let parts = 1 + ordinals + set.application.under_way.iter().count() + set.members.len() + set.storage.claims.len();
    for _ in 0..parts * MOST_ACTS_ON_A_PART {
        let acts = activity::next_acts(set, activity);
        if acts.is_empty() {
            return true;
        }
        emit(acts.iter().filter_map(|act| describe(set, *act)).collect());
        for act in acts {
            assume(set, act);
        }
    }
    false
}

/// Enough for most plans, so that the list of a large one is not doubled as it grows.
pub(crate) fn likely_steps(set: &Set) -> usize {
    set.members.outdated.len() + set.storage.growing.len() + 2 * usize::from(set.spec.write.is_some())
}
