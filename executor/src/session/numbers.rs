//! Which of a plan's steps a run is at.

use std::collections::BTreeMap;

use stsplan_planner::{ObjectRef, Plan, Step};

/// A plan's steps by their targets, so that to number them all takes no longer than to list them.
pub struct Numbers {
    steps: BTreeMap<ObjectRef, Vec<Step>>,
    /// How many steps the plan has.
    pub total: usize,
}

impl Numbers {
    /// Of this plan.
    pub fn new(plan: &Plan) -> Self {
        let mut steps: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for mut step in plan.steps.iter().cloned() {
            // The diffs are most of a large plan.
            step.diff = String::new();
            steps.entry(step.target.clone()).or_default().push(step);
        }
        Self { steps, total: plan.steps.len() }
    }

    /// The number of the step that is like one which is being run.
    pub fn of(&self, step: &Step) -> Option<usize> {
        let is_alike = |it: &&Step| (it.action, &it.member, it.hook) == (step.action, &step.member, step.hook);
        self.steps.get(&step.target)?.iter().filter(is_alike).min_by_key(|it| it.reason != step.reason).map(|it| it.id)
    }
}
