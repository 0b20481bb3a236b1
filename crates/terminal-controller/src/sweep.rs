//! Removing what belongs to Terminals that are gone.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, future::join_all, stream};
use jiff::{SignedDuration, Timestamp};
use kube::{Api, ResourceExt, api::ListParams};
use nigari_api::terminal::Terminal;
use nigari_kube_ext::garden::failure::{Failure, call};
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use crate::{backoff::backoff, context::Context, ledger::Record, lifecycle::removal};

/// After this long, an unreachable cluster or a missing credential is given up on.
const GIVE_UP_AFTER: SignedDuration = SignedDuration::from_hours(24 * 30);
/// No cleanup is started later than this in a round.
const ROUND_LIMIT: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// The longest pause between two checks for stragglers.
const MAX_CHECK_PAUSE: SignedDuration = SignedDuration::from_mins(3);

/// Sweeps at the start, on each `wake`, and again and again while something is left.
pub async fn run(context: &Context, wake: &Notify) {
    let resync = context.config.controllers.terminal.resync_period.0;
    let (mut failures, mut last_checked) = (0, HashMap::new());
    loop {
        let outcome = sweep(context, &mut last_checked)
            .await
            .inspect_err(|failure| tracing::warn!("{failure}"));
        failures = if outcome == Ok(0) { 0 } else { failures + 1 };
        let pause = if failures == 0 { resync } else { backoff(failures).max(FIRST_RETRY) };
        if timeout(pause.min(resync), wake.notified()).await.is_ok() {
            failures = 0;
        }
    }
}

/// Returns how many records of deleted Terminals remain. `last_checked` is by UID.
async fn sweep(
    context: &Context,
    last_checked: &mut HashMap<String, Timestamp>,
) -> Result<usize, Failure> {
    // List records before Terminals, so that a new Terminal's record is never taken for an orphan.
    let mut records = context.ledger.all().await?;
    if !records.is_empty() {
        let api = Api::<Terminal>::all(context.garden.client.clone());
        let live = match call("list Terminals", api.list_metadata(&ListParams::default())).await {
            Ok(list) => list.items,
            // The CRD was deleted, and every Terminal with it.
            Err(failure) if failure.is(&[404]) => Vec::new(),
            Err(failure) => return Err(failure),
        };
        let live: std::collections::HashSet<_> = live.iter().filter_map(ResourceExt::uid).collect();
        records.retain(|record| !live.contains(&record.uid));
    }
    let (count, now, earlier) = (records.len(), Timestamp::now(), std::mem::take(last_checked));
    let mut by_namespace = HashMap::<String, Vec<String>>::new();
    records.sort_by_key(|record| earlier.get(&record.uid).copied());
    for record in records {
        let last = earlier.get(&record.uid).copied();
        last_checked.extend(last.map(|last| (record.uid.clone(), last)));
        if last.is_none_or(|last| is_due(&record, last, now)) {
            by_namespace.entry(record.namespace).or_default().push(record.uid);
        }
    }
    let groups =
        join_all(by_namespace.into_values().map(|uids| clean_up_some(context, uids))).await;
    let mut outcomes = Vec::new();
    for (uid, outcome) in groups.into_iter().flatten() {
        last_checked.extend(outcome.is_some().then_some((uid, now)));
        outcomes.push(outcome.unwrap_or(Ok(Remaining::Objects)));
    }
    let with = |kind: Remaining| outcomes.iter().filter(|it| it.as_ref() == Ok(&kind)).count();
    let done = with(Remaining::Nothing);
    context.metrics.leftovers.set((outcomes.len() - done - with(Remaining::Stragglers)) as i64);
    outcomes.into_iter().try_for_each(|outcome| outcome.map(drop)).map(|()| count - done)
}

/// Cleans up one namespace's records, in order. Those that [`ROUND_LIMIT`] leaves out get `None`, so
/// that a cluster which hangs delays no other namespace's next round.
async fn clean_up_some(
    context: &Context,
    uids: Vec<String>,
) -> Vec<(String, Option<Result<Remaining, Failure>>)> {
    let deadline = Instant::now() + ROUND_LIMIT;
    let clean_up_one = |uid: String| async move {
        let outcome = if Instant::now() < deadline {
            Some(clean_up(context, uid.clone()).await)
        } else {
            None
        };
        (uid, outcome)
    };
    let at_once = context.config.controllers.terminal.max_concurrent_reconciles_per_namespace;
    stream::iter(uids).map(clean_up_one).buffer_unordered(at_once.into()).collect().await
}

/// Objects that are known to be left are always due. Stragglers grow less likely with time.
fn is_due(record: &Record, last: Timestamp, now: Timestamp) -> bool {
    let age = last.duration_since(record.since.unwrap_or(last));
    !record.sides.is_empty() || now.duration_since(last) >= (age / 2).min(MAX_CHECK_PAUSE)
}

/// What a record is still kept for.
#[derive(PartialEq)]
enum Remaining {
    Nothing,
    Objects,
    Stragglers,
}

async fn clean_up(context: &Context, uid: String) -> Result<Remaining, Failure> {
    // A Terminal can vanish during a pass. Keep its record while its task may still create objects.
    let Ok(_claim) = context.claims.of(&uid).try_acquire_owned() else {
        return Ok(Remaining::Objects);
    };
    // Its task may have written it since it was listed.
    let Some(before) = context.ledger.read(&uid).await? else { return Ok(Remaining::Nothing) };
    let mut record = before.clone();
    removal::remove(context, &mut record).await;
    let Record { namespace, name, obstacle, since, sides, .. } = &record;
    let obstacle = obstacle.as_deref().unwrap_or_default();
    if sides.is_empty() && !before.sides.is_empty() {
        tracing::info!(namespace, name, "removed what a deleted Terminal had left");
    }
    let gives_up = since.is_some_and(|it| Timestamp::now().duration_since(it) > GIVE_UP_AFTER);
    if !record.is_done() && gives_up {
        let identifier = &record.spec.identifier;
        tracing::error!(namespace, name, identifier, "giving up on a deleted Terminal: {obstacle}");
    }
    if record.is_done() || gives_up {
        return context.ledger.forget(&uid).await.map(|()| Remaining::Nothing);
    }
    if record != before {
        if !sides.is_empty() {
            tracing::warn!(namespace, name, "a deleted Terminal still has objects: {obstacle}");
        }
        context.ledger.write(&record).await?;
    }
    Ok(if sides.is_empty() { Remaining::Stragglers } else { Remaining::Objects })
}
