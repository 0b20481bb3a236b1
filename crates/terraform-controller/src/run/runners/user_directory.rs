//! Which object runs in a user's own directory, as under `nigari dev`.
//!
//! This is recorded in a file in the manager's private directory. Neither an object in the cluster
//! nor a flag of the manager can set it.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use kube::ResourceExt;
use nigari_api::{Terraform, names::label_value};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::settings::Settings;

const VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
struct Grant {
    version: u32,
    directory: String,
    /// See [`terms`].
    terms: Value,
}

/// The object's name, source and backend. A grant is valid only while these stay the same.
fn terms(object: &Terraform) -> Value {
    let spec = &object.spec;
    let backend = spec.backend_config.clone().unwrap_or_default();
    json!({
        "name": object.name_any(),
        "url": spec.git.as_ref().map(|git| &git.url),
        "sourceRef": spec.source_ref,
        "backend": (backend.custom_configuration, backend.disable == Some(true)),
        "elsewhere": [spec.cloud.is_some(), spec.backend_configs_from.is_some()],
    })
}

fn folder(data_dir: &Path, object: &Terraform) -> PathBuf {
    data_dir.join("directories").join(object.namespace().unwrap_or_default())
}

impl Settings {
    /// Lets runner processes run `object` in `directory`, with that directory's own backend, for as
    /// long as the object keeps its source and its backend.
    pub fn run_in_directory(&self, object: &Terraform, directory: &Path) -> io::Result<()> {
        let directory = directory.to_str().ok_or(io::Error::other("its path is not UTF-8"))?;
        let grant = Grant { version: VERSION, directory: directory.into(), terms: terms(object) };
        let folder = folder(&self.data_dir, object);
        nigari_base::files::private_dir(&folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
        draft.write_all(&serde_json::to_vec(&grant)?)?;
        draft.persist(folder.join(label_value(&object.name_any())))?;
        Ok(())
    }
}

pub(super) fn of(data_dir: &Path, object: &Terraform) -> Option<String> {
    let stored = fs::read(folder(data_dir, object).join(label_value(&object.name_any()))).ok()?;
    let grant: Grant = serde_json::from_slice(&stored).ok()?;
    (grant.version == VERSION && grant.terms == terms(object)).then_some(grant.directory)
}
