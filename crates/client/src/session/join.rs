//! `nigari join-shell`: in a runner's pod, joins this process's streams to a shell that the runner holds.

use std::{future::pending, path::Path, process::ExitCode};

use anyhow::{Context, Result};
use futures::{SinkExt, StreamExt};
use nigari_protocol::{
    Join, Window,
    shell::{Frame, frames},
};
use tokio::{
    io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, stderr, stdin, stdout},
    net::UnixStream,
    signal::unix::{SignalKind, signal},
};

use super::{is_interactive, notice, relay::BUFFER, tty};
use crate::break_glass::HUNG_UP;

fn window() -> Window {
    let size = tty::size();
    Window { columns: size.width.into(), rows: size.height.into() }
}

async fn show(mut to: impl AsyncWrite + Unpin, bytes: &[u8]) -> std::io::Result<()> {
    to.write_all(bytes).await?;
    to.flush().await
}

/// Starts `command`, or else a shell, unless one with this `id` is known. Returns its exit code.
pub async fn join(socket: &Path, id: String, command: Vec<String>) -> Result<ExitCode> {
    let connected = UnixStream::connect(socket).await.context("the session has ended")?;
    let (mut sender, mut receiver) = frames(connected);
    let mut resized =
        signal(SignalKind::window_change()).context("failed to follow the window's size")?;
    let is_terminal = is_interactive();
    let _raw = is_terminal.then(tty::Raw::enter).transpose()?;
    sender.send(Frame::Join(Join { id, command, window: is_terminal.then(window) })).await?;
    let send = async {
        let (mut input, mut is_open) = (stdin(), true);
        while is_open {
            let mut bytes = Vec::with_capacity(BUFFER);
            let frame = tokio::select! {
                read = input.read_buf(&mut bytes) => {
                    is_open = read.is_ok_and(|length| length > 0);
                    Frame::Input(bytes)
                }
                _ = resized.recv() => Frame::Window(window()),
            };
            is_open &= sender.send(frame).await.is_ok();
        }
        pending().await
    };
    let receive = async {
        while let Some(frame) = receiver.next().await {
            match frame {
                Frame::Output(bytes) => show(stdout(), &bytes).await?,
                Frame::Errors(bytes) => show(stderr(), &bytes).await?,
                Frame::ExitCode(code) => return Ok(ExitCode::from(code as u8)),
                _ => {}
            }
        }
        notice("The session has ended, or another connection has taken this shell.");
        Ok(ExitCode::from(HUNG_UP))
    };
    tokio::select! {
        code = send => code,
        code = receive => code,
    }
}
