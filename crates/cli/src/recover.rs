//! `nigari recover`: imports or dismisses the resources that an interrupted apply may have created.

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::{Context, Result, ensure};
use nigari_api::{attention::command, names::CHECKED_RUN, run::Creation};
use nigari_base::output::say;
use serde_json::json;

use crate::{
    NEEDS_A_PERSON,
    context::CommandContext,
    paint::print_lines,
    requests::{Replan, one_off},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Replan,
    /// Plan to import the resources whose ids are known, and those that you name. `ADDRESS=` leaves one
    /// out
    #[arg(long, num_args = 0.., value_name = "ADDRESS=ID", conflicts_with = "create")]
    import: Option<Vec<String>>,
    /// Say that none of them exists outside the state, so that a plan may create them
    #[arg(long)]
    create: bool,
}

pub async fn run(context: &CommandContext, args: Args) -> Result<ExitCode> {
    let name = &args.target.name;
    let object = context.get(name).await?;
    let status = object.status.clone().unwrap_or_default();
    let Some(run) = &status.cut_off_run else {
        say(&format!("Nothing of {name} is in doubt."));
        return Ok(if args.import.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS });
    };
    if let Some(named) = &args.import {
        return one_off(context, &args.target, Vec::new(), imports(&status.in_doubt, named)?).await;
    }
    if args.create {
        let (mut annotations, has_plan) =
            (json!({ CHECKED_RUN: run }), status.plan.pending.is_some());
        if !has_plan {
            // After a cancelled apply, nothing runs until somebody asks.
            annotations[nigari_api::names::RECONCILE_REQUEST] = json!(jiff::Timestamp::now());
        }
        context.merge(name, json!({ "metadata": { "annotations": annotations } })).await?;
        say(&match object.spec.approve_plan.as_deref() == Some("auto")
            || object.spec.force == Some(true)
        {
            true => format!("Nothing of {name} is in doubt any more, and it goes on."),
            false => format!(
                "Nothing of {name} is in doubt any more. Run `{}` to go on.",
                command(&["approve", name, "--wait"], &context.namespace)
            ),
        });
        return Ok(ExitCode::SUCCESS);
    }
    let more = status
        .more_in_doubt
        .map(|more| format!("and {more} more, which `nigari show plan {name}` has"));
    let lines = Vec::from_iter(status.in_doubt.iter().map(Creation::to_string).chain(more));
    print_lines(&lines.join("\n"), |_, _| None)?;
    let [import, create] =
        ["--import", "--create"].map(|flag| command(&["recover", name, flag], &context.namespace));
    say(&match status.are_doubts_tainted() {
        true => format!(
            "The apply of {run} was cut off, so these may be unfinished. To have them replaced, run:\n  \
             {create}\nTo keep them as they are, run:\n  {import}"
        ),
        false => format!(
            "The apply of {run} was cut off, so these may exist. Look for each. If any does, run this, \
             with ADDRESS=ID after --import for each that has no id:\n  {import}\nIf none does, run:\n  {create}"
        ),
    });
    Ok(NEEDS_A_PERSON.into())
}

fn imports(doubts: &[Creation], named: &[String]) -> Result<BTreeMap<String, String>> {
    let known = doubts.iter().filter_map(|doubt| Some((doubt.address.clone(), doubt.id.clone()?)));
    let mut imports = BTreeMap::from_iter(known);
    for pair in named {
        // Both the address and the id may contain `=`.
        let mut splits = pair.match_indices('=').map(|(at, _)| (&pair[..at], &pair[at + 1..]));
        let (address, id) =
            splits.find(|(address, _)| nigari_tofu::address::is_address(address)).with_context(
                || format!("{pair:?} is not ADDRESS=ID; write one like aws_vpc.main=vpc-0a1b"),
            )?;
        match id {
            "" => imports.remove(address),
            _ => imports.insert(address.to_owned(), id.to_owned()),
        };
    }
    let example = doubts.first().map_or("ADDRESS", |doubt| &doubt.address);
    ensure!(
        !imports.is_empty(),
        "no id is known; look each resource up, and name it as '{example}=ID'"
    );
    Ok(imports)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn named_ids_add_to_the_known_ones_replace_them_or_take_them_out() {
        let doubt = |address: &str, id: Option<&str>| Creation {
            address: address.into(),
            id: id.map(Into::into),
            ..Creation::default()
        };
        let doubts =
            [doubt("a.known", Some("1")), doubt("a.gone", Some("2")), doubt(r#"a.b["c=d"]"#, None)];
        let found = imports(&doubts, &[r#"a.b["c=d"]=e=f"#.into(), "a.gone=".into()]).unwrap();
        assert_eq!(json!(found), json!({ "a.known": "1", r#"a.b["c=d"]"#: "e=f" }));
        assert!(imports(&doubts[2..], &[]).unwrap_err().to_string().starts_with("no id is known"));
    }
}
