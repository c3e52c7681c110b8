//! The lists that every plan starts from. Their number grows with kinds and namespaces, not with objects.

use std::collections::{BTreeMap, BTreeSet};

use crate::app::APP_LABEL;
use crate::desired::Desired;
use crate::json::Json;
use crate::object::{CLAIM, ObjectRef, POD, SET};
use crate::observed::Observed;
use crate::record::Record;
use crate::request::Query;

/// The StatefulSet controller puts this label on every pod that it makes.
pub(crate) const POD_NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
/// Up to this many objects of a kind are asked for by name, which spares a busy namespace's whole list.
const MOST_BY_NAME: usize = 3;
/// Up to this many sets have their pods and claims asked for by their selectors, for the same reason.
const MOST_BY_SELECTOR: usize = 8;

/// The lists that `observed` still lacks. An answer can call for more.
pub(crate) fn missing(desired: &Desired, record: Option<&Record>, observed: &Observed) -> BTreeSet<Query> {
    let inventory = record.into_iter().flat_map(|record| &record.inventory);
    let dropped = inventory.filter(|id| !desired.objects.contains_key(id));
    let mut queries = BTreeSet::from([Query::one(&desired.app.record())]);
    let mut unmarked = Vec::new();
    for (all, ids) in by_list(desired.objects.keys().chain(dropped)) {
        let members = Query { label: Some(format!("{APP_LABEL}={}", desired.app.name())), ..all };
        if !observed.answered.contains(&members) {
            queries.insert(members);
            continue;
        }
        // After their set, so that they are never older than it: a status that says "done" vouches only for what came before.
        if ids[0].is(SET) {
            let selected = |id: &&ObjectRef| selected_by(id, desired, record?, observed);
            let narrow = (ids.len() <= MOST_BY_SELECTOR).then(|| ids.iter().map(selected).collect::<Option<Vec<_>>>());
            queries.extend(
                narrow.flatten().map_or_else(|| of_all_sets(&members.namespace).into(), |lists| lists.concat()),
            );
        }
        let is_unmarked =
            |id: &&ObjectRef| observed.get(id).is_none_or(|live| live.label(APP_LABEL) != Some(desired.app.name()));
        unmarked.extend(ids.into_iter().filter(is_unmarked).filter(|id| desired.objects.contains_key(id)));
    }
    queries.extend(find(unmarked.into_iter()));
    queries.retain(|query| !observed.answered.contains(query));
    queries
}

/// Every set's pods and claims. Claims are found by name, as one that was made ahead of its pod need have no labels.
pub(crate) fn of_all_sets(namespace: &str) -> [Query; 2] {
    [Query { label: Some(POD_NAME_LABEL.into()), ..Query::of(POD, namespace) }, Query::of(CLAIM, namespace)]
}

/// One set's pods and claims, if its selector is sure to find every member's.
///
/// That is enough only while the set stays and keeps its members. Otherwise its survey asks for [`of_all_sets`].
fn selected_by(id: &ObjectRef, desired: &Desired, record: &Record, observed: &Observed) -> Option<Vec<Query>> {
    let set = observed.get(id).filter(|set| !set.is_terminating() && record.recreating.is_none())?;
    let selector = &set.spec()["selector"];
    let labels = selector["matchLabels"].entries().map(|(key, value)| format!("{key}={}", value.text()));
    let labels = Some(Vec::from_iter(labels).join(",")).filter(|labels| !labels.is_empty())?;
    let pods = Query { label: Some(format!("{labels},{POD_NAME_LABEL}")), ..Query::of(POD, &id.namespace) };
    let claims = Query { label: Some(labels), ..Query::of(CLAIM, &id.namespace) };
    let has_claims = !set.spec()["volumeClaimTemplates"].items().is_empty();
    let is_kept = desired.objects.get(id).is_none_or(|manifest| manifest.spec()["selector"] == *selector);
    is_kept.then(|| [pods].into_iter().chain(has_claims.then_some(claims)).collect())
}

fn by_list<'a>(ids: impl Iterator<Item = &'a ObjectRef>) -> impl Iterator<Item = (Query, Vec<&'a ObjectRef>)> {
    let mut lists: BTreeMap<_, Vec<_>> = BTreeMap::new();
    ids.for_each(|id| lists.entry((&id.api_version, &id.kind, &id.namespace)).or_default().push(id));
    lists.into_iter().map(|((api_version, kind, namespace), ids)| (Query::all(api_version, kind, namespace), ids))
}

/// Lists that hold these objects, whatever their labels.
pub(crate) fn find<'a>(ids: impl Iterator<Item = &'a ObjectRef>) -> BTreeSet<Query> {
    let cheapest = |(all, ids): (Query, Vec<&ObjectRef>)| match ids.len() {
        ..=MOST_BY_NAME => ids.into_iter().map(Query::one).collect(),
        _ => vec![all],
    };
    by_list(ids).flat_map(cheapest).collect()
}
