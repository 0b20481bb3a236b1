//! The order in which runs get a runner.
//!
//! Routine checks wait for everything else. Otherwise namespaces take turns, starting with the one
//! that has the fewest runners, and within each, what a person waits for comes first.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use nigari_api::run::Trigger;
use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Awaited,
    Change,
    Retry,
    Routine,
}

/// A position in the queue: the rank, then the order of arrival.
type Place = (Rank, u64);

#[derive(Clone)]
pub(crate) struct Queue(Arc<Mutex<State>>);

struct State {
    limit: usize,
    namespace_limit: usize,
    running: usize,
    counter: u64,
    namespaces: HashMap<String, Namespace>,
}

#[derive(Default)]
struct Namespace {
    running: usize,
    last_served: u64,
    waiting: BTreeMap<Place, CancellationToken>,
}

/// Holds a place in the queue, and later a slot. Dropping it frees either.
pub(crate) struct Ticket {
    queue: Queue,
    namespace: String,
    place: Option<Place>,
    called: CancellationToken,
}

impl Queue {
    pub fn new(limit: usize, namespace_limit: Option<usize>) -> Self {
        let namespace_limit = namespace_limit.unwrap_or(usize::MAX);
        Self(Arc::new(Mutex::new(State {
            limit,
            namespace_limit,
            running: 0,
            counter: 0,
            namespaces: HashMap::new(),
        })))
    }

    pub fn join(&self, namespace: &str, trigger: Trigger) -> Ticket {
        let rank = match trigger {
            Trigger::Approved
            | Trigger::Deletion
            | Trigger::BreakGlass
            | Trigger::OneOff
            | Trigger::Requested => Rank::Awaited,
            Trigger::Retry => Rank::Retry,
            Trigger::DriftCheck | Trigger::Interval => Rank::Routine,
            _ => Rank::Change,
        };
        let (mut state, called) = (self.state(), CancellationToken::new());
        state.counter += 1;
        let place = (rank, state.counter);
        state
            .namespaces
            .entry(namespace.to_owned())
            .or_default()
            .waiting
            .insert(place, called.clone());
        state.call_next();
        Ticket { queue: self.clone(), namespace: namespace.to_owned(), place: Some(place), called }
    }

    /// A slot for a runner that exists already, even past the limits.
    pub fn admit(&self, namespace: &str) -> Ticket {
        let mut state = self.state();
        state.running += 1;
        state.namespaces.entry(namespace.to_owned()).or_default().running += 1;
        Ticket {
            queue: self.clone(),
            namespace: namespace.to_owned(),
            place: None,
            called: CancellationToken::new(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }
}

impl State {
    fn call_next(&mut self) {
        while self.running < self.limit {
            let open = self.namespaces.values_mut().filter(|it| it.running < self.namespace_limit);
            let heads = open.filter_map(|it| Some((*it.waiting.first_key_value()?.0, it)));
            let next = heads.min_by_key(|(place, it)| {
                (place.0 == Rank::Routine, it.running, it.last_served, *place)
            });
            let Some((place, namespace)) = next else { return };
            self.counter += 1;
            self.running += 1;
            (namespace.running, namespace.last_served) = (namespace.running + 1, self.counter);
            namespace.waiting.remove(&place).iter().for_each(CancellationToken::cancel);
        }
    }
}

impl Ticket {
    /// What it waits for, if anything.
    pub fn obstacle(&self) -> Option<String> {
        let state = self.queue.state();
        let namespace = state.namespaces.get(&self.namespace)?;
        namespace.waiting.get(&self.place?)?;
        Some(match namespace.running >= state.namespace_limit {
            true => format!(
                "a namespace runs at most {} at once (--concurrent-per-namespace)",
                state.namespace_limit
            ),
            false => format!("the manager runs at most {} at once (--concurrent)", state.limit),
        })
    }

    pub async fn called(&self) {
        self.called.cancelled().await;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let state = &mut *self.queue.state();
        let Some(namespace) = state.namespaces.get_mut(&self.namespace) else { return };
        if self.place.and_then(|place| namespace.waiting.remove(&place)).is_none() {
            namespace.running -= 1;
            state.running -= 1;
        }
        if namespace.running == 0 && namespace.waiting.is_empty() {
            state.namespaces.remove(&self.namespace);
        }
        state.call_next();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn namespaces_take_turns_and_approvals_come_before_changes_and_checks() {
        let queue = Queue::new(1, None);
        let blocker = queue.admit("other");
        let requests = [
            ("quiet", Trigger::DriftCheck),
            ("busy", Trigger::SourceChanged),
            ("busy", Trigger::Created),
            ("busy", Trigger::Approved),
            ("small", Trigger::Retry),
        ];
        let mut tickets = Vec::from_iter(
            requests.iter().map(|(namespace, why)| queue.join(namespace, *why)).enumerate(),
        );
        drop(blocker);
        let order = std::iter::from_fn(|| {
            let called = tickets.iter().position(|(_, ticket)| ticket.obstacle().is_none())?;
            Some(tickets.remove(called).0)
        });
        assert_eq!(Vec::from_iter(order), [3, 4, 1, 2, 0]);
    }

    #[test]
    fn a_namespace_at_its_limit_holds_up_no_other_and_leaving_frees_no_slot() {
        let queue = Queue::new(2, Some(1));
        let [first, second, third, fourth] =
            ["a", "a", "b", "c"].map(|it| queue.join(it, Trigger::Created));
        assert!(first.obstacle().is_none() && third.obstacle().is_none());
        assert!(second.obstacle().unwrap().contains("--concurrent-per-namespace"));
        drop(second);
        assert!(fourth.obstacle().unwrap().contains("at most 2"));
        drop(first);
        assert_eq!(fourth.obstacle(), None);
    }
}
