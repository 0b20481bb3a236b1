//! Everything that calls the bucket: sending the outbox, listing, catching up and expiring.

use std::{collections::HashSet, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;
use kube::api::ListParams;
use nigari_api::{Reason, Run, names::RUN_RESULT};
use nigari_archive::layout::{Kind, Version, expired_states, split};
use nigari_base::files::blocking;
use nigari_kube_ext::{key::Key, paging, problem::Problem, scope::ClusterScope};
use nigari_store::logs::run_log;
use tokio::time::{sleep, timeout};

use super::{Archiver, outbox::Change};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(15);
const DRAIN_POLL: Duration = Duration::from_millis(20);
/// How long a manager that stops goes on sending.
const FLUSH_LIMIT: Duration = Duration::from_secs(5);
const EXPIRY_INTERVAL: Duration = Duration::from_hours(24);

fn unreachable(error: nigari_archive::Error) -> Problem {
    Problem::transient(Reason::StorageFailed, error.to_string())
}

impl Archiver {
    /// Sends what waits, for as long as it is polled.
    pub async fn keep_sending(&self) {
        loop {
            self.waiting.set(self.outbox.count() as i64);
            match self.outbox.count() {
                0 => self.pushed.notified().await,
                _ => self.until_done(|| self.send_all()).await,
            }
        }
    }

    /// For a manager that stops: tries for a moment to send what waits.
    pub async fn flush(&self) {
        let _ = timeout(FLUSH_LIMIT, self.send_all()).await;
        if let count @ 1.. = self.outbox.count() {
            let dir = self.outbox.dir.display();
            tracing::error!("{count} records have not reached the archive, and are left in {dir}");
        }
    }

    /// Learns which states the archive has.
    pub async fn list(&self) {
        let list = || async {
            let note = |path: &str| {
                let Some((directory, at, details)) = split(path) else { return };
                let mut latest = self.latest.lock();
                if latest.get(directory).is_none_or(|known| known.0 < at) {
                    latest.insert(directory.to_owned(), (at, Version::parse(details)));
                }
            };
            // An earlier manager may have left newer entries.
            while self.outbox.count() > 0 && self.failing.get() == 0 {
                sleep(DRAIN_POLL).await;
            }
            let listed =
                self.settings.archive.visit(&Kind::States.directory(None, None), note).await;
            self.is_listed.send_replace(Some(listed.is_ok()));
            listed.map_err(unreachable)
        };
        self.until_done(list).await;
    }

    /// Each day, adds the finished Runs that the archive lacks, and deletes what has expired.
    pub async fn keep_tidy(&self, cluster: &ClusterScope) {
        loop {
            self.until_drained().await;
            self.until_done(|| self.add_missing_runs(cluster)).await;
            self.until_done(|| async { self.expire().await.map_err(unreachable) }).await;
            sleep(EXPIRY_INTERVAL.min(self.settings.retention)).await;
        }
    }

    async fn until_drained(&self) {
        while self.outbox.count() > 0 {
            sleep(DRAIN_POLL).await;
        }
    }

    async fn until_done<F: Future<Output = Result<(), Problem>>>(&self, work: impl Fn() -> F) {
        let mut pause = FIRST_RETRY;
        while let Err(problem) = work().await {
            self.failing.set(1);
            tracing::warn!(waiting = self.outbox.count(), "{problem}");
            sleep(pause).await;
            pause = (pause * 2).min(SLOWEST_RETRY);
        }
        self.failing.set(0);
    }

    /// Tries each change once. One that the bucket refuses holds up only those of its own path,
    /// unless it is a state.
    async fn send_all(&self) -> Result<(), Problem> {
        let (archive, states) = (&self.settings.archive, Kind::States.directory(None, None));
        let (mut from, mut refused, mut outcome) = (0, HashSet::new(), Ok(()));
        loop {
            let outbox = self.outbox.clone();
            let batch = blocking(move || outbox.batch(from)).await;
            let batch =
                batch.map_err(Problem::of(Reason::StorageFailed, "read the archive's outbox"))?;
            let Some(last) = batch.last() else { return outcome };
            from = last.number + 1;
            let send = |Change { number, path, content }| async move {
                let sent = match content.is_empty() {
                    true => archive.delete(&path).await,
                    false => archive.put(&path, content).await,
                };
                sent.map(|()| self.outbox.remove(number)).err().map(|error| (path, error))
            };
            let sending =
                join_all(batch.into_iter().filter(|it| !refused.contains(&it.path)).map(send));
            for (path, error) in sending.await.into_iter().flatten() {
                self.failing.set(1);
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

    /// Those from before there was an archive, or from a manager that took its outbox along.
    async fn add_missing_runs(&self, cluster: &ClusterScope) -> Result<(), Problem> {
        let (archive, mut known) = (&self.settings.archive, HashSet::new());
        let hash = |path: &str| std::hash::BuildHasher::hash_one(&self.hasher, path);
        for kind in [Kind::Runs, Kind::Logs] {
            let note = |path: &str| _ = known.insert(hash(path));
            archive.visit(&kind.directory(None, None), note).await.map_err(unreachable)?;
        }
        let (runs, limit) = (&cluster.watched::<Run>(), self.expiry_limit());
        let lacks = |run: Run| {
            let path = Kind::Runs.of_run(&run);
            (!known.contains(&hash(&path)) && split(&path)?.1 > limit).then(|| Key::of(&run))
        };
        let finished = ListParams::default().labels(RUN_RESULT);
        let missing =
            paging::collect(finished, |page| async move { runs.list(&page).await }, lacks).await;
        let failed = || Problem::api(Reason::StorageFailed, "read the Runs");
        for key in missing.map_err(failed())? {
            // One that has only just finished may still have its whole log in the outbox.
            self.until_drained().await;
            let run =
                cluster.api::<Run>(&key.namespace).get_opt(&key.name).await.map_err(failed())?;
            let Some(run) = run else { continue };
            let path = Kind::Logs.of_run(&run);
            if !known.contains(&hash(&path))
                && archive.get(&path).await.map_err(unreachable)?.is_none()
                && let Ok(Some(text)) = run_log(&cluster.client, &run).await
            {
                self.log(&run, text.into_bytes()).await?;
            }
            self.run(&run).await?;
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
