//! Reading, approving and rejecting the pending plan.

mod approve;
mod filter;
mod sequence;

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
pub use approve::{Approve, approve, approve_shown};
use kube::ResourceExt;
use nigari_api::{
    Terraform,
    attention::{Need, attention, command},
    guard::Finding,
    steps::annotate,
};
use nigari_base::output::say;
pub use sequence::{Decision, Sequence};

use self::filter::Filter;
use crate::{
    context::{CommandContext, name},
    paint::{Colour, print_lines},
    policy::print_findings,
};

#[derive(clap::Args)]
pub struct Show {
    /// The Terraform object
    #[arg(value_parser = name)]
    name: String,
    #[command(flatten)]
    filter: Filter,
}

#[derive(clap::Args)]
pub struct Reject {
    /// The Terraform object
    #[arg(value_parser = name)]
    name: String,
    /// Why. Everyone who may read the object sees it
    #[arg(long)]
    reason: String,
    /// Fail unless the pending plan has this id
    #[arg(long, value_name = "ID")]
    plan: Option<String>,
}

pub fn pending(object: &Terraform) -> Option<&String> {
    object.status.as_ref()?.plan.pending.as_ref().filter(|id| !id.is_empty())
}

/// Prints the pending plan and what guards have found in it, and returns its id.
pub async fn print_plan(context: &CommandContext, object: &Terraform) -> Result<String> {
    print_filtered(context, object, &Filter::default()).await
}

async fn print_filtered(
    context: &CommandContext,
    object: &Terraform,
    filter: &Filter,
) -> Result<String> {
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
    let (text, share) = match filter.is_set().then(|| filter.apply(&text)) {
        Some((text, chosen, all)) => (text, format!(" {chosen} of its {all} parts are shown.")),
        None => (text, String::new()),
    };
    let status = object.status.clone().unwrap_or_default().plan;
    let steps =
        status.saved.as_ref().and_then(|it| it.review.as_ref()).map_or(&[][..], |it| &it.steps);
    print_lines(&annotate(&text, steps), |_, line| match line.trim_start().split_once(' ')?.0 {
        "+" => Some(Colour::Green),
        "-" | "-/+" | "+/-" | "." | "./+" | "+/." => Some(Colour::Red),
        "~" | "!" => Some(Colour::Yellow),
        _ => None,
    })?;
    print_findings(findings(object))?;
    let holds = status.holds.iter().map(|hold| format!("hold: {}\n", hold.message));
    let quorum = status.quorum.iter().map(|tally| format!("quorum: {tally}\n"));
    let rejection =
        status.rejection.iter().map(|it| format!("rejected by {}: {}\n", it.user, it.reason));
    print_lines(&String::from_iter(holds.chain(quorum).chain(rejection)), |_, _| {
        Some(Colour::Yellow)
    })?;
    // The engine's own summary leaves out moves and outputs.
    let saved = object.status.as_ref().and_then(|status| status.plan.saved.as_ref());
    let counts = saved.map(|saved| format!(": {}", saved.changes)).unwrap_or_default();
    let warning =
        if status.is_destroy_plan == Some(true) { " It destroys everything." } else { "" };
    say(&format!("This is {id}{counts}.{warning}{share}"));
    Ok(id.clone())
}

fn findings(object: &Terraform) -> &[Finding] {
    let saved = object.status.as_ref().and_then(|status| status.plan.saved.as_ref());
    saved.map_or(&[], |saved| &saved.findings)
}

pub async fn show(context: &CommandContext, Show { name, filter }: Show) -> Result<ExitCode> {
    let object = context.get(&name).await?;
    match pending(&object) {
        Some(_) => drop(print_filtered(context, &object, &filter).await?),
        None => say(&format!("{name} has no plan that awaits approval.")),
    }
    // For a denied plan, the next command is this one.
    if let Some(next) =
        attention(&object).filter(|it| !matches!(it.need, Need::Denied | Need::Drift))
    {
        say(&format!("Next: {}", next.command));
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn reject(context: &CommandContext, args: Reject) -> Result<ExitCode> {
    let (name, object) = (&args.name, context.get(&args.name).await?);
    let id = args
        .plan
        .as_ref()
        .or(pending(&object))
        .with_context(|| format!("{name} has no plan that awaits approval"))?;
    let user = nigari_client::approvals::reject(&context.cluster.client, &object, id, &args.reason)
        .await?;
    let withdraw = command(&["withdraw", name], &context.namespace);
    say(&format!("Rejected {id} as {user}. `{withdraw}` takes that back."));
    Ok(ExitCode::SUCCESS)
}
