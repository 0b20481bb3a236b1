//! Rendering `spec.values`. Each string is a template of its own, so no input can alter the JSON.

use std::time::{Duration, Instant};

use nigari_api::{Terraform, terraform::DataKind};
use nigari_runner::Redactor;
use nigari_template::{INLINE_START, inline};
use serde_json::{Map, Value};

use super::data::{self, Exemptions, Reference};
use crate::{
    bundle::blocking,
    context::{Context, Key},
    problem::{Problem, reason::VARS_FAILED},
};

const TIME_LIMIT: Duration = Duration::from_secs(5);

pub(super) async fn render(
    context: &Context,
    object: &Terraform,
    secrets: &mut Vec<String>,
    exemptions: &mut Exemptions,
) -> Result<Option<Value>, Problem> {
    let (mut inputs, mut plain) = (Map::new(), Map::new());
    for input in object.spec.read_inputs_from_secrets.iter().flatten() {
        let source = Reference::new("readInputsFromSecrets", DataKind::Secret, &input.name, None);
        let data = source.read(context, &Key::of(object), VARS_FAILED).await?;
        let fields = data::value_keys(&data).map(|key| {
            (key.clone(), data::typed(&data, key, &String::from_utf8_lossy(&data[key])))
        });
        let fields = Map::from_iter(fields);
        let open = fields.iter().filter(|(key, _)| data.plain.contains(*key));
        plain.insert(input.alias.clone(), open.map(|(_, value)| value.clone()).collect());
        inputs.insert(input.alias.clone(), fields.into());
    }
    let Some(template) = object.spec.values.clone() else { return Ok(None) };
    let inputs = Value::Object(inputs);
    secrets.extend(nigari_runner::leaves(&inputs));
    exemptions.plain_texts.extend(nigari_runner::leaves(&plain.into()));
    let work = move || {
        Ok(Renderer {
            inputs,
            room: nigari_runner::MAX_VARIABLES_BYTES as usize,
            deadline: Instant::now() + TIME_LIMIT,
        }
        .value(template, "spec.values"))
    };
    let rendered = blocking(work).await.map_err(Problem::of(VARS_FAILED, "render spec.values"))?;
    rendered
        .map(Some)
        .map_err(|why| Problem::permanent(VARS_FAILED, Redactor::new(secrets.clone()).redact(&why)))
}

struct Renderer {
    inputs: Value,
    room: usize,
    deadline: Instant,
}

impl Renderer {
    fn value(&mut self, template: Value, path: &str) -> Result<Value, String> {
        match template {
            Value::String(text) => match self.whole_collection(&text).cloned() {
                Some(collection) => {
                    self.spend(collection.to_string().len(), path).map(|()| collection)
                }
                None => self.text(&text, path).map(Value::String),
            },
            Value::Array(items) => {
                items.into_iter().map(|item| self.value(item, &format!("{path}[]"))).collect()
            }
            Value::Object(fields) => fields
                .into_iter()
                .map(|(key, item)| {
                    Ok((self.text(&key, path)?, self.value(item, &format!("{path}.{key}"))?))
                })
                .collect(),
            other => Ok(other),
        }
    }

    fn text(&mut self, template: &str, path: &str) -> Result<String, String> {
        let text = inline(template, &self.inputs)
            .map_err(|error| format!("Cannot render {path}: {error}"))?;
        self.spend(text.len(), path).map(|()| text)
    }

    fn spend(&mut self, bytes: usize, path: &str) -> Result<(), String> {
        let room = self.room.checked_sub(bytes).filter(|_| Instant::now() < self.deadline);
        self.room = room.ok_or(format!(
            "spec.values is past its limit of size or time at {path}; simplify it"
        ))?;
        Ok(())
    }

    /// The list or map that `text` names, if it does nothing else. Go would print it as `[a b]`.
    fn whole_collection(&self, text: &str) -> Option<&Value> {
        let path = text.strip_prefix(INLINE_START)?.strip_suffix("}}")?.trim().strip_prefix('.')?;
        let found = path.split('.').try_fold(&self.inputs, |value, field| value.get(field))?;
        (found.is_array() || found.is_object()).then_some(found)
    }
}
