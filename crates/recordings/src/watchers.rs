//! Serving the `ShellWatch` objects of one live shell.
//!
//! A watcher gets the output through the status of their own object. So nobody sees it live without
//! the owner being told, and a watcher needs no right to the pod, which would let them type.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    pin::pin,
    time::Duration,
};

use futures::StreamExt;
use k8s_openapi::ByteString;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
    runtime::{WatchStreamExt, reflector, watcher},
};
use nigari_api::{
    recording::Recording,
    shell_watch::{ShellWatch, ShellWatchSpec, ShellWatchStatus, WATCH_HEARTBEAT},
    vouching::WATCHER_POLICY,
};
use nigari_kube_ext::garden::failure::{call, unless_gone};
use nigari_store::vouching::{NOBODY, check};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

/// A watcher who is further behind than this misses what is between.
const TAIL_BYTES: usize = 48 << 10;
const FRAME: Duration = Duration::from_millis(200);
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
const MAX_WATCHES: usize = 16;

#[derive(Default)]
struct Screen {
    offset: usize,
    tail: VecDeque<u8>,
    size: Option<String>,
    /// Who came and went since the recording last asked.
    notes: Vec<String>,
}

/// What is known of one watch.
struct Served {
    heartbeat: Option<String>,
    heard_at: Instant,
    status: Option<ShellWatchStatus>,
}

/// The watchers of one shell, and what they are shown.
#[derive(Default)]
pub struct Watchers {
    /// `None` until the watches have been listed.
    names: watch::Sender<Option<Vec<String>>>,
    screen: Mutex<Screen>,
}

impl Watchers {
    /// Who is watching, besides the owner.
    pub fn names(&self) -> watch::Receiver<Option<Vec<String>>> {
        self.names.subscribe()
    }

    /// Passes output on, if anybody watches.
    pub fn show(&self, output: &[u8]) {
        if self.names.borrow().iter().flatten().next().is_some() {
            let mut screen = self.screen.lock();
            screen.tail.extend(output);
            let excess = screen.tail.len().saturating_sub(TAIL_BYTES);
            screen.tail.drain(..excess);
            screen.offset += excess;
        }
    }

    /// Sets the window, as `COLUMNSxROWS`. Returns whether it differs from the last.
    pub fn resize(&self, size: &str) -> bool {
        self.screen.lock().size.replace(size.to_owned()).as_deref() != Some(size)
    }

    /// Sentences for the recording.
    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.screen.lock().notes)
    }

    /// Serves until somebody ends the shell, and returns who did and why.
    pub async fn serve(&self, client: &Client, recording: &Recording) -> String {
        let api = Api::<ShellWatch>::namespaced(
            client.clone(),
            &recording.namespace().unwrap_or_default(),
        );
        let own =
            watcher::Config::default().fields(&format!("spec.recording={}", recording.name_any()));
        let (watches, writer) = reflector::store();
        let mut events = pin!(reflector(writer, watcher(api.clone(), own)).default_backoff());
        let (mut served, mut is_vouched, mut is_listed) = (HashMap::new(), false, false);
        let mut frame = pin!(sleep(FRAME));
        loop {
            tokio::select! {
                Some(event) = events.next() => {
                    match event {
                        Ok(event) => is_listed |= matches!(event, watcher::Event::InitDone),
                        Err(error) => tracing::warn!("failed to watch ShellWatches: {error}"),
                    }
                    // Each status that is written comes back as an event.
                    if !is_listed || (!watches.is_empty() && !frame.is_elapsed()) {
                        continue;
                    }
                }
                () = &mut frame, if is_listed && !watches.is_empty() => {}
            }
            frame.as_mut().reset(Instant::now() + FRAME);
            let mut all = watches.state();
            all.sort_by_key(|it| (it.spec.end.is_none(), it.creation_timestamp(), it.uid()));
            let mut refusal = None;
            if !is_vouched && !all.is_empty() {
                refusal = vouch(&api).await.err();
                is_vouched = refusal.is_none();
            }
            if let Some(ShellWatchSpec { watcher, end: Some(why), .. }) =
                all.first().filter(|_| is_vouched).map(|it| &it.spec)
            {
                return format!("{watcher} ended the shell: {why}");
            }
            served.retain(|uid: &Option<String>, _| all.iter().any(|it| it.uid() == *uid));
            let mut present = Vec::new();
            for watch in &all {
                let heartbeat = watch.annotations().get(WATCH_HEARTBEAT).cloned();
                let known = served.entry(watch.uid()).or_insert(Served {
                    heartbeat: None,
                    heard_at: Instant::now(),
                    status: None,
                });
                if std::mem::replace(&mut known.heartbeat, heartbeat.clone()) != heartbeat {
                    known.heard_at = Instant::now();
                }
                if known.heard_at.elapsed() > SILENCE_LIMIT {
                    let _ = call(
                        "delete a ShellWatch",
                        api.delete(&watch.name_any(), &DeleteParams::default()),
                    )
                    .await;
                    continue;
                }
                let refusal = refusal
                    .clone()
                    .or((watch.spec.watcher == recording.spec.user)
                        .then(|| "this is your own shell".to_owned()))
                    .or((present.len() >= MAX_WATCHES)
                        .then(|| format!("a shell has at most {MAX_WATCHES} watchers")));
                present.extend(refusal.is_none().then(|| watch.spec.watcher.clone()));
                let status = match refusal {
                    Some(_) => ShellWatchStatus { refusal, ..ShellWatchStatus::default() },
                    None => self.frame(),
                };
                send(&api, watch, status, known).await;
            }
            self.announce(BTreeSet::from_iter(present).into_iter().collect());
        }
    }

    fn frame(&self) -> ShellWatchStatus {
        let screen = self.screen.lock();
        let output = ByteString(screen.tail.iter().copied().collect());
        ShellWatchStatus {
            offset: screen.offset as i64,
            output,
            size: screen.size.clone(),
            refusal: None,
        }
    }

    fn announce(&self, now: Vec<String>) {
        let before = self.names.borrow().clone();
        if before.as_ref() == Some(&now) {
            return;
        }
        {
            let (before, mut screen) = (before.unwrap_or_default(), self.screen.lock());
            let came = now
                .iter()
                .filter(|it| !before.contains(it))
                .map(|it| format!("{it} began to watch"));
            let went = before
                .iter()
                .filter(|it| !now.contains(it))
                .map(|it| format!("{it} stopped watching"));
            screen.notes.extend(came.chain(went));
            if now.is_empty() {
                screen.offset += std::mem::take(&mut screen.tail).len();
            }
        }
        self.names.send_replace(Some(now));
    }
}

/// Whether the API server checks a watcher's name and their right to end a shell.
async fn vouch(api: &Api<ShellWatch>) -> Result<(), String> {
    let spec =
        ShellWatchSpec { recording: "rehearsal".to_owned(), watcher: NOBODY.to_owned(), end: None };
    check(api, &ShellWatch::new("rehearsal", spec), WATCHER_POLICY)
        .await
        .map_err(|problem| problem.message)?
}

async fn send(
    api: &Api<ShellWatch>,
    watch: &ShellWatch,
    status: ShellWatchStatus,
    known: &mut Served,
) {
    if known.status.as_ref() != Some(&status) {
        let mut fields = json!(status);
        fields["refusal"] = json!(status.refusal);
        let (name, change) = (watch.name_any(), Patch::Merge(json!({ "status": fields })));
        match unless_gone(
            call("serve a ShellWatch", api.patch_status(&name, &PatchParams::default(), &change))
                .await,
        ) {
            Ok(()) => known.status = Some(status),
            Err(failure) => tracing::warn!(name, "{failure}"),
        }
    }
}
