//! Taking a credential's ServiceAccount out of its Project once no Terminal uses it.

use std::{collections::HashMap, future::ready, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{
    Api, ResourceExt,
    api::{ListParams, PartialObjectMeta, Patch, PatchParams},
    core::DeserializeGuard,
    runtime::{
        Controller, WatchStreamExt,
        controller::{Action, Config},
        reflector::{self, ObjectRef},
        watcher::{self, Event},
    },
};
use nigari_api::terminal::{
    ACCOUNT_FINALIZER, ACCOUNT_REFERENCE_LABEL, Credential, Side, Terminal,
};
use nigari_kube_ext::{
    finalizers,
    garden::{
        failure::{Failure, call, unless_gone},
        gardener,
        gardener::Member,
    },
};
use serde_json::json;

use crate::context::Context;

const RETRY: Duration = Duration::from_secs(5);

type Account = PartialObjectMeta<ServiceAccount>;

/// `ended` has the Terminals that are gone.
pub async fn run(
    context: &Arc<Context>,
    ended: impl Stream<Item = Arc<Terminal>> + Send + 'static,
) {
    let (store, writer) = reflector::store();
    // The dashboard labels an account, makes it a member, and only then creates a Terminal. So only
    // a change of the label or a deletion triggers a pass.
    let mut marks = HashMap::new();
    let mut is_news = move |event: Event<Account>| match event {
        Event::Apply(account) | Event::InitApply(account) if is_marked(&account) => {
            let mark = (is_labelled(&account), account.metadata.deletion_timestamp.is_some());
            (marks.insert(account.uid(), mark) != Some(mark)).then_some(account)
        }
        Event::Apply(account) | Event::InitApply(account) | Event::Delete(account) => {
            marks.remove(&account.uid());
            None
        }
        Event::Init | Event::InitDone => None,
    };
    let accounts = watcher::watcher(Api::all(context.garden.client.clone()), Default::default())
        .default_backoff()
        .modify(|account: &mut Account| {
            account.metadata.managed_fields = None;
            account.metadata.annotations = None;
        })
        .reflect(writer)
        .try_filter_map(move |event| ready(Ok(is_news(event))));
    let credentials = ended.flat_map(|terminal| futures::stream::iter(accounts_of(&terminal)));
    let workers = context.config.controllers.service_account.max_concurrent_reconciles;
    let retry = |account: Arc<Account>, failure: &Failure, _| {
        tracing::warn!(namespace = account.namespace(), name = account.name_any(), "{failure}");
        Action::requeue(RETRY)
    };
    Controller::for_stream(accounts, store)
        .with_config(Config::default().concurrency(workers))
        .reconcile_on(credentials)
        .run(release, retry, context.clone())
        .for_each(|outcome| {
            if let Err(kube::runtime::controller::Error::QueueError(error)) = outcome {
                tracing::warn!("failed to watch ServiceAccounts: {error}");
            }
            ready(())
        })
        .await;
}

fn is_labelled(account: &Account) -> bool {
    account.labels().get(ACCOUNT_REFERENCE_LABEL).is_some_and(|value| value == "true")
}

fn is_held(account: &Account) -> bool {
    account.finalizers().iter().any(|name| name == ACCOUNT_FINALIZER)
}

fn is_marked(account: &Account) -> bool {
    is_labelled(account) || is_held(account)
}

/// A Terminal's credentials that are accounts of its own namespace.
fn accounts_of(terminal: &Terminal) -> Vec<ObjectRef<Account>> {
    let account = |side| match terminal.spec.credentials(side).only()? {
        Credential::Account { namespace, name } if terminal.namespace()? == namespace => {
            Some(ObjectRef::new(name).within(namespace))
        }
        _ => None,
    };
    Side::BOTH.into_iter().filter_map(account).collect()
}

async fn release(cached: Arc<Account>, context: Arc<Context>) -> Result<Action, Failure> {
    let (garden, config) = (&context.garden.client, &context.config);
    let (namespace, name) = (&cached.namespace().unwrap_or_default(), &cached.name_any());
    let accounts = Api::<ServiceAccount>::namespaced(garden.clone(), namespace);
    let account = call("read the ServiceAccount", accounts.get_metadata_opt(name)).await?;
    let Some(account) = account.filter(is_marked) else { return Ok(Action::await_change()) };

    let mut metadata =
        finalizers::edited(&account.metadata, |name| name != ACCOUNT_FINALIZER, None);
    let is_foreign = is_labelled(&account) && !config.controllers.service_account.allows(name);
    if is_foreign {
        metadata["labels"] = json!({ ACCOUNT_REFERENCE_LABEL: null });
    } else if is_labelled(&account) {
        let terminals = Api::<DeserializeGuard<Terminal>>::namespaced(garden.clone(), namespace);
        let terminals = call("list Terminals", terminals.list(&ListParams::default())).await?;
        let mut used = terminals.iter().flat_map(|it| &it.0).flat_map(accounts_of);
        if used.any(|used| used.name == *name) {
            return Ok(Action::await_change());
        }
        if config.honour_cleanup_project_membership
            && let Some(project) = gardener::project_of(garden, namespace).await?
        {
            unless_gone(Member { namespace, name }.leave(garden, &project).await)?;
        }
    }
    if is_held(&account) || is_foreign {
        let (params, change) =
            (PatchParams::default(), Patch::Merge(json!({ "metadata": metadata })));
        unless_gone(
            call("release the ServiceAccount", accounts.patch(name, &params, &change)).await,
        )?;
    }
    Ok(Action::await_change())
}
