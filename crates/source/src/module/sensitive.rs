//! Finds the variables that a root module marks as sensitive or ephemeral.

use std::{collections::BTreeSet, path::Path};

use hcl::edit::expr::Expression;

use super::config::{self, Visitor};
use crate::Error;

const MARKS: [&str; 2] = ["sensitive", "ephemeral"];

/// A root module's sensitive variables.
#[derive(Default)]
pub struct Sensitive {
    /// Their names.
    pub names: BTreeSet<String>,
    /// The strings and numbers in their defaults, and in auto-loaded variable files.
    pub literals: Vec<String>,
}

impl Sensitive {
    /// Blocks. A file that cannot be parsed is passed over, since the engine will refuse it.
    pub fn in_module(directory: &Path) -> Result<Self, Error> {
        let files = config::names(directory)?;
        let visit = |wanted: &dyn Fn(&str, &str) -> bool, visitor: &mut Visitor| {
            for name in files
                .iter()
                .filter(|it| config::stem(it).is_some() || config::is_automatic_tfvars(it))
            {
                if let Ok(text) = config::read(&directory.join(name))
                    && wanted(name, &text)
                {
                    let _ = config::visit(name, &text, visitor);
                }
            }
        };
        config::with_parser_stack(directory, || {
            let (mut names, mut literals) = (BTreeSet::new(), Vec::new());
            visit(&|_, text| MARKS.iter().any(|mark| text.contains(mark)), &mut |keys, value| {
                if let [block, name, mark] = keys
                    && block == "variable"
                    && MARKS.contains(&mark.as_str())
                    && value.and_then(literal).is_some_and(|text| text == "true")
                {
                    names.insert(name.clone());
                }
            });
            let mentions_one = |text: &str| names.iter().any(|name| text.contains(name));
            visit(&|_, text| mentions_one(text), &mut |keys, value| {
                let name = match keys {
                    [block, name, key, ..] if block == "variable" && key == "default" => Some(name),
                    _ => None,
                };
                literals.extend(
                    value.filter(|_| name.is_some_and(|it| names.contains(it))).and_then(literal),
                );
            });
            let sets_one =
                |file: &str, text: &str| config::is_automatic_tfvars(file) && mentions_one(text);
            visit(&sets_one, &mut |keys, value| {
                let is_marked = keys.first().is_some_and(|name| names.contains(name));
                literals.extend(value.filter(|_| is_marked).and_then(literal));
            });
            literals.retain(|text| text != "true" && text != "false");
            Ok(Self { names, literals })
        })
    }
}

fn literal(value: &Expression) -> Option<String> {
    match value {
        Expression::String(text) => Some(text.as_str().to_owned()),
        Expression::Number(number) => Some(number.value().to_string()),
        Expression::Bool(flag) => Some(flag.value().to_string()),
        Expression::HeredocTemplate(heredoc) => Some(heredoc.template.to_string()),
        Expression::StringTemplate(_) => {
            Some(value.to_string().trim().trim_matches('"').to_owned())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marked_variables_are_found_in_both_syntaxes_with_their_values() {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("a.tf", "variable \"a\" {\n sensitive = true\n default = { k = [\"one\"] }\n}\n"),
            ("b.tf.json", r#"{"variable":{"b":{"ephemeral":true},"c":{"sensitive":false}}}"#),
            ("broken.tf", "sensitive {"),
            ("terraform.tfvars", "c = \"open\"\nb = <<END\ntwo\nEND\n"),
        ] {
            std::fs::write(dir.path().join(name), text).unwrap();
        }
        let found = Sensitive::in_module(dir.path()).unwrap();
        assert_eq!(Vec::from_iter(found.names), ["a", "b"]);
        assert_eq!(found.literals, ["one", "two\n"]);
    }
}
