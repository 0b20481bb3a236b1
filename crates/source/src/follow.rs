//! The background task of one origin: fetch, publish, wait, and again.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, sleep, sleep_until},
};

use crate::{
    Availability, Credentials, Error, GitRef, Origin, Settings, Snapshot, artifact,
    error::blocking,
    git::{Access, Assembly, Remote, Repository, Stock, Tip},
    scratch::Scratch,
    snapshot::Home,
};

const MAX_FETCHES: usize = 8;
/// Polls have places of their own, so that servers which hang do not hold up fetches.
const MAX_POLLS: usize = 32;
const MIN_POLL: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(120);

const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(FIRST_RETRY)
    .with_max_delay(LONGEST_RETRY)
    .without_max_times();

/// When subscribers want their origin looked at.
#[derive(Clone, Copy)]
pub(crate) struct Schedule {
    pub poll: Duration,
    /// Counts requests to look now.
    pub refreshes: u64,
}

/// Turns origins into snapshots, a bounded number at a time.
pub(crate) struct Fetcher {
    settings: Settings,
    fetches: Semaphore,
    polls: Semaphore,
}

/// What the polls of one origin remember.
#[derive(Default)]
struct Memory {
    settled: Option<Settled>,
    stock: Stock,
}

/// The outcome for one commit.
struct Settled {
    tip: Tip,
    availability: Availability,
    at: Instant,
    /// How long after `at` it is fetched again, if a module needs something that it lacks.
    patience: Duration,
    is_due_again: bool,
}

impl Settled {
    /// The snapshot, if fetching it again could fill a gap.
    fn incomplete(&self) -> Option<&Snapshot> {
        match &self.availability {
            Availability::Ready(snapshot) if snapshot.gaps().may_close() => Some(snapshot),
            _ => None,
        }
    }
}

/// Returns once the settled commit is to be fetched again, which may be never.
async fn until_due_again(settled: &mut Option<Settled>) {
    let Some(settled) = settled else { return std::future::pending().await };
    let Some(snapshot) = settled.incomplete() else { return std::future::pending().await };
    snapshot.gaps().until_missed().await;
    sleep_until(settled.at + settled.patience).await;
    settled.is_due_again = true;
}

impl Fetcher {
    pub fn new(settings: Settings) -> Self {
        Self { settings, fetches: Semaphore::new(MAX_FETCHES), polls: Semaphore::new(MAX_POLLS) }
    }

    /// Publishes every outcome, with the number of refreshes that it answers. Returns once no
    /// further attempt could give another.
    pub async fn follow(
        &self,
        origin: &Origin,
        mut schedule: watch::Receiver<Schedule>,
        publish: impl Fn(Availability, u64),
    ) {
        let moves = origin.moves();
        let mut memory = Memory::default();
        let mut backoff = RETRIES.build();
        loop {
            let refreshes = schedule.borrow_and_update().refreshes;
            let outcome = match origin {
                Origin::Artifact { url, digest, revision } => {
                    self.download(url, digest, revision).await.map(ready)
                }
                Origin::Git { url, reference, credentials } => {
                    self.poll(url, reference, credentials.as_ref(), &mut memory).await
                }
            };
            let retry = match outcome {
                Ok(availability) => {
                    publish(availability, refreshes);
                    if !moves && memory.settled.as_ref().and_then(Settled::incomplete).is_none() {
                        return;
                    }
                    backoff = RETRIES.build();
                    Duration::MAX
                }
                Err(error) => {
                    tracing::debug!(?origin, %error, "source is unavailable");
                    let hopeless = !error.retry_can_help();
                    let answered = if hopeless { u64::MAX } else { refreshes };
                    publish(Availability::Failed(Arc::new(error)), answered);
                    if hopeless {
                        return;
                    }
                    backoff.next().unwrap_or(LONGEST_RETRY)
                }
            };
            let delay = |poll: Duration| if moves { retry.min(poll.max(MIN_POLL)) } else { retry };
            tokio::select! {
                biased;
                () = until_due_again(&mut memory.settled), if retry == Duration::MAX => {}
                () = wait(&mut schedule, refreshes, delay) => {}
            }
        }
    }

    async fn download(&self, url: &str, digest: &str, revision: &str) -> Result<Snapshot, Error> {
        let _place = self.fetches.acquire().await;
        let home = Home::new(&self.settings.dir)?;
        artifact::download(url, digest, &home.archive()).await?;
        let (revision, limits) = (revision.to_owned(), self.settings.limits.clone());
        blocking(move || Snapshot::of_artifact(home, revision, &limits)).await
    }

    /// A commit that is unusable is `Ok(Failed)`: the next one may be fine.
    async fn poll(
        &self,
        url: &str,
        reference: &GitRef,
        credentials: Option<&Credentials>,
        memory: &mut Memory,
    ) -> Result<Availability, Error> {
        let remote = Remote::parse(url, self.settings.allow_file_urls)?;
        let place = self.polls.acquire().await;
        let access = Access::isolated(remote, credentials, &self.settings.dir)?;
        let mut tip = access.resolve(reference).await?;
        drop(place);
        let patience = match memory.settled.as_ref().filter(|settled| settled.tip == tip) {
            Some(settled) if !settled.is_due_again => return Ok(settled.availability.clone()),
            Some(settled) => (settled.patience * 2).min(LONGEST_RETRY),
            None => FIRST_RETRY,
        };
        let availability = match self.fetch(access, &mut tip, &mut memory.stock).await {
            Ok(snapshot) => ready(snapshot),
            Err(error) if error.retry_can_help() => return Err(error),
            Err(error) => Availability::Failed(Arc::new(error)),
        };
        memory.settled = Some(Settled {
            tip,
            availability: availability.clone(),
            at: Instant::now(),
            patience,
            is_due_again: false,
        });
        Ok(availability)
    }

    async fn fetch(
        &self,
        access: Access,
        tip: &mut Tip,
        stock: &mut Stock,
    ) -> Result<Snapshot, Error> {
        let _place = self.fetches.acquire().await;
        // A store for each fetch: no object can pass from one origin's credentials to another's.
        let store = Scratch::new(&self.settings.dir)?;
        let repository = Repository::init(store.path(), tip.object_format()).await?;
        tip.commit = access.fetch(tip, &repository).await?;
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
