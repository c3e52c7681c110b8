//! A safety rule, as a named row.

use crate::plan::waits::Blocker;
use crate::policy::{Policy, Waiver};

/// The rule that waits report where no waiver gets past them. All such checks keep steps from overlapping.
const UNWAIVABLE: &str = "one-at-a-time";

/// `check` is a function that returns a typed reason, or nothing if the rule is met.
pub(crate) struct Rule<Check> {
    /// Waits report it as their `check`.
    pub name: &'static str,
    pub waiver: Option<Waiver>,
    pub check: Check,
}

impl<Check: Copy> Rule<Check> {
    /// The check, unless the policy waives it.
    pub fn in_force(&self, policy: &Policy) -> Option<Check> {
        let is_waived = self.waiver.is_some_and(|waiver| policy.waives(waiver));
        (!is_waived).then_some(self.check)
    }

    /// Puts the rule's names on what it waits for.
    pub fn sign(&self, blockers: Vec<Blocker>) -> Vec<Blocker> {
        let rule = self.waiver.map_or(UNWAIVABLE, Waiver::name);
        blockers.into_iter().map(|blocker| Blocker { rule: Some(rule), check: Some(self.name), ..blocker }).collect()
    }
}
