//! The background task of one origin: a loop of fetch, publish and wait.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use nigari_api::names::revision_hash;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    Availability, Credentials, Error, GitRef, Loader, Origin, Settings, Snapshot, artifact,
    error::blocking,
    git::{Access, Assembly, FetchCache, Remote, Repository, Tip},
    scratch::Scratch,
    snapshot::SnapshotDir,
    tenants::{Followers, Tenants},
};

const MIN_POLL: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(120);

const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(FIRST_RETRY)
    .with_max_delay(LONGEST_RETRY)
    .without_max_times();

/// When to poll an origin.
#[derive(Clone, Copy)]
pub(crate) struct Schedule {
    pub poll: Duration,
    /// Counts requests for an immediate poll.
    pub refreshes: u64,
}

/// Turns origins into snapshots, a bounded number at a time.
pub(crate) struct Fetcher {
    settings: Settings,
    pub tenants: Tenants,
    pub loader: OnceLock<Loader>,
}

/// State kept between the polls of one origin.
#[derive(Default)]
struct PollState {
    last_fetch: Option<LastFetch>,
    stock: FetchCache,
}

/// The outcome for one commit.
struct LastFetch {
    tip: Tip,
    availability: Availability,
    at: Instant,
    /// The delay after `at` before fetching again, if a module needs content that is missing.
    retry_delay: Duration,
    is_due_again: bool,
}

impl LastFetch {
    /// The snapshot, if fetching it again could fill a gap.
    fn incomplete(&self) -> Option<&Snapshot> {
        match &self.availability {
            Availability::Ready(snapshot) if snapshot.gaps().may_close() => Some(snapshot),
            _ => None,
        }
    }
}

/// Returns once the commit is due to be fetched again, which may be never.
async fn until_due_again(last_fetch: &mut Option<LastFetch>) {
    let Some(last_fetch) = last_fetch else { return std::future::pending().await };
    let Some(snapshot) = last_fetch.incomplete() else { return std::future::pending().await };
    snapshot.gaps().until_missed().await;
    sleep_until(last_fetch.at + last_fetch.retry_delay).await;
    last_fetch.is_due_again = true;
}

impl Fetcher {
    pub fn new(settings: Settings) -> Self {
        Self { tenants: Tenants::new(settings.share.clone()), settings, loader: OnceLock::new() }
    }

    /// Publishes every outcome, with the refresh count at which its attempt began. Returns once the
    /// outcome can no longer change.
    pub async fn follow(
        &self,
        origin: &Origin,
        mut schedule: watch::Receiver<Schedule>,
        followers: &Followers,
        publish: impl Fn(Availability, u64),
    ) {
        let moves = origin.moves();
        let mut state = PollState::default();
        let mut backoff = RETRIES.build();
        loop {
            let refreshes = schedule.borrow_and_update().refreshes;
            let outcome = match origin {
                Origin::Artifact { url, digest, revision } => {
                    self.download(url, digest, revision, followers).await.map(ready)
                }
                Origin::Git { url, reference, credentials } => {
                    self.poll(url, reference, credentials.as_ref(), &mut state, followers).await
                }
                Origin::Kept { namespace, set, digest, revision } => {
                    let place = [namespace, set, digest].map(String::clone);
                    self.load(place, revision.clone(), followers).await.map(ready)
                }
            };
            let retry = match outcome {
                Ok(availability) => {
                    publish(availability, refreshes);
                    if !moves && state.last_fetch.as_ref().and_then(LastFetch::incomplete).is_none()
                    {
                        return;
                    }
                    backoff = RETRIES.build();
                    Duration::MAX
                }
                Err(error) => {
                    tracing::debug!(?origin, %error, "source is unavailable");
                    let is_permanent = !error.retry_can_help();
                    let answered = if is_permanent { u64::MAX } else { refreshes };
                    publish(Availability::Failed(Arc::new(error)), answered);
                    if is_permanent {
                        return;
                    }
                    backoff.next().unwrap_or(LONGEST_RETRY)
                }
            };
            let delay = |poll: Duration| if moves { retry.min(poll.max(MIN_POLL)) } else { retry };
            tokio::select! {
                biased;
                () = until_due_again(&mut state.last_fetch), if retry == Duration::MAX => {}
                () = wait(&mut schedule, refreshes, delay) => {}
            }
        }
    }

    /// See [`crate::Sources::authors`].
    pub async fn authors(
        &self,
        namespace: &str,
        origin: &Origin,
        revision: &str,
        base: Option<&str>,
    ) -> Result<Option<Vec<String>>, Error> {
        let hash = |revision: &str| Tip::pinned(revision_hash(revision));
        let (Origin::Git { url, credentials, .. }, Some(tip)) = (origin, hash(revision)) else {
            return Ok(None);
        };
        let (_namespaces, followers) = watch::channel(vec![namespace.to_owned()]);
        let _turn = self.tenants.turn_to_poll(&followers).await?;
        let Settings { dir, egress, allow_file_urls, .. } = &self.settings;
        let access = Access::isolated(
            Remote::parse(url, *allow_file_urls)?,
            credentials.as_ref(),
            dir,
            egress,
        )?;
        let (store, base) = (Scratch::new(dir)?, base.and_then(hash));
        let repository = Repository::init(store.path(), tip.object_format()).await?;
        let authors =
            access.authors(&tip.commit, base.as_ref().map(|it| &*it.commit), &repository).await?;
        Ok(authors.map(Vec::from_iter))
    }

    async fn download(
        &self,
        url: &str,
        digest: &str,
        revision: &str,
        followers: &Followers,
    ) -> Result<Snapshot, Error> {
        let (_permit, namespace) = self.tenants.turn_to_fetch(followers, None).await?;
        let home = SnapshotDir::new(&self.settings.dir)?;
        artifact::download(&self.settings.egress, url, digest, &home.archive()).await?;
        let (revision, limits) = (revision.to_owned(), self.settings.limits.clone());
        let snapshot = blocking(move || Snapshot::of_artifact(home, revision, &limits)).await?;
        self.charged(snapshot, namespace).await
    }

    async fn load(
        &self,
        place: [String; 3],
        revision: String,
        followers: &Followers,
    ) -> Result<Snapshot, Error> {
        let (_permit, namespace) = self.tenants.turn_to_fetch(followers, None).await?;
        let loader = self.loader.get().ok_or(Error::NotFetched("no copies are kept here"))?;
        let (bytes, home) = (loader(place).await?, SnapshotDir::new(&self.settings.dir)?);
        let limits = self.settings.limits.clone();
        let snapshot = blocking(move || Snapshot::from_bytes(home, &bytes, revision, &limits));
        self.charged(snapshot.await?, namespace).await
    }

    async fn charged(&self, snapshot: Snapshot, namespace: String) -> Result<Snapshot, Error> {
        let (bytes, mut snapshot) =
            blocking(move || Ok((snapshot.disk_bytes()?, snapshot))).await?;
        snapshot.charge = Some(self.tenants.charge(namespace, bytes));
        Ok(snapshot)
    }

    /// A commit that is unusable is `Ok(Failed)`: the next one may be fine.
    async fn poll(
        &self,
        url: &str,
        reference: &GitRef,
        credentials: Option<&Credentials>,
        state: &mut PollState,
        followers: &Followers,
    ) -> Result<Availability, Error> {
        let remote = Remote::parse(url, self.settings.allow_file_urls)?;
        let permit = self.tenants.turn_to_poll(followers).await?;
        let access =
            Access::isolated(remote, credentials, &self.settings.dir, &self.settings.egress)?;
        let mut tip = access.resolve(reference).await?;
        drop(permit);
        let retry_delay = match state.last_fetch.as_ref().filter(|last_fetch| last_fetch.tip == tip)
        {
            Some(last_fetch) if !last_fetch.is_due_again => {
                return Ok(last_fetch.availability.clone());
            }
            Some(last_fetch) => (last_fetch.retry_delay * 2).min(LONGEST_RETRY),
            None => FIRST_RETRY,
        };
        let replaced = state.last_fetch.as_ref().and_then(|last| match &last.availability {
            Availability::Ready(snapshot) => snapshot.charge.as_ref(),
            _ => None,
        });
        let (_permit, namespace) = self.tenants.turn_to_fetch(followers, replaced).await?;
        let fetched = self.fetch(access, reference, &mut tip, &mut state.stock).await;
        // Without a snapshot, nothing is charged for what it holds.
        if fetched.is_err() {
            state.stock = FetchCache::default();
        }
        let availability = match fetched {
            Ok(snapshot) => ready(self.charged(snapshot, namespace).await?),
            Err(error) if error.retry_can_help() => return Err(error),
            Err(error) => Availability::Failed(Arc::new(error)),
        };
        state.last_fetch = Some(LastFetch {
            tip,
            availability: availability.clone(),
            at: Instant::now(),
            retry_delay,
            is_due_again: false,
        });
        Ok(availability)
    }

    async fn fetch(
        &self,
        access: Access,
        reference: &GitRef,
        tip: &mut Tip,
        stock: &mut FetchCache,
    ) -> Result<Snapshot, Error> {
        // A new repository per fetch, so that no object leaks to an origin with other credentials.
        let store = Scratch::new(&self.settings.dir)?;
        let repository = Repository::init(store.path(), tip.object_format()).await?;
        tip.commit = access.fetch(tip, &repository).await?;
        if let GitRef::Merge { base, .. } = reference {
            tip.commit = access.merge(base, &tip.commit, &repository, &self.settings.dir).await?;
        }
        let assembly = Assembly::new(&self.settings.dir, &self.settings.limits)?;
        assembly.whole(access, &repository, tip, stock).await
    }
}

fn ready(snapshot: Snapshot) -> Availability {
    Availability::Ready(Arc::new(snapshot))
}

/// Waits for `delay(poll)`, following changes of the interval, or until a refresh is requested.
async fn wait(
    schedule: &mut watch::Receiver<Schedule>,
    refreshes: u64,
    delay: impl Fn(Duration) -> Duration,
) {
    let started = Instant::now();
    loop {
        let wanted = *schedule.borrow_and_update();
        if wanted.refreshes != refreshes {
            return;
        }
        tokio::select! {
            () = sleep(delay(wanted.poll).saturating_sub(started.elapsed())) => return,
            Ok(()) = schedule.changed() => {}
        }
    }
}
