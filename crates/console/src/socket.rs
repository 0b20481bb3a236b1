//! WebSockets. A browser allows few plain connections to one host, so whatever is live uses these.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::{
    body::Bytes,
    extract::{
        FromRequestParts,
        ws::{Message, WebSocket, WebSocketUpgrade},
    },
    http::request::Parts,
    response::{IntoResponse, Response},
};
use futures::{
    FutureExt, SinkExt, StreamExt,
    future::{BoxFuture, OptionFuture, pending},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{interval, timeout},
};

use crate::{
    failure::{Failure, Result},
    identity::{ConsoleState, User, login_id},
    logouts::LoginId,
    renewal::{Renewal, until_refused},
    sealed::Key,
};

/// The longest is a sealed login.
const MAX_MESSAGE_BYTES: usize = 128 << 10;
const QUEUE: usize = 32;
const PING_INTERVAL: Duration = Duration::from_secs(20);
/// A browser answers pings even from a hidden tab.
const SILENCE_LIMIT: Duration = Duration::from_secs(75);

/// Sends messages to the browser, with backpressure.
#[derive(Clone)]
pub struct Outbox(mpsc::Sender<Message>);

pub type Inbox = mpsc::Receiver<Message>;

/// Resolves when the caller logs out, even after their socket has closed.
pub type Logout = BoxFuture<'static, ()>;

impl Outbox {
    pub async fn send(&self, message: impl Serialize) {
        let _ = self.0.send(Message::text(json!(message).to_string())).await;
    }

    /// Drops the message if the queue is full. For updates that the next one replaces.
    pub fn offer(&self, message: impl Serialize) {
        let _ = self.0.try_send(Message::text(json!(message).to_string()));
    }

    pub async fn send_bytes(&self, bytes: Vec<u8>) {
        let _ = self.0.send(Message::binary(bytes)).await;
    }
}

/// A request for a socket. A sealed login cannot come with it, and is asked for once it is open.
pub struct Socket {
    upgrade: WebSocketUpgrade,
    caller: Caller,
}

struct Caller {
    console: Arc<ConsoleState>,
    key: Option<Key>,
    login: Option<LoginId>,
    /// Whom a token in the headers names.
    by_header: Result<User>,
}

#[derive(Deserialize)]
struct LoginAnswer {
    sealed: String,
}

impl FromRequestParts<Arc<ConsoleState>> for Socket {
    type Rejection = Response;

    async fn from_request_parts(
        parts: &mut Parts,
        console: &Arc<ConsoleState>,
    ) -> Result<Self, Response> {
        let key = console.key(&parts.headers);
        let by_header = match User::from_request_parts(parts, console).await {
            Err(failure) if key.is_none() => return Err(failure.into_response()),
            by_header => by_header,
        };
        let upgrade = WebSocketUpgrade::from_request_parts(parts, console).await;
        let upgrade = upgrade.map_err(IntoResponse::into_response)?;
        Ok(Self {
            upgrade,
            caller: Caller {
                console: console.clone(),
                key,
                login: login_id(&parts.headers),
                by_header,
            },
        })
    }
}

impl Caller {
    /// Runs `work` as the caller, for no longer than their login lasts.
    async fn run<F: Future<Output = Result<()>>>(
        self,
        outbox: Outbox,
        answers: mpsc::Receiver<String>,
        work: impl FnOnce(User, Logout) -> F,
    ) -> Result<()> {
        let Self { console, key, login: id, by_header } = self;
        let mut renewal = key.map(|key| Renewal { console: console.clone(), key, outbox, answers });
        let login =
            OptionFuture::from(renewal.as_mut().map(Renewal::first)).await.transpose()?.flatten();
        let (Some(login), Some(mut renewal), Some(id)) = (login, renewal, id) else {
            let user = by_header?;
            return tokio::select! {
                outcome = work(user.clone(), pending().boxed()) => outcome,
                failure = until_refused(&user) => Err(failure),
            };
        };
        let user = User::new(console.admit(&login.token)?);
        tokio::select! {
            biased;
            () = console.logouts.until_logout(id.clone()) => Err(Failure::new(401, "You have logged out")),
            outcome = work(user.clone(), console.logouts.until_logout(id).boxed()) => outcome,
            ended = renewal.keep(&user, login) => ended,
        }
    }
}

/// Runs `work` until it or the login ends, or the browser disconnects. A failure is sent as the
/// last message.
pub fn serve<F>(
    socket: Socket,
    work: impl FnOnce(User, Outbox, Inbox) -> F + Send + 'static,
) -> Response
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    serve_with_logout(socket, |user, _, outbox, inbox| work(user, outbox, inbox))
}

/// The same, for work that leaves something to end at a logout.
pub fn serve_with_logout<F>(
    Socket { upgrade, caller }: Socket,
    work: impl FnOnce(User, Logout, Outbox, Inbox) -> F + Send + 'static,
) -> Response
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    upgrade
        .protocols(["nigari"])
        .max_message_size(MAX_MESSAGE_BYTES)
        .max_frame_size(MAX_MESSAGE_BYTES)
        .on_upgrade(async |socket: WebSocket| {
            let (mut sink, mut source) = socket.split();
            let ((to_browser, mut outgoing), (from_browser, inbox)) =
                (mpsc::channel(QUEUE), mpsc::channel(QUEUE));
            let (outbox, (answer, answers)) = (Outbox(to_browser), mpsc::channel(1));
            let is_known = &AtomicBool::new(false);
            let work = async move {
                let work = |user, logout| {
                    is_known.store(true, Ordering::Relaxed);
                    Box::pin(work(user, logout, outbox.clone(), inbox))
                };
                if let Err(failure) = caller.run(outbox.clone(), answers, work).await {
                    outbox.send(json!({ "failure": failure })).await;
                }
            };
            let write = async {
                let mut pings = interval(PING_INTERVAL);
                loop {
                    let message = tokio::select! {
                        message = outgoing.recv() => message.unwrap_or(Message::Close(None)),
                        _ = pings.tick() => Message::Ping(Bytes::new()),
                    };
                    let is_last = matches!(message, Message::Close(_));
                    if !matches!(timeout(SILENCE_LIMIT, sink.send(message)).await, Ok(Ok(())))
                        || is_last
                    {
                        return;
                    }
                }
            };
            let read = async {
                let mut early_bytes = 0;
                while let Ok(Some(Ok(message))) = timeout(SILENCE_LIMIT, source.next()).await {
                    if let Message::Text(text) = &message
                        && let Ok(LoginAnswer { sealed }) = serde_json::from_str(text)
                    {
                        let _ = answer.try_send(sealed);
                    } else if matches!(message, Message::Text(_) | Message::Binary(_)) {
                        // Someone without a login must not fill the queue.
                        if !is_known.load(Ordering::Relaxed) {
                            early_bytes += message.clone().into_data().len();
                        }
                        if early_bytes > MAX_MESSAGE_BYTES {
                            return;
                        }
                        let _ = from_browser.send(message).await;
                    }
                }
            };
            tokio::select! {
                // Do not stop when `work` ends: `write` must drain the queue first.
                () = async { work.await; std::future::pending().await } => {}
                () = write => {}
                () = read => {}
            }
        })
}
