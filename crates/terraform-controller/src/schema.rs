//! Whether the cluster's CRDs can hold our fields. Where they cannot, a claim on a plan would be
//! dropped without a word, so nothing may run.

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
enum Fit {
    Unknown,
    Absent,
    Lacks(String),
    Whole,
}

/// How each of our CRDs is served, by name.
#[derive(Clone)]
pub(crate) struct Schema(watch::Receiver<Vec<(String, Fit)>>);

impl Schema {
    /// Follows the CRDs in the background for as long as a clone lives.
    pub fn follow(client: &Client, readiness: Readiness) -> Self {
        let ours = crds::all();
        let (fits, receiver) = watch::channel(
            ours.iter().map(|crd| (crd.name_any(), Fit::Unknown)).collect::<Vec<_>>(),
        );
        let mut updates = stream::select_all(ours.into_iter().enumerate().map(|(index, crd)| {
            let fit = move |served: Option<CustomResourceDefinition>| match served {
                Some(served) => crds::missing_field(&crd, &served).map_or(Fit::Whole, Fit::Lacks),
                None => Fit::Absent,
            };
            established(client, &fits.borrow()[index].0)
                .map(move |served| (index, fit(served)))
                .boxed()
        }));
        readiness.report("CRDs", gap(&fits.borrow()));
        tokio::spawn(async move {
            while let Some((index, fit)) =
                tokio::select! { next = updates.next() => next, () = fits.closed() => None }
            {
                fits.send_if_modified(|fits| {
                    std::mem::replace(&mut fits[index].1, fit.clone()) != fit
                });
                let fits = fits.borrow();
                if let Some(gap) =
                    gap(&fits).filter(|_| fits.iter().all(|(_, fit)| *fit != Fit::Unknown))
                {
                    tracing::error!("{gap}");
                }
                readiness.report("CRDs", gap(&fits));
            }
        });
        Self(receiver)
    }

    pub fn problem(&self) -> Option<Problem> {
        gap(&self.0.borrow()).map(|gap| Problem::transient(Reason::SchemaOutdated, gap))
    }

    /// Resolves once every kind has been looked up, and `Terraform` objects can be listed.
    pub async fn served(&self) {
        let known = |fits: &Vec<(String, Fit)>| {
            fits[0].1 != Fit::Absent && fits.iter().all(|(_, fit)| *fit != Fit::Unknown)
        };
        let _ = self.0.clone().wait_for(known).await;
    }

    /// Resolves once runs may start.
    pub async fn whole(&self) {
        let _ = self.0.clone().wait_for(|fits| gap(fits).is_none()).await;
    }

    pub fn changes(&self) -> impl Stream<Item = ()> + Send + use<> {
        stream::unfold(self.0.clone(), |mut fits| async {
            fits.changed().await.ok().map(|()| ((), fits))
        })
    }
}

fn gap(fits: &[(String, Fit)]) -> Option<String> {
    const REMEDY: &str = "No run starts until `nigari crds --apply` has updated it";
    fits.iter().find_map(|(name, fit)| match fit {
        Fit::Unknown => Some(format!("The CRD {name} has not been read yet")),
        Fit::Absent => Some(format!("The CRD {name} is not installed. {REMEDY}")),
        Fit::Lacks(field) => Some(format!("The CRD {name} lacks {field}. {REMEDY}")),
        Fit::Whole => None,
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
