//! Signs of life on a socket, so that a page can tell a quiet cluster from a connection that hangs.

use std::time::Duration;

use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    failure::{CLUSTER_IS_SILENT, Result},
    identity::User,
    socket::Outbox,
};

/// The page gives notice after three of these without a message.
const INTERVAL: Duration = Duration::from_secs(2);
const ANSWER_LIMIT: Duration = Duration::from_secs(4);

/// Runs `work`, and meanwhile keeps telling the page whether the API server answers.
pub async fn beside(
    user: &User,
    outbox: &Outbox,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    let (report, answers) = watch::channel(true);
    let probe = async {
        loop {
            sleep(INTERVAL).await;
            // A refusal is an answer too.
            let answer = timeout(ANSWER_LIMIT, user.0.client.apiserver_version()).await;
            report.send_replace(matches!(answer, Ok(Ok(_) | Err(kube::Error::Api(_)))));
        }
    };
    let beat = async {
        loop {
            sleep(INTERVAL).await;
            let problem = (!*answers.borrow()).then_some(CLUSTER_IS_SILENT);
            outbox.offer(json!({ "pulse": { "problem": problem } }));
        }
    };
    tokio::select! {
        outcome = work => outcome,
        never = probe => never,
        never = beat => never,
    }
}
