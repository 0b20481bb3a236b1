//! `state restore` and `state push`: replacing a state under its lock, and keeping the old one.

use std::{collections::BTreeMap, fs::File, io::Read, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::ResourceExt;
use nigari_api::{
    Terraform,
    names::{ACCEPT_STATE, RECONCILE_REQUEST, REPLAN},
};
use nigari_base::{files::gzip, output::say, text::decode};
use nigari_client::state::{Versions, secret_of};
use nigari_protocol::{MAX_STATE_BYTES, StateIdentity, acceptance_token};
use nigari_store::{
    backups::{BackupKind, Backups},
    state_file::value,
    state_lock::{INFO, StateLock, holder},
    state_secret::{StateHeader, StateSecret, unpack_state},
};
use nigari_tofu::state::State;
use serde::Deserialize;
use serde_json::{Value, json};

use super::print_differences;
use crate::{
    context::{CommandContext, failed, name},
    paint::is_confirmed,
};

#[derive(clap::Args)]
pub struct Restore {
    /// The Terraform object
    #[arg(value_parser = name)]
    name: String,
    /// An id from `nigari state versions`, or `archived` for the archive's latest
    version: String,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub struct Push {
    /// The Terraform object
    #[arg(value_parser = name)]
    name: String,
    /// A state, as `tofu state pull` prints it
    file: PathBuf,
    /// Push it even if it has another lineage, or an older serial
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask. Nobody is asked without a terminal
    #[arg(short, long)]
    yes: bool,
    /// Only show what would be done
    #[arg(long)]
    dry_run: bool,
}

impl Consent {
    /// False for a dry run.
    pub fn is_given(&self, action: &str) -> Result<bool> {
        ensure!(self.dry_run || self.yes || is_confirmed(action)?, "nothing was changed");
        Ok(!self.dry_run)
    }
}

/// A state that is to take the place of what was `seen`.
pub struct Replacement<'a> {
    pub secret: &'a StateSecret,
    pub labels: BTreeMap<String, String>,
    pub seen: Option<&'a Secret>,
    pub packed: &'a [u8],
}

pub async fn restore(
    context: &CommandContext,
    versions: &Versions<'_>,
    Restore { name, version, consent }: Restore,
) -> Result<()> {
    let packed = versions.packed(&name, &version).await?;
    let by_hand = format!(
        "save it with `nigari state pull {name} --version {version}`, `tofu state push` that, and run `nigari reconcile {name}`"
    );
    replace(context, &name, &packed, &by_hand, &consent, |_, _| Ok(())).await
}

pub async fn push(
    context: &CommandContext,
    Push { name, file, force, consent }: Push,
) -> Result<()> {
    let text = read_state_file(&file).with_context(|| format!("cannot use {}", file.display()))?;
    let check = |old: &StateHeader, new: &StateHeader| {
        let is_same = old.lineage == new.lineage;
        ensure!(
            force || is_same,
            "the file has another lineage than the state; add --force if that is meant"
        );
        ensure!(
            !is_same || new.serial > old.serial || (force && new.serial < old.serial),
            "the file has serial {}, and the state {}; raise the file's, or add --force to go back",
            new.serial,
            old.serial
        );
        Ok(())
    };
    replace(context, &name, &gzip(text.as_bytes())?, "use `tofu state push`", &consent, check).await
}

fn read_state_file(path: &PathBuf) -> Result<String> {
    #[derive(Deserialize)]
    struct Content {
        version: Option<u64>,
        lineage: Option<String>,
        serial: Option<u64>,
        encrypted_data: Option<serde::de::IgnoredAny>,
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_STATE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_STATE_BYTES, "it is past {} MiB", MAX_STATE_BYTES >> 20);
    let text = decode(&bytes).context("it is not text; save it as UTF-8")?;
    // The parser's own message could quote a value.
    let content: Content = serde_json::from_str(&text)
        .map_err(|error| anyhow::anyhow!("it is no state in JSON, at line {}", error.line()))?;
    ensure!(
        content.lineage.and(content.serial).is_some()
            && (content.version == Some(4) || content.encrypted_data.is_some()),
        "it is no state of version 4 with a lineage and a serial; save one with `tofu state pull`"
    );
    State::parse(text.as_bytes(), String::new()).map_err(|it| anyhow::anyhow!(it.message))?;
    Ok(text)
}

async fn replace(
    context: &CommandContext,
    name: &str,
    packed: &[u8],
    by_hand: &str,
    consent: &Consent,
    check: impl FnOnce(&StateHeader, &StateHeader) -> Result<()>,
) -> Result<()> {
    ensure!(!packed.is_empty(), "that version is empty; see `nigari state versions {name}`");
    let (client, object) = (&context.cluster.client, context.get(name).await?);
    let (secret, header) =
        (secret_of(&object, by_hand)?, StateHeader::of(packed).unwrap_or_default());
    let give_up = || {
        format!("cannot back up the present state; to give it up, delete Secret {}", secret.name())
    };
    let present = secret.read(client).await.with_context(give_up)?;
    let seen = present.as_ref().map(|it| it.secret.clone());
    let present = present.filter(|it| !it.packed.is_empty());
    ensure!(
        !present.as_ref().is_some_and(|it| it.is_split),
        "Terraform has spread the state over several Secrets; {by_hand}"
    );
    let old = present.as_ref().map(|it| StateHeader::of(&it.packed).unwrap_or_default());
    if let Some(old) =
        old.as_ref().filter(|_| present.as_ref().is_some_and(|it| it.may_have_resources()))
    {
        check(old, &header)?;
    }
    say(&format!(
        "This puts serial {} into Secret {}. The next plan creates again whatever it does not track.",
        header.serial,
        secret.name()
    ));
    let compare = || {
        let before = present.as_ref().map_or(Ok("{}".to_owned()), |it| unpack_state(&it.packed))?;
        print_differences(&before, &unpack_state(packed)?)
    };
    if let Err(error) = compare() {
        say(&format!("warning: {error:#}"));
    }
    if !consent.is_given("replace the state")? {
        return Ok(());
    }

    let object = context.get(name).await?;
    if let Some(run) = object.status.as_ref().and_then(|status| status.active_run.as_ref()) {
        bail!("run {} is in progress; wait for it, or run `nigari suspend {name}`", run.name);
    }
    if let Some((present, old)) = present.zip(old) {
        let backups = Backups::of(client, &context.namespace, name);
        let kept = backups.put(&object, BackupKind::BeforeRestore, old, &present.packed).await;
        say(&format!(
            "The present state is the backup {}.",
            kept.map_err(failed("back up the present state"))?
        ));
    }
    let labels =
        object.spec.backend_config.as_ref().and_then(|it| it.labels.clone()).unwrap_or_default();
    write(
        context,
        Some(&object),
        Replacement { secret: &secret, labels, seen: seen.as_ref(), packed },
    )
    .await?;
    context
        .merge(name, json!({ "metadata": { "annotations": acceptance(&object, &header) } }))
        .await?;
    say("Replaced the state.");
    Ok(())
}

/// Writes the state under its lock, unless it is no longer what was seen.
pub async fn write(
    context: &CommandContext,
    object: Option<&Terraform>,
    new: Replacement<'_>,
) -> Result<()> {
    let (client, name) = (&context.cluster.client, new.secret.name());
    let labels = BTreeMap::from_iter(new.labels.into_iter().chain(new.secret.labels()));
    let lock = StateLock::of(client.clone(), &new.secret.namespace, &name);
    let id = take(context, &lock, object, &labels).await?;
    let swap = async {
        let head = new.secret.head(client).await?;
        ensure!(
            head.as_ref().map(value) == new.seen.map(value),
            "the state has just changed; try again"
        );
        ensure!(
            head.as_ref().is_none_or(|it| it.labels().contains_key("tfstate")),
            "Secret {name} was not made by the backend; rename it"
        );
        let mut head = head.unwrap_or_default();
        head.labels_mut().extend(labels);
        head.annotations_mut().insert("encoding".to_owned(), "gzip".to_owned());
        new.secret
            .file(client)
            .write(head, new.packed)
            .await
            .map_err(failed(format!("write Secret {name}")))
    };
    let swapped = swap.await;
    let released = lock.release(&id).await;
    swapped?;
    released.map(drop).map_err(failed(format!("release lock {id}, after replacing the state")))
}

/// Takes the state's lock, unless someone who may be alive holds it. Returns its id.
async fn take(
    context: &CommandContext,
    lock: &StateLock,
    object: Option<&Terraform>,
    labels: &BTreeMap<String, String>,
) -> Result<String> {
    let mut lease = lock.read().await.map_err(failed("read the state's lock"))?;
    if let Some(id) = holder(&lease) {
        let info = lease.annotations().get(INFO).and_then(|text| serde_json::from_str(text).ok());
        let info: Value = info.unwrap_or_default();
        let who = info["Who"].as_str().unwrap_or("someone");
        let created = info["Created"].as_str().and_then(|text| text.parse().ok()).map(MicroTime);
        let known = object.and_then(|it| it.status.as_ref()?.lock.as_ref());
        ensure!(
            known.is_some_and(|known| known.is_stranded(id, who, created)),
            "{who} holds the state's lock {id}; wait, or if that process has ended, delete Lease {}",
            lease.name_any()
        );
    }
    lease.labels_mut().extend(labels.clone());
    let id = format!("restore-{}", nigari_base::digest::random_hex(8)?);
    let info = json!({ "ID": id, "Operation": "restore", "Who": context.user().await, "Created": Timestamp::now() });
    lock.take(lease, &id, info.to_string()).await.map_err(failed("take the state's lock"))?;
    Ok(id)
}

/// The annotations that accept this one change of state, and drop a plan made before it.
fn acceptance(object: &Terraform, new: &StateHeader) -> Value {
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
        &identity(&new.lineage, new.serial),
    );
    json!({ ACCEPT_STATE: token, REPLAN: status.plan.pending, RECONCILE_REQUEST: Timestamp::now() })
}
