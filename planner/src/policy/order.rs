//! The order between objects that the policy asks for.

use std::collections::{BTreeMap, BTreeSet};

use super::Policy;
use super::sets::SetPolicy;
use super::slot::Slot;
use super::timing::Timing;
use crate::k8s::object::{Object, ObjectRef, SET};

#[derive(Default)]
pub(crate) struct Order {
    /// Of the objects that have to wait for others.
    pub slots: BTreeMap<ObjectRef, Slot>,
    /// The objects that they wait for. No other is awaited early, as it may need a later one to turn ready.
    pub awaited: BTreeSet<ObjectRef>,
}

/// The error is an object that would never have its turn.
pub(crate) fn slots(policy: &Policy, objects: &BTreeMap<ObjectRef, Object>) -> Result<Order, ObjectRef> {
    let pairs = pairs(policy, objects);
    let mut order = Order { awaited: pairs.iter().map(|(first, _)| first.id().clone()).collect(), ..Order::default() };
    // Each round settles at least one more pair, unless there is a circle.
    for round in 0.. {
        let mut moved = None;
        for (first, then) in &pairs {
            let slot = |object: &Object| match Timing::of(object) {
                Ok(Timing::Ordinary(own)) => Some(order.slots.get(object.id()).copied().unwrap_or(own)),
                _ => None,
            };
            let (Some(earlier), Some(later)) = (slot(first), slot(then)) else { continue };
            if later.at(earlier.part) <= earlier {
                order.slots.insert(then.id().clone(), Slot { rank: earlier.rank + 1, ..earlier.at(later.part) });
                moved = Some(then.id());
            }
        }
        match moved {
            Some(id) if round > pairs.len() => return Err(id.clone()),
            Some(_) => {}
            None => break,
        }
    }
    Ok(order)
}

/// Each object with one that comes after it.
fn pairs<'a>(policy: &Policy, objects: &'a BTreeMap<ObjectRef, Object>) -> Vec<(&'a Object, &'a Object)> {
    let find = |(kind, name): (&str, &str)| objects.values().find(|it| it.id().kind == kind && it.id().name == name);
    let mut names = Vec::new();
    for object in &policy.objects {
        let bootstrapped = object.bootstrap.iter().map(|set| (SET.1, set.as_str()));
        let earlier = object.after.iter().map(|name| name.parts()).chain(bootstrapped);
        names.extend(earlier.map(|first| (first, object.name.parts())));
    }
    for then in &policy.sets {
        let Some(rank) = then.profile().rank else { continue };
        let is_earlier = |first: &&SetPolicy| first.cluster() == then.cluster() && first.profile().rank < Some(rank);
        let earlier = policy.sets.iter().filter(is_earlier);
        names.extend(earlier.map(|first| ((SET.1, first.name.as_str()), (SET.1, then.name.as_str()))));
    }
    names.into_iter().filter_map(|(first, then)| find(first).zip(find(then))).collect()
}
