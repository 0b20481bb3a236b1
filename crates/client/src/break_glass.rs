//! A client's side of a break-glass session.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use jiff::Timestamp;
use kube::runtime::wait::await_condition;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{WatchStreamExt, watcher::watch_object},
};
use nigari_api::{
    Run, Terraform,
    names::{
        BREAK_GLASS, BREAK_GLASS_BY, BREAK_GLASS_HEARTBEAT, BREAK_GLASS_REFUSED, BREAKING_GLASS,
        JOIN_SCRIPT,
    },
    terraform::LastRun,
};
use nigari_kube_ext::{cluster::user_name, conditions::find};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::session::{CallFailed, HeartbeatResult, Progress};

/// The runner pod's container.
pub const CONTAINER: &str = "tf-runner";
/// The exit code of a shell whose session has ended under it, as after SIGHUP.
pub const HUNG_UP: u8 = 129;
const REPORT_LIMIT: Duration = Duration::from_secs(10);

/// A break-glass session on one `Terraform` object.
#[derive(Clone)]
pub struct BreakGlassSession {
    objects: Api<Terraform>,
    name: String,
    request: String,
}

impl BreakGlassSession {
    /// The command that joins this session's recorded shell, or `words` in its place. The first
    /// use starts that, with the run's directory and environment.
    pub fn command(&self, words: &[String]) -> Vec<String> {
        let prelude = ["sh", "-c", JOIN_SCRIPT, "sh", &self.request].map(str::to_owned);
        [&prelude[..], words].concat()
    }

    /// Asks for the session that `request` names, or goes on with it.
    pub async fn ask(
        client: &Client,
        namespace: &str,
        name: &str,
        request: String,
    ) -> Result<Self> {
        let session = Self {
            objects: Api::namespaced(client.clone(), namespace),
            name: name.to_owned(),
            request,
        };
        let object = session.objects.get(name).await.map_err(session.failed("read"))?;
        ensure!(
            object.spec.suspend != Some(true),
            "{name} is suspended; run `nigari resume {name}`"
        );
        let is_taken =
            object.annotations().get(BREAK_GLASS).is_some_and(|other| *other != session.request);
        let active = object.status.as_ref().and_then(|status| status.active_run.as_ref());
        let user = user_name(client).await.ok();
        if let Some(run) = active.filter(|run| run.spec.session.is_some())
            && (is_taken || (run.spec.requested_by.is_some() && run.spec.requested_by != user))
        {
            let who = run.spec.requested_by.as_deref().unwrap_or("someone");
            bail!("{who} has a session open; `nigari cancel {name}` ends it");
        }
        session.annotate(json!({ BREAK_GLASS: session.request, BREAK_GLASS_BY: user, BREAK_GLASS_HEARTBEAT: Timestamp::now() })).await?;
        Ok(session)
    }

    /// Waits until the session is open, and returns the runner pod's name. It has no timeout.
    pub async fn until_open(&self, mut progress: Progress<'_>) -> Result<String> {
        let mut updates = pin!(watch_object(self.objects.clone(), &self.name).default_backoff());
        let run = loop {
            let update = match updates.next().await.context("the watch has ended")? {
                Ok(update) => update,
                Err(error) => {
                    progress.show(&format!("Cannot watch {}: {error}", self.name));
                    continue;
                }
            };
            let object = update.with_context(|| format!("{} has been deleted", self.name))?;
            if let Some(last) = self.ended(&object) {
                bail!("{}", last.message);
            }
            let status = object.status.unwrap_or_default();
            let message = find(&status.conditions, "Ready").map_or("", |ready| &ready.message);
            progress.show(message);
            ensure!(
                message != BREAK_GLASS_REFUSED,
                "the manager allows no session; set the chart's allowBreakTheGlass"
            );
            let ours = status
                .active_run
                .as_ref()
                .filter(|run| run.spec.session.as_ref() == Some(&self.request));
            if let Some(run) = ours.filter(|_| message == BREAKING_GLASS) {
                break run.name.clone();
            }
        };
        let runs = Api::<Run>::namespaced(
            self.objects.clone().into_client(),
            self.objects.namespace().unwrap_or_default(),
        );
        let run = runs.get(&run).await.map_err(self.failed("read the Run of"))?;
        let pod =
            run.status.and_then(|status| status.runner).filter(|runner| runner.pod_uid.is_some());
        Ok(pod.context("the runner is a local process, so there is no pod to enter")?.name)
    }

    /// Keeps the session open.
    pub async fn heartbeat(&self) -> Result<HeartbeatResult> {
        let object = self.annotate(json!({ BREAK_GLASS_HEARTBEAT: Timestamp::now() })).await?;
        Ok(self
            .ended(&object)
            .map_or(HeartbeatResult::Alive, |last| HeartbeatResult::Gone(last.message.clone())))
    }

    /// Why the manager has ended the session, if it says so within a few seconds.
    pub async fn why_ended(&self) -> Option<String> {
        let is_over = |object: Option<&Terraform>| object.is_none_or(|it| self.ended(it).is_some());
        let object =
            timeout(REPORT_LIMIT, await_condition(self.objects.clone(), &self.name, is_over)).await;
        Some(self.ended(&object.ok()?.ok()??)?.message.clone())
    }

    /// Ends the session. If this fails, it ends anyway for lack of heartbeats.
    pub async fn end(&self) -> Result<()> {
        let object = self.objects.get(&self.name).await;
        if object.is_ok_and(|object| object.annotations().get(BREAK_GLASS) == Some(&self.request)) {
            self.annotate(
                json!({ BREAK_GLASS: null, BREAK_GLASS_BY: null, BREAK_GLASS_HEARTBEAT: null }),
            )
            .await?;
        }
        Ok(())
    }

    async fn annotate(&self, annotations: Value) -> Result<Terraform> {
        let params =
            PatchParams { field_manager: Some("nigari".to_owned()), ..PatchParams::default() };
        let change = Patch::Merge(json!({ "metadata": { "annotations": annotations } }));
        self.objects.patch(&self.name, &params, &change).await.map_err(self.failed("update"))
    }

    fn ended<'a>(&self, object: &'a Terraform) -> Option<&'a LastRun> {
        let last = object.status.as_ref()?.last_session.as_ref();
        last.filter(|last| last.spec.session.as_ref() == Some(&self.request))
    }

    fn failed(&self, action: &str) -> impl FnOnce(kube::Error) -> anyhow::Error {
        move |error| CallFailed::of(&format!("{action} {}", self.name), &error).into()
    }
}
