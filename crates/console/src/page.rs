//! The page, its assets, and the middleware for every request.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{Path, Request, State},
    http::{HeaderValue, Method, header},
    middleware::Next,
    response::{Html, IntoResponse, Response},
};

use crate::{
    failure::{Failure, Result},
    identity::{ConsoleState, random_secret},
};

macro_rules! built {
    ($name:literal) => {
        include_str!(concat!(env!("OUT_DIR"), "/", $name))
    };
}

/// Why this build has no front end. Empty if it has one.
pub const OBSTACLE: &str = built!("obstacle.txt");
const REQUEST_LIMIT: Duration = Duration::from_mins(1);
const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", "default-src 'none'; frame-ancestors 'none'"),
    ("cache-control", "no-store"),
    ("x-content-type-options", "nosniff"),
    // With no-referrer, browsers would send no origin either.
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

/// The nonce is for xterm.js's style sheets. Trusted Types are required and no policy is allowed,
/// so no string can be inserted as HTML.
pub async fn index() -> Result<Response> {
    let nonce = random_secret()?;
    let policy = format!(
        "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-{nonce}'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    );
    let page = include_str!("../web/index.html").replace("NONCE", &nonce);
    Ok(([(header::CONTENT_SECURITY_POLICY, policy)], Html(page)).into_response())
}

pub async fn asset(Path(name): Path<String>) -> Result<impl IntoResponse> {
    let (kind, text) = match name.as_str() {
        "main.js" => ("text/javascript; charset=utf-8", built!("main.js")),
        "main.css" => ("text/css; charset=utf-8", built!("main.css")),
        "icon.svg" => ("image/svg+xml", include_str!("../web/icon.svg")),
        _ => return Err(Failure::new(404, "There is no such asset")),
    };
    Ok(([(header::CONTENT_TYPE, kind)], text))
}

pub async fn guard(
    State(console): State<Arc<ConsoleState>>,
    request: Request,
    next: Next,
) -> Response {
    let acts = ![Method::GET, Method::HEAD].contains(request.method())
        || request.headers().contains_key(header::UPGRADE);
    let mut response = if acts && !console.is_own_origin(request.headers()) {
        Failure::new(403, "The request comes from another origin than the console's")
            .into_response()
    } else {
        let answered = tokio::time::timeout(REQUEST_LIMIT, next.run(request)).await;
        answered
            .map_err(|_| Failure::new(504, "The cluster did not answer in time"))
            .into_response()
    };
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
