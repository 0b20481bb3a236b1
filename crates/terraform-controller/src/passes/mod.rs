//! Watches the `Terraform` objects, and gives each a pass when it changes, is woken or is due.

mod order;

use std::{
    collections::{HashMap, HashSet},
    panic::AssertUnwindSafe,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, stream::BoxStream};
use kube::{
    api::PartialObjectMeta,
    runtime::{
        reflector::{Store, store::Writer},
        watcher::{self, Event},
    },
};
use nigari_api::Terraform;
use nigari_base::sharding::{Shard, Term};
use nigari_kube_ext::key::Key;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
    time::timeout,
};
use tokio_util::{
    sync::CancellationToken,
    time::{DelayQueue, delay_queue},
};

use self::order::PassOrder;
use crate::{decide::ERROR_RETRY, gains::events_and_gains, reconcile::Reconciler};

/// Passes never wait for a run, so a few workers serve any number of objects.
const WORKERS: usize = 32;
/// A pass that takes longer gives its worker back, and then counts only against its namespace.
const WORKER_LIMIT: Duration = Duration::from_millis(500);
/// Long enough to store the largest plan.
const PASS_LIMIT: Duration = Duration::from_mins(15);

type Object = PartialObjectMeta<Terraform>;

struct Passes<'a> {
    reconciler: &'a Arc<Reconciler>,
    shard: Shard,
    /// The present term, after the earlier ones in whose namespaces a pass may still be running.
    terms: Vec<Arc<Term>>,
    /// Only the objects of the shard.
    known: Store<Object>,
    object_gone: &'a Notify,
    order: PassOrder,
    timers: DelayQueue<Key>,
    timer_of: HashMap<Key, delay_queue::Key>,
    /// Each gives its object, and the time until that is due again.
    running: JoinSet<(Arc<Object>, Option<Duration>)>,
    interrupt_of: HashMap<Key, CancellationToken>,
}

pub(crate) async fn run(
    reconciler: &Arc<Reconciler>,
    mut store: Writer<Object>,
    mut woken: BoxStream<'static, Key>,
    object_gone: &Notify,
) {
    let settings = &reconciler.observer.settings;
    let (label_selector, mut shard) =
        (settings.behaviour.label_selector.clone(), settings.behaviour.shard.clone());
    let selection = watcher::Config { label_selector, ..Default::default() };
    let mut changes = pin!(events_and_gains("Terraform", &reconciler.cluster, settings, selection));
    let mut schema_changes = pin!(reconciler.schema.changes());
    let workers = Arc::new(Semaphore::new(WORKERS));
    let mut passes = Passes {
        reconciler,
        terms: vec![shard.term()],
        shard,
        known: store.as_reader(),
        object_gone,
        order: PassOrder::default(),
        timers: DelayQueue::new(),
        timer_of: HashMap::new(),
        running: JoinSet::new(),
        interrupt_of: HashMap::new(),
    };
    loop {
        tokio::select! {
            Some(event) = changes.next() => passes.note(&mut store, event),
            term = passes.shard.next_term() => {
                passes.terms.push(term);
                passes.drop_unserved(&mut store);
                passes.end_earlier_terms();
            }
            Some(key) = woken.next() => passes.order.push(key),
            Some(()) = schema_changes.next() => passes.push_all(),
            Some(due) = passes.timers.next() => {
                passes.timer_of.remove(due.get_ref());
                passes.order.push(due.into_inner());
            }
            Some(Ok((object, pause))) = passes.running.join_next() => passes.end(&object, pause),
            Ok(worker) = workers.clone().acquire_owned(), if passes.order.has_next() => {
                passes.begin(worker);
            }
        }
    }
}

impl Passes<'_> {
    fn note(&mut self, store: &mut Writer<Object>, event: Event<Object>) {
        self.reconciler.observer.note_watched(&event);
        if let Event::Apply(object) | Event::InitApply(object) | Event::Delete(object) = &event
            && !self.shard.serves(&Key::of(object).namespace)
        {
            // An object here may depend on it.
            return self.reconciler.waker.changed(&("Terraform", Key::of(object)));
        }
        let before = if matches!(event, Event::InitDone) { self.known.state() } else { Vec::new() };
        store.apply_watcher_event(&event);
        match event {
            Event::Apply(object) => {
                self.reconciler.waker.changed(&("Terraform", Key::of(&object)));
                self.order.push(Key::of(&object));
            }
            Event::Delete(object) => self.forget(&object),
            // A new list does not report what was deleted while the watch was down.
            Event::InitDone => {
                let known = self.known.clone();
                let gone =
                    before.iter().filter(|it| known.get(&Key::of(&***it).reference()).is_none());
                gone.for_each(|object| self.forget(object));
                // The shard may have shrunk during the list.
                self.drop_unserved(store);
                self.push_all();
            }
            Event::Init | Event::InitApply(_) => {}
        }
    }

    /// Forgets the objects that have gone to another replica, and interrupts their passes. That
    /// replica carries on as after a restart.
    fn drop_unserved(&mut self, store: &mut Writer<Object>) {
        let mut namespaces = HashSet::new();
        for object in self.known.state() {
            let key = Key::of(&*object);
            if !self.shard.serves(&key.namespace) {
                store.apply_watcher_event(&Event::Delete(Arc::unwrap_or_clone(object)));
                self.cancel_timer(&key);
                self.reconciler.forget(&key);
                namespaces.insert(key.namespace);
            }
        }
        namespaces.iter().for_each(|it| self.reconciler.status.metrics.forget_namespace(it));
        self.unserved_passes().for_each(CancellationToken::cancel);
    }

    fn unserved_passes(&self) -> impl Iterator<Item = &CancellationToken> {
        self.interrupt_of.iter().filter(|it| !self.shard.serves(&it.0.namespace)).map(|it| it.1)
    }

    /// Lets other replicas have what the shard has lost, once no pass can start a run's task there.
    fn end_earlier_terms(&mut self) {
        if self.terms.len() > 1 && self.unserved_passes().next().is_none() {
            self.reconciler.runs.abandon_unserved();
            self.terms.drain(..self.terms.len() - 1);
        }
    }

    fn push_all(&mut self) {
        self.known.state().iter().for_each(|object| self.order.push(Key::of(&**object)));
    }

    fn begin(&mut self, worker: OwnedSemaphorePermit) {
        let Some(key) = self.order.begin_next() else { return };
        self.cancel_timer(&key);
        match self.known.get(&key.reference()) {
            Some(object) => {
                let (reconciler, interrupt) = (self.reconciler.clone(), CancellationToken::new());
                self.interrupt_of.insert(key.clone(), interrupt.clone());
                self.running.spawn(async move {
                    let pause = interrupt.run_until_cancelled(pass(&reconciler, &key, worker));
                    (object, pause.await.flatten())
                });
            }
            None => self.order.end(&key),
        }
    }

    fn end(&mut self, object: &Object, pause: Option<Duration>) {
        let key = Key::of(object);
        self.order.end(&key);
        self.interrupt_of.remove(&key);
        if self.known.get(&key.reference()).is_none() {
            // It went during its pass, which may have subscribed to a source or followed a run.
            self.forget(object);
        } else if let Some(pause) = pause {
            self.timer_of.insert(key.clone(), self.timers.insert(key, pause));
        }
        self.end_earlier_terms();
    }

    fn cancel_timer(&mut self, key: &Key) {
        self.timer_of.remove(key).map(|timer| self.timers.remove(&timer));
    }

    fn forget(&mut self, object: &Object) {
        let (key, reconciler) = (Key::of(object), self.reconciler);
        self.cancel_timer(&key);
        reconciler.waker.changed(&("Terraform", key.clone()));
        reconciler.forget(&key);
        if self.known.find(|other| other.metadata.namespace == object.metadata.namespace).is_none()
        {
            reconciler.status.metrics.forget_namespace(&key.namespace);
        }
        // The object may have the label of another shard now, which then follows its run.
        if reconciler.observer.settings.behaviour.label_selector.is_some() {
            reconciler.runs.abandon(object.metadata.uid.as_ref());
        }
        self.object_gone.notify_one();
    }
}

/// Returns the time until the next pass, if the object is still there.
async fn pass(
    reconciler: &Reconciler,
    key: &Key,
    worker: OwnedSemaphorePermit,
) -> Option<Duration> {
    let work = async {
        // Without these lists, a pass could miss a guard, or a run that an earlier manager left
        // open.
        if reconciler.schema.problem().is_none() {
            let _ = reconciler.observer.unfinished_runs.wait_until_ready().await;
            let _ = reconciler.observer.guards.policies.wait_until_ready().await;
        }
        let started = Instant::now();
        let outcome = reconciler.pass(key).await;
        reconciler.status.metrics.passed(key, started.elapsed());
        outcome
    };
    let mut work = Box::pin(AssertUnwindSafe(timeout(PASS_LIMIT, work)).catch_unwind());
    let quick = timeout(WORKER_LIMIT, &mut work).await;
    drop(worker);
    let complaint = match if let Ok(outcome) = quick { outcome } else { work.await } {
        Ok(Ok(Ok(pause))) => return pause,
        Ok(Ok(Err(problem))) => problem.message,
        Ok(Err(_)) => format!("A pass took over {PASS_LIMIT:?}"),
        Err(_) => "A pass panicked".to_owned(),
    };
    tracing::warn!(namespace = key.namespace, name = key.name, "{complaint}");
    Some(ERROR_RETRY)
}
