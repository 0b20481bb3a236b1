//! Everything that calls the bucket: sending the outbox, listing, catching up and expiring.

use std::{collections::HashSet, hash::BuildHasher, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use futures::future::join_all;
use jiff::Timestamp;
use kube::api::ListParams;
use nigari_api::{Reason, Run, Terraform, names::RUN_RESULT};
use nigari_archive::layout::{Kind, Version, expired_states, split};
use nigari_base::{
    files::blocking,
    sharding::{Parts, Shard},
};
use nigari_kube_ext::{key::Key, paging, problem::Problem, scope::ClusterScope};
use nigari_store::logs::run_log;
use tokio::time::{sleep, timeout};

use super::{Archiver, failures::Task, namespace_of, outbox::Change};

const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(Duration::from_secs(15))
    .without_max_times();
/// How long a manager goes on sending before it stops, or gives namespaces to another replica.
const FLUSH_LIMIT: Duration = Duration::from_secs(5);
const EXPIRY_INTERVAL: Duration = Duration::from_hours(24);

fn unreachable(error: nigari_archive::Error) -> Problem {
    Problem::transient(Reason::StorageFailed, error.to_string())
}

/// Whether `change` could undo a newer one. An object's record has no versions, and the replica that
/// now serves its namespace writes it afresh for each object that exists.
async fn is_superseded(cluster: &ClusterScope, shard: &Shard, change: &Change) -> bool {
    let objects = Kind::Objects.directory(None, None) + "/";
    match change.path.strip_prefix(&objects).and_then(|rest| rest.split_once('/')) {
        Some((namespace, _)) if shard.serves(namespace) => false,
        Some((namespace, name)) if change.content.is_empty() => {
            matches!(cluster.api::<Terraform>(namespace).get_metadata_opt(name).await, Ok(Some(_)))
        }
        object => object.is_some(),
    }
}

impl Archiver {
    /// Sends what waits, for as long as it is polled.
    pub async fn keep_sending(&self, cluster: &ClusterScope, shard: &Shard) {
        let send = async {
            loop {
                self.waiting.set(self.outbox.count() as i64);
                match self.outbox.count() {
                    0 => self.pushed.notified().await,
                    _ => self.until_done(Task::Sending, || self.send_all(cluster, shard)).await,
                }
            }
        };
        tokio::join!(send, self.drain_between_terms(shard.clone()));
    }

    /// Holds a namespace back for a moment, so that its next replica's list has what waits here.
    async fn drain_between_terms(&self, mut shard: Shard) {
        let mut term = shard.term();
        loop {
            let next = shard.next_term().await;
            if term.parts - next.parts != Parts::NONE {
                let _ = timeout(FLUSH_LIMIT, self.outbox.until_drained()).await;
            }
            term = next;
        }
    }

    /// For a manager that stops: tries for a moment to send what waits.
    pub async fn flush(&self, cluster: &ClusterScope) {
        let _ = timeout(FLUSH_LIMIT, self.send_all(cluster, &Shard::default())).await;
        if let count @ 1.. = self.outbox.count() {
            let dir = self.outbox.dir.display();
            tracing::error!("{count} records have not reached the archive, and are left in {dir}");
        }
    }

    /// Learns which states the archive has in those of `parts` that it has not listed yet.
    pub async fn list(&self, parts: Parts) {
        let parts = parts - self.listing.borrow().done;
        if parts == Parts::NONE {
            return;
        }
        let list = || async {
            let note = |path: &str| {
                let Some((directory, at, details)) = split(path) else { return };
                let mut latest = self.latest.lock();
                if parts.has(namespace_of(directory))
                    && latest.get(directory).is_none_or(|known| known.0 < at)
                {
                    latest.insert(directory.to_owned(), (at, Version::parse(details)));
                }
            };
            // An earlier manager may have left newer entries.
            tokio::select! {
                () = self.outbox.until_drained() => {}
                () = self.failures.until_failing(Task::Sending) => {}
            }
            let listed =
                self.settings.archive.visit(&Kind::States.directory(None, None), note).await;
            self.listing.send_modify(|listing| {
                listing.tried = listing.tried | parts;
                if listed.is_ok() {
                    listing.done = listing.done | parts;
                }
            });
            listed.map_err(unreachable)
        };
        self.until_done(Task::Listing, list).await;
    }

    /// Each day, adds the finished Runs of `parts` that the archive lacks. One replica also deletes
    /// what has expired.
    pub async fn keep_tidy(&self, cluster: &ClusterScope, parts: Parts) {
        loop {
            self.outbox.until_drained().await;
            self.until_done(Task::Tidying, || self.add_missing_runs(cluster, parts)).await;
            if parts.has_first() {
                let expire = || async { self.expire().await.map_err(unreachable) };
                self.until_done(Task::Tidying, expire).await;
            }
            sleep(EXPIRY_INTERVAL.min(self.settings.retention)).await;
        }
    }

    async fn until_done<F: Future<Output = Result<(), Problem>>>(
        &self,
        task: Task,
        work: impl Fn() -> F,
    ) {
        let _attempt = self.failures.attempt(task);
        let report = |problem: &Problem, _| {
            self.failures.set(task, true);
            tracing::warn!(waiting = self.outbox.count(), "{problem}");
        };
        // The retries have no limit, so this ends only with a success.
        let _ = work.retry(RETRIES).notify(report).await;
    }

    /// Tries each change once. One that the bucket refuses holds up only those of its own path,
    /// unless it is a state.
    async fn send_all(&self, cluster: &ClusterScope, shard: &Shard) -> Result<(), Problem> {
        let (archive, states) = (&self.settings.archive, Kind::States.directory(None, None));
        let (mut from, mut refused, mut outcome) = (0, HashSet::new(), Ok(()));
        loop {
            let outbox = self.outbox.clone();
            let batch = blocking(move || outbox.batch(from)).await;
            let batch =
                batch.map_err(Problem::of(Reason::StorageFailed, "read the archive's outbox"))?;
            let Some(last) = batch.last() else { return outcome };
            from = last.number + 1;
            let send = |change: Change| async move {
                let is_superseded = is_superseded(cluster, shard, &change).await;
                let Change { number, path, content } = change;
                let sent = match content.is_empty() {
                    _ if is_superseded => Ok(()),
                    true => archive.delete(&path).await,
                    false => archive.put(&path, content).await,
                };
                sent.map(|()| self.outbox.remove(number)).err().map(|error| (path, error))
            };
            let sending =
                join_all(batch.into_iter().filter(|it| !refused.contains(&it.path)).map(send));
            for (path, error) in sending.await.into_iter().flatten() {
                self.failures.set(Task::Sending, true);
                outcome = Err(unreachable(error));
                if path.starts_with(&states) {
                    return outcome;
                }
                refused.insert(path);
            }
        }
    }

    fn expiry_limit(&self) -> Timestamp {
        Timestamp::now() - self.settings.retention
    }

    /// The hashes of the paths of all records of one kind.
    async fn hashes(&self, kind: Kind) -> Result<HashSet<u64>, Problem> {
        let mut hashes = HashSet::new();
        let note = |path: &str| _ = hashes.insert(self.hasher.hash_one(path));
        let listed = self.settings.archive.visit(&kind.directory(None, None), note).await;
        listed.map(|()| hashes).map_err(unreachable)
    }

    /// Those from before there was an archive, or from a manager that took its outbox along.
    async fn add_missing_runs(&self, cluster: &ClusterScope, parts: Parts) -> Result<(), Problem> {
        let archived = self.hashes(Kind::Runs).await?;
        let (runs, limit) = (&cluster.watched::<Run>(), self.expiry_limit());
        let lacks = |run: Run| {
            let (key, path) = (Key::of(&run), Kind::Runs.of_run(&run));
            let is_wanted = parts.has(&key.namespace) && split(&path)?.1 > limit;
            (is_wanted && !archived.contains(&self.hasher.hash_one(&path))).then_some(key)
        };
        let finished = ListParams::default().labels(RUN_RESULT);
        let missing =
            paging::collect(finished, |page| async move { runs.list(&page).await }, lacks).await;
        let failed = || Problem::api(Reason::StorageFailed, "read the Runs");
        let missing = missing.map_err(failed())?;
        if missing.is_empty() {
            return Ok(());
        }
        // One that has only just finished may still have its whole log in an outbox, here or in another
        // replica. The cluster's shorter log must not replace that, so each is looked up at the last moment.
        self.outbox.until_drained().await;
        for key in missing {
            let run =
                cluster.api::<Run>(&key.namespace).get_opt(&key.name).await.map_err(failed())?;
            let Some(run) = run else { continue };
            let archived = self.settings.archive.get(&Kind::Logs.of_run(&run)).await;
            if archived.map_err(unreachable)?.is_none()
                && let Ok(Some(text)) = run_log(&cluster.client, &run).await
            {
                self.log(&run, text.into_bytes()).await?;
            }
            self.run(&run).await?;
            // One at a time, so that old history leaves the outbox's room to new records.
            self.outbox.until_drained().await;
        }
        Ok(())
    }

    async fn expire(&self) -> Result<(), nigari_archive::Error> {
        let (archive, limit) = (&self.settings.archive, self.expiry_limit());
        let states = archive.list(&Kind::States.directory(None, None)).await?;
        let mut expired = Vec::from_iter(expired_states(&states, limit).into_iter().cloned());
        for kind in [Kind::Runs, Kind::Logs, Kind::Events] {
            let note = |path: &str| {
                expired.extend(split(path).filter(|it| it.1 < limit).map(|_| path.into()))
            };
            archive.visit(&kind.directory(None, None), note).await?;
        }
        // In order, so that a state goes before the note of its object's deletion.
        for path in expired {
            archive.delete(&path).await?;
        }
        Ok(())
    }
}
