//! Logging in: with a pasted token, or by OpenID Connect's code flow with PKCE.
//!
//! The ID token is not verified here. It is the person's credential for the API server, which
//! verifies it at each request.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{Query, State},
    http::{HeaderMap, HeaderName, header},
    response::{AppendHeaders, IntoResponse, Redirect, Response},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use nigari_kube_ext::cluster::user_name;
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Value, json};
use url::{Url, form_urlencoded::Serializer};

use crate::{
    Audience,
    failure::{Failure, Result},
    identity::{
        COOKIE_BYTES, ConsoleState, MAX_COOKIES, TOKEN_COOKIE, User, cookie, random_secret,
    },
};

const FLOW_COOKIE: &str = "nigari-login";
const PROVIDER_LIMIT: Duration = Duration::from_secs(15);
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// An identity provider whose ID tokens the API server accepts. Has no `Debug`.
pub struct Oidc {
    /// Its issuer URL.
    pub issuer: Url,
    /// The client, which must be among the API server's audiences.
    pub client_id: String,
    /// Absent for a public client.
    pub client_secret: Option<String>,
    /// Scopes to request besides `openid`.
    pub scopes: Vec<String>,
}

type Cookies = AppendHeaders<Vec<(HeaderName, String)>>;

#[derive(Deserialize)]
pub struct Pasted {
    token: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    next: String,
    code: String,
    state: String,
    error: String,
}

/// The logged-in user, if any, and the login method.
pub async fn session(
    State(console): State<Arc<ConsoleState>>,
    user: Result<User>,
) -> Result<Json<Value>> {
    let known = async {
        let User(user) = user?;
        let name = user_name(&user.client).await?;
        let of_account =
            name.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split(':').next());
        let home = user.namespace.as_deref().or(user.context_namespace.as_deref()).or(of_account);
        Ok::<_, Failure>(
            json!({ "name": name, "cluster": user.cluster_name, "namespace": home, "only": user.namespace }),
        )
    };
    let user = known
        .await
        .or_else(|failure| if failure.status == 401 { Ok(Value::Null) } else { Err(failure) })?;
    let login = match &console.audience {
        Audience::One(_) => "local",
        Audience::Many { oidc: None, .. } => "token",
        Audience::Many { .. } => "oidc",
    };
    Ok(Json(json!({ "user": user, "login": login })))
}

pub async fn with_token(
    State(console): State<Arc<ConsoleState>>,
    headers: HeaderMap,
    Json(Pasted { token }): Json<Pasted>,
) -> Result<Cookies> {
    log_in(&console, &headers, token.trim()).await
}

pub async fn log_out(State(console): State<Arc<ConsoleState>>, headers: HeaderMap) -> Cookies {
    token_cookies(&console, &headers, "")
}

async fn log_in(console: &ConsoleState, headers: &HeaderMap, token: &str) -> Result<Cookies> {
    if let Audience::One(_) = console.audience {
        return Err(Failure::new(404, "Open the address that the console has printed"));
    }
    match user_name(&console.admit(token)?.client).await.map_err(Failure::from) {
        Err(failure) if failure.status == 401 => {
            Err(Failure::new(401, "The cluster does not accept this token"))
        }
        known => known.map(|_| token_cookies(console, headers, token)),
    }
}

fn set_cookie(
    console: &ConsoleState,
    headers: &HeaderMap,
    name: &str,
    value: &str,
    attributes: &str,
) -> (HeaderName, String) {
    let origin =
        console.url().map(Url::as_str).or_else(|| headers.get(header::ORIGIN)?.to_str().ok());
    let secure = if origin.is_some_and(|it| it.starts_with("https:")) { "; Secure" } else { "" };
    let removal = if value.is_empty() { "; Max-Age=0" } else { "" };
    (header::SET_COOKIE, format!("{name}={value}; HttpOnly; {attributes}{secure}{removal}"))
}

fn token_cookies(console: &ConsoleState, headers: &HeaderMap, token: &str) -> Cookies {
    let mut pieces = token.as_bytes().chunks(COOKIE_BYTES).map(String::from_utf8_lossy);
    let piece = |index| {
        let (name, value) = (format!("{TOKEN_COOKIE}{index}"), pieces.next().unwrap_or_default());
        set_cookie(console, headers, &name, &value, "Path=/api; SameSite=Strict")
    };
    AppendHeaders((0..MAX_COOKIES).map(piece).collect())
}

/// The OIDC provider, and the callback URL.
fn provider(console: &ConsoleState) -> Result<(&Oidc, String)> {
    match &console.audience {
        Audience::Many { oidc: Some(oidc), url: Some(url), .. } => {
            Ok((oidc, format!("{}/auth/callback", url.origin().ascii_serialization())))
        }
        _ => Err(Failure::new(404, "No identity provider is set up")),
    }
}

/// Turns a failure into a redirect to the login page, which shows it.
fn redirect_on_failure(outcome: Result<Response>) -> Response {
    outcome.unwrap_or_else(|failure| {
        let query =
            Serializer::new(String::new()).append_pair("problem", &failure.message).finish();
        Redirect::to(&format!("/?{query}")).into_response()
    })
}

pub async fn begin(
    State(console): State<Arc<ConsoleState>>,
    headers: HeaderMap,
    Query(asked): Query<Parameters>,
) -> Response {
    let go = async {
        let (oidc, callback) = provider(&console)?;
        let (state, verifier) = (random_secret()?, random_secret()?);
        let mut url = oidc.endpoint("authorization_endpoint").await?;
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &oidc.client_id),
            ("redirect_uri", &callback),
            ("scope", format!("openid {}", oidc.scopes.join(" ")).trim()),
            ("state", &state),
            ("code_challenge", &URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()))),
            ("code_challenge_method", "S256"),
        ]);
        let flow = format!("{state}.{verifier}.{}", URL_SAFE_NO_PAD.encode(own_path(&asked.next)));
        let flow = set_cookie(
            &console,
            &headers,
            FLOW_COOKIE,
            &flow,
            "Path=/auth; SameSite=Lax; Max-Age=600",
        );
        Ok(([flow], Redirect::to(url.as_str())).into_response())
    };
    redirect_on_failure(go.await)
}

pub async fn finish(
    State(console): State<Arc<ConsoleState>>,
    headers: HeaderMap,
    Query(given): Query<Parameters>,
) -> Response {
    let go = async {
        let (oidc, callback) = provider(&console)?;
        let flow = Vec::from_iter(cookie(&headers, FLOW_COOKIE).unwrap_or_default().split('.'));
        let (verifier, next) = match flow[..] {
            [state, verifier, next] if state == given.state => (verifier, next),
            _ => {
                return Err(Failure::new(
                    400,
                    "This login was not begun here, or has taken too long",
                ));
            }
        };
        if given.code.is_empty() {
            return Err(Failure::new(
                401,
                format!("The identity provider has refused: {}", given.error),
            ));
        }
        let mut cookies =
            log_in(&console, &headers, &oidc.redeem(&given.code, verifier, &callback).await?)
                .await?;
        cookies.0.push(set_cookie(&console, &headers, FLOW_COOKIE, "", "Path=/auth"));
        let next = URL_SAFE_NO_PAD.decode(next).unwrap_or_default();
        Ok((cookies, Redirect::to(own_path(&String::from_utf8_lossy(&next)))).into_response())
    };
    redirect_on_failure(go.await)
}

/// `path` if it stays on this site, and otherwise the front page.
fn own_path(path: &str) -> &str {
    let is_plain =
        path.len() <= 2048 && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_plain && path.starts_with('/') && !path.starts_with("//") { path } else { "/" }
}

impl Oidc {
    async fn endpoint(&self, name: &str) -> Result<Url> {
        let issuer = self.issuer.as_str().trim_end_matches('/');
        let known =
            self.ask(|http| http.get(format!("{issuer}/.well-known/openid-configuration"))).await?;
        let url = known[name].as_str().and_then(|url| Url::parse(url).ok());
        let is_theirs = known["issuer"].as_str().map(|it| it.trim_end_matches('/')) == Some(issuer);
        let url = url.filter(|url| is_theirs && url.scheme() == self.issuer.scheme());
        url.ok_or(Failure::new(502, format!("{issuer} names another issuer, or no usable {name}")))
    }

    async fn redeem(&self, code: &str, verifier: &str, callback: &str) -> Result<String> {
        let url = self.endpoint("token_endpoint").await?;
        let fields = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", verifier),
            ("redirect_uri", callback),
            ("client_id", &self.client_id),
        ];
        let form = Serializer::new(String::new()).extend_pairs(fields).finish();
        let encode =
            |text: &str| String::from_iter(url::form_urlencoded::byte_serialize(text.as_bytes()));
        let granted = self.ask(|http| {
            let request = http
                .post(url)
                .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
                .body(form);
            self.client_secret.iter().fold(request, |it, secret| {
                it.basic_auth(encode(&self.client_id), Some(encode(secret)))
            })
        });
        let granted = granted.await?;
        let refusal = || {
            Failure::new(
                502,
                format!(
                    "The identity provider gave no ID token: {}",
                    granted["error"].as_str().unwrap_or("no reason")
                ),
            )
        };
        granted["id_token"].as_str().map(str::to_owned).ok_or_else(refusal)
    }

    async fn ask(
        &self,
        request: impl FnOnce(reqwest::Client) -> reqwest::RequestBuilder,
    ) -> Result<Value> {
        let failed = |error: reqwest::Error| {
            Failure::new(
                502,
                format!(
                    "Failed to reach {}: {}",
                    self.issuer,
                    nigari_base::errors::error_chain(&error.without_url())
                ),
            )
        };
        let http = nigari_base::http::http_client(|builder| {
            let builder =
                builder.timeout(PROVIDER_LIMIT).redirect(reqwest::redirect::Policy::none());
            // Only an issuer on loopback may have plain HTTP.
            if self.issuer.scheme() == "http" { builder.no_proxy() } else { builder }
        });
        let (mut response, mut body) =
            (request(http.map_err(failed)?).send().await.map_err(failed)?, Vec::new());
        while let Some(chunk) =
            response.chunk().await.map_err(failed)?.filter(|_| body.len() <= MAX_ANSWER_BYTES)
        {
            body.extend(chunk);
        }
        Ok(serde_json::from_slice(&body).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_never_redirects_to_another_site() {
        assert_eq!(own_path("/objects/a/b?tab=plan"), "/objects/a/b?tab=plan");
        for path in [
            "https://other.example",
            "//other.example",
            "/\\other.example",
            "/\t/other.example",
            "",
        ] {
            assert_eq!(own_path(path), "/");
        }
    }
}
