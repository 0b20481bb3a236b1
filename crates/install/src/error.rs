//! The crate's error type.

use std::{io, path::PathBuf, time::Duration};

use nigari_kube_ext::crds::CrdError;

/// A failure to print, install or uninstall.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("failed to write the CRDs as YAML")]
    Yaml(#[source] serde_saphyr::SerializeError),
    #[error("failed to install Helm or kind")]
    Tools(#[source] nigari_tools::Error),
    #[error(transparent)]
    ContainerEngine(nigari_tools::Error),
    #[error("failed to {action} {}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("failed to load a kubeconfig; set KUBECONFIG, or check --kubeconfig and --context")]
    Kubeconfig(#[source] kube::config::KubeconfigError),
    #[error("failed to {action}")]
    Api { action: String, source: Box<kube::Error> },
    #[error(transparent)]
    Crds(#[from] CrdError),
    #[error(
        "the context {context:?} is not a kind cluster's; pass --kind-cluster, or push the images to \
         a registry"
    )]
    NotKind { context: String },
    #[error("failed to load the images: {message}. `cargo xtask image` builds them")]
    LoadImages { message: String },
    #[error("helm {command} failed: {message}")]
    Helm { command: &'static str, message: String },
    #[error(
        "helm {command} did not end within {limit:?}; check that the cluster answers, and see \
         `helm status {}`",
        crate::RELEASE
    )]
    HelmTimeout { command: &'static str, limit: Duration },
    #[error(
        "the manager was not ready within {limit:?}: {obstacle}. The release stays in place, so \
         run the command again once that is fixed"
    )]
    NotReady { limit: Duration, obstacle: String },
    #[error(
        "namespace {namespace} has no Helm release named {}; check --namespace and --context, or \
         find the release with `helm list --all-namespaces`",
        crate::RELEASE
    )]
    NotInstalled { namespace: String },
    #[error(
        "runners are at work, and could not save their state without their ServiceAccounts: {}. \
         Let them finish, or pass --force",
        pods.join(", ")
    )]
    RunnersAtWork { pods: Vec<String> },
}

impl Error {
    pub(crate) fn io(
        action: &'static str,
        path: impl Into<PathBuf>,
    ) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action, path: path.into(), source }
    }

    pub(crate) fn api(action: impl Into<String>) -> impl FnOnce(kube::Error) -> Self {
        move |source| Self::Api { action: action.into(), source: Box::new(source) }
    }
}
