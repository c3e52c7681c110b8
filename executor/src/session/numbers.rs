//! Which of a plan's steps a run is at.

use std::collections::BTreeMap;

use stsplan_planner::{ObjectRef, Plan, Step};

/// A plan's steps by their targets, so that to number them all takes no longer than to list them.
pub struct Numbers<'a>(BTreeMap<&'a ObjectRef, Vec<&'a Step>>);

impl<'a> Numbers<'a> {
    /// Of this plan.
    pub fn new(plan: &'a Plan) -> Self {
        let mut steps: BTreeMap<_, Vec<_>> = BTreeMap::new();
        plan.steps.iter().for_each(|step| steps.entry(&step.target).or_default().push(step));
        Self(steps)
    }

    /// The number of the step that is like one which is being run.
    pub fn of(&self, step: &Step) -> Option<usize> {
        let is_alike = |it: &&&Step| (it.action, &it.member, it.hook) == (step.action, &step.member, step.hook);
        self.0.get(&step.target)?.iter().filter(is_alike).min_by_key(|it| it.reason != step.reason).map(|it| it.id)
    }
}
