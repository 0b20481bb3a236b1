//! Failures, in the form that conditions, Events and retries all work from.

use nigari_api::{Reason, terraform::InvalidSpec};
use nigari_base::errors::{api_message, error_chain};

/// Something that keeps an object from being ready. Its message holds no secret value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    /// The reason of the condition or Event that reports it.
    pub reason: Reason,
    /// What is wrong, and what to do about it.
    pub message: String,
    /// Trying again cannot help: something that we watch has to change.
    pub permanent: bool,
}

impl Problem {
    /// A problem that only a change of the object or its inputs can fix.
    pub fn permanent(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), permanent: true }
    }

    /// A problem that a retry may fix.
    pub fn transient(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), permanent: false }
    }

    /// For `map_err` on an API call. The problem is transient, and says "Failed to `action`".
    pub fn api(reason: Reason, action: impl std::fmt::Display) -> impl FnOnce(kube::Error) -> Self {
        move |error| Self::transient(reason, format!("Failed to {action}: {}", api_message(&error)))
    }

    /// Like [`Self::api`], for any other error.
    pub fn of<E: std::error::Error + 'static>(
        reason: Reason,
        action: impl std::fmt::Display,
    ) -> impl FnOnce(E) -> Self {
        move |error| Self::transient(reason, format!("Failed to {action}: {}", error_chain(&error)))
    }

    /// The HTTP status code to report it with.
    pub fn http_status(&self) -> u16 {
        match self.reason {
            Reason::AccessDenied => 403,
            _ if self.permanent => 409,
            _ => 502,
        }
    }
}

impl From<InvalidSpec> for Problem {
    fn from(invalid: InvalidSpec) -> Self {
        Self::permanent(Reason::InvalidSpec, invalid.0)
    }
}
