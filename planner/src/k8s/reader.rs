//! Reads JSON into a type, with errors that give the field's path and never its value, which may be secret.
//!
//! Stacking serde_path_to_error on serde_ignored would do most of this, but multiplies the code that Kubernetes' types
//! compile to, and knows no field names to suggest.

use std::fmt::Display;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Expected, MapAccess, SeqAccess, Unexpected, Visitor};
use serde_json::Value;

use super::error::Flaw;
use super::json::Json;

/// With `lenient`, unknown fields pass.
pub(crate) fn read<T: DeserializeOwned>(value: &Value, lenient: bool) -> Result<T, Flaw> {
    T::deserialize(Reader { value, lenient })
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    value: &'a Value,
    lenient: bool,
}

impl<'de> de::Deserializer<'de> for Reader<'de> {
    type Error = Flaw;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        match self.value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::Number(number) => match number.as_i64() {
                Some(whole) => visitor.visit_i64(whole),
                None => visitor.visit_f64(number.as_f64().unwrap_or_default()),
            },
            Value::String(text) => visitor.visit_str(text),
            Value::Array(items) => visitor.visit_seq(Items { items: items.iter().enumerate(), lenient: self.lenient }),
            Value::Object(map) => {
                visitor.visit_map(Entries { entries: map.iter(), current: None, lenient: self.lenient })
            }
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, fields: &[&str], visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_map(self.fields(fields)?)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, names: &[&str], visitor: V) -> Result<V::Value, Flaw> {
        let name = self.value.as_str().or(self.value.entries().next().map(|(name, _)| name.as_str()));
        match (name.filter(|name| names.contains(name)), self.value) {
            (Some(name), Value::String(_)) => visitor.visit_enum(StrDeserializer::new(name)),
            (Some(_), _) => visitor.visit_enum(MapAccessDeserializer::new(self.fields(names)?)),
            (None, _) => {
                let flaw = Flaw::new(&[], format!("expected one of {}", names.join(", ")));
                Err(Flaw { unknown: name.map(String::from), ..flaw })
            }
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map identifier ignored_any
    }
}

impl<'a> Reader<'a> {
    fn fields(self, known: &[&str]) -> Result<Entries<'a>, Flaw> {
        let Value::Object(map) = self.value else {
            let found = if self.value.is_array() { "a list" } else { "a single value" };
            return Err(Flaw::new(&[], format!("expected a map, found {found}")));
        };
        if let Some((key, _)) = self.value.entries().find(|(key, _)| !self.lenient && !known.contains(&key.as_str())) {
            let distance = |field: &&&str| strsim::osa_distance(&key.to_lowercase(), &field.to_lowercase());
            let hint = known.iter().min_by_key(distance).filter(|nearest| distance(nearest) <= 2.max(key.len() / 5));
            let cause = hint.map_or("unknown field".into(), |hint| format!("unknown field; did you mean {hint}?"));
            return Err(Flaw { unknown: Some(key.clone()), ..Flaw::new(&[key], cause) });
        }
        Ok(Entries { entries: map.iter(), current: None, lenient: self.lenient })
    }
}

struct Items<'a> {
    items: std::iter::Enumerate<std::slice::Iter<'a, Value>>,
    lenient: bool,
}

impl<'de> SeqAccess<'de> for Items<'de> {
    type Error = Flaw;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Flaw> {
        let Some((index, value)) = self.items.next() else { return Ok(None) };
        seed.deserialize(Reader { value, lenient: self.lenient }).map(Some).map_err(|flaw| flaw.in_item(index))
    }
}

struct Entries<'a> {
    entries: serde_json::map::Iter<'a>,
    current: Option<(&'a String, &'a Value)>,
    lenient: bool,
}

impl<'de> MapAccess<'de> for Entries<'de> {
    type Error = Flaw;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Flaw> {
        self.current = self.entries.next();
        self.current.map(|(key, _)| seed.deserialize(StrDeserializer::new(key))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Flaw> {
        let (key, value) = self.current.map_or(("", &Value::Null), |(key, value)| (key, value));
        seed.deserialize(Reader { value, lenient: self.lenient }).map_err(|flaw| flaw.under(key))
    }
}

impl de::Error for Flaw {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(&[], message.to_string())
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Str(_) => "a string",
            Unexpected::Signed(_) | Unexpected::Unsigned(_) | Unexpected::Float(_) => "a number",
            Unexpected::Bool(_) => "a boolean",
            Unexpected::Seq => "a list",
            Unexpected::Map => "a map",
            _ => "nothing",
        };
        let expected = expected.to_string();
        let expected = match expected.as_str() {
            "i32" | "i64" | "u32" => "a whole number within range",
            "a nonzero u32" => "a whole number above 0",
            "a sequence" => "a list",
            "IntOrString" => "a whole number or a string",
            name if name.starts_with(char::is_uppercase) => "a string",
            other => other,
        };
        let is_unquoted = expected == "a string" && ["a number", "a boolean"].contains(&found);
        Self::new(
            &[],
            format!("expected {expected}, found {found}{}", if is_unquoted { "; put it in quotes" } else { "" }),
        )
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new(&[], format!("needs the field {field}"))
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::invalid_type(found, expected)
    }
}
