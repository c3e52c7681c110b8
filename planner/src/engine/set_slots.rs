//! Where the activities of each set go in the order.

use std::collections::BTreeMap;

use super::schedule::Schedule;
use crate::k8s::object::ObjectRef;
use crate::policy::slot::{Part, Phase, Slot};
use crate::rules::statefulset::activity;
use crate::rules::statefulset::activity::Activity;

/// Why a set is on the schedule.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    /// It has a manifest, which is written in this slot.
    Apply(Slot),
    Remove(Slot),
    Restart,
    /// It stays as it is, but for what is under way.
    Keep,
}

impl Purpose {
    fn write_slot(self) -> Option<Slot> {
        match self {
            Self::Apply(slot) => Some(slot),
            Self::Remove(_) | Self::Restart | Self::Keep => None,
        }
    }
}

pub(super) const fn in_main(part: Part) -> Slot {
    Slot::new(Phase::Main, 0, part)
}

/// `purposes` are in the order of the schedule's sets. `awaited` gives the slot in which an object has to turn ready.
pub(super) fn place(schedule: &mut Schedule, purposes: &[Purpose], awaited: impl Fn(&ObjectRef, Slot) -> Slot) {
    let sets = std::mem::take(&mut schedule.sets);
    let written = || sets.iter().zip(purposes).filter_map(|(set, purpose)| Some((set, purpose.write_slot()?)));
    // An earlier wave can't roll while a later one's broken pod holds the budget, so it rolls after that repair.
    let broken = || written().filter(|(set, _)| activity::needs_repair(set));
    let last_repair = broken().map(|(_, slot)| slot).max();
    // Once the repair has ended, the waves have their own order again, and a plan has to show that one.
    let overdue = last_repair
        .filter(|_| broken().all(|(set, _)| activity::is_repaired_once_mended(set)))
        .map(|slot| slot.at(Part::Overdue));
    let mut last_of_cluster: BTreeMap<&str, Slot> = BTreeMap::new();
    for (set, slot) in written() {
        if let Some(cluster) = set.cluster() {
            last_of_cluster.entry(cluster).and_modify(|last| *last = slot.max(*last)).or_insert(slot);
        }
    }
    let mut placed = Vec::new();
    for (index, (set, purpose)) in sets.iter().zip(purposes).enumerate() {
        let after_repairs = |slot: Slot| match last_repair {
            Some(last_repair) if activity::will_disrupt(set) => slot.max(last_repair),
            Some(_) | None => slot,
        };
        let finish = || (after_repairs(in_main(Part::Mend)).at(Part::Mend), Activity::Finish);
        let activities = match *purpose {
            Purpose::Apply(slot) => {
                let late = if overdue.is_some() { slot } else { after_repairs(slot) };
                let shrink = match set.cluster().and_then(|cluster| last_of_cluster.get(cluster)) {
                    Some(last) if activity::shrinks_last(set) => late.max(*last).at(Part::Drain),
                    Some(_) | None => late.at(Part::Shrink),
                };
                vec![
                    (slot, Activity::Prepare),
                    (slot.at(Part::Repair), Activity::Repair),
                    (after_repairs(slot).at(Part::Mend), Activity::Mend),
                    (shrink, Activity::Shrink),
                    (late.at(Part::Roll), Activity::Roll),
                    (awaited(&set.id, late), Activity::Await),
                ]
            }
            Purpose::Remove(slot) => vec![(slot, Activity::Remove), finish()],
            Purpose::Restart => vec![
                (in_main(Part::Repair), Activity::Repair),
                // A member that is out for its move has to be back, with its share of the data, before another set's goes.
                (finish().0, Activity::Mend),
                (in_main(Part::Roll), Activity::Roll),
                (in_main(Part::Await), Activity::Await),
            ],
            Purpose::Keep => vec![finish()],
        };
        schedule.add_activity(Slot::RESUME, index, Activity::Resume);
        let overdue = overdue.filter(|_| purpose.write_slot().is_some() && activity::will_disrupt(set));
        for (slot, activity) in activities {
            // Of the sets that have the same place in the order, the one with the leader rolls last.
            let turn = (activity == Activity::Roll).then(|| (purpose.write_slot(), activity::restarts_its_leader(set)));
            let put_off = overdue.filter(|overdue| slot.part > Part::Mend && slot < *overdue);
            placed.push(((slot, turn), put_off.unwrap_or(slot), index, activity));
        }
    }
    placed.sort_by_key(|(order, ..)| *order);
    for (_, slot, index, activity) in placed {
        schedule.add_activity(slot, index, activity);
    }
    schedule.sets = sets;
}
