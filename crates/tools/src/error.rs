//! The crate's error type.

use std::{
    io,
    path::{Path, PathBuf},
    process::ExitStatus,
    time::Duration,
};

/// A failure to install tools or to run the control plane.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant and fields")]
pub enum Error {
    #[error("no home directory is known; set HOME or {variable} to an absolute path")]
    NoHome { variable: &'static str },

    #[error("failed to {action} {path}")]
    Io { action: &'static str, path: PathBuf, source: io::Error },

    #[error("install micromamba (or mamba or conda), or put these on PATH: {}", missing.join(", "))]
    NoInstaller { missing: Vec<&'static str> },

    #[error(
        "conda-forge has no {} for {} on {}; put these on PATH: {}",
        packages.join(" or "),
        std::env::consts::OS,
        std::env::consts::ARCH,
        missing.join(", ")
    )]
    NoPackage { packages: Vec<String>, missing: Vec<&'static str> },

    #[error(
        "{client} failed to install the tools ({status}); check that it can reach conda-forge, or \
         put them on PATH. Its output ends:\n{output}"
    )]
    Install { client: PathBuf, status: ExitStatus, output: String },

    #[error("{program} is not in {dir}; if it was removed, delete the directory above that one")]
    MissingTool { program: String, dir: PathBuf },

    #[error(
        "KIND_EXPERIMENTAL_PROVIDER is {named}, which Nigari cannot use; set it to docker or podman"
    )]
    ContainerEngine { named: String },

    #[error("gave up after {} s waiting for {what}; see {see}", limit.as_secs())]
    Timeout { what: &'static str, limit: Duration, see: PathBuf },

    #[error("another control plane is running in {dir}; stop it, or choose another directory")]
    InUse { dir: PathBuf },

    #[error(
        "{dir} has format {found:?}, and this version reads format {supported}; upgrade Nigari, \
         or choose another directory"
    )]
    Format { dir: PathBuf, found: String, supported: &'static str },

    #[error("failed to create the control plane's certificates")]
    Certificates(#[source] rcgen::Error),

    #[error("failed to use the certificates in {dir}; delete that directory to have new ones made")]
    Credentials { dir: PathBuf, source: Box<dyn std::error::Error + Send + Sync> },

    #[error("failed to find a free port on 127.0.0.1")]
    Port(#[source] io::Error),

    #[error("{component} ended unexpectedly ({status}). {log} ends:\n{tail}")]
    Exited { component: &'static str, status: String, log: PathBuf, tail: String },
}

impl Error {
    /// For `map_err`: names the step and the file that an I/O error belongs to.
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action, path: path.to_owned(), source }
    }
}
