//! A plan's JSON as CEL's values.
//!
//! Those take several times the text's memory. So they borrow its strings, and only what a rule can
//! reach is converted.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap, HashSet},
};

use cel::common::{
    types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString},
    value::Val,
};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::{Value, json, value::RawValue};

use crate::actions::Resource;

const RESOURCES: &str = "resource_changes";
const OUTPUTS: &str = "output_changes";

pub(crate) type Cel<'v> = Box<dyn Val + 'v>;

pub(crate) struct Plan<'v> {
    /// The other fields at its top.
    parts: BTreeMap<String, &'v RawValue>,
    resources: Vec<(Resource, &'v RawValue)>,
    outputs: BTreeMap<String, &'v RawValue>,
}

impl<'v> Plan<'v> {
    /// An error's message can quote a value.
    pub fn read(json: &'v [u8]) -> serde_json::Result<Self> {
        let mut parts: BTreeMap<String, &RawValue> = serde_json::from_slice(json)?;
        let mut take = |name, absent| parts.remove(name).map_or(absent, RawValue::get);
        let resources: Vec<&RawValue> = serde_json::from_str(take(RESOURCES, "[]"))?;
        let outputs = serde_json::from_str(take(OUTPUTS, "{}"))?;
        let outlined = |raw: &'v RawValue| Ok((serde_json::from_str(raw.get())?, raw));
        let resources = resources.into_iter().map(outlined).collect::<serde_json::Result<_>>()?;
        Ok(Self { parts, resources, outputs })
    }

    /// Those of all resources and outputs.
    pub fn addresses(&self) -> HashSet<String> {
        let outputs = self.outputs.keys().map(|name| format!("output.{name}"));
        self.resources.iter().map(|(it, _)| it.address.clone()).chain(outputs).collect()
    }

    /// Each resource that changes with its address, converted when its turn comes.
    pub fn changed(&self) -> impl Iterator<Item = (&str, serde_json::Result<Cel<'v>>)> {
        let all = self.resources.iter();
        let changed = all.filter(|(it, _)| !matches!(it.words()[..], ["no-op" | "read" | "open"]));
        changed.map(|(it, raw)| (it.address.as_str(), resource(it, raw)))
    }

    /// The variable `plan`, without the fields that none of these expressions can reach.
    pub fn for_expressions(&self, sources: &[&str]) -> serde_json::Result<Cel<'v>> {
        let named = Vec::from_iter(sources.iter().flat_map(|source| fields_named(source)));
        let names = || self.parts.keys().map(String::as_str).chain([RESOURCES, OUTPUTS]);
        let is_used_whole = named.contains(&"");
        let field = |name: &str| {
            let value: Cel<'v> = match name {
                RESOURCES => {
                    let all = self.resources.iter().map(|(it, raw)| resource(it, raw));
                    Box::new(CelList::from(all.collect::<serde_json::Result<Vec<_>>>()?))
                }
                OUTPUTS => {
                    let all = self.outputs.iter();
                    let all = all.map(|(name, raw)| Ok((name.clone().into(), output(raw)?)));
                    Box::new(CelMap::from(all.collect::<serde_json::Result<HashMap<_, _>>>()?))
                }
                _ => serde_json::from_str::<Converted<'v>>(self.parts[name].get())?.0,
            };
            Ok((name.to_owned().into(), value))
        };
        let fields = names().filter(|name| is_used_whole || named.contains(name)).map(field);
        Ok(Box::new(CelMap::from(fields.collect::<serde_json::Result<HashMap<_, _>>>()?)))
    }
}

/// For each word `plan` in `source`, the field that is selected. It is empty for any other use, as
/// in `plan[name]` or `plan.all(...)`.
fn fields_named(source: &str) -> impl Iterator<Item = &str> {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    source.match_indices("plan").filter_map(move |(at, word)| {
        let after = &source[at + word.len()..];
        let is_word = !source[..at].ends_with(is_in_name) && !after.starts_with(is_in_name);
        let field = after.strip_prefix('.').and_then(|it| it.split(|it| !is_in_name(it)).next());
        // A comment may stand between a method and its arguments.
        let is_method = |name: &str| after[1 + name.len()..].trim_start().starts_with(['(', '/']);
        is_word.then(|| field.filter(|name| !is_method(name)).unwrap_or_default())
    })
}

fn resource<'v>(outline: &Resource, raw: &'v RawValue) -> serde_json::Result<Cel<'v>> {
    let words = outline.words();
    with_fields(raw, [("action", json!(words.first())), ("actions", json!(words))])
}

fn output(raw: &RawValue) -> serde_json::Result<Cel<'_>> {
    #[derive(Deserialize)]
    struct Output {
        actions: Vec<String>,
    }
    let Output { actions } = serde_json::from_str(raw.get())?;
    with_fields(raw, [("action", json!(actions.first()))])
}

fn with_fields<'v>(
    object: &'v RawValue,
    added: impl IntoIterator<Item = (&'static str, Value)>,
) -> serde_json::Result<Cel<'v>> {
    let Fields(mut fields) = serde_json::from_str(object.get())?;
    for (name, value) in added {
        fields.insert(name.into(), convert(value)?);
    }
    Ok(Box::new(CelMap::from(fields)))
}

/// The library's own conversion makes whole numbers unsigned, which `size - 1` then refuses.
pub(crate) fn convert<'v>(value: Value) -> serde_json::Result<Cel<'v>> {
    Ok(Converted::deserialize(value)?.0)
}

struct Converted<'v>(Cel<'v>);

struct Fields<'v>(HashMap<CelMapKey<'v>, Cel<'v>>);

#[derive(Deserialize)]
struct Name<'v>(#[serde(borrow)] Cow<'v, str>);

impl<'v> Deserialize<'v> for Converted<'v> {
    fn deserialize<D: Deserializer<'v>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Converter).map(Self)
    }
}

impl<'v> Deserialize<'v> for Fields<'v> {
    fn deserialize<D: Deserializer<'v>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Collector).map(Self)
    }
}

struct Collector;

impl<'v> Visitor<'v> for Collector {
    type Value = HashMap<CelMapKey<'v>, Cel<'v>>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'v>>(self, mut from: A) -> Result<Self::Value, A::Error> {
        let mut fields = HashMap::new();
        while let Some((Name(name), Converted(value))) = from.next_entry()? {
            fields.insert(CelMapKey::String(name.into()), value);
        }
        Ok(fields)
    }
}

struct Converter;

impl<'v> Visitor<'v> for Converter {
    type Value = Cel<'v>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Cel<'v>, E> {
        Ok(Box::new(CelNull))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Cel<'v>, E> {
        Ok(Box::new(CelBool::from(flag)))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Cel<'v>, E> {
        Ok(Box::new(CelInt::from(number)))
    }

    fn visit_u64<E: serde::de::Error>(self, number: u64) -> Result<Cel<'v>, E> {
        match i64::try_from(number) {
            Ok(whole) => self.visit_i64(whole),
            Err(_) => self.visit_f64(number as f64),
        }
    }

    fn visit_f64<E>(self, number: f64) -> Result<Cel<'v>, E> {
        Ok(Box::new(CelDouble::from(number)))
    }

    fn visit_borrowed_str<E>(self, text: &'v str) -> Result<Cel<'v>, E> {
        Ok(Box::new(CelString::from(text)))
    }

    fn visit_str<E>(self, text: &str) -> Result<Cel<'v>, E> {
        Ok(Box::new(CelString::from(text.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'v>>(self, mut from: A) -> Result<Cel<'v>, A::Error> {
        let mut items = Vec::new();
        while let Some(Converted(item)) = from.next_element()? {
            items.push(item);
        }
        Ok(Box::new(CelList::from(items)))
    }

    fn visit_map<A: MapAccess<'v>>(self, from: A) -> Result<Cel<'v>, A::Error> {
        Ok(Box::new(CelMap::from(Collector.visit_map(from)?)))
    }
}
