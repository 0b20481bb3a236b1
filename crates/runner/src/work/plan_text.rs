//! Masking a plan as the engine prints it, attribute by attribute.

use serde_json::Value;

use super::{MASK, disclosure::Disclosure};

const OUTPUTS_HEADING: &str = "Changes to Outputs:";
const FORCES: &str = " # forces replacement";
/// The columns in which the names of a resource's attributes and of outputs start.
const ATTRIBUTE_COLUMN: usize = 8;
const OUTPUT_COLUMN: usize = 4;

pub(super) fn masked(text: &str, disclosure: &Disclosure) -> String {
    let lines = Vec::from_iter(text.lines());
    let (mut shown, mut rest) = (String::new(), &lines[..]);
    // Absent among the outputs.
    let mut resource = Some("");
    while let Some(line) = rest.first() {
        if *line == OUTPUTS_HEADING {
            resource = None;
        } else if let Some(heading) = line.strip_prefix("  # ").filter(|it| !it.starts_with('(')) {
            resource = Some(subject(heading));
        }
        let column = if resource.is_some() { ATTRIBUTE_COLUMN } else { OUTPUT_COLUMN };
        let name = name_at(line, column);
        let length = name.map_or(1, |_| {
            1 + (1..rest.len()).take_while(|at| continues(&rest[*at..], column)).count()
        });
        let (block, later) = rest.split_at(length);
        let hidden = name.and_then(|name| match resource {
            Some(address) => disclosure.hidden(address, name),
            None => disclosure.hidden(&format!("output.{name}"), ""),
        });
        let block = match hidden {
            None => block.join("\n"),
            Some(values) if values.iter().all(|value| is_printed_as_it_is(value)) => {
                let mask = |text: String, value| text.replace(&format!("\"{value}\""), MASK);
                values.iter().fold(block.join("\n"), mask)
            }
            Some(_) => collapsed(block, column + name.unwrap_or_default().len()),
        };
        shown += &disclosure.text.redact(&block);
        shown.push('\n');
        rest = later;
    }
    shown
}

/// The address that starts a heading such as `a.b["c d"] will be created`.
fn subject(heading: &str) -> &str {
    super::address::split_at(heading, ' ').first().copied().unwrap_or(heading)
}

/// The name of the attribute or block that `line` starts, after its sign.
fn name_at(line: &str, column: usize) -> Option<&str> {
    let (margin, text) = line.split_at_checked(column)?;
    let end = text.find(|letter: char| !letter.is_alphanumeric() && !"_-".contains(letter))?;
    let starts_name = text.starts_with(|letter: char| letter.is_alphabetic() || letter == '_');
    (is_margin(margin) && starts_name && !text.starts_with("EOT")).then(|| &text[..end])
}

fn is_margin(text: &str) -> bool {
    text.chars().all(|letter| " +-~/<=.".contains(letter))
}

/// Whether the first of `lines` belongs to the value above it: it is set in further, or closes it.
/// So does an empty line before such a one.
fn continues(lines: &[&str], column: usize) -> bool {
    let line = lines.iter().find(|line| !line.trim().is_empty());
    line.and_then(|line| line.split_at_checked(column)).is_some_and(|(margin, text)| {
        is_margin(margin) && (text.starts_with([' ', '}', ']', ')']) || text.starts_with("EOT"))
    })
}

/// The engine spreads JSON and texts of several lines out, and quotes no number.
fn is_printed_as_it_is(value: &str) -> bool {
    let is_simple =
        |letter: char| (letter.is_ascii_graphic() || letter == ' ') && !"\"\\".contains(letter);
    value.chars().all(is_simple) && serde_json::from_str::<Value>(value).is_err()
}

fn collapsed(block: &[&str], name_end: usize) -> String {
    let forces = if block.iter().any(|line| line.ends_with(FORCES)) { FORCES } else { "" };
    format!("{} = {MASK}{forces}", &block[0][..name_end])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_that_the_engine_spreads_out_is_masked_as_a_whole_and_its_neighbours_stay() {
        let after = json!({ "script": "one\n\ntwo hunter2\n", "tags": { "a": "x hunter2", "b": "open" }, "size": 2 });
        let plan = json!({
            "resource_changes": [{ "address": "a.b[\"c d\"]", "change": { "after": after } }],
            "output_changes": { "url": { "after": "//hunter2" } },
        });
        let printed = r#"  # a.b["c d"] must be replaced
  # (moved from a.c)
-/+ resource "a" "b" {
      ~ script = <<-EOT # forces replacement
            one

          + two hunter2
        EOT
      ~ size   = 1 -> 2
      + tags   = {
          + "a" = "x hunter2"
          + "b" = "open"
        }
    }

Changes to Outputs:
  + url = "//hunter2"
"#;
        let expected = r#"  # a.b["c d"] must be replaced
  # (moved from a.c)
-/+ resource "a" "b" {
      ~ script = (sensitive) # forces replacement
      ~ size   = 1 -> 2
      + tags   = {
          + "a" = (sensitive)
          + "b" = "open"
        }
    }

Changes to Outputs:
  + url = (sensitive)
"#;
        assert_eq!(
            masked(printed, &Disclosure::hiding(plan.to_string().as_bytes(), &["hunter2"])),
            expected
        );
    }
}
