//! The cluster and namespace that a command acts in.

use std::{collections::BTreeSet, env, fmt::Debug, process::ExitCode};

use anyhow::{Result, anyhow};
use k8s_openapi::{NamespaceResourceScope, serde::de::DeserializeOwned};
use kube::{
    Api, Resource,
    api::{ListParams, Patch, PatchParams},
};
use nigari_api::{Terraform, names::is_name};
use nigari_base::{errors::api_message, output::say};
use nigari_client::{Connected, Connection};
use nigari_kube_ext::{cluster::user_name, key::Key, paging};
use serde_json::Value;

use crate::Program;

pub const FIELD_MANAGER: &str = "nigari";
pub const DEFAULT_NAMESPACE: &str = "flux-system";

// A command's own arguments, plus the connection flags.
#[derive(clap::Args)]
#[group(skip)]
pub struct At<T: clap::Args> {
    #[command(flatten)]
    pub args: T,
    #[command(flatten)]
    connection: Connection,
    #[arg(long, global = true, hide = true)]
    terraform: Option<String>,
}

#[derive(clap::Args)]
pub struct Named {
    /// The Terraform object
    #[arg(value_parser = name)]
    pub name: String,
}

pub struct CommandContext {
    pub cluster: Connected,
    pub namespace: String,
}

pub fn name(text: &str) -> Result<String, &'static str> {
    is_name(text)
        .then(|| text.to_owned())
        .ok_or("a name has only lower-case letters, digits, '-' and '.'")
}

/// For `map_err` on an API call that was to do `action`.
pub fn failed(action: impl std::fmt::Display) -> impl FnOnce(kube::Error) -> anyhow::Error {
    move |error| anyhow!("failed to {action}: {}", api_message(&error))
}

impl<T: clap::Args> At<T> {
    pub async fn run(
        self,
        program: &Program,
        command: impl AsyncFnOnce(&CommandContext, T) -> Result<ExitCode>,
    ) -> Result<ExitCode> {
        if self.terraform.is_some() {
            say("--terraform has no effect: no command runs it.");
        }
        let cluster = self.connection.connect().await?;
        let namespace = self.choose(cluster.context_namespace.clone(), program);
        Box::pin(command(&CommandContext { cluster, namespace }, self.args)).await
    }

    /// For a command that needs no cluster.
    pub async fn namespace(&self, program: &Program) -> String {
        self.choose(
            self.connection.connect().await.ok().and_then(|it| it.context_namespace),
            program,
        )
    }

    fn choose(&self, of_context: Option<String>, program: &Program) -> String {
        let of_flux = env::var("FLUX_SYSTEM_NAMESPACE").ok().filter(|name| is_name(name));
        let chosen = self
            .connection
            .namespace
            .clone()
            .or(of_flux)
            .or(of_context.filter(|_| !program.is_tfctl));
        chosen.unwrap_or(DEFAULT_NAMESPACE.to_owned())
    }
}

impl CommandContext {
    pub fn within(&self, namespace: &str) -> Self {
        Self { cluster: self.cluster.clone(), namespace: namespace.to_owned() }
    }

    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        self.api_in(&self.namespace)
    }

    pub fn api_in<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.cluster.client.clone(), namespace)
    }

    pub fn scope<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
        &self,
        everywhere: bool,
    ) -> Api<K> {
        if everywhere { Api::all(self.cluster.client.clone()) } else { self.api() }
    }

    pub async fn get(&self, name: &str) -> Result<Terraform> {
        self.api().get(name).await.map_err(failed(format!("read {}/{name}", self.namespace)))
    }

    pub async fn merge(&self, name: &str, change: Value) -> Result<Terraform> {
        merge(&self.api(), name, change)
            .await
            .map_err(failed(format!("update {}/{name}", self.namespace)))
    }

    /// The user's name, as the API server sees it.
    pub async fn user(&self) -> Option<String> {
        user_name(&self.cluster.client).await.ok()
    }
}

pub async fn merge<K: Clone + Debug + DeserializeOwned>(
    api: &Api<K>,
    name: &str,
    change: Value,
) -> kube::Result<K> {
    let params =
        PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
    api.patch(name, &params, &Patch::Merge(change)).await
}

/// Lists all pages.
pub async fn list<K: Clone + Debug + DeserializeOwned>(
    api: &Api<K>,
    what: &str,
    params: ListParams,
) -> Result<Vec<K>> {
    let listed = paging::collect(params, |page| async move { api.list(&page).await }, Some);
    listed.await.map_err(failed(format!("list {what}")))
}

/// Leaves out, with a warning, any object that cannot be decoded.
pub async fn objects(context: &CommandContext, everywhere: bool) -> Result<Vec<Terraform>> {
    matching(context, everywhere, ListParams::default()).await
}

/// Every object, and the keys of those that `selector` matches. Pull requests' copies match none.
pub async fn selected(
    context: &CommandContext,
    everywhere: bool,
    selector: Option<&str>,
) -> Result<(Vec<Terraform>, BTreeSet<Key>)> {
    let keys = |all: &[Terraform]| {
        all.iter().filter(|it| it.spec.pull_request_commit().is_none()).map(Key::of).collect()
    };
    let all = objects(context, everywhere).await?;
    let chosen = match selector {
        Some(labels) => {
            keys(&matching(context, everywhere, ListParams::default().labels(labels)).await?)
        }
        None => keys(&all),
    };
    Ok((all, chosen))
}

async fn matching(
    context: &CommandContext,
    everywhere: bool,
    params: ListParams,
) -> Result<Vec<Terraform>> {
    let api = context.scope::<kube::core::DeserializeGuard<Terraform>>(everywhere);
    let decoded = list(&api, "Terraform objects", params).await?.into_iter().filter_map(|it| {
        let complain = |bad: &kube::core::error_boundary::InvalidObject| {
            say(&format!(
                "warning: cannot read {}: {}",
                bad.metadata.name.as_deref().unwrap_or_default(),
                bad.error
            ));
        };
        it.0.inspect_err(complain).ok()
    });
    Ok(decoded.collect())
}
