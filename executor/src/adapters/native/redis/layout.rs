//! Which change brings a Redis Cluster nearer to an even layout on the members that stay.
//!
//! Each change is worked out from the present state alone, so the work can stop anywhere.

use std::cmp::Reverse;

/// One member. Others are named by their place in the list.
#[derive(Clone, Debug)]
pub(super) struct Seat {
    pub master: Option<usize>,
    pub slots: usize,
    pub is_staying: bool,
    pub is_synced: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Change {
    Promote(usize),
    Follow { replica: usize, master: usize },
    MoveSlots { from: usize, to: usize, count: usize },
    AwaitSync(usize),
}

/// With fewer than three masters, no failover could be voted on.
pub(super) fn masters_for(members: usize, replicas_per_master: usize) -> usize {
    (members / replicas_per_master.saturating_add(1)).max(members.min(3))
}

pub(super) fn next_change(seats: &[Seat], replicas_per_master: usize) -> Option<Change> {
    let staying = || (0..seats.len()).filter(|it| seats[*it].is_staying);
    let replicas = |master: usize| staying().filter(|it| seats[*it].master == Some(master)).collect::<Vec<_>>();
    let wanted = masters_for(staying().count(), replicas_per_master);

    let mut masters: Vec<_> = (0..seats.len()).filter(|it| seats[*it].slots > 0).collect();
    masters.sort_by_key(|it| {
        (!seats[*it].is_staying, replicas(*it).is_empty() && !seats[*it].is_staying, Reverse(seats[*it].slots))
    });
    let dropped = masters.split_off(wanted.min(masters.len()));
    let mut blank: Vec<_> = staying().filter(|it| seats[*it].slots == 0 && seats[*it].master.is_none()).collect();
    blank.sort_by_key(|it| replicas(*it).is_empty());
    masters.extend(blank.into_iter().take(wanted - masters.len()));

    // A master that is dropped keeps its replicas for as long as it has slots.
    let shard = |seat: usize| seats[seat].master.unwrap_or(seat);
    let free = staying().find(|it| !masters.contains(&shard(*it)) && !dropped.contains(&shard(*it)));
    let poorest = *masters.iter().min_by_key(|it| replicas(**it).len())?;
    let richest = replicas(*masters.iter().max_by_key(|it| replicas(**it).len())?);

    if let Some(&master) = masters.iter().find(|it| !seats[**it].is_staying) {
        let heir = replicas(master).into_iter().max_by_key(|it| seats[*it].is_synced);
        let is_spare =
            |it: &usize| seats[*it].master.is_some_and(|own| seats[own].is_staying || replicas(own).len() > 1);
        return match heir {
            Some(heir) => Some(if seats[heir].is_synced { Change::Promote(heir) } else { Change::AwaitSync(heir) }),
            None => Some(Change::Follow { replica: free.or_else(|| staying().find(is_spare))?, master }),
        };
    }
    let surplus = if richest.len() > replicas(poorest).len() + 1 { richest.last() } else { None };
    if let Some(replica) = free.or(surplus.copied()) {
        return Some(Change::Follow { replica, master: poorest });
    }

    let slots = |seat: usize| seats[seat].slots;
    let share = seats.iter().map(|seat| seat.slots).sum::<usize>().div_ceil(masters.len());
    let (to, fullest) = (*masters.iter().min_by_key(|it| slots(**it))?, *masters.iter().max_by_key(|it| slots(**it))?);
    let (from, count) = match dropped.last() {
        Some(&from) => (from, slots(from)),
        None => (fullest, (slots(fullest) + 1).saturating_sub(share).min((slots(fullest) - slots(to)) / 2)),
    };
    match count.min(share - slots(to)) {
        0 => staying().find(|it| !seats[*it].is_synced).map(Change::AwaitSync),
        count => Some(Change::MoveSlots { from, to, count }),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn play(seats: &mut [Seat], change: Change, emptied_masters_follow: bool) {
        match change {
            Change::Promote(heir) => {
                let old = seats[heir].master.take().unwrap();
                seats[heir].slots = std::mem::take(&mut seats[old].slots);
                seats[old].master = Some(old);
                seats.iter_mut().filter(|seat| seat.master == Some(old)).for_each(|seat| seat.master = Some(heir));
            }
            Change::Follow { replica, master } => {
                assert!(seats[replica].slots == 0 && seats[master].master.is_none() && replica != master);
                (seats[replica].master, seats[replica].is_synced) = (Some(master), false);
                seats
                    .iter_mut()
                    .filter(|seat| seat.master == Some(replica))
                    .for_each(|seat| seat.master = Some(master));
            }
            Change::MoveSlots { from, to, count } => {
                assert!(seats[to].is_staying && seats[to].master.is_none());
                seats[from].slots -= count.min(500);
                seats[to].slots += count.min(500);
                if seats[from].slots == 0 && emptied_masters_follow {
                    play(seats, Change::Follow { replica: from, master: to }, false);
                }
            }
            Change::AwaitSync(replica) => seats[replica].is_synced = true,
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_layout_ends_even_on_the_members_that_stay(
            masters in 1..6usize,
            others in proptest::collection::vec(proptest::option::weighted(0.7, 0..6usize), 0..10),
            stays in proptest::collection::vec(proptest::bool::weighted(0.75), 16),
            replicas_per_master in 0..3usize,
            emptied_masters_follow: bool,
        ) {
            let owners = (0..masters).map(|it| (None, 16384 * (it + 1) / masters - 16384 * it / masters));
            let seats = owners.chain(others.iter().map(|master| (master.map(|it| it % masters), 0))).zip(&stays);
            let mut seats: Vec<_> = seats.map(|((master, slots), stays)| Seat { master, slots, is_staying: *stays, is_synced: true }).collect();
            prop_assume!(seats.iter().any(|seat| seat.is_staying));
            let mut changes = 0;
            while let Some(change) = next_change(&seats, replicas_per_master) {
                play(&mut seats, change, emptied_masters_follow);
                changes += 1;
                prop_assert!(changes < 200);
            }
            let owners: Vec<_> = (0..seats.len()).filter(|it| seats[*it].slots > 0).collect();
            let spread = |counts: Vec<usize>| counts.iter().max().unwrap() - counts.iter().min().unwrap();
            let replicas = |master: &usize| seats.iter().filter(|it| it.is_staying && it.master == Some(*master)).count();
            prop_assert!(owners.iter().all(|it| seats[*it].is_staying), "{seats:?}");
            prop_assert!(spread(owners.iter().map(|it| seats[*it].slots).collect()) <= 1, "{seats:?}");
            prop_assert!(spread(owners.iter().map(replicas).collect()) <= 1, "{seats:?}");
            prop_assert_eq!(owners.len() + owners.iter().map(replicas).sum::<usize>(), seats.iter().filter(|it| it.is_staying).count());
        }
    }
}
