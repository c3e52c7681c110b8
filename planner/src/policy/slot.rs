//! The places that work can have in the order.

use std::cmp::Reverse;

use crate::k8s::kinds::Tier;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    /// Finishes a recreate that is under way.
    Resume,
    Foundation,
    PreHooks,
    Main,
    /// As in helm, these don't wait for readiness: some sets turn ready only after such a hook.
    PostHooks,
    Settle,
    SettledHooks,
    Prune,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    Write(Tier),
    Repair,
    Mend,
    /// The work of earlier waves that has waited for this one's repair.
    Overdue,
    Shrink,
    Roll,
    /// The shrinking of sets whose members leave last.
    Drain,
    Hook,
    Await,
    Cleanup,
    RemoveObjects(Reverse<Tier>),
    RemoveSets,
    RemoveRest(Reverse<Tier>),
    Finish,
}

/// A slot starts when all before it have ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot {
    pub phase: Phase,
    pub wave: i64,
    /// The place within the wave that the policy's order gives.
    pub rank: usize,
    pub part: Part,
}

impl Slot {
    pub const RESUME: Self = Self::new(Phase::Resume, 0, Part::Finish);

    pub const fn new(phase: Phase, wave: i64, part: Part) -> Self {
        Self { phase, wave, rank: 0, part }
    }

    pub fn at(self, part: Part) -> Self {
        Self { part, ..self }
    }

    /// Whether each task waits for the one before it to end.
    pub fn is_serial(self) -> bool {
        matches!(self.part, Part::Overdue | Part::Roll | Part::Drain | Part::Hook | Part::RemoveSets)
    }

    /// Whether its steps go one at a time, though one that is held up lets the next pass.
    pub fn is_one_at_a_time(self) -> bool {
        self.is_serial() || matches!(self.part, Part::Repair | Part::Shrink)
    }
}
