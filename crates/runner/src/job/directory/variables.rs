//! Giving the engine the spec's variables, so that they win over the module's own files.
//!
//! They are files outside the source, named with `-var-file`: the module can then neither list nor
//! archive them. Where that option cannot be used, they are `.auto.tfvars` files in the module.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs, io,
    path::{Path, PathBuf},
};

use nigari_base::text::decode;
use nigari_protocol::{Cause, Failure, Job, Stage};
use serde_json::{Map, Value, value::RawValue};

use super::{generated::is_configuration, invalid};
use crate::job::{
    extras::confined,
    files::{replace, unwritable},
};

/// The file with the spec's variables in layout 1. `.auto.tfvars` files that sort later override
/// it.
const FIRST_LAYOUT_FILE: &str = "generated.auto.tfvars.json";
/// A larger file is not parsed, and is taken to set every variable that it mentions.
const MAX_PARSED_BYTES: usize = 4 << 20;
const PARSER_STACK_BYTES: usize = 64 << 20;

/// The spec's values, and then each of its `tfVarsFiles`. Later ones win.
pub(super) struct Variables {
    values: Vec<u8>,
    /// Names and contents. Each name is an `.auto.tfvars` one that sorts by its place in the list.
    files: Vec<(String, String)>,
}

impl Variables {
    pub fn are_given(job: &Job, values: &[u8]) -> bool {
        !job.variable_files.is_empty() || !is_empty(values)
    }

    pub fn values(&self) -> &[u8] {
        &self.values
    }

    pub fn read(job: &Job, values: &[u8], root: &Path) -> Result<Self, Failure> {
        let files = job.variable_files.iter().enumerate();
        let files =
            files.map(|(index, name)| Ok((copy_name(index, name), read_listed(job, root, name)?)));
        Ok(Self { values: values.to_vec(), files: files.collect::<Result<_, Failure>>()? })
    }

    /// Writes them into `dir`, under names that sort after every variable file in `module`.
    pub fn write(&self, dir: &Path, module: &[OsString]) -> io::Result<Vec<PathBuf>> {
        let last = module.iter().rfind(|name| is_auto_tfvars(name));
        let prefix = last.filter(|last| last.as_os_str() >= OsStr::new("~")).cloned();
        let values =
            (!is_empty(&self.values)).then_some(("~-spec.auto.tfvars.json", &*self.values));
        let files = self.files.iter().map(|(name, text)| (name.as_str(), text.as_bytes()));
        let write = |(name, content): (&str, &[u8])| {
            let path =
                dir.join(OsString::from_iter([prefix.clone().unwrap_or_default(), name.into()]));
            replace(&path, content).map(|()| path)
        };
        values.into_iter().chain(files).map(write).collect()
    }

    /// Writes them as layout 1 had them, for the apply of a plan of that layout.
    pub fn write_as_first_layout(&self, module: &Path) -> Result<(), Failure> {
        let path = module.join(FIRST_LAYOUT_FILE);
        let merge = |own: String| {
            let mut merged: BTreeMap<String, &RawValue> =
                serde_json::from_str(own.trim_start_matches('\u{feff}'))?;
            merged.append(&mut serde_json::from_slice(&self.values)?);
            serde_json::to_vec(&merged)
        };
        let merged = fs::read_to_string(&path).map_or_else(|_| Ok(self.values.clone()), merge);
        let merged = merged.map_err(|error| {
            invalid(format!("{FIRST_LAYOUT_FILE} line {}: expected a JSON object", error.line()))
        })?;
        replace(&path, &merged).map_err(unwritable)?;
        let write = |(name, text): &(String, String)| replace(&module.join(name), text.as_bytes());
        self.files.iter().try_for_each(write).map_err(unwritable)
    }

    /// Describes a `-var` option in `TF_CLI_ARGS`, which won over the spec's variables in layout 1.
    pub fn upgrade_note_from_options(&self, job: &Job) -> Option<String> {
        let sets_variables = |name: &&str| {
            let options = job.environment.get(*name).cloned().or_else(|| std::env::var(name).ok());
            options.is_some_and(|options| options.contains("-var"))
        };
        let name = ["TF_CLI_ARGS", "TF_CLI_ARGS_plan"].into_iter().find(sets_variables)?;
        let has_values = assignments(FIRST_LAYOUT_FILE, &String::from_utf8_lossy(&self.values))
            .is_some_and(|values| !values.is_empty());
        (has_values || !self.files.is_empty())
            .then(|| format!("the spec's variables now win over those in {name}"))
    }

    /// Describes each variable of the spec that a file of the module overrode in layout 1.
    pub fn upgrade_notes(&self, module: &Path, names: &[OsString]) -> Vec<String> {
        let rivals = names.iter().filter(|name| is_auto_tfvars(name));
        let rivals = Vec::from_iter(rivals.filter(|name| *name > OsStr::new(FIRST_LAYOUT_FILE)));
        if rivals.is_empty() {
            return Vec::new();
        }
        // By name: the spec's value, and the file that holds it in layout 1.
        let mut given = BTreeMap::new();
        let values = (FIRST_LAYOUT_FILE, &*String::from_utf8_lossy(&self.values));
        let files = self.files.iter().map(|(name, text)| (name.as_str(), text.as_str()));
        for (file, text) in [values].into_iter().chain(files) {
            let assigned = assignments(file, text).unwrap_or_default();
            given.extend(assigned.into_iter().map(|(name, value)| (name, (value, file))));
        }
        let mut upgrade_notes = Vec::new();
        for rival in rivals {
            let file = rival.to_string_lossy();
            let text = fs::read_to_string(module.join(rival)).unwrap_or_default();
            let assigned = assignments(&file, &text);
            let lost = given.iter().filter(|(name, (value, ours))| {
                let differs = match &assigned {
                    Some(assigned) => assigned.get(*name).is_some_and(|theirs| theirs != value),
                    None => text.contains(*name),
                };
                differs && *file > **ours
            });
            upgrade_notes
                .extend(lost.map(|(name, _)| format!("the spec's {name} now wins over {file}")));
        }
        upgrade_notes
    }
}

/// The name under which the engine gets the file at `index` of `tfVarsFiles`.
fn copy_name(index: usize, name: &str) -> String {
    let base = name.rsplit('/').next().unwrap_or(name);
    let syntax = if is_json(name) { ".json" } else { "" };
    format!("~{index:03}-{base}.auto.tfvars{syntax}")
}

/// `text`, with the names in `tfVarsFiles` for those of their copies. Those that are not in the
/// module are among `outside`.
pub(super) fn with_listed_names(text: &str, job: &Job, outside: &[PathBuf]) -> String {
    job.variable_files.iter().enumerate().fold(text.to_owned(), |text, (index, name)| {
        let copy = copy_name(index, name);
        let path = outside.iter().map(|it| it.to_string_lossy()).find(|it| it.ends_with(&copy));
        text.replace(path.as_deref().unwrap_or(&copy), name)
    })
}

/// Whether the module seems to list or archive its own directory, where layout 1 adds files.
pub(super) fn would_be_listed(module: &Path, names: &[OsString]) -> bool {
    let lists = |line: &str| {
        let line = line.replace([' ', '\t', '"', '$', '{', '}', '/'], "");
        ["path.module", "path.root", "path.cwd", "."].iter().any(|here| {
            line.contains(&format!("fileset({here},*"))
                || line.ends_with(&format!("source_dir={here}"))
        })
    };
    let files = names.iter().filter(|name| is_configuration(name));
    files
        .filter_map(|name| fs::read_to_string(module.join(name)).ok())
        .any(|it| it.lines().any(lists))
}

fn is_empty(values: &[u8]) -> bool {
    matches!(values, b"" | b"{}")
}

fn is_auto_tfvars(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    name.ends_with(b".auto.tfvars") || name.ends_with(b".auto.tfvars.json")
}

fn assignments(file: &str, text: &str) -> Option<Map<String, Value>> {
    let text = text.trim_start_matches('\u{feff}');
    if file.ends_with(".json") {
        return serde_json::from_str(text).ok();
    }
    let parse = || (text.len() <= MAX_PARSED_BYTES).then(|| hcl::from_str(text).ok()).flatten();
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES);
        thread.spawn_scoped(scope, parse).ok()?.join().ok()?
    })
}

fn read_listed(job: &Job, root: &Path, name: &str) -> Result<String, Failure> {
    let path = confined(name).ok_or(io::Error::other("it leaves the source"));
    let content = path.and_then(|path| fs::read(root.join(path))).map_err(|error| {
        let message =
            format!("cannot read {name} of spec.tfVarsFiles, from the source's root: {error}");
        Failure::new(Stage::Plan, Cause::Invalid, message)
    })?;
    let refusal = |why| {
        Failure::new(Stage::Plan, Cause::Invalid, format!("{name} of spec.tfVarsFiles {why}"))
    };
    // The engine reads neither UTF-16 nor JSON with a byte-order mark.
    let text = decode(&content).ok_or_else(|| refusal("is not text; save it as UTF-8"))?;
    // HCL ends no line there, so a comment would swallow the variables after it.
    let has_lone_return =
        text.split('\r').skip(1).any(|it| !it.is_empty() && !it.starts_with('\n'));
    // What was planned or built with such a file can still be applied or destroyed.
    if has_lone_return && !is_json(name) && job.saved_plan.is_none() && !job.destroy {
        return Err(refusal(
            "has a line that ends in a carriage return alone; save it with LF or CRLF",
        ));
    }
    Ok(text)
}

fn is_json(name: &str) -> bool {
    name.to_lowercase().ends_with(".json")
}

#[cfg(test)]
mod tests {
    use nigari_tofu::var_files::commands_for;

    use super::{super::generated::names, *};

    #[test]
    fn only_values_overridden_in_layout_1_are_reported_and_our_files_sort_last() {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("a.auto.tfvars", "early = 0"),
            ("prod.auto.tfvars", "size = 0\nsame = 1\nlisted = 0\ntags = {\n early = 0\n}\n"),
            ("é.auto.tfvars.json", r#"{"listed": 0}"#),
            ("env.tfvars", "listed = 1"),
        ] {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let job = Job { variable_files: vec!["env.tfvars".into()], ..Job::default() };
        let given = Variables::read(&job, br#"{"early":1,"size":1,"same":1}"#, dir.path()).unwrap();
        let own = names(dir.path()).unwrap();
        assert_eq!(
            given.upgrade_notes(dir.path(), &own),
            [
                "the spec's size now wins over prod.auto.tfvars",
                "the spec's listed now wins over é.auto.tfvars.json"
            ]
        );
        let written = given.write(dir.path(), &own).unwrap();
        let all = Vec::from_iter(names(dir.path()).unwrap().iter().map(|it| dir.path().join(it)));
        assert_eq!(all[own.len()..], written);
    }

    #[test]
    fn no_engine_gets_an_option_that_it_refuses() {
        assert_eq!(commands_for("OpenTofu v1.10.6"), None);
        assert_eq!(commands_for("Terraform v1.5.7").unwrap(), ["plan"]);
        assert_eq!(commands_for("Terraform v1.10.0-rc1").unwrap(), ["plan", "apply"]);
    }
}
