//! The order in which objects get a pass: namespaces take turns, and each has its own queue.

use std::collections::{HashMap, VecDeque};

use nigari_kube_ext::key::Key;

/// How many passes of one namespace run at once.
const PER_NAMESPACE: usize = 16;

#[derive(Default)]
pub(super) struct PassOrder {
    namespaces: HashMap<String, Namespace>,
    /// The namespaces with waiting objects, the next first.
    turns: VecDeque<String>,
    objects: HashMap<Key, State>,
}

#[derive(Default)]
struct Namespace {
    waiting: VecDeque<String>,
    running: usize,
}

#[derive(PartialEq)]
enum State {
    Waiting,
    Running,
    /// It has been woken since its pass began.
    RunningAndDue,
}

impl PassOrder {
    /// Asks for one more pass, however often it is called before that begins.
    pub fn push(&mut self, key: Key) {
        match self.objects.get_mut(&key) {
            Some(State::Waiting) => {}
            Some(state) => *state = State::RunningAndDue,
            None => {
                let namespace = self.namespaces.entry(key.namespace.clone()).or_default();
                if namespace.waiting.is_empty() {
                    self.turns.push_back(key.namespace.clone());
                }
                namespace.waiting.push_back(key.name.clone());
                self.objects.insert(key, State::Waiting);
            }
        }
    }

    fn next_turn(&self) -> Option<usize> {
        self.turns.iter().position(|it| self.namespaces[it].running < PER_NAMESPACE)
    }

    pub fn has_next(&self) -> bool {
        self.next_turn().is_some()
    }

    pub fn begin_next(&mut self) -> Option<Key> {
        let name = self.turns.remove(self.next_turn()?)?;
        let namespace = self.namespaces.get_mut(&name)?;
        let key = Key { namespace: name.clone(), name: namespace.waiting.pop_front()? };
        namespace.running += 1;
        self.turns.extend((!namespace.waiting.is_empty()).then_some(name));
        self.objects.insert(key.clone(), State::Running);
        Some(key)
    }

    pub fn end(&mut self, key: &Key) {
        if let Some(namespace) = self.namespaces.get_mut(&key.namespace) {
            namespace.running -= 1;
            if namespace.running == 0 && namespace.waiting.is_empty() {
                self.namespaces.remove(&key.namespace);
            }
        }
        if self.objects.remove(key) == Some(State::RunningAndDue) {
            self.push(key.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(namespace: &str, name: usize) -> Key {
        Key { namespace: namespace.into(), name: name.to_string() }
    }

    #[test]
    fn a_namespace_with_a_thousand_objects_gets_every_other_pass_and_no_more_than_its_workers() {
        let mut order = PassOrder::default();
        (0..1000).for_each(|name| order.push(key("busy", name)));
        (0..2).for_each(|name| order.push(key("quiet", name)));
        let begun = Vec::from_iter(std::iter::from_fn(|| order.begin_next()));
        assert_eq!(begun[..4], [key("busy", 0), key("quiet", 0), key("busy", 1), key("quiet", 1)]);
        assert_eq!(begun.len(), PER_NAMESPACE + 2);
    }

    #[test]
    fn an_object_that_is_woken_during_its_pass_gets_one_more_afterwards() {
        let (mut order, object) = (PassOrder::default(), key("a", 0));
        order.push(object.clone());
        order.begin_next();
        (0..3).for_each(|_| order.push(object.clone()));
        assert!(!order.has_next());
        order.end(&object);
        assert_eq!([order.begin_next(), order.begin_next()], [Some(object.clone()), None]);
        order.end(&object);
        assert!(order.namespaces.is_empty() && order.objects.is_empty());
    }
}
