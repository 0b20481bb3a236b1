//! The entries of the outputs artifact.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// One entry of `output -json`, kept raw so that numbers keep every digit and JSON its layout.
#[derive(Serialize, Deserialize)]
pub struct Output<'a> {
    /// The engine's type constraint.
    #[serde(rename = "type", borrow)]
    pub kind: &'a RawValue,
    /// The value, as the engine printed it.
    #[serde(borrow)]
    pub value: &'a RawValue,
    /// Whether the module marks it as sensitive.
    #[serde(default)]
    pub sensitive: bool,
    /// Added by the runner: the value holds no secret.
    #[serde(default)]
    pub plain: bool,
}
