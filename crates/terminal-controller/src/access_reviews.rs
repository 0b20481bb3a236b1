//! TokenReviews and SubjectAccessReviews against the garden.

use axum::{
    Router,
    extract::{Request, State},
    http::{StatusCode, header::AUTHORIZATION},
    middleware::{Next, from_fn_with_state},
    response::Response,
};
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec, UserInfo},
    authorization::v1::{NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Client, api::PostParams};
use nigari_kube_ext::garden::failure::{Failure, call};

pub async fn is_allowed(
    garden: &Client,
    user: &UserInfo,
    question: SubjectAccessReviewSpec,
) -> Result<bool, Failure> {
    let UserInfo { username, groups, uid, extra } = user.clone();
    let spec = SubjectAccessReviewSpec { user: username, groups, uid, extra, ..question };
    let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
    let (api, params) = (Api::all(garden.clone()), PostParams::default());
    let answer = call("review the requester's access", api.create(&params, &review)).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

/// Requires a bearer token whose user may `get` the request's path.
pub fn with_authorization(routes: Router, garden: Client) -> Router {
    routes.layer(from_fn_with_state(garden, authorize))
}

async fn authorize(
    State(garden): State<Client>,
    request: Request,
    next: Next,
) -> Result<Response, StatusCode> {
    let unavailable = |failure: Failure| {
        tracing::warn!("{failure}");
        StatusCode::INTERNAL_SERVER_ERROR
    };
    let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let token = header.and_then(|value| value.strip_prefix("Bearer ")).map(str::to_owned);
    let spec =
        TokenReviewSpec { token: Some(token.ok_or(StatusCode::UNAUTHORIZED)?), audiences: None };
    let review = TokenReview { spec, ..TokenReview::default() };
    let (api, params) = (Api::all(garden.clone()), PostParams::default());
    let answer = call("review a token", api.create(&params, &review)).await.map_err(unavailable)?;
    let user = answer.status.filter(|it| it.authenticated == Some(true)).and_then(|it| it.user);
    let question = SubjectAccessReviewSpec {
        non_resource_attributes: Some(NonResourceAttributes {
            path: Some(request.uri().path().to_owned()),
            verb: Some("get".to_owned()),
        }),
        ..SubjectAccessReviewSpec::default()
    };
    let user = user.ok_or(StatusCode::UNAUTHORIZED)?;
    if !is_allowed(&garden, &user, question).await.map_err(unavailable)? {
        return Err(StatusCode::FORBIDDEN);
    }
    Ok(next.run(request).await)
}
