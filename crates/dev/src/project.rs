//! The followed source, and the `Terraform` object that stands for it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hcl::{Block, Body};
use nigari_source::{
    checkout,
    checkout::{Capture, Checkout, StateHome},
};
use serde_json::{Value, json};

use crate::{Source, directory::Directory};

/// Annotation: the source that the object was made for.
pub(crate) const SOURCE_ANNOTATION: &str = "nigari.dev/dev-source";
pub(crate) const NAMESPACE: &str = "default";
const MAX_NAME: usize = 40;

pub(crate) struct Name {
    /// The object's name.
    pub short: String,
    pub identity: String,
}

impl Name {
    pub fn of(source: &Source) -> Result<Self> {
        let identity = checkout::identity(&source.location, source.path.as_deref())?;
        Ok(Self { short: short_name(&identity), identity })
    }

    pub fn unique(&self) -> String {
        format!("{}-{}", self.short, nigari_tools::tools::short_hash(self.identity.as_bytes()))
    }
}

fn short_name(identity: &str) -> String {
    let last = identity
        .trim_end_matches('/')
        .rsplit(['/', ':'])
        .next()
        .unwrap_or_default()
        .trim_end_matches(".git");
    let plain = |letter: char| {
        if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { '-' }
    };
    match last.chars().map(plain).take(MAX_NAME).collect::<String>().trim_matches('-') {
        "" => "module".to_owned(),
        name => name.to_owned(),
    }
}

pub(crate) struct Project {
    pub name: Name,
    pub checkout: Checkout,
    pub capture: Capture,
    /// Where its captures are kept.
    pub store: PathBuf,
    pub dev_dir: PathBuf,
    /// Where runs that are not in place unpack the source.
    pub copies: PathBuf,
    started: String,
}

impl Project {
    pub async fn open(source: &Source, name: Name, directory: &Directory) -> Result<Self> {
        let (reference, path) = (source.reference.as_deref(), source.path.as_deref());
        let checkout = Checkout::open(
            &source.location,
            reference,
            path,
            &directory.captures(&name),
            directory.root(),
        )
        .await?;
        let capture = checkout.capture().await?;
        Ok(Self {
            store: directory.captures(&name),
            copies: directory.manager().join("work"),
            name,
            checkout,
            capture,
            started: jiff::Timestamp::now().to_string(),
            dev_dir: directory.root().to_owned(),
        })
    }

    pub fn outputs_secret(&self) -> String {
        format!("{}-outputs", self.name.short)
    }

    pub fn state_note(&self) -> String {
        match (&self.capture.state, &self.capture.workspace) {
            (StateHome::Embedded, _) => {
                format!("State is kept in the embedded cluster, under {}.", self.dev_dir.display())
            }
            (StateHome::Declared, workspace) => format!(
                "State is kept in the module's own backend, in workspace {}.",
                workspace.as_deref().unwrap_or("default")
            ),
            (StateHome::LocalFile { workspace_dir, .. }, Some(workspace)) => format!(
                "State is kept in the module's own {}.",
                workspace_dir.join(workspace).display()
            ),
            (StateHome::LocalFile { path, .. }, None) => {
                format!("State is kept in the module's own {}.", path.display())
            }
        }
    }

    /// The commit and the backend are in one manifest, so no commit runs against the wrong state.
    pub fn manifest(&self) -> Result<Value> {
        let mut spec = json!({
            "git": { "url": self.checkout.url(), "ref": { "commit": self.capture.commit } },
            "path": self.capture.path,
            "workspace": self.capture.workspace.as_deref().unwrap_or("default"),
            "interval": "10m",
            // Credentials and variables may differ at each start, so this invalidates earlier plans
            // and results.
            "runnerPodTemplate": { "spec": { "env": [{ "name": "NIGARI_DEV_STARTED", "value": self.started }] } },
            "writeOutputsToSecret": { "name": self.outputs_secret() },
        });
        if self.checkout.directory().is_some() {
            spec["upgradeOnInit"] = false.into();
        }
        match &self.capture.state {
            StateHome::Embedded => {}
            StateHome::Declared => spec["backendConfig"] = json!({ "disable": true }),
            StateHome::LocalFile { path, workspace_dir } => {
                spec["backendConfig"] =
                    json!({ "customConfiguration": local_backend(path, workspace_dir)? });
            }
        }
        Ok(json!({
            "apiVersion": "infra.contrib.fluxcd.io/v1alpha2",
            "kind": "Terraform",
            "metadata": {
                "name": self.name.short,
                "namespace": NAMESPACE,
                "annotations": { SOURCE_ANNOTATION: self.name.identity },
            },
            "spec": spec,
        }))
    }
}

fn local_backend(path: &Path, workspace_dir: &Path) -> Result<String> {
    let settings = [("path", path), ("workspace_dir", workspace_dir)]
        .map(|(name, path)| (name, path.display().to_string()));
    Ok(hcl::format::to_string(&Body::from(
        Block::builder("backend").add_label("local").add_attributes(settings).build(),
    ))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_source_gives_a_valid_object_name() {
        let names = ["/home/me/My Café_2/", "git@example.com:Infra.git", "/日本"].map(short_name);
        assert_eq!(names, ["my-caf--2", "infra", "module"]);
    }
}
