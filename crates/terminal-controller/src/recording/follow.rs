//! Following one Terminal's container log, for as long as the Terminal lives.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{AsyncBufReadExt, AsyncReadExt, StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, LogParams, Patch, PatchParams},
};
use nigari_api::{
    Reason,
    recording::Recording,
    terminal::{CONTAINER, Side, Terminal},
};
use nigari_kube_ext::garden::failure::{Failure, call, unless_gone};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{interval, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    begin, check_room, recordings,
    tape::{MAX_PIECE_BYTES, Tape},
};
use crate::{backoff::backoff, context::Context};

const STORE_INTERVAL: Duration = Duration::from_secs(2);
/// How much is recorded between two looks at the namespace's share.
const ROOM_CHECK_BYTES: usize = 512 << 10;
const PAUSE: Duration = Duration::from_secs(1);
/// For each of the two reads at the end.
const LAST_READ_LIMIT: Duration = Duration::from_secs(15);

struct Recorder<'a> {
    context: &'a Context,
    terminal: Arc<Terminal>,
    open: Option<(Recording, Tape)>,
    /// The tape's length at the last look at the namespace's share.
    checked_at: usize,
}

/// Fires `caught_up` once the Terminal is ending and its pod may go.
pub async fn run(
    context: &Context,
    mut latest: watch::Receiver<Arc<Terminal>>,
    caught_up: CancellationToken,
) {
    let _in_any_case = caught_up.drop_guard_ref();
    let has_pod =
        |it: &Terminal| it.status.as_ref().is_some_and(|status| status.pod_name.is_some());
    let is_ending = |it: &Arc<Terminal>| it.metadata.deletion_timestamp.is_some();
    if !context.config.recording.enabled {
        return;
    }
    let seen = latest.wait_for(|it| has_pod(it) || is_ending(it)).await.map(|it| it.clone());
    let Some(terminal) = seen.ok().filter(|it| has_pod(it)) else { return };
    let mut recorder = Recorder { context, terminal, open: None, checked_at: 0 };
    tokio::select! {
        biased;
        _ = async { latest.wait_for(is_ending).await.is_ok() } => {}
        () = recorder.keep_following() => return,
    }
    // The second read gets what is printed until the pod has really gone.
    for follow in [false, true] {
        let read = timeout(LAST_READ_LIMIT, recorder.read(follow)).await.unwrap_or(Ok(()));
        match recorder.after(read).await {
            Ok(true) => return,
            Ok(false) => {}
            Err(failure) => tracing::warn!(
                name = recorder.terminal.name_any(),
                "a recording may lack its end: {failure}"
            ),
        }
        caught_up.cancel();
    }
}

impl Recorder<'_> {
    /// Returns once the recording is full.
    async fn keep_following(&mut self) {
        let mut failures = 0;
        loop {
            let read = self.read(true).await;
            match self.after(read).await {
                Ok(true) => return,
                Ok(false) => failures = 0,
                Err(failure) => {
                    failures += 1;
                    if failures == 3 {
                        self.context
                            .announce(&self.terminal, Reason::RecordingError, failure.to_string())
                            .await;
                    }
                }
            }
            sleep(backoff(failures).max(PAUSE)).await;
        }
    }

    /// Stores what was read, even if the read failed. Returns whether the recording is full.
    async fn after(&mut self, read: Result<(), Failure>) -> Result<bool, Failure> {
        if let Some((recording, tape)) = &mut self.open {
            tape.store(&self.context.garden.client, recording).await?;
        }
        read?;
        self.close_if_full().await
    }

    async fn close_if_full(&self) -> Result<bool, Failure> {
        let (context, terminal) = (self.context, &self.terminal);
        let Some((recording, _)) = self.open.as_ref().filter(|(_, tape)| tape.is_full) else {
            return Ok(false);
        };
        let (api, mark) = (
            recordings(context, terminal.namespace()),
            Patch::Merge(json!({ "spec": { "truncated": true } })),
        );
        call(
            "mark the Recording",
            api.patch(&recording.name_any(), &PatchParams::default(), &mark),
        )
        .await?;
        context
            .announce(terminal, Reason::RecordingFull, "The recording has reached recording.maxMiB, or its namespace recording.namespaceMaxMiB")
            .await;
        if context.config.recording.end_terminal_when_full {
            let same = kube::api::Preconditions { uid: terminal.uid(), resource_version: None };
            let (api, params) =
                (context.terminals_api(terminal), DeleteParams::default().preconditions(same));
            unless_gone(
                call("delete the Terminal", api.delete(&terminal.name_any(), &params)).await,
            )?;
        }
        Ok(true)
    }

    /// Reads what the log has, and with `follow` goes on until the container ends.
    async fn read(&mut self, follow: bool) -> Result<(), Failure> {
        let (context, spec) = (self.context, &self.terminal.spec);
        let garden = &context.garden.client;
        if self.open.is_none() {
            let recording = begin(context, &self.terminal).await?;
            let tape = Tape::resume(
                garden,
                &recording,
                usize::from(context.config.recording.max_mib) << 20,
            )
            .await?;
            self.open = Some((recording, tape));
        }
        let Some((recording, tape)) = self.open.as_mut().filter(|(_, tape)| !tape.is_full) else {
            return Ok(());
        };
        let pods = Api::<Pod>::namespaced(
            context.reach(spec, Side::Host).await?.client,
            spec.namespace(Side::Host),
        );
        // A shell that exits is restarted, so the previous container's log may have new lines too.
        for previous in [true, false] {
            tape.store(garden, recording).await?;
            let params = LogParams {
                container: Some(CONTAINER.to_owned()),
                timestamps: true,
                // `sinceTime` is rounded to a second, perhaps upward.
                since_time: tape.until.map(|until| until - Duration::from_secs(1)),
                follow: follow && !previous,
                previous,
                ..LogParams::default()
            };
            let log = match call("read the shell's log", pods.log_stream(&spec.name(""), &params))
                .await
            {
                // There is no such container, yet or any more.
                Err(failure) if failure.is(&[400, 404]) => continue,
                log => Box::pin(log?),
            };
            let mut pieces = pin!(stream::unfold(log, async |mut log| {
                let mut piece = Vec::new();
                let length =
                    (&mut log).take(MAX_PIECE_BYTES).read_until(b'\n', &mut piece).await.ok()?;
                (length > 0).then_some((piece, log))
            }));
            let mut ticks = interval(STORE_INTERVAL);
            tape.expect_repeats();
            while !tape.is_full {
                let is_due = tokio::select! {
                    piece = pieces.next() => {
                        let Some(piece) = piece else { break };
                        tape.add(&piece);
                        tape.needs_storing()
                    }
                    _ = ticks.tick() => true,
                };
                if is_due {
                    tape.store(garden, recording).await?;
                }
                if tape.length() >= self.checked_at + ROOM_CHECK_BYTES {
                    self.checked_at = tape.length();
                    if check_room(context, &self.terminal).await?.is_err() {
                        tape.leave_no_room();
                    }
                }
            }
        }
        Ok(())
    }
}
