//! Webhooks that check a plan, and health checks that follow an apply.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// A check that must pass after an apply.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HealthCheck {
    /// A name for messages.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The protocol.
    #[serde(rename = "type")]
    pub protocol: HealthProtocol,
    /// For `http`: the URL to get.
    pub url: Option<String>,
    /// For `tcp`: the `host:port` to connect to.
    pub address: Option<String>,
    /// How long to wait for an answer.
    #[schemars(extend("default" = "20s"))]
    pub timeout: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "documented variants do not give a plain enum schema")]
pub enum HealthProtocol {
    Tcp,
    Http,
}

/// A service that may reject a plan.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Webhook {
    /// When it is called.
    #[schemars(extend("default" = "post-planning"))]
    pub stage: WebhookStage,
    /// Where the payload is posted.
    pub url: String,
    /// A template over the answer, which gives `true` to pass or `false` to reject.
    pub test_expression: String,
    /// Set to false to skip it.
    #[schemars(extend("default" = true))]
    pub enabled: Option<bool>,
    /// `SpecAndPlan`, `SpecOnly` or `PlanOnly`.
    #[schemars(extend("default" = "SpecAndPlan"))]
    pub payload_type: Option<String>,
    /// A template over the answer, for the message of a rejection.
    pub error_message_template: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[expect(missing_docs, reason = "documented variants do not give a plain enum schema")]
pub enum WebhookStage {
    PostPlanning,
}
