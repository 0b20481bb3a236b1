//! Watches Terminals, and runs one task for each, which receives every change to it.

mod decide;
mod expiry;
mod pod_watch;
mod provision;
pub mod removal;
mod status;
mod task;
mod workers;

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::Arc,
};

use futures::{StreamExt, channel::mpsc::UnboundedSender};
use kube::{
    Api, ResourceExt,
    core::DeserializeGuard,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use nigari_api::terminal::Terminal;
use nigari_kube_ext::{
    garden::failure::{Failure, call, unless_gone},
    objects::if_unchanged,
};
use nigari_recordings::Watchers;
use tokio::{sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;

use self::workers::Workers;
use crate::{context::Context, recording};

/// The latest version of one Terminal. It closes when the Terminal is gone.
type Latest = watch::Receiver<Arc<Terminal>>;

/// Runs a task for every Terminal. `ended` gets each one that is gone, once its task has stopped.
pub async fn run(context: &Arc<Context>, ended: UnboundedSender<Arc<Terminal>>) {
    let workers = Arc::new(Workers::new(&context.config));
    // One object that cannot be read must not stop the watch for all others.
    let api = Api::<DeserializeGuard<Terminal>>::all(context.garden.client.clone());
    let mut events = pin!(watcher::watcher(api, watcher::Config::default()).default_backoff());
    let mut senders: HashMap<String, watch::Sender<Arc<Terminal>>> = HashMap::new();
    let (mut relisted, mut tasks) = (HashSet::new(), JoinSet::new());
    loop {
        let event = tokio::select! {
            Some(event) = events.next() => event,
            Some(Ok(terminal)) = tasks.join_next() => {
                let _ = ended.unbounded_send(terminal);
                continue;
            }
        };
        match event {
            Ok(Event::Init) => relisted.clear(),
            Ok(Event::InitDone) => senders.retain(|uid, _| relisted.contains(uid)),
            Ok(Event::Delete(gone)) => {
                relisted.remove(&gone.uid().unwrap_or_default());
                senders.remove(&gone.uid().unwrap_or_default());
            }
            Ok(Event::Apply(seen) | Event::InitApply(seen)) => {
                let (uid, namespace, name) =
                    (seen.uid().unwrap_or_default(), seen.namespace(), seen.name_any());
                relisted.insert(uid.clone());
                match (seen.0.map(Arc::new), senders.get(&uid)) {
                    (Ok(terminal), Some(sender)) => drop(sender.send_replace(terminal)),
                    (Ok(terminal), None) => {
                        let (sender, latest) = watch::channel(terminal);
                        senders.insert(uid, sender);
                        tasks.spawn(run_one(context.clone(), workers.clone(), latest));
                    }
                    (Err(error), _) => {
                        tracing::warn!(namespace, name, "failed to read a Terminal: {error}");
                    }
                }
            }
            Err(error) => tracing::warn!("failed to watch Terminals: {error}"),
        }
        context.metrics.terminals.set(senders.len() as i64);
    }
}

async fn run_one(context: Arc<Context>, workers: Arc<Workers>, latest: Latest) -> Arc<Terminal> {
    let (recorded, watchers) = (CancellationToken::new(), Watchers::default());
    // Says why the Terminal must end, once something besides its heartbeats does.
    let verdict = watch::Sender::new(None);
    tokio::join!(
        recording::run(&context, latest.clone(), recorded.clone(), &watchers, &verdict),
        expiry::run(&context, &workers, latest.clone(), &watchers, &verdict),
        task::run(&context, &workers, latest.clone(), &recorded, &watchers, &verdict),
    );
    latest.borrow().clone()
}

/// Deletes exactly this version, so that a heartbeat which has just arrived wins.
async fn delete(context: &Context, terminal: &Terminal) -> Result<(), Failure> {
    let (api, name) = (context.terminals_api(terminal), terminal.name_any());
    unless_gone(call("delete the Terminal", api.delete(&name, &if_unchanged(terminal))).await)
}
