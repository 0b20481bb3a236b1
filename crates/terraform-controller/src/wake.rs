//! Waking an object when something that it reads has changed.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::{
    Stream, StreamExt,
    channel::mpsc::{UnboundedSender, unbounded},
};
use nigari_kube_ext::key::Key;
use parking_lot::Mutex;

/// An object that another reads, by kind.
pub(crate) type Input = (&'static str, Key);

#[derive(Default)]
struct State {
    inputs: HashMap<Key, Vec<Input>>,
    readers: HashMap<Input, HashSet<Key>>,
    /// Keeps the queue to one entry for each object.
    queued: HashSet<Key>,
}

#[derive(Clone)]
pub(crate) struct Waker {
    state: Arc<Mutex<State>>,
    queue: UnboundedSender<Key>,
}

impl Waker {
    /// The waker, and the objects that it wakes.
    pub fn new() -> (Self, impl Stream<Item = Key> + Send + use<>) {
        let (queue, woken) = unbounded();
        let waker = Self { state: Arc::default(), queue };
        let dequeuing = waker.clone();
        (waker, woken.inspect(move |key| drop(dequeuing.state.lock().queued.take(key))))
    }

    pub fn wake(&self, key: &Key) {
        if self.state.lock().queued.insert(key.clone()) {
            // The receiver goes only when the controller stops.
            let _ = self.queue.unbounded_send(key.clone());
        }
    }

    /// Replaces the list of what `reader` reads. Call it before reading, or a change could be
    /// missed. Returns the earlier list.
    pub fn depend(&self, reader: &Key, inputs: Vec<Input>) -> Vec<Input> {
        let mut state = self.state.lock();
        let earlier = state.inputs.remove(reader).unwrap_or_default();
        for input in &earlier {
            if state
                .readers
                .get_mut(input)
                .is_some_and(|readers| readers.remove(reader) && readers.is_empty())
            {
                state.readers.remove(input);
            }
        }
        for input in &inputs {
            state.readers.entry(input.clone()).or_default().insert(reader.clone());
        }
        if !inputs.is_empty() {
            state.inputs.insert(reader.clone(), inputs);
        }
        earlier
    }

    /// Like [`Self::depend`], but keeps the earlier list too.
    pub fn depend_also(&self, reader: &Key, inputs: &[Input]) {
        let mut state = self.state.lock();
        for input in inputs {
            if state.readers.entry(input.clone()).or_default().insert(reader.clone()) {
                state.inputs.entry(reader.clone()).or_default().push(input.clone());
            }
        }
    }

    pub fn changed(&self, input: &Input) {
        let readers = self.state.lock().readers.get(input).cloned().unwrap_or_default();
        readers.iter().for_each(|reader| self.wake(reader));
    }

    /// For when a watch has started anew, and may have missed deletions.
    pub fn all_changed(&self, kind: &str) {
        let inputs: Vec<Input> =
            self.state.lock().readers.keys().filter(|input| input.0 == kind).cloned().collect();
        inputs.iter().for_each(|input| self.changed(input));
    }
}
