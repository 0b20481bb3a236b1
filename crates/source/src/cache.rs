//! Tracks each origin's subscribers, and runs one background task per origin.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::PathBuf,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use nigari_base::{egress::Egress, shares::Share};
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    runtime::Handle,
    sync::{Notify, futures::Notified, watch},
    task::AbortHandle,
};

use crate::{
    Error, Loader, Origin, Snapshot,
    archive::Limits,
    follow::{Fetcher, Schedule},
    scratch::Scratch,
};

/// The poll interval of a subscriber that needs no poll.
const NEVER: Duration = Duration::from_hours(24);

/// What is known about an origin.
#[derive(Clone, Debug)]
pub enum Availability {
    /// The first fetch has not finished, or the ref has not been read since an edit.
    Fetching,
    /// The newest revision seen. It stays while a newer one is being fetched.
    Ready(Arc<Snapshot>),
    /// The last poll or fetch failed.
    Failed(Arc<Error>),
}

impl Availability {
    /// Whether both are the same snapshot, or the same failure.
    pub fn same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Ready(a), Self::Ready(b)) => Arc::ptr_eq(a, b),
            (Self::Failed(a), Self::Failed(b)) => format!("{a:?}") == format!("{b:?}"),
            _ => false,
        }
    }
}

/// The configuration of [`Sources`].
#[derive(Clone, Debug)]
pub struct Settings {
    /// Holds snapshots and fetches under way. No other running process may use it.
    pub dir: PathBuf,
    /// Whether a Git URL may name a repository on this machine.
    pub allow_file_urls: bool,
    /// How much one revision may unpack to.
    pub limits: Limits,
    /// The addresses that may be fetched from.
    pub egress: Egress,
    /// The bytes on disk at which a namespace can fetch no further source.
    pub share: Share,
}

/// Fetches sources in the background. Clones share state, and dropping the last stops fetching.
#[derive(Clone)]
pub struct Sources(Arc<Shared>);

struct Shared {
    runtime: Handle,
    fetcher: Arc<Fetcher>,
    wake: Box<dyn Fn(&str) + Send + Sync>,
    state: Mutex<State>,
    published: Notify,
    /// Numbers the temporary subscribers of [`Sources::fetch`].
    next_subscriber: AtomicU64,
}

#[derive(Default)]
struct State {
    origins: HashMap<String, Arc<Origin>>,
    followed: HashMap<Arc<Origin>, Followed>,
}

struct Followed {
    subscribers: HashMap<String, Subscription>,
    availability: Availability,
    /// The refresh count when the poll that produced `availability` began.
    answered: u64,
    schedule: watch::Sender<Schedule>,
    namespaces: watch::Sender<Vec<String>>,
    task: AbortHandle,
}

#[derive(Default)]
struct Subscription {
    poll: Duration,
    edits: Vec<String>,
    /// The subscriber sees `Fetching` until `answered` reaches this refresh count.
    awaits: u64,
}

impl Sources {
    /// Clears what an earlier process left in `settings.dir`. Needs a Tokio runtime.
    ///
    /// `wake(subscriber)` is called whenever a fetch changes that subscriber's [`Availability`].
    /// It must not block, and may call back into this value.
    pub fn new(
        mut settings: Settings,
        wake: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let runtime = Handle::try_current().map_err(Error::NoRuntime)?;
        settings.dir = Scratch::prepare(&settings.dir)?;
        let fetcher = Arc::new(Fetcher::new(settings));
        Ok(Self(Arc::new(Shared {
            runtime,
            fetcher,
            wake: Box::new(wake),
            state: Mutex::default(),
            published: Notify::new(),
            next_subscriber: AtomicU64::new(0),
        })))
    }

    /// Says how the copies that sets keep are read.
    pub fn with_loader(self, loader: Loader) -> Self {
        self.0.fetcher.loader.get_or_init(|| loader);
        self
    }

    /// Binds `subscriber` to `origin`, a copy that was just made of `snapshot`. Its subscribers then
    /// share that snapshot and its analyses, and nothing is read.
    pub fn want_copy(&self, subscriber: &str, origin: Origin, snapshot: Arc<Snapshot>) {
        if matches!(self.want(subscriber, origin.clone(), NEVER), Availability::Ready(_)) {
            return;
        }
        let waiting = self.0.state().followed.get_mut(&origin).map(|followed| {
            followed.task.abort();
            (followed.availability, followed.answered) = (Availability::Ready(snapshot), u64::MAX);
            Vec::from_iter(followed.subscribers.keys().cloned())
        });
        waiting.iter().flatten().for_each(|subscriber| (self.0.wake)(subscriber));
    }

    /// Resolves when any fetch has ended after this call.
    pub fn any_fetched(&self) -> Notified<'_> {
        self.0.published.notified()
    }

    /// Binds `subscriber` to `origin`, in place of its earlier one, and returns at once. The
    /// subscriber's name starts with its namespace and a slash.
    ///
    /// A Git branch or tag is polled at the shortest `poll` of its subscribers, and at most once a
    /// second. Failures are retried with backoff where [`Error::retry_can_help`].
    pub fn want(&self, subscriber: &str, origin: Origin, poll: Duration) -> Availability {
        self.want_after(subscriber, origin, poll, Vec::new())
    }

    /// Like [`Self::want`], for a subscriber that has made `edits`.
    ///
    /// An edit that was not in its previous call triggers a poll. For this subscriber, a branch or
    /// tag is then `Fetching` until a poll that began after this call has ended.
    pub fn want_after(
        &self,
        subscriber: &str,
        origin: Origin,
        poll: Duration,
        edits: Vec<String>,
    ) -> Availability {
        let mut state = self.0.state();
        if state.origins.get(subscriber).is_some_and(|earlier| **earlier != origin) {
            state.unbind(subscriber);
        }
        let origin = match state.followed.get_key_value(&origin) {
            Some((known, _)) => known.clone(),
            None => Arc::new(origin),
        };
        state.origins.insert(subscriber.to_owned(), origin.clone());
        let (moves, is_first) = (origin.moves(), !state.followed.contains_key(&origin));
        let followed = state
            .followed
            .entry(origin.clone())
            .or_insert_with(|| self.follow(origin, subscriber, poll));
        followed.namespaces.send_if_modified(|all| {
            let namespace = namespace_of(subscriber);
            all.binary_search(&namespace).map_err(|at| all.insert(at, namespace)).is_err()
        });
        let subscription = followed.subscribers.entry(subscriber.to_owned()).or_default();
        if !is_first && edits.iter().any(|edit| !subscription.edits.contains(edit)) {
            followed.schedule.send_modify(|schedule| schedule.refreshes += 1);
            subscription.awaits = if moves { followed.schedule.borrow().refreshes } else { 0 };
        }
        subscription.edits = edits;
        let is_answered = subscription.awaits <= followed.answered;
        match std::mem::replace(&mut subscription.poll, poll) {
            earlier if earlier < poll && !earlier.is_zero() => followed.reschedule(),
            _ => followed.poll_at_least_every(poll),
        }
        if is_answered { followed.availability.clone() } else { Availability::Fetching }
    }

    /// The current snapshot of `origin`. Waits for the first fetch if there is none yet.
    pub async fn fetch(
        &self,
        namespace: &str,
        origin: Origin,
    ) -> Result<Arc<Snapshot>, Arc<Error>> {
        struct TemporarySubscriber<'a>(&'a Sources, String);
        impl Drop for TemporarySubscriber<'_> {
            fn drop(&mut self) {
                self.0.forget(&self.1);
            }
        }
        let visit = TemporarySubscriber(
            self,
            format!("{namespace}/visit {}", self.0.next_subscriber.fetch_add(1, Ordering::Relaxed)),
        );
        loop {
            let published = self.0.published.notified();
            match self.want(&visit.1, origin.clone(), NEVER) {
                Availability::Fetching => published.await,
                Availability::Ready(snapshot) => return Ok(snapshot),
                Availability::Failed(error) => return Err(error),
            }
        }
    }

    /// The addresses of those who wrote what `revision` has and the revision `base` lacks, in the
    /// repository of `origin`. `None` unless that is in Git, and all of those commits were read.
    pub async fn authors(
        &self,
        namespace: &str,
        origin: &Origin,
        revision: &str,
        base: Option<&str>,
    ) -> Result<Option<Vec<String>>, Error> {
        self.0.fetcher.authors(namespace, origin, revision, base).await
    }

    /// Triggers a poll of each Git origin whose URL passes `test`.
    pub fn refresh_git(&self, test: impl Fn(&str) -> bool) {
        for (origin, followed) in &self.0.state().followed {
            if matches!(&**origin, Origin::Git { url, .. } if test(url)) {
                followed.schedule.send_modify(|schedule| schedule.refreshes += 1);
            }
        }
    }

    /// Unbinds the subscriber. An origin without subscribers is dropped.
    pub fn forget(&self, subscriber: &str) {
        self.0.state().unbind(subscriber);
    }

    /// The bytes on disk, by the namespace that they count toward.
    pub fn usage(&self) -> BTreeMap<String, u64> {
        self.0.fetcher.tenants.usage()
    }

    fn follow(&self, origin: Arc<Origin>, subscriber: &str, poll: Duration) -> Followed {
        let (namespaces, followers) = watch::channel(vec![namespace_of(subscriber)]);
        let (schedule, receiver) = watch::channel(Schedule { poll, refreshes: 0 });
        let (shared, fetcher) = (Arc::downgrade(&self.0), self.0.fetcher.clone());
        let task = self.0.runtime.spawn(async move {
            let publish = |news, answered| publish(&shared, &origin, news, answered);
            fetcher.follow(&origin, receiver, &followers, publish).await;
        });
        Followed {
            subscribers: HashMap::new(),
            availability: Availability::Fetching,
            answered: 0,
            schedule,
            namespaces,
            task: task.abort_handle(),
        }
    }
}

fn namespace_of(subscriber: &str) -> String {
    subscriber.split('/').next().unwrap_or_default().to_owned()
}

fn publish(shared: &Weak<Shared>, origin: &Origin, news: Availability, answered: u64) {
    let Some(shared) = shared.upgrade() else { return };
    let subscribers: Vec<String> = {
        let mut state = shared.state();
        let Some(followed) = state.followed.get_mut(origin) else { return };
        // An aborted task can get this far after its origin was dropped and wanted again, or was
        // given a copy.
        if followed.task.id() != tokio::task::id() || followed.answered == u64::MAX {
            return;
        }
        let has_changed = !followed.availability.same_as(&news);
        let before = std::mem::replace(&mut followed.answered, answered);
        followed.availability = news;
        let concerned = followed.subscribers.iter().filter(|(_, subscription)| {
            subscription.awaits <= answered && (has_changed || subscription.awaits > before)
        });
        concerned.map(|(name, _)| name.clone()).collect()
    };
    shared.published.notify_waiters();
    for subscriber in subscribers {
        (shared.wake)(&subscriber);
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

impl State {
    fn unbind(&mut self, subscriber: &str) {
        let Some(origin) = self.origins.remove(subscriber) else { return };
        let Some(followed) = self.followed.get_mut(&origin) else { return };
        followed.subscribers.remove(subscriber);
        followed.reschedule();
        let left = BTreeSet::from_iter(followed.subscribers.keys().map(|it| namespace_of(it)));
        if left.is_empty() {
            self.followed.remove(&origin);
        } else if left.len() < followed.namespaces.borrow().len() {
            followed.namespaces.send_replace(Vec::from_iter(left));
        }
    }
}

impl Followed {
    fn poll_at_least_every(&self, poll: Duration) {
        if poll < self.schedule.borrow().poll {
            self.schedule.send_modify(|schedule| schedule.poll = poll);
        }
    }

    fn reschedule(&self) {
        if let Some(poll) = self.subscribers.values().map(|it| it.poll).min() {
            self.schedule.send_modify(|schedule| schedule.poll = poll);
        }
    }
}

impl Drop for Followed {
    fn drop(&mut self) {
        self.task.abort();
    }
}
