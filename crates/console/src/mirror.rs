//! Watching all objects of a kind that a user may see. Each namespace succeeds or fails by itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    time::Duration,
};

use futures::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Namespace};
use kube::{
    Api, Resource, ResourceExt,
    api::ListParams,
    core::DeserializeGuard,
    runtime::watcher::{self, Event},
};
use nigari_api::names::namespace;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::time::sleep;

use crate::{
    failure::{Failure, Result},
    identity::User,
    summary::id,
};

const MAX_NAMESPACES: usize = 200;
/// How soon a refused list or watch is tried again.
const RETRY: Duration = Duration::from_secs(10);

pub trait Kind:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()>
    + DeserializeOwned
    + Clone
    + Debug
    + Send
    + Sync
    + 'static
{
}
impl Kind for nigari_api::Terraform {}
impl Kind for nigari_api::TerraformSet {}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Scope {
    /// Comma-separated namespaces to try, for a user who may not list the whole cluster.
    namespaces: String,
}

/// How much of the cluster a mirror holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Coverage {
    /// Those that could be listed. Null for the whole cluster.
    namespaces: Option<Vec<String>>,
    /// What keeps a namespace from being listed or watched. The whole cluster has the empty name.
    problems: BTreeMap<String, String>,
    /// Whether there are more namespaces than were tried.
    cut: bool,
    /// Whether the console was started for one namespace.
    fixed: bool,
    /// Whether nothing could be listed, so that an empty list says nothing about the cluster.
    blind: bool,
    /// Whether each namespace has answered.
    pub complete: bool,
}

/// An object by its id, or `None` if it has gone.
pub type Change<K> = (String, Option<DeserializeGuard<K>>);
type Heard<K> = watcher::Result<Event<DeserializeGuard<K>>>;

pub struct Mirror<K> {
    events: SelectAll<BoxStream<'static, (usize, Heard<K>)>>,
    listings: Vec<Listing>,
    /// What was known before any watch began.
    opening: Coverage,
}

/// One watch's objects. After a relist, those still `unconfirmed` have been deleted.
#[derive(Default)]
struct Listing {
    /// Empty for the whole cluster.
    namespace: String,
    known: BTreeSet<String>,
    unconfirmed: BTreeSet<String>,
    has_listed: bool,
    problem: Option<String>,
    /// Whether a watch has been refused since the latest list.
    was_refused: bool,
}

fn api<K: Kind>(user: &User, namespace: &str) -> Api<DeserializeGuard<K>> {
    match namespace {
        "" => Api::all(user.0.client.clone()),
        name => user.api(name),
    }
}

/// Only a missing right counts against it. The watch reports whatever else is wrong.
async fn may_list<K: Kind>(user: &User, namespace: &str) -> bool {
    let listed = api::<K>(user, namespace).list_metadata(&ListParams::default().limit(1)).await;
    !listed.is_err_and(|error| nigari_kube_ext::errors::is_status(&error, 403))
}

/// The whole cluster, or else the namespaces that the user has named and those that they may list.
async fn places<K: Kind>(user: &User, scope: &Scope, opening: &mut Coverage) -> BTreeSet<String> {
    if let Some(only) = &user.0.namespace {
        opening.fixed = true;
        return [only.clone()].into();
    }
    if may_list::<K>(user, "").await {
        return [String::new()].into();
    }
    let mut names = BTreeSet::new();
    for name in scope.namespaces.split(',').filter(|it| !it.is_empty()).take(MAX_NAMESPACES) {
        match namespace(name) {
            Ok(name) => drop(names.insert(name)),
            Err(rule) => {
                opening
                    .problems
                    .insert(name.into(), format!("That is no namespace's name: {rule}"));
            }
        }
    }
    let first = ListParams::default().limit(MAX_NAMESPACES as u32);
    if let Ok(listed) = Api::<Namespace>::all(user.0.client.clone()).list_metadata(&first).await {
        opening.cut = listed.metadata.continue_.as_ref().is_some_and(|it| !it.is_empty());
        let keep = async |name: String| may_list::<K>(user, &name).await.then_some(name);
        let found = futures::future::join_all(listed.iter().map(ResourceExt::name_any).map(keep));
        names.extend(found.await.into_iter().flatten());
    }
    names
}

/// A watch that starts over after any error: at once if it has only expired, and else after a pause.
fn watch<K: Kind>(api: Api<DeserializeGuard<K>>) -> BoxStream<'static, Heard<K>> {
    let fresh = move || watcher::watcher(api.clone(), watcher::Config::default()).boxed();
    stream::unfold((fresh(), Duration::ZERO), move |(mut events, pause)| {
        let fresh = fresh.clone();
        async move {
            if !pause.is_zero() {
                sleep(pause).await;
            }
            let heard = events.next().await?;
            let next = match &heard {
                Ok(_) => (events, Duration::ZERO),
                Err(watcher::Error::WatchError(it)) if it.code == 410 => (fresh(), Duration::ZERO),
                Err(_) => (fresh(), RETRY),
            };
            Some((heard, next))
        }
    })
    .boxed()
}

impl<K: Kind> Mirror<K> {
    pub async fn open(user: &User, scope: &Scope) -> Self {
        let mut opening = Coverage::default();
        let names = places::<K>(user, scope, &mut opening).await;
        let watches = names.iter().enumerate().map(|(index, name)| {
            watch(api::<K>(user, name)).map(move |heard| (index, heard)).boxed()
        });
        let events = stream::select_all(watches);
        let listing = |namespace| Listing { namespace, ..Listing::default() };
        Self { events, listings: names.into_iter().map(listing).collect(), opening }
    }

    pub fn coverage(&self) -> Coverage {
        let listings = || self.listings.iter();
        let listed = listings().filter(|it| it.has_listed).map(|it| it.namespace.clone());
        let problems =
            listings().filter_map(|it| Some((it.namespace.clone(), it.problem.clone()?)));
        Coverage {
            namespaces: listings().all(|it| !it.namespace.is_empty()).then(|| listed.collect()),
            problems: problems.chain(self.opening.problems.clone()).collect(),
            cut: self.opening.cut,
            fixed: self.opening.fixed,
            blind: listings().all(|it| !it.has_listed && it.problem.is_some()),
            complete: listings().all(|it| it.has_listed || it.problem.is_some()),
        }
    }

    /// The next changes, which are none if only the coverage changes. It is safe to cancel.
    ///
    /// An outage fails it, so that the browser says so and reconnects.
    pub async fn next(&mut self) -> Result<Vec<Change<K>>> {
        let Some((index, heard)) = self.events.next().await else {
            return std::future::pending().await;
        };
        let listing = &mut self.listings[index];
        let gone = |ids: &mut BTreeSet<String>| {
            Vec::from_iter(std::mem::take(ids).into_iter().map(|id| (id, None)))
        };
        let is_of_list = matches!(heard, Err(watcher::Error::InitialListFailed(_)));
        Ok(match heard.map_err(Failure::from) {
            Ok(Event::Init) => {
                listing.unconfirmed.append(&mut listing.known);
                Vec::new()
            }
            Ok(Event::InitDone) => {
                listing.has_listed = true;
                // If the watch is refused again, its notice should not blink meanwhile.
                if !std::mem::take(&mut listing.was_refused) {
                    listing.problem = None;
                }
                gone(&mut listing.unconfirmed)
            }
            Ok(Event::InitApply(object)) => listing.saw(object),
            Ok(Event::Apply(object)) => {
                listing.problem = None;
                listing.saw(object)
            }
            Ok(Event::Delete(object)) => {
                listing.known.remove(&id(&object));
                vec![(id(&object), None)]
            }
            Err(failure) if failure.status == 410 => Vec::new(),
            Err(failure) if matches!(failure.status, 403 | 404) => {
                listing.problem = Some(refusal::<K>(&failure, is_of_list));
                (listing.has_listed, listing.was_refused) = (!is_of_list, !is_of_list);
                gone(&mut listing.unconfirmed)
            }
            Err(failure) if failure.status == 401 => return Err(failure),
            Err(failure) => return Err(Failure::new(502, failure.message)),
        })
    }
}

impl Listing {
    fn saw<K: Kind>(&mut self, object: DeserializeGuard<K>) -> Vec<Change<K>> {
        let id = id(&object);
        self.unconfirmed.remove(&id);
        self.known.insert(id.clone());
        vec![(id, Some(object))]
    }
}

fn refusal<K: Kind>(Failure { status, message, .. }: &Failure, is_of_list: bool) -> String {
    match status {
        404 => format!("This cluster has no {} kind. `nigari crds --apply` adds it", K::kind(&())),
        // The API server does not tell a stranger whether a namespace exists.
        _ if is_of_list => format!("{message}, or there is no such namespace"),
        _ => format!("{message}. Without it, the list is read every {} seconds", RETRY.as_secs()),
    }
}
