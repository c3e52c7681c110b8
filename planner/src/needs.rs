//! The lists that every plan starts from. Their number grows with kinds and namespaces, not with objects.

use std::collections::{BTreeMap, BTreeSet};

use crate::app::APP_LABEL;
use crate::desired::Desired;
use crate::object::{CLAIM, ObjectRef, POD, SET};
use crate::observed::Observed;
use crate::request::Query;

/// The StatefulSet controller puts this label on every pod that it makes.
pub(crate) const POD_NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
/// Up to this many objects of a kind are asked for by name, which spares a busy namespace's whole list.
const MOST_BY_NAME: usize = 3;

/// The lists that `observed` still lacks. An answer can call for more.
pub(crate) fn missing(desired: &Desired, observed: &Observed) -> BTreeSet<Query> {
    let record = desired.record(observed).ok().flatten().unwrap_or_default();
    let members = |id: &ObjectRef| Query {
        label: Some(format!("{APP_LABEL}={}", desired.app.name())),
        ..Query::all(&id.api_version, &id.kind, &id.namespace)
    };
    let mut queries = BTreeSet::from([Query::one(&desired.app.record())]);
    let dropped = record.inventory.iter().filter(|id| !desired.objects.contains_key(id));
    for id in desired.objects.keys().chain(dropped) {
        queries.insert(members(id));
        // After their set, so that they are never older than it: a status that says "done" vouches only for what came before.
        if id.is(SET) && observed.answered.contains(&members(id)) {
            queries.insert(Query { label: Some(POD_NAME_LABEL.into()), ..Query::of(POD, &id.namespace) });
            // Claims are found by name, as one that was made ahead of its pod need have no labels.
            queries.insert(Query::of(CLAIM, &id.namespace));
        }
    }
    let is_unmarked = |id: &&ObjectRef| {
        observed.answered.contains(&members(id))
            && observed.get(id).is_none_or(|live| live.label(APP_LABEL) != Some(desired.app.name()))
    };
    queries.extend(find(desired.objects.keys().filter(is_unmarked)));
    queries.retain(|query| !observed.answered.contains(query));
    queries
}

/// Lists that hold these objects, whatever their labels.
pub(crate) fn find<'a>(ids: impl Iterator<Item = &'a ObjectRef>) -> BTreeSet<Query> {
    let mut by_list: BTreeMap<Query, Vec<&ObjectRef>> = BTreeMap::new();
    for id in ids {
        by_list.entry(Query::all(&id.api_version, &id.kind, &id.namespace)).or_default().push(id);
    }
    let cheapest = |(all, ids): (Query, Vec<&ObjectRef>)| match ids.len() {
        ..=MOST_BY_NAME => ids.into_iter().map(Query::one).collect(),
        _ => vec![all],
    };
    by_list.into_iter().flat_map(cheapest).collect()
}
