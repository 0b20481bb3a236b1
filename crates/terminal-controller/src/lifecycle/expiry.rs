//! Deleting a Terminal whose time has come: by its heartbeats, its age, its grant, or a verdict.

use std::{future::pending, pin::pin, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::{
    Reason,
    terminal::{LAST_HEARTBEAT, Terminal},
};
use nigari_recordings::Watchers;
use tokio::time::{sleep, timeout};

use super::{Latest, delete, workers::Workers};
use crate::{
    config::Config,
    context::Context,
    grants,
    recording::{Verdict, give, is_watched},
};

const RETRY: Duration = Duration::from_secs(2);
/// A grant is checked this often even if no watch reports a change.
const GRANT_CHECK: Duration = Duration::from_secs(30);
/// How long a shell that needs a watcher goes on without one, so that a page can be reloaded.
const UNWATCHED_LIMIT: Duration = Duration::from_secs(10);

pub async fn run(
    context: &Context,
    workers: &Workers,
    latest: Latest,
    watchers: &Watchers,
    verdict: &Verdict,
) {
    let follow_grant = async {
        if let Some(why) = until_grant_ends(context, &latest, watchers).await {
            give(verdict, format!("Access has ended: {why}"));
        }
        pending().await
    };
    tokio::select! {
        () = delete_when_due(context, workers, latest.clone(), verdict) => {}
        () = follow_grant => {}
    }
}

async fn delete_when_due(
    context: &Context,
    workers: &Workers,
    mut latest: Latest,
    verdict: &Verdict,
) {
    let mut verdicts = verdict.subscribe();
    loop {
        let terminal = latest.borrow_and_update().clone();
        if terminal.metadata.deletion_timestamp.is_some() {
            return;
        }
        let given = verdicts.borrow_and_update().clone();
        let is_final = given.is_some();
        let (end, why) = given
            .map_or_else(|| end_of(&terminal, &context.config), |why| (Timestamp::UNIX_EPOCH, why));
        let left = Duration::try_from(end.duration_since(Timestamp::now())).unwrap_or_default();
        if left.is_zero() {
            let _turn = workers.expiries.acquire().await;
            let mut version = Terminal::clone(&terminal);
            // A stream of heartbeats must not put a verdict off.
            version.metadata.resource_version.take_if(|_| is_final);
            match delete(context, &version).await {
                Ok(()) => return context.announce(&terminal, Reason::Deleting, why).await,
                Err(failure) if failure.is(&[409]) => {}
                Err(failure) => tracing::warn!(name = terminal.name_any(), "{failure}"),
            }
        }
        tokio::select! {
            changed = latest.changed() => if changed.is_err() { return },
            _ = verdicts.changed() => {}
            () = sleep(if left.is_zero() { RETRY } else { left }) => {}
        }
    }
}

/// `None` at once for a Terminal without a grant.
async fn until_grant_ends(
    context: &Context,
    latest: &Latest,
    watchers: &Watchers,
) -> Option<String> {
    let (terminal, mut changes) = (latest.borrow().clone(), context.access_changes.subscribe());
    let (mut until, mut requires_watcher) = (None, false);
    let mut unwatched = pin!(until_unwatched(latest.clone(), watchers));
    loop {
        changes.mark_unchanged();
        let mut pause = GRANT_CHECK;
        match grants::of(context, &terminal).await {
            Ok(Ok(grant)) => {
                let grant = grant?;
                (until, requires_watcher) = (Some(grant.until), grant.requires_watcher());
            }
            Ok(Err(why)) => return Some(why),
            Err(_) if until.is_some_and(|until| until <= Timestamp::now()) => {
                return Some("its time is up".to_owned());
            }
            Err(_) => pause = RETRY,
        }
        let left = until
            .map(|it| Duration::try_from(it.duration_since(Timestamp::now())).unwrap_or_default());
        tokio::select! {
            _ = changes.changed() => {}
            () = sleep(left.unwrap_or(pause).min(pause)) => {}
            () = &mut unwatched, if requires_watcher => return Some("it needs a watcher, and the last has left".to_owned()),
        }
    }
}

/// Resolves once the shell has started, and has then been without a watcher for too long.
async fn until_unwatched(mut latest: Latest, watchers: &Watchers) {
    let _ = latest
        .wait_for(|it| it.status.as_ref().is_some_and(|status| status.pod_name.is_some()))
        .await;
    let mut names = watchers.names();
    loop {
        let _ = names.wait_for(|names| !is_watched(names)).await;
        if timeout(UNWATCHED_LIMIT, async { names.wait_for(is_watched).await.is_ok() })
            .await
            .is_err()
        {
            return;
        }
    }
}

fn end_of(terminal: &Terminal, config: &Config) -> (Timestamp, String) {
    let after =
        |start: Timestamp, span: Duration| start.checked_add(span).unwrap_or(Timestamp::MAX);
    let heartbeat = terminal.annotations().get(LAST_HEARTBEAT).and_then(|text| text.parse().ok());
    let Some(heartbeat) = heartbeat else {
        return (Timestamp::UNIX_EPOCH, "The Terminal has no heartbeat".to_owned());
    };
    let life = config.controllers.terminal_heartbeat.time_to_live.0;
    let silent = (after(heartbeat, life), format!("There was no heartbeat for {life:?}"));
    match terminal.creation_timestamp().zip(config.policy.max_age) {
        Some((created, age)) if after(created.0, age.0) < silent.0 => (
            after(created.0, age.0),
            format!("The Terminal has reached policy.maxAge, {:?}", age.0),
        ),
        _ => silent,
    }
}
