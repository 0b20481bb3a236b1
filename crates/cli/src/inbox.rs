//! `inbox`: what waits for the user, and going through it.

use std::{collections::BTreeSet, io::stdin, process::ExitCode};

use anyhow::{Context, Result, ensure};
use kube::{ResourceExt, api::ListParams};
use nigari_api::{
    Terraform, TerraformSet,
    attention::{attention, root_blocker},
};
use nigari_base::output::{print, printable, say};
use nigari_client::{
    access,
    approvals::{reject, withdraw},
    inbox::{Item, Matter, Turn, items},
};
use nigari_kube_ext::{cluster::user_info, key::Key};
use serde_json::json;

use crate::{
    context::{CommandContext, failed, list, selected},
    paint::{Format, discard_typed_ahead, print_data},
    plans::{Decision, Sequence, approve_shown, pending, print_plan},
    requests::Wait,
};

const HEADINGS: [(Turn, &str); 3] = [
    (Turn::Mine, "Waits for you"),
    (Turn::Decided, "You can still withdraw"),
    (Turn::Others, "Waits for others"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Only objects and sets with these labels, such as env=prod
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,
    /// Also list what waits for someone else
    #[arg(long)]
    others: bool,
    /// The output's format
    #[arg(short, long, default_value = "table")]
    output: Format,
    /// Show each plan in dependency order, and ask whether to approve or reject it. Then ask about each
    /// decision that you could withdraw before
    #[arg(long, conflicts_with_all = ["others", "output"])]
    review: bool,
    #[command(flatten)]
    limit: Wait,
}

pub async fn run(context: &CommandContext, args: Args) -> Result<ExitCode> {
    let labels = ListParams { label_selector: args.selector.clone(), ..ListParams::default() };
    let client = &context.cluster.client;
    let me = user_info(client).await.map_err(failed("ask who you are"))?;
    let mut requests = access::waiting(client, &me, Some(&context.namespace)).await?;
    // Requests are mostly kept in a namespace of their own, so only labels narrow them.
    requests.retain(|_| args.selector.is_none());
    let (objects, matching) =
        match selected(context, args.all_namespaces, args.selector.as_deref()).await {
            // Somebody who approves access need not have any right to Terraform objects.
            Err(error) if !requests.is_empty() => {
                say(&format!("warning: plans are left out: {error}"));
                Default::default()
            }
            found => found?,
        };
    let sets = list::<TerraformSet>(&context.scope(args.all_namespaces), "sets", labels).await;
    let sets = sets.inspect_err(|error| say(&format!("warning: stages are left out: {error}")));
    let mut all = items(&context.cluster.client, &objects, &sets.unwrap_or_default()).await?;
    all.retain(|it| it.matter == Matter::Stage || matching.contains(&key_of(it)));
    all.extend(requests.iter().map(Item::from));
    if args.review {
        return review(context, &objects, &matching, &all, &args.limit).await;
    }
    let hidden = all.extract_if(.., |it| it.turn == Turn::Others && !args.others).count();
    if args.output != Format::Table {
        return print_data(&json!(all), args.output).map(|()| ExitCode::SUCCESS);
    }
    if all.iter().all(|it| it.turn != Turn::Mine) {
        say("Nothing waits for you.");
    }
    print_items(&all)?;
    let scope = if args.all_namespaces { "-A".into() } else { format!("-n {}", context.namespace) };
    if hidden > 0 {
        say(&format!("{hidden} more for others: nigari inbox --others {scope}"));
    }
    let failures =
        objects.iter().filter(|it| matching.contains(&Key::of(*it))).filter_map(attention);
    if let failed @ 1.. = failures.filter(|it| it.need.is_failure()).count() {
        say(&format!("{failed} cannot go on: nigari get --failed {scope}"));
    }
    Ok(ExitCode::SUCCESS)
}

fn key_of(item: &Item) -> Key {
    Key { namespace: item.namespace.clone(), name: item.name.clone() }
}

fn print_items(all: &[Item]) -> Result<()> {
    let section = |(turn, heading): &(Turn, &str)| {
        let entries = all.iter().filter(|it| it.turn == *turn).map(|it| {
            format!("  {:?} of {}: {}\n    {}\n", it.matter, key_of(it), it.why, it.command)
        });
        Some(String::from_iter(entries))
            .filter(|it| !it.is_empty())
            .map(|it| format!("{heading}:\n{it}"))
    };
    print(&printable(&Vec::from_iter(HEADINGS.iter().filter_map(section)).join("\n")))
}

async fn review(
    context: &CommandContext,
    objects: &[Terraform],
    matching: &BTreeSet<Key>,
    all: &[Item],
    limit: &Wait,
) -> Result<ExitCode> {
    let plans = |turn| all.iter().filter(move |it| (it.matter, it.turn) == (Matter::Plan, turn));
    let mut chosen = BTreeSet::from_iter(plans(Turn::Mine).map(key_of));
    if chosen.is_empty() {
        say("No plan waits for you.");
    }
    // These are planned only once those have been applied.
    let is_next = |object: &&Terraform| {
        root_blocker(object).is_some_and(|root| chosen.contains(&Key::from(root)))
    };
    let next = Vec::from_iter(objects.iter().filter(is_next).map(Key::of));
    chosen.extend(next.into_iter().filter(|it| matching.contains(it)));
    let mut has_quit = false;
    let sequence = Sequence { objects, chosen, follows_all: true, limit };
    let decide = async |context: &CommandContext, object: &Terraform| {
        let decision = ask_about_plan(context, object).await?;
        has_quit = matches!(decision, Decision::Quit);
        Ok(decision)
    };
    let code = sequence.run(context, decide).await?;
    for item in plans(Turn::Decided).filter(|_| !has_quit) {
        say(&format!("== {}\n{}.", key_of(item), item.why));
        match answer("Type withdraw to take that back, or nothing to keep it:")? {
            None => break,
            Some((word, _)) if word == "withdraw" => {
                let object = context.within(&item.namespace).get(&item.name).await?;
                ensure!(
                    pending(&object) == Some(&item.subject),
                    "{} is no longer pending, and nothing was withdrawn",
                    item.subject
                );
                let withdrawn = withdraw(&context.cluster.client, &object).await?;
                say(&format!("Withdrew {}.", withdrawn.join(" and ")));
            }
            Some(_) => {}
        }
    }
    let others = all.iter().filter(|it| it.turn == Turn::Mine && it.matter != Matter::Plan);
    print_items(&Vec::from_iter(others.cloned()))?;
    Ok(code)
}

async fn ask_about_plan(context: &CommandContext, object: &Terraform) -> Result<Decision> {
    let id = print_plan(context, object).await?;
    loop {
        let question = "Type yes [REASON] to approve it, no REASON to reject it, skip, or quit:";
        let Some((word, reason)) = answer(question)? else { return Ok(Decision::Quit) };
        match (word.as_str(), reason.as_deref()) {
            ("yes", reason) => {
                return approve_shown(context, &object.name_any(), &id, reason).await;
            }
            ("no", Some(reason)) => {
                let user = reject(&context.cluster.client, object, &id, reason).await?;
                say(&format!("Rejected {id} as {user}."));
                return Ok(Decision::Left);
            }
            ("skip", None) => return Ok(Decision::Left),
            _ => {}
        }
    }
}

/// The first word of the next line of input, and the rest. `None` for `quit`, or at the input's end.
fn answer(question: &str) -> Result<Option<(String, Option<String>)>> {
    discard_typed_ahead();
    say(question);
    let mut line = String::new();
    if stdin().read_line(&mut line).context("failed to read the answer")? == 0 {
        return Ok(None);
    }
    let (word, rest) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
    let rest = Some(rest.trim().to_owned()).filter(|it| !it.is_empty());
    Ok((word != "quit").then(|| (word.to_owned(), rest)))
}
