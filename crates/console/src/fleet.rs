//! The live lists of objects and sets, and what waits for the user among them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use axum::{extract::Query, response::Response};
use nigari_api::{Terraform, TerraformSet};
use nigari_client::inbox;
use serde::Serialize;
use serde_json::json;
use tokio::time::Instant;
use tokio::{
    sync::watch,
    time::{MissedTickBehavior, interval, sleep},
};

use crate::failure::Failure;
use crate::{
    failure::Result,
    identity::User,
    mirror::{Coverage, Kind, Mirror, Scope},
    pulse, sets,
    socket::{self, Outbox, Socket},
    summary::Summary,
};

/// Changes within this interval are sent in one message.
const BATCH: Duration = Duration::from_millis(150);
/// Judging the inbox asks the API server for the user's rights, so it is done less often.
const INBOX_PAUSE: Duration = Duration::from_secs(1);

/// The objects that the inbox is made from. `None` until they have been listed.
type Candidates<K> = Option<BTreeMap<String, Arc<K>>>;

/// How one kind is listed.
trait Listed: Kind {
    const FIELD: &str;
    /// `None` to leave it out.
    fn row(id: &str, read: Option<&Self>) -> Option<impl Serialize + Send + 'static>;
    fn may_wait(&self) -> bool;
}

impl Listed for Terraform {
    const FIELD: &str = "objects";

    fn row(id: &str, read: Option<&Self>) -> Option<impl Serialize + Send + 'static> {
        Some(read.map_or_else(|| Summary::of_unreadable(id.to_owned()), Summary::of))
    }

    fn may_wait(&self) -> bool {
        self.status.as_ref().is_some_and(|it| it.plan.saved.is_some() || it.cut_off_run.is_some())
    }
}

impl Listed for TerraformSet {
    const FIELD: &str = "sets";

    fn row(_: &str, read: Option<&Self>) -> Option<impl Serialize + Send + 'static> {
        read.map(sets::summary)
    }

    fn may_wait(&self) -> bool {
        self.status.iter().flat_map(|it| &it.stages).any(|it| it.offered.is_some())
    }
}

pub async fn watch(Query(scope): Query<Scope>, socket: Socket) -> Response {
    socket::serve(socket, async move |user, outbox, _| {
        let (objects, sets) = (watch::Sender::new(None), watch::Sender::new(None));
        outbox.send(json!({ "begins": true })).await;
        let work = async {
            tokio::try_join!(
                judge(&user, &outbox, objects.subscribe(), sets.subscribe()),
                follow::<Terraform>(&user, &scope, &outbox, &objects),
                follow::<TerraformSet>(&user, &scope, &outbox, &sets),
            )
            .map(drop)
        };
        pulse::beside(&user, &outbox, work).await
    })
}

async fn follow<K: Listed>(
    user: &User,
    scope: &Scope,
    outbox: &Outbox,
    published: &watch::Sender<Candidates<K>>,
) -> Result<()> {
    let (mut mirror, mut batches) = (Mirror::<K>::open(user, scope).await, interval(BATCH));
    batches.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut rows, mut sent) = (HashMap::new(), None::<Coverage>);
    let (mut candidates, mut is_unpublished) = (BTreeMap::new(), true);
    loop {
        tokio::select! {
            changes = mirror.next() => {
                for (id, object) in changes? {
                    let row = object.as_ref().and_then(|it| K::row(&id, it.0.as_ref().ok()));
                    is_unpublished |= candidates.remove(&id).is_some();
                    if let Some(mut waiting) = object.and_then(|it| it.0.ok()).filter(K::may_wait) {
                        waiting.meta_mut().managed_fields = None;
                        candidates.insert(id.clone(), Arc::new(waiting));
                        is_unpublished = true;
                    }
                    rows.insert(id, row);
                }
            }
            _ = batches.tick() => {
                let coverage = mirror.coverage();
                if coverage.complete && std::mem::take(&mut is_unpublished) {
                    published.send_replace(Some(candidates.clone()));
                }
                if !rows.is_empty() || sent.as_ref() != Some(&coverage) {
                    let news = json!({ "rows": std::mem::take(&mut rows), "coverage": coverage });
                    outbox.send(json!({ K::FIELD: news })).await;
                    sent = Some(coverage);
                }
            }
        }
    }
}

/// Sends the inbox whenever its candidates have changed.
async fn judge(
    user: &User,
    outbox: &Outbox,
    mut objects: watch::Receiver<Candidates<Terraform>>,
    mut sets: watch::Receiver<Candidates<TerraformSet>>,
) -> Result<()> {
    fn latest<K: Clone>(candidates: &mut watch::Receiver<Candidates<K>>) -> Option<Vec<K>> {
        Some(candidates.borrow_and_update().as_ref()?.values().map(|it| K::clone(it)).collect())
    }
    loop {
        tokio::select! {
            _ = objects.changed() => {}
            _ = sets.changed() => {}
        }
        if let (Some(waiting), Some(staged)) = (latest(&mut objects), latest(&mut sets)) {
            let began = Instant::now();
            match inbox::items(&user.0.client, &waiting, &staged).await.map_err(Failure::from) {
                Ok(items) => outbox.send(json!({ "inbox": items })).await,
                Err(failure) if failure.status == 401 => return Err(failure),
                // The lists must not be read again for this.
                Err(failure) => {
                    outbox.send(json!({ "inboxProblem": failure.message })).await;
                    objects.mark_changed();
                }
            }
            // Rights are reviewed for each namespace, so with many this takes a quarter of the time.
            sleep(INBOX_PAUSE.max(3 * began.elapsed())).await;
        }
    }
}
