//! Keeps an open socket's login fresh, and says when it has ended.
//!
//! The socket never refreshes by itself. A refresh token may work only once, and the browser is the
//! one place that all of a person's tabs and all replicas share. So the socket asks the browser.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use nigari_kube_ext::cluster::user_name;
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use crate::{
    failure::{Failure, Result},
    identity::{ConsoleState, User},
    sealed::{Key, Login, expired},
    socket::Outbox,
};

const ANSWER_LIMIT: Duration = Duration::from_secs(75);
/// How soon a token that the cluster no longer accepts is noticed.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Renewal {
    pub console: Arc<ConsoleState>,
    pub key: Key,
    pub outbox: Outbox,
    /// The sealed texts that the browser sends.
    pub answers: mpsc::Receiver<String>,
}

impl Renewal {
    /// The login that the browser has now, if any.
    pub async fn first(&mut self) -> Result<Option<Login>> {
        let sealed = self.ask("show").await?;
        match self.key.open(sealed.as_bytes()) {
            Some(login) if login.has_expired() => {
                let login = self.next("renew").await?;
                if login.has_expired() { Err(expired()) } else { Ok(Some(login)) }
            }
            login => Ok(login),
        }
    }

    /// Gives `user` each new token, and returns when there is no valid one.
    pub async fn keep(&mut self, user: &User, mut login: Login) -> Result<()> {
        let name = user_name(&user.0.client).await?;
        loop {
            let left = login.expires_at.map_or(Duration::MAX, time_until);
            let step = timeout(left, self.check(user, &name, &login)).await;
            if let Some(newer) = step.map_err(|_| late())?? {
                login = newer;
            }
        }
    }

    /// Waits for the next check, and makes it. `None` if the cluster did not answer.
    async fn check(&mut self, user: &User, name: &str, login: &Login) -> Result<Option<Login>> {
        let renew_at = login.renew_at.filter(|_| login.refresh_token.is_some());
        let pause = match renew_at.map_or(CHECK_INTERVAL, time_until) {
            // The last try has failed. Spread the next over the time that is left.
            Duration::ZERO => login.expires_at.map_or(CHECK_INTERVAL, time_until) / 4,
            pause => pause,
        };
        sleep(pause.clamp(SHORTEST_PAUSE, CHECK_INTERVAL)).await;
        let is_due = renew_at.is_some_and(|at| at <= Timestamp::now());
        let newer = self.next(if is_due { "renew" } else { "show" }).await?;
        let connection = self.console.admit(&newer.token)?;
        match user_name(&connection.client).await.map_err(Failure::from) {
            Ok(same) if same == name => {
                user.switch_to(connection);
                Ok(Some(newer))
            }
            Ok(_) => Err(replaced()),
            Err(failure) if failure.status == 401 => Err(refused()),
            Err(_) => Ok(None),
        }
    }

    async fn next(&mut self, request: &str) -> Result<Login> {
        let sealed = self.ask(request).await?;
        let failure = if sealed.is_empty() { expired } else { replaced };
        self.key.open(sealed.as_bytes()).ok_or_else(failure)
    }

    async fn ask(&mut self, request: &str) -> Result<String> {
        self.outbox.send(json!({ "login": request })).await;
        timeout(ANSWER_LIMIT, self.answers.recv()).await.ok().flatten().ok_or_else(late)
    }
}

/// For a token that came in a header, and is never renewed.
pub async fn until_refused(user: &User) -> Failure {
    loop {
        sleep(CHECK_INTERVAL).await;
        if user_name(&user.0.client).await.is_err_and(|error| Failure::from(error).status == 401) {
            return refused();
        }
    }
}

pub fn refused() -> Failure {
    Failure::new(
        401,
        "The cluster no longer accepts your token. It has expired, or its account has gone",
    )
}

fn time_until(at: Timestamp) -> Duration {
    at.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}

/// The browser may only have been asleep, so this status lets it connect again.
fn late() -> Failure {
    Failure::new(503, "Your login was not renewed in time")
}

/// A new connection brings the new login's cookie.
fn replaced() -> Failure {
    Failure::new(503, "Another login has replaced this one")
}
