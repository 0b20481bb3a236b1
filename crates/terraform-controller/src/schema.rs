//! Whether the cluster's CRDs have all our fields. If not, the API server would silently prune the
//! claim on a plan, so nothing may run.

use futures::{Stream, StreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, ResourceExt,
    runtime::{WatchStreamExt, watcher::watch_object},
};
use nigari_api::{Reason, crds};
use nigari_base::probes::Readiness;
use nigari_kube_ext::problem::Problem;
use tokio::sync::watch;

#[derive(Clone, PartialEq)]
enum CrdState {
    Unknown,
    Absent,
    Lacks(String),
    Complete,
}

/// How each of our CRDs is served, by name.
#[derive(Clone)]
pub(crate) struct Schema(watch::Receiver<Vec<(String, CrdState)>>);

impl Schema {
    /// Follows the CRDs in the background for as long as a clone lives.
    pub fn follow(client: &Client, readiness: Readiness) -> Self {
        let ours = crds::for_runs();
        let (states, receiver) = watch::channel(
            ours.iter().map(|crd| (crd.name_any(), CrdState::Unknown)).collect::<Vec<_>>(),
        );
        let mut updates = stream::select_all(ours.into_iter().enumerate().map(|(index, crd)| {
            let state = move |served: Option<CustomResourceDefinition>| match served {
                Some(served) => {
                    crds::missing_field(&crd, &served).map_or(CrdState::Complete, CrdState::Lacks)
                }
                None => CrdState::Absent,
            };
            established(client, &states.borrow()[index].0)
                .map(move |served| (index, state(served)))
                .boxed()
        }));
        readiness.report("CRDs", gap(&states.borrow()));
        tokio::spawn(async move {
            while let Some((index, state)) =
                tokio::select! { next = updates.next() => next, () = states.closed() => None }
            {
                states.send_if_modified(|states| {
                    std::mem::replace(&mut states[index].1, state.clone()) != state
                });
                let states = states.borrow();
                if let Some(gap) = gap(&states)
                    .filter(|_| states.iter().all(|(_, state)| *state != CrdState::Unknown))
                {
                    tracing::error!("{gap}");
                }
                readiness.report("CRDs", gap(&states));
            }
        });
        Self(receiver)
    }

    pub fn problem(&self) -> Option<Problem> {
        gap(&self.0.borrow()).map(|gap| Problem::transient(Reason::SchemaOutdated, gap))
    }

    /// Resolves once every kind has been looked up, and `Terraform` objects can be listed.
    pub async fn served(&self) {
        let known = |states: &Vec<(String, CrdState)>| {
            states[0].1 != CrdState::Absent
                && states.iter().all(|(_, state)| *state != CrdState::Unknown)
        };
        let _ = self.0.clone().wait_for(known).await;
    }

    /// Resolves once runs may start.
    pub async fn until_complete(&self) {
        let _ = self.0.clone().wait_for(|states| gap(states).is_none()).await;
    }

    pub fn changes(&self) -> impl Stream<Item = ()> + Send + use<> {
        stream::unfold(self.0.clone(), |mut states| async {
            states.changed().await.ok().map(|()| ((), states))
        })
    }
}

fn gap(states: &[(String, CrdState)]) -> Option<String> {
    const REMEDY: &str = "No run starts until `nigari crds --apply` has updated it";
    states.iter().find_map(|(name, state)| match state {
        CrdState::Unknown => Some(format!("The CRD {name} has not been read yet")),
        CrdState::Absent => Some(format!("The CRD {name} is not installed. {REMEDY}")),
        CrdState::Lacks(field) => Some(format!("The CRD {name} lacks {field}. {REMEDY}")),
        CrdState::Complete => None,
    })
}

/// The CRD of this name each time that it changes, or `None` while it is not served.
pub(crate) fn established(
    client: &Client,
    name: &str,
) -> impl Stream<Item = Option<CustomResourceDefinition>> + use<> {
    let is_established = |crd: &CustomResourceDefinition| {
        let mut conditions =
            crd.status.iter().flat_map(|status| status.conditions.iter().flatten());
        conditions.any(|condition| condition.type_ == "Established" && condition.status == "True")
    };
    let name = name.to_owned();
    watch_object(Api::all(client.clone()), &name).default_backoff().filter_map(move |update| {
        let update =
            update.inspect_err(|error| tracing::warn!("failed to watch the CRD {name}: {error}"));
        std::future::ready(update.ok().map(|crd| crd.filter(is_established)))
    })
}
