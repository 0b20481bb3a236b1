//! The Lease with which OpenTofu's `kubernetes` backend locks a state.
//!
//! Every write is checked by resourceVersion, so it concerns only the holder that was read.

use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, PostParams, Preconditions},
};

/// The annotation that describes the holder, as JSON.
pub const INFO: &str = "app.terraform.io/lock-info";

/// The lock of one state.
pub struct StateLock {
    leases: Api<Lease>,
    name: String,
}

/// The id of the lock that is held.
pub fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref()
}

impl StateLock {
    /// The lock of the state in this Secret.
    pub fn of(client: Client, namespace: &str, secret: &str) -> Self {
        Self { leases: Api::namespaced(client, namespace), name: format!("lock-{secret}") }
    }

    /// The Lease, or a new one that has not been stored.
    pub async fn read(&self) -> kube::Result<Lease> {
        let mut lease = self.leases.get_opt(&self.name).await?.unwrap_or_default();
        lease.metadata.name = Some(self.name.clone());
        Ok(lease)
    }

    /// Takes the lock from whoever had it in `lease`.
    pub async fn take(&self, mut lease: Lease, id: &str, info: String) -> kube::Result<()> {
        lease.spec.get_or_insert_default().holder_identity = Some(id.to_owned());
        lease.annotations_mut().insert(INFO.to_owned(), info);
        match lease.metadata.resource_version {
            Some(_) => self.leases.replace(&self.name, &PostParams::default(), &lease).await,
            None => self.leases.create(&PostParams::default(), &lease).await,
        }
        .map(drop)
    }

    /// Releases the lock if its id is `id`, and returns whether it was.
    pub async fn release(&self, id: &str) -> kube::Result<bool> {
        let mut lease = self.read().await?;
        if holder(&lease) != Some(id) {
            return Ok(false);
        }
        lease.spec.get_or_insert_default().holder_identity = None;
        lease.annotations_mut().remove(INFO);
        self.leases.replace(&self.name, &PostParams::default(), &lease).await.map(|_| true)
    }

    /// Deletes the Lease unless it is held. The next to lock creates it again.
    pub async fn remove_if_free(&self) -> kube::Result<()> {
        let lease = self.read().await?;
        if lease.metadata.uid.is_some() && holder(&lease).is_none() {
            let same =
                Preconditions { uid: lease.uid(), resource_version: lease.resource_version() };
            self.leases.delete(&self.name, &DeleteParams::default().preconditions(same)).await?;
        }
        Ok(())
    }
}
