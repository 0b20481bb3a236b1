//! `audit`.

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::{Result, ensure};
use jiff::{Timestamp, civil::Date, tz::TimeZone};
use kube::ResourceExt;
use nigari_api::{
    Run, go_duration,
    run::{Changes, Trigger},
    steps::StepResult,
};
use nigari_archive::{flags::Location, layout::Kind};
use nigari_base::output::{print, say};
use serde::Serialize;

use crate::{
    context::{CommandContext, name},
    history,
};

/// A record is named after its run's start, and a run may wait and work for this long.
const LONGEST_RUN: std::time::Duration = std::time::Duration::from_hours(24 * 7);
const COLUMNS: [&str; 19] = [
    "finishedAt",
    "namespace",
    "object",
    "run",
    "trigger",
    "revision",
    "authors",
    "plan",
    "planDigest",
    "changes",
    "steps",
    "approvedBy",
    "approvers",
    "requestedBy",
    "result",
    "reason",
    "message",
    "startedAt",
    "approvalReasons",
];

#[derive(clap::Args)]
pub struct Args {
    /// The Terraform object [default: all]
    #[arg(value_parser = name)]
    name: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Runs that ended from then on: a time, a day in UTC such as 2027-01-01, or an age such as 720h
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Runs that ended before then
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Timestamp>,
    /// Also the runs that began no apply, such as denied plans
    #[arg(long)]
    all: bool,
    /// The output's format
    #[arg(short, long, default_value = "jsonl")]
    output: Format,
    #[command(flatten)]
    archive: Location,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Jsonl,
    Csv,
}

/// One line of the export. Fields are only added.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    version: u32,
    finished_at: Timestamp,
    started_at: Option<Timestamp>,
    namespace: String,
    object: String,
    run: String,
    trigger: Trigger,
    revision: String,
    authors: Option<Vec<String>>,
    plan: Option<String>,
    plan_digest: Option<String>,
    changes: Option<Changes>,
    steps: Vec<StepResult>,
    approved_by: Option<String>,
    approvers: Vec<String>,
    /// Each as `USER: REASON`.
    approval_reasons: Vec<String>,
    requested_by: Option<String>,
    result: String,
    reason: Option<String>,
    message: Option<String>,
}

pub(crate) fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let day = || {
        text.parse::<Date>()
            .ok()
            .filter(|_| text.len() == 10)?
            .to_zoned(TimeZone::UTC)
            .ok()
            .map(|it| it.timestamp())
    };
    let age = || Timestamp::now().checked_sub(go_duration(text)?).ok();
    text.parse()
        .ok()
        .or_else(day)
        .or_else(age)
        .ok_or("write 2027-01-01, 2027-01-01T09:00:00Z or 720h")
}

impl Entry {
    /// `None` until the run has ended.
    fn of(run: Run) -> Option<Self> {
        let (namespace, name, created) =
            (run.namespace()?, run.name_any(), run.creation_timestamp());
        let (spec, status) = (run.spec, run.status?);
        let review = status.review.unwrap_or_default();
        Some(Self {
            version: 1,
            finished_at: status.finished_at?.0,
            started_at: status.phases.first().map(|it| it.started_at.0).or(created.map(|it| it.0)),
            namespace,
            object: spec.terraform,
            run: name,
            trigger: spec.trigger,
            revision: spec.revision,
            authors: review.authors,
            plan: status.plan,
            plan_digest: review.digest,
            changes: status.changes,
            steps: review.steps,
            approved_by: status.approved_by,
            approvers: if review.approvers.is_empty() {
                Vec::from_iter(status.approver)
            } else {
                review.approvers
            },
            approval_reasons: review
                .reasons
                .iter()
                .map(|it| format!("{}: {}", it.user, it.reason))
                .collect(),
            requested_by: spec.requested_by,
            result: format!("{:?}", status.result?),
            reason: status.reason,
            message: status.message,
        })
    }

    fn cells(&self) -> [String; COLUMNS.len()] {
        let all = serde_json::json!(self);
        let joined = |items: &mut dyn Iterator<Item = String>| Vec::from_iter(items).join("; ");
        COLUMNS.map(|column| {
            let text = match (column, &all[column]) {
                ("changes", _) => self.changes.map(|it| it.to_string()).unwrap_or_default(),
                ("steps", _) => joined(&mut self.steps.iter().map(ToString::to_string)),
                (_, serde_json::Value::Array(names)) => {
                    joined(&mut names.iter().filter_map(|it| it.as_str().map(str::to_owned)))
                }
                (_, other) => other.as_str().unwrap_or_default().to_owned(),
            };
            // A spreadsheet would take it for a formula.
            let is_formula = text.trim_start().starts_with(['=', '+', '-', '@'])
                || text.starts_with(['\t', '\r']);
            if is_formula { format!("'{text}") } else { text }
        })
    }
}

pub async fn run(context: &CommandContext, args: Args) -> Result<ExitCode> {
    let span = args.since.unwrap_or(Timestamp::MIN)..args.until.unwrap_or(Timestamp::MAX);
    ensure!(!span.is_empty(), "--since must be before --until");
    let mut entries = BTreeMap::new();
    let mut note = |run: Run| {
        let is_wanted = |it: &Entry| {
            span.contains(&it.finished_at)
                && (args.all || it.approved_by.is_some() || it.trigger == Trigger::BreakGlass)
                && args.name.as_ref().is_none_or(|name| *name == it.object)
        };
        let uid = run.uid();
        entries.extend(Entry::of(run).filter(is_wanted).map(|it| ((it.finished_at, uid), it)));
    };
    match args.archive.open()? {
        Some(archive) => {
            let namespace = Some(&*context.namespace).filter(|_| !args.all_namespaces);
            let started = span.start.checked_sub(LONGEST_RUN).unwrap_or(Timestamp::MIN)..span.end;
            archive
                .visit_runs(
                    &Kind::Runs.directory(namespace, args.name.as_deref()),
                    started,
                    &mut note,
                )
                .await?;
        }
        None => say(
            "warning: without --archive-url, older runs and those of deleted objects are missing. The cluster keeps each object's latest 5 applies.",
        ),
    }
    // The latest may still be on their way to the archive.
    history::runs(context, args.name.as_ref(), args.all_namespaces)
        .await?
        .into_iter()
        .for_each(note);
    match args.output {
        Format::Jsonl => {
            entries.values().try_for_each(|it| print(&(serde_json::to_string(it)? + "\n")))?
        }
        Format::Csv => {
            let mut table = csv::Writer::from_writer(Vec::new());
            table.write_record(COLUMNS)?;
            entries.values().try_for_each(|it| table.write_record(it.cells()))?;
            print(&String::from_utf8(table.into_inner()?)?)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
