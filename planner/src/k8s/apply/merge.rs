//! Predicts a server-side apply without a server.

use serde_json::{Map, Value};

use super::defaults::{Place, canonical};
use super::fields::{Fields, has_key, item_key};
use crate::k8s::json::Json;

/// What `live` becomes when `body` is applied by the owner of `ours`, while others own `theirs`.
///
/// Where the two say the same in other words, the result keeps `live`'s, so that equality means no change.
pub(crate) fn predict(body: &Value, live: &Value, ours: &Fields, theirs: &Fields) -> Value {
    let owners = Owners { ours: Some(ours), theirs: Some(theirs) };
    let mut result = merge_map(body, live, owners, Place::root(body));
    for strategy in ["updateStrategy", "strategy"] {
        if matches!(result["spec"][strategy]["type"].text(), "OnDelete" | "Recreate")
            && body["spec"][strategy]["rollingUpdate"].is_null()
        {
            result.remove(&["spec", strategy, "rollingUpdate"]);
        }
    }
    super::leftovers::sync_account(&mut result);
    result
}

#[derive(Clone, Copy)]
struct Owners<'a> {
    ours: Option<&'a Fields>,
    theirs: Option<&'a Fields>,
}

impl Owners<'_> {
    fn field(self, name: &str) -> Self {
        Self { ours: self.ours.and_then(|f| f.field(name)), theirs: self.theirs.and_then(|f| f.field(name)) }
    }

    fn own_it_whole(self) -> bool {
        let mut owners = self.ours.into_iter().chain(self.theirs).peekable();
        owners.peek().is_some() && owners.all(Fields::is_leaf)
    }
}

fn merge(want: &Value, live: &Value, owners: Owners<'_>, place: Place<'_>) -> Value {
    // An empty map that we applied is a leaf too, but applying it again leaves what the server put there.
    let is_whole = owners.own_it_whole() && want.as_object().is_none_or(|map| !map.is_empty() || owners.ours.is_none());
    match (want, live) {
        (Value::Object(_), Value::Object(_)) if !is_whole && !is_atomic_for(owners, place) => {
            merge_map(want, live, owners, place)
        }
        (Value::Array(want), Value::Array(live)) if !is_whole => merge_list(want, live, owners, place),
        _ if want == live || canonical(want, place) == canonical(live, place) => live.clone(),
        _ => want.clone(),
    }
}

/// An empty selector selects everything, so it replaces the one before it.
fn is_atomic_for(owners: Owners<'_>, place: Place<'_>) -> bool {
    owners.own_it_whole() && place.is_atomic()
}

fn merge_map(want: &Value, live: &Value, owners: Owners<'_>, place: Place<'_>) -> Value {
    let mut result = Map::new();
    for (key, old) in live.entries() {
        let (owners, place) = (owners.field(key), place.child(key));
        let comes_back = || place.is_default(old, live) || place.is_allocated(old);
        let value = match want.get(key) {
            new if new.is_none_or(|new| place.is_dropped(new)) && comes_back() => Some(old.clone()),
            Some(new) => Some(merge(new, old, owners, place)),
            None => leave_out(old, owners, place),
        };
        result.extend(value.filter(|value| value == old || !place.is_dropped(value)).map(|value| (key.clone(), value)));
    }
    for (key, new) in want.entries().filter(|(key, _)| live.get(key).is_none()) {
        // If we own a field that is not there, the server dropped it.
        let was_dropped = is_zero(new) && owners.field(key).ours.is_some();
        let place = place.child(key);
        if !was_dropped && !place.is_dropped(&canonical(new, place)) {
            result.insert(key.clone(), new.clone());
        }
    }
    Value::Object(result)
}

fn is_zero(value: &Value) -> bool {
    *value == false || *value == 0 || *value == "" || value.as_object().is_some_and(Map::is_empty)
}

/// What remains of a value that the body omits.
fn leave_out(live: &Value, owners: Owners<'_>, place: Place<'_>) -> Option<Value> {
    match (owners.ours, owners.theirs, live) {
        (Some(_), None, _) if place.is_dropped(live) => Some(live.clone()),
        (Some(_), None, _) => None,
        (Some(ours), Some(_), Value::Object(_)) if !ours.is_leaf() => {
            Some(merge_map(&Value::Null, live, owners, place))
        }
        (Some(ours), Some(_), Value::Array(items)) if !ours.is_leaf() => Some(merge_list(&[], items, owners, place)),
        _ => Some(live.clone()),
    }
}

fn merge_list(want: &[Value], live: &[Value], owners: Owners<'_>, place: Place<'_>) -> Value {
    let ours: Vec<_> = owners.ours.into_iter().flat_map(Fields::items).collect();
    let theirs: Vec<_> = owners.theirs.into_iter().flat_map(Fields::items).collect();
    let names: Vec<&str> = match (ours.first().or(theirs.first()), place.list_keys()) {
        (Some((key, _)), _) => key.entries().map(|(name, _)| name.as_str()).collect(),
        (None, Some(names)) => names.to_vec(),
        // Nothing says how this list merges, so what the manifest leaves out of an item counts as a default.
        (None, None) if want.len() == live.len() => {
            let unowned = Owners { ours: None, theirs: None };
            return want.iter().zip(live).map(|(want, live)| merge(want, live, unowned, place)).collect();
        }
        (None, None) => return want.into(),
    };
    let owners_of = |item: &Value| {
        let [ours, theirs] = [&ours, &theirs].map(|all| all.iter().find(|(key, _)| has_key(item, key)).map(|e| e.1));
        Owners { ours, theirs }
    };
    let live_keys: Vec<Value> = live.iter().map(|item| item_key(item, &names)).collect();
    let want_keys: Vec<Value> = want.iter().map(|item| item_key(item, &names)).collect();
    let merged = |(item, key): (&Value, &Value)| match live_keys.iter().position(|live_key| live_key == key) {
        Some(index) => merge(item, &live[index], owners_of(item), place),
        None => item.clone(),
    };
    // The body's items take the places of those that it names, in its own order. Others' items stay where they are.
    let mut wanted = want.iter().zip(&want_keys).peekable();
    let mut result = Vec::new();
    for (item, key) in live.iter().zip(&live_keys) {
        if want_keys.contains(key) {
            while let Some(new) = wanted.next_if(|(_, key)| !live_keys.contains(key)) {
                result.push(merged(new));
            }
            result.extend(wanted.next().map(merged));
        } else {
            let kept = leave_out(item, owners_of(item), place);
            // An item that only others hold on to goes with its key.
            result.extend(kept.filter(|kept| names.iter().all(|name| kept[name] == item[name])));
        }
    }
    result.extend(wanted.map(merged));
    Value::Array(result)
}

/// Whether the server's `result` bears out any change that was `predicted` to `live`.
///
/// A webhook may undo what the manifest says, and may add something new to every write. Neither is a change.
pub(crate) fn confirms(live: &Value, predicted: &Value, result: &Value) -> bool {
    match (live, predicted, result) {
        (Value::Object(old), Value::Object(new), Value::Object(_)) => {
            old.keys().chain(new.keys()).any(|key| confirms(&live[key], &predicted[key], &result[key]))
        }
        _ => live != predicted && live != result,
    }
}
