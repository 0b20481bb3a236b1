//! The routes for logging in, with a pasted token or through the identity provider, and out.

use std::sync::Arc;

use axum::{
    Extension, Json,
    extract::State,
    http::{HeaderMap, HeaderName, header},
    response::{AppendHeaders, IntoResponse, Redirect, Response},
};
use nigari_base::digest::sha256;
use nigari_kube_ext::cluster::user_name;
use serde::Deserialize;
use serde_json::{Value, json};
use url::{Url, form_urlencoded::Serializer};

use crate::{
    Audience,
    failure::{Failure, Result},
    identity::{ConsoleState, KEY_COOKIE, User, cookie, login_id, random_secret},
    logouts::LoginId,
    oidc::{Flow, Provider, refusal},
    sealed::{Key, Login, expired},
};

const FLOW_SECONDS: u32 = 600;
/// It goes into a header, and a proxy allows all of them together only 4 KiB.
const MAX_PROBLEM_BYTES: usize = 512;

type Cookies = AppendHeaders<Vec<(HeaderName, String)>>;

#[derive(Deserialize)]
pub struct Pasted {
    token: String,
}

#[derive(Deserialize)]
pub struct Kept {
    sealed: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    code: String,
    state: String,
    error: String,
    error_description: String,
}

/// The logged-in user, if any, and the login method.
pub async fn session(
    State(console): State<Arc<ConsoleState>>,
    user: Result<User>,
) -> Result<Json<Value>> {
    let known = async {
        let caller = user?;
        let name = user_name(&caller.0.client).await?;
        let (home, user) = (caller.home(&name), &caller.0);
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
) -> Result<(Cookies, Json<Value>)> {
    let login = Login { token: token.trim().to_owned(), ..Login::default() };
    let (cookies, sealed) = log_in(&console, &headers, &login).await?;
    Ok((cookies, Json(json!({ "sealed": sealed }))))
}

/// Ends the login on every replica, also one whose token has expired and could be renewed.
pub async fn log_out(
    State(console): State<Arc<ConsoleState>>,
    headers: HeaderMap,
    login: Option<Extension<Login>>,
) -> Result<Cookies> {
    if let Some((id, Extension(login))) = login_id(&headers).zip(login) {
        match name_in(&console, login).await {
            // Such a login is of no use, and anyone could make enough of them to fill the list.
            Err(failure) if failure.status == 401 => {}
            name => console.logouts.end(id, &name.unwrap_or_default()).await?,
        }
    }
    Ok(AppendHeaders(vec![set_cookie(&console, &headers, KEY_COOKIE, "", None)]))
}

/// Whom the cluster takes a login for, after a renewal if it needs one. Empty if that fails.
async fn name_in(console: &ConsoleState, login: Login) -> Result<String> {
    let name = async |token| Ok::<_, Failure>(user_name(&console.admit(token)?.client).await?);
    let has_provider = matches!(console.audience, Audience::Many { oidc: Some(_), .. });
    match (name(&login.token).await, login.refresh_token.clone().filter(|_| has_provider)) {
        (Err(failure), Some(refresh_token)) if failure.status == 401 => {
            // A refusal may mean that a copy of the login has used the token, and still works.
            let renewed = async {
                let token = provider(console).await?.refresh(refresh_token).await?.token;
                Ok::<_, Failure>(user_name(&console.admit(&token)?.client).await?)
            };
            Ok(renewed.await.unwrap_or_default())
        }
        (name, _) => name,
    }
}

/// Sends the browser to the provider, or to the login page with a problem to show.
pub async fn begin(State(console): State<Arc<ConsoleState>>, headers: HeaderMap) -> Response {
    let (url, Flow { state, nonce, verifier }) = match provider(&console).await {
        Ok(provider) => provider.begin(),
        Err(Failure { message, .. }) => {
            let problem = &message[..message.floor_char_boundary(MAX_PROBLEM_BYTES)];
            let query = Serializer::new(String::new()).append_pair("problem", problem).finish();
            return Redirect::to(&format!("/?{query}")).into_response();
        }
    };
    let flow = set_cookie(
        &console,
        &headers,
        &flow_cookie(&state),
        &format!("{nonce}.{verifier}"),
        Some(FLOW_SECONDS),
    );
    ([flow], Redirect::to(url.as_str())).into_response()
}

/// Takes what the provider has sent to the page at `/auth/callback`.
pub async fn finish(
    State(console): State<Arc<ConsoleState>>,
    headers: HeaderMap,
    Json(given): Json<Parameters>,
) -> Result<(Cookies, Json<Value>)> {
    let name = flow_cookie(&given.state);
    let Some((nonce, verifier)) = cookie(&headers, &name).and_then(|it| it.split_once('.')) else {
        return Err(Failure::new(400, "This login was not begun here, or has taken too long"));
    };
    let flow = Flow { state: given.state.clone(), nonce: nonce.into(), verifier: verifier.into() };
    if given.code.is_empty() {
        return Err(refusal(&given.error, &given.error_description));
    }
    let login = provider(&console).await?.redeem(given.code, flow).await?;
    let (mut cookies, sealed) = log_in(&console, &headers, &login).await?;
    cookies.0.push(set_cookie(&console, &headers, &name, "", None));
    Ok((cookies, Json(json!({ "sealed": sealed }))))
}

/// Each login that is under way has its own, since several tabs may begin one.
fn flow_cookie(state: &str) -> String {
    format!("nigari-login-{}", &sha256(state.as_bytes())[..16])
}

/// Refreshes a login. A 401 means that it has ended for good.
pub async fn renew(
    State(console): State<Arc<ConsoleState>>,
    headers: HeaderMap,
    Json(Kept { sealed }): Json<Kept>,
) -> Result<Json<Value>> {
    let key = console.key(&headers).ok_or_else(expired)?;
    let refresh_token = key.open(sealed.as_bytes()).and_then(|login| login.refresh_token);
    let refresh_token = refresh_token.ok_or_else(expired)?;
    // The cluster is not asked here: its outage would lose the only valid refresh token.
    let shared = console.clone();
    let refresh =
        async move { seal(Some(key), &provider(&shared).await?.refresh(refresh_token).await?) };
    Ok(Json(json!({ "sealed": console.refreshes.once(&sealed, refresh).await? })))
}

/// Checks the token with the cluster, and seals it.
async fn log_in(
    console: &ConsoleState,
    headers: &HeaderMap,
    login: &Login,
) -> Result<(Cookies, String)> {
    if let Audience::One(_) = console.audience {
        return Err(Failure::new(404, "Open the address that the console has printed"));
    }
    match user_name(&console.admit(&login.token)?.client).await.map_err(Failure::from) {
        Err(failure) if failure.status == 401 => {
            return Err(Failure::new(401, "The cluster does not accept this token"));
        }
        known => known?,
    };
    // Tabs that log in one after the other share a key, so that one logout ends them all.
    let known = cookie(headers, KEY_COOKIE).filter(|it| console.key_from(it).is_some());
    let secret = known
        .map_or_else(|| random_secret().map(|it| LoginId::cookie(&it)), |it| Ok(it.to_owned()))?;
    let cookie = set_cookie(console, headers, KEY_COOKIE, &secret, None);
    Ok((AppendHeaders(vec![cookie]), seal(console.key_from(&secret), login)?))
}

fn seal(key: Option<Key>, login: &Login) -> Result<String> {
    key.and_then(|key| key.seal(login)).ok_or(Failure::new(500, "Failed to seal the login"))
}

/// An empty value removes the cookie. Without `seconds` it lasts until the browser is closed.
fn set_cookie(
    console: &ConsoleState,
    headers: &HeaderMap,
    name: &str,
    value: &str,
    seconds: Option<u32>,
) -> (HeaderName, String) {
    let origin =
        console.url().map(Url::as_str).or_else(|| headers.get(header::ORIGIN)?.to_str().ok());
    let secure = if origin.is_some_and(|it| it.starts_with("https:")) { "; Secure" } else { "" };
    let seconds = if value.is_empty() { Some(0) } else { seconds };
    let age = seconds.map(|it| format!("; Max-Age={it}")).unwrap_or_default();
    (
        header::SET_COOKIE,
        format!("{name}={value}; HttpOnly; Path=/api; SameSite=Strict{secure}{age}"),
    )
}

async fn provider(console: &ConsoleState) -> Result<Provider<'_>> {
    match &console.audience {
        Audience::Many { oidc: Some(oidc), url: Some(url), .. } => {
            Provider::discover(oidc, url).await
        }
        _ => Err(Failure::new(404, "No identity provider is set up")),
    }
}
