//! `nigari recordings`.

pub(crate) mod replay;
mod verify;

use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::recording::Recording;
use nigari_archive::flags::Access;
use nigari_base::{
    output::{age, print, printable, say, table},
    text::shorten,
};
use nigari_client::Connection;
use nigari_kube_ext::garden::failure::Failure;
use nigari_recordings::{
    archived::Archived,
    search::{Query, Shelf},
};

use crate::{audit::moment, terminal::name};

const MAX_LINES_SHOWN: usize = 20;
const MAX_LINE_BYTES: usize = 300;

#[allow(missing_docs, reason = "clap would show a doc comment in place of the command's own")]
#[derive(clap::Args)]
#[command(after_help = "It looks in every namespace, unless -n names one.")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    archive: Access,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show recordings, or search them
    #[command(aliases = ["ls", "search"])]
    List(Filters),
    /// Play a recording
    Replay(replay::Args),
    /// Print a recording as asciicast, for other players
    Export {
        /// A recording, or a Terminal or Terraform object for its latest
        #[arg(value_parser = name)]
        name: String,
    },
    /// Check that no recording has been changed, cut or deleted. It exits with 1 if one has
    Verify(verify::Args),
}

#[derive(clap::Args)]
struct Filters {
    /// Only this person's
    #[arg(long, value_name = "NAME")]
    person: Option<String>,
    /// Only shells that were open at or after this: 2027-01-01, 2027-01-01T09:00:00Z, or 720h ago
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only shells that began before this
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Timestamp>,
    /// Only those on this cluster: local, or the name of a Shoot or of a kubeconfig's Secret
    #[arg(long, value_name = "CLUSTER")]
    on: Option<String>,
    /// Only those with this text in a line, in any case. The lines are shown
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    text: Option<String>,
}

/// Runs the command.
pub async fn run(Args { command, archive, connection }: Args) -> Result<ExitCode> {
    let cluster = connection.connect().await?;
    let shelf = Shelf {
        client: &cluster.client,
        namespace: cluster.namespace.as_deref(),
        archive: Archived::open(&archive)?,
    };
    match command {
        Command::List(Filters { person, since, until, on, text }) => {
            list(&shelf, &Query { user: person, since, until, cluster: on, text }).await?
        }
        Command::Replay(args) => replay::run(&shelf, &args).await?,
        Command::Export { name } => replay::export(&shelf, &name).await?,
        Command::Verify(args) => return verify::run(&shelf, args).await,
    }
    Ok(ExitCode::SUCCESS)
}

/// For `map_err` on a listing. Somebody whose rights are in one namespace is told how to go on.
pub(crate) fn unlisted(shelf: &Shelf<'_>) -> impl FnOnce(Failure) -> anyhow::Error {
    let is_everywhere = shelf.namespace.is_none();
    move |failure| match is_everywhere && failure.is(&[403]) {
        true => anyhow!("{failure}. Name one namespace with -n"),
        false => failure.into(),
    }
}

/// The recording with this name, or the latest of the Terminal or object that has it.
pub(crate) fn only_one<'a>(all: &'a [Recording], name: &str) -> Result<Option<&'a Recording>> {
    let mut named = all.iter().rev().filter(|it| it.name_any() == name || it.spec.terminal == name);
    let latest = named.next();
    ensure!(
        named.all(|it| it.namespace() == latest.and_then(Recording::namespace)),
        "several namespaces have a {name}; name one with -n"
    );
    Ok(latest)
}

/// A table of recordings, each with whether only the archive has it.
pub(crate) fn listing<'a>(recordings: impl Iterator<Item = (&'a Recording, bool)>) -> String {
    let row = |(recording, is_archived): (&Recording, bool)| {
        let spec = &recording.spec;
        let roles = match (spec.break_glass, &spec.roles) {
            (Some(true), _) => format!("break-glass on {}", spec.terminal),
            (_, roles) => roles.as_deref().unwrap_or_default().join(", "),
        };
        let whole = match spec.truncated {
            Some(true) => "no",
            _ if spec.is_live() && !is_archived => "live",
            _ => "yes",
        };
        vec![
            recording.namespace().unwrap_or_default(),
            recording.name_any(),
            spec.user.clone(),
            spec.cluster.clone().unwrap_or_default(),
            spec.target_namespace.clone(),
            roles,
            whole.to_owned(),
            age(spec.started_at.0),
            if is_archived { "archived".to_owned() } else { spec.expires_at.0.to_string() },
        ]
    };
    let head =
        ["NAMESPACE", "NAME", "USER", "CLUSTER", "TARGET", "ROLES", "WHOLE", "AGE", "EXPIRES"]
            .map(str::to_owned)
            .to_vec();
    table(&Vec::from_iter([head].into_iter().chain(recordings.map(row))))
}

pub(crate) async fn list(shelf: &Shelf<'_>, query: &Query) -> Result<()> {
    let found = shelf.search(query).await.map_err(unlisted(shelf))?;
    if found.is_empty() {
        say(&format!("Found no recording in {}.", shelf.namespace.unwrap_or("any namespace")));
        return Ok(());
    }
    print(&listing(found.iter().map(|it| (&it.recording, it.is_archived))))?;
    for it in found.iter().filter(|it| !it.lines.is_empty()) {
        print(&format!("\n{}\n", it.recording.name_any()))?;
        for (seconds, line) in it.lines.iter().take(MAX_LINES_SHOWN) {
            print(&format!("{seconds:8.0}s  {}\n", printable(&shorten(line, MAX_LINE_BYTES))))?;
        }
        if it.lines.len() > MAX_LINES_SHOWN {
            print(&format!("           and {} more\n", it.lines.len() - MAX_LINES_SHOWN))?;
        }
    }
    Ok(())
}
