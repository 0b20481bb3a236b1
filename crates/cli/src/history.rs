//! `runs`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use kube::{ResourceExt, api::ListParams};
use nigari_api::{
    Run,
    run::{Changes, RunResult},
};
use nigari_archive::{Archive, flags::Location, layout::Kind};
use nigari_base::output::{age, say, table};
use serde_json::json;

use crate::{
    context::{CommandContext, list, name},
    paint::{Colour, Format, list_of, print_data, print_lines, row},
};

#[derive(clap::Args)]
pub struct Args {
    /// The Terraform object [default: all]
    #[arg(value_parser = name)]
    name: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// The output's format
    #[arg(short, long, default_value = "table")]
    output: Format,
    /// List the archive's latest 1000 runs in the cluster's place
    #[arg(long)]
    archived: bool,
    #[command(flatten)]
    archive: Location,
}

const MAX_ARCHIVED: usize = 1000;

pub fn open(archive: &Location) -> Result<Archive> {
    archive.open()?.context("name the archive with --archive-url")
}

/// Oldest first.
pub async fn runs(
    context: &CommandContext,
    object: Option<&String>,
    everywhere: bool,
) -> Result<Vec<Run>> {
    let of_object = object.map(|name| format!("spec.terraform={name}"));
    let mut runs: Vec<Run> = list(
        &context.scope(everywhere),
        "Runs",
        ListParams { field_selector: of_object, ..Default::default() },
    )
    .await?;
    runs.sort_by_key(|run| {
        let finished = run.status.as_ref().and_then(|status| status.finished_at.clone());
        (finished.is_none(), finished)
    });
    runs.iter_mut().for_each(|run| run.metadata.managed_fields = None);
    Ok(runs)
}

pub async fn run(context: &CommandContext, args: Args) -> Result<ExitCode> {
    let runs = if args.archived {
        let namespace = Some(&*context.namespace).filter(|_| !args.all_namespaces);
        let directory = Kind::Runs.directory(namespace, args.name.as_deref());
        let mut runs = open(&args.archive)?.runs(&directory, MAX_ARCHIVED, |_| true).await?;
        runs.retain(|run| args.name.as_ref().is_none_or(|name| *name == run.spec.terraform));
        runs
    } else {
        runs(context, args.name.as_ref(), args.all_namespaces).await?
    };
    if args.output != Format::Table {
        print_data(&list_of(json!(runs)), args.output)?;
    } else if runs.is_empty() {
        say("There is no run on record.");
    } else {
        let result = |line: usize| runs.get(line.checked_sub(1)?)?.status.as_ref()?.result;
        print_lines(&table(&rows(&runs)), |line, _| {
            (result(line)? == RunResult::Failed).then_some(Colour::Red)
        })?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A header, and a row for each run. The namespace is first.
pub fn rows(runs: &[Run]) -> Vec<Vec<String>> {
    let header = row(["NAMESPACE", "RUN", "TRIGGER", "RESULT", "PLAN", "CHANGES", "BY", "AGE"]);
    [header].into_iter().chain(runs.iter().map(cells)).collect()
}

/// Such as `+1 ~0 -0 forget:2`.
fn counts(changes: Changes) -> String {
    let Changes { add, change, destroy, import, forget, moved, outputs } = changes;
    let outputs = if changes.is_outputs_alone() { outputs } else { 0 };
    let others = [("import", import), ("forget", forget), ("move", moved), ("outputs", outputs)];
    let others = others.iter().filter(|(_, count)| *count > 0);
    let others = String::from_iter(others.map(|(word, count)| format!(" {word}:{count}")));
    format!("+{add} ~{change} -{destroy}{others}")
}

fn cells(run: &Run) -> Vec<String> {
    let status = run.status.clone().unwrap_or_default();
    let result =
        status.result.map(|it| format!("{it:?}")).or(status.phase.map(|it| format!("({it:?})")));
    let cells = [
        run.namespace(),
        Some(run.name_any()),
        Some(format!("{:?}", run.spec.trigger)),
        result,
        status.plan.or(run.spec.plan.clone()),
        status.changes.map(counts),
        run.spec.requested_by.clone().or(status.approved_by),
        run.creation_timestamp().map(|time| age(time.0)),
    ];
    cells.map(|cell| cell.unwrap_or("-".to_owned())).into()
}
