//! One page of a list, as an API server sends it.

use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::json::Json;
use super::object::Object;

/// The objects, and where to go on from.
pub struct Page {
    /// Those items that have a name.
    pub objects: Vec<Object>,
    /// Where a watch can start.
    pub version: String,
    /// The token for the next page. It is empty on the last.
    pub next: String,
}

#[derive(Deserialize)]
struct List {
    #[serde(default)]
    metadata: Value,
    /// It may be null, and may not be missing: to take any other reply for an empty list would plan to create everything.
    #[serde(deserialize_with = "Option::deserialize")]
    items: Option<Vec<Item>>,
}

impl Page {
    /// `None` if the reply is no list. Its items don't say what they are.
    pub fn read(reply: &[u8], api_version: &str, kind: &str) -> Option<Self> {
        // serde would take an array for a struct.
        reply.trim_ascii_start().strip_prefix(b"{")?;
        let List { metadata, items } = serde_json::from_slice(reply).ok()?;
        let typed = |mut item: Item| {
            item.0.put(&["apiVersion"], api_version);
            item.0.put(&["kind"], kind);
            Object::packed(item.0)
        };
        let objects = items.into_iter().flatten().filter_map(typed).collect();
        Some(Self {
            objects,
            version: metadata["resourceVersion"].text().into(),
            next: metadata["continue"].text().into(),
        })
    }
}

/// A map whose `metadata.managedFields` stays text. That is half of a list, and is never read of most pods and claims.
struct Part<const IS_METADATA: bool>(Value);
type Item = Part<false>;
type Metadata = Part<true>;

impl<'de, const IS_METADATA: bool> Deserialize<'de> for Part<IS_METADATA> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Value::Null))
    }
}

impl<'de, const IS_METADATA: bool> Visitor<'de> for Part<IS_METADATA> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let mut map = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            let value = match key.as_str() {
                "metadata" if !IS_METADATA => entries.next_value::<Metadata>()?.0,
                "managedFields" if IS_METADATA => entries.next_value::<&RawValue>()?.get().into(),
                _ => entries.next_value()?,
            };
            map.insert(key, value);
        }
        Ok(Self(map.into()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(list: &Value) -> Option<Page> {
        Page::read(list.to_string().as_bytes(), "v1", "Pod")
    }

    #[test]
    fn each_item_is_read_whole() {
        let metadata = json!({"name": "a", "managedFields": [{"manager": "helm", "fieldsV1": {"f:spec": {}}}]});
        let mut item = json!({"metadata": metadata, "managedFields": [1], "spec": {"metadata": 2}});
        let page = read(&json!({"metadata": {"resourceVersion": "7", "continue": "x"}, "items": [item, {}]})).unwrap();
        (item["apiVersion"], item["kind"]) = ("v1".into(), "Pod".into());
        assert_eq!(Vec::from_iter(page.objects.iter().map(Object::json)), [&item]);
        assert_eq!([page.version, page.next], ["7", "x"]);
    }

    #[test]
    fn only_a_list_can_be_empty() {
        assert!(read(&json!({"items": null})).unwrap().objects.is_empty());
        for reply in [json!({}), json!({"kind": "Status"}), json!({"items": "none"}), json!([{}, []])] {
            assert!(read(&reply).is_none(), "{reply}");
        }
    }
}
