//! Finds where a module's state is, and fails if that is ambiguous.

use std::{
    env, fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::StateHome;
use crate::{Error, module::Backend, tree};

const STATE_FILE: &str = "terraform.tfstate";
const WORKSPACES: &str = "terraform.tfstate.d";
const USE_A_DIRECTORY: &str = "run `nigari dev` on the directory that holds the state";

/// For the module in the user's own `directory`, which is absolute.
pub(super) fn of_directory(
    directory: &Path,
    backend: Option<&Backend>,
) -> Result<StateHome, Error> {
    let initialised = check_initialisation(directory, backend)?;
    let home = match backend {
        Some(backend) if backend.kind != "local" => StateHome::Declared,
        _ => StateHome::LocalFile {
            path: directory.join(local_setting(backend, "path")?.unwrap_or(STATE_FILE)),
            workspace_dir: directory
                .join(local_setting(backend, "workspace_dir")?.unwrap_or(WORKSPACES)),
        },
    };
    let awaits_migration = match &home {
        StateHome::LocalFile { path, .. } => {
            !path.exists() && holds_resources(&directory.join(STATE_FILE))
        }
        _ => state_files(directory).any(|file| holds_resources(&file)),
    };
    if awaits_migration && !initialised {
        return Err(Error::StateAtRisk {
            cause: format!(
                "{} has local state that its backend was never given",
                directory.display()
            ),
            remedy: "run `tofu init -migrate-state` there, or remove the stale state",
        });
    }
    check_other_local_states(directory, &home)?;
    Ok(home)
}

/// Refuses to start with empty state beside a state file from `-state` or another workspace.
fn check_other_local_states(directory: &Path, home: &StateHome) -> Result<(), Error> {
    let starts_empty = match home {
        StateHome::LocalFile { path, .. } => !holds_resources(path),
        StateHome::Declared | StateHome::Embedded => false,
    };
    if !starts_empty || selected_workspace(directory)?.is_some() {
        return Ok(());
    }
    let beside = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let beside = beside.filter(|file| file.extension().is_some_and(|ending| ending == "tfstate"));
    match beside.chain(state_files(directory)).find(|file| holds_resources(file)) {
        Some(file) => Err(Error::StateAtRisk {
            cause: format!("{} holds resources, but is not the state in use", file.display()),
            remedy: "name its workspace in TF_WORKSPACE, or its path in a local backend; \
                     TF_WORKSPACE=default leaves it aside",
        }),
        None => Ok(()),
    }
}

/// For a module from a Git URL, unpacked in `directory`, which is thrown away.
pub(super) fn of_commit(directory: &Path, backend: Option<&Backend>) -> Result<StateHome, Error> {
    let refuse =
        |cause: &str| Err(Error::StateAtRisk { cause: cause.into(), remedy: USE_A_DIRECTORY });
    if has_local_state(directory)? {
        return refuse("the module's state is committed, and Nigari cannot write it back");
    }
    check_initialisation(directory, backend)?;
    match backend {
        None => return Ok(StateHome::Embedded),
        Some(backend) if backend.kind != "local" => return Ok(StateHome::Declared),
        Some(_) => {}
    }
    let path = PathBuf::from(local_setting(backend, "path")?.unwrap_or(STATE_FILE));
    let workspace_dir = local_setting(backend, "workspace_dir")?
        .map_or_else(|| path.with_file_name(WORKSPACES), PathBuf::from);
    if path.is_relative() || workspace_dir.is_relative() {
        return refuse("the module's local backend keeps state relative to somebody's clone");
    }
    Ok(StateHome::LocalFile { path, workspace_dir })
}

/// Refuses a `file://` URL whose work tree and commit differ in state, workspace or backend.
pub(super) fn check_work_tree(directory: &Path, committed: Option<&Backend>) -> Result<(), Error> {
    let finding = if has_local_state(directory)? {
        "has local state"
    } else if workspace(directory)? != workspace_of_url() {
        "has a workspace selected"
    } else if Backend::declared_in(directory)?.is_some_and(|own| Some(&own) != committed) {
        "declares another backend than the commit"
    } else {
        return check_initialisation(directory, committed).map(drop);
    };
    let cause = format!("{} {finding}", directory.display());
    Err(Error::StateAtRisk { cause, remedy: USE_A_DIRECTORY })
}

/// Refuses `TF_DATA_DIR`, which moves the record of `init` out of `.terraform`.
pub(super) fn check_environment() -> Result<(), Error> {
    if env::var_os("TF_DATA_DIR").is_some_and(|dir| !dir.is_empty()) {
        return Err(Error::StateAtRisk {
            cause: "TF_DATA_DIR hides which backend and workspace the module was initialised with"
                .into(),
            remedy: "unset it, and run `tofu init` again",
        });
    }
    Ok(())
}

/// The workspace that `tofu` would use in `directory`, unless it is the default one.
pub(super) fn workspace(directory: &Path) -> Result<Option<String>, Error> {
    Ok(selected_workspace(directory)?.filter(|name| name != "default"))
}

/// The workspace that `tofu` would use in a fresh clone, unless it is the default one.
pub(super) fn workspace_of_url() -> Option<String> {
    exported_workspace().filter(|name| name != "default")
}

fn selected_workspace(directory: &Path) -> Result<Option<String>, Error> {
    let selected = read_if_present(&directory.join(".terraform/environment"))?;
    let selected = selected.map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
    Ok(exported_workspace().or(selected))
}

fn exported_workspace() -> Option<String> {
    env::var("TF_WORKSPACE").ok().filter(|name| !name.is_empty())
}

fn has_local_state(directory: &Path) -> Result<bool, Error> {
    Ok(tree::inspect(&directory.join(STATE_FILE))?.is_some()
        || tree::inspect(&directory.join(WORKSPACES))?.is_some())
}

fn state_files(directory: &Path) -> impl Iterator<Item = PathBuf> {
    let workspaces = fs::read_dir(directory.join(WORKSPACES)).into_iter().flatten().flatten();
    workspaces
        .map(|entry| entry.path())
        .chain([directory.to_owned()])
        .map(|dir| dir.join(STATE_FILE))
}

/// False for the empty file that migration leaves. True for state that cannot be parsed, since it
/// may be encrypted.
fn holds_resources(file: &Path) -> bool {
    let text = fs::read_to_string(file).unwrap_or_default();
    let state: Value = serde_json::from_str(&text).unwrap_or_default();
    !text.trim().is_empty() && !state["resources"].as_array().is_some_and(Vec::is_empty)
}

fn local_setting<'a>(backend: Option<&'a Backend>, name: &str) -> Result<Option<&'a str>, Error> {
    match backend.and_then(|backend| backend.settings.get(&[name.to_owned()][..])) {
        None => Ok(None),
        Some(Some(value)) => Ok(Some(value.as_str()).filter(|value| !value.is_empty())),
        Some(None) => Err(Error::StateAtRisk {
            cause: format!("the local backend's {name} is computed and its state cannot be found"),
            remedy: "write it as a literal string",
        }),
    }
}

/// Compares the files with what `tofu init` recorded, and tells whether it recorded a backend.
fn check_initialisation(directory: &Path, backend: Option<&Backend>) -> Result<bool, Error> {
    let file = directory.join(".terraform").join(STATE_FILE);
    let refuse = |finding: String| Error::StateAtRisk {
        cause: format!("{} {finding}", file.display()),
        remedy: "declare the backend with those settings, for example in a git-ignored \
                 backend_override.tf, or run `tofu init` again if that record is out of date",
    };
    let text = read_if_present(&file)?.unwrap_or_default();
    if text.trim().is_empty() {
        return Ok(false);
    }
    let record: Value =
        serde_json::from_str(&text).map_err(|_| refuse("cannot be read as JSON".into()))?;
    let Some(kind) = record["backend"]["type"].as_str().filter(|kind| !kind.is_empty()) else {
        return Ok(false);
    };
    let implied = Backend { kind: "local".into(), ..Backend::default() };
    let backend = backend.unwrap_or(&implied);
    if backend.kind != kind {
        return Err(refuse(format!(
            "records the backend {kind:?}, which the files do not declare"
        )));
    }
    let mut names = Vec::new();
    undeclared(&record["backend"]["config"], &mut Vec::new(), backend, &mut names);
    names.dedup();
    if !names.is_empty() {
        // Only the names: the values may be credentials.
        let names = names.join(", ");
        return Err(refuse(format!(
            "records backend settings that the files do not give ({names})"
        )));
    }
    Ok(true)
}

/// Collects the names of recorded settings that the files lack or contradict.
fn undeclared(
    recorded: &Value,
    keys: &mut Vec<String>,
    backend: &Backend,
    names: &mut Vec<String>,
) {
    match (recorded, backend.settings.get(keys)) {
        (Value::Null, _) | (_, Some(None)) => {}
        (Value::Array(items), _) => {
            items.iter().for_each(|item| undeclared(item, keys, backend, names));
        }
        (Value::Object(members), _) => {
            for (key, member) in members {
                keys.push(key.clone());
                undeclared(member, keys, backend, names);
                keys.pop();
            }
        }
        (Value::String(value), Some(Some(declared))) if value == declared => {}
        (Value::Bool(_) | Value::Number(_), Some(_)) => {}
        _ => names.push(keys.join(".")),
    }
}

fn read_if_present(file: &Path) -> Result<Option<String>, Error> {
    match fs::read_to_string(file) {
        Ok(text) => Ok(Some(text)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::io("read", file)(error)),
    }
}
