//! Why something could not be done for a Terminal.

use std::time::Duration;

use nigari_api::terminal::ShootRef;
use nigari_base::errors::api_message;
use tokio::time::timeout;

/// A cluster that is down must not block a worker, or the Terminal's other cluster, for long.
pub(super) const CALL_LIMIT: Duration = Duration::from_secs(15);

/// A failure, by what it means for the Terminal.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// The object that a credential refers to is gone, or its namespace is being deleted.
    #[error("{0} no longer exists, or its namespace is being deleted")]
    CredentialGone(String),
    /// The Shoot is hibernated, so its API server is down.
    #[error("Shoot {}/{} is hibernated", .0.namespace, .0.name)]
    Hibernated(ShootRef),
    /// An API server refused.
    #[error("failed to {action}: {}", .status.message)]
    Refused {
        /// What was tried.
        action: String,
        /// The answer.
        status: Box<kube::core::Status>,
    },
    /// Anything else.
    #[error("{0}")]
    Other(String),
}

impl Failure {
    /// Whether an API server answered with one of these HTTP codes.
    pub fn is(&self, codes: &[u16]) -> bool {
        matches!(self, Self::Refused { status, .. } if codes.contains(&status.code))
    }
}

/// Awaits `request` with a timeout. In an error, `action` follows "failed to".
pub async fn call<T>(
    action: impl AsRef<str>,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, Failure> {
    let action = action.as_ref();
    let cause = match timeout(CALL_LIMIT, request).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(kube::Error::Api(status))) => {
            return Err(Failure::Refused { action: action.to_owned(), status });
        }
        Ok(Err(error)) => api_message(&error),
        Err(_) => format!("no answer within {CALL_LIMIT:?}"),
    };
    Err(Failure::Other(format!("failed to {action}: {cause}")))
}

/// Treats a 404 as success.
pub fn unless_gone<T>(outcome: Result<T, Failure>) -> Result<(), Failure> {
    outcome.map(drop).or_else(|failure| if failure.is(&[404]) { Ok(()) } else { Err(failure) })
}
