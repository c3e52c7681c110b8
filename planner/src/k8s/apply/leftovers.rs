//! Fields of a pod template that no manifest of ours set, and that still have to go when the manifest changes.
//!
//! An apply removes only what it owns, so these are taken over first.

use serde_json::{Map, Value};

use super::defaults::Place;
use super::fields::{Fields, item_key};
use crate::k8s::json::Json;
use crate::k8s::kinds::is_built_in;

const ACCOUNT: &str = "serviceAccountName";
/// The server keeps this old name in step with the new one, and fills in each from the other.
const ACCOUNT_ALIAS: &str = "serviceAccount";

/// The way to the spec of an object's pod template.
fn pod_spec(object: &Value) -> Option<&'static [&'static str]> {
    let path: &[&str] = match object["kind"].text() {
        "CronJob" => &["spec", "jobTemplate", "spec", "template", "spec"],
        _ => &["spec", "template", "spec"],
    };
    (object.at(path).is_object() && is_built_in(object["apiVersion"].text())).then_some(path)
}

/// What `live` has that rules out what `body` says, or that would undo it. `ours` are the fields that we own.
pub(crate) fn find(body: &Value, live: &Value, ours: &Fields) -> Fields {
    let mut fields = Fields::default();
    let Some(path) = pod_spec(body) else { return fields };
    let (wanted, present, place) = (body.at(path), live.at(path), Place::pod_template().child("spec"));
    let mut found = rivals(wanted, present, place).unwrap_or_default();
    let owns = |name: &str| ours.at(path).and_then(|spec| spec.field(name)).is_some();
    if wanted[ACCOUNT].text().is_empty()
        && !present[ACCOUNT].text().is_empty()
        && (owns(ACCOUNT) || owns(ACCOUNT_ALIAS))
    {
        [ACCOUNT, ACCOUNT_ALIAS].iter().for_each(|name| found.put(&[name], ""));
    }
    if !found.is_null() {
        fields.insert(path, Fields::within(&found, place));
    }
    fields
}

/// The part of `live` that is another choice where `want` has made one, such as a second handler of a probe.
fn rivals(want: &Value, live: &Value, place: Place<'_>) -> Option<Value> {
    if let (Value::Array(items), Some(names)) = (want, place.list_keys()) {
        let of_item = |item: &Value| {
            let key = item_key(item, names);
            let mut found = rivals(item, live.items().iter().find(|old| item_key(old, names) == key)?, place)?;
            key.entries().for_each(|(name, value)| found.put(&[name], value.clone()));
            Some(found)
        };
        return Some(items.iter().filter_map(of_item).collect::<Vec<_>>())
            .filter(|found| !found.is_empty())
            .map(Value::Array);
    }
    let has_chosen = || want.entries().any(|(key, value)| place.child(key).is_choice() && *value != "");
    let of_field = |(key, old): (&String, &Value)| match want.get(key) {
        Some(new) => rivals(new, old, place.child(key)).map(|found| (key.clone(), found)),
        None => (place.child(key).is_choice() && has_chosen()).then(|| (key.clone(), old.clone())),
    };
    Some(Map::from_iter(live.entries().filter_map(of_field))).filter(|found| !found.is_empty()).map(Value::Object)
}

/// Has a manifest use the account's present name. The server ignores a change to the old one alone.
pub(crate) fn rename_account(manifest: &mut Value) {
    if let Some(spec) = pod_spec(manifest).and_then(|path| manifest.at_mut(path))
        && let Some(name) = spec.remove(&[ACCOUNT_ALIAS])
        && spec[ACCOUNT].text().is_empty()
    {
        spec.put(&[ACCOUNT], name);
    }
}

/// Does to a predicted object what the server does.
pub(crate) fn sync_account(object: &mut Value) {
    if let Some(spec) =
        pod_spec(object).and_then(|path| object.at_mut(path)).filter(|spec| !spec[ACCOUNT_ALIAS].is_null())
    {
        spec.put(&[ACCOUNT_ALIAS], spec[ACCOUNT].clone());
    }
}
