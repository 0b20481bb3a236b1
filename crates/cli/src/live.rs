//! `nigari live`.

use std::{
    io::{IsTerminal, Write, stdout},
    process::ExitCode,
};

use anyhow::{Context, Result};
use kube::{Client, ResourceExt};
use nigari_api::recording::Recording;
use nigari_base::{
    output::{print, say},
    shutdown::Shutdown,
};
use nigari_client::{
    Connection,
    live::{self, Seen, Watch},
};
use nigari_recordings::{search::Shelf, text::sanitise, verify::is_abandoned};
use tokio::sync::mpsc;

use crate::{recordings::listing, terminal::name};

#[allow(missing_docs, reason = "clap would show a doc comment in place of the command's own")]
#[derive(clap::Args)]
#[command(after_help = "It looks in every namespace, unless -n names one.")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the recorded shells that are open
    #[command(alias = "ls")]
    List,
    /// Show what a shell prints, until it ends or you press Ctrl-C. Its owner is told
    Watch {
        /// The shell's recording, or its Terminal or Terraform object
        #[arg(value_parser = name)]
        name: String,
    },
    /// End a shell
    End {
        /// The shell's recording, or its Terminal or Terraform object
        #[arg(value_parser = name)]
        name: String,
        /// Why, for its owner and the record
        #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
        reason: String,
    },
}

/// Runs the command.
pub async fn run(Args { command, connection }: Args) -> Result<ExitCode> {
    let cluster = connection.connect().await?;
    let shelf =
        Shelf { client: &cluster.client, namespace: cluster.namespace.as_deref(), archive: None };
    let mut open = shelf.in_cluster().await.map_err(crate::recordings::unlisted(&shelf))?;
    open.retain(|it| it.spec.is_live() && !is_abandoned(it, jiff::Timestamp::now()));
    let find = |name: &str| {
        let found = crate::recordings::only_one(&open, name)?;
        found.with_context(|| format!("no recorded shell {name} is open; see `nigari live list`"))
    };
    match command {
        Command::List if open.is_empty() => say("No recorded shell is open."),
        Command::List => print(&listing(open.iter().map(|it| (it, false))))?,
        Command::Watch { name } => watch(&cluster.client, find(&name)?).await?,
        Command::End { name, reason } => {
            let recording = find(&name)?;
            live::end(&cluster.client, recording, reason).await?;
            say(&format!(
                "Ended the shell of {}. Its recording is {}",
                recording.spec.user,
                recording.name_any()
            ));
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn watch(client: &Client, recording: &Recording) -> Result<()> {
    let stop = Shutdown::on_signals()?.requested;
    let (watch, (sender, mut receiver)) =
        (Watch::begin(client, recording, None).await?, mpsc::channel(4));
    let draws = stdout().is_terminal();
    let show = async {
        let mut decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
        while let Some(seen) = receiver.recv().await {
            match seen {
                Seen::Began => {
                    say(&format!("Watching the shell of {}. Ctrl-C leaves.", recording.spec.user))
                }
                Seen::Window(columns, rows) if draws => {
                    say(&format!("[nigari] Their window is {columns} by {rows}."))
                }
                Seen::Window(..) => {}
                Seen::Skipped => {
                    say("[nigari] Some output came too fast to show. The recording has it.")
                }
                Seen::Output(bytes) => {
                    let mut text = String::with_capacity(
                        decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default(),
                    );
                    let _ = decoder.decode_to_string(&bytes, &mut text, false);
                    print(&sanitise(&text, draws))?;
                    let _ = stdout().flush();
                }
            }
        }
        Ok(())
    };
    let ended =
        stop.run_until_cancelled(async { tokio::try_join!(watch.follow(sender), show) }).await;
    watch.leave().await;
    print(if draws { "\x1b[0m\n" } else { "" })?;
    if let Some((why, ())) = ended.transpose()? {
        say(&why);
    }
    Ok(())
}
