//! Copies between a browser's socket and one connection to a container.
//!
//! Binary messages are keys and output. The browser says how much output it has drawn, and gets only
//! a little more, so a flood slows the program down and fills no memory.

use axum::extract::ws::Message;
use futures::SinkExt;
use kube::api::{AttachParams, AttachedProcess, TerminalSize};
use nigari_client::break_glass::HUNG_UP;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::{Semaphore, mpsc},
};

use crate::{
    failure::{Failure, Result},
    socket::{Inbox, Outbox},
};

const BUFFER: usize = 32 << 10;
const MAX_UNDRAWN_BYTES: usize = 512 << 10;
/// How much pasted text may wait for a program that reads slowly.
const MAX_UNREAD_BYTES: usize = 16 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum ControlMessage {
    Resize(u16, u16),
    Drawn(usize),
    Leave,
}

/// How a connection ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Over {
    /// The shell has exited, or the user has left.
    Ended,
    /// A break-glass session has ended under its shell.
    HungUp,
    Dropped,
}

/// The browser's window, as `COLUMNSxROWS`.
pub type Window = Mutex<Option<String>>;

pub fn params(container: &str) -> AttachParams {
    AttachParams::interactive_tty()
        .container(container)
        .max_stdin_buf_size(BUFFER)
        .max_stdout_buf_size(BUFFER)
}

pub async fn relay(
    mut remote: AttachedProcess,
    outbox: &Outbox,
    mut inbox: Inbox,
    window: &Window,
) -> Result<Over> {
    let ends =
        remote.stdin().zip(remote.stdout()).zip(remote.terminal_size()).zip(remote.take_status());
    let (((mut keys, mut output), mut sizes), status) =
        ends.ok_or(Failure::new(502, "The pod has no terminal"))?;
    outbox.send(json!({ "attached": true })).await;
    let (undrawn, unread) = (Semaphore::new(MAX_UNDRAWN_BYTES), Semaphore::new(MAX_UNREAD_BYTES));
    // Keys wait in a queue of their own. A program may read no more until its output is drawn.
    let (queue, mut queued) = mpsc::unbounded_channel();
    let sort = async {
        while let Some(message) = inbox.recv().await {
            match message {
                Message::Binary(typed) => {
                    let room = unread.try_acquire_many((typed.len() + size_of::<Message>()) as u32);
                    let room = room.map_err(|_| Failure::new(413, "You have pasted over 16 MiB that the shell has not read. Reload the page"))?;
                    let _ = queue.send((typed, room));
                }
                other => match serde_json::from_slice(&other.into_data()) {
                    Ok(ControlMessage::Resize(width, height)) => {
                        *window.lock() = Some(format!("{width}x{height}"));
                        let _ = sizes.send(TerminalSize { width, height }).await;
                    }
                    Ok(ControlMessage::Drawn(bytes)) => undrawn.add_permits(
                        bytes.min(MAX_UNDRAWN_BYTES.saturating_sub(undrawn.available_permits())),
                    ),
                    Ok(ControlMessage::Leave) => return Ok(Over::Ended),
                    Err(_) => {}
                },
            }
        }
        Ok(Over::Dropped)
    };
    let send = async {
        while let Some((typed, _room)) = queued.recv().await {
            // Ignore write errors: `receive` notices a lost connection.
            let _ = keys.write_all(&typed).await;
        }
    };
    let receive = async {
        loop {
            let mut bytes = Vec::with_capacity(BUFFER);
            if output.read_buf(&mut bytes).await.unwrap_or_default() == 0 {
                return status.await;
            }
            undrawn
                .acquire_many(bytes.len() as u32)
                .await
                .into_iter()
                .for_each(|permit| permit.forget());
            outbox.send_bytes(bytes).await;
        }
    };
    tokio::select! {
        over = sort => over,
        () = send => Ok(Over::Dropped),
        status = receive => Ok(match status.as_ref().map(nigari_client::session::exit_code) {
            None => Over::Dropped,
            Some(Ok(HUNG_UP)) => Over::HungUp,
            Some(_) => Over::Ended,
        }),
    }
}
