//! JSON, byte for byte as Go writes it, since any difference would show up in plans.

use super::{Entry, format_time};
use crate::{
    budget,
    value::{Outcome, Value},
};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("toJson mustToJson", 1..=1, |it| Ok(escape_html(&to_json(it.get(0), false)?).into())),
    ("toPrettyJson mustToPrettyJson", 1..=1, |it| {
        Ok(escape_html(&to_json(it.get(0), true)?).into())
    }),
    ("toRawJson mustToRawJson", 1..=1, |it| Ok(to_json(it.get(0), false)?.into())),
    ("fromJson", 1..=1, |it| {
        Value::from_json(&serde_json::from_str(&it.text(0)?).unwrap_or_default())
    }),
    ("mustFromJson", 1..=1, |it| {
        Value::from_json(&serde_json::from_str(&it.text(0)?).map_err(|error| error.to_string())?)
    }),
];

struct Writer {
    text: String,
    is_pretty: bool,
}

fn to_json(value: &Value, is_pretty: bool) -> Outcome<String> {
    let mut writer = Writer { text: String::new(), is_pretty };
    writer.value(value, 0)?;
    Ok(writer.text.replace('\u{2028}', r"\u2028").replace('\u{2029}', r"\u2029"))
}

fn escape_html(json: &str) -> String {
    json.replace('<', r"\u003c").replace('>', r"\u003e").replace('&', r"\u0026")
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

impl Writer {
    fn value(&mut self, value: &Value, depth: usize) -> Outcome<()> {
        let text = match value {
            Value::List(items, _) => {
                return self.members(['[', ']'], items.iter().map(|it| (None, it)), depth);
            }
            Value::Dict(dict) => {
                let entries = dict.borrow();
                return self.members(
                    ['{', '}'],
                    entries.iter().map(|(key, it)| (Some(key), it)),
                    depth,
                );
            }
            Value::Missing | Value::Nil => "null".to_owned(),
            Value::Bool(holds) => holds.to_string(),
            Value::Int(whole, _) => whole.to_string(),
            Value::Float(number) => match number.abs() {
                size if !size.is_finite() => return Err(format!("JSON has no {number}")),
                1e21.. => format!("{number:e}").replace('e', "e+"),
                0.0 | 1e-6.. => number.to_string(),
                _ => format!("{number:e}"),
            },
            Value::Time(time) => quoted(&format_time("2006-01-02T15:04:05.999999999Z07:00", time)),
            Value::Text(_) | Value::Version(_) => quoted(&value.shown()?),
        };
        self.text += &text;
        Ok(())
    }

    fn members<'a>(
        &mut self,
        [open, close]: [char; 2],
        members: impl Iterator<Item = (Option<&'a String>, &'a Value)>,
        depth: usize,
    ) -> Outcome<()> {
        self.text.push(open);
        let start = self.text.len();
        for (key, member) in members {
            self.text.extend((self.text.len() > start).then_some(','));
            self.break_line(depth + 1);
            if let Some(key) = key {
                self.text.extend([quoted(key).as_str(), if self.is_pretty { ": " } else { ":" }]);
            }
            budget::check_length(self.text.len())?;
            self.value(member, budget::deeper(depth)?)?;
        }
        if self.text.len() > start {
            self.break_line(depth);
        }
        self.text.push(close);
        Ok(())
    }

    fn break_line(&mut self, depth: usize) {
        if self.is_pretty {
            self.text.extend(["\n", &"  ".repeat(depth)]);
        }
    }
}
