//! What is done to a member or a set, stage by stage.
//!
//! No cursor says where a procedure has got to. Each stage has an observation that tells whether it is still due, so
//! the same table resumes a procedure after a crash, and previews it in a plan. The record keeps only what can't be
//! observed, such as that a member has been asked to hand over.

use super::act::Act;
use super::application::Application;
use super::life::Life;
use super::moves::stages as moving;
use super::write::Edit;
use super::{Set, groups, recreate, removed, retirement, scaling};
use crate::k8s::ordinal::Ordinal;
use crate::policy::hook::Hook;
use crate::state::procedures::{Begun, Procedure, Stage};

/// An act, and the observation under which it is due. `On` is the member that it is about, if there is one.
struct Move<On> {
    is_due: fn(&Set, On) -> bool,
    act: fn(On) -> Act,
}

struct StageRule<On> {
    forward: Move<On>,
    /// What takes the stage back.
    undo: Option<Move<On>>,
    /// Once this holds there is no way back, and a revert has to go on to the end.
    is_final: fn(&Set, On) -> bool,
}

pub(super) struct Stages<On: 'static>(&'static [StageRule<On>]);

impl<On: Copy> Move<On> {
    fn if_due(&self, set: &Set, on: On) -> Option<Act> {
        (self.is_due)(set, on).then(|| (self.act)(on))
    }
}

impl<On: Copy> StageRule<On> {
    const fn new(is_due: fn(&Set, On) -> bool, act: fn(On) -> Act) -> Self {
        Self { forward: Move { is_due, act }, undo: None, is_final: |_, _| false }
    }

    const fn undone_by(self, is_due: fn(&Set, On) -> bool, act: fn(On) -> Act) -> Self {
        Self { undo: Some(Move { is_due, act }), ..self }
    }

    const fn no_way_back_once(self, is_final: fn(&Set, On) -> bool) -> Self {
        Self { is_final, ..self }
    }
}

impl<On: Copy> Stages<On> {
    /// The act of the first stage that is due. `None` once the procedure has ended.
    pub fn next(&self, set: &Set, on: On) -> Option<Act> {
        self.0.iter().find_map(|stage| stage.forward.if_due(set, on))
    }

    /// The next act for a procedure that is no longer wanted: it undoes the last stage that has left a trace.
    pub fn revert(&self, set: &Set, on: On) -> Option<Act> {
        if self.0.iter().any(|stage| (stage.is_final)(set, on)) {
            return self.next(set, on);
        }
        self.0.iter().rev().find_map(|stage| stage.undo.as_ref()?.if_due(set, on))
    }
}

/// The member's pod is replaced. Its handover is undone afterwards, just as if the restart had been reverted.
pub(super) const RESTART: Stages<Ordinal> = Stages(&[
    StageRule::new(hands_over_to_restart, |member| Act::Call(Hook::Handover, member))
        .undone_by(can_lead_again, |member| Act::Call(Hook::Resume, member)),
    StageRule::new(|set, member| set.members.is_due_a_restart(member), Act::Bounce),
]);

/// A member that the set has got becomes part of its cluster.
pub(super) const JOIN: Stages<Ordinal> = Stages(&[
    StageRule::new(|set, member| Life::of(set, member) == Life::Joining, |member| Act::Call(Hook::Join, member)),
    StageRule::new(needs_rebalance, |member| Act::Call(Hook::Rebalance, member)),
]);

/// A member leaves its cluster and its set.
pub(super) const LEAVE: Stages<Ordinal> = Stages(&[
    StageRule::new(hands_over_to_leave, |member| Act::Call(Hook::Handover, member))
        .undone_by(can_lead_again, |member| Act::Call(Hook::Resume, member)),
    StageRule::new(needs_drain, |member| Act::Call(Hook::Drain, member))
        .undone_by(|set, member| Life::of(set, member) == Life::Undraining, |member| Act::Call(Hook::Undrain, member))
        .no_way_back_once(|set, member| Life::of(set, member) == Life::Expelled),
    StageRule::new(|set, member| set.current().contains(member), Act::ScaleDown)
        .no_way_back_once(|set, member| !set.current().contains(member)),
    StageRule::new(|set, member| Life::of(set, member) == Life::Leaving, Act::RemovePod),
    StageRule::new(retirement::is_due, Act::RetireClaims),
    StageRule::new(removed::needs_forgetting, |member| Act::Call(Hook::Forget, member)),
]);

/// A member is put on other volumes. [`moves`](super::moves) says how. Its handover is undone as after a restart.
pub(super) const MOVE: Stages<Ordinal> = Stages(&[
    StageRule::new(moving::needs_first_pass, Act::Copy),
    StageRule::new(hands_over_to_move, |member| Act::Call(Hook::Handover, member)),
    StageRule::new(moving::needs_drain, |member| Act::Call(Hook::Drain, member))
        .undone_by(moving::needs_undrain, |member| Act::Call(Hook::Undrain, member))
        .no_way_back_once(moving::has_left_for_good),
    StageRule::new(moving::needs_stop, Act::Stop).undone_by(moving::has_leftovers, Act::CancelMove),
    StageRule::new(moving::needs_switch, Act::Switch).no_way_back_once(moving::is_switching),
    StageRule::new(moving::needs_undrain, |member| Act::Call(Hook::Undrain, member)),
    StageRule::new(moving::needs_rejoin, |member| Act::Call(Hook::Join, member)),
]);

/// The set is replaced around its running pods. [`recreate`](super::recreate) says why it takes these stages.
pub(super) const RECREATE: Stages<()> = Stages(&[
    StageRule::new(|set, ()| is_live(set) && recreate::could_lose_claims(set), |()| Act::Write(Edit::RetainClaims))
        .undone_by(|set, ()| is_live(set), |()| Act::Write(Edit::RestoreRetention)),
    StageRule::new(|set, ()| is_live(set) && !set.storage.owned.is_empty(), |()| Act::Write(Edit::DetachClaims)),
    StageRule::new(|set, ()| is_live(set), |()| Act::Write(Edit::Orphan))
        .undone_by(|set, ()| !is_live(set), |()| Act::Write(Edit::Create)),
    StageRule::new(|set, ()| !is_live(set), |()| Act::Write(Edit::Create)),
]);

fn is_live(set: &Set) -> bool {
    set.spec.existing.live.is_some()
}

fn has_to_hand_over(set: &Set, member: Ordinal) -> bool {
    set.application.profile.has(Hook::Handover) && set.application.leads(member) && !groups::has_no_peer(set, member)
}

fn hands_over_to_restart(set: &Set, member: Ordinal) -> bool {
    has_to_hand_over(set, member) && set.members.is_due_a_restart(member)
}

fn is_left_to_the_drain(set: &Set, member: Ordinal) -> bool {
    let Application { profile, .. } = &set.application;
    profile.has(Hook::Drain) && (profile.drain_hands_over || set.application.is_drained(member))
}

fn hands_over_to_leave(set: &Set, member: Ordinal) -> bool {
    Life::of(set, member).is_to_leave() && has_to_hand_over(set, member) && !is_left_to_the_drain(set, member)
}

/// A drain that has begun goes on first, as the cluster is not healthy enough for a handover until it ends.
fn hands_over_to_move(set: &Set, member: Ordinal) -> bool {
    moving::needs_stop(set, member)
        && !(moving::has_drain(set, member) && moving::needs_drain(set, member))
        && has_to_hand_over(set, member)
        && !(set.moves.empties(member) && is_left_to_the_drain(set, member))
}

/// Whether a member has handed over, and neither a restart nor a departure needs that any more.
fn can_lead_again(set: &Set, member: Ordinal) -> bool {
    let Application { profile, under_way, .. } = &set.application;
    let is_left_to_the_drain = profile.has(Hook::Drain) && profile.drain_hands_over;
    // A move that hands over by its drain needs no earlier handover, but it does not wait for a sick member either.
    let moves_without_it = is_left_to_the_drain
        && set.moves.empties(member)
        && !moving::has_drain(set, member)
        && set.members.is_ready(member);
    under_way.has_handed_over(member)
        && set.current().contains(member)
        && set.cluster().is_some()
        && !set.members.is_due_a_restart(member)
        && set.application.asked_to_hand_over != Some(member)
        && set.members.get(member).is_none_or(|it| !it.is_being_evicted)
        && (moves_without_it || !moving::needs_stop(set, member))
        && !moving::needs_switch(set, member)
        && (is_left_to_the_drain || scaling::next_to_leave(set) != Some(member))
}

fn needs_drain(set: &Set, member: Ordinal) -> bool {
    set.application.profile.has(Hook::Drain) && set.current().contains(member) && !set.application.is_drained(member)
}

fn needs_rebalance(set: &Set, member: Ordinal) -> bool {
    let Application { profile, under_way, .. } = &set.application;
    under_way.has_joins() && profile.has(Hook::Rebalance) && set.wanted().contains(member)
}

/// What the record has to say before an act's writes are sent, so that a crash can't lose it.
pub(super) fn begun_by(set: &Set, act: Act) -> Option<Begun> {
    let Application { profile, tracks_departures, .. } = &set.application;
    let (procedure, stage, member) = match act {
        Act::Call(Hook::Handover, member) if profile.has(Hook::Resume) => {
            let stays = set.members.is_due_a_restart(member)
                || moving::needs_stop(set, member)
                || set.application.asked_to_hand_over == Some(member);
            (if stays { Procedure::Restart } else { Procedure::Leave }, Stage::Handover, member)
        }
        Act::Call(Hook::Drain, member) if !moving::needs_drain(set, member) => (Procedure::Leave, Stage::Drain, member),
        Act::ScaleDown(member) if *tracks_departures => (Procedure::Leave, Stage::ScaleDown, member),
        // A member whose drain is undone needs its share of the data, as a new one does.
        Act::Call(Hook::Join | Hook::Undrain, member) if profile.has(Hook::Rebalance) => {
            (Procedure::Join, Stage::Join, member)
        }
        _ => return None,
    };
    let uid = set.members.get(member).map(|member| member.pod.uid().to_owned());
    Some(Begun { procedure, stage, member: Some(member), uid })
}
