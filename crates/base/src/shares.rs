//! A separate concurrency limit for each key.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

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
