//! Adding to a watch the objects of namespaces that this replica has just taken over.
//!
//! The API server cannot select by shard, so a watch covers all namespaces, and its reader keeps
//! only its own. Starting the watch again would wake every object, and not only the new ones.

use std::{collections::HashSet, fmt::Debug, sync::Arc};

use futures::{
    Stream, StreamExt,
    future::ready,
    stream::{self, BoxStream},
};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Namespace};
use kube::{Api, Resource, ResourceExt, api::PartialObjectMeta, runtime::watcher::Event};
use nigari_base::{
    process::when,
    sharding::{Parts, Shard, Term},
};
use nigari_kube_ext::{key::Key, scope::ClusterScope};
use serde::de::DeserializeOwned;

use crate::{settings::Settings, watches::events};

const NAMESPACES_AT_ONCE: usize = 4;

pub(crate) trait Watched:
    Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static
{
}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static> Watched
    for K
{
}

/// What the reader of a watch has not been told.
#[derive(Default)]
struct Gap {
    parts: Parts,
    /// Whether the watch is listing. Its reader would drop anything else that it got meanwhile.
    is_initialising: bool,
    /// What the watch has reported since the gap's list began, which may have older versions.
    reported: HashSet<Key>,
}

impl Gap {
    fn note<K: Resource>(&mut self, event: &Event<K>) {
        match event {
            Event::Init => *self = Self { is_initialising: true, ..Self::default() },
            Event::InitDone => self.is_initialising = false,
            Event::Apply(object) | Event::Delete(object) if self.parts != Parts::NONE => {
                self.reported.insert(Key::of(object));
            }
            _ => {}
        }
    }

    /// The list must begin again after this.
    fn move_shard(&mut self, from: Parts, to: Parts) {
        self.parts = (self.parts | (to - from)) & to;
        self.reported.clear();
    }

    fn needs_list(&self) -> bool {
        self.parts != Parts::NONE && !self.is_initialising
    }
}

struct Feed<K> {
    watch: BoxStream<'static, Event<K>>,
    list: Option<BoxStream<'static, K>>,
    gap: Gap,
    shard: Shard,
    term: Arc<Term>,
}

/// The events of all namespaces, and an `Apply` for each object of a namespace that is gained.
pub(crate) fn events_and_gains<K: Watched<Scope = NamespaceResourceScope>>(
    kind: &'static str,
    cluster: &ClusterScope,
    settings: &Settings,
    config: kube::runtime::watcher::Config,
) -> impl Stream<Item = Event<K>> + use<K> {
    let mut shard = settings.behaviour.shard.clone();
    let watch = events(kind, cluster.watched(), config.clone()).boxed();
    let feed = Feed { watch, list: None, gap: Gap::default(), term: shard.term(), shard };
    let (cluster, trust_namespace) = (cluster.clone(), settings.trust_namespace.clone());
    let list = move |parts: Parts| {
        let (cluster, config, trust) = (cluster.clone(), config.clone(), trust_namespace.clone());
        let all = Api::<PartialObjectMeta<Namespace>>::all(cluster.client.clone());
        // The copies of states count toward the namespaces that they are from.
        let names = listed(events("Namespace", all, Default::default()))
            .map(|namespace| namespace.name_any())
            .filter(move |name| ready(parts.has(name) || *name == trust));
        stream::once(names.collect::<Vec<_>>())
            .flat_map(stream::iter)
            .flat_map_unordered(NAMESPACES_AT_ONCE, move |namespace| {
                listed(events(kind, cluster.api(&namespace), config.clone())).boxed()
            })
            .boxed()
    };
    stream::unfold((feed, list), async |(mut feed, list)| {
        Some((feed.next(&list).await?, (feed, list)))
    })
}

impl<K: Watched> Feed<K> {
    async fn next(&mut self, list: impl Fn(Parts) -> BoxStream<'static, K>) -> Option<Event<K>> {
        loop {
            let running = self.list.take();
            self.list =
                self.gap.needs_list().then(|| running.unwrap_or_else(|| list(self.gap.parts)));
            tokio::select! {
                event = self.watch.next() => return event.inspect(|event| self.gap.note(event)),
                term = self.shard.next_term() => {
                    self.gap.move_shard(self.term.parts, term.parts);
                    (self.term, self.list) = (term, None);
                }
                found = when(self.list.as_mut(), StreamExt::next) => match found {
                    Some(object) if self.gap.reported.contains(&Key::of(&object)) => {}
                    Some(object) => return Some(Event::Apply(object)),
                    None => self.gap = Gap::default(),
                },
            }
        }
    }
}

/// The objects that a watch begins with. It tries again after a failure, as any watch does.
fn listed<K>(events: impl Stream<Item = Event<K>>) -> impl Stream<Item = K> {
    events.take_while(|event| ready(!matches!(event, Event::InitDone))).filter_map(|event| {
        ready(if let Event::InitApply(object) = event { Some(object) } else { None })
    })
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, channel::mpsc::unbounded};
    use k8s_openapi::api::core::v1::Secret;

    use super::*;

    fn secret(name: &str) -> Secret {
        serde_json::from_value(serde_json::json!({ "metadata": { "name": name } })).unwrap()
    }

    #[test]
    fn a_gain_is_listed_unless_it_is_lost_again_or_the_watch_lists_after_it() {
        enum Step {
            Move(Parts, Parts),
            Watch(fn() -> Event<Secret>),
        }
        let (all, half) = (Parts::ALL, Parts::ALL.first(64));
        let (gain, loss) = (|| Step::Move(half, all), || Step::Move(all, half));
        let (init, done) = (|| Step::Watch(|| Event::Init), || Step::Watch(|| Event::InitDone));
        for (case, steps, wanted) in [
            ("a gain", vec![gain()], Some(all - half)),
            ("two gains", vec![Step::Move(Parts::NONE, half), gain()], Some(all)),
            ("a loss", vec![loss()], None),
            ("lost again", vec![gain(), loss()], None),
            ("before the watch lists", vec![gain(), init(), done()], None),
            ("while it lists", vec![init(), gain()], None),
            ("once it has listed", vec![init(), gain(), done()], Some(all - half)),
        ] {
            let mut gap = Gap::default();
            for step in steps {
                match step {
                    Step::Move(from, to) => gap.move_shard(from, to),
                    Step::Watch(event) => gap.note(&event()),
                }
            }
            assert_eq!(gap.needs_list().then_some(gap.parts), wanted, "{case}");
        }
    }

    #[test]
    fn a_list_does_not_bring_back_what_the_watch_has_seen_deleted() {
        let ((watch, watched), (list, found), mut shard) =
            (unbounded(), unbounded(), Shard::default());
        let mut feed = Feed {
            watch: watched.boxed(),
            list: Some(found.boxed()),
            gap: Gap { parts: Parts::ALL, ..Gap::default() },
            term: shard.term(),
            shard,
        };
        let mut next = || feed.next(|_| stream::pending().boxed()).now_or_never().flatten();
        watch.unbounded_send(Event::Delete(secret("gone"))).unwrap();
        assert!(matches!(next(), Some(Event::Delete(_))));
        ["gone", "kept"].iter().for_each(|name| list.unbounded_send(secret(name)).unwrap());
        assert!(matches!(next(), Some(Event::Apply(it)) if it.name_any() == "kept"));
    }
}
