//! Rendering `spec.values`. Each string is a template of its own, so no input can alter the JSON.

use std::time::{Duration, Instant};

use nigari_api::{
    Reason, Terraform,
    terraform::{DataKind, Reference},
};
use nigari_base::files::blocking;
use nigari_kube_ext::{key::Key, problem::Problem};
use nigari_template::{INLINE_START, inline};
use nigari_tofu::redact::Redactor;
use serde_json::{Map, Value};

use super::data;
use crate::{
    inputs::data::{DataReader, ReadData},
    model::{Exemptions, SecretParts},
};

const MAX_BYTES: usize = nigari_protocol::MAX_VARIABLES_BYTES as usize;
const TIME_LIMIT: Duration = Duration::from_secs(5);

pub(super) async fn render(
    reader: &DataReader<'_>,
    object: &Terraform,
    secrets: &mut Vec<String>,
    exemptions: &mut Exemptions,
) -> Result<Option<(Value, SecretParts)>, Problem> {
    let (mut inputs, mut plain) = (Map::new(), Map::new());
    for input in object.spec.read_inputs_from_secrets.iter().flatten() {
        let source = Reference::new("readInputsFromSecrets", DataKind::Secret, &input.name, None);
        let data = source.read(reader, &Key::of(object), Reason::VarsFailed).await?;
        reader.hold(data.size()).await?;
        let fields = data::value_keys(&data).map(|key| {
            (key.clone(), data::typed(&data, key, &String::from_utf8_lossy(&data[key])))
        });
        let fields = Map::from_iter(fields);
        let plain_fields = fields.iter().filter(|(key, _)| data.plain.contains(*key));
        plain.insert(
            input.alias.clone(),
            Map::from_iter(plain_fields.map(|(key, value)| (key.clone(), value.clone()))).into(),
        );
        inputs.insert(input.alias.clone(), fields.into());
    }
    let Some(template) = object.spec.values.clone() else { return Ok(None) };
    let (inputs, plain_inputs) = (Value::Object(inputs), Value::Object(plain));
    secrets.extend(nigari_tofu::redact::leaves(&inputs));
    exemptions.plain_texts.extend(nigari_tofu::redact::leaves(&plain_inputs));
    let is_template = template.to_string().contains(INLINE_START);
    let work = move || {
        let mut renderer = Renderer::new(inputs, plain_inputs);
        let value = renderer.value(template, "spec.values");
        Ok(value.map(|value| (value, renderer.secret, MAX_BYTES - renderer.bytes_left)))
    };
    // A large result is held under the turn that rendered it.
    let had_turn = reader.turn.is_held();
    if is_template {
        reader.turn.take().await;
    }
    let rendered = blocking(work).await;
    let rendered = rendered.map_err(Problem::of(Reason::VarsFailed, "render spec.values"))?;
    let (value, secret, bytes) = rendered.map_err(|why| {
        Problem::permanent(Reason::VarsFailed, Redactor::new(secrets.clone()).redact(&why))
    })?;
    if !had_turn {
        reader.turn.give_back_unless_for(bytes as u64);
    }
    reader.hold(bytes).await.map(|()| Some((value, secret)))
}

struct Renderer {
    inputs: Value,
    /// The same without the secret ones.
    plain_inputs: Value,
    secret: SecretParts,
    bytes_left: usize,
    deadline: Instant,
}

impl Renderer {
    fn new(inputs: Value, plain_inputs: Value) -> Self {
        let bytes_left = MAX_BYTES;
        let deadline = Instant::now() + TIME_LIMIT;
        Self { inputs, plain_inputs, secret: SecretParts::default(), bytes_left, deadline }
    }

    fn value(&mut self, template: Value, path: &str) -> Result<Value, String> {
        match template {
            Value::String(text) => {
                let rendered = match whole_collection(&self.inputs, &text).cloned() {
                    Some(whole) => self.spend(whole.to_string().len(), path).map(|()| whole)?,
                    None => Value::String(self.text(&text, path)?),
                };
                self.note_if_secret(&text, &rendered, path);
                Ok(rendered)
            }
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
        let bytes_left =
            self.bytes_left.checked_sub(bytes).filter(|_| Instant::now() < self.deadline);
        self.bytes_left = bytes_left.ok_or(format!(
            "spec.values is past its limit of size or time at {path}; simplify it"
        ))?;
        Ok(())
    }

    /// A value is secret if it renders differently without the secret inputs.
    fn note_if_secret(&mut self, template: &str, rendered: &Value, path: &str) {
        if self.inputs == self.plain_inputs || !template.contains(INLINE_START) {
            return;
        }
        let plain = whole_collection(&self.plain_inputs, template).cloned();
        let plain = plain.or_else(|| inline(template, &self.plain_inputs).ok().map(Value::String));
        if plain.as_ref() != Some(rendered) {
            let path = path.trim_start_matches("spec.").split("[]").next();
            self.secret.paths.extend(path.map(str::to_owned));
            self.secret.texts.extend(nigari_tofu::redact::leaves(rendered));
        }
    }
}

/// The list or map that `text` names, if it does nothing else. Go would print it as `[a b]`.
fn whole_collection<'a>(inputs: &'a Value, text: &str) -> Option<&'a Value> {
    let path = text.strip_prefix(INLINE_START)?.strip_suffix("}}")?.trim().strip_prefix('.')?;
    let found = path.split('.').try_fold(inputs, |value, field| value.get(field))?;
    (found.is_array() || found.is_object()).then_some(found)
}
