//! The commands that make one change and do not wait.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::{ResourceExt, api::DeleteParams};
use nigari_api::{Terraform, attention::command, names::RECONCILE_REQUEST, terraform};
use nigari_base::output::say;
use nigari_kube_ext::key::Key;
use serde_json::json;

use crate::{
    context::{self, CommandContext, Named, failed, name},
    requests::open_one_off,
};

#[derive(clap::Args)]
pub struct Delete {
    /// The Terraform object
    #[arg(value_parser = name)]
    name: String,
    /// Leave its resources, by setting spec.destroyResourcesOnDeletion to false first
    #[arg(long)]
    orphan: bool,
}

#[derive(clap::Args)]
pub struct Selection {
    /// The Terraform object
    #[arg(value_parser = name, required_unless_present = "all", conflicts_with = "all")]
    name: Option<String>,
    /// Every object, in every namespace unless -n names one
    #[arg(short = 'A', long)]
    all: bool,
}

#[derive(clap::Args)]
pub struct ForceUnlock {
    /// The Terraform object
    #[arg(value_parser = name)]
    name: String,
    /// The lock's id [default: that of a lock which a dead runner of this object left]
    #[arg(long)]
    lock_id: Option<String>,
}

fn done(message: String) -> Result<ExitCode> {
    say(&message);
    Ok(ExitCode::SUCCESS)
}

/// No edit stops a destroy that has begun.
pub(crate) fn refuse_if_destroying(object: &Terraform) -> Result<()> {
    let run = object.status.as_ref().and_then(|it| it.active_run.as_ref());
    let Key { namespace, name } = Key::of(object);
    anyhow::ensure!(
        !run.is_some_and(|run| run.spec.destroy && run.claim.is_some()),
        "{name} is being destroyed already, and some resources may be gone; to stop that, run `{}`",
        nigari_api::attention::command(&["cancel", &name], &namespace)
    );
    Ok(())
}

pub async fn delete(context: &CommandContext, Delete { name, orphan }: Delete) -> Result<ExitCode> {
    if orphan {
        let object = context
            .merge(&name, json!({ "spec": { "destroyResourcesOnDeletion": false } }))
            .await?;
        refuse_if_destroying(&object)?;
        // It may go at any moment now.
        if object.metadata.deletion_timestamp.is_some() {
            return done(format!("Deleting {}/{name}. Its resources stay.", context.namespace));
        }
    }
    let left = context
        .api::<Terraform>()
        .delete(&name, &DeleteParams::default())
        .await
        .map_err(failed(format!("delete {name}")))?;
    let destroys =
        left.left().is_some_and(|it| it.spec.destroy_resources_on_deletion == Some(true));
    done(format!(
        "Deleting {}/{name}. Its resources {}.",
        context.namespace,
        if destroys { "are destroyed" } else { "stay" }
    ))
}

pub async fn suspend(context: &CommandContext, args: Selection, suspend: bool) -> Result<ExitCode> {
    let objects = match &args.name {
        Some(name) => vec![context.get(name).await?],
        None => context::objects(context, context.cluster.namespace.is_none()).await?,
    };
    for object in objects {
        let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
        let changed = context::merge(
            &context.api_in::<Terraform>(&namespace),
            &name,
            json!({ "spec": { "suspend": suspend } }),
        )
        .await;
        changed.map_err(failed(format!("update {namespace}/{name}")))?;
        say(&match suspend {
            true => format!("Suspended {namespace}/{name}."),
            false => {
                let next = nigari_client::approvals::on_resuming(&object)
                    .map(|it| format!(" It now {it}."));
                format!("Resumed {namespace}/{name}.{}", next.unwrap_or_default())
            }
        });
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn withdraw(context: &CommandContext, Named { name }: Named) -> Result<ExitCode> {
    let withdrawn =
        nigari_client::approvals::withdraw(&context.cluster.client, &context.get(&name).await?)
            .await?;
    done(format!("Withdrew {}.", withdrawn.join(" and ")))
}

pub async fn cancel(context: &CommandContext, Named { name }: Named) -> Result<ExitCode> {
    let object = context.get(&name).await?;
    let run =
        object.status.as_ref().and_then(|status| status.active_run.as_ref()).map(|run| &run.name);
    ensure!(
        run.is_some() || open_one_off(&object),
        "{name} has no run in progress, and no request to withdraw"
    );
    nigari_client::runs::cancel(&context.cluster.client, &object, run.map(String::as_str)).await?;
    let reconcile = command(&["reconcile", &name], &context.namespace);
    done(match run {
        Some(run) => format!("Cancelling {run}. `{reconcile}` starts a new run."),
        None => "The request is withdrawn.".to_owned(),
    })
}

pub async fn force_unlock(
    context: &CommandContext,
    ForceUnlock { name, lock_id }: ForceUnlock,
) -> Result<ExitCode> {
    let object = context.get(&name).await?;
    let lock = object.status.and_then(|status| status.lock).unwrap_or_default();
    let id = lock_id.or(lock.pending.clone().filter(|_| lock.stranded == Some(true))).with_context(|| match &lock.pending {
        Some(id) => format!("the holder of lock {id} may be alive; make sure that it is not, and pass --lock-id {id}"),
        None => format!("no lock has stopped {name}"),
    })?;
    if let Some(seen) = lock.pending {
        ensure!(seen == id, "the lock that stops {name} is {seen}, and not {id}");
    }
    let how = object
        .spec
        .tfstate
        .and_then(|it| it.force_unlock)
        .filter(|how| *how == terraform::ForceUnlock::Auto);
    let spec = json!({ "tfstate": { "lockIdentifier": id, "forceUnlock": how.unwrap_or(terraform::ForceUnlock::Yes) } });
    context.merge(&name, json!({ "metadata": { "annotations": { RECONCILE_REQUEST: Timestamp::now() } }, "spec": spec })).await?;
    done(format!("The next run of {name} breaks lock {id}."))
}
