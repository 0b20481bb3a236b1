//! The states that the manager hands to a runner which has no right to any Secret.

use std::io::Cursor;

use futures::stream;
use nigari_api::{Terraform, terraform::BackendId};
use nigari_base::spool::Spool;
use nigari_store::state_secret::StateSecret;
use tokio_util::io::StreamReader;

use super::{RunServices, job::state_lease, terragrunt::parents};
use crate::{downloads::Content, keeper::read_stored};

/// The gzipped state in the Secret `name`, which must be the object's own or a Terragrunt
/// dependency's. It is empty if there is no state.
pub(super) async fn state(
    services: &RunServices,
    object: &Terraform,
    name: &str,
) -> Result<Content, String> {
    let mut allowed = Vec::from_iter(state_lease(services, object));
    if object.spec.terragrunt.is_some() && allowed.iter().all(|it| it.secret != name) {
        allowed.extend(
            parents(services, object)
                .await
                .map_err(|it| it.message)?
                .into_iter()
                .filter_map(|it| it.state),
        );
    }
    let refusal = || format!("{name} is not this object's state");
    let lease = allowed.into_iter().find(|it| it.secret == name).ok_or_else(refusal)?;
    let backend = BackendId(lease.backend);
    let place = backend.kubernetes().ok_or_else(refusal)?;
    let secret = StateSecret {
        namespace: lease.namespace,
        workspace: place.workspace.to_owned(),
        suffix: place.suffix.to_owned(),
    };
    // The runner chooses how slowly it reads, so the state waits on disk and not in memory.
    let turn = services.heavy.turn(&secret.namespace);
    let stored = read_stored(&services.cluster, &turn, &secret).await.map_err(|it| it.message)?;
    let spool = Spool::of(&stored.map(|it| it.packed).unwrap_or_default());
    let pieces = spool.map_err(|error| format!("failed to hold the state: {error}"))?.pieces();
    Ok(Box::new(StreamReader::new(stream::iter(pieces.map(|piece| piece.map(Cursor::new))))))
}
