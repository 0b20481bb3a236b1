//! The admission webhooks: two for Terminals, and one for access policies and requests.

mod access;
mod access_policy;
mod access_request;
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
use nigari_api::access::{ADMITTED, GRANTED_BY};
use nigari_api::terminal::{Terminal, text};
pub use policy::shares_quota;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use self::{access::Reviewer, denial::Denial};
use crate::{context::Context, grants::Signed};

pub const MUTATE_PATH: &str = "/mutate-terminal";
pub const VALIDATE_PATH: &str = "/validate-terminal";
pub const ACCESS_PATH: &str = "/admit-access";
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

impl Request {
    /// The object, and the one that it replaces.
    fn objects<K: DeserializeOwned + ResourceExt>(&self) -> Result<(K, Option<K>), Denial> {
        let read = |object: &Value| {
            let read = serde_path_to_error::deserialize::<_, K>(object);
            let mut object = read.map_err(|error| Denial::malformed(error.to_string()))?;
            object.meta_mut().namespace = Some(self.namespace.clone()).filter(|it| !it.is_empty());
            Ok(object)
        };
        Ok((read(&self.object)?, self.old_object.as_ref().map(read).transpose()?))
    }
}

pub fn routes(context: Arc<Context>) -> Router {
    let mutate = async |body: Bytes| mutate(&body);
    let validate = async |State(admission): State<Arc<Admission>>, body: Bytes| {
        admission.validate(&body).await
    };
    let access = async |State(admission): State<Arc<Admission>>, body: Bytes| {
        admission.admit_access(&body).await
    };
    Router::new()
        .route(ACCESS_PATH, post(access))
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

fn patched(outcome: Result<json_patch::Patch, Denial>) -> Value {
    match outcome {
        Ok(patch) => {
            json!({ "allowed": true, "patchType": "JSONPatch", "patch": STANDARD.encode(patch.to_string()) })
        }
        Err(denial) => denial.response(),
    }
}

fn mutate(body: &[u8]) -> Result<Json<Value>, Json<Value>> {
    let Review { api_version, request } = parse(body)?;
    let response = patched(mutate::patch(&request, Timestamp::now()));
    Ok(envelope(&api_version, &request.uid, response))
}

impl Admission {
    /// Checks a policy or a request, completes it, and signs its spec.
    async fn admit_access(&self, body: &[u8]) -> Result<Json<Value>, Json<Value>> {
        let Review { api_version, request } = parse(body)?;
        let admit = async {
            let mut object = request.object.clone();
            let statement = match object["kind"].as_str() {
                Some("AccessPolicy") => access_policy::admit(&self.context, &request).await?,
                _ => {
                    let admitted = access_request::admit(&self.context, &request).await?;
                    object["spec"] = json!(admitted.spec);
                    admitted.statement()
                }
            };
            let signer = self.context.recordings.signer().await.map_err(Denial::internal)?;
            json_patch::merge(
                &mut object,
                &json!({ "metadata": { "annotations": { ADMITTED: signer.sign(&statement) } } }),
            );
            Ok(json_patch::diff(&request.object, &object))
        };
        Ok(envelope(&api_version, &request.uid, patched(admit.await)))
    }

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
        let is_granted = terminal.annotations().contains_key(GRANTED_BY);
        if is_granted && !old_object.as_ref().is_some_and(|old| update::is_acceptance(old, object))
        {
            access_request::check_terminal(&self.context, &terminal, user).await?;
        }
        match (old_object.is_some(), is_granted) {
            (true, true) => return Ok(()),
            (true, false) => {
                return self.reviewer.check_lately(&self.context, &terminal, user).await;
            }
            _ => {}
        }
        rules::distinct_bindings(&terminal.spec.target)?;
        policy::check(&terminal.spec, config)?;
        if !is_granted {
            self.reviewer.check(&self.context, &terminal, user).await?;
        }
        policy::quota(&self.context, &terminal).await
    }
}
