//! What the controllers share.

use kube::{Api, Resource, ResourceExt};
use nigari_api::{
    Reason,
    terminal::{COMPONENT, Side, Terminal, TerminalSpec},
};
use nigari_base::{egress::Egress, shares::KeyedSemaphores};
use nigari_kube_ext::{
    events::{EventKind, Notice, publish},
    garden::{credentials::Cluster, failure::Failure},
};
use nigari_recordings::RecordingStore;
use tokio::sync::watch;

use crate::{config::Config, ledger::Ledger, metrics::Metrics};

pub struct Context {
    pub garden: Cluster,
    pub config: Config,
    pub egress: Egress,
    pub ledger: Ledger,
    /// A lock for each Terminal's UID, so that its task and the sweep never work on it at once.
    pub claims: KeyedSemaphores,
    pub metrics: Metrics,
    pub recordings: RecordingStore,
    /// Changes whenever an `AccessRequest` or an `AccessPolicy` does.
    pub access_changes: watch::Sender<()>,
}

impl Context {
    /// The Terminals in this one's namespace.
    pub fn terminals_api(&self, terminal: &Terminal) -> Api<Terminal> {
        Api::namespaced(self.garden.client.clone(), &terminal.namespace().unwrap_or_default())
    }

    pub async fn reach(&self, spec: &TerminalSpec, side: Side) -> Result<Cluster, Failure> {
        let seconds = self.config.controllers.terminal.token_request_expiration_seconds;
        self.garden.reach(spec.credentials(side), seconds, Some(&self.egress)).await
    }

    pub async fn announce(&self, terminal: &Terminal, reason: Reason, message: impl Into<String>) {
        let kind = match reason {
            Reason::ReconcileError | Reason::DeleteError | Reason::RecordingError => {
                EventKind::Warning
            }
            _ => EventKind::Normal,
        };
        let notice = Notice { kind, reason, message: message.into() };
        publish(&self.garden.client, COMPONENT, terminal.object_ref(&()), &notice).await;
    }
}
