//! Limits that each key, such as a namespace, has for itself.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How much of something each namespace may have.
#[derive(Clone, Debug, Default)]
pub struct Share {
    /// For a namespace that has no factor.
    pub usual: u64,
    /// The multiples of that which an administrator has granted, by namespace.
    pub factors: BTreeMap<String, u64>,
}

impl Share {
    /// The limit of `namespace`.
    pub fn of(&self, namespace: &str) -> u64 {
        self.usual.saturating_mul(self.factors.get(namespace).copied().unwrap_or(1))
    }
}

/// One semaphore for each key that is in use.
pub struct KeyedSemaphores {
    permits: usize,
    in_use: Mutex<HashMap<String, Weak<Semaphore>>>,
}

impl KeyedSemaphores {
    /// Each key gets this many permits.
    pub fn new(permits: usize) -> Self {
        Self { permits, in_use: Mutex::default() }
    }

    /// The semaphore for `key`. The key is forgotten when its last `Arc` is dropped.
    pub fn of(&self, key: &str) -> Arc<Semaphore> {
        let mut shares = self.in_use.lock();
        shares.retain(|_, share| share.strong_count() > 0);
        shares.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let share = Arc::new(Semaphore::new(self.permits));
            shares.insert(key.to_owned(), Arc::downgrade(&share));
            share
        })
    }
}

/// A limit on work that no key can keep another from starting: each has one permit of its own, and
/// may borrow more from a pool.
pub struct FairSemaphore {
    own: KeyedSemaphores,
    borrowed: KeyedSemaphores,
    pool: Arc<Semaphore>,
}

/// Is given back when it is dropped.
pub struct FairPermit {
    _of_key: Option<OwnedSemaphorePermit>,
    _of_pool: Option<OwnedSemaphorePermit>,
}

impl FairSemaphore {
    /// A key holds at most `per_key` permits, and all keys together borrow at most `pool`.
    pub fn new(per_key: usize, pool: usize) -> Self {
        let (own, borrowed) = (KeyedSemaphores::new(1), KeyedSemaphores::new(per_key - 1));
        Self { own, borrowed, pool: Arc::new(Semaphore::new(pool)) }
    }

    /// Waits for a permit of `key`.
    pub async fn acquire(&self, key: &str) -> FairPermit {
        let borrow = async {
            let of_key = self.borrowed.of(key).acquire_owned().await.ok();
            (of_key, self.pool.clone().acquire_owned().await.ok())
        };
        let (_of_key, _of_pool) = tokio::select! {
            biased;
            own = self.own.of(key).acquire_owned() => (own.ok(), None),
            borrowed = borrow => borrowed,
        };
        FairPermit { _of_key, _of_pool }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        pin::pin,
        task::{Context, Poll, Waker},
    };

    use super::*;

    #[tokio::test]
    async fn a_key_gets_its_first_permit_although_others_have_emptied_the_pool() {
        let fair = FairSemaphore::new(3, 3);
        let try_for =
            |key| match pin!(fair.acquire(key)).poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(permit) => Some(permit),
                Poll::Pending => None,
            };
        let held = ["a", "a", "a", "a", "b", "b", "b", "c"].map(try_for);
        let granted = held.each_ref().map(Option::is_some);
        assert_eq!(granted, [true, true, true, false, true, true, false, true]);
    }
}
