//! The Lease with which OpenTofu's `kubernetes` backend locks a state.
//!
//! Every write is checked by resourceVersion, so it concerns only the holder that was read.

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, ResourceExt, api::PostParams};
use nigari_kube_ext::objects::if_unchanged;

use crate::state_secret::StateSecret;

/// The annotation that describes the holder, as JSON.
pub const INFO: &str = "app.terraform.io/lock-info";
/// Annotation: the UID of the `Run` whose engine took the lock, and the lock's id. Other clients
/// leave it as it is, so it counts only while that id is held.
const HELD_BY: &str = "nigari.dev/held-by";
/// Annotation: the UIDs of the `Run`s that may no longer lock or write the state.
const FENCED: &str = "nigari.dev/fenced-runs";
const MAX_FENCED: usize = 64;

/// The lock of one state.
pub struct StateLock {
    leases: Api<Lease>,
    name: String,
}

/// The id of the lock that is held.
pub fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref()
}

/// Whether the `Run` with this UID may no longer lock or write the state.
pub fn is_fenced(lease: &Lease, run: &str) -> bool {
    lease.annotations().get(FENCED).is_some_and(|runs| runs.split(' ').any(|it| it == run))
}

/// Notes in `lease` that this `Run` is about to take the lock under `id`.
pub fn note_run(lease: &mut Lease, run: &str, id: &str) {
    lease.annotations_mut().insert(HELD_BY.to_owned(), format!("{run} {id}"));
}

/// Releases the lock if the `Run` with the UID `run` holds it, and returns its id. With `fence`,
/// that run can never lock or write the state again.
pub async fn release_for(
    client: &Client,
    state: &StateSecret,
    run: &str,
    fence: bool,
) -> kube::Result<Option<String>> {
    let lock = StateLock::of(client.clone(), &state.namespace, &state.name());
    let mut lease = lock.read().await?;
    let is_runs = |id: &&str| lease.annotations().get(HELD_BY) == Some(&format!("{run} {id}"));
    let held = holder(&lease).filter(is_runs).map(str::to_owned);
    if fence && !is_fenced(&lease, run) {
        let earlier = lease.annotations().get(FENCED).cloned().unwrap_or_default();
        let runs =
            Vec::from_iter([run].into_iter().chain(earlier.split_whitespace()).take(MAX_FENCED));
        lease.annotations_mut().insert(FENCED.to_owned(), runs.join(" "));
        lease.labels_mut().extend(state.labels());
        lock.write(&lease).await?;
    }
    if let Some(id) = &held {
        if fence {
            state.file(client).interrupt_writes(run).await?;
        }
        lock.release(id).await?;
    }
    Ok(held)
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
    pub async fn take(&self, mut lease: Lease, id: &str, info: String) -> kube::Result<Lease> {
        lease.spec.get_or_insert_default().holder_identity = Some(id.to_owned());
        lease.annotations_mut().insert(INFO.to_owned(), info);
        self.write(&lease).await
    }

    async fn write(&self, lease: &Lease) -> kube::Result<Lease> {
        match lease.metadata.resource_version {
            Some(_) => self.leases.replace(&self.name, &PostParams::default(), lease).await,
            None => self.leases.create(&PostParams::default(), lease).await,
        }
    }

    /// Releases the lock if its id is `id`, and returns whether it was.
    pub async fn release(&self, id: &str) -> kube::Result<bool> {
        let lease = self.read().await?;
        if holder(&lease) != Some(id) {
            return Ok(false);
        }
        self.free(lease).await.map(|_| true)
    }

    /// Releases the lock of whoever had it in `lease`.
    pub async fn free(&self, mut lease: Lease) -> kube::Result<Lease> {
        lease.spec.get_or_insert_default().holder_identity = None;
        lease.annotations_mut().retain(|name, _| name != INFO && name != HELD_BY);
        self.write(&lease).await
    }

    /// Deletes the Lease unless it is held, or fences a run. The next to lock creates it again.
    pub async fn remove_if_free(&self) -> kube::Result<()> {
        let lease = self.read().await?;
        if lease.metadata.uid.is_some()
            && holder(&lease).is_none()
            && !lease.annotations().contains_key(FENCED)
        {
            self.leases.delete(&self.name, &if_unchanged(&lease)).await?;
        }
        Ok(())
    }
}
