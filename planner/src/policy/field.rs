//! Paths to fields, as a policy writes them and as a diff's hunks are headed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Such as `spec.template.spec.containers[db].image`. Brackets hold a list item's name or index, or a key that has dots.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Field(String);

const DEEPEST: usize = 32;

impl TryFrom<String> for Field {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match keys(&text) {
            Some(keys) if keys.len() <= DEEPEST => Ok(Self(text)),
            _ => Err("expected a path such as spec.template.spec.containers[db].image"),
        }
    }
}

fn keys(mut rest: &str) -> Option<Vec<&str>> {
    let mut keys = Vec::new();
    while keys.is_empty() || !rest.is_empty() {
        let (key, after) = match rest.strip_prefix('[') {
            Some(inner) => inner.split_once(']')?,
            None => {
                let plain = if keys.is_empty() { rest } else { rest.strip_prefix('.')? };
                plain.split_at(plain.find(['.', '[', ']']).unwrap_or(plain.len()))
            }
        };
        keys.push(Some(key).filter(|key| !key.is_empty())?);
        rest = after;
    }
    Some(keys)
}

impl Field {
    pub(crate) fn keys(&self) -> Vec<&str> {
        keys(&self.0).unwrap_or_default()
    }
}

fn position(items: &[Value], key: &str) -> Option<usize> {
    let by_name = items.iter().position(|item| item["name"] == key || item["metadata"]["name"] == key);
    by_name.or(key.parse().ok().filter(|index| *index < items.len()))
}

pub(crate) fn get<'a>(object: &'a Value, keys: &[&str]) -> Option<&'a Value> {
    keys.iter().try_fold(object, |value, key| match value {
        Value::Array(items) => items.get(position(items, key)?),
        _ => value.get(key),
    })
}

/// Gives `to` the field that `from` has. An item of a list is added only whole, so that a dropped one stays dropped.
pub(crate) fn copy(from: &Value, to: &mut Value, keys: &[&str]) {
    let Some((key, rest)) = keys.split_first() else { return to.clone_from(from) };
    let (Some(source), Some(_)) = (get(from, &[key]), get(from, keys)) else { return };
    let is_list = from.is_array();
    let mut child = match get(to, &[key]) {
        Some(child) => child.clone(),
        None if is_list && !rest.is_empty() => return,
        None => Value::Null,
    };
    copy(source, &mut child, rest);
    if to.is_null() && !child.is_null() {
        *to = if is_list { json!([]) } else { json!({}) };
    }
    match to {
        _ if child.is_null() => {}
        Value::Array(items) => match position(items, key) {
            Some(index) => items[index] = child,
            None => items.push(child),
        },
        Value::Object(map) => drop(map.insert((*key).into(), child)),
        _ => {}
    }
}

/// The place of a field, with the maps above it made. `None` if the way leads through a value or a missing item.
pub(crate) fn slot<'a>(object: &'a mut Value, keys: &[&str]) -> Option<&'a mut Value> {
    keys.iter().try_fold(object, |value, key| match value {
        Value::Array(items) => position(items, key).map(|index| &mut items[index]),
        Value::Object(_) | Value::Null => Some(&mut value[key]),
        _ => None,
    })
}
