//! Dividing the namespaces among the replicas of a manager.
//!
//! A namespace belongs to one of 128 parts, by a hash of its name. The replicas hold the leader
//! Lease together, and a table on it says who has which parts. Every write to it is checked by
//! resourceVersion, and a part changes hands in only two ways:
//!
//! - Its holder begins a [`Term`] without it, waits until nothing holds an earlier term, and then
//!   takes it out of its row.
//! - Its holder stops renewing. It gives up as a leader does, before another removes its row.

mod member;
mod parts;
mod table;

use std::{future::pending, sync::Arc};

pub use member::Member;
pub use parts::Parts;
pub(crate) use table::{GROUP, Table};
use tokio::sync::{oneshot, watch};

/// The namespaces that this process serves. By default that is all of them, for ever.
#[derive(Clone, Debug)]
pub struct Shard(watch::Receiver<Arc<Term>>);

/// A time in which the shard does not change.
///
/// No other replica gets one of its parts while it is held, unless this one loses the Lease. So
/// whoever holds each term until it has dealt with the next sees a part go before it comes back.
#[derive(Debug)]
pub struct Term {
    /// What is served.
    pub parts: Parts,
    _held: oneshot::Receiver<()>,
}

impl Term {
    /// The sender is closed once the term is dropped.
    fn new(parts: Parts) -> (Arc<Self>, oneshot::Sender<()>) {
        let (sender, _held) = oneshot::channel();
        (Arc::new(Self { parts, _held }), sender)
    }
}

impl Default for Shard {
    fn default() -> Self {
        Self(watch::channel(Term::new(Parts::ALL).0).1)
    }
}

impl Shard {
    /// Whether `namespace` is served now.
    pub fn serves(&self, namespace: &str) -> bool {
        self.0.borrow().parts.has(namespace)
    }

    /// The present term.
    pub fn term(&mut self) -> Arc<Term> {
        self.0.borrow_and_update().clone()
    }

    /// Waits for a later term than this value has returned. It may be cancelled.
    pub async fn next_term(&mut self) -> Arc<Term> {
        match self.0.changed().await {
            Ok(()) => self.term(),
            Err(_) => pending().await,
        }
    }

    /// Runs `work` on what `view` makes of the parts. Whenever that changes, it is dropped and
    /// started again. Returns if `work` does.
    pub async fn restarting<T: Copy + PartialEq, F: Future<Output = ()>>(
        &self,
        view: impl Fn(Parts) -> T,
        work: impl Fn(T) -> F,
    ) {
        let mut shard = self.clone();
        let mut term = shard.term();
        loop {
            let viewed = view(term.parts);
            let change = async {
                loop {
                    match shard.next_term().await {
                        next if view(next.parts) == viewed => term = next,
                        next => return next,
                    }
                }
            };
            // The earlier term is held until the work has been dropped.
            term = tokio::select! {
                biased;
                () = work(viewed) => return,
                next = change => next,
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::RefCell, pin::pin};

    use futures::FutureExt;

    use super::*;

    #[test]
    fn work_starts_again_only_when_its_view_changes_and_holds_its_term_until_then() {
        let (term, mut held) = Term::new(Parts::ALL);
        let (terms, shard) = watch::channel(term);
        let (shard, started) = (Shard(shard), RefCell::new(Vec::new()));
        let mut work = pin!(shard.restarting(Parts::has_first, |is_first| {
            started.borrow_mut().push(is_first);
            pending()
        }));
        work.as_mut().now_or_never();
        for (parts, starts) in [(Parts::ALL.first(1), &[true][..]), (Parts::NONE, &[true, false])] {
            let (term, next_held) = Term::new(parts);
            terms.send_replace(term);
            assert!(!held.is_closed());
            work.as_mut().now_or_never();
            assert!(std::mem::replace(&mut held, next_held).is_closed());
            assert_eq!(*started.borrow(), starts);
        }
    }
}
