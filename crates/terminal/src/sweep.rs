//! Removing what belongs to Terminals that are gone.

use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use kube::{Api, ResourceExt, api::ListParams};
use nigari_api::terminal::Terminal;
use tokio::{sync::Notify, time::timeout};

use crate::{
    context::Context,
    failure::{Failure, backoff, call},
    ledger::Record,
    lifecycle::removal,
};

/// A cluster or credential that has not come back by then is not going to.
const GIVE_UP_AFTER: SignedDuration = SignedDuration::from_hours(24 * 30);
const FIRST_RETRY: Duration = Duration::from_secs(1);

/// Sweeps at the start, on each `wake`, and again and again while something is left.
pub async fn run(context: &Context, wake: &Notify) {
    let resync = context.config.controllers.terminal.resync_period.0;
    let mut failures = 0;
    loop {
        let outcome = sweep(context).await.inspect_err(|failure| tracing::warn!("{failure}"));
        failures = if outcome == Ok(0) { 0 } else { failures + 1 };
        let pause = if failures == 0 { resync } else { backoff(failures).max(FIRST_RETRY) };
        if timeout(pause.min(resync), wake.notified()).await.is_ok() {
            failures = 0;
        }
    }
}

/// Returns how many records of deleted Terminals remain.
async fn sweep(context: &Context) -> Result<usize, Failure> {
    // In this order, a record can only lack its Terminal if that is really gone.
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
    let at_once = context.config.controllers.terminal.max_concurrent_reconciles.into();
    let settled = stream::iter(records).map(|record| settle(context, record));
    let outcomes: Vec<_> = settled.buffer_unordered(at_once).collect().await;
    let left = outcomes.iter().filter(|outcome| **outcome != Ok(true)).count();
    context.metrics.leftovers.set(left as i64);
    outcomes.into_iter().try_for_each(|outcome| outcome.map(drop)).map(|()| left)
}

/// Returns whether the record is done with.
async fn settle(context: &Context, before: Record) -> Result<bool, Failure> {
    // A Terminal can vanish in the middle of a pass, whose later objects need the record too.
    let Ok(_claim) = context.claims.of(&before.uid).try_acquire_owned() else { return Ok(false) };
    let mut record = before.clone();
    removal::remove(context, &mut record).await;
    let Record { namespace, name, uid, obstacle, since, .. } = &record;
    let obstacle = obstacle.as_deref().unwrap_or_default();
    if record.sides.is_empty() {
        tracing::info!(namespace, name, "removed what a deleted Terminal had left");
    } else if since.is_some_and(|since| Timestamp::now().duration_since(since) > GIVE_UP_AFTER) {
        let identifier = &record.spec.identifier;
        tracing::error!(namespace, name, identifier, "giving up on a deleted Terminal: {obstacle}");
    } else {
        if record != before {
            tracing::warn!(namespace, name, "a deleted Terminal still has objects: {obstacle}");
            context.ledger.write(&record).await?;
        }
        return Ok(false);
    }
    context.ledger.forget(uid).await.map(|()| true)
}
