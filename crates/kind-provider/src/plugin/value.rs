//! OpenTofu's values, as JSON with one extra: a value that is not known yet.

use anyhow::{Result, bail};
use rmpv::Value as Packed;
use serde_json::Value;

use super::wire::Encoded;

/// Stands for an unknown value of any type.
pub const UNKNOWN: &str = "\0(known after apply)";

pub fn is_known(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().all(is_known),
        Value::Object(fields) => fields.values().all(is_known),
        other => other != UNKNOWN,
    }
}

/// A string attribute, which is empty when it is null.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A list attribute or block, which is empty when it is null.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn decode(encoded: Option<Encoded>) -> Result<Value> {
    let Encoded { msgpack, json } = encoded.unwrap_or_default();
    match (msgpack.is_empty(), json.is_empty()) {
        (false, _) => unpack(rmpv::decode::read_value(&mut msgpack.as_slice())?),
        (true, false) => Ok(serde_json::from_slice(&json)?),
        (true, true) => Ok(Value::Null),
    }
}

pub(super) fn encode(value: &Value) -> Option<Encoded> {
    let mut msgpack = Vec::new();
    rmpv::encode::write_value(&mut msgpack, &pack(value)).ok()?;
    Some(Encoded { msgpack, json: Vec::new() })
}

fn unpack(packed: Packed) -> Result<Value> {
    let field = |(key, value): (Packed, Packed)| {
        anyhow::Ok((key.as_str().unwrap_or_default().to_owned(), unpack(value)?))
    };
    Ok(match packed {
        Packed::Nil => Value::Null,
        Packed::Boolean(flag) => flag.into(),
        Packed::Integer(number) => number.as_i64().map_or(number.as_u64().into(), Value::from),
        Packed::F32(number) => number.into(),
        Packed::F64(number) => number.into(),
        Packed::String(text) => text.into_str().into(),
        Packed::Array(items) => items.into_iter().map(unpack).collect::<Result<_>>()?,
        Packed::Map(fields) => Value::Object(fields.into_iter().map(field).collect::<Result<_>>()?),
        Packed::Ext(..) => UNKNOWN.into(),
        Packed::Binary(_) => bail!("no attribute of this provider has a dynamic type"),
    })
}

fn pack(value: &Value) -> Packed {
    match value {
        Value::Null => Packed::Nil,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => {
            number.as_i64().map_or(number.as_f64().unwrap_or_default().into(), Packed::from)
        }
        Value::String(text) if text == UNKNOWN => Packed::Ext(0, vec![0]),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => Packed::Array(items.iter().map(pack).collect()),
        Value::Object(fields) => Packed::Map(
            fields.iter().map(|(key, value)| (key.as_str().into(), pack(value))).collect(),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_values_settle_after_one_round_trip() {
        let sample =
            encode(&serde_json::json!({ "a": [1, 2.5, null, true], "b": UNKNOWN, "c": "text" }));
        nigari_testing::bytes(&[sample.unwrap().msgpack], |msgpack| {
            if let Ok(value) = decode(Some(Encoded { msgpack: msgpack.to_vec(), json: Vec::new() }))
            {
                let again = decode(encode(&value)).unwrap();
                assert_eq!(decode(encode(&again)).unwrap(), again);
            }
        });
    }
}
