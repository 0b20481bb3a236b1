//! The two admission webhooks.

mod access;
mod denial;
mod mutate;
mod policy;
mod rules;
mod syntax;
mod update;

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State},
    routing::post,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::ResourceExt;
use nigari_api::terminal::{Terminal, text};
pub use policy::shares_quota;
use serde::Deserialize;
use serde_json::{Value, json};

use self::{access::Reviewer, denial::Denial};
use crate::context::Context;

pub const MUTATE_PATH: &str = "/mutate-terminal";
pub const VALIDATE_PATH: &str = "/validate-terminal";
/// Twice the largest object that an API server accepts, and some more.
const MAX_REVIEW_BYTES: usize = 7 << 20;

struct Admission {
    context: Arc<Context>,
    reviewer: Reviewer,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review {
    api_version: String,
    request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    uid: String,
    #[serde(default)]
    namespace: String,
    user_info: UserInfo,
    object: Value,
    old_object: Option<Value>,
}

pub fn routes(context: Arc<Context>) -> Router {
    let mutate = async |body: Bytes| mutate(&body);
    let validate = async |State(admission): State<Arc<Admission>>, body: Bytes| {
        admission.validate(&body).await
    };
    Router::new()
        .route(MUTATE_PATH, post(mutate))
        .route(VALIDATE_PATH, post(validate))
        .layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES))
        .with_state(Arc::new(Admission { reviewer: Reviewer::default(), context }))
}

fn parse(body: &[u8]) -> Result<Review, Json<Value>> {
    serde_json::from_slice(body).map_err(|error| {
        let denial = Denial::malformed(format!("this is no AdmissionReview: {error}"));
        envelope("admission.k8s.io/v1", "", denial.response())
    })
}

fn envelope(api_version: &str, uid: &str, mut response: Value) -> Json<Value> {
    response["uid"] = uid.into();
    Json(json!({ "apiVersion": api_version, "kind": "AdmissionReview", "response": response }))
}

fn mutate(body: &[u8]) -> Result<Json<Value>, Json<Value>> {
    let Review { api_version, request } = parse(body)?;
    let response = match mutate::patch(&request, Timestamp::now()) {
        Ok(patch) => json!({
            "allowed": true,
            "patchType": "JSONPatch",
            "patch": STANDARD.encode(patch.to_string()),
        }),
        Err(denial) => denial.response(),
    };
    Ok(envelope(&api_version, &request.uid, response))
}

impl Admission {
    async fn validate(&self, body: &[u8]) -> Result<Json<Value>, Json<Value>> {
        let Review { api_version, request } = parse(body)?;
        let response = match self.judge(&request).await {
            Ok(()) => json!({ "allowed": true }),
            Err(denial) => {
                self.context.metrics.denials.inc();
                let (namespace, user) = (&request.namespace, text(&request.user_info.username));
                tracing::info!(namespace, user, "denied a Terminal: {}", denial.message);
                denial.response()
            }
        };
        Ok(envelope(&api_version, &request.uid, response))
    }

    async fn judge(&self, request: &Request) -> Result<(), Denial> {
        let Request { object, old_object, user_info: user, .. } = request;
        let config = &self.context.config;
        // A Terminal's removal is always allowed, even if the rules have changed since its
        // admission.
        if old_object.as_ref().is_some_and(|old| update::is_only_removal(old, object)) {
            return Ok(());
        }
        rules::size(object, old_object.is_some(), config)?;
        let mut terminal = Terminal::deserialize(object)
            .map_err(|error| Denial::malformed(format!("this is no Terminal: {error}")))?;
        terminal.metadata.namespace = Some(request.namespace.clone());
        if let Some(old) = old_object {
            update::check(old, object, text(&user.username))?;
        }
        rules::heartbeat(terminal.annotations(), Timestamp::now())?;
        rules::spec(&terminal.spec, config)?;
        if old_object.is_some() {
            return self.reviewer.check_lately(&self.context, &terminal, user).await;
        }
        rules::distinct_bindings(&terminal.spec.target)?;
        policy::check(&terminal.spec, config)?;
        self.reviewer.check(&self.context, &terminal, user).await?;
        policy::quota(&self.context, &terminal).await
    }
}
