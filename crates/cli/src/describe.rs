//! `describe`: an object's whole story, and the next command.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Event;
use kube::{ResourceExt, api::ListParams};
use nigari_api::{
    Terraform,
    attention::{Cause, attention, command, needs, next_command, root_blocker},
    review::Review,
    set::Membership,
    terraform::TerraformStatus,
};
use nigari_base::{
    output::{age, print, printable, table},
    text::shorten,
};
use nigari_kube_ext::key::{Key, dependency_keys};

use crate::{
    context::{CommandContext, list, name},
    get::state_of,
    history,
    paint::row,
};

const MAX_RUNS: usize = 5;
const MAX_EVENTS: usize = 10;
const MAX_EVENT_BYTES: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// The Terraform object, or the word `set`
    #[arg(value_parser = name)]
    name: String,
    /// After `set`: the set
    #[arg(value_parser = name)]
    set: Option<String>,
}

pub async fn run(context: &CommandContext, args: Args) -> Result<ExitCode> {
    if let Some(set) = &args.set {
        ensure!(args.name == "set", "name one object, or write `nigari describe set NAME`");
        return crate::sets::describe(context, set).await;
    }
    let object = context.get(&args.name).await?;
    let status = object.status.clone().unwrap_or_default();
    // Someone who may read only the object still gets the rest.
    let or_why = |part: Result<String>| part.unwrap_or_else(|error| format!("Not shown: {error}"));
    let (runs, events, dependencies, blocker) = tokio::join!(
        runs(context, &args.name),
        events(context, &object),
        dependencies(context, &object),
        blocker(context, &object)
    );
    let all = needs(&object, &status);
    let why = all.iter().map(|it| format!("{}: {}\n", it.need.as_ref(), it.why));
    let doubts = status.in_doubt.iter().map(|it| format!("{it}\n"));
    let sections = [
        ("Conditions", conditions(&status)),
        ("Depends on", dependencies),
        ("Pending plan", plan(&status)),
        ("In doubt", doubts.collect()),
        ("Last run", last_run(&status)),
        ("Runs", or_why(runs)),
        ("Events", or_why(events)),
        ("Blocked", blocker),
        ("Needs a person", why.collect()),
    ];
    let mut text = overview(&object, &status);
    for (title, body) in sections.iter().filter(|(_, body)| !body.is_empty()) {
        text += &format!("\n{title}:\n{}", indented(body));
    }
    let resume = || command(&["resume", &args.name], &context.namespace);
    let resume = (object.spec.suspend == Some(true)).then(resume);
    text.extend(next_command(&object).or(resume).map(|it| format!("\nNext:\n  {it}\n")));
    print(&printable(&text)).map(|()| ExitCode::SUCCESS)
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}").trim_end().to_owned() + "\n").collect()
}

fn facts<const N: usize>(facts: [(&str, Option<String>); N]) -> String {
    let known =
        facts.into_iter().filter_map(|(name, value)| Some(vec![format!("{name}:"), value?]));
    table(&Vec::from_iter(known))
}

fn overview(object: &Terraform, status: &TerraformStatus) -> String {
    let spec = &object.spec;
    let flux = spec.source_ref.as_ref();
    let flux =
        flux.and_then(|it| Some(format!("{}/{}", serde_json::json!(it.kind).as_str()?, it.name)));
    // A URL's user part can be a token.
    let without_user = |text: &str| {
        let mut url = url::Url::parse(text).ok()?;
        url.set_password(None).and(url.set_username("")).ok().map(|()| String::from(url))
    };
    let git = spec.git.as_ref().map(|it| without_user(&it.url).unwrap_or(it.url.clone()));
    let approval = match spec.approve_plan.as_deref() {
        _ if spec.plan_only == Some(true) => "never: it only plans",
        Some("disable") => "never: it only reports drift",
        _ if spec.force == Some(true) => "automatic",
        Some("auto") => "automatic",
        _ => "by a person",
    };
    let state = status.state.as_ref();
    facts([
        ("Name", Some(Key::of(object).to_string())),
        ("State", Some(state_of(object))),
        ("Source", flux.or(git)),
        ("Path", spec.path.clone()),
        ("Set", Membership::of(object).map(|it| format!("{}, stage {}", it.set, it.stage))),
        ("Approval", Some(approval.to_owned())),
        ("Attempted", status.last_attempted_revision.clone()),
        ("Applied", status.last_applied_revision.clone()),
        ("Resources", state.map(|it| format!("{}, in {}", it.resources, it.backend))),
    ])
}

fn conditions(status: &TerraformStatus) -> String {
    let entries = status.conditions.iter().map(|it| {
        let since = age(it.last_transition_time.0);
        format!(
            "{} is {} for {since} ({})\n{}",
            it.type_,
            it.status,
            it.reason,
            indented(&it.message)
        )
    });
    entries.collect()
}

fn plan(status: &TerraformStatus) -> String {
    let (plan, Some(saved)) = (&status.plan, &status.plan.saved) else { return String::new() };
    let is_destroy = plan.is_destroy_plan == Some(true);
    let known = facts([
        ("Id", Some(saved.id.clone())),
        ("Changes", Some(saved.changes.to_string())),
        ("Destroys", is_destroy.then(|| "everything".to_owned())),
        ("Revision", Some(saved.revision.clone())),
        ("Written by", saved.review.as_ref().and_then(|it| Some(it.authors.as_ref()?.join(", ")))),
        ("Approved by", plan.approved_by.clone()),
        ("Not before", plan.not_before.as_ref().map(|it| it.0.to_string())),
    ]);
    let findings = saved.findings.iter().map(|it| format!("{:?}: {it}\n", it.effect));
    let quorum = plan.quorum.iter().map(|it| format!("Quorum: {it}\n"));
    known + &String::from_iter(findings.chain(quorum)) + &steps(saved.review.as_ref())
}

fn steps(review: Option<&Review>) -> String {
    review.iter().flat_map(|it| &it.steps).map(|step| format!("Step: {step}\n")).collect()
}

fn last_run(status: &TerraformStatus) -> String {
    let Some(last) = &status.last_run else { return String::new() };
    let approvers = last.review.as_ref().and_then(Review::approvers_and_reasons);
    let known = facts([
        ("Name", Some(last.name.clone())),
        ("Result", Some(format!("{:?}, {} ago", last.result, age(last.finished_at.0)))),
        ("Asked for by", last.spec.requested_by.clone()),
        ("Approved by", approvers.or(last.approved_by.clone())),
        ("Failures in a row", status.reconciliation_failures.map(|it| it.to_string())),
    ]);
    known + &steps(last.review.as_ref())
}

async fn runs(context: &CommandContext, name: &String) -> Result<String> {
    let all = history::runs(context, Some(name), false).await?;
    let mut rows = history::rows(&all[all.len().saturating_sub(MAX_RUNS)..]);
    rows.iter_mut().for_each(|row| drop(row.remove(0)));
    Ok(if all.is_empty() { String::new() } else { table(&rows) })
}

async fn events(context: &CommandContext, object: &Terraform) -> Result<String> {
    let own = format!("involvedObject.uid={}", object.uid().unwrap_or_default());
    let mut all: Vec<Event> =
        list(&context.api(), "Events", ListParams::default().fields(&own)).await?;
    // Their times have only whole seconds.
    let version = |it: &Event| it.resource_version().and_then(|it| it.parse::<u128>().ok());
    all.sort_by_key(|it| (it.creation_timestamp(), version(it)));
    let rows = all[all.len().saturating_sub(MAX_EVENTS)..].iter().map(|it| {
        row([
            &it.creation_timestamp().map(|time| age(time.0)).unwrap_or_default(),
            it.reason.as_deref().unwrap_or_default(),
            &shorten(it.message.as_deref().unwrap_or_default(), MAX_EVENT_BYTES),
        ])
    });
    Ok(table(&Vec::from_iter(rows)))
}

async fn read(context: &CommandContext, key: &Key) -> kube::Result<Option<Terraform>> {
    context.api_in(&key.namespace).get_opt(&key.name).await
}

async fn dependencies(context: &CommandContext, object: &Terraform) -> String {
    let mut rows = Vec::new();
    for key in dependency_keys(object) {
        let state = match read(context, &key).await {
            Ok(found) => found.as_ref().map_or("does not exist".to_owned(), state_of),
            Err(_) => "cannot be read".to_owned(),
        };
        rows.push(vec![key.to_string(), state]);
    }
    table(&rows)
}

/// The root of what it waits for, with that one's own trouble if the user may read it.
async fn blocker(context: &CommandContext, object: &Terraform) -> String {
    let Some(root) = root_blocker(object) else { return String::new() };
    let key = Key::from(root);
    let found = match root.cause {
        Cause::Missing => None,
        _ => read(context, &key).await.ok().flatten(),
    };
    let why = found.as_ref().and_then(attention).map(|it| indented(&it.why));
    format!("{root}\n{}", why.unwrap_or_default())
}
