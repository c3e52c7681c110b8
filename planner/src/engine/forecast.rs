//! Reads a schedule for the whole way to its end.

use super::schedule::{Entry, Schedule};
use crate::k8s::object::ObjectRef;
use crate::plan::step::Step;
use crate::rules::statefulset::act;

/// Past this many steps to wait for, a slot's first step stands in for them, so that a plan's size stays linear.
const MOST_PREDECESSORS: usize = 32;

/// Plays the rules to their end, taking each step to succeed and each wait to pass.
///
/// The error names a set whose rules have no end.
pub(super) fn steps(Schedule { slots, mut sets, .. }: Schedule) -> Result<Vec<Step>, ObjectRef> {
    let mut steps = Vec::with_capacity(sets.iter().map(act::likely_steps).sum());
    // The last steps of the slots before.
    let mut barrier = Vec::new();
    for (slot, entries) in slots {
        let first = steps.len() + 1;
        // The last steps of each entry of this slot.
        let mut tails: Vec<usize> = Vec::new();
        for entry in entries {
            let mut last = if slot.is_one_at_a_time() { std::mem::take(&mut tails) } else { Vec::new() };
            let mut add = |batch: Vec<Step>| {
                let start = steps.len() + 1;
                for (id, step) in (start..).zip(batch) {
                    let after = if !last.is_empty() {
                        last.clone()
                    } else if barrier.len() > MOST_PREDECESSORS && id > first {
                        vec![first]
                    } else {
                        barrier.clone()
                    };
                    steps.push(Step { id, after, ..step });
                }
                if steps.len() >= start {
                    last = (start..=steps.len()).collect();
                }
            };
            match entry {
                Entry::Task(task) => add(task.step.into_iter().collect()),
                Entry::Activity(index, activity) => {
                    if !act::play(&mut sets[index], activity, &mut add) {
                        return Err(sets[index].id.clone());
                    }
                }
            }
            tails.append(&mut last);
        }
        if !tails.is_empty() {
            barrier = tails;
        }
    }
    Ok(steps)
}
