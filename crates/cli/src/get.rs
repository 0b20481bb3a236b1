//! `get`.

use std::{collections::HashMap, pin::pin, process::ExitCode};

use anyhow::{Result, bail, ensure};
use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams},
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use nigari_api::{
    Terraform,
    attention::{Need, attention, is_drifted, needs, root_blocker},
};
use nigari_base::{
    output::{age, say, table},
    text::shorten,
};
use nigari_kube_ext::{conditions::find, key::Key};
use serde_json::json;

use crate::{
    context::{CommandContext, failed, list, name},
    paint::{Colour, Format, list_of, print_data, print_lines, row},
};

const HEADER: [&str; 7] = ["NAMESPACE", "NAME", "READY", "STATE", "PLAN PENDING", "AGE", "MESSAGE"];
const MAX_MESSAGE_BYTES: usize = 160;
/// How many next commands follow a table.
const MAX_ADVICE: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// The objects to show [default: all]
    #[arg(value_parser = name)]
    names: Vec<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Only objects with these labels, such as env=prod
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Only objects whose plan awaits approval. With --drifted or --failed, those of any of them
    #[arg(long)]
    pending: bool,
    /// Only objects that have drifted
    #[arg(long)]
    drifted: bool,
    /// Only objects that cannot go on without a person, even while they are retried
    #[arg(long)]
    failed: bool,
    /// The output's format
    #[arg(short, long, default_value = "table")]
    output: Format,
    /// Go on printing objects as they change
    #[arg(short, long)]
    watch: bool,
    /// Also list the copies that plan pull requests
    #[arg(long)]
    pull_requests: bool,
}

impl Args {
    fn selector(&self) -> String {
        let hides_copies = !self.pull_requests && self.names.is_empty();
        let no_copies = hides_copies.then(|| format!("{}!=true", nigari_api::names::PLANNER));
        Vec::from_iter(self.selector.iter().filter(|it| !it.is_empty()).cloned().chain(no_copies))
            .join(",")
    }

    fn has_filter(&self) -> bool {
        self.pending || self.drifted || self.failed
    }

    fn admits(&self, object: &DynamicObject) -> bool {
        if !self.has_filter() {
            return true;
        }
        let Some(object) = typed(object) else { return self.failed };
        let Some(status) = &object.status else { return false };
        let is_wanted = |need| match need {
            Need::Approval => self.pending,
            Need::Drift => self.drifted,
            _ => self.failed,
        };
        (self.drifted && is_drifted(status))
            || needs(&object, status).iter().any(|it| is_wanted(it.need))
    }
}

/// `None` if it has a bad value.
fn typed(object: &DynamicObject) -> Option<Terraform> {
    serde_json::from_value(json!(object)).ok()
}

pub async fn run(context: &CommandContext, mut args: Args) -> Result<ExitCode> {
    // An object that has this name is meant, as it was before there were sets.
    if args.names.first().is_some_and(|it| it == "sets")
        && !context.api::<Terraform>().get_metadata_opt("sets").await.is_ok_and(|it| it.is_some())
    {
        ensure!(!args.watch, "--watch is not for sets; use `kubectl get terraformsets --watch`");
        ensure!(
            !args.has_filter() && args.selector.is_none(),
            "-l, --pending, --drifted and --failed are not for sets; `nigari inbox` lists the stages that wait"
        );
        return crate::sets::get(context, &args.names[1..], args.all_namespaces, args.output).await;
    }
    ensure!(
        args.names.is_empty() || (!args.all_namespaces && args.selector.is_none()),
        "names cannot be used with --all-namespaces or --selector"
    );
    // tfctl shows one object as `get get NAME`.
    if args.names.len() == 2 && args.names[0] == "get" {
        args.names.remove(0);
    }
    // Untyped, so that an object with a bad value can still be looked at.
    let (client, resource) = (context.cluster.client.clone(), ApiResource::erase::<Terraform>(&()));
    let api = match args.all_namespaces {
        true => Api::<DynamicObject>::all_with(client, &resource),
        false => Api::namespaced_with(client, &context.namespace, &resource),
    };
    let mut objects = Vec::new();
    for name in &args.names {
        objects.push(
            api.get(name).await.map_err(failed(format!("read {}/{name}", context.namespace)))?,
        );
    }
    if args.names.is_empty() {
        objects =
            list(&api, "Terraform objects", ListParams::default().labels(&args.selector())).await?;
    }
    objects.retain(|object| args.admits(object));
    objects.iter_mut().for_each(|object| object.metadata.managed_fields = None);
    match (args.output, &objects[..]) {
        (Format::Table, []) if !args.watch => say(&format!(
            "There is no {}Terraform object in {}.",
            if args.has_filter() || args.selector.is_some() { "such " } else { "" },
            if args.all_namespaces { "any namespace" } else { &context.namespace }
        )),
        (Format::Table, _) => print_rows(
            &Vec::from_iter([row(HEADER)].into_iter().chain(objects.iter().map(cells))),
            0,
        )?,
        _ if args.watch || args.names.len() == 1 => {
            objects.iter().try_for_each(|it| print_data(&json!(it), args.output))?
        }
        _ => print_data(&list_of(json!(objects)), args.output)?,
    }
    if args.watch {
        watch(api, &args, &objects).await?;
    } else if args.output == Format::Table {
        advise(&objects);
    }
    Ok(ExitCode::SUCCESS)
}

/// Says what to run for the objects that need a person, or wait for one that does.
fn advise(objects: &[DynamicObject]) {
    let objects = Vec::from_iter(objects.iter().filter_map(typed));
    let own = objects.iter().filter_map(|it| Some((Key::of(it), attention(it)?.command)));
    let own = HashMap::<_, _>::from_iter(own);
    let next_command = |object: &Terraform| {
        own.get(&Key::of(object)).cloned().or_else(|| {
            let blocker = root_blocker(object)?;
            let key = Key { namespace: blocker.namespace.clone(), name: blocker.name.clone() };
            // A blocker that is listed gives its own command, which is more exact.
            (!own.contains_key(&key)).then(|| blocker.command())
        })
    };
    let mut commands = Vec::new();
    for command in objects.iter().filter_map(next_command) {
        if commands.len() < MAX_ADVICE && !commands.contains(&command) {
            commands.push(command);
        }
    }
    if !commands.is_empty() {
        say(&format!("\n`nigari describe NAME` tells more. Next:\n  {}", commands.join("\n  ")));
    }
}

async fn watch(api: Api<DynamicObject>, args: &Args, printed: &[DynamicObject]) -> Result<()> {
    let change_key = |object: &DynamicObject| match args.output {
        Format::Table => json!([&cells(object)[..5], &cells(object)[6..]]),
        _ => json!(object.resource_version()),
    };
    let mut known: HashMap<_, _> =
        printed.iter().map(|object| (object.uid(), change_key(object))).collect();
    let mut widest = Vec::from_iter([row(HEADER)].into_iter().chain(printed.iter().map(cells)));
    let mut events = pin!(
        watcher::watcher(api, watcher::Config::default().labels(&args.selector()))
            .default_backoff()
    );
    while let Some(event) = events.next().await {
        let (mut object, is_gone) = match event {
            Ok(Event::Apply(object) | Event::InitApply(object)) => (object, false),
            Ok(Event::Delete(object)) => (object, true),
            Ok(Event::Init | Event::InitDone) => continue,
            Err(error) => {
                say(&format!("warning: the watch broke, and is tried again: {error}"));
                continue;
            }
        };
        // One that has been printed is printed once more, when it no longer passes the filters.
        let is_admitted = args.admits(&object);
        if !is_admitted && known.remove(&object.uid()).is_none() {
            continue;
        }
        let is_new = !is_admitted
            || is_gone
            || known.insert(object.uid(), change_key(&object)) != Some(change_key(&object));
        if !is_new || !(args.names.is_empty() || args.names.contains(&object.name_any())) {
            continue;
        }
        object.metadata.managed_fields = None;
        if args.output != Format::Table {
            print_data(&json!(object), args.output)?;
            continue;
        }
        let mut line = cells(&object);
        if is_gone {
            line[3] = "Deleted".to_owned();
        }
        // Pad to the widest cell so far, so that columns never shrink.
        let longest = |column: usize| {
            widest.iter().map(|it| &it[column]).max_by_key(|cell| cell.len()).cloned()
        };
        widest = vec![(0..HEADER.len()).filter_map(longest).collect(), line];
        print_rows(&widest, 1)?;
    }
    bail!("the watch has ended")
}

fn print_rows(rows: &[Vec<String>], skipped: usize) -> Result<()> {
    let text = Vec::from_iter(table(rows).lines().skip(skipped).map(str::to_owned)).join("\n");
    print_lines(&text, |number, _| match rows[number + skipped][2].as_str() {
        "False" => Some(Colour::Red),
        "Unknown" => Some(Colour::Yellow),
        _ => None,
    })
}

/// One word for how the object stands: `Ready`'s reason, unless that would hide what matters more.
pub fn state_of(object: &Terraform) -> String {
    let status = object.status.as_ref();
    let ready = status.and_then(|it| find(&it.conditions, "Ready"));
    let has_stopped = ready.is_some_and(|it| it.status == "False");
    let state = match attention(object).map(|it| it.need) {
        _ if object.metadata.deletion_timestamp.is_some() => "Deleting",
        _ if object.spec.suspend == Some(true) => "Suspended",
        Some(Need::Doubt) => "InDoubt",
        Some(Need::Locked) => "Locked",
        Some(Need::Failed) if !has_stopped => "Retrying",
        Some(Need::Drift) => "Drifted",
        _ if status.is_some_and(is_drifted) => "Drifted",
        None if root_blocker(object).is_some() => "Blocked",
        _ => ready.map_or("New", |it| it.reason.trim_start_matches("Terraform")),
    };
    state.to_owned()
}

fn cells(object: &DynamicObject) -> Vec<String> {
    let status = &object.data["status"];
    let ready =
        status["conditions"].as_array().into_iter().flatten().find(|it| it["type"] == "Ready");
    let of_ready = |field: &str| ready.and_then(|ready| ready[field].as_str());
    let pending = status["plan"]["pending"].as_str().filter(|id| !id.is_empty());
    let typed = typed(object);
    let why = typed.as_ref().and_then(|it| {
        let own = attention(it).map(|it| it.why);
        own.or(root_blocker(it).map(|root| format!("It waits, because {root}")))
    });
    row([
        &object.namespace().unwrap_or_default(),
        &object.name_any(),
        of_ready("status").unwrap_or("Unknown"),
        &typed.as_ref().map_or("Unreadable".to_owned(), state_of),
        pending.unwrap_or("-"),
        &object.creation_timestamp().map(|time| age(time.0)).unwrap_or_default(),
        &shorten(why.as_deref().or(of_ready("message")).unwrap_or_default(), MAX_MESSAGE_BYTES),
    ])
}
