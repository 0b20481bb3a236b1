//! Closing a run: releases its runner, records the result in its `Run`, and prunes old `Run`s.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch},
};
use nigari_api::{
    Reason, Run, Terraform,
    names::{OWNER_UID, RUN_FINALIZER, RUN_RESULT},
    run::{Phase, PhaseStart, RunResult, RunStatus},
    terraform::LastRun,
};
use nigari_kube_ext::{
    errors::is_status,
    finalizers,
    key::Key,
    objects::{patch, reread},
    problem::Problem,
};
use nigari_store::bundle::Blobs;
use serde_json::json;

use super::{Actor, edit_metadata};
use crate::decide::{keeps_record, keeps_runner};

/// Counted separately for each result, so that many failures never push an apply out of the
/// history.
const KEPT_PER_RESULT: usize = 5;
/// Label: whether the run began an apply. One that failed is counted apart from failed plans.
const CLAIMED_LABEL: &str = "nigari.dev/apply";
/// A run's task, in this manager or another, may write to the `Run` while it is being closed.
const RESULT_ATTEMPTS: usize = 5;

/// `owner` is `None` if the object no longer exists. Idempotent. While the runner has yet to answer
/// its dismissal, this does nothing more, and the answer wakes the object.
pub(crate) async fn close(
    actor: &Actor,
    key: &Key,
    owner: Option<&Terraform>,
) -> Result<(), Problem> {
    let failed = || Problem::api(Reason::ReconciliationFailed, format!("close Run {}", key.name));
    let runs: Api<Run> = actor.cluster.api(&key.namespace);
    let run = runs.get_opt(&key.name).await.map_err(failed())?;
    let Some(run) = run.filter(is_open) else { return leave_closed(actor, key, owner).await };
    // Read after the Run: another manager may have begun it since this pass saw the object.
    let owner = match owner {
        Some(owner) => reread(&actor.cluster.client, owner).await?,
        None => None,
    };
    let (owner, status) = (owner.as_ref(), owner.as_ref().and_then(|owner| owner.status.as_ref()));
    if status.and_then(|status| status.active_run.as_ref()).is_some_and(|run| run.name == key.name)
    {
        return Ok(());
    }

    let wants_runner = owner.is_some_and(|owner| keeps_runner(owner, &run.spec, &actor.settings));
    let (phases, source_at) = (actor.runs.phases(key), actor.runs.source_at(key));
    let Some(acknowledged) = actor.runs.dismiss(key, wants_runner) else { return Ok(()) };
    actor.runners.release(&run, acknowledged, wants_runner && acknowledged).await?;

    if let Some(owner) = owner {
        Blobs::of(&actor.cluster.client, owner).sweep().await?;
    }

    let last = status.and_then(|status| {
        status.last_run.iter().chain(&status.last_session).find(|last| last.name == key.name)
    });
    let recorded = record_result(&runs, run, &phases, last).await.map_err(failed())?;
    let Some(run) = recorded.filter(is_open) else { return Ok(()) };
    let record = run.status.clone().unwrap_or_default();
    let result = record.result.unwrap_or(RunResult::Cancelled);
    let is_kept = keeps_record(&run.spec, result, record.plan.is_some());
    if let Some(archiver) = actor.keeper.archiver.as_ref().filter(|_| is_kept)
        && let Err(problem) = archiver.run(&run).await
    {
        tracing::error!(run = %key, "{problem}");
    }
    let mut metadata = finalizers::edited(&run.metadata, |name| name != RUN_FINALIZER, None);
    let is_claimed = record.approved_by.is_some().to_string();
    metadata["labels"] = json!({ RUN_RESULT: format!("{result:?}"), CLAIMED_LABEL: is_claimed });
    // This clears them. They would be half of what a closed Run takes in etcd.
    metadata["managedFields"] = json!([{}]);
    edit_metadata(&actor.cluster, &run, metadata).await?;
    actor.metrics.run_closed(run.spec.trigger, result, &record.phases);
    actor.runs.traces().iter().for_each(|traces| traces.send(&run, source_at));

    if !is_kept {
        return runs
            .delete_opt(&key.name, &DeleteParams::default())
            .await
            .map(drop)
            .map_err(failed());
    }
    prune(&runs, &run, result).await.map_err(failed())
}

fn is_open(run: &Run) -> bool {
    !run.labels().contains_key(RUN_RESULT)
}

/// Stops following a run that another manager has closed. Its task may have started a runner since.
async fn leave_closed(actor: &Actor, key: &Key, owner: Option<&Terraform>) -> Result<(), Problem> {
    let Some(run) = actor.runs.run(key) else { return Ok(()) };
    let Some(acknowledged) = actor.runs.dismiss(key, true) else { return Ok(()) };
    let wants_runner = owner.is_some_and(|owner| keeps_runner(owner, &run.spec, &actor.settings));
    actor.runners.release(&run, acknowledged, wants_runner).await
}

/// Returns the `Run` as it is then stored, or `None` if it has gone.
///
/// The first result stays. A manager that comes later may have read an object whose status has
/// moved on to the next run, and would record an apply as cancelled.
async fn record_result(
    runs: &Api<Run>,
    mut run: Run,
    phases: &[PhaseStart],
    last: Option<&LastRun>,
) -> kube::Result<Option<Run>> {
    let (name, mut attempt) = (run.name_any(), 1);
    loop {
        let mut record = run.status.clone().unwrap_or_default();
        if record.result.is_some() {
            return Ok(Some(run));
        }
        // The task writes its latest phases only after a delay.
        if phases.len() > record.phases.len() {
            record.phases = phases.to_vec();
        }
        let metadata = json!({ "resourceVersion": run.resource_version() });
        let mut change = json!({ "metadata": metadata, "status": concluded(record, last) });
        change["status"]["logTail"] = json!(null);
        change["status"]["journal"] = json!(null);
        match runs.patch_status(&name, &patch(), &Patch::Merge(change)).await {
            Err(error) if is_status(&error, 409) && attempt < RESULT_ATTEMPTS => attempt += 1,
            Err(error) if is_status(&error, 404) => return Ok(None),
            written => return written.map(Some),
        }
        let Some(fresh) = runs.get_opt(&name).await? else { return Ok(None) };
        run = fresh;
    }
}

fn concluded(mut status: RunStatus, last: Option<&LastRun>) -> RunStatus {
    let finished_at = last.map_or(MicroTime(Timestamp::now()), |last| last.finished_at.clone());
    status.phases.retain(|phase| phase.name != Phase::Finished);
    status.phases.push(PhaseStart { name: Phase::Finished, started_at: finished_at.clone() });
    RunStatus {
        phase: Some(Phase::Finished),
        plan: last.and_then(|last| last.plan.clone()),
        changes: last.and_then(|last| last.changes),
        approved_by: last.and_then(|last| last.approved_by.clone()),
        approver: last.and_then(|last| last.approver.clone()),
        review: last.and_then(|last| last.review.clone()).or(status.review.take()),
        result: Some(last.map_or(RunResult::Cancelled, |last| last.result)),
        reason: Some(last.map_or(Reason::Cancelled.to_string(), |last| last.reason.clone())),
        message: Some(
            last.map_or("Its object no longer names this run", |last| &last.message).to_owned(),
        ),
        finished_at: Some(finished_at),
        ..status
    }
}

async fn prune(runs: &Api<Run>, newest: &Run, result: RunResult) -> Result<(), kube::Error> {
    let Some(owner) = newest.labels().get(OWNER_UID) else { return Ok(()) };
    let claimed = newest.status.as_ref().is_some_and(|status| status.approved_by.is_some());
    let alike = format!("{OWNER_UID}={owner},{RUN_RESULT}={result:?},{CLAIMED_LABEL}={claimed}");
    let alike = ListParams::default().labels(&alike);
    let mut history = runs.list(&alike).await?.items;
    history.sort_by_key(|run| {
        std::cmp::Reverse(run.status.as_ref().and_then(|status| status.finished_at.clone()))
    });
    for old in history.iter().skip(KEPT_PER_RESULT) {
        runs.delete_opt(&old.name_any(), &DeleteParams::default()).await?;
    }
    Ok(())
}
