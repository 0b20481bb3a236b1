//! `get sets` and `describe set`.

use std::process::ExitCode;

use anyhow::Result;
use kube::api::ListParams;
use nigari_api::{
    TerraformSet,
    set::{Progress, StageStatus},
};
use nigari_base::output::{age, print, printable, say, table};
use nigari_client::sets::{Cell, Grid};
use nigari_kube_ext::{conditions::find, key::Key};
use serde_json::json;

use super::{read, warn_of_hidden};
use crate::{
    context::{CommandContext, list},
    paint::{Colour, Format, list_of, print_data, print_lines, row},
};

/// Past this many stacks, `get sets` leaves out those that are ready in every stage.
const MAX_QUIET_STACKS: usize = 30;

pub async fn get(
    context: &CommandContext,
    names: &[String],
    everywhere: bool,
    output: Format,
) -> Result<ExitCode> {
    anyhow::ensure!(names.is_empty() || !everywhere, "names cannot be used with --all-namespaces");
    let mut sets = Vec::new();
    for name in names {
        sets.push(read(context, name).await?);
    }
    if names.is_empty() {
        sets = list(&context.scope(everywhere), "sets", ListParams::default()).await?;
    }
    sets.iter_mut().for_each(|set| set.metadata.managed_fields = None);
    match (output, &sets[..]) {
        (Format::Table, []) => say(&format!(
            "There is no set in {}.",
            if everywhere { "any namespace" } else { &context.namespace }
        )),
        (Format::Table, _) => {
            for (index, set) in sets.iter().enumerate() {
                print(if index > 0 { "\n" } else { "" })?;
                print_set(context, set, false).await?;
            }
        }
        (_, [one]) if names.len() == 1 => print_data(&json!(one), output)?,
        _ => print_data(&list_of(json!(sets)), output)?,
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn describe(context: &CommandContext, name: &str) -> Result<ExitCode> {
    let set = read(context, name).await?;
    let (grid, status) = (print_set(context, &set, true).await?, set.status.unwrap_or_default());
    let cells = grid.stacks.values().flat_map(|stages| stages.values().flatten());
    let unready = cells.filter(|cell| !cell.message.is_empty()).map(|cell| {
        let next = cell.command.as_ref().map(|it| format!("\n    Next: {it}"));
        format!("{}: {}{}", cell.name, cell.message, next.unwrap_or_default())
    });
    let sections = [
        ("Members that are not ready", Vec::from_iter(unready)),
        ("Errors", status.errors),
        ("No longer generated", status.gone),
        ("Not created until those are dealt with", status.held),
    ];
    for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
        print(&printable(&format!("\n{title}:\n  {}\n", lines.join("\n  "))))?;
    }
    let moves =
        status.stages.iter().flat_map(|stage| stage.history.iter().map(move |it| (stage, it)));
    let mut moves = Vec::from_iter(moves.rev());
    moves.sort_by_key(|(_, it)| it.at.0);
    let rows = moves.iter().map(|(stage, it)| {
        let skipped = if it.skipped == Some(true) { "Skipped the earlier stages: " } else { "" };
        let (from, reason) = (
            it.from.as_ref().map_or("-", |pin| pin.short()),
            it.reason.as_deref().unwrap_or_default(),
        );
        row([
            &age(it.at.0),
            &stage.name,
            from,
            it.to.short(),
            it.promoter.as_deref().unwrap_or("-"),
            &format!("{skipped}{reason}"),
        ])
    });
    let header = row(["AGE", "STAGE", "FROM", "TO", "PROMOTER", "REASON"]);
    print(&format!("\n{}", table(&Vec::from_iter([header].into_iter().chain(rows)))))?;
    Ok(ExitCode::SUCCESS)
}

async fn print_set(context: &CommandContext, set: &TerraformSet, is_whole: bool) -> Result<Grid> {
    let (grid, status) =
        (Grid::of(&context.cluster.client, set).await?, set.status.clone().unwrap_or_default());
    let ready = find(&status.conditions, "Ready")
        .map_or("The manager has not seen it yet", |it| &it.message);
    print(&printable(&format!("{}: {ready}\n\n", Key::of(set))))?;

    let is_quiet = |cell: &Cell| cell.progress == Progress::Ready && !cell.gone;
    let is_brief = !is_whole && grid.stacks.len() > MAX_QUIET_STACKS;
    let shown = grid
        .stacks
        .iter()
        .filter(|(_, stages)| !is_brief || !stages.values().flatten().all(is_quiet));
    let line = |first: &str, cell: &dyn Fn(&StageStatus) -> String| {
        Vec::from_iter([first.to_owned()].into_iter().chain(status.stages.iter().map(cell)))
    };
    let mut rows = vec![line("STACK", &|stage| stage.name.to_uppercase())];
    rows.extend(shown.map(|(stack, stages)| {
        line(stack, &|stage| {
            stages.get(&stage.name).map_or("-".to_owned(), |cells| {
                Vec::from_iter(cells.iter().map(in_words)).join(", ")
            })
        })
    }));
    print_lines(&table(&rows), |number, line| match number {
        0 => None,
        _ if line.contains(" Failed") || line.contains(" Gone") => Some(Colour::Red),
        _ => (line.contains(" Waiting") || line.contains(" Running")).then_some(Colour::Yellow),
    })?;
    if let left_out @ 1.. = grid.stacks.len() + 1 - rows.len() {
        print(&format!("{left_out} more are ready in every stage.\n"))?;
    }
    warn_of_hidden(&grid.hidden);
    let holds =
        status.stages.iter().map(|stage| row([&format!("{}:", stage.name), &stage.message]));
    print(&format!("\n{}", table(&Vec::from_iter(holds))))?;
    Ok(grid)
}

fn in_words(cell: &Cell) -> String {
    match cell.gone {
        true => format!("{} Gone", cell.revision),
        false => format!("{} {:?}", cell.revision, cell.progress),
    }
}
