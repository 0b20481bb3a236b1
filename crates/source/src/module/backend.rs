//! Finds the backend that a module's files declare.

use std::{collections::BTreeMap, path::Path};

use hcl::edit::expr::Expression;

use super::config::{self, Unreadable};
use crate::Error;

/// A `backend` or `cloud` block.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Backend {
    /// The block's label, or `cloud`.
    pub kind: String,
    /// Keyed by each setting's path. The value is `None` unless it is one literal string.
    pub settings: BTreeMap<Vec<String>, Option<String>>,
}

impl Backend {
    /// The backend that OpenTofu would use in `directory`, if any is declared. Blocks.
    pub fn declared_in(directory: &Path) -> Result<Option<Self>, Error> {
        Self::declared_without(directory, "")
    }

    /// Like [`Self::declared_in`], but ignores the file `left_out`.
    pub fn declared_without(directory: &Path, left_out: &str) -> Result<Option<Self>, Error> {
        let mut names = config::names(directory)?;
        names.retain(|name| name != left_out);
        let mut loaded: Vec<&String> = names
            .iter()
            .filter(|name| config::stem(name).is_some() && !shadowed(name, &names))
            .collect();
        // Override files come last, and a later backend replaces an earlier one as a whole.
        loaded.sort_by_key(|name| {
            config::stem(name).is_some_and(|stem| stem == "override" || stem.ends_with("_override"))
        });
        config::with_parser_stack(directory, || {
            let mut backend = None;
            for name in loaded {
                let found =
                    Self::in_file(directory, name).map_err(|Unreadable { line, problem }| {
                        Error::UnknownBackend { file: directory.join(name), line, problem }
                    })?;
                backend = found.or(backend);
            }
            Ok(backend)
        })
    }

    /// The backends of the `terraform_remote_state` blocks in `directory`. Blocks.
    pub(crate) fn read_in(directory: &Path) -> Result<Vec<Self>, Error> {
        let mut found = BTreeMap::<String, Self>::new();
        let mut note = |keys: &[String], value: Option<&Expression>| {
            let [block, kind, name, field, setting @ ..] = keys else { return };
            let Some(value) = value.filter(|_| block == "data" && kind == "terraform_remote_state")
            else {
                return;
            };
            let (backend, text) =
                (found.entry(name.clone()).or_default(), value.as_str().map(str::to_owned));
            match field.as_str() {
                "backend" => backend.kind = text.unwrap_or_default(),
                "config" => drop(backend.settings.insert(setting.to_vec(), text)),
                _ => {}
            }
        };
        config::with_parser_stack(directory, || {
            for name in config::names(directory)?.iter().filter(|it| config::stem(it).is_some()) {
                // The engine reports a file that cannot be read.
                let _ = config::read(&directory.join(name))
                    .and_then(|text| config::visit(name, &text, &mut note));
            }
            Ok(())
        })?;
        Ok(found.into_values().collect())
    }

    fn in_file(directory: &Path, name: &str) -> Result<Option<Self>, Unreadable> {
        let text = config::read(&directory.join(name))?;
        // Errors in a file that cannot hold a backend are for OpenTofu to report.
        if !["backend", "cloud", "\\u"].iter().any(|word| text.contains(word)) {
            return Ok(None);
        }
        let mut backend: Option<Self> = None;
        config::visit(name, &text, &mut |keys, value| {
            let (kind, setting) = match keys {
                [top, block, kind, rest @ ..] if top == "terraform" && block == "backend" => {
                    (kind, rest)
                }
                [top, block, rest @ ..] if top == "terraform" && block == "cloud" => (block, rest),
                _ => return,
            };
            let backend = backend.get_or_insert_default();
            backend.kind.clone_from(kind);
            if let Some(value) = value.filter(|value| !matches!(value, Expression::Null(_))) {
                let known = backend.settings.entry(setting.to_vec());
                known
                    .and_modify(|list| *list = None)
                    .or_insert_with(|| value.as_str().map(str::to_owned));
            }
        })?;
        Ok(backend)
    }
}

/// OpenTofu skips `a.tf` beside `a.tofu`, and `a.tf.json` beside `a.tofu.json`.
fn shadowed(name: &str, names: &[String]) -> bool {
    let twin = match (name.strip_suffix(".tf"), name.strip_suffix(".tf.json")) {
        (Some(stem), _) => format!("{stem}.tofu"),
        (_, Some(stem)) => format!("{stem}.tofu.json"),
        _ => return false,
    };
    names.contains(&twin)
}
