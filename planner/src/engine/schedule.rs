//! The order of the work.

use std::collections::BTreeMap;

use crate::plan::waits::Blocker;
use crate::policy::slot::Slot;
use crate::rules::statefulset::Set;
use crate::rules::statefulset::activity::Activity;
use crate::rules::work::Task;

pub(super) enum Entry {
    Task(Box<Task>),
    /// Of the set at this index.
    Activity(usize, Activity),
}

#[derive(Default)]
pub(super) struct Schedule {
    pub slots: BTreeMap<Slot, Vec<Entry>>,
    pub sets: Vec<Set>,
    /// The wait that takes the place of all work but a recreate that is under way.
    pub pause: Option<Blocker>,
}

impl Schedule {
    pub fn add(&mut self, slot: Slot, task: Option<Task>) {
        if let Some(task) = task {
            self.slots.entry(slot).or_default().push(Entry::Task(Box::new(task)));
        }
    }

    pub fn add_activity(&mut self, slot: Slot, set: usize, activity: Activity) {
        self.slots.entry(slot).or_default().push(Entry::Activity(set, activity));
    }
}
