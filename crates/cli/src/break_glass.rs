//! `break-glass`.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use futures::FutureExt;
use jiff::Timestamp;
use nigari_base::{output::say, shutdown::Shutdown};
use nigari_client::{
    break_glass::{BreakGlassSession, CONTAINER, HUNG_UP},
    session::{Ending, Program, Progress, Session, beat},
};
use tokio::time::timeout;

use crate::{
    context::{CommandContext, name},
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

pub async fn run(context: &CommandContext, args: Args) -> Result<ExitCode> {
    let (name, namespace, limit) = (&args.name, &context.namespace, args.limit.timeout);
    let stop = Shutdown::on_signals()?.requested;
    let session = BreakGlassSession::ask(
        &context.cluster.client,
        namespace,
        name,
        Timestamp::now().to_string(),
    )
    .await?;
    let visit = async {
        let opened =
            stop.run_until_cancelled(timeout(limit, session.until_open(Progress::to(&say))));
        let Some(pod) = opened.await else { return Ok(Ending::Stopped) };
        let pod = &pod.ok().with_context(|| {
            format!("{name} gave no answer within {limit:?}; see `nigari get {name}`")
        })??;
        let credentials = &|| async { Ok(context.cluster.config.clone()) }.boxed();
        let program = Program::Join(session.command(&args.command));
        say("This session is recorded.");
        let shell =
            Session { credentials, namespace, pod, container: CONTAINER, program, stop: &stop };
        let ending = shell.run().await?;
        if ending == Ending::Exited(HUNG_UP)
            && let Some(why) = session.why_ended().await
        {
            anyhow::bail!(why);
        }
        Ok(ending)
    };
    let ending = tokio::select! {
        ending = visit => ending.map(ExitCode::from),
        why = beat(HEARTBEAT, async || session.heartbeat().await) => Err(anyhow::anyhow!(why)),
    };
    session.end().await.and(ending)
}
