//! Plans for pull requests.
//!
//! ```text
//! planner --> one `tender` for each repository --> forge: pull requests, files, comments
//!    ^             |-> `scope`: which objects a pull request affects
//! pushes           |-> `copies`: a plan-only copy of each, which the Terraform controller runs
//!                  '-> `comment`: what those have found
//! ```
//!
//! Nothing is stored but the copies and the comment, so a new leader carries on from those.

mod commands;
mod comment;
mod config;
mod copies;
pub mod forge;
mod planner;
mod primaries;
mod pushes;
mod scope;
mod tender;

use std::time::Duration;

use kube::Client;
use nigari_terraform::Handle;
pub use planner::run;
pub use pushes::{follow_pushes, serve_pushes};

/// How the planner is set up.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The manager's own namespace.
    pub namespace: String,
    /// The only namespace that the manager serves, if it does not serve all.
    pub watched: Option<String>,
    /// The ConfigMap, as `[NAMESPACE/]NAME`.
    pub config_map: String,
    /// The time between polls.
    pub interval: Duration,
    /// The interval of the Flux sources that are made for pull requests.
    pub source_interval: Duration,
    /// If not empty, the only namespaces whose objects are planned.
    pub allowed_namespaces: Vec<String>,
    /// Whether a `sourceRef` may name another namespace.
    pub allow_cross_namespace_refs: bool,
    /// Selects this manager's shard.
    pub label_selector: Option<String>,
}

/// What every part of the planner shares.
struct Context {
    client: Client,
    settings: Settings,
    controller: Handle,
    copies: kube::runtime::reflector::Store<nigari_api::Terraform>,
}

/// Why a step failed, in words that hold no secret value.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// The HTTP status, if a forge has answered.
    pub status: Option<u16>,
    message: String,
}

type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    fn new(message: impl Into<String>) -> Self {
        Self { status: None, message: message.into() }
    }

    /// For `map_err` on a Kubernetes call that was to do `action`.
    fn api(action: impl std::fmt::Display) -> impl FnOnce(kube::Error) -> Self {
        move |error| {
            Self::new(format!("Failed to {action}: {}", nigari_operator::api_message(&error)))
        }
    }
}

impl From<nigari_terraform::Problem> for Error {
    fn from(problem: nigari_terraform::Problem) -> Self {
        Self::new(problem.to_string())
    }
}

/// A label value that stands for `text`.
fn short_hash(text: &str) -> String {
    nigari_terraform::sha256(text.as_bytes())[..20].to_owned()
}
