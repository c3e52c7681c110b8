//! Brings a manifest into the form that is sent to the server.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::k8s::apply::defaults::Place;
use crate::k8s::apply::fields::item_key;
use crate::k8s::apply::leftovers::rename_account;
use crate::k8s::apply::ownership::LAST_APPLIED;
use crate::k8s::error::Flaw;
use crate::k8s::json::Json;
use crate::k8s::object::{ObjectRef, SECRET, content};
use crate::k8s::quantity::Quantity;
use crate::k8s::secrets::decode_base64;
use crate::policy::timing::ARGO_HOOK;

/// Checks the fields that name the object, all of which go into URLs.
pub(super) fn identity(object: &mut Value) -> Result<(), Flaw> {
    if !object.is_object() {
        return Err(Flaw::new(&[], "not a Kubernetes object: expected a map with apiVersion, kind and metadata"));
    }
    let metadata = &object["metadata"];
    if let (Value::Null, Some(prefix)) = (&metadata["name"], metadata["generateName"].as_str()) {
        if metadata["annotations"][ARGO_HOOK].is_null() {
            let cause = "a generated name can't be found again; give the object a metadata.name";
            return Err(Flaw::new(&["metadata", "generateName"], cause));
        }
        object.put(&["metadata", "name"], format!("{prefix}hook"));
    }
    for path in [&["apiVersion"][..], &["kind"], &["metadata", "name"], &["metadata", "namespace"]] {
        let most_slashes = usize::from(path == ["apiVersion"]);
        let is_segment = |part: &str| !["", ".", ".."].contains(&part) && !part.contains('%');
        let cause = match object.at(path) {
            value if path.ends_with(&["namespace"]) && (value.is_null() || *value == "") => continue,
            Value::Null => "missing".into(),
            Value::String(text) if text.matches('/').count() <= most_slashes && text.split('/').all(is_segment) => {
                continue;
            }
            Value::String(text) => format!("{text:?} is not valid here"),
            _ => "must be a string; put it in quotes".into(),
        };
        return Err(Flaw::new(path, cause));
    }
    Ok(())
}

/// Drops what only a server writes, so that `kubectl get` output works as a manifest, and tidies each value.
pub(super) fn values(object: &mut Value) -> Result<(), Flaw> {
    let mut written = content(object);
    written.remove(&["metadata", "annotations", LAST_APPLIED]);
    tidy(&mut written, Place::root(object))?;
    settle_derived(&mut written);
    written.sort_all_objects();
    *object = written;
    Ok(())
}

/// Fields that follow from others. The server derives them only once, or a controller does all the time.
fn settle_derived(object: &mut Value) {
    rename_account(object);
    match (object["apiVersion"].text(), object["kind"].text()) {
        ("rbac.authorization.k8s.io/v1", "ClusterRole") if !object["aggregationRule"].is_null() => {
            drop(object.remove(&["rules"]))
        }
        ("networking.k8s.io/v1", "NetworkPolicy") if object["spec"]["policyTypes"].items().is_empty() => {
            let types = ["Ingress", "Egress"];
            object.put(&["spec", "policyTypes"], &types[..=usize::from(!object["spec"]["egress"].items().is_empty())]);
        }
        _ => {}
    }
}

fn tidy(value: &mut Value, place: Place<'_>) -> Result<(), Flaw> {
    match value {
        Value::Object(map) => {
            for (key, child) in map.iter_mut() {
                tidy(child, place.child(key)).map_err(|flaw| flaw.under(key))?;
            }
            map.retain(|key, child| !child.is_null() && !place.child(key).is_placeholder(child));
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                tidy(item, place).map_err(|flaw| flaw.in_item(index))?;
            }
            place.list_keys().map_or(Ok(()), |names| drop_overridden(items, names))?;
        }
        // The server reads a null label or ConfigMap value as empty text.
        Value::Null if place.is_free_text() => *value = "".into(),
        Value::Null => {}
        _ if place.is_quantity() && Quantity::from_json(value).is_none() => {
            return Err(Flaw::new(&[], format!("{value} is not a quantity; write one like 10Gi, 500M or 250m")));
        }
        // kubectl sends 3.0 and 1e3 as integers.
        Value::Number(number) => {
            if let Some(whole) = number.as_f64().filter(|n| number.is_f64() && n.fract() == 0.0 && n.abs() < 1e18) {
                *value = (whole as i64).into();
            }
        }
        _ => {}
    }
    Ok(())
}

/// Server-side apply rejects two items with one key. Charts do repeat a variable to override it, and the last wins.
fn drop_overridden(items: &mut Vec<Value>, names: &[&str]) -> Result<(), Flaw> {
    let keys: Vec<String> = items.iter().map(|item| item_key(item, names).to_string()).collect();
    let last: BTreeMap<&String, usize> = keys.iter().zip(0..).collect();
    for (index, item) in items.iter().enumerate().filter(|(index, _)| last[&keys[*index]] != *index) {
        let later = last[&keys[index]];
        let reference = format!("$({})", item["name"].text());
        let is_variable = item.entries().all(|(key, _)| ["name", "value", "valueFrom"].contains(&key.as_str()));
        let is_read = || items[index + 1..=later].iter().any(|other| other["value"].text().contains(&reference));
        if if is_variable { is_read() } else { *item != items[later] } {
            let cause = format!("has the same {} as item {index}; keep one of them", names.join(" and "));
            return Err(Flaw::new(&[], cause).in_item(later));
        }
    }
    let mut positions = keys.iter().zip(0..);
    items.retain(|_| positions.next().is_some_and(|(key, index)| last[key] == index));
    Ok(())
}

/// Moves `stringData` into `data`, as the server does, so that we own the keys that are stored.
pub(super) fn secret(id: &ObjectRef, object: &mut Value) -> Result<(), Flaw> {
    if !id.is(SECRET) {
        return Ok(());
    }
    for (key, value) in object.remove(&["data"]).unwrap_or_default().entries() {
        // The server skips line breaks, which `base64` puts into long values.
        let bytes = decode_base64(value.text());
        let bytes = bytes.ok_or_else(|| Flaw::new(&["data", key], "not base64; put plain text under stringData"))?;
        object.put(&["data", key], BASE64_STANDARD.encode(bytes));
    }
    for (key, value) in object.remove(&["stringData"]).unwrap_or_default().entries() {
        object.put(&["data", key], BASE64_STANDARD.encode(value.text()));
    }
    Ok(())
}
