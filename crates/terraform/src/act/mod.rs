//! Carrying a step out. No choice is left here, and status is not written here.

mod copies;
mod history;
mod links;
mod outputs;
mod state;
mod store;

use std::sync::Arc;

pub(crate) use history::close;
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Resource, ResourceExt,
    api::{PartialObjectMeta, Patch},
};
use nigari_api::{
    Run, Terraform,
    names::{DEPENDENCY_FINALIZER, RUN_FINALIZER, TERRAFORM_FINALIZER},
    run::Trigger,
    terraform::{ActiveRun, DestroyBundle, SavedPlan},
};
use nigari_operator::{events, is_status};
pub(crate) use outputs::as_template_data;
use serde_json::{Value, json};

use crate::{
    COMPONENT,
    attend::Assignment,
    bundle::Blobs,
    context::{Context, Key, child_metadata, patch, post},
    decide::{Ending, Step, was_upgraded},
    logs,
    observe::{Material, Observed},
    problem::{
        Problem,
        reason::{ORPHANED, RECONCILIATION_FAILED, STATE_UNWRITTEN},
    },
    report::{list_doubts, state_identity},
};

/// What acting has produced, for status to record.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    pub saved_plan: Option<SavedPlan>,
    pub destroy_bundle: Option<DestroyBundle>,
    /// What became of a state that the apply could not write.
    pub rescue: Option<String>,
    pub wrote_outputs: bool,
    pub changed_outputs: bool,
    /// Something that could not be stored, and that the run does not depend on.
    pub warning: Option<Problem>,
    /// What went wrong while the run's result was being stored. It becomes the run's failure.
    pub trouble: Option<Problem>,
}

pub(crate) async fn act(
    context: &Arc<Context>,
    seen: &Observed,
    material: Option<Material>,
    step: &Step,
) -> Result<Effects, Problem> {
    let object = &seen.object;
    match step {
        Step::AddFinalizer => {
            let finalizers = [object.finalizers(), &[TERRAFORM_FINALIZER.to_owned()]].concat();
            edit_metadata(context, object, json!({ "finalizers": finalizers })).await?;
        }
        Step::Link(wanted) => links::set(context, object, wanted).await?,
        Step::DropPlan => {
            return Ok(Effects {
                warning: copies::remove(context, object).await.err(),
                ..Effects::default()
            });
        }
        Step::Release => release(context, object).await?,
        Step::Close { run } => close(context, &Key::of(object).sibling(run), Some(object)).await?,
        step => {
            if let Some(active) = &seen.status.active_run {
                return act_on_run(context, seen, active, material, step).await;
            }
        }
    }
    Ok(Effects::default())
}

async fn act_on_run(
    context: &Arc<Context>,
    seen: &Observed,
    active: &ActiveRun,
    material: Option<Material>,
    step: &Step,
) -> Result<Effects, Problem> {
    let object = &seen.object;
    let run = Key::of(object).sibling(&active.name);
    // Newer inputs must never be stored as if they were this run's.
    let material =
        material.filter(|material| material.inputs.fingerprint == active.spec.fingerprint);
    let mut effects = Effects {
        warning: keep_for_readers(context, seen, active, step).await.err(),
        ..Effects::default()
    };
    match step {
        Step::CreateRun => {
            let (created, removed) = tokio::join!(
                create_run(context, object, active),
                remove_unwanted(context, seen, active)
            );
            created?;
            effects.warning = removed.err();
        }
        Step::Attend { with_inputs } => {
            if let Some(run) = seen.run.clone() {
                let material = material.filter(|_| *with_inputs);
                let guarding =
                    seen.policy.as_ref().map(|it| it.guarding.clone()).unwrap_or_default();
                let assignment = Assignment { object: object.clone(), run, material, guarding };
                context.attendants.attend(context, assignment);
            }
        }
        Step::Claim { .. } => {
            let gate = seen.progress.as_ref().and_then(|progress| progress.gate.as_ref());
            if let Some(planned) = gate.and_then(|gate| gate.state.as_ref()) {
                state::back_up(context, object, &state_identity(planned)).await?;
            }
            // Kept before the apply: one that fails halfway has built something to destroy too.
            effects.destroy_bundle = store::for_destroy(context, object, material.as_ref()).await?
        }
        Step::OpenGate { runner } => context.attendants.open_gate(&run, runner),
        Step::Cancel => context.attendants.cancel(&run),
        Step::Finish(Ending::Planned(id, gate)) => {
            match store::plan(context, seen, active, material.as_ref(), &id.text, gate).await {
                Ok((saved, warning)) => {
                    (effects.saved_plan, effects.warning) =
                        (Some(saved), effects.warning.or(warning));
                }
                Err(problem) => effects.trouble = Some(problem),
            }
        }
        Step::Finish(Ending::Failed(problem, _)) if problem.reason == STATE_UNWRITTEN => {
            effects.rescue = Some(state::rescue(context, object, &run).await?);
        }
        Step::Finish(Ending::InSync(finished) | Ending::Applied(finished))
            if finished.failure.is_none() && active.spec.trigger != Trigger::BreakGlass =>
        {
            let collected = collect(context, object, active, material.as_ref(), &mut effects).await;
            let health = seen.progress.as_ref().and_then(|progress| progress.health.clone());
            effects.trouble = collected.and(health.unwrap_or(Ok(()))).err();
        }
        _ => {}
    }
    Ok(effects)
}

/// Removes what an earlier spec asked for. Until a run begins, that is still true.
async fn remove_unwanted(
    context: &Context,
    seen: &Observed,
    active: &ActiveRun,
) -> Result<(), Problem> {
    let last = seen.status.last_run.as_ref();
    if last.is_some_and(|last| last.spec.generation != active.spec.generation)
        || was_upgraded(&seen.status)
    {
        outputs::delete_former(context, &seen.object).await?;
        copies::remove_unwanted(context, &seen.object).await?;
    }
    Ok(())
}

/// Stores what only people and other tools read: copies of the plan, and the log.
async fn keep_for_readers(
    context: &Context,
    seen: &Observed,
    active: &ActiveRun,
    step: &Step,
) -> Result<(), Problem> {
    let object = &seen.object;
    let run = Key::of(object).sibling(&active.name);
    let copied = match step {
        Step::Finish(Ending::Planned(id, _)) => {
            copies::publish(context, object, &run, &id.text, true).await
        }
        Step::Claim { claim, .. } => {
            copies::publish(context, object, &run, &claim.plan, false).await
        }
        Step::Finish(Ending::Stale(_) | Ending::InSync(_))
            if seen.status.plan.saved.is_some() && active.spec.trigger != Trigger::BreakGlass =>
        {
            copies::remove(context, object).await
        }
        _ => Ok(()),
    };
    let leaves_no_run = matches!(active.spec.trigger, Trigger::DriftCheck | Trigger::Interval)
        && matches!(step, Step::Finish(Ending::InSync(_) | Ending::StillPending))
        && !seen.progress.as_ref().is_some_and(|progress| matches!(progress.health, Some(Err(_))));
    if let (Step::Finish(_), Some(record), false) = (step, &seen.run, leaves_no_run)
        && let Some(text) = context.attendants.log(&run).filter(|text| !text.is_empty())
    {
        logs::store(context, record, &text, active.claim.is_some()).await?;
    }
    copied
}

/// Stores what a successful run leaves behind.
async fn collect(
    context: &Context,
    object: &Terraform,
    active: &ActiveRun,
    material: Option<&Material>,
    effects: &mut Effects,
) -> Result<(), Problem> {
    if active.spec.destroy {
        return outputs::delete(context, object).await;
    }
    effects.destroy_bundle = store::for_destroy(context, object, material).await?;
    let printed = context.attendants.outputs(&Key::of(object).sibling(&active.name));
    // A run that began before the spec asked for outputs has not read them. The next one will.
    if let Some(printed) = printed {
        let changed = outputs::write(context, object, &printed).await?;
        (effects.wrote_outputs, effects.changed_outputs) =
            (changed.is_some(), changed == Some(true));
    }
    Ok(())
}

async fn create_run(
    context: &Context,
    object: &Terraform,
    active: &ActiveRun,
) -> Result<(), Problem> {
    let mut metadata = child_metadata(object, active.name.clone(), true);
    metadata.finalizers = Some(vec![RUN_FINALIZER.to_owned()]);
    let run = Run { metadata, spec: active.spec.clone(), status: None };
    match context.api(&Key::of(object).namespace).create(&post(), &run).await {
        Err(error) if !is_status(&error, 409) => {
            Err(Problem::api(RECONCILIATION_FAILED, "create the Run")(error))
        }
        _ => Ok(()),
    }
}

async fn release(context: &Context, object: &Terraform) -> Result<(), Problem> {
    Blobs::of(&context.client, object).delete_all().await?;
    state::remove_if_empty(context, object).await?;
    context.runners.forget(&Key::of(object))?;
    outputs::delete(context, object).await?;
    copies::remove(context, object).await?;
    links::set(context, object, &[]).await?;
    let state = object.status.as_ref().and_then(|status| status.state.as_ref());
    if let Some(state) = state.filter(|state| state.resources > 0) {
        let message =
            format!("{} resources stay, and are tracked in {}", state.resources, state.backend);
        let notice = events::Notice { warning: false, reason: ORPHANED.to_owned(), message };
        events::publish(&context.client, COMPONENT, object.object_ref(&()), &notice).await;
    }
    if let Some(doubts) = object.status.as_ref().and_then(list_doubts) {
        let message = format!("These may exist, and no state tracks them: {doubts}");
        let notice = events::Notice { warning: true, reason: ORPHANED.to_owned(), message };
        events::publish(&context.client, COMPONENT, object.object_ref(&()), &notice).await;
    }
    // No dependant is left, so neither is a reason for their finalizers.
    let mut finalizers = without_finalizer(object, TERRAFORM_FINALIZER);
    finalizers.retain(|name| !name.starts_with(DEPENDENCY_FINALIZER));
    edit_metadata(context, object, json!({ "finalizers": finalizers })).await
}

fn without_finalizer<'a>(object: &'a impl Resource, finalizer: &str) -> Vec<&'a String> {
    object.finalizers().iter().filter(|name| *name != finalizer).collect()
}

/// Merges `metadata` in, unless the object has changed since it was read. That change brings a new
/// pass.
async fn edit_metadata<K>(context: &Context, object: &K, mut metadata: Value) -> Result<(), Problem>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + std::fmt::Debug,
{
    let key = Key::of(object);
    metadata["resourceVersion"] = json!(object.resource_version());
    let api: Api<PartialObjectMeta<K>> = context.api(&key.namespace);
    match api.patch(&key.name, &patch(), &Patch::Merge(json!({ "metadata": metadata }))).await {
        Err(error) if !is_status(&error, 409) && !is_status(&error, 404) => Err(Problem::api(
            RECONCILIATION_FAILED,
            format!("update {} {}", K::kind(&()), key.name),
        )(error)),
        _ => Ok(()),
    }
}
