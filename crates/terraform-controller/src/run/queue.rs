//! The order in which runs get a runner.
//!
//! A free slot goes to the namespace that holds the fewest for its weight, and among equals to the
//! one that was served longest ago. The last slots are kept for namespaces that hold none.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use nigari_api::run::Trigger;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::settings::{NamespaceShare, Settings};

/// One slot in this many is kept for namespaces that hold none.
const SLOTS_PER_RESERVED: usize = 8;
/// Further back, a place is given as a range, or each start would change every waiting object.
const EXACT_PLACES: usize = 10;

/// The order within a namespace.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Apply,
    Requested,
    Change,
    Retry,
    Routine,
}

/// The rank, then the order of arrival.
type Position = (Rank, u64);

/// Where a run waits, and for what.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Standing {
    /// The first and the last of the places that it may have in its namespace, from 1.
    places: (usize, usize),
    /// The namespace's ceiling, if that is what it waits for.
    ceiling: Option<usize>,
}

#[derive(Clone)]
pub(crate) struct Queue(Arc<Mutex<State>>);

struct State {
    limit: usize,
    reserved: usize,
    usual_ceiling: usize,
    shares: BTreeMap<String, NamespaceShare>,
    running: usize,
    counter: u64,
    namespaces: HashMap<String, Namespace>,
}

struct Namespace {
    weight: usize,
    ceiling: usize,
    running: usize,
    /// Runs that have given their slot back and may still have a runner. They count only toward
    /// the ceiling, which a tenant must not pass by silencing its runners.
    idle: usize,
    last_served: u64,
    /// Each is sent `None` when it is called.
    waiting: BTreeMap<Position, watch::Sender<Option<Standing>>>,
}

/// Holds a place in the queue, and later a slot. Dropping it frees either.
pub(crate) struct Ticket {
    queue: Queue,
    namespace: String,
    position: Option<Position>,
    standing: watch::Receiver<Option<Standing>>,
    is_idle: bool,
}

impl Queue {
    pub fn new(settings: &Settings) -> Self {
        let limit = settings.concurrent_runs;
        let is_shared = settings.namespace.is_none() && limit > 1;
        Self(Arc::new(Mutex::new(State {
            limit,
            reserved: if is_shared { (limit / SLOTS_PER_RESERVED).max(1) } else { 0 },
            // Only idle runs can take a namespace past `limit`.
            usual_ceiling: settings.behaviour.runs_per_namespace.unwrap_or(2 * limit),
            shares: settings.behaviour.namespaces.clone(),
            running: 0,
            counter: 0,
            namespaces: HashMap::new(),
        })))
    }

    pub fn join(&self, namespace: &str, trigger: Trigger) -> Ticket {
        let rank = match trigger {
            Trigger::Approved | Trigger::Deletion => Rank::Apply,
            Trigger::BreakGlass | Trigger::OneOff | Trigger::Requested => Rank::Requested,
            Trigger::Retry => Rank::Retry,
            Trigger::DriftCheck | Trigger::Interval => Rank::Routine,
            _ => Rank::Change,
        };
        let (mut state, (sender, standing)) = (self.0.lock(), watch::channel(None));
        state.counter += 1;
        let position = (rank, state.counter);
        state.namespace(namespace).waiting.insert(position, sender);
        state.settle(namespace);
        self.ticket(namespace, Some(position), standing)
    }

    /// A slot for a runner that exists already, even past the limits.
    pub fn admit(&self, namespace: &str) -> Ticket {
        let mut state = self.0.lock();
        state.running += 1;
        state.namespace(namespace).running += 1;
        self.ticket(namespace, None, watch::channel(None).1)
    }

    /// Each namespace with runs, how many of them wait, and how many hold a slot.
    pub fn loads(&self) -> Vec<(String, usize, usize)> {
        let state = self.0.lock();
        state
            .namespaces
            .iter()
            .map(|(name, it)| (name.clone(), it.waiting.len(), it.running))
            .collect()
    }

    /// How many slots are free.
    pub fn free_slots(&self) -> usize {
        let state = self.0.lock();
        state.limit.saturating_sub(state.running)
    }

    /// How many more runners the namespace's ceiling allows.
    pub fn room_below_ceiling(&self, namespace: &str) -> usize {
        let state = self.0.lock();
        let used = state.namespaces.get(namespace).map_or(0, |it| it.running + it.idle);
        let ceiling = state.shares.get(namespace).and_then(|it| it.ceiling);
        ceiling.unwrap_or(state.usual_ceiling).saturating_sub(used)
    }

    pub fn describe(&self, standing: Standing) -> String {
        let place = match standing.places {
            (first, last) if first == last => format!("place {first}"),
            (first, last) => format!("a place from {first} to {last}"),
        };
        let State { limit, reserved, .. } = *self.0.lock();
        let cause = match standing.ceiling {
            Some(ceiling) => format!(
                "which runs at most {ceiling} at once (--concurrent-per-namespace, --namespace-share)"
            ),
            None if reserved == 0 => {
                format!("since the manager runs at most {limit} at once (--concurrent)")
            }
            None => format!(
                "since the manager runs at most {limit} at once (--concurrent), and keeps {reserved} \
                 for namespaces without a run"
            ),
        };
        format!("Queued at {place} in its namespace, {cause}")
    }

    fn ticket(
        &self,
        namespace: &str,
        position: Option<Position>,
        standing: watch::Receiver<Option<Standing>>,
    ) -> Ticket {
        Ticket {
            queue: self.clone(),
            namespace: namespace.to_owned(),
            position,
            standing,
            is_idle: false,
        }
    }
}

impl State {
    fn namespace(&mut self, name: &str) -> &mut Namespace {
        let share = self.shares.get(name).copied().unwrap_or_default();
        self.namespaces.entry(name.to_owned()).or_insert_with(|| Namespace {
            weight: share.weight,
            ceiling: share.ceiling.unwrap_or(self.usual_ceiling),
            running: 0,
            idle: 0,
            // Behind those that wait already, or two that come and go could starve a third.
            last_served: self.counter,
            waiting: BTreeMap::new(),
        })
    }

    /// Slots that were taken past the limit do not use up those that are kept.
    fn has_reserve_left(&self) -> bool {
        self.namespaces.values().filter(|it| it.running == 1).count() < self.reserved
    }

    /// Hands out the free slots, after a change in the namespace `changed`.
    fn settle(&mut self, changed: &str) {
        while self.running < self.limit || self.has_reserve_left() {
            let is_reserved = self.running + self.reserved >= self.limit;
            let candidates = self.namespaces.values_mut().filter(|it| {
                !it.waiting.is_empty() && !it.is_at_ceiling() && (it.running == 0 || !is_reserved)
            });
            let next = candidates.min_by(|one, other| {
                (one.running * other.weight, one.last_served)
                    .cmp(&(other.running * one.weight, other.last_served))
            });
            let Some(namespace) = next else { break };
            self.counter += 1;
            self.running += 1;
            (namespace.running, namespace.last_served) = (namespace.running + 1, self.counter);
            namespace.waiting.pop_first().map(|(_, called)| called.send_replace(None));
            namespace.tell_places();
        }
        self.namespace(changed).tell_places();
        self.namespaces.retain(|_, it| it.running + it.idle + it.waiting.len() > 0);
    }
}

impl Namespace {
    fn is_at_ceiling(&self) -> bool {
        self.running + self.idle >= self.ceiling
    }

    fn tell_places(&self) {
        let (ceiling, mut places) = (self.is_at_ceiling().then_some(self.ceiling), (0, 0));
        for (place, waiter) in (1..).zip(self.waiting.values()) {
            if place > places.1 {
                places = (place, if place <= EXACT_PLACES { place } else { 3 * (place - 1) });
            }
            let standing = Some(Standing { places, ceiling });
            waiter.send_if_modified(|told| std::mem::replace(told, standing) != standing);
        }
    }
}

impl Ticket {
    /// `None` once it holds a slot.
    pub fn standing(&mut self) -> Option<Standing> {
        *self.standing.borrow_and_update()
    }

    /// Waits until [`Self::standing`] would give something new.
    pub async fn moved(&mut self) {
        let _ = self.standing.changed().await;
    }

    pub async fn called(&mut self) {
        let _ = self.standing.wait_for(Option::is_none).await;
    }

    /// Gives the slot back while the run does no work, or takes it again, even past the limits.
    pub fn set_idle(&mut self, is_idle: bool) {
        if std::mem::replace(&mut self.is_idle, is_idle) == is_idle {
            return;
        }
        let (mut state, step) = (self.queue.0.lock(), if is_idle { 1 } else { -1 });
        state.running = state.running.saturating_add_signed(-step);
        let namespace = state.namespace(&self.namespace);
        namespace.running = namespace.running.saturating_add_signed(-step);
        namespace.idle = namespace.idle.saturating_add_signed(step);
        state.settle(&self.namespace);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = self.queue.0.lock();
        let namespace = state.namespace(&self.namespace);
        if self.is_idle {
            namespace.idle -= 1;
        } else if self.position.and_then(|it| namespace.waiting.remove(&it)).is_none() {
            namespace.running -= 1;
            state.running -= 1;
        }
        state.settle(&self.namespace);
    }
}
