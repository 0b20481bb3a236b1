//! Signs of life on a socket, so that a page can tell a quiet cluster from a connection that hangs.

use std::time::Duration;

use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    failure::{CLUSTER_IS_SILENT, Failure, Result},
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
        let mut misses = 0;
        loop {
            sleep(INTERVAL).await;
            let answers = match timeout(ANSWER_LIMIT, user.0.client.apiserver_version()).await {
                // A refusal is an answer too, but a proxy's 502 is not.
                Ok(Err(kube::Error::Api(status))) => status.code < 500,
                answer => matches!(answer, Ok(Ok(_))),
            };
            // The watches may be on connections that have died unnoticed, so the page must start again.
            if answers && misses > 1 {
                return Err(Failure::new(502, "The cluster answers again"));
            }
            misses = if answers { 0 } else { misses + 1 };
            report.send_replace(answers);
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
        back = probe => back,
        never = beat => never,
    }
}
