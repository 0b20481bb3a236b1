//! WebSockets. A browser allows few plain connections to one host, so whatever is live uses these.

use std::time::Duration;

use axum::{
    body::Bytes,
    extract::ws::{Message, WebSocket, WebSocketUpgrade},
    response::Response,
};
use futures::{SinkExt, StreamExt};
use serde::Serialize;
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{interval, timeout},
};

use crate::failure::Result;

const MAX_MESSAGE_BYTES: usize = 1 << 20;
const QUEUE: usize = 32;
const PING_INTERVAL: Duration = Duration::from_secs(20);
/// A browser answers pings even from a hidden tab.
const SILENCE_LIMIT: Duration = Duration::from_secs(75);

/// Sends messages to the browser, with backpressure.
#[derive(Clone)]
pub struct Outbox(mpsc::Sender<Message>);

pub type Inbox = mpsc::Receiver<Message>;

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

/// Runs `work` until it ends or the browser disconnects. A failure is sent as the last message.
pub fn serve<F>(
    upgrade: WebSocketUpgrade,
    work: impl FnOnce(Outbox, Inbox) -> F + Send + 'static,
) -> Response
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    upgrade.protocols(["nigari"]).max_message_size(MAX_MESSAGE_BYTES).on_upgrade(
        async |socket: WebSocket| {
            let (mut sink, mut source) = socket.split();
            let ((to_browser, mut outgoing), (from_browser, inbox)) =
                (mpsc::channel(QUEUE), mpsc::channel(QUEUE));
            let outbox = Outbox(to_browser);
            let work = async move {
                if let Err(failure) = Box::pin(work(outbox.clone(), inbox)).await {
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
                while let Ok(Some(Ok(message))) = timeout(SILENCE_LIMIT, source.next()).await {
                    if matches!(message, Message::Text(_) | Message::Binary(_)) {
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
        },
    )
}
