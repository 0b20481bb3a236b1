//! What a request's failure looks like to the browser.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::Serialize;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, Serialize)]
pub struct Failure {
    pub status: u16,
    pub message: String,
}

impl Failure {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    /// Whether trying again cannot help.
    pub fn is_final(&self) -> bool {
        matches!(self.status, 401 | 403 | 404)
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let status = if let kube::Error::Api(status) = &error { status.code } else { 502 };
        Self::new(status, nigari_operator::api_message(&error))
    }
}

impl From<kube::runtime::watcher::Error> for Failure {
    fn from(error: kube::runtime::watcher::Error) -> Self {
        use kube::runtime::watcher::Error;
        match error {
            Error::InitialListFailed(cause)
            | Error::WatchStartFailed(cause)
            | Error::WatchFailed(cause) => cause.into(),
            Error::WatchError(status) => Self::new(status.code, status.message),
            other => Self::new(502, other.to_string()),
        }
    }
}

impl From<nigari_terraform::Problem> for Failure {
    fn from(problem: nigari_terraform::Problem) -> Self {
        Self::new(problem.http_status(), problem.to_string())
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::new(422, nigari_runner::error_chain(&*error))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_GATEWAY), Json(self))
            .into_response()
    }
}
