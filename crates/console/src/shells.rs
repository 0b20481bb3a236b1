//! Joins a WebSocket to a shell, and sends heartbeats while the browser is connected.
//!
//! If the socket closes without `ended` or a failure, the browser connects again.

use std::time::Duration;

use axum::{extract::Query, response::Response};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::AttachedProcess};
use nigari_api::terminal::{CONTAINER, CREATED_BY, Side, Terminal};
use nigari_client::{
    break_glass,
    break_glass::BreakGlassSession,
    session::{HeartbeatResult, Progress, is_refusal},
    terminals::entry::{attend, close, heartbeat, host, until_running},
};
use nigari_kube_ext::cluster::user_name;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    failure::{Failure, Result},
    identity::At,
    relay::{Over, Window, params, relay},
    renewal::refused,
    socket::{self, Logout, Socket},
};

const HEARTBEAT: Duration = Duration::from_secs(5);
const START_LIMIT: Duration = Duration::from_mins(10);
const DIAL_LIMIT: Duration = Duration::from_secs(30);
/// A shell outlasts its page by about this long, so a logout in that time must still end it.
const AFTERLIFE: Duration = Duration::from_mins(5);

#[derive(Deserialize)]
pub struct Session {
    /// The id that the browser chose for the session, so that it can reconnect.
    request: jiff::Timestamp,
}

/// Runs `end` if the person logs out before the guard is dropped, or soon after.
fn at_logout(logout: Logout, end: impl Future<Output: Send> + Send + 'static) -> DropGuard {
    let left = CancellationToken::new();
    let guard = left.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! {
            () = logout => drop(timeout(DIAL_LIMIT, end).await),
            () = async { left.cancelled().await; sleep(AFTERLIFE).await } => {}
        }
    });
    guard
}

pub async fn terminal(at: At, socket: Socket) -> Response {
    socket::serve_with_logout(socket, async move |user, logout, outbox, inbox| {
        let (api, window) = (user.api::<Terminal>(&at.namespace), Window::default());
        let (garden, terminal) = (&user.0, &api.get(&at.name).await?);
        let owner = terminal.annotations().get(CREATED_BY).cloned().unwrap_or_default();
        if owner != user_name(&garden.client).await? {
            return Err(Failure::new(
                403,
                format!("This is the shell of {owner}. If it is recorded, it can be watched"),
            ));
        }
        let _open = at_logout(logout, async move { close(&api, &at.name).await });
        let visit = async {
            let tell = |message: &str| outbox.offer(json!({ "progress": message }));
            let status = until_running(garden, terminal, START_LIMIT, Progress::to(&tell)).await?;
            let facts = json!({ "roles": terminal.spec.target.roles(), "isRecorded": status.recording.is_some(), "endsAt": status.access_ends_at });
            outbox.send(json!({ "facts": facts })).await;
            let pods = Api::<Pod>::namespaced(
                host(&user.latest(), terminal).await?.client,
                terminal.spec.namespace(Side::Host),
            );
            let remote = dial(pods.attach(&terminal.spec.name(""), &params(CONTAINER))).await?;
            relay(remote, &outbox, inbox, &window).await
        };
        let (watchers, mut changes) = tokio::sync::watch::channel(Vec::new());
        let tell = |names: &[String]| drop(watchers.send_replace(names.to_vec()));
        // Unlike progress, this must not be dropped when the queue is full.
        let announce = async {
            while changes.changed().await.is_ok() {
                let names = changes.borrow_and_update().clone();
                outbox.send(json!({ "watchers": names })).await;
            }
            Ok(Over::Dropped)
        };
        let visit = async {
            tokio::select! {
                over = attend(garden, terminal, &tell, visit) => over.map_err(|why| Failure::new(410, why))?,
                over = announce => over,
            }
        };
        let over =
            while_alive(visit, || heartbeat(garden, terminal, window.lock().clone())).await?;
        outbox.send(json!({ "ended": over != Over::Dropped })).await;
        Ok(())
    })
}

pub async fn break_glass(at: At, Query(session): Query<Session>, socket: Socket) -> Response {
    socket::serve_with_logout(socket, async move |user, logout, outbox, inbox| {
        let session = BreakGlassSession::ask(
            &user.0.client,
            &at.namespace,
            &at.name,
            session.request.to_string(),
        )
        .await?;
        let own = session.clone();
        let _open = at_logout(logout, async move { own.end().await });
        let visit = async {
            let tell = |message: &str| outbox.offer(json!({ "progress": message }));
            let pod = timeout(START_LIMIT, session.until_open(Progress::to(&tell))).await;
            let pod = pod.map_err(|_| Failure::new(408, "The session did not open in time"))??;
            outbox.send(json!({ "facts": { "roles": [], "isRecorded": true } })).await;
            let pods = user.api::<Pod>(&at.namespace);
            let remote =
                dial(pods.exec(&pod, session.command(&[]), &params(break_glass::CONTAINER)))
                    .await?;
            match relay(remote, &outbox, inbox, &Window::default()).await? {
                Over::HungUp => session
                    .why_ended()
                    .await
                    .map_or(Ok(Over::Ended), |why| Err(Failure::new(410, why))),
                over => Ok(over),
            }
        };
        let outcome = while_alive(visit, || session.heartbeat()).await;
        if !outcome
            .as_ref()
            .map_or_else(|failure| failure.status >= 500, |over| *over == Over::Dropped)
        {
            session.end().await?;
        }
        outbox.send(json!({ "ended": outcome? != Over::Dropped })).await;
        Ok(())
    })
}

async fn while_alive<F: Future<Output = anyhow::Result<HeartbeatResult>>>(
    visit: impl Future<Output = Result<Over>>,
    heartbeat: impl Fn() -> F,
) -> Result<Over> {
    let beat = async {
        loop {
            match heartbeat().await.map_err(Failure::from) {
                Ok(HeartbeatResult::Gone(why)) => return Failure::new(410, why),
                // Report it now, or the shell would end later, unexplained, for lack of heartbeats.
                Err(failure) if failure.status == 401 => return refused(),
                _ => sleep(HEARTBEAT).await,
            }
        }
    };
    tokio::select! {
        over = visit => over,
        failure = beat => Err(failure),
    }
}

async fn dial(
    call: impl Future<Output = kube::Result<AttachedProcess>>,
) -> Result<AttachedProcess> {
    match timeout(DIAL_LIMIT, call)
        .await
        .map_err(|_| Failure::new(504, "The pod did not answer"))?
    {
        Err(error) if is_refusal(&error, 403) => {
            Err(Failure::new(403, "A shell needs get and create on pods/attach or pods/exec"))
        }
        dialled => Ok(dialled?),
    }
}
