//! Starting, finding and removing runners, as pods or as local processes.

mod pod;
mod pod_spec;
mod pod_state;
mod process;
mod user_directory;

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use kube::Client;
use nigari_api::{Run, Terraform, run::RunnerRecord};
use nigari_kube_ext::{key::Key, problem::Problem};
use nigari_protocol::Trace;
pub(crate) use pod::remove_pod;
pub use pod_spec::TLS_ROOT;
pub(crate) use pod_spec::{KEEP_LABEL, RUN_ANNOTATION, RUN_LABEL};

use self::{pod::Pods, process::Processes};
use crate::{
    settings::{RunnerMode, Settings},
    trust::Trust,
};

pub(crate) enum Launch {
    Started(RunnerRecord),
    OverQuota(String),
}

#[derive(Debug, PartialEq)]
pub(crate) enum RunnerState {
    /// Not reachable yet. `serious` is set where that is more than the usual start-up.
    Pending {
        why: String,
        serious: bool,
    },
    /// Dial `address`, and expect a certificate for `name`.
    At {
        address: SocketAddr,
        name: String,
    },
    /// Its container or process is known to have exited, with this trace if it left one.
    Ended(String, Option<Trace>),
    Gone(String),
}

pub(crate) enum Runners {
    Pods(Pods),
    Processes(Processes),
}

impl Runners {
    pub fn new(client: &Client, settings: &Settings, trust: Arc<Trust>) -> Self {
        match settings.runner.clone() {
            RunnerMode::Pod(pods) => {
                Self::Pods(Pods { client: client.clone(), settings: pods, trust })
            }
            RunnerMode::Process(process) => Self::Processes(Processes {
                dir: settings.data_dir.clone(),
                settings: process,
                trust,
            }),
        }
    }

    /// Where an object's source is unpacked. It is the same for every run, as saved plans require.
    pub fn directory(&self, object: &Key) -> PathBuf {
        match self {
            Self::Pods(_) => pod_spec::directory(object),
            Self::Processes(processes) => processes.directory(object),
        }
    }

    /// The user's own directory that the object runs in under `nigari dev`, or an empty string.
    pub fn user_directory(&self, object: &Terraform) -> String {
        match self {
            Self::Pods(_) => String::new(),
            Self::Processes(processes) => {
                user_directory::of(&processes.dir, object).unwrap_or_default()
            }
        }
    }

    /// Starts a runner for `run`, or returns the one that was started for it before.
    pub async fn launch(&self, object: &Terraform, run: &Run) -> Result<Launch, Problem> {
        match self {
            Self::Pods(pods) => pods.launch(object, run).await,
            Self::Processes(processes) => processes.launch(run).await.map(Launch::Started),
        }
    }

    /// May wait a moment for a runner that is starting.
    pub async fn locate(
        &self,
        object: &Terraform,
        run: &Run,
        runner: &RunnerRecord,
    ) -> RunnerState {
        match self {
            Self::Pods(pods) => pods.locate(&Key::of(object), runner).await,
            Self::Processes(processes) => processes.locate(run),
        }
    }

    /// Holds off evictions until the runner is released. An apply goes ahead even if that fails.
    pub async fn protect(&self, run: &Run, runner: &RunnerRecord) {
        if let Self::Pods(pods) = self
            && let Err(problem) = pods.protect(run, runner).await
        {
            tracing::warn!(run = %Key::of(run), "{problem}");
        }
    }

    /// Removes the run's runner, unless it is to be kept. One that is still at work is interrupted.
    pub async fn release(&self, run: &Run, acknowledged: bool, keep: bool) -> Result<(), Problem> {
        match self {
            Self::Pods(pods) => pods.release(run, keep).await,
            Self::Processes(processes) => processes.release(run, acknowledged),
        }
    }

    /// Removes the files that runners have kept for a deleted object. A pod's files go with the
    /// pod.
    pub fn forget(&self, object: &Key) -> Result<(), Problem> {
        match self {
            Self::Pods(_) => Ok(()),
            Self::Processes(processes) => processes.forget(object),
        }
    }

    /// Renews a namespace's certificate if that is due, where its runners will find it.
    pub async fn renew_certificate(&self, namespace: &str) -> Result<(), Problem> {
        match self {
            Self::Pods(pods) => pods.trust.runner_identity(namespace).await.map(drop),
            Self::Processes(processes) => processes.mount_certificate(namespace).await.map(drop),
        }
    }
}
