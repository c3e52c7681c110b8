//! Sets of fields, in the form that `metadata.managedFields` uses.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::defaults::Place;
use crate::k8s::json::Json;

/// A tree whose keys are `f:<field>`, `k:<list item's key>`, `v:<set member>`, and `.` for the node itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Fields(BTreeMap<String, Fields>);

impl Fields {
    pub fn parse(fields_v1: &Value) -> Self {
        Self(fields_v1.entries().map(|(key, child)| (key.clone(), Self::parse(child))).collect())
    }

    /// The fields that an apply of this object would own.
    pub fn of(object: &Value) -> Self {
        let mut fields = Self::within(object, Place::root(object));
        for path in [&["apiVersion"][..], &["kind"], &["status"], &["metadata", "name"], &["metadata", "namespace"]] {
            fields.take(path);
        }
        fields
    }

    pub fn within(value: &Value, place: Place<'_>) -> Self {
        match (value, place.list_keys()) {
            (Value::Object(map), _) if !place.is_atomic() => Self(
                map.iter().map(|(key, child)| (format!("f:{key}"), Self::within(child, place.child(key)))).collect(),
            ),
            (Value::Array(items), Some(names)) => {
                let entry = |item: &Value| {
                    let mut fields = Self::within(item, place);
                    fields.0.insert(".".into(), Self::default());
                    (format!("k:{}", item_key(item, names)), fields)
                };
                Self(items.iter().map(entry).collect())
            }
            _ => Self::default(),
        }
    }

    pub fn to_json(&self) -> Value {
        self.0.iter().map(|(key, child)| (key.clone(), child.to_json())).collect()
    }

    /// A leaf stands for a whole value.
    pub fn is_leaf(&self) -> bool {
        self.0.is_empty()
    }

    pub fn field(&self, name: &str) -> Option<&Self> {
        self.0.get(&format!("f:{name}"))
    }

    pub fn at(&self, path: &[&str]) -> Option<&Self> {
        path.iter().try_fold(self, |fields, name| fields.field(name))
    }

    /// The items of a list or a set, each with its key or value.
    pub fn items(&self) -> impl Iterator<Item = (Value, &Self)> {
        self.0.iter().filter_map(|(key, child)| {
            let json = key.strip_prefix("k:").or_else(|| key.strip_prefix("v:"))?;
            Some((serde_json::from_str(json).ok()?, child))
        })
    }

    pub fn insert(&mut self, path: &[&str], fields: Self) {
        path.iter().fold(self, |parent, name| parent.0.entry(format!("f:{name}")).or_default()).add(fields);
    }

    pub fn add(&mut self, other: Self) {
        for (key, child) in other.0 {
            self.0.entry(key).or_default().add(child);
        }
    }

    /// Removes a field, and any parent that this leaves empty, which would otherwise read as a leaf.
    pub fn take(&mut self, path: &[&str]) -> Option<Self> {
        let (name, rest) = path.split_first()?;
        let key = format!("f:{name}");
        if rest.is_empty() {
            return self.0.remove(&key);
        }
        let child = self.0.get_mut(&key)?;
        let taken = child.take(rest)?;
        if child.is_leaf() {
            self.0.remove(&key);
        }
        Some(taken)
    }

    pub fn without(&self, other: &Self) -> Self {
        let remaining = |(key, child): (&String, &Self)| {
            let rest = match other.0.get(key) {
                Some(removed) => Some(child.without(removed)).filter(|rest| !rest.is_leaf())?,
                None => child.clone(),
            };
            Some((key.clone(), rest))
        };
        Self(self.0.iter().filter_map(remaining).collect())
    }

    /// Drops the marks on maps that hold no owned field. A client-side write leaves those behind.
    pub fn without_bare_maps(&self) -> Self {
        let remaining = |(key, child): (&String, &Self)| {
            let rest = child.without_bare_maps();
            let is_bare = !child.is_leaf() && key.starts_with("f:") && rest.0.keys().all(|key| key == ".");
            (!is_bare).then(|| (key.clone(), rest))
        };
        Self(self.0.iter().filter_map(remaining).collect())
    }

    /// Those of these fields whose values differ between two objects.
    pub fn changed(&self, old: &Value, new: &Value) -> Self {
        let differing = |(key, child): (&String, &Self)| {
            let pick = |value: &Value| match (
                key.strip_prefix("f:"),
                key.get(2..).and_then(|key| serde_json::from_str(key).ok()),
            ) {
                (Some(name), _) => value[name].clone(),
                (None, Some(key)) => value.items().iter().find(|item| has_key(item, &key)).cloned().unwrap_or_default(),
                (None, None) => value.is_null().into(),
            };
            let (old, new) = (pick(old), pick(new));
            let within = child.changed(&old, &new);
            (if child.is_leaf() { old != new } else { !within.is_leaf() }).then(|| (key.clone(), within))
        };
        if old == new { Self::default() } else { Self(self.0.iter().filter_map(differing).collect()) }
    }

    /// The part of `value` that these fields name.
    pub fn extract(&self, value: &Value) -> Value {
        match value {
            _ if self.is_leaf() => value.clone(),
            Value::Object(map) => {
                map.iter().filter_map(|(key, child)| Some((key.clone(), self.field(key)?.extract(child)))).collect()
            }
            Value::Array(items) => {
                let owned: Vec<_> = self.items().collect();
                let part = |item: &Value| {
                    let (key, fields) = owned.iter().find(|(key, _)| has_key(item, key))?;
                    let mut part = fields.extract(item);
                    key.entries().for_each(|(name, value)| part.put(&[name], value.clone()));
                    Some(part)
                };
                items.iter().filter_map(part).collect()
            }
            _ => value.clone(),
        }
    }
}

/// A port's protocol is part of its key even where the manifest leaves it to the default.
fn key_field(item: &Value, name: &str) -> Value {
    match &item[name] {
        Value::Null if name == "protocol" => "TCP".into(),
        value => value.clone(),
    }
}

/// What tells a list's item from the others: the named fields, or with no names the item itself.
pub(crate) fn item_key(item: &Value, names: &[impl AsRef<str>]) -> Value {
    if names.is_empty() {
        return item.clone();
    }
    Value::Object(
        names.iter().map(|name| (name.as_ref().into(), key_field(item, name.as_ref()))).collect::<Map<_, _>>(),
    )
}

pub(crate) fn has_key(item: &Value, key: &Value) -> bool {
    match key {
        Value::Object(fields) => fields.iter().all(|(name, value)| key_field(item, name) == *value),
        _ => item == key,
    }
}
