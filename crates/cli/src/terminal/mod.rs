//! `nigari terminal`.

mod list;
mod visit;

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use kube::{
    Api, ResourceExt,
    api::ListParams,
    runtime::wait::{await_condition, conditions::is_deleted},
};
use nigari_api::terminal::{CREATED_BY, Terminal};
use nigari_base::{output::say, shutdown::Shutdown};
use nigari_client::{
    Connected, Connection,
    session::Ending,
    terminals::{Request, USUAL_NAMESPACE, create_with_retry, entry},
};
use nigari_kube_ext::cluster::user_name;
use nigari_recordings::search::{Query, Shelf};
use serde_json::Value;
use tokio::time::timeout;

pub(crate) use self::visit::Visit;
use crate::{
    context::failed,
    recordings::{self, replay},
};

const CLOSE_LIMIT: Duration = Duration::from_secs(40);

#[allow(missing_docs, reason = "clap would show a doc comment in place of the command's own")]
#[derive(clap::Args)]
#[command(after_help = "Terminals are kept in the namespace `terminals`, unless -n names another.")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create a Terminal, attach to it, and delete it afterwards
    Open {
        #[command(flatten)]
        request: Box<Request>,
        /// Leave the Terminal to `attach`. It still ends when its heartbeats have stopped for long
        #[arg(long)]
        keep: bool,
        #[command(flatten)]
        visit: Visit,
    },
    /// Attach to one of your Terminals, and leave it open afterwards
    Attach {
        /// The Terminal
        #[arg(value_parser = name)]
        name: String,
        #[command(flatten)]
        visit: Visit,
    },
    /// Show Terminals
    #[command(alias = "ls")]
    List(list::Args),
    /// List the recordings of shells
    Recordings,
    /// Play a recording, or print it as asciicast
    Replay(replay::Args),
    /// Delete Terminals, and wait until their access has ended
    Close {
        /// The Terminals
        #[arg(required_unless_present = "mine", value_parser = name)]
        names: Vec<String>,
        /// All in the namespace that you have created
        #[arg(long, conflicts_with = "names")]
        mine: bool,
    },
}

/// Runs the command. A shell's or command's exit code becomes ours.
pub async fn run(Args { command, connection }: Args) -> Result<ExitCode> {
    let garden = connection.connect().await?;
    let namespace = garden.namespace.as_deref().unwrap_or(USUAL_NAMESPACE);
    let api = Api::<Terminal>::namespaced(garden.client.clone(), namespace);
    let shelf = Shelf { client: &garden.client, namespace: Some(namespace), archive: None };
    match command {
        Command::Open { request, keep, visit } => {
            visit.check()?;
            let (namespace, manifest) = request.manifest(&garden).await?;
            return open(&garden, &namespace, &manifest, keep, &visit).await;
        }
        Command::Attach { name, visit } => {
            visit.check()?;
            let stop = Shutdown::on_signals()?.requested;
            return visit.run(&garden, &find(&api, &name).await?, &stop).await;
        }
        Command::List(args) => list::run(&garden, api, &args).await?,
        Command::Recordings => recordings::list(&shelf, &Query::default()).await?,
        Command::Replay(args) => replay::run(&shelf, &args).await?,
        Command::Close { mine: true, .. } => {
            let me = Some(user_name(&garden.client).await.map_err(failed("ask who you are"))?);
            let all = api.list(&ListParams::default()).await.map_err(failed("list Terminals"))?;
            for terminal in all.iter().filter(|it| it.annotations().get(CREATED_BY) == me.as_ref())
            {
                close(&api, terminal).await?;
            }
        }
        Command::Close { names, .. } => {
            for name in names {
                close(&api, &find(&api, &name).await?).await?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Creates the Terminal, visits it, and closes it unless `keep` is set.
pub(crate) async fn open(
    garden: &Connected,
    namespace: &str,
    manifest: &Value,
    keep: bool,
    visit: &Visit,
) -> Result<ExitCode> {
    // From here on, a signal leaves time to clean up.
    let signals = Shutdown::on_signals()?;
    let api = Api::<Terminal>::namespaced(garden.client.clone(), namespace);
    let created = create_with_retry(&api, manifest, visit.timeout, &signals.requested).await?;
    let Some(terminal) = created else { return Ok(Ending::Stopped.into()) };
    let name = terminal.name_any();
    say(&format!("Created Terminal {namespace}/{name}"));
    let outcome = visit.run(garden, &terminal, &signals.requested).await;
    if keep {
        say(&format!("To go on: nigari terminal attach -n {namespace} {name}"));
    } else if let Some(Err(error)) =
        signals.insisted.run_until_cancelled(close(&api, &terminal)).await
    {
        say(&format!("warning: {error:#}. Without heartbeats, it will expire"));
    }
    outcome
}

async fn find(api: &Api<Terminal>, name: &str) -> Result<Terminal> {
    let found = api.get_opt(name).await.map_err(failed("read the Terminal"))?;
    let namespace = api.namespace().unwrap_or_default();
    found.with_context(|| {
        format!("namespace {namespace} has no Terminal {name}; see `nigari terminal list -A`")
    })
}

async fn close(api: &Api<Terminal>, terminal: &Terminal) -> Result<()> {
    let (name, uid) = (terminal.name_any(), terminal.uid().unwrap_or_default());
    entry::close(api, &name).await.map_err(failed("delete the Terminal"))?;
    let gone = timeout(CLOSE_LIMIT, await_condition(api.clone(), &name, is_deleted(&uid))).await;
    let Ok(gone) = gone else {
        bail!("Terminal {name} is still being deleted; `nigari terminal list` says why")
    };
    gone.context("failed to watch the Terminal's deletion")?;
    say(&format!("Closed Terminal {name}"));
    Ok(())
}

pub(crate) fn name(text: &str) -> Result<String> {
    ensure!(
        nigari_api::names::is_name(text),
        "expected lower-case letters, digits, dashes and dots"
    );
    Ok(text.to_owned())
}
