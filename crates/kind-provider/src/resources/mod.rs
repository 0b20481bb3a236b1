//! The provider's resources. A null state means that the resource does not exist.

mod certificates;
mod cluster;
mod cluster_config;
mod data_directory;
mod local_storage;
mod node_file;

use anyhow::{Result, bail};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::plugin::schema::Block;

pub static ALL: [(&str, &dyn Resource); 5] = [
    ("kind_certificates", &certificates::Certificates),
    ("kind_cluster", &cluster::Cluster),
    ("kind_data_directory", &data_directory::DataDirectory),
    ("kind_local_storage", &local_storage::LocalStorage),
    ("kind_node_file", &node_file::NodeFile),
];

#[tonic::async_trait]
pub trait Resource: Sync {
    fn schema(&self) -> Block;

    /// Parts of `config` may be unknown. It is called again as they become known.
    fn validate(&self, config: &Value) -> Result<()>;

    /// Refreshes the state.
    async fn read(&self, state: Value) -> Result<Value> {
        Ok(state)
    }

    /// Enough state for [`Self::read`].
    fn import(&self, _id: &str) -> Result<Value> {
        bail!("this resource needs no import: an apply takes over what is there")
    }

    /// Computed attributes that this leaves null become unknown.
    async fn plan(&self, _plan: &mut Plan) -> Result<()> {
        Ok(())
    }

    async fn apply(&self, apply: &mut Apply) -> Result<()>;
}

#[derive(Default)]
pub struct Plan {
    pub prior: Value,
    /// The configuration, with the prior values of computed attributes.
    pub next: Value,
    /// The provider's `preserve_data`.
    pub preserve_data: bool,
    /// The attributes that force a replacement.
    pub replace: Vec<&'static str>,
    /// Each with its summary and detail.
    pub warnings: Vec<(String, String)>,
}

impl Plan {
    fn is_update(&self) -> bool {
        !self.prior.is_null() && !self.next.is_null()
    }

    fn replace_if_changed(&mut self, names: &[&'static str]) {
        if self.is_update() {
            self.replace.extend(names.iter().filter(|name| self.prior[name] != self.next[name]));
        }
    }
}

pub struct Apply {
    pub prior: Value,
    /// The planned state, whose unknown values the resource fills in.
    pub next: Value,
    /// What is stored if the apply fails. It starts as the prior state.
    pub kept: Value,
    pub preserve_data: bool,
    /// Fires when the user interrupts OpenTofu, or it dies.
    pub stop: CancellationToken,
}

/// An attribute's text, if it is set and known.
fn known(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| *text != crate::plugin::value::UNKNOWN)
}

fn check_absolute(config: &Value, name: &str) -> Result<()> {
    match known(&config[name]) {
        Some(path) if !path.starts_with('/') => {
            bail!("{name} must be an absolute path, and is {path:?}")
        }
        _ => Ok(()),
    }
}
