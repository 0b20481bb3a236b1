//! `approve`.

use std::{
    collections::BTreeSet,
    io::{IsTerminal, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::{ResourceExt, runtime::wait::await_condition};
use nigari_api::{
    Terraform,
    attention::{command, next_command, root_blocker},
    guard::{Effect, Finding},
    review::Tally,
};
use nigari_base::output::say;
use nigari_client::approvals::{Route, approve_with_reason};
use nigari_kube_ext::key::Key;
use tokio::time::timeout;

use super::{
    findings, pending, print_plan,
    sequence::{Decision, Sequence, follow_apply, report, until_settled},
};
use crate::{
    NEEDS_A_PERSON,
    context::{CommandContext, name, selected},
    paint::is_confirmed,
    requests::Wait,
};

const MAX_FILE_BYTES: u64 = 8 << 20;
const COUNT_LIMIT: std::time::Duration = std::time::Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Approve {
    /// The Terraform objects. Each plan is shown once those that it depends on have been applied
    #[arg(value_parser = name, value_name = "NAME", required_unless_present = "selector")]
    names: Vec<String>,
    /// The objects with these labels, such as env=prod
    #[arg(short = 'l', long, conflicts_with_all = ["names", "filename", "plan"], value_parser = selector)]
    selector: Option<String>,
    /// Write the approval into this manifest, and leave the cluster alone
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["wait", "reason"])]
    filename: Option<PathBuf>,
    /// Fail unless the pending plan has this id
    #[arg(long, value_name = "ID")]
    plan: Option<String>,
    /// Why, for the record. Everyone who may read the object sees it
    #[arg(long)]
    reason: Option<String>,
    /// Do not ask. Without a terminal nobody is, and only this approves a plan that is made meanwhile
    #[arg(short, long)]
    yes: bool,
    /// Wait for a plan that is being made, and follow the apply to its end
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    limit: Wait,
}

/// An empty one, as from an unset variable, would select every object.
fn selector(text: &str) -> Result<String> {
    ensure!(!text.trim_matches([' ', ',', '\t']).is_empty(), "write labels, such as env=prod");
    Ok(text.to_owned())
}

impl Approve {
    /// Whether `id` would be approved although nobody can have read it. It says so then.
    fn is_unread(&self, id: &str, at_start: Option<&Terraform>) -> bool {
        let was_pending = at_start.and_then(pending).is_some_and(|it| it == id);
        let is_unread = !was_pending && !self.yes && !std::io::stdin().is_terminal();
        if is_unread {
            say(&format!(
                "{id} was made after this command began, so it is left. Read it, or pass --yes."
            ));
        }
        is_unread
    }
}

pub async fn approve(context: &CommandContext, args: Approve) -> Result<ExitCode> {
    match &args.names[..] {
        [name] => one(context, name, &args).await,
        _ => several(context, &args).await,
    }
}

async fn several(context: &CommandContext, args: &Approve) -> Result<ExitCode> {
    ensure!(
        args.plan.is_none() && args.filename.is_none(),
        "--plan and --filename are for one object"
    );
    let (objects, mut chosen) = selected(context, false, args.selector.as_deref()).await?;
    if args.selector.is_none() {
        chosen.retain(|key| args.names.contains(&key.name));
    }
    if let Some(name) = args.names.iter().find(|name| chosen.iter().all(|it| it.name != **name)) {
        bail!("{}/{name} is not found, and nothing was approved", context.namespace);
    }
    ensure!(!chosen.is_empty(), "no object in {} has those labels", context.namespace);
    let sequence =
        Sequence { objects: &objects, chosen, follows_all: args.wait, limit: &args.limit };
    let decide = async |context: &CommandContext, object: &Terraform| {
        require_applicable(object)?;
        let id = print_plan(context, object).await?;
        let at_start = objects.iter().find(|it| it.uid() == object.uid());
        match !args.is_unread(&id, at_start) && (args.yes || is_confirmed("approve it")?) {
            true => approve_shown(context, &object.name_any(), &id, args.reason.as_deref()).await,
            false => Ok(Decision::Left),
        }
    };
    sequence.run(context, decide).await
}

async fn one(context: &CommandContext, name: &str, args: &Approve) -> Result<ExitCode> {
    let at_start = context.get(name).await?;
    let mut object = at_start.clone();
    require_applicable(&object)?;
    if args.wait && args.plan.is_none() {
        // Status may still name a dependency whose plan was approved a moment ago.
        let root = root_blocker(&object).filter(|_| pending(&object).is_none());
        root.inspect(|it| say(&format!("{it}. If that lasts, run `{}`.", it.command())));
        let moving = root.map(Key::from);
        object = until_settled(context, name, &args.limit, &BTreeSet::from_iter(moving)).await?;
        if pending(&object).is_none() {
            return Ok(report(&object));
        }
    }
    let Some(found) = pending(&object) else {
        let next = next_command(&object).map(|it| format!("; run `{it}`"));
        bail!("{name} has no plan that awaits approval{}", next.unwrap_or_default());
    };
    if let Some(wanted) = &args.plan {
        ensure!(wanted == found, "the pending plan is {found}, and not {wanted}; read it first");
    }
    if args.filename.is_some() {
        require_editable(&object)?;
    }
    let id = print_plan(context, &object).await?;
    if args.is_unread(&id, Some(&at_start)) {
        return Ok(NEEDS_A_PERSON.into());
    }
    ensure!(args.yes || is_confirmed("approve it")?, "nothing was approved");
    if let Some(file) = &args.filename {
        still_pending(context, name, &id).await?;
        write_into(file, &context.namespace, name, &id)
            .with_context(|| format!("cannot approve in {}", file.display()))?;
        say(&format!("Approved {id} in {}. Commit it to apply the plan.", file.display()));
        return Ok(ExitCode::SUCCESS);
    }
    match approve_shown(context, name, &id, args.reason.as_deref()).await? {
        _ if !args.wait => Ok(ExitCode::SUCCESS),
        Decision::Approved(id) => follow_apply(context, name, &id, &args.limit).await,
        _ => Ok(NEEDS_A_PERSON.into()),
    }
}

fn require_applicable(object: &Terraform) -> Result<()> {
    ensure!(
        object.spec.plan_only != Some(true),
        "{} has spec.planOnly, so no approval applies its plan",
        object.name_any()
    );
    Ok(())
}

fn has_quorum(object: &Terraform) -> bool {
    object.status.as_ref().is_some_and(|it| !it.plan.quorum.is_empty())
}

/// Fails unless an edit of the manifest would approve the pending plan, and no other.
fn require_editable(object: &Terraform) -> Result<()> {
    let (name, spec) = (object.name_any(), &object.spec);
    // Replacing `approvePlan: auto` in the manifest would make every later plan wait too.
    ensure!(
        spec.approve_plan.as_deref() != Some("auto") && spec.force != Some(true),
        "{name} approves by itself but for this plan; approve it without --filename"
    );
    let needs_more = |it: &&Finding| {
        it.effect == Effect::Deny || (it.effect == Effect::Hold && it.policy.is_some())
    };
    if let Some(finding) = findings(object).iter().find(needs_more) {
        bail!("no edit of {name} approves this plan, because of {finding}");
    }
    ensure!(
        !has_quorum(object),
        "no edit of {name} approves this plan, because a guard asks who approves; leave out --filename"
    );
    Ok(())
}

async fn still_pending(context: &CommandContext, name: &str, id: &str) -> Result<Terraform> {
    let object = context.get(name).await?;
    ensure!(
        pending(&object).is_some_and(|it| it == id),
        "{id} was superseded meanwhile, and nothing was approved"
    );
    Ok(object)
}

/// Approves the plan `id`, which the user has been shown. It is left if it needs more approvals.
pub async fn approve_shown(
    context: &CommandContext,
    name: &str,
    id: &str,
    reason: Option<&str>,
) -> Result<Decision> {
    let object = still_pending(context, name, id).await?;
    match approve_with_reason(&context.cluster.client, &object, id, reason).await? {
        Route::Approval(user) => {
            if has_quorum(&object)
                && let Some(waiting) = until_counted(context, name, id, &user).await?
            {
                waiting.iter().for_each(|tally| say(&format!("{tally}.")));
                let counts = waiting.iter().any(|it| it.approvers.contains(&user));
                ensure!(counts, "the approval of {user} does not count");
                say(&format!("Approved {id} as {user}. It needs more approvals."));
                return Ok(Decision::Left);
            }
            say(&format!("Approved {id} as {user}."));
        }
        Route::Edit => say(&format!("Approved {id}.")),
    }
    if object.spec.suspend == Some(true) {
        let resume = command(&["resume", name], &context.namespace);
        say(&format!("{name} is suspended, so the plan is applied after `{resume}`."));
    }
    Ok(Decision::Approved(id.to_owned()))
}

/// The tallies once the manager has seen the approval of `user`. `None` if the plan needs no more.
async fn until_counted(
    context: &CommandContext,
    name: &str,
    id: &str,
    user: &str,
) -> Result<Option<Vec<Tally>>> {
    let waiting = |object: Option<&Terraform>| {
        let plan = &object?.status.as_ref()?.plan;
        (plan.pending.as_deref() == Some(id) && plan.approved_by.is_none())
            .then(|| plan.quorum.clone())
    };
    let names_them = |it: &Tally| {
        it.approvers.iter().chain(it.uncounted.iter().map(|it| &it.user)).any(|it| it == user)
    };
    let is_counted =
        |object: Option<&Terraform>| waiting(object).is_none_or(|all| all.iter().any(names_them));
    let counted = timeout(COUNT_LIMIT, await_condition(context.api(), name, is_counted)).await;
    let late = || {
        format!(
            "your Approval is made, and the manager has not counted it; see `nigari describe {name}`"
        )
    };
    Ok(waiting(counted.ok().and_then(Result::ok).with_context(late)?.as_ref()))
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
