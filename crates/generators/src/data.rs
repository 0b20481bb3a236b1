//! Reads the rows in one YAML or JSON file.

use std::collections::BTreeMap;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, value::RawValue};

/// An empty file is one row with no keys.
pub(crate) fn rows_in(name: &str, text: &str) -> Result<Vec<Map<String, Value>>, String> {
    let value = match name.ends_with(".json") {
        true => json(text).map_err(|error| error.to_string())?,
        false => yaml(text).map_err(|error| error.to_string())?,
    };
    let items = match value {
        Value::Array(items) => items,
        Value::Null => vec![Map::new().into()],
        one => vec![one],
    };
    let row = |item| match item {
        Value::Object(row) => Ok(row),
        _ => Err("it must hold keys and values, or a list of such".to_owned()),
    };
    items.into_iter().map(row).collect()
}

/// The parser's own budget refuses a rendered chart, and 100 rows that share one anchor. Its
/// limit on what aliases expand to still holds.
pub fn yaml_budget() -> Option<serde_saphyr::Budget> {
    serde_saphyr::budget! {
        max_documents: 20_000,
        max_nodes: 1_000_000,
        max_events: 2_000_000,
        enforce_alias_anchor_ratio: false,
    }
}

/// Errors show no part of the file, since they reach status.
pub(crate) fn options() -> serde_saphyr::Options {
    serde_saphyr::options! { strict_booleans: true, with_snippet: false, budget: yaml_budget() }
}

fn json(text: &str) -> serde_json::Result<Value> {
    // This reading bounds the nesting, and places an error in the whole file.
    serde_json::from_str::<Value>(text)?;
    json_as_written(serde_json::from_str(text)?)
}

/// Treats numbers as [`AsWritten`] does.
fn json_as_written(raw: &RawValue) -> serde_json::Result<Value> {
    let text = raw.get();
    match text.as_bytes().first() {
        Some(b'[') => {
            serde_json::from_str::<Vec<&RawValue>>(text)?.into_iter().map(json_as_written).collect()
        }
        Some(b'{') => {
            let fields = serde_json::from_str::<BTreeMap<String, &RawValue>>(text)?.into_iter();
            fields.map(|(key, raw)| Ok((key, json_as_written(raw)?))).collect()
        }
        _ => Ok(match serde_json::from_str(text)? {
            Value::Number(number) => as_written(&number, text),
            other => other,
        }),
    }
}

fn as_written(number: &serde_json::Number, text: &str) -> Value {
    let is_plain = number.is_i64() && number.to_string() == text;
    if is_plain { number.clone().into() } else { text.into() }
}

fn yaml(text: &str) -> Result<Value, serde_saphyr::Error> {
    match serde_saphyr::from_str_with_options(text, options())? {
        Value::Null => Ok(Value::Null),
        shape => serde_saphyr::with_deserializer_from_str_with_options(text, options(), |again| {
            AsWritten(&shape).deserialize(again)
        }),
    }
}

/// Reads a document again, given its first reading. A number that would print otherwise than it is
/// written, such as the version `1.10` or the account `012345678901`, becomes its text.
struct AsWritten<'a>(&'a Value);

impl<'de> DeserializeSeed<'de> for AsWritten<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        match self.0 {
            Value::Object(_) => deserializer.deserialize_map(self),
            Value::Array(_) => deserializer.deserialize_seq(self),
            Value::Number(number) => {
                let text: String = serde::Deserialize::deserialize(deserializer)?;
                Ok(as_written(number, &text))
            }
            _ => serde::Deserialize::deserialize(deserializer),
        }
    }
}

impl<'de> Visitor<'de> for AsWritten<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a mapping or a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut read = Vec::new();
        while let Some(item) = items.next_element_seed(AsWritten(&self.0[read.len()]))? {
            read.push(item);
        }
        Ok(read.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut read = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            let shape = self.0.get(&key);
            let shape =
                shape.ok_or_else(|| Error::custom(format!("put the key {key} in quotes")))?;
            read.insert(key, entries.next_value_seed(AsWritten(shape))?);
        }
        Ok(read.into())
    }
}
