//! Installs and uninstalls Nigari on a cluster.
//!
//! [`install`] makes an ordinary Helm release of the chart that is built into the binary, so Helm
//! keeps track of what to remove, and `helm` itself can take over at any time.

mod chart;
mod crds;
mod error;
mod helm;
mod images;
mod options;
mod release;
mod rollout;
mod webhooks;

pub use crds::{apply_crds, apply_policies, crds_yaml, policies_yaml, yaml_of};
pub use error::Error;
pub use options::{InstallOptions, UninstallOptions};
pub use release::{install, uninstall};

/// The name of the Helm release.
const RELEASE: &str = "nigari";
