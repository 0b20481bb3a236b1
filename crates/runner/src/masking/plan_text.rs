//! Masking a plan as the engine prints it, attribute by attribute.

use std::collections::BTreeSet;

use nigari_api::terraform::MASK;
use nigari_tofu::address::split_at;

use super::disclosure::{Disclosure, is_among};

const OUTPUTS_HEADING: &str = "Changes to Outputs:";
const FORCES: &str = " # forces replacement";
/// The column in which the names of outputs start.
const OUTPUT_COLUMN: usize = 4;
/// These open a multi-line string or a JSON string, which continues on the following lines.
const MULTILINE_OPENERS: [&str; 3] = ["<<-EOT", "<<EOT", "jsonencode("];

pub(crate) fn masked(text: &str, disclosure: &Disclosure) -> String {
    let lines = Vec::from_iter(text.lines());
    let (mut shown, mut rest) = (String::new(), &lines[..]);
    // `resource` is `None` among the outputs. `column` is where attribute names start.
    let (mut resource, mut column, mut in_heading) = (Some(""), usize::MAX, false);
    while let Some(line) = rest.first() {
        let heading = line.trim_start().strip_prefix("# ").filter(|_| margin(line) <= 2);
        match heading {
            Some(heading) if !in_heading => {
                (resource, column) = (Some(heading_address(heading)), usize::MAX)
            }
            None if in_heading => column = rest.get(1).map_or(column, |first| margin(first)),
            None if *line == OUTPUTS_HEADING => (resource, column) = (None, OUTPUT_COLUMN),
            _ => {}
        }
        let name = name_at(line, column).filter(|_| !in_heading);
        in_heading = heading.is_some();
        let (block, later) = rest.split_at(name.map_or(1, |_| extent(rest, column)));
        let hidden = name.and_then(|name| match resource {
            Some(address) => disclosure.hidden(address, name),
            None => disclosure.hidden(&format!("output.{name}"), ""),
        });
        let block = hidden.map_or_else(|| block.join("\n"), |hidden| mask_attribute(block, hidden));
        shown += &disclosure.text.redact(&block);
        shown.push('\n');
        rest = later;
    }
    shown
}

/// The address, as the plan's JSON has it, in a heading such as `a.b["c d"] will be created`.
fn heading_address(heading: &str) -> &str {
    match split_at(heading, ' ')[..] {
        [_, "has", "moved", "to", address] | [address, ..] => address,
        [] => heading,
    }
}

/// The width of the spaces and signs that start `line`.
fn margin(line: &str) -> usize {
    line.find(|letter| !" +-~/=.".contains(letter)).unwrap_or(line.len())
}

/// The name of the attribute or block that `line` starts in `column`.
fn name_at(line: &str, column: usize) -> Option<&str> {
    let text = line.get(column..).filter(|_| margin(line) == column)?;
    let end = text.find(|letter: char| !letter.is_alphanumeric() && !"_-".contains(letter))?;
    Some(&text[..end]).filter(|name| !name.is_empty())
}

/// The number of lines of the value that starts at `column` of the first line: those indented
/// further, those that close it, and blank lines between.
fn extent(lines: &[&str], column: usize) -> usize {
    let continues = |at: &usize| {
        lines[*at..].iter().find(|line| !line.trim().is_empty()).is_some_and(|line| {
            let text = line.get(column..).filter(|_| margin(line) >= column).unwrap_or_default();
            text.starts_with([' ', '}', ']', ')']) || text.starts_with("EOT")
        })
    };
    1 + (1..lines.len()).take_while(continues).count()
}

/// One attribute's lines, with the `hidden` values masked.
fn mask_attribute(mut lines: &[&str], hidden: &BTreeSet<String>) -> String {
    let is_multiline =
        |value: &String| value.contains('\n') || value.trim_start().starts_with(['{', '[']);
    let is_escaped =
        |value: &String| value.chars().any(|it| !(' '..='~').contains(&it) || "\"\\".contains(it));
    let (has_multiline, has_escaped) =
        (hidden.iter().any(is_multiline), hidden.iter().any(is_escaped));
    let mask = |word: &str| {
        let value = word.strip_suffix(',').unwrap_or(word);
        let text = value.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(value);
        match is_among(text, hidden) || (has_escaped && text.contains('\\')) {
            true => format!("{MASK}{}", &word[value.len()..]),
            false => word.to_owned(),
        }
    };
    let mut shown = Vec::new();
    while let Some(line) = lines.first() {
        let words = split_at(line, ' ');
        let starts = |word: &&str| MULTILINE_OPENERS.iter().any(|it| word.starts_with(it));
        let opener = words.iter().position(starts).filter(|_| has_multiline);
        let mut words =
            Vec::from_iter(words[..opener.unwrap_or(words.len())].iter().map(|word| mask(word)));
        let (value, later) = lines.split_at(opener.map_or(1, |_| extent(lines, margin(line))));
        if opener.is_some() {
            let forces = value.iter().any(|line| line.ends_with(FORCES));
            words.push(format!("{MASK}{}", if forces { FORCES } else { "" }));
        }
        shown.push(words.join(" "));
        lines = later;
    }
    shown.join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_kind_of_heading_leads_to_its_resource_and_a_number_hides_no_neighbour() {
        let change = json!({ "before": { "spec": [{ "port": 54321, "image": "app:1", "note": "x 54321 \"y\"" }] } });
        let plan = json!({ "resource_changes": [{ "address": "a.b", "change": change }] });
        let disclosure = Disclosure::hiding(plan.to_string().as_bytes(), &["54321"]);
        for (start, indent) in [
            (
                "  # a.b must be replaced\n  # Warning: this will destroy the imported resource\n-/+",
                8,
            ),
            ("  # a.b will be removed from the OpenTofu state but will not be destroyed\n  .", 4),
            ("  # a.old has moved to a.b\n   ", 8),
        ] {
            let print = |port: &str, note: &str| {
                let body = [
                    "spec {",
                    "    image = \"app:1\"",
                    &format!("    note = {note}"),
                    &format!("    port = {port}"),
                    "}",
                ];
                let body = body.map(|line| format!("{}{line}\n", " ".repeat(indent))).concat();
                format!("{start} resource \"a\" \"b\" {{\n{body}}}\n")
            };
            assert_eq!(
                masked(&print("54321", &json!("x 54321 \"y\"").to_string()), &disclosure),
                print(MASK, MASK)
            );
        }
    }

    #[test]
    fn a_multiline_value_is_masked_whole_and_its_neighbours_are_not() {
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

    #[test]
    fn fuzzed_plans_change_only_where_a_secret_is_and_never_show_it() {
        let after = json!({ "script": "one\ntwo hunter2", "tags": { "a": "x hunter2" } });
        let plan =
            json!({ "resource_changes": [{ "address": "a.b", "change": { "after": after } }] });
        let hiding = |secrets| Disclosure::hiding(plan.to_string().as_bytes(), secrets);
        let (nothing, secret) = (hiding(&[]), hiding(&["hunter2"]));
        let printed = "  # a.b will be created\n  + resource \"a\" \"b\" {\n      + script = <<-EOT\n            \
                       one\n\n            two hunter2\n        EOT\n      + tags   = {\n          \
                       + \"a\" = \"x hunter2\"\n        }\n    }\n\nChanges to Outputs:\n  + url = \"a\"\n";
        nigari_testing::text(&[printed], |text| {
            let lines = String::from_iter(text.lines().map(|line| format!("{line}\n")));
            assert_eq!(masked(text, &nothing), lines);
            assert!(!masked(text, &secret).contains("hunter2"));
        });
    }
}
