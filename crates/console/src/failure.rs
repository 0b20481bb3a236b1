//! Errors, as the status and JSON body that the browser gets.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use nigari_client::session::CallFailed;
use serde::Serialize;

use crate::wording;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

pub const CLUSTER_IS_SILENT: &str = "The cluster does not answer";

#[derive(Clone, Debug, Serialize)]
pub struct Failure {
    pub status: u16,
    pub message: String,
}

impl Failure {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    /// From a lower layer's text, which may quote Kubernetes or a library.
    fn reworded(status: u16, text: String) -> Self {
        let (status, message) = wording::plain(&text).unwrap_or((status, text));
        Self::new(status, message)
    }

    /// Whether trying again cannot help.
    pub fn is_final(&self) -> bool {
        matches!(self.status, 401 | 403 | 404)
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::reworded(status.code, wording::of_status(&status)),
            kube::Error::SerdeError(_) => {
                Self::new(422, "This release cannot read it. `nigari doctor` checks the CRDs")
            }
            other => {
                let cause = nigari_base::errors::api_message(&other);
                nigari_base::output::say(&format!("warning: {cause}"));
                Self::new(502, CLUSTER_IS_SILENT)
            }
        }
    }
}

impl From<kube::runtime::watcher::Error> for Failure {
    fn from(error: kube::runtime::watcher::Error) -> Self {
        use kube::runtime::watcher::Error;
        match error {
            Error::InitialListFailed(cause)
            | Error::WatchStartFailed(cause)
            | Error::WatchFailed(cause) => cause.into(),
            Error::WatchError(status) => kube::Error::Api(status).into(),
            Error::NoResourceVersion => Self::new(502, "The cluster does not let this be watched"),
        }
    }
}

impl From<nigari_kube_ext::problem::Problem> for Failure {
    fn from(problem: nigari_kube_ext::problem::Problem) -> Self {
        Self::reworded(problem.http_status(), problem.to_string())
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        let text = nigari_base::errors::error_chain(&*error);
        match (error.downcast_ref::<CallFailed>().map(|it| it.status), error.downcast()) {
            (Some(status), _) => Self::reworded(status.unwrap_or(502), text),
            (_, Ok::<nigari_kube_ext::garden::failure::Failure, _>(cause)) => Self::from(cause),
            _ => Self::reworded(422, text),
        }
    }
}

impl From<nigari_kube_ext::garden::failure::Failure> for Failure {
    fn from(failure: nigari_kube_ext::garden::failure::Failure) -> Self {
        use nigari_kube_ext::garden::failure::Failure::{
            CredentialGone, Hibernated, Other, Refused,
        };
        let status = match &failure {
            Refused { status, .. } => status.code,
            CredentialGone(_) | Hibernated(_) => 422,
            Other(_) => 502,
        };
        Self::reworded(status, failure.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_GATEWAY), Json(self))
            .into_response()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_keeps_the_browser_from_trying_again() {
        let call = |status| anyhow::Error::from(CallFailed { status, message: String::new() });
        let outage =
            nigari_kube_ext::garden::failure::Failure::Other("connection refused".into()).into();
        let statuses =
            [call(None), call(Some(503)), outage, call(Some(401)), anyhow::anyhow!("no")];
        assert_eq!(statuses.map(|it| Failure::from(it).status), [502, 503, 502, 401, 422]);
    }
}
