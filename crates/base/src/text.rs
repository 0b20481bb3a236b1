//! Decoding, quoting and shortening text, and suggesting corrections for misspelt names.

use std::io::{self, Read};

use serde_json::Value;

const MIN_SIMILARITY: f64 = 0.75;

/// Decodes UTF-8, or the encoding that a byte-order mark names. Windows PowerShell writes UTF-16.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then(|| text.into_owned())
}

/// Quotes `text` as one shell word.
pub fn shell_word(text: &str) -> String {
    shlex::Quoter::new().allow_nul(true).quote(text).unwrap_or_default().into_owned()
}

/// The [decoded](decode) text of a file of up to `max_mib`.
pub fn read_text(file: impl Read, max_mib: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    if file.take((max_mib << 20) + 1).read_to_end(&mut bytes)? as u64 > max_mib << 20 {
        return Err(io::Error::other(format!("it is larger than {max_mib} MiB")));
    }
    decode(&bytes).ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8 text"))
}

/// "; did you mean ...?" with the nearest of `known`, or nothing if none is near.
pub fn suggestion<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let likeness = |name: &str| strsim::jaro_winkler(&given.to_lowercase(), &name.to_lowercase());
    let near = known.into_iter().filter(|name| likeness(name) >= MIN_SIMILARITY);
    let nearest = near.max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
    nearest.map(|name| format!("; did you mean {name}?")).unwrap_or_default()
}

/// An error message for the first field of `given` that the JSON Schema `root` does not have.
pub fn unknown_field(given: &Value, root: &Value) -> Option<String> {
    search(given, root, root, "", false)
}

/// As [`unknown_field`], and also for a list or a text that is longer than the schema allows.
pub fn unfit_field(given: &Value, root: &Value) -> Option<String> {
    search(given, root, root, "", true)
}

fn search(given: &Value, schema: &Value, root: &Value, path: &str, sized: bool) -> Option<String> {
    if let Some(complaint) = sized.then(|| excess(given, schema)).flatten() {
        return Some(format!("{path} has {complaint}"));
    }
    let inside = |given, schema, path: &str| search(given, schema, root, path, sized);
    if let Some(reference) = schema["$ref"].as_str() {
        return inside(given, root.pointer(reference.trim_start_matches('#'))?, path);
    }
    // The second choice of an optional field is null.
    if let Some(choice) = schema["anyOf"].get(0) {
        return inside(given, choice, path);
    }
    if let Value::Array(items) = given {
        let mut items = items.iter().enumerate();
        return items
            .find_map(|(at, item)| inside(item, &schema["items"], &format!("{path}[{at}]")));
    }
    let known = schema["properties"].as_object()?;
    given.as_object()?.iter().find_map(|(name, value)| {
        let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
        match known.get(name) {
            Some(schema) => inside(value, schema, &path),
            None => Some(format!(
                "{path} is no field{}",
                suggestion(name, known.keys().map(String::as_str))
            )),
        }
    })
}

fn excess(given: &Value, schema: &Value) -> Option<String> {
    let (most, count, unit) = match given {
        Value::Array(items) => (schema["maxItems"].as_u64()?, items.len(), "items"),
        Value::String(text) => (schema["maxLength"].as_u64()?, text.chars().count(), "characters"),
        _ => return None,
    };
    (count as u64 > most).then(|| format!("{count} {unit}, and may have {most}"))
}

/// The objects among `documents`, with the items of each `List`, as `kubectl get` prints them.
pub fn unlisted(documents: Vec<Value>) -> impl Iterator<Item = Value> {
    documents.into_iter().flat_map(|mut document| {
        let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        match document.get_mut("items").and_then(Value::as_array_mut).filter(|_| is_list) {
            Some(items) => std::mem::take(items),
            None => vec![document],
        }
    })
}

/// The words of `text`, with one space between them.
pub fn on_one_line(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// `text`, cut to at most `limit` bytes with an ellipsis where it was cut.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}...", &text[..text.floor_char_boundary(limit.saturating_sub(3))])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_usual_encoding_gives_the_same_text() {
        let wide = Vec::from_iter("\u{feff}é: 1".encode_utf16().flat_map(u16::to_le_bytes));
        for bytes in ["é: 1".into(), "\u{feff}é: 1".into(), wide] {
            assert_eq!(decode(&bytes).unwrap(), "é: 1");
        }
        assert_eq!(decode(&[0xe9]), None);
    }

    #[test]
    fn a_misspelt_field_is_named_with_the_nearest() {
        let schema = json!({
            "properties": { "rules": { "items": { "$ref": "#/$defs/Rule" } }, "labels": {} },
            "$defs": { "Rule": { "properties": { "effect": {}, "name": {} } } },
        });
        let said = |given| unknown_field(&given, &schema);
        assert_eq!(
            said(json!({ "rules": [{ "efect": 1 }] })).unwrap(),
            "rules[0].efect is no field; did you mean effect?"
        );
        assert_eq!(said(json!({ "xyz": 1 })).unwrap(), "xyz is no field");
        assert_eq!(said(json!({ "labels": { "any": 1 } })), None);
    }
}
