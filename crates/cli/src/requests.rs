//! Asking for a run, and following it.

use std::{collections::BTreeMap, pin::pin, process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use jiff::Timestamp;
use kube::{
    ResourceExt,
    runtime::{WatchStreamExt, watcher::watch_object},
};
use nigari_api::{
    Terraform,
    attention::{command, next_command, root_blocker},
    names::{ONE_OFF, RECONCILE_REQUEST, REPLAN},
    run::OneOff,
    terraform::TerraformStatus,
};
use nigari_base::output::say;
use nigari_client::duration;
use nigari_kube_ext::conditions::find;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{
    NEEDS_A_PERSON,
    context::{CommandContext, name},
    plans::{pending, print_plan},
};

#[derive(clap::Args)]
pub struct Wait {
    /// How long to wait
    #[arg(long, default_value = "30m", value_parser = duration)]
    pub timeout: Duration,
}

#[derive(clap::Args)]
pub struct Reconcile {
    /// The Terraform object
    #[arg(value_parser = name)]
    name: String,
    /// Follow the run. Exits with 0 if the object is then ready, 3 if a plan awaits approval, and
    /// otherwise 1
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    limit: Wait,
}

#[derive(clap::Args)]
pub struct Replan {
    /// The Terraform object
    #[arg(value_parser = name)]
    pub name: String,
    #[command(flatten)]
    limit: Wait,
}

#[derive(clap::Args)]
pub struct Replace {
    #[command(flatten)]
    target: Replan,
    /// The resources, such as module.db.aws_instance.main
    #[arg(required = true, value_name = "ADDRESS")]
    addresses: Vec<String>,
}

#[derive(clap::Args)]
pub struct Import {
    #[command(flatten)]
    target: Replan,
    /// Each resource's address, followed by its provider's id for it
    #[arg(required = true, value_name = "ADDRESS ID")]
    pairs: Vec<String>,
}

/// Requests a run, and sets `annotations` in the same patch.
async fn ask(context: &CommandContext, name: &str, mut annotations: Value) -> Result<Terraform> {
    ensure!(
        context.get(name).await?.spec.suspend != Some(true),
        "{name} is suspended; run `{}`",
        command(&["resume", name], &context.namespace)
    );
    annotations[RECONCILE_REQUEST] = json!(Timestamp::now());
    context.merge(name, json!({ "metadata": { "annotations": annotations } })).await
}

/// What a request does for `object` now, if it does not simply start a run.
fn other_effect(context: &CommandContext, object: &Terraform) -> Option<String> {
    let own = |verb| command(&[verb, &object.name_any()], &context.namespace);
    if let Some(root) = root_blocker(object) {
        return Some(format!("No run starts while {root}. Run `{}`.", root.command()));
    }
    let id = pending(object)?;
    if let Some(approver) = object.status.as_ref().and_then(|it| it.plan.approved_by.as_ref()) {
        return Some(format!(
            "{id} is approved by {approver}, and is applied as soon as nothing holds it. To stop that, run `{}`.",
            own("withdraw")
        ));
    }
    let next = next_command(object).map(|it| format!(" To deal with this one, run `{it}`."));
    Some(format!(
        "{id} is pending, so a run starts only if the source or the inputs have changed. For a new plan \
         in any case, run `{}`.{}",
        own("replan"),
        next.unwrap_or_default()
    ))
}

/// Whether the latest request has been handled. It may be someone else's, which replaced ours.
fn is_answered(object: &Terraform, status: &TerraformStatus) -> bool {
    status.last_handled_reconcile_at.as_ref() == object.annotations().get(RECONCILE_REQUEST)
}

pub async fn reconcile(context: &CommandContext, args: Reconcile) -> Result<ExitCode> {
    let object = ask(context, &args.name, json!({})).await?;
    let asked = || format!("Asked for a run of {}/{}.", context.namespace, args.name);
    say(&other_effect(context, &object).unwrap_or_else(asked));
    match args.wait {
        true => Ok(follow(context, &args.name, &args.limit, is_answered).await?.1),
        false => Ok(ExitCode::SUCCESS),
    }
}

pub async fn replan(context: &CommandContext, args: Replan) -> Result<ExitCode> {
    let object = context.get(&args.name).await?;
    plan_with(context, &args, json!({ REPLAN: pending(&object) })).await
}

pub async fn replace(context: &CommandContext, args: Replace) -> Result<ExitCode> {
    one_off(context, &args.target, args.addresses, BTreeMap::new()).await
}

pub async fn import(context: &CommandContext, args: Import) -> Result<ExitCode> {
    let (pairs, rest) = args.pairs.as_chunks();
    ensure!(rest.is_empty(), "each address needs an id after it");
    one_off(
        context,
        &args.target,
        Vec::new(),
        pairs.iter().cloned().map(|[address, id]| (address, id)).collect(),
    )
    .await
}

/// Whether a request to replace or import has yet to be carried out.
pub fn open_one_off(object: &Terraform) -> bool {
    let handled = object.status.as_ref().and_then(|status| status.last_handled_one_off.as_ref());
    object.annotations().get(ONE_OFF).is_some_and(|text| {
        !serde_json::from_str::<OneOff>(text)
            .is_ok_and(|it| Some(&it.id) == handled || Some(it.uid) != object.uid())
    })
}

pub async fn one_off(
    context: &CommandContext,
    args: &Replan,
    replace: Vec<String>,
    import: BTreeMap<String, String>,
) -> Result<ExitCode> {
    if let Some(bad) =
        replace.iter().chain(import.keys()).find(|it| !nigari_tofu::address::is_address(it))
    {
        bail!(
            "{bad:?} is no resource's address; write one like module.db.aws_instance.main[\"a\"]"
        );
    }
    let (name, object) = (&args.name, context.get(&args.name).await?);
    let spec = &object.spec;
    ensure!(
        spec.plan_only != Some(true)
            && spec.destroy != Some(true)
            && spec.approve_plan.as_deref() != Some("disable"),
        "{name} would never apply this, because of planOnly, destroy or approvePlan: disable"
    );
    ensure!(
        !open_one_off(&object),
        "{name} has such a request already; approve it, or run `nigari cancel {name}`"
    );
    let (id, uid) = (nigari_base::digest::random_hex(4)?, object.uid().unwrap_or_default());
    let request = OneOff { id, uid, by: context.user().await, replace, import };
    let code = plan_with(context, args, json!({ ONE_OFF: json!(request).to_string() })).await?;
    if code == ExitCode::FAILURE {
        say(&format!(
            "The request stands, and is tried again until you run `nigari cancel {name}`."
        ));
    }
    Ok(code)
}

async fn plan_with(
    context: &CommandContext,
    args: &Replan,
    annotations: Value,
) -> Result<ExitCode> {
    ask(context, &args.name, annotations).await?;
    match follow(context, &args.name, &args.limit, is_answered).await? {
        (object, _) if pending(&object).is_some() => {
            print_plan(context, &object).await.map(|_| ExitCode::SUCCESS)
        }
        (_, code) => Ok(code),
    }
}

/// Reports progress until the object is idle and its status passes `is_answer`.
pub async fn follow(
    context: &CommandContext,
    name: &str,
    limit: &Wait,
    is_answer: impl Fn(&Terraform, &TerraformStatus) -> bool,
) -> Result<(Terraform, ExitCode)> {
    let mut last_message = String::new();
    let object = until(context, name, limit.timeout, |object| {
        let status = object
            .status
            .as_ref()
            .filter(|it| it.observed_generation == object.metadata.generation);
        let Some((status, ready)) =
            status.and_then(|status| Some((status, find(&status.conditions, "Ready")?)))
        else {
            return false;
        };
        let is_busy = find(&status.conditions, "Reconciling").is_some()
            || ready.reason == "DependencyNotReady";
        if (is_busy || is_answer(object, status)) && ready.message != last_message {
            last_message.clone_from(&ready.message);
            say(&last_message);
        }
        !is_busy && is_answer(object, status)
    })
    .await?;
    let code = conclude(&object);
    Ok((object, code))
}

/// Says the next command, if there is one, and returns the exit code for an object that is idle.
pub fn conclude(object: &Terraform) -> ExitCode {
    next_command(object).inspect(|it| say(&format!("Next: {it}")));
    let ready = object.status.as_ref().and_then(|status| find(&status.conditions, "Ready"));
    match ready.map(|ready| ready.status.as_str()) {
        Some("True") => ExitCode::SUCCESS,
        Some("Unknown") if pending(object).is_some() => NEEDS_A_PERSON.into(),
        _ => ExitCode::FAILURE,
    }
}

pub async fn until(
    context: &CommandContext,
    name: &str,
    limit: Duration,
    mut test: impl FnMut(&Terraform) -> bool,
) -> Result<Terraform> {
    let mut updates = pin!(watch_object(context.api::<Terraform>(), name).default_backoff());
    let wait = async {
        while let Some(update) = updates.next().await {
            match update {
                Ok(Some(object)) if test(&object) => return Ok(object),
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(error) => {
                    say(&format!("warning: the watch broke, and is tried again: {error}"))
                }
            }
        }
        bail!("{name} has been deleted")
    };
    timeout(limit, wait).await.ok().with_context(|| {
        format!(
            "{name} gave no answer within {limit:?}; see `{}`",
            command(&["describe", name], &context.namespace)
        )
    })?
}
