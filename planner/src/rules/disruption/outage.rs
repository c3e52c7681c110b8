//! The members that are out, which is what the gates count.

use std::sync::Arc;

use crate::plan::waits::Blocker;
use crate::policy::Quorum;

/// A wait names at most this many objects.
pub(crate) const MOST_BLOCKERS: usize = 10;

/// A member that is not available, or a pod that has yet to go.
pub(crate) struct Outage {
    pub blocker: Blocker,
    pub set: String,
    pub zone: Option<String>,
    pub of: Absentee,
    pub is_terminating: bool,
    /// A sick set that is being replaced by another must not hold up its successor.
    pub spends_budget: bool,
}

/// Who is out.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Absentee {
    /// A member that the set is to keep. If the outage `lasts`, nothing that is planned ends it.
    Staying { lasts: bool },
    /// A member that the set is to lose.
    Surplus,
    /// A pod that is no longer a member. Its ordinal may be wanted again.
    Leaving { comes_back: bool },
    /// Any number of pods, as there is no telling what a controller that lags is about to replace.
    Unknown,
}

impl Outage {
    pub fn is_staying(&self) -> bool {
        matches!(self.of, Absentee::Staying { .. } | Absentee::Leaving { comes_back: true } | Absentee::Unknown)
    }

    pub fn is_leaving(&self) -> bool {
        matches!(self.of, Absentee::Leaving { .. })
    }

    pub fn lasts(&self) -> bool {
        matches!(self.of, Absentee::Staying { lasts: true } | Absentee::Leaving { comes_back: true })
    }
}

pub(crate) fn blockers_of<'a>(outages: impl IntoIterator<Item = &'a Outage>) -> Vec<Blocker> {
    outages.into_iter().take(MOST_BLOCKERS).map(|outage| outage.blocker.clone()).collect()
}

/// A quorum as it stands.
#[derive(Clone)]
pub(crate) struct Tally {
    pub quorum: Arc<Quorum>,
    /// Its members, whether or not they are ready.
    pub size: u32,
    pub wanted: u32,
}
