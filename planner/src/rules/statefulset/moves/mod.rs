//! Putting members on other volumes, one at a time and under the same claim names.
//!
//! 1. For a copy, a pod of ours fills scratch claims while the member runs. See [`copier`].
//! 2. The member hands over. If it is to start empty, it also leaves its cluster.
//! 3. Its pod gets a finalizer and is evicted. It stops, and stays, so its controller makes no other.
//! 4. The copy is finished and verified, and the volumes change claims. See [`switch`].
//! 5. The finalizer goes, and the member starts on its new volumes.
//!
//! Up to step 4 the member's own claims are untouched, so to let its pod go undoes everything. From then on there is no
//! way back: a later change of mind is a move of its own, to yet other volumes.
//!
//! A claim that is being deleted would hold the member down too. But the controller fails on it, makes no pod with a
//! higher ordinal meanwhile, and backs off for minutes.

pub(super) mod checks;
mod copier;
pub(super) mod due;
mod names;
pub(super) mod queue;
mod scene;
pub(super) mod stages;
pub(super) mod steps;
mod switch;

use std::collections::{BTreeSet, VecDeque};

use self::scene::Scene;
use super::act::Act;
use super::procedures::MOVE;
use super::{Set, outages};
use crate::k8s::object::Object;
use crate::k8s::ordinal::Ordinal;
use crate::state::procedures::{Method, Move};

#[derive(Default)]
pub(super) struct Moves {
    /// The one that is on record comes first.
    queue: VecDeque<Job>,
    /// The members that the manifests or a request would have moved.
    due: BTreeSet<Ordinal>,
    /// The members that are to start empty.
    emptied: BTreeSet<Ordinal>,
    /// The names of the claims that give way to others. Nothing else is done to them.
    claims: BTreeSet<String>,
}

/// One move, and how far it has got.
struct Job {
    record: Move,
    /// Such as `data: 10Gi -> 5Gi`.
    change: String,
    /// A user has named the member.
    is_requested: bool,
    is_wanted: bool,
    is_verified: bool,
    progress: Progress,
    /// Only the first in the queue has been looked at.
    scene: Option<Box<Scene>>,
}

/// It is worked out from each observation. A plan takes it further.
#[derive(Clone, Copy, Default)]
struct Progress {
    has_first_pass: bool,
    /// The member's pod has been deleted, and our finalizer keeps it.
    is_held: bool,
    is_switched: bool,
    /// A finalizer, a copier or a scratch claim.
    has_leftovers: bool,
}

impl Job {
    fn new(record: Move, change: String, is_requested: bool) -> Self {
        Self {
            record,
            change,
            is_requested,
            is_wanted: true,
            is_verified: false,
            progress: Progress::default(),
            scene: None,
        }
    }

    fn empties(&self) -> bool {
        self.record.method == Method::Empty
    }

    fn is_switching(&self) -> bool {
        self.record.switching_under.is_some()
    }
}

impl Moves {
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn is_due(&self, member: Ordinal) -> bool {
        self.due.contains(&member)
    }

    pub fn takes(&self, claim: &Object) -> bool {
        self.claims.contains(&claim.id().name)
    }

    /// Whether the member is yet to get empty volumes, so that there is no point in joining it.
    pub fn empties(&self, member: Ordinal) -> bool {
        self.emptied.contains(&member)
    }

    /// The members whose pods are yet to be stopped.
    pub fn stopping(&self) -> impl Iterator<Item = Ordinal> + Clone {
        let stops = |job: &&Job| job.is_wanted && job.record.method != Method::Measure && !job.progress.is_held;
        self.queue.iter().filter(stops).map(|job| job.record.member)
    }

    /// The move that is next or under way, if it is this member's.
    fn of(&self, member: Ordinal) -> Option<&Job> {
        self.queue.front().filter(|job| job.record.member == member)
    }
}

/// The next act of the first move.
pub(super) fn next(set: &Set) -> Option<Act> {
    let job = set.moves.queue.front()?;
    if job.is_wanted { MOVE.next(set, job.record.member) } else { MOVE.revert(set, job.record.member) }
}

/// What comes before all other work, and under a pause or a refusal too: to let go of a member that is held down, and
/// to clear away a move that is no longer wanted. It needs no answer from the application.
pub(super) fn urgent(set: &Set) -> Option<Act> {
    // A member that may have left for good may have to go on, as while a recreate keeps its application from being asked.
    let may_go_on = |job: &Job| {
        let is_unknown = set.application.answer.as_ref().is_some_and(|answer| answer.facts.is_err());
        job.record.has_drain && set.application.profile.drain_is_final && is_unknown && !job.progress.is_held
    };
    next(set).filter(|act| match act {
        Act::CancelMove(_) => !set.moves.queue.front().is_some_and(may_go_on),
        act => matches!(act, Act::Switch(_)),
    })
}

/// The move of a member that is out, which would hold up everything else.
pub(super) fn of_an_absentee(set: &Set) -> Option<Act> {
    let member = set.moves.queue.front()?.record.member;
    if !set.current().contains(member) || set.members.is_ready(member) {
        return None;
    }
    // These need its pod, which can't be made until the pods below it have restarted with a new claim template.
    let is_stranded = !set.members.has_pod(member) && outages::is_stranded(set, member);
    next(set).filter(|act| !(is_stranded && matches!(act, Act::Copy(_) | Act::Stop(_))))
}

/// Whether the first move is of a member that the set has yet to get, on claims that are there already.
pub(super) fn is_for_a_newcomer(set: &Set) -> bool {
    set.moves.queue.front().is_some_and(|job| !set.current().contains(job.record.member))
}

/// The rest of a move whose member has been asked to leave its cluster.
pub(super) fn after_drain(set: &Set) -> Option<Act> {
    if set.moves.queue.front()?.record.has_drain { next(set) } else { None }
}
