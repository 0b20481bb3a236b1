//! Reading and approving the pending plan.

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::ResourceExt;
use nigari_api::{
    Terraform,
    guard::{Effect, Finding},
    terraform::TerraformStatus,
};
use nigari_base::output::say;
use nigari_client::approvals::Route;

use crate::{
    context::{CommandContext, Named, name},
    paint::{Colour, is_confirmed, print_lines},
    policy::print_findings,
    requests::{Wait, follow},
};

const MAX_FILE_BYTES: u64 = 8 << 20;

#[derive(clap::Args)]
pub struct Approve {
    /// The Terraform object
    #[arg(value_parser = name)]
    name: String,
    /// Write the approval into this manifest, and leave the cluster alone
    #[arg(short, long, value_name = "FILE", conflicts_with = "wait")]
    filename: Option<PathBuf>,
    /// Fail unless the pending plan has this id
    #[arg(long, value_name = "ID")]
    plan: Option<String>,
    /// Do not ask. Nobody is asked without a terminal
    #[arg(short, long)]
    yes: bool,
    /// Follow the apply to its end
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    limit: Wait,
}

pub fn pending(object: &Terraform) -> Option<&String> {
    object.status.as_ref()?.plan.pending.as_ref().filter(|id| !id.is_empty())
}

/// Prints the pending plan and what guards have found in it, and returns its id.
pub async fn print_plan(context: &CommandContext, object: &Terraform) -> Result<String> {
    let id = pending(object)
        .with_context(|| format!("{} has no plan that awaits approval", object.name_any()))?;
    let client = &context.cluster.client;
    // Prefer the text from the saved plan itself, which needs permission to read Secrets.
    let text = match nigari_store::bundle::readable_plan(client, object).await {
        Err(refusal) => match nigari_store::views::plan_view(client, object).await.ok().flatten() {
            Some(view) if view.text.is_empty() => {
                bail!("{id} is too large for its PlanView, and the whole is in Secrets: {refusal}")
            }
            view => Some(view.ok_or(refusal)?.text),
        },
        Ok(text) => text,
    };
    let text =
        text.context("the pending plan is tofu-controller's; wait until Nigari has planned again")?;
    print_lines(&text, |_, line| match line.trim_start().split_once(' ')?.0 {
        "+" => Some(Colour::Green),
        "-" | "-/+" | "+/-" | "." | "./+" | "+/." => Some(Colour::Red),
        "~" => Some(Colour::Yellow),
        _ => None,
    })?;
    print_findings(findings(object))?;
    let holds = object.status.iter().flat_map(|status| &status.plan.holds);
    let holds = String::from_iter(holds.map(|hold| format!("hold: {}\n", hold.message)));
    print_lines(&holds, |_, _| Some(Colour::Yellow))?;
    // The engine's own summary leaves out moves and outputs.
    let saved = object.status.as_ref().and_then(|status| status.plan.saved.as_ref());
    let counts = saved.map(|saved| format!(": {}", saved.changes)).unwrap_or_default();
    say(&format!("This is {id}{counts}."));
    Ok(id.clone())
}

fn findings(object: &Terraform) -> &[Finding] {
    let saved = object.status.as_ref().and_then(|status| status.plan.saved.as_ref());
    saved.map_or(&[], |saved| &saved.findings)
}

pub async fn show(context: &CommandContext, Named { name }: Named) -> Result<ExitCode> {
    let object = context.get(&name).await?;
    match pending(&object) {
        Some(_) => drop(print_plan(context, &object).await?),
        None => say(&format!("{name} has no plan that awaits approval.")),
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn approve(context: &CommandContext, args: Approve) -> Result<ExitCode> {
    let (name, object) = (&args.name, context.get(&args.name).await?);
    ensure!(
        object.spec.plan_only != Some(true),
        "{name} has spec.planOnly, so no approval applies its plan"
    );
    if let Some((wanted, found)) = args.plan.as_ref().zip(pending(&object)) {
        ensure!(wanted == found, "the pending plan is {found}, and not {wanted}; read it first");
    }
    // Replacing `approvePlan: auto` in the manifest would make every later plan wait too.
    let is_automatic =
        object.spec.approve_plan.as_deref() == Some("auto") || object.spec.force == Some(true);
    ensure!(
        !is_automatic || args.filename.is_none(),
        "{name} approves by itself but for this plan; approve it without --filename"
    );
    let needs_more = |it: &Finding| {
        it.effect == Effect::Deny || (it.effect == Effect::Hold && it.policy.is_some())
    };
    if let Some(finding) =
        findings(&object).iter().find(|it| needs_more(it) && args.filename.is_some())
    {
        bail!("no edit of {name} approves this plan, because of {finding}");
    }
    let id = print_plan(context, &object).await?;
    ensure!(args.yes || is_confirmed("approve it")?, "nothing was approved");
    let object = context.get(name).await?;
    if pending(&object) != Some(&id) {
        bail!("{id} was superseded meanwhile, and nothing was approved");
    }
    if let Some(file) = &args.filename {
        write_into(file, &context.namespace, name, &id)
            .with_context(|| format!("cannot approve in {}", file.display()))?;
        say(&format!("Approved {id} in {}. Commit it to apply the plan.", file.display()));
        return Ok(ExitCode::SUCCESS);
    }
    match nigari_client::approvals::approve(&context.cluster.client, &object, &id).await? {
        Route::Approval(user) => say(&format!("Approved {id} as {user}.")),
        Route::Edit => say(&format!("Approved {id}.")),
    }
    if object.spec.suspend == Some(true) {
        say(&format!("{name} is suspended, so the plan is applied after `nigari resume {name}`."));
    }
    if !args.wait {
        return Ok(ExitCode::SUCCESS);
    }
    let is_plan_handled = |_: &Terraform, status: &TerraformStatus| {
        status.plan.pending.as_ref() != Some(&id)
            || status.last_run.as_ref().is_some_and(|last| last.spec.plan.as_ref() == Some(&id))
    };
    Ok(follow(context, name, &args.limit, is_plan_handled).await?.1)
}

fn write_into(file: &Path, namespace: &str, name: &str, id: &str) -> Result<()> {
    let file = file.canonicalize()?;
    let metadata = file.metadata()?;
    ensure!(metadata.len() <= MAX_FILE_BYTES, "it is larger than {} MiB", MAX_FILE_BYTES >> 20);
    let text = String::from_utf8(std::fs::read(&file)?).context("it is not UTF-8")?;
    let approved =
        nigari_source::with_approval(&text, namespace, name, id).map_err(|why| anyhow!(why))?;
    let mut draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
    draft.write_all(approved.as_bytes())?;
    draft.as_file().set_permissions(metadata.permissions())?;
    draft.persist(&file)?;
    Ok(())
}
