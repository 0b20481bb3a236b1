//! `break-glass`.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use futures::FutureExt;
use jiff::Timestamp;
use nigari_base::{output::say, shutdown::Shutdown};
use nigari_client::{
    glass,
    glass::{CONTAINER, Glass},
    session::{Ending, Program, Progress, Session, beat},
};
use tokio::time::timeout;

use crate::{
    place::{Place, name},
    requests::Wait,
};

const HEARTBEAT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// The Terraform object
    #[arg(value_parser = name)]
    name: String,
    #[command(flatten)]
    limit: Wait,
    /// What to run in place of a shell
    #[arg(last = true)]
    command: Vec<String>,
}

pub async fn run(place: &Place, args: Args) -> Result<ExitCode> {
    let (name, namespace, limit) = (&args.name, &place.namespace, args.limit.timeout);
    let stop = Shutdown::on_signals()?.requested;
    let glass =
        Glass::ask(&place.cluster.client, namespace, name, Timestamp::now().to_string()).await?;
    let visit = async {
        let opened = stop.run_until_cancelled(timeout(limit, glass.until_open(Progress::to(&say))));
        let Some(pod) = opened.await else { return Ok(Ending::Stopped) };
        let pod = &pod.ok().with_context(|| {
            format!("{name} gave no answer within {limit:?}; see `nigari get {name}`")
        })??;
        let credentials = &|| async { Ok(place.cluster.config.clone()) }.boxed();
        let program = Program::Command(glass::command(&args.command));
        Session { credentials, namespace, pod, container: CONTAINER, program, stop: &stop }
            .run()
            .await
    };
    let ending = tokio::select! {
        ending = visit => ending.map(ExitCode::from),
        why = beat(HEARTBEAT, async || glass.heartbeat().await) => Err(anyhow::anyhow!(why)),
    };
    glass.end().await.and(ending)
}
