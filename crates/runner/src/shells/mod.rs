//! The shells of a break-glass session.
//!
//! The runner holds each shell's terminal, and `nigari join-shell` only relays to it. So all output
//! passes through the transcript, and a shell outlives a dropped connection.

mod process;

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::{SinkExt, StreamExt};
use nigari_base::{files::private_temp_dir, output::printable, text::shell_word};
use nigari_protocol::shell::{Frame, Receiver, Sender, frames};
use tempfile::TempDir;
use tokio::{net::UnixListener, task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

use self::process::Ends;
use crate::transcript::Transcript;

const JOIN_LIMIT: Duration = Duration::from_secs(5);
const MAX_SHELLS: usize = 64;
const FAILURE: u32 = 255;

pub(crate) struct Shells {
    listener: UnixListener,
    socket: PathBuf,
    _dir: TempDir,
}

impl Shells {
    pub fn listen() -> io::Result<Self> {
        let dir = private_temp_dir()?;
        let socket = dir.path().join("shells");
        Ok(Self { listener: UnixListener::bind(&socket)?, socket, _dir: dir })
    }

    /// The end of the marker. A person who sources that in `kubectl exec` joins a shell too.
    pub fn script(&self) -> io::Result<String> {
        let [program, socket] = [&std::env::current_exe()?, &self.socket]
            .map(|path| shell_word(&path.to_string_lossy()));
        Ok(format!(
            "nigari_join() {{ exec {program} join-shell {socket} \"$@\"; }}\n\
             case $- in *i*) nigari_join \"exec-$$\" ;; esac\n"
        ))
    }

    /// Serves until it is dropped, which ends every shell.
    pub async fn serve(&self, marker: &Path, transcript: &Arc<Transcript>) -> io::Error {
        let (mut known, mut tasks) =
            (HashMap::<String, (Arc<Ends>, CancellationToken)>::new(), JoinSet::new());
        loop {
            let (mut sender, mut receiver) = match self.listener.accept().await {
                Ok((socket, _)) => frames(socket),
                Err(error) => return error,
            };
            while tasks.try_join_next().is_some() {}
            let Ok(Some(Frame::Join(join))) = timeout(JOIN_LIMIT, receiver.next()).await else {
                continue;
            };
            let started = match known.remove(&join.id) {
                Some((ends, earlier)) => {
                    earlier.cancel();
                    Ok(ends)
                }
                None if known.len() >= MAX_SHELLS => {
                    Err(format!("a session has at most {MAX_SHELLS} shells"))
                }
                None => process::start(&join, marker, transcript.clone(), &mut tasks)
                    .map_err(|error| format!("failed to start the shell: {error}")),
            };
            match started {
                Ok(ends) => {
                    let (replaced, transcript) = (CancellationToken::new(), transcript.clone());
                    known.insert(join.id, (ends.clone(), replaced.clone()));
                    tasks.spawn(async move {
                        if let Some(window) = join.window {
                            let _ = ends.input.try_send(Frame::Window(window));
                        }
                        replaced
                            .run_until_cancelled(relay(&ends, &transcript, sender, receiver))
                            .await;
                    });
                }
                Err(why) => {
                    let _ = sender.send(Frame::Errors(format!("{why}\r\n").into())).await;
                    let _ = sender.send(Frame::ExitCode(FAILURE)).await;
                }
            }
        }
    }
}

/// Joins one connection to a shell, until either ends.
async fn relay(ends: &Ends, transcript: &Transcript, mut sender: Sender, mut receiver: Receiver) {
    let pass_input = async {
        while let Some(frame) = receiver.next().await {
            // The output says when the shell has gone.
            let _ = ends.input.send(frame).await;
        }
    };
    let pass_output = async {
        let (mut output, mut watchers) =
            (ends.output.lock().await, transcript.watchers.subscribe());
        if !watchers.borrow().is_empty() {
            watchers.mark_changed();
        }
        loop {
            let frame = tokio::select! {
                frame = output.recv() => frame.unwrap_or_else(|| Frame::ExitCode(ends.exit_code.get().copied().unwrap_or(FAILURE))),
                Ok(()) = watchers.changed() => {
                    let news = nigari_api::shell_watch::watched_by(&watchers.borrow_and_update());
                    Frame::Errors(format!("\r\n[nigari] {}\r\n", printable(&news)).into())
                }
            };
            let is_last = matches!(frame, Frame::ExitCode(_));
            if sender.send(frame).await.is_err() || is_last {
                return;
            }
        }
    };
    tokio::select! {
        () = pass_input => {}
        () = pass_output => {}
    }
}
