//! Asking for a Terminal, and reaching its pod.

mod creation;
pub mod entry;
mod request;

use anyhow::anyhow;
pub use creation::{create, create_with_retry};
use nigari_base::errors::api_message;
use nigari_kube_ext::errors::is_status;
pub use request::{Description, Request};

/// The default namespace for Terminals, where the chart creates their ServiceAccount.
pub const USUAL_NAMESPACE: &str = "terminals";

/// For `map_err` on a Terminal API call. A 404 gets a hint on how to install Terminals.
pub fn failed(action: &str) -> impl FnOnce(kube::Error) -> anyhow::Error {
    move |error| {
        let remedy = match is_status(&error, 404) {
            true => ". `nigari install --terminals` sets a cluster up for Terminals",
            false => "",
        };
        anyhow!("failed to {action}: {}{remedy}", api_message(&error).trim_end())
    }
}
