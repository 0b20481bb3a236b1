//! One replica's side of the table: its own row, and how long the others have been silent.

use std::{collections::HashMap, future::pending, sync::Arc, time::Duration};

use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use tokio::{
    sync::{oneshot, watch},
    time::Instant,
};

use super::{Parts, Shard, Table, Term, table::Row};

/// A replica that shares the Lease with others. [`crate::lease::Candidate`] does its writing.
pub struct Member {
    identity: String,
    terms: watch::Sender<Arc<Term>>,
    /// Each is closed once nothing holds its term.
    present: oneshot::Sender<()>,
    earlier: Vec<oneshot::Sender<()>>,
    /// The parts of earlier terms that the present one lacks.
    stopping: Parts,
    renewals: u64,
    has_joined: bool,
    /// Each other replica's count of renewals, and when that was first seen here.
    seen: HashMap<String, (u64, Instant)>,
    parts: Gauge,
    replicas: Gauge,
}

/// The next table, and what to serve once it is stored.
pub(crate) struct Proposal {
    pub table: Table,
    serving: Parts,
}

impl Member {
    /// The shard is empty until the member has joined. `identity` is as for a candidate.
    pub fn new(identity: String, registry: &mut Registry) -> (Self, Shard) {
        let (term, present) = Term::new(Parts::NONE);
        let (terms, shard) = watch::channel(term);
        let (parts, replicas) = (Gauge::default(), Gauge::default());
        let registry = registry.sub_registry_with_prefix("nigari_shard");
        registry.register("parts", "The parts that this replica serves, of 128", parts.clone());
        registry.register("replicas", "The replicas that share the Lease", replicas.clone());
        let member = Self {
            identity,
            terms,
            present,
            earlier: Vec::new(),
            stopping: Parts::NONE,
            renewals: 0,
            has_joined: false,
            seen: HashMap::new(),
            parts,
            replicas,
        };
        (member, Shard(shard))
    }

    /// Renews its row in `table`, which was read before `now`, and removes the rows that have
    /// expired. `None` if its own row has been removed.
    pub(crate) fn propose(
        &mut self,
        mut table: Table,
        duration: Duration,
        now: Instant,
    ) -> Option<Proposal> {
        if table.0.remove(&self.identity).is_none() && self.has_joined {
            return None;
        }
        self.seen.retain(|name, seen| table.0.get(name).is_some_and(|it| it.renewals == seen.0));
        table.0.retain(|name, row| {
            let (_, since) = self.seen.entry(name.clone()).or_insert((row.renewals, now));
            now - *since < Duration::from_secs(row.seconds.into())
        });
        let served = self.terms.borrow().parts;
        let serving = table.parts_for(&self.identity, served, self.stopping);
        self.renewals += 1;
        let row = Row {
            parts: serving | served | self.stopping,
            renewals: self.renewals,
            seconds: duration.as_secs_f64().ceil() as u32,
        };
        table.0.insert(self.identity.clone(), row);
        Some(Proposal { table, serving })
    }

    /// Call this once the proposal's table is stored.
    pub(crate) fn adopt(&mut self, Proposal { table, serving }: Proposal) {
        let (served, replicas) = (self.terms.borrow().parts, table.0.len());
        self.has_joined = true;
        self.replicas.set(replicas as i64);
        self.parts.set(serving.count().into());
        self.earlier.retain(|term| !term.is_closed());
        if serving != served {
            let (term, held) = Term::new(serving);
            self.earlier.push(std::mem::replace(&mut self.present, held));
            self.stopping = self.stopping | (served - serving);
            self.terms.send_replace(term);
            tracing::info!(parts = serving.count(), replicas, "this replica's shard has changed");
        }
    }

    /// Resolves when work has stopped on the parts that were given up. The next proposal frees them.
    pub(crate) async fn until_stopped(&mut self) {
        if self.stopping == Parts::NONE {
            return pending().await;
        }
        for term in &mut self.earlier {
            term.closed().await;
        }
        self.stopping = Parts::NONE;
    }

    /// Removes its row. Returns whether there was one.
    pub(crate) fn leave(&self, table: &mut Table) -> bool {
        table.0.remove(&self.identity).is_some()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const DURATION: Duration = Duration::from_secs(35);

    fn member(name: &str) -> (Member, Shard) {
        Member::new(name.to_owned(), &mut Registry::default())
    }

    /// Returns how many parts the member serves afterwards, or `None` if it has been removed.
    fn renew(member: &mut Member, table: &mut Table, now: Instant) -> Option<u32> {
        member.until_stopped().now_or_never();
        let proposal = member.propose(table.clone(), DURATION, now)?;
        *table = proposal.table.clone();
        member.adopt(proposal);
        Some(member.terms.borrow().parts.count())
    }

    #[test]
    fn parts_change_hands_only_once_their_holder_has_stopped_acting_on_them() {
        let ((mut first, mut shard), (mut second, _)) = (member("a"), member("b"));
        let (mut table, now) = (Table::default(), Instant::now());
        assert_eq!(renew(&mut first, &mut table, now), Some(128));
        let acting = shard.term();
        let mut round = || [&mut second, &mut first].map(|it| renew(it, &mut table, now).unwrap());
        assert_eq!([round(), round(), round()], [[0, 64]; 3]);
        drop(acting);
        assert_eq!([round(), round()], [[0, 64], [64, 64]]);
    }

    #[test]
    fn a_replica_is_removed_only_after_a_whole_duration_of_silence_and_then_learns_of_it() {
        let ((mut first, _), (mut second, _)) = (member("a"), member("b"));
        let (mut table, start) = (Table::default(), Instant::now());
        let mut renew_at = |member: &mut Member, second| {
            renew(member, &mut table, start + Duration::from_secs(second))
        };
        renew_at(&mut first, 0);
        assert_eq!(renew_at(&mut second, 100), Some(0), "only silence that it has seen counts");
        renew_at(&mut first, 134);
        assert_eq!([135, 169, 170].map(|at| renew_at(&mut second, at).unwrap()), [0, 0, 128]);
        assert_eq!(renew_at(&mut first, 171), None);
    }

    #[test]
    fn a_proposal_that_was_not_stored_gives_nothing_to_serve() {
        let (mut alone, shard) = member("a");
        alone.propose(Table::default(), DURATION, Instant::now()).unwrap();
        assert!(!shard.serves("default"));
    }
}
