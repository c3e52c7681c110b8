//! Reading and editing JSON of any shape without a panic.

use serde::Serialize;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

/// A value of the wrong type reads as empty, as a missing one does.
pub(crate) trait Json {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    fn int(&self) -> i64;
    /// An RFC 3339 time, in seconds since the epoch.
    fn time(&self) -> Option<i64>;
    fn at(&self, path: &[&str]) -> &Value;
    fn at_mut(&mut self, path: &[&str]) -> Option<&mut Value>;
    /// Sets a field, making the maps above it. Null removes the field.
    fn put(&mut self, path: &[&str], value: impl Into<Value>);
    fn remove(&mut self, path: &[&str]) -> Option<Value>;
    /// Drops, at every depth, the fields that are not to be kept.
    fn retain_fields(&mut self, keeps: &dyn Fn(&Value) -> bool);
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn int(&self) -> i64 {
        self.as_i64().unwrap_or_default()
    }

    fn time(&self) -> Option<i64> {
        Some(self.as_str()?.parse::<jiff::Timestamp>().ok()?.as_second())
    }

    fn at(&self, path: &[&str]) -> &Value {
        path.iter().fold(self, |value, key| &value[key])
    }

    fn at_mut(&mut self, path: &[&str]) -> Option<&mut Value> {
        path.iter().try_fold(self, |value, key| value.get_mut(key))
    }

    fn put(&mut self, path: &[&str], value: impl Into<Value>) {
        let value = value.into();
        if value.is_null() {
            self.remove(path);
            return;
        }
        let slot = path.iter().fold(self, |parent, key| {
            if !parent.is_object() {
                *parent = Value::Object(Map::new());
            }
            &mut parent[key]
        });
        *slot = value;
    }

    fn remove(&mut self, path: &[&str]) -> Option<Value> {
        let (key, parents) = path.split_last()?;
        self.at_mut(parents)?.as_object_mut()?.remove(*key)
    }

    fn retain_fields(&mut self, keeps: &dyn Fn(&Value) -> bool) {
        match self {
            Value::Array(items) => items.iter_mut().for_each(|item| item.retain_fields(keeps)),
            Value::Object(map) => map.retain(|_, field| {
                field.retain_fields(keeps);
                keeps(field)
            }),
            _ => {}
        }
    }
}

pub(crate) fn digest(value: &impl Serialize) -> String {
    hex(&Sha256::digest(serde_json::to_vec(value).unwrap_or_default()))
}

/// Enough to tell two states apart, where nobody gains by forging one.
pub(crate) fn short_digest(value: &impl Serialize) -> String {
    digest(value)[..16].into()
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The JSON merge patch (RFC 7386) that turns `from` into `to`.
pub(crate) fn merge_patch(from: &Value, to: &Value) -> Value {
    let (Value::Object(from), Value::Object(to)) = (from, to) else { return to.clone() };
    let removed = from.keys().filter(|key| !to.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = to.iter().filter(|(key, value)| from.get(*key) != Some(value));
    let changed = changed.map(|(key, value)| (key.clone(), merge_patch(from.get(key).unwrap_or(&Value::Null), value)));
    Value::Object(removed.chain(changed).collect())
}

/// Applies a JSON merge patch.
pub(crate) fn overlay(base: &mut Value, patch: &Value) {
    let Value::Object(patch) = patch else {
        *base = patch.clone();
        return;
    };
    if !base.is_object() {
        *base = Value::Object(Map::new());
    }
    for (key, value) in patch {
        if value.is_null() {
            base.remove(&[key]);
        } else {
            overlay(&mut base[key], value);
        }
    }
}
