//! What a stored object counts toward, and how much, from its metadata alone.

use kube::{Resource, ResourceExt};

use crate::{
    backups::BACKUP_KEY, bundle::BLOB_LABEL, kept::KEPT_LABEL, logs::KIND_LABEL,
    pinned::PINNED_LABEL,
};

/// Annotation: the size of an object's data, so that a list of metadata can be summed.
pub const SIZE_ANNOTATION: &str = "nigari.dev/bytes";
/// Label on the copies of a plan in tofu-controller's format.
pub const PLAN_COPY_LABEL: &str = "infra.contrib.fluxcd.io/plan-name";
/// Roughly what an object takes beside its data.
const OVERHEAD_BYTES: u64 = 1024;
const MAX_DATA_BYTES: u64 = 1 << 20;

/// One of the shares that a namespace has in etcd.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored {
    /// Saved plans, their copies, what a destroy needs, and the revisions that sets keep.
    Plans,
    /// Logs of runs.
    Logs,
    /// Backups of states.
    Backups,
    /// The latest copies of its states, which are in the trust namespace.
    KeptStates,
}

impl Stored {
    /// Each, in the order of its number.
    pub const ALL: [Self; 4] = [Self::Plans, Self::Logs, Self::Backups, Self::KeptStates];

    /// `None` for a Secret or ConfigMap that is none of these.
    pub fn of(object: &impl Resource) -> Option<Self> {
        let kinds = [
            (BLOB_LABEL, Self::Plans),
            (PLAN_COPY_LABEL, Self::Plans),
            (PINNED_LABEL, Self::Plans),
            (KIND_LABEL, Self::Logs),
            (BACKUP_KEY, Self::Backups),
            (KEPT_LABEL, Self::KeptStates),
        ];
        kinds.into_iter().find(|(label, _)| object.labels().contains_key(*label)).map(|it| it.1)
    }
}

/// How many bytes `object` takes.
pub fn stored_size(object: &impl Resource) -> u64 {
    let noted = object.annotations().get(SIZE_ANNOTATION).and_then(|size| size.parse().ok());
    noted.unwrap_or(0).min(MAX_DATA_BYTES) + OVERHEAD_BYTES
}
