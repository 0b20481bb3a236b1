//! The name that status keeps for a backend and workspace.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The text that replaces a secret value.
pub const MASK: &str = "(sensitive)";

// Stored as `backend KIND (SETTING/SETTING), workspace NAME`, so that form must not change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[expect(missing_docs, reason = "the fields of this type describe it in the CRD")]
pub struct BackendId(pub String);

/// Where the `kubernetes` backend keeps a state.
#[derive(Debug, PartialEq)]
pub struct KubernetesBackend<'a> {
    /// The Secret's namespace.
    pub namespace: &'a str,
    /// The backend's `secret_suffix`.
    pub suffix: &'a str,
    /// The workspace.
    pub workspace: &'a str,
}

impl BackendId {
    /// `location` is the settings that say where the state is.
    pub fn new(kind: &str, location: &[&str], workspace: &str) -> Self {
        Self(format!("backend {kind} ({}), workspace {workspace}", location.join("/")))
    }

    /// `None` for any other backend.
    pub fn kubernetes(&self) -> Option<KubernetesBackend<'_>> {
        let (namespace, rest) = self.0.strip_prefix("backend kubernetes (")?.split_once('/')?;
        let (suffix, workspace) = rest.split_once("), workspace ")?;
        Some(KubernetesBackend { namespace, suffix, workspace })
    }

    /// Whether a part of it came from a Secret, and is hidden.
    pub fn is_masked(&self) -> bool {
        self.0.contains(MASK)
    }
}

impl fmt::Display for BackendId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
