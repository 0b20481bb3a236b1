//! Periodic upkeep: renewing certificates, and removing what has lost its owner.
//!
//! Children are listed before their owners are looked up, so nothing new is taken for an orphan.
//! A replica keeps to the namespaces of its shard, and begins anew when that changes.

use std::{fmt::Debug, future::pending, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{Pod, Secret},
};
use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, ListParams, PartialObjectMeta},
    runtime::reflector::Store,
};
use nigari_api::{
    Reason, Run, Terraform,
    names::{RUN_RESULT, SPARE_RUNNER, is_name},
};
use nigari_base::sharding::Parts;
use nigari_kube_ext::{key::Key, paging, problem::Problem, scope::ClusterScope};
use nigari_recordings::RecordingStore;
use nigari_store::{backups, bundle::BLOB_LABEL, logs, usage::Stored};
use serde::de::DeserializeOwned;
use tokio::{
    sync::Notify,
    time::{interval, sleep, timeout},
};

use crate::{
    act::{Actor, close},
    heavy::HeavyWork,
    run::{KEEP_LABEL, RUN_ANNOTATION, RUN_LABEL, Runners, remove_pod},
    settings::Settings,
    trust::{RUNNER_SECRET, RUNNER_SECRET_LABEL},
};

const TRIM_PAUSE: Duration = Duration::from_secs(1);
const CLOSED_AT_ONCE: usize = 64;

/// Periodically renews certificates, removes orphans, and trims logs and backups.
pub(crate) struct Sweeper {
    pub cluster: ClusterScope,
    pub settings: Arc<Settings>,
    pub runners: Arc<Runners>,
    pub actor: Arc<Actor>,
    pub objects: Store<PartialObjectMeta<Terraform>>,
    pub unfinished_runs: Store<PartialObjectMeta<Run>>,
    pub recordings: Arc<RecordingStore>,
}

/// Sweeps at once and then periodically, and closes an object's runs as soon as it has gone.
pub(crate) async fn keep_sweeping(sweeper: &Sweeper, parts: Parts, object_gone: &Notify) {
    sweeper.runners.keep_pools_to(parts);
    let mut ticks = interval(sweeper.settings.sweep_interval);
    loop {
        tokio::select! {
            _ = ticks.tick(), if parts != Parts::NONE => sweep(sweeper, parts).await,
            // The next sweep does the same, and reports any failure.
            () = object_gone.notified() => drop(runs(sweeper, parts).await),
        }
    }
}

async fn sweep(sweeper: &Sweeper, parts: Parts) {
    log(sweeper.runners.sweep_spares(&sweeper.cluster, parts).await);
    recordings(sweeper, parts).await;
    let results = [
        certificates(sweeper, parts).await,
        runs(sweeper, parts).await,
        pods(sweeper, parts).await,
        blobs(sweeper, parts).await,
        if parts.has_first() { sweeper.actor.keeper.expire().await } else { Ok(()) },
    ];
    for error in results.into_iter().filter_map(Result::err) {
        log(Err(Problem::api(Reason::ReconciliationFailed, "sweep")(error)));
    }
}

/// Tends the recordings of break-glass sessions that are over.
async fn recordings(sweeper: &Sweeper, parts: Parts) {
    let (cluster, now) = (&sweeper.cluster, jiff::Timestamp::now());
    let all = match nigari_recordings::reading::list(&cluster.client, cluster.namespace.as_deref())
        .await
    {
        // Without the kind or the right, no session has been recorded.
        Err(failure) if failure.is(&[403, 404]) => return,
        Err(failure) => return tracing::warn!("{failure}"),
        Ok(all) => all,
    };
    for recording in all.into_iter().filter(|it| it.spec.break_glass == Some(true)) {
        let is_its_run = |run: &PartialObjectMeta<Run>| {
            run.metadata.uid.as_ref() == Some(&recording.spec.terminal_uid)
        };
        if parts.has(&Key::of(&recording).namespace)
            && sweeper.recordings.needs_tending(&recording, now)
            && sweeper.unfinished_runs.find(is_its_run).is_none()
            && let Err(failure) = sweeper.recordings.tend(recording).await
        {
            tracing::warn!("{failure}");
        }
    }
}

/// Trims each namespace's logs and backups as soon as they are past its share.
pub(crate) async fn keep_trimming(sweeper: &Sweeper) {
    let storage = &sweeper.actor.storage;
    storage.forget_unserved();
    loop {
        for namespace in storage.overflowing().await {
            // Going a tenth below the limit saves listing them all after each run.
            let target = |stored| {
                let limit = storage.limit(&namespace, stored);
                (storage.used(&namespace, stored) > limit).then_some(limit - limit / 10)
            };
            let secrets = sweeper.cluster.api(&namespace);
            let trim = async {
                if let Some(target) = target(Stored::Logs) {
                    logs::trim(&secrets, target).await?;
                }
                match target(Stored::Backups) {
                    Some(target) => backups::trim(&secrets, target).await,
                    None => Ok(()),
                }
            };
            // After a failure, the next log or backup that is stored asks again.
            log(trim
                .await
                .map_err(Problem::api(Reason::StorageFailed, format!("trim {namespace}"))));
        }
        sleep(TRIM_PAUSE).await;
    }
}

/// Tidies the archive, and periodically copies the states that lack a copy. It never ends.
pub(crate) async fn keep_copying(sweeper: &Sweeper, parts: Parts, heavy: &HeavyWork) {
    let (keeper, listed) = (&sweeper.actor.keeper, Notify::new());
    keeper.archiver.iter().for_each(|archiver| archiver.keep_to(parts));
    if parts == Parts::NONE {
        return pending().await;
    }
    let archive = async {
        let Some(archiver) = &keeper.archiver else { return };
        archiver.list(parts).await;
        listed.notify_one();
        archiver.keep_tidy(&sweeper.cluster, parts).await;
    };
    let copies = async {
        let _ = sweeper.objects.wait_until_ready().await;
        // Until the archive is listed, every state would count as missing from it.
        if keeper.archiver.is_some() {
            let _ = timeout(sweeper.settings.sweep_interval, listed.notified()).await;
        }
        loop {
            let caught_up = keeper.catch_up(heavy).await;
            log(caught_up
                .map_err(Problem::api(Reason::StorageFailed, "look for states without a copy")));
            sleep(sweeper.settings.sweep_interval).await;
        }
    };
    tokio::join!(copies, archive);
}

/// Logs a failure, so that one namespace does not stop the sweep of the others.
fn log(result: Result<(), Problem>) {
    if let Err(problem) = result {
        tracing::warn!("{problem}");
    }
}

/// The metadata of what `selection` matches in the namespaces of `parts`, page by page.
async fn list<K>(
    sweeper: &Sweeper,
    parts: Parts,
    selection: ListParams,
) -> Result<Vec<PartialObjectMeta<K>>, kube::Error>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
        + Clone
        + DeserializeOwned
        + Debug,
{
    let api = &sweeper.cluster.watched::<K>();
    let keep = |mut found: PartialObjectMeta<K>| {
        found.metadata.managed_fields = None;
        parts.has(&Key::of(&found).namespace).then_some(found)
    };
    paging::collect(selection, |page| async move { api.list_metadata(&page).await }, keep).await
}

async fn certificates(sweeper: &Sweeper, parts: Parts) -> Result<(), kube::Error> {
    let ours = ListParams::default()
        .labels(RUNNER_SECRET_LABEL)
        .fields(&format!("metadata.name={RUNNER_SECRET}"));
    for secret in list::<Secret>(sweeper, parts, ours).await? {
        let namespace = Key::of(&secret).namespace;
        if sweeper
            .cluster
            .api::<Terraform>(&namespace)
            .list_metadata(&ListParams::default().limit(1))
            .await?
            .items
            .is_empty()
            && !sweeper.runners.has_loans(&namespace)
            && !has_steps_of_others(sweeper, &namespace).await?
        {
            sweeper
                .cluster
                .api::<Secret>(&namespace)
                .delete_opt(RUNNER_SECRET, &DeleteParams::default())
                .await?;
        } else {
            log(sweeper.runners.renew_certificate(&namespace).await);
        }
    }
    Ok(())
}

/// Every replica runs its policies' steps in the manager's namespace.
async fn has_steps_of_others(sweeper: &Sweeper, namespace: &str) -> Result<bool, kube::Error> {
    if namespace != sweeper.settings.own_namespace || sweeper.settings.process().is_some() {
        return Ok(false);
    }
    let lent = ListParams::default().labels(SPARE_RUNNER).limit(1);
    Ok(!sweeper.cluster.api::<Pod>(namespace).list_metadata(&lent).await?.items.is_empty())
}

/// Closes the runs of objects whose finalizer someone removed by force.
async fn runs(sweeper: &Sweeper, parts: Parts) -> Result<(), kube::Error> {
    let mut orphans = Vec::new();
    for run in sweeper.unfinished_runs.state() {
        if parts.has(&Key::of(&*run).namespace) && !has_owner(sweeper, &*run).await? {
            orphans.push(Key::of(&*run));
        }
    }
    let close_one = |run: Key| async move {
        log(close(&sweeper.actor, &run, None).await);
        if sweeper.actor.runs.until_dismissed(&run).await {
            log(close(&sweeper.actor, &run, None).await);
        }
    };
    stream::iter(orphans).for_each_concurrent(CLOSED_AT_ONCE, close_one).await;
    Ok(())
}

async fn pods(sweeper: &Sweeper, parts: Parts) -> Result<(), kube::Error> {
    if sweeper.settings.process().is_some() {
        return Ok(());
    }
    let serving = ListParams::default().labels(&format!("{RUN_LABEL},!{SPARE_RUNNER}"));
    for pod in list::<Pod>(sweeper, parts, serving).await? {
        let namespace = Key::of(&pod).namespace;
        let needed = match pod.annotations().get(RUN_ANNOTATION).filter(|name| is_name(name)) {
            _ if pod.labels().contains_key(KEEP_LABEL) => has_owner(sweeper, &pod).await?,
            Some(name) => {
                sweeper.cluster.api::<Run>(&namespace).get_metadata_opt(name).await?.is_some_and(
                    |run| {
                        run.metadata.uid.as_ref() == pod.labels().get(RUN_LABEL)
                            && !run.labels().contains_key(RUN_RESULT)
                    },
                )
            }
            None => false,
        };
        if !needed && pod.metadata.deletion_timestamp.is_none() {
            remove_pod(&sweeper.cluster.api(&namespace), &pod).await?;
        }
    }
    Ok(())
}

async fn blobs(sweeper: &Sweeper, parts: Parts) -> Result<(), kube::Error> {
    for secret in list::<Secret>(sweeper, parts, ListParams::default().labels(BLOB_LABEL)).await? {
        if Key::owner_of(&secret).is_some() && !has_owner(sweeper, &secret).await? {
            let key = Key::of(&secret);
            sweeper
                .cluster
                .api::<Secret>(&key.namespace)
                .delete_opt(&key.name, &DeleteParams::default())
                .await?;
        }
    }
    Ok(())
}

/// A cache hit proves that the owner exists. A miss is confirmed with the API server.
async fn has_owner(sweeper: &Sweeper, child: &impl Resource) -> Result<bool, kube::Error> {
    let Some((owner, uid)) = Key::owner_of(child) else { return Ok(false) };
    let is_it = |found: &PartialObjectMeta<Terraform>| found.metadata.uid.as_deref() == Some(uid);
    if sweeper.objects.get(&owner.reference()).is_some_and(|cached| is_it(&cached)) {
        return Ok(true);
    }
    Ok(sweeper
        .cluster
        .api::<Terraform>(&owner.namespace)
        .get_metadata_opt(&owner.name)
        .await?
        .as_ref()
        .is_some_and(is_it))
}
