//! Copies between the local streams and one connection to a container.

use std::{future::pending, io, time::Duration};

use anyhow::{Context, Result};
use futures::SinkExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::{AttachedProcess, TerminalSize};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Stdin},
    signal::unix::{SignalKind, signal},
    time::timeout,
};
use tokio_util::{io::InspectReader, sync::CancellationToken};

use super::{tty, tty::Escape};

pub const BUFFER: usize = 32 * 1024;
const CTRL_C: u8 = 3;
const MAX_REDRAW_TRIES: u16 = 10;
const REDRAW_WAIT: Duration = Duration::from_millis(200);

/// Standard input, which outlasts each connection.
pub struct Input {
    stdin: Stdin,
    /// Only for a person at a terminal. Piped bytes pass untouched.
    escape: Option<Escape>,
}

/// Why a connection is over.
pub enum Over {
    /// The API server sent a final status.
    Status(Box<Status>),
    /// The connection broke without a status.
    Dropped,
    /// The user disconnected, or the output's reader closed.
    Left,
}

impl Input {
    pub fn new(interactive: bool) -> Self {
        Self { stdin: tokio::io::stdin(), escape: interactive.then(Escape::default) }
    }

    /// `None` at the end of the input, or when the person leaves. Cancel-safe.
    async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut keys = Vec::with_capacity(BUFFER);
        Ok(match (self.stdin.read_buf(&mut keys).await, &mut self.escape) {
            // A terminal that has hung up gives an error.
            (Ok(0), _) | (Err(_), Some(_)) => None,
            (Err(error), None) => return Err(error),
            (Ok(_), Some(escape)) => escape.filter(&keys),
            (Ok(_), None) => Some(keys),
        })
    }

    /// Resolves on Ctrl-C or `~.`. Other keys are discarded, so that they do not run on reconnect.
    pub async fn gives_up(&mut self) {
        while self.next().await.is_ok_and(|keys| keys.is_some_and(|keys| !keys.contains(&CTRL_C))) {
        }
    }
}

/// Copies input, output and window sizes until the connection ends. `is_running` is true for an
/// attach, whose program must be made to redraw.
pub async fn relay(
    mut remote: AttachedProcess,
    input: &mut Input,
    is_running: bool,
) -> Result<Over> {
    let (stdin, stdout, stderr) = (remote.stdin(), remote.stdout(), remote.stderr());
    let (status, sizes) = (remote.take_status(), remote.terminal_size());
    let mut stdin = stdin.context("the connection has no input")?;
    let status = status.context("the connection has no status")?;

    let has_shown = CancellationToken::new();
    let stdout = stdout.map(|output| InspectReader::new(output, |_: &[u8]| has_shown.cancel()));

    let send = async {
        while let Some(keys) = input.next().await.context("failed to read the input")? {
            // If the connection has gone, the output says so.
            let _ = stdin.write_all(&keys).await;
        }
        if input.escape.is_some() {
            return Ok(Over::Left);
        }
        let _ = stdin.shutdown().await;
        pending().await
    };
    let receive = async {
        let copied =
            tokio::try_join!(show(stdout, tokio::io::stdout()), show(stderr, tokio::io::stderr()));
        match copied {
            // A reader such as `head` has closed the pipe.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(Over::Left),
            Err(error) => Err(error).context("failed to write the output"),
            Ok(_) => Ok(status.await.map(Box::new).map_or(Over::Dropped, Over::Status)),
        }
    };
    let resize = async {
        let Some(mut sizes) = sizes else { return pending().await };
        let mut changes =
            signal(SignalKind::window_change()).context("failed to follow the window's size")?;
        // A running program redraws only when the size changes. Repeat until output arrives: two
        // quick changes cancel out, and output from before the stream is attached is lost.
        for attempt in (0..MAX_REDRAW_TRIES).take_while(|_| is_running && !has_shown.is_cancelled())
        {
            let TerminalSize { width, height } = tty::size();
            let _ = sizes
                .send(TerminalSize { width: width.saturating_add(1 + attempt % 2), height })
                .await;
            let _ = timeout(REDRAW_WAIT, has_shown.cancelled()).await;
        }
        loop {
            let _ = sizes.send(tty::size()).await;
            changes.recv().await;
        }
    };
    tokio::select! {
        over = send => over,
        over = receive => over,
        failure = resize => failure,
    }
}

async fn show(
    from: Option<impl AsyncRead + Unpin>,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    match from {
        // This flushes whenever the reader pauses.
        Some(mut from) => tokio::io::copy(&mut from, &mut to).await.map(drop),
        None => Ok(()),
    }
}
