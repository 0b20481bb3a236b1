//! `logs` and `version`, which both look for the manager's pods.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures::{AsyncBufReadExt, TryStreamExt, future::try_join_all};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::{
    ResourceExt,
    api::{ListParams, LogParams},
};
use nigari_api::{
    Run,
    names::{OWNER_NAME, label_value},
};
use nigari_archive::{flags::Location, layout::Kind};
use nigari_base::output::{print, printable, say};
use nigari_client::duration;
use serde_json::Value;

use crate::{
    Program,
    context::{At, CommandContext, DEFAULT_NAMESPACE, failed, list, name},
    history,
};

const RUNNER_IMAGE: &str = "RUNNER_POD_IMAGE";

#[derive(clap::Args)]
pub struct Args {
    /// Print the log of this object's latest run
    #[arg(value_parser = name, group = "stored")]
    object: Option<String>,
    /// Print the log of this run
    #[arg(long, value_parser = name, group = "stored")]
    run: Option<String>,
    /// Read that log from the archive, which has it whole, and for longer
    #[arg(long, requires = "stored", conflicts_with = "follow")]
    archived: bool,
    #[command(flatten)]
    archive: Location,
    /// Print the runner pods' logs, and not the manager's
    #[arg(long, conflicts_with = "stored")]
    runner: bool,
    /// Only lines about this object
    #[arg(long, value_parser = name, conflicts_with = "stored")]
    name: Option<String>,
    /// Only lines of this level
    #[arg(long, value_parser = ["debug", "info", "warn", "error"], conflicts_with = "stored")]
    level: Option<String>,
    /// Lines about every namespace
    #[arg(short = 'A', long, conflicts_with = "stored")]
    all_namespaces: bool,
    /// Go on printing new lines
    #[arg(short, long)]
    follow: bool,
    /// Only this many of the latest lines; -1 for all
    #[arg(long, default_value_t = -1, allow_negative_numbers = true)]
    tail: i64,
    /// Only lines that are newer than this, such as 10m
    #[arg(long, value_parser = duration, conflicts_with_all = ["since_time", "stored"])]
    since: Option<Duration>,
    /// Only lines after this time, in RFC 3339
    #[arg(long, conflicts_with = "stored")]
    since_time: Option<Timestamp>,
    /// The manager's namespace
    #[arg(long, default_value = DEFAULT_NAMESPACE, value_parser = name, env = "FLUX_SYSTEM_NAMESPACE")]
    controller_namespace: String,
}

#[derive(clap::Args)]
pub struct Version {
    /// Do not ask the cluster
    #[arg(long)]
    client: bool,
}

pub async fn run(context: &CommandContext, args: Args) -> Result<ExitCode> {
    if args.archived {
        return print_stored(&archived(context, &args).await?, &args).map(|()| ExitCode::SUCCESS);
    }
    let run = match (&args.run, &args.object) {
        (Some(name), _) => {
            Some(context.api().get(name).await.map_err(failed(format!("read Run {name}")))?)
        }
        (_, Some(name)) => Some(
            history::runs(context, Some(name), false)
                .await?
                .pop()
                .with_context(|| format!("{name} has no run on record"))?,
        ),
        _ => None,
    };
    let pods = match run {
        Some(run) => Vec::from_iter(stored_or_pod(context, &run, &args).await?),
        None if args.runner => {
            let runners = ListParams::default().labels("nigari.dev/run-uid,!nigari.dev/spare");
            let mut pods: Vec<Pod> =
                list(&context.scope(args.all_namespaces), "runner pods", runners).await?;
            pods.retain(|pod| {
                args.name.is_none() || pod.annotations().get(OWNER_NAME) == args.name.as_ref()
            });
            pods.retain(|pod| {
                pod.status.as_ref().is_some_and(|it| it.phase.as_deref() != Some("Pending"))
            });
            ensure!(
                !pods.is_empty(),
                "no runner is at work; `nigari logs NAME` prints an object's latest run"
            );
            pods
        }
        None => managers(context, &args.controller_namespace, "--controller-namespace").await?,
    };
    try_join_all(pods.iter().map(|pod| print_pod(context, pod, &args))).await?;
    Ok(ExitCode::SUCCESS)
}

async fn archived(context: &CommandContext, args: &Args) -> Result<String> {
    let (archive, wanted) = (history::open(&args.archive)?, args.run.as_deref().map(label_value));
    let directory = Kind::Runs.directory(Some(&context.namespace), args.object.as_deref());
    let found =
        archive.runs(&directory, 1, |name| wanted.as_ref().is_none_or(|it| it == name)).await?;
    let run = found.last().context("the archive has no such run; see `nigari runs --archived`")?;
    archive.log(run).await?.with_context(|| format!("the archive has no log of {}", run.name_any()))
}

fn print_stored(text: &str, args: &Args) -> Result<()> {
    let skipped =
        usize::try_from(args.tail).map_or(0, |tail| text.lines().count().saturating_sub(tail));
    print(&printable(&String::from_iter(text.split_inclusive('\n').skip(skipped))))
}

/// Prints a stored log, or else returns the pod that is still writing it.
async fn stored_or_pod(context: &CommandContext, run: &Run, args: &Args) -> Result<Option<Pod>> {
    let review = run.status.as_ref().and_then(|status| status.review.as_ref());
    if let Some(who) = review.and_then(|it| it.approvers_and_reasons()) {
        nigari_base::output::say(&format!("Approved by {who}."));
    }
    if let Some(text) = nigari_store::logs::run_log(&context.cluster.client, run).await? {
        return print_stored(&text, args).map(|()| None);
    }
    let (name, status) = (run.name_any(), run.status.clone().unwrap_or_default());
    match (status.message, status.runner.filter(|runner| runner.pod_uid.is_some())) {
        (Some(message), _) => {
            bail!("{name} printed nothing, or its log is no longer kept. It ended with: {message}")
        }
        (None, Some(runner)) => {
            context.api().get(&runner.name).await.map(Some).map_err(failed("read the runner pod"))
        }
        (None, None) => bail!("{name} has no pod; its log is stored when it ends"),
    }
}

/// `flag` is how the caller's user names another namespace.
async fn managers(context: &CommandContext, namespace: &str, flag: &str) -> Result<Vec<Pod>> {
    let labelled = ListParams::default().labels("app.kubernetes.io/component=manager");
    let mut pods: Vec<Pod> =
        list(&context.api_in(namespace), "the manager's pods", labelled).await?;
    pods.retain(|pod| first_container(pod).and_then(runner_image).is_some());
    ensure!(
        !pods.is_empty(),
        "namespace {namespace} has no manager; name its namespace with {flag}"
    );
    Ok(pods)
}

fn first_container(pod: &Pod) -> Option<&Container> {
    pod.spec.as_ref()?.containers.first()
}

fn runner_image(manager: &Container) -> Option<&String> {
    manager.env.iter().flatten().find(|variable| variable.name == RUNNER_IMAGE)?.value.as_ref()
}

async fn print_pod(context: &CommandContext, pod: &Pod, args: &Args) -> Result<()> {
    let params = LogParams {
        container: first_container(pod).map(|container| container.name.clone()),
        follow: args.follow,
        tail_lines: Some(args.tail).filter(|tail| *tail >= 0),
        since_seconds: args.since.map(|since| since.as_secs().max(1) as i64),
        since_time: args.since_time,
        ..LogParams::default()
    };
    let (name, pods) =
        (pod.name_any(), context.api_in::<Pod>(&pod.namespace().unwrap_or_default()));
    let mut lines = pods
        .log_stream(&name, &params)
        .await
        .map_err(failed(format!("read the log of {name}")))?
        .lines();
    let owner = pod
        .annotations()
        .get(OWNER_NAME)
        .map(|owner| (pod.namespace().unwrap_or_default(), owner.clone()));
    while let Some(line) =
        lines.try_next().await.with_context(|| format!("lost the log of {name}"))?
    {
        if let Some(line) = args.show(&line, &context.namespace, owner.as_ref()) {
            print(&(printable(&line) + "\n"))?;
        }
    }
    Ok(())
}

impl Args {
    /// Formats a log line, or filters it out. `owner` is the namespace and name of a runner's
    /// Terraform object, which its lines lack.
    fn show(
        &self,
        line: &str,
        wanted_namespace: &str,
        owner: Option<&(String, String)>,
    ) -> Option<String> {
        let Ok(entry @ Value::Object(_)) = serde_json::from_str(line) else {
            return Some(line.to_owned());
        };
        let field = |key: &str| entry[key].as_str().unwrap_or_default();
        let (namespace, name) =
            owner.map_or((field("namespace"), field("name")), |(one, two)| (one, two));
        let level = field("level").to_lowercase();
        let is_wanted = (self.all_namespaces || ["", wanted_namespace].contains(&namespace))
            && self.name.as_ref().is_none_or(|wanted| wanted == name)
            && self.level.as_ref().is_none_or(|wanted| *wanted == level);
        let subject = if name.is_empty() { String::new() } else { format!("{namespace}/{name} ") };
        is_wanted.then(|| format!("{} {level} {subject}{}", field("timestamp"), field("message")))
    }
}

pub async fn version(at: At<Version>, program: &Program) -> Result<ExitCode> {
    print(&format!("client: {}\n", env!("CARGO_PKG_VERSION")))?;
    if at.args.client {
        return Ok(ExitCode::SUCCESS);
    }
    let asked = at.run(program, async |context, _| {
        let pods = managers(
            context,
            context.cluster.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE),
            "-n",
        )
        .await?;
        let manager = first_container(&pods[0]).cloned().unwrap_or_default();
        let runner = runner_image(&manager).cloned().unwrap_or_default();
        print(&printable(&format!(
            "manager: {}\nrunner: {runner}\n",
            manager.image.unwrap_or_default()
        )))
        .map(|()| ExitCode::SUCCESS)
    });
    Ok(asked
        .await
        .inspect_err(|error| say(&format!("warning: {error:#}")))
        .unwrap_or(ExitCode::SUCCESS))
}
