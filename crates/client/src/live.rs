//! Watching somebody's shell, and ending it.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use jiff::Timestamp;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
    runtime::{WatchStreamExt, watcher::watch_object},
};
use nigari_api::{
    recording::Recording,
    shell_watch::{ShellWatch, ShellWatchSpec, ShellWatchStatus, WATCH_HEARTBEAT, window},
};
use nigari_kube_ext::cluster::user_name;
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{Instant, interval, sleep_until},
};

use crate::session::CallFailed;

const HEARTBEAT: Duration = Duration::from_secs(2);
const ANSWER_LIMIT: Duration = Duration::from_mins(1);

/// What a watcher gets.
#[derive(Debug, PartialEq)]
pub enum Seen {
    /// The manager serves the watch, and tells the owner.
    Began,
    /// The owner's columns and rows.
    Window(u16, u16),
    /// What the shell has printed. It may end within a character.
    Output(Vec<u8>),
    /// The shell printed faster than a watcher is served. Its recording has it all.
    Skipped,
}

/// One `ShellWatch` of the caller's.
#[derive(Clone)]
pub struct Watch {
    watches: Api<ShellWatch>,
    recordings: Api<Recording>,
    name: String,
    recording: String,
}

fn failed(action: &str) -> impl FnOnce(kube::Error) -> anyhow::Error {
    move |error| CallFailed::of(action, &error).into()
}

impl Watch {
    /// Begins to watch. With `end`, it asks for the shell to be ended for that reason.
    pub async fn begin(
        client: &Client,
        recording: &Recording,
        end: Option<String>,
    ) -> Result<Self> {
        let (namespace, name) = (recording.namespace().unwrap_or_default(), recording.name_any());
        ensure!(
            recording.spec.is_live(),
            "that shell has ended; see `nigari recordings replay {name}`"
        );
        let watcher = user_name(client).await.map_err(failed("ask who you are"))?;
        let mut watch =
            ShellWatch::new("", ShellWatchSpec { recording: name.clone(), watcher, end });
        (watch.metadata.name, watch.metadata.generate_name) = (None, Some("watch-".to_owned()));
        watch.metadata.owner_references = Some(recording.owner_ref(&()).into_iter().collect());
        let watches = Api::namespaced(client.clone(), &namespace);
        let made = watches
            .create(&PostParams::default(), &watch)
            .await
            .map_err(failed("reach the shell"))?;
        Ok(Self {
            watches,
            recordings: Api::namespaced(client.clone(), &namespace),
            name: made.name_any(),
            recording: name,
        })
    }

    /// Passes on what is seen until the shell ends, and returns how it did.
    pub async fn follow(&self, seen: mpsc::Sender<Seen>) -> Result<String> {
        tokio::select! {
            ended = self.until_sealed() => ended,
            failed = self.pass_on(seen) => failed,
        }
    }

    /// Sends heartbeats until the shell has ended, and returns how it did.
    pub async fn until_sealed(&self) -> Result<String> {
        let (mut ticks, mut answered) = (interval(HEARTBEAT), Instant::now());
        loop {
            ticks.tick().await;
            let beat = Patch::Merge(
                json!({ "metadata": { "annotations": { WATCH_HEARTBEAT: Timestamp::now() } } }),
            );
            let beaten =
                self.watches.patch_metadata(&self.name, &PatchParams::default(), &beat).await;
            match (self.recordings.get(&self.recording).await.map(|it| it.spec.seal), beaten) {
                (Ok(Some(seal)), _) => return Ok(seal.why),
                (Ok(None), Ok(_)) => answered = Instant::now(),
                (Err(error), _) | (_, Err(error)) => {
                    let failure = CallFailed::of("go on watching", &error);
                    ensure!(
                        !matches!(failure.status, Some(401 | 403 | 404))
                            && answered.elapsed() < ANSWER_LIMIT,
                        failure
                    );
                }
            }
        }
    }

    async fn pass_on(&self, seen: mpsc::Sender<Seen>) -> Result<String> {
        let mut changes = pin!(watch_object(self.watches.clone(), &self.name).default_backoff());
        let (mut reader, deadline, mut why) = (
            Reader::default(),
            Instant::now() + ANSWER_LIMIT,
            "check that its manager is running".to_owned(),
        );
        loop {
            let change = tokio::select! {
                change = changes.next() => change.context("the watch has ended")?,
                () = sleep_until(deadline), if reader.next.is_none() => bail!("the shell is not shown: {why}"),
            };
            let status = match change {
                Ok(watch) => watch.and_then(|it| it.status),
                Err(error) => {
                    why = error.to_string();
                    continue;
                }
            };
            if let Some(refusal) = status.as_ref().and_then(|it| it.refusal.as_ref()) {
                bail!("you cannot watch it: {refusal}");
            }
            for news in status.map(|it| reader.news_in(it)).unwrap_or_default() {
                let _ = seen.send(news).await;
            }
        }
    }

    /// Stops watching. If this fails, the watch lapses for lack of heartbeats.
    pub async fn leave(self) {
        let _ = self.watches.delete(&self.name, &DeleteParams::default()).await;
    }
}

/// Ends the shell, and returns once its recording is sealed.
pub async fn end(client: &Client, recording: &Recording, reason: String) -> Result<()> {
    let watch = Watch::begin(client, recording, Some(reason)).await?;
    // The request stays, for a manager that comes later.
    let late = "the shell has not ended yet; check that its manager is running";
    tokio::time::timeout(ANSWER_LIMIT, watch.until_sealed()).await.ok().context(late)??;
    watch.leave().await;
    Ok(())
}

/// Each status repeats the latest output, so this finds what is new in it.
#[derive(Default)]
struct Reader {
    /// The offset of the first byte that has not been passed on.
    next: Option<i64>,
    size: Option<String>,
}

impl Reader {
    fn news_in(&mut self, status: ShellWatchStatus) -> Vec<Seen> {
        let (mut output, mut news) =
            (status.output.0, Vec::from_iter(self.next.is_none().then_some(Seen::Began)));
        if std::mem::replace(&mut self.size, status.size) != self.size {
            news.extend(
                self.size
                    .as_deref()
                    .and_then(window)
                    .map(|(columns, rows)| Seen::Window(columns, rows)),
            );
        }
        let end = status.offset.saturating_add(output.len() as i64);
        match self.next.replace(end) {
            Some(next) if (status.offset..=end).contains(&next) => {
                drop(output.drain(..(next - status.offset) as usize))
            }
            Some(_) => news.push(Seen::Skipped),
            None => {}
        }
        news.extend((!output.is_empty()).then_some(Seen::Output(output)));
        news
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    #[test]
    fn a_watcher_gets_each_byte_once_and_is_told_of_a_gap() {
        let mut reader = Reader::default();
        let mut read = |offset, text: &str| {
            reader.news_in(ShellWatchStatus {
                offset,
                output: ByteString(text.into()),
                ..Default::default()
            })
        };
        let output = |text: &str| Seen::Output(text.into());
        assert_eq!(read(0, "ab"), [Seen::Began, output("ab")]);
        assert_eq!(read(0, "ab"), []);
        assert_eq!(read(1, "bcd"), [output("cd")]);
        assert_eq!(read(9, "x"), [Seen::Skipped, output("x")]);
        assert_eq!(read(0, "y"), [Seen::Skipped, output("y")]);
    }
}
