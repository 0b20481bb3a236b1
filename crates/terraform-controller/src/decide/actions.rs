//! The actions of each step, in order, and how a failure of each is handled.

use nigari_api::{
    Reason, Terraform,
    run::{RunResult, RunSpec, Trigger},
    terraform::{ActiveRun, SavedPlan, StateIdentity, TerraformStatus},
};
use nigari_kube_ext::{
    conditions,
    events::{EventKind, Notice},
};
use nigari_protocol::Gate;
use nigari_store::{backups::BackupKind, bundle::referenced};

use super::{checks::has_succeeded, holds::list_doubts, locks::release_lock};
use crate::{
    model::{
        Action, Ending, InputSummary, Observed, OnFailure,
        OnFailure::{FailRun, Retry, Warn},
        Progress, Step, Waiting, may_apply, was_upgraded,
    },
    settings::Settings,
};

pub(crate) type Actions = Vec<(Action, OnFailure)>;

/// What to do before status records `step`.
pub(crate) fn actions(seen: &Observed, step: &Step) -> Actions {
    match (step, &seen.status.active_run) {
        (Step::AddFinalizer, _) => vec![(Action::AddFinalizer, Retry)],
        (Step::Link(wanted), _) => vec![(Action::Link(wanted.clone()), Retry)],
        (Step::DropPlan, _) => vec![(Action::DeleteCopies, Warn)],
        (Step::Close { run }, _) => vec![(Action::CloseRun(run.clone()), Retry)],
        (Step::Release, _) => {
            let on_purpose = !seen.namespace_terminating;
            let copy = keep(seen, seen.status.state.clone(), false).map(|action| (action, Warn));
            let rest = [Action::ReleaseCopies { on_purpose }].into_iter().chain(release(seen));
            copy.into_iter().chain(rest.map(|action| (action, Retry))).collect()
        }
        (Step::Wait(Waiting::Blocked(problem)), None)
            if problem.reason == Reason::DependencyNotReady
                && seen.links.is_upstream_running
                && uses_pool(&seen.object, Trigger::InputsChanged) =>
        {
            vec![(Action::ExpectRun, Warn)]
        }
        (_, Some(run)) => for_active_run(seen, run, step),
        (_, None) => Vec::new(),
    }
}

/// What to do after status `written` is stored. If these came first and the write failed, a plan
/// that is still pending would lose its Approvals.
pub(crate) fn actions_after_write(
    seen: &Observed,
    step: &Step,
    written: &TerraformStatus,
) -> Actions {
    let (mut actions, before) = (Vec::new(), &seen.status);
    if let Some(old) = before.plan.saved.clone().filter(|_| before.plan.saved != written.plan.saved)
    {
        // A failure is harmless: leftovers approve nothing, and are deleted with the object.
        actions.extend(written.plan.saved.is_none().then_some((Action::DeleteView, Warn)));
        actions.push((Action::DeleteApprovals(Box::new(old)), Warn));
    }
    let references_changed =
        before.active_run.is_none() && referenced(before) != referenced(written);
    if *step == Step::DropPlan || references_changed {
        actions.push((Action::SweepBundles, Retry));
    }
    actions
}

/// Whether the runner of a closed run stays for the object's next one.
pub(crate) fn keeps_runner(object: &Terraform, run: &RunSpec, settings: &Settings) -> bool {
    object.spec.always_cleanup_runner_pod == Some(false)
        && object.metadata.deletion_timestamp.is_none()
        && settings.process().is_none() && !object.spec.has_plan_identity()
        // Only deleting the pod ends a break-glass shell.
        && run.trigger != Trigger::BreakGlass
}

/// Whether a run takes a started runner from its pool, and has the pool start another. Nobody waits
/// for a timer's run, so those keep no pool alive.
pub(crate) fn uses_pool(object: &Terraform, trigger: Trigger) -> bool {
    object.spec.always_cleanup_runner_pod != Some(false)
        && !trigger.is_periodic()
        && trigger != Trigger::Retry
}

/// Whether a closed `Run` stays as history. A periodic check that found nothing new does not.
pub(crate) fn keeps_record(run: &RunSpec, result: RunResult, has_plan: bool) -> bool {
    let is_news = result != RunResult::NoChanges && (result != RunResult::Planned || has_plan);
    is_news || !run.trigger.is_periodic()
}

fn for_active_run(seen: &Observed, run: &ActiveRun, step: &Step) -> Actions {
    match step {
        Step::CreateRun => {
            // Outputs and copies of the earlier spec stay valid until a run of the new one begins.
            let last = seen.status.last_run.as_ref();
            let is_edited = last.is_some_and(|last| last.spec.generation != run.spec.generation);
            let unwanted =
                (is_edited || was_upgraded(&seen.status)).then_some((Action::DeleteUnwanted, Warn));
            [(Action::CreateRun, Retry)].into_iter().chain(unwanted).collect()
        }
        Step::FollowRun { with_inputs } => {
            let with_inputs = *with_inputs && own_inputs(seen, run).is_some();
            vec![(Action::FollowRun { with_inputs }, Retry)]
        }
        Step::Claim { claim, .. } => {
            let copies = Action::WriteCopies { plan: claim.plan.clone(), is_pending: false };
            // Store the inputs before the apply: one that fails halfway also leaves resources.
            let needed = back_up(seen).into_iter().chain(keep_for_destroy(seen, run));
            // After a rollback, the apply could reach the copies' serial again with other contents.
            let start = keep(seen, seen.progress.as_ref().and_then(Progress::state_at_gate), true);
            let optional = [copies].into_iter().chain(start).map(|action| (action, Warn));
            optional.chain(needed.map(|action| (action, Retry))).collect()
        }
        Step::OpenGate { runner } => vec![(Action::OpenGate { runner: runner.clone() }, Retry)],
        Step::Collect(artifacts) => vec![(Action::Collect(artifacts.clone()), Retry)],
        Step::CopySave => {
            let copy = keep(seen, seen.progress.as_ref().and_then(Progress::state_at_gate), false);
            copy.into_iter().chain([Action::NoteCopy]).map(|action| (action, Warn)).collect()
        }
        Step::Cancel => vec![(Action::CancelRun, Retry)],
        Step::Finish(ending) => {
            let optional =
                [keep_after(seen, run, ending), copies(seen, run, ending), log(seen, run, ending)];
            let optional = optional.into_iter().flatten().map(|action| (action, Warn));
            let unlock = release_lock(seen, run).map(|action| (action, Retry));
            unlock.into_iter().chain(optional).chain(results(seen, run, ending)).collect()
        }
        _ => Vec::new(),
    }
}

/// Newer inputs must never be used or stored as if they were this run's.
fn own_inputs<'a>(seen: &'a Observed, run: &ActiveRun) -> Option<&'a InputSummary> {
    seen.inputs.as_ref().ok().filter(|inputs| inputs.fingerprint == run.spec.fingerprint)
}

fn back_up(seen: &Observed) -> Option<Action> {
    let planned = seen.progress.as_ref()?.state_at_gate()?;
    let kind = match conditions::find(&seen.status.conditions, "Apply") {
        Some(latest) if latest.status == "False" => BackupKind::BeforeRetry,
        _ => BackupKind::BeforeApply,
    };
    (planned.resources > 0).then_some(Action::BackUpState { planned, kind })
}

fn keep(seen: &Observed, known: Option<StateIdentity>, is_exact: bool) -> Option<Action> {
    may_apply(&seen.object.spec).then_some(Action::KeepState { known: known?, is_exact })
}

/// Only a state that a run has accepted replaces the copies.
fn keep_after(seen: &Observed, run: &ActiveRun, ending: &Ending) -> Option<Action> {
    let at_gate = seen.progress.as_ref().and_then(Progress::state_at_gate);
    match ending {
        Ending::Contested(..) => None,
        Ending::InSync(finished)
        | Ending::Applied(finished)
        | Ending::Failed(_, Some(finished))
            if let Some(state) = &finished.state =>
        {
            keep(seen, Some(state.stored()), true)
        }
        _ if run.claim.is_some() || run.spec.trigger == Trigger::BreakGlass => {
            keep(seen, at_gate.or(seen.status.state.clone()), false)
        }
        Ending::Planned(..) | Ending::Drifted(_) | Ending::StillPending => {
            keep(seen, at_gate, true)
        }
        _ => None,
    }
}

fn keep_for_destroy(seen: &Observed, run: &ActiveRun) -> Option<Action> {
    let inputs = own_inputs(seen, run)?;
    let is_kept = seen.status.destroy_bundle.as_ref().is_some_and(|kept| {
        kept.fingerprint == inputs.fingerprint
            && (kept.source_digest.is_some() || kept.revision == inputs.revision)
    });
    let is_needed =
        seen.object.spec.destroy_resources_on_deletion == Some(true) && !seen.is_deleted();
    (is_needed && !is_kept).then_some(Action::KeepForDestroy)
}

fn copies(seen: &Observed, run: &ActiveRun, ending: &Ending) -> Option<Action> {
    match ending {
        Ending::Planned(id, _) => {
            Some(Action::WriteCopies { plan: id.text.clone(), is_pending: true })
        }
        Ending::Stale(_) | Ending::InSync(_) if run.spec.trigger != Trigger::BreakGlass => {
            seen.status.plan.saved.as_ref().map(|_| Action::DeleteCopies)
        }
        _ => None,
    }
}

fn log(seen: &Observed, run: &ActiveRun, ending: &Ending) -> Option<Action> {
    let leaves_no_record = run.spec.trigger.is_periodic()
        && matches!(ending, Ending::InSync(_) | Ending::StillPending)
        && !seen.progress.as_ref().is_some_and(|progress| matches!(progress.health, Some(Err(_))));
    (!leaves_no_record).then_some(Action::StoreLog { is_apply: run.claim.is_some() })
}

fn results(seen: &Observed, run: &ActiveRun, ending: &Ending) -> Actions {
    let actions = match ending {
        Ending::Planned(id, gate) => vec![Action::StorePlan {
            plan: Box::new(saved_plan(seen, run, &id.text, gate)),
            with_source: own_inputs(seen, run).is_some(),
        }],
        Ending::Failed(problem, finished) if problem.reason == Reason::StateUnwritten => {
            let unwritten = finished.as_ref().and_then(|it| Some(it.state.as_ref()?.stored()));
            let copy = unwritten.map(|state| (Action::KeepRescuedState(state), Warn));
            return copy.into_iter().chain([(Action::RescueState, Retry)]).collect();
        }
        Ending::InSync(finished) | Ending::Applied(finished)
            if has_succeeded(&run.spec, finished) =>
        {
            match run.spec.destroy {
                true => vec![Action::DeleteOutputs],
                false => {
                    keep_for_destroy(seen, run).into_iter().chain([Action::WriteOutputs]).collect()
                }
            }
        }
        _ => Vec::new(),
    };
    actions.into_iter().map(|action| (action, FailRun)).collect()
}

fn saved_plan(seen: &Observed, run: &ActiveRun, id: &str, gate: &Gate) -> SavedPlan {
    SavedPlan {
        id: id.to_owned(),
        fingerprint: run.spec.fingerprint.clone(),
        revision: run.spec.revision.clone(),
        engine: gate.engine.clone(),
        state: gate.state.clone().unwrap_or_default().stored(),
        changes: gate.counts(),
        shape: gate.shape(),
        guard: run.spec.guard.clone(),
        findings: seen.progress.iter().flat_map(|it| it.verdict.findings.clone()).collect(),
        for_deletion: seen.is_deleted().then_some(true),
        digest: String::new(),
        source_digest: None,
        view_digest: None,
        review: Some(super::review_of(seen)),
    }
}

fn release(seen: &Observed) -> Vec<Action> {
    let (spec, status) = (&seen.object.spec, &seen.status);
    let removes_state = spec.tfstate.as_ref().is_some_and(|it| it.remove_empty_state == Some(true))
        && status.state_unverified != Some(true);
    let empty = status.state.clone().filter(|state| removes_state && state.resources == 0);
    let orphans =
        |kind, message| Action::Announce(Notice { kind, reason: Reason::Orphaned, message });

    let mut actions = vec![Action::DeleteBundles];
    actions.extend(empty.map(Action::DeleteEmptyState));
    actions.extend([
        Action::ForgetRunner,
        Action::DeleteOutputs,
        Action::DeleteCopies,
        Action::Link(Vec::new()),
    ]);
    if let Some(StateIdentity { resources: count @ 1.., backend, .. }) = &status.state {
        let message = format!("{count} resources stay, and are tracked in {backend}");
        actions.push(orphans(EventKind::Normal, message));
    }
    if let Some(doubts) = list_doubts(status) {
        let message = format!("These may exist, and no state tracks them: {doubts}");
        actions.push(orphans(EventKind::Warning, message));
    }
    actions.push(Action::RemoveFinalizer);
    actions
}
