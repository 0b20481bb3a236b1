//! What each namespace may use of the source cache: turns to poll and to fetch, and disk space.
//!
//! Namespaces that follow one origin share its work, which uses whichever of them has a turn free.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::select_all;
use nigari_base::shares::{FairPermit, FairSemaphore, Share};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::Error;

/// The namespaces that follow one origin, sorted.
pub(crate) type Followers = watch::Receiver<Vec<String>>;

type Usage = Arc<Mutex<BTreeMap<String, u64>>>;

pub(crate) struct Tenants {
    /// Polls have their own limit, so that servers which hang do not block fetches.
    polls: FairSemaphore,
    fetches: FairSemaphore,
    share: Share,
    usage: Usage,
}

/// Disk space that counts toward a namespace's share until this is dropped.
#[derive(Debug)]
pub(crate) struct Charge {
    usage: Usage,
    namespace: String,
    bytes: u64,
}

impl Tenants {
    pub fn new(share: Share) -> Self {
        let (polls, fetches) = (FairSemaphore::new(16, 48), FairSemaphore::new(4, 8));
        Self { polls, fetches, share, usage: Usage::default() }
    }

    pub async fn turn_to_poll(&self, followers: &Followers) -> Result<FairPermit, Error> {
        Ok(first_turn(&self.polls, followers.clone(), |_| Ok(())).await?.0)
    }

    /// Also returns the namespace to charge. What is fetched will free `replaced`.
    pub async fn turn_to_fetch(
        &self,
        followers: &Followers,
        replaced: Option<&Charge>,
    ) -> Result<(FairPermit, String), Error> {
        let has_room = |namespace: &str| {
            let freed = replaced.filter(|it| it.namespace == namespace).map_or(0, |it| it.bytes);
            let used = self.usage.lock().get(namespace).map_or(0, |used| used - freed);
            let limit = self.share.of(namespace);
            if used < limit { Ok(()) } else { Err(Error::ShareFull { mebibytes: limit >> 20 }) }
        };
        first_turn(&self.fetches, followers.clone(), has_room).await
    }

    pub fn charge(&self, namespace: String, bytes: u64) -> Charge {
        *self.usage.lock().entry(namespace.clone()).or_default() += bytes;
        Charge { usage: self.usage.clone(), namespace, bytes }
    }

    pub fn usage(&self) -> BTreeMap<String, u64> {
        self.usage.lock().clone()
    }
}

/// The first permit that any follower which passes `check` can get.
async fn first_turn(
    turns: &FairSemaphore,
    mut followers: Followers,
    check: impl Fn(&str) -> Result<(), Error>,
) -> Result<(FairPermit, String), Error> {
    loop {
        let mut candidates = followers.borrow_and_update().clone();
        let mut refusal = Error::NotFetched("nothing follows it any more");
        candidates.retain(|it| check(it).map_err(|why| refusal = why).is_ok());
        if candidates.is_empty() {
            return Err(refusal);
        }
        let waits = select_all(candidates.iter().map(|it| Box::pin(turns.acquire(it))));
        tokio::select! {
            (permit, index, _) = waits => {
                // Its other fetches may have used up the room meanwhile.
                if check(&candidates[index]).is_ok() {
                    return Ok((permit, candidates[index].clone()));
                }
            }
            Ok(()) = followers.changed() => {}
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut usage = self.usage.lock();
        usage.entry(self.namespace.clone()).and_modify(|used| *used -= self.bytes);
        usage.retain(|_, used| *used > 0);
    }
}
