//! Refusals, worded as Kubernetes words its field errors.

use std::fmt::Display;

use nigari_kube_ext::garden::failure::Failure;
use serde_json::{Value, json};

const MAX_QUOTED_BYTES: usize = 300;

#[derive(Debug, PartialEq, Eq)]
pub struct Denial {
    code: u16,
    pub message: String,
}

impl Denial {
    pub fn malformed(message: String) -> Self {
        Self { code: 400, message }
    }

    pub fn required(path: impl Display, why: impl Display) -> Self {
        Self::at(path, "Required value", why)
    }

    pub fn invalid(path: impl Display, value: &str, why: impl Display) -> Self {
        let value = nigari_base::text::shorten(value, MAX_QUOTED_BYTES);
        Self::at(path, &format!("Invalid value: {value:?}"), why)
    }

    pub fn duplicate(path: impl Display, value: &str, why: impl Display) -> Self {
        Self::at(path, &format!("Duplicate value: {value:?}"), why)
    }

    pub fn forbidden(path: impl Display, why: impl Display) -> Self {
        Self::at(path, "Forbidden", why)
    }

    /// For a check that could not be made. The request is denied.
    pub fn unchecked(path: impl Display, failure: &Failure) -> Self {
        Self::at(path, "Internal error", failure)
    }

    /// The same, for a failure of the manager's own reading or signing. Its code lets a client try again.
    pub fn internal(failure: Failure) -> Self {
        Self { code: 500, ..Self::unchecked("spec", &failure) }
    }

    fn at(path: impl Display, kind: &str, why: impl Display) -> Self {
        Self { code: 403, message: format!("{path}: {kind}: {why}") }
    }

    pub fn response(&self) -> Value {
        let reason = match self.code {
            400 => "BadRequest",
            500 => "InternalError",
            _ => "Forbidden",
        };
        let status = json!({ "code": self.code, "reason": reason, "message": self.message });
        json!({ "allowed": false, "status": status })
    }
}
