//! `state restore`.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::{
    ByteString, api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{ResourceExt, api::PostParams};
use nigari_api::{
    Terraform,
    names::{ACCEPT_STATE, RECONCILE_REQUEST, REPLAN},
};
use nigari_base::output::say;
use nigari_protocol::{StateIdentity, acceptance_token};
use nigari_store::{
    backups::{Backup, BackupKind},
    state_lock::{INFO, StateLock, holder},
    state_secret::{StateHeader, StateSecret},
};
use serde_json::{Value, json};

use super::{backup, backups, secret_of};
use crate::{
    paint::is_confirmed,
    place::{Place, failed, name},
};

const MAX_SECRET_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The Terraform object
    #[arg(value_parser = name)]
    name: String,
    /// An id from `nigari state backups`
    backup: String,
    /// Do not ask. Nobody is asked without a terminal
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(place: &Place, Args { name, backup: id, yes }: Args) -> Result<()> {
    let (backup, packed) = backup(place, &name, &id).await?;
    let by_hand = format!(
        "save it with `nigari state pull {name} --backup {id}`, `tofu state push` that, and run `nigari reconcile {name}`"
    );
    let secret = secret_of(&place.get(&name).await?, &by_hand)?;
    ensure!(
        packed.len() <= MAX_SECRET_BYTES,
        "{id} is past a Secret's 1 MiB; move to another backend, {by_hand}"
    );
    say(&format!(
        "This puts serial {} into Secret {}. The next plan creates again whatever it does not track.",
        backup.serial,
        secret.name()
    ));
    ensure!(yes || is_confirmed("restore it")?, "nothing was restored");

    let object = place.get(&name).await?;
    if let Some(run) = object.status.as_ref().and_then(|status| status.active_run.as_ref()) {
        bail!("run {} is in progress; wait for it, or run `nigari suspend {name}`", run.name);
    }
    let lock = StateLock::of(place.cluster.client.clone(), &place.namespace, &secret.name());
    let lock_id = take(place, &lock, &object, &secret).await?;
    let replaced = replace(place, &object, &secret, packed, &by_hand).await;
    let released = lock.release(&lock_id).await;
    let earlier = replaced?;
    released.map_err(failed(format!("release lock {lock_id}, after restoring the state")))?;
    place
        .merge(&name, json!({ "metadata": { "annotations": acceptance(&object, &backup) } }))
        .await?;
    say(&format!("Restored {id}."));
    earlier.iter().for_each(|id| say(&format!("The state that it replaced is the backup {id}.")));
    Ok(())
}

/// Takes the state's lock, unless someone who may be alive holds it. Returns its id.
async fn take(
    place: &Place,
    lock: &StateLock,
    object: &Terraform,
    secret: &StateSecret,
) -> Result<String> {
    let mut lease = lock.read().await.map_err(failed("read the state's lock"))?;
    if let Some(id) = holder(&lease) {
        let info = lease.annotations().get(INFO).and_then(|text| serde_json::from_str(text).ok());
        let info: Value = info.unwrap_or_default();
        let who = info["Who"].as_str().unwrap_or("someone");
        let created = info["Created"].as_str().and_then(|text| text.parse().ok()).map(MicroTime);
        let known = object.status.as_ref().and_then(|status| status.lock.as_ref());
        ensure!(
            known.is_some_and(|known| known.is_stranded(id, who, created)),
            "{who} holds the state's lock {id}; wait, or if that process has ended, delete Lease {}",
            lease.name_any()
        );
    }
    lease.labels_mut().extend(labels(object, secret));
    let id = format!("restore-{}", nigari_base::digest::random_hex(8)?);
    let info = json!({ "ID": id, "Operation": "restore", "Who": place.user().await, "Created": Timestamp::now() });
    lock.take(lease, &id, info.to_string()).await.map_err(failed("take the state's lock"))?;
    Ok(id)
}

/// Backs up the current state and overwrites it. Returns the backup's id.
async fn replace(
    place: &Place,
    object: &Terraform,
    secret: &StateSecret,
    packed: Vec<u8>,
    by_hand: &str,
) -> Result<Option<String>> {
    let (mut written, mut earlier) = (Secret::default(), None);
    if let Some(stored) = secret.read(&place.cluster.client).await? {
        ensure!(!stored.is_split, "Terraform has spread the state over several Secrets; {by_hand}");
        stored.secret.labels().get("tfstate").with_context(|| {
            format!("Secret {} was not made by the backend; rename it", secret.name())
        })?;
        if !stored.packed.is_empty() {
            let header = StateHeader::of(&stored.packed).unwrap_or_default();
            let backups = backups(place, &object.name_any());
            let kept = backups.put(object, BackupKind::BeforeRestore, header, &stored.packed).await;
            earlier = Some(kept.map_err(failed("back up the present state"))?);
        }
        written = stored.secret;
    }
    written.metadata.name = Some(secret.name());
    written.labels_mut().extend(labels(object, secret));
    written.annotations_mut().insert("encoding".to_owned(), "gzip".to_owned());
    written.data.get_or_insert_default().insert("tfstate".to_owned(), ByteString(packed));
    match written.metadata.resource_version {
        Some(_) => place.api().replace(&secret.name(), &PostParams::default(), &written).await,
        None => place.api().create(&PostParams::default(), &written).await,
    }
    .map_err(failed(format!("write Secret {}", secret.name())))?;
    Ok(earlier)
}

/// The labels by which the Kubernetes backend finds its state Secrets.
fn labels(object: &Terraform, secret: &StateSecret) -> impl Iterator<Item = (String, String)> {
    let own = [
        ("tfstate", "true"),
        ("tfstateSecretSuffix", &secret.suffix),
        ("tfstateWorkspace", &secret.workspace),
        ("app.kubernetes.io/managed-by", "terraform"),
    ];
    let given = object.spec.backend_config.as_ref().and_then(|config| config.labels.clone());
    own.map(|(key, value)| (key.to_owned(), value.to_owned()))
        .into_iter()
        .chain(given.unwrap_or_default())
}

/// The annotations that accept this one change of state, and drop a plan made before it.
fn acceptance(object: &Terraform, backup: &Backup) -> Value {
    let status = object.status.clone().unwrap_or_default();
    let last = status.state.unwrap_or_default();
    let identity = |lineage: &String, serial| StateIdentity {
        backend: last.backend.to_string(),
        lineage: lineage.clone(),
        serial,
        resources: 0,
        place: String::new(),
    };
    let token = acceptance_token(
        &identity(&last.lineage, last.serial),
        &identity(&backup.lineage, backup.serial),
    );
    json!({ ACCEPT_STATE: token, REPLAN: status.plan.pending, RECONCILE_REQUEST: Timestamp::now() })
}
