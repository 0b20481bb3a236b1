//! Waits until the API server reaches the Terminal manager's webhooks.

use std::time::Duration;

use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, PostParams},
};
use nigari_api::terminal::Terminal;

use tokio::time::{sleep, timeout};

use crate::Error;

const RETRY: Duration = Duration::from_millis(250);

/// A Service routes to a pod only some time after it is ready, and no object says when. So this
/// rehearses a request, and any other answer than a failed call ends the wait.
pub async fn wait(client: &Client, namespace: &str, limit: Duration) -> Result<(), Error> {
    let kind = ApiResource::erase::<Terminal>(&());
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &kind);
    let (probe, rehearsal) =
        (DynamicObject::new("probe", &kind), PostParams { dry_run: true, field_manager: None });
    let mut obstacle = "the API server has not answered".to_owned();
    let reached = async {
        while let Err(kube::Error::Api(status)) = api.create(&rehearsal, &probe).await
            && status.message.contains("failed calling webhook")
        {
            obstacle = status.message;
            sleep(RETRY).await;
        }
    };
    timeout(limit, reached).await.map_err(|_| Error::NotReady { limit, obstacle })
}
