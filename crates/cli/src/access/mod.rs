//! `nigari access`, and `nigari shell`.

pub mod shell;

use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;
use kube::{Api, ResourceExt};
use nigari_api::{
    access::{AccessRequest, Verdict},
    terminal::text,
};
use nigari_base::output::{age, print, say, table};
use nigari_client::{Connected, Connection, access, terminals::USUAL_NAMESPACE};

use crate::terminal::name;

#[allow(missing_docs, reason = "clap would show a doc comment in place of the command's own")]
#[derive(clap::Args)]
#[command(after_help = "Requests are kept in the namespace `terminals`, unless -n names another.")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the requests that are pending or granted
    #[command(alias = "ls")]
    List {
        /// Also those that are over
        #[arg(long)]
        all: bool,
    },
    /// Approve somebody else's request
    Approve(Deciding),
    /// Deny somebody else's request
    Deny(Deciding),
    /// End a request or a grant, with its shells
    Revoke(Deciding),
}

#[derive(clap::Args)]
struct Deciding {
    /// The request
    #[arg(value_parser = name)]
    name: String,
    /// Why, for its owner and the record
    #[arg(long)]
    reason: Option<String>,
}

fn requests(cluster: &Connected) -> Api<AccessRequest> {
    Api::namespaced(cluster.client.clone(), cluster.namespace.as_deref().unwrap_or(USUAL_NAMESPACE))
}

/// Runs the command.
pub async fn run(Args { command, connection }: Args) -> Result<ExitCode> {
    let api = requests(&connection.connect().await?);
    let (verdict, Deciding { name, reason }) = match command {
        Command::List { all } => return list(&api, all).await.map(|()| ExitCode::SUCCESS),
        Command::Approve(args) => (Verdict::Approve, args),
        Command::Deny(args) => (Verdict::Deny, args),
        Command::Revoke(args) => (Verdict::Revoke, args),
    };
    let request = access::find(&api, &name).await?;
    say(&request.spec.plea());
    let decided =
        access::decide(&api, &name, &request.uid().unwrap_or_default(), verdict, reason).await?;
    say(&decided.standing(Timestamp::now()).message);
    Ok(ExitCode::SUCCESS)
}

async fn list(api: &Api<AccessRequest>, with_ended: bool) -> Result<()> {
    let (mut requests, now) = (access::list(api).await?, Timestamp::now());
    requests.retain(|it| with_ended || !it.standing(now).phase.is_over());
    if requests.is_empty() {
        say(&format!(
            "No request is open in {}. `nigari shell` makes one.",
            api.namespace().unwrap_or_default()
        ));
        return Ok(());
    }
    let row = |request: &AccessRequest| {
        let (spec, standing) = (&request.spec, request.standing(now));
        vec![
            request.name_any(),
            text(&spec.requester).to_owned(),
            spec.wish(),
            spec.duration.clone(),
            format!("{:?}", standing.phase),
            request.creation_timestamp().map(|it| age(it.0)).unwrap_or_default(),
            spec.reason.clone(),
            standing.message,
        ]
    };
    let head = ["NAME", "REQUESTER", "ROLES", "FOR", "PHASE", "AGE", "REASON", "STATUS"]
        .map(str::to_owned)
        .to_vec();
    print(&table(&Vec::from_iter([head].into_iter().chain(requests.iter().map(row)))))
}
