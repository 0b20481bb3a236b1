//! Keeping each state where its namespace's deletion does not reach it: in the trust namespace, and
//! in the archive if there is one.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::{Reason, Terraform, terraform::StateIdentity};
use nigari_archive::{layout::Version, records::StateRecord};
use nigari_base::files::blocking;
use nigari_kube_ext::{errors::is_status, key::Key, problem::Problem, scope::ClusterScope};
use nigari_store::{
    kept::{Kept, KeptStates, Note},
    state_file::is_sliced,
    state_secret::{StateHeader, StateSecret, StoredState},
    usage::Stored,
};

use crate::{
    archiver::{Archiver, Unlisted},
    heavy::{HeavyWork, Turn},
    model::may_apply,
    settings::Settings,
    storage::Storage,
};

pub(crate) struct Keeper {
    pub cluster: ClusterScope,
    pub settings: Arc<Settings>,
    pub storage: Arc<Storage>,
    pub archiver: Option<Arc<Archiver>>,
}

/// Why an object that has never read its state must not start from an empty one.
#[derive(Default)]
pub(crate) struct Objection {
    /// Empty if there is none.
    pub message: String,
    pub is_unsure: bool,
}

fn failed() -> impl FnOnce(kube::Error) -> Problem {
    Problem::api(Reason::StorageFailed, "keep a copy of the state in the trust namespace")
}

impl Keeper {
    fn copies(&self) -> Option<KeptStates> {
        let behaviour = &self.settings.behaviour;
        (behaviour.state_retention.is_some() && behaviour.backup_budget > 0)
            .then(|| KeptStates::of(&self.cluster.client, &self.settings.trust_namespace))
    }

    /// Brings the copies up to date with the state, if that still has the lineage of `known`.
    /// Unless `is_exact`, the state may have moved on from `known`.
    pub async fn keep(
        &self,
        turn: &Turn,
        object: &Terraform,
        known: &StateIdentity,
        is_exact: bool,
    ) -> Result<(), Problem> {
        let Some(origin) = StateSecret::seen_as(object, Some(known)) else { return Ok(()) };
        let (key, copies) = (Key::of(object), self.copies());
        // Read before the state, so that an older state never replaces a newer copy.
        let kept = match &copies {
            Some(copies) => copies.find(&origin).await.map_err(failed()),
            None => Ok(None),
        };
        let is_copied = |serial, resources| match &kept {
            Ok(Some(Kept { note, .. })) => {
                (&note.lineage, note.serial, note.resources) == (&known.lineage, serial, resources)
                    && note.released_at.is_none()
            }
            Ok(None) => copies.is_none() || resources == 0,
            Err(_) => false,
        };
        let behind = |serial, resources| {
            let version = Version::new(&known.lineage, serial, resources);
            let archiver = self.archiver.as_ref()?;
            let is_behind = archiver.known_state(&key).map_or(resources > 0, |it| it != version);
            is_behind.then_some((archiver, version))
        };
        if is_exact
            && is_copied(known.serial, known.resources)
            && behind(known.serial, known.resources).is_none()
        {
            return Ok(());
        }
        let Some((stored, header)) = read_state(&self.cluster, turn, &origin, known).await? else {
            return Ok(());
        };
        // An encrypted state cannot be counted here, so the next run that reads it corrects this.
        let resources =
            if header.serial == known.serial { known.resources } else { known.resources.max(1) };
        let mut archived = Ok(());
        if let Some((archiver, version)) = behind(header.serial, resources) {
            let (labels, packed) = (stored.secret.labels().clone(), stored.packed.clone());
            archived = archiver
                .state(&key, version, StateRecord { origin: origin.clone(), labels, packed })
                .await;
        }
        if !is_copied(header.serial, resources)
            && let Some(copies) = &copies
        {
            let note = Note {
                origin,
                object: key.name.clone(),
                lineage: header.lineage,
                serial: header.serial,
                resources,
                bytes: stored.packed.len() as u64,
                made_at: Timestamp::now(),
                released_at: None,
            };
            self.copy(turn, copies, kept?, &note, &stored.packed).await?;
        }
        archived
    }

    async fn copy(
        &self,
        turn: &Turn,
        copies: &KeptStates,
        earlier: Option<Kept>,
        note: &Note,
        packed: &[u8],
    ) -> Result<(), Problem> {
        let other = earlier.as_ref().filter(|it| it.note.lineage != note.lineage);
        if note.resources == 0 {
            return match (other, &earlier) {
                (Some(other), _) => copies.release(other).await.map_err(failed()),
                (None, Some(same)) => copies.delete(same).await.map_err(failed()),
                (None, None) => Ok(()),
            };
        }
        let namespace = &note.origin.namespace;
        let freed = earlier.as_ref().filter(|_| other.is_none()).map_or(0, |it| it.note.bytes);
        let (used, limit) = (
            self.storage.used(namespace, Stored::KeptStates),
            self.storage.limit(namespace, Stored::KeptStates),
        );
        if note.bytes > freed && used + note.bytes - freed > limit {
            let message = format!(
                "No new copy of the state is kept outside the namespace, whose copies fill their share \
                 of {} MiB. Ask an administrator to delete old ones, or to raise --backup-budget",
                limit >> 20
            );
            return Err(Problem::transient(Reason::StorageFull, message));
        }
        if let Some(other) = other {
            turn.take_for(other.note.bytes).await;
            copies.set_aside(other, &copies.read(other).await?).await.map_err(failed())?;
        }
        copies.put(note, packed, earlier.as_ref()).await.map_err(failed())
    }

    /// For an object that goes. Its copies expire, unless it goes with its namespace.
    pub async fn release(&self, object: &Terraform, is_on_purpose: bool) -> Result<(), Problem> {
        let state = object.status.as_ref().and_then(|status| status.state.as_ref());
        // Otherwise the copies may be a namesake's, which it has stopped for.
        let Some(state) = state else { return Ok(()) };
        if let Some(archiver) =
            self.archiver.as_ref().filter(|_| object.spec.pull_request_commit().is_none())
        {
            archiver.forget(&Key::of(object), is_on_purpose || state.resources == 0).await?;
        }
        if let Some((copies, origin)) = self.copies().zip(StateSecret::of(object))
            && is_on_purpose
            && may_apply(&object.spec)
            && let Some(kept) = copies.find(&origin).await.map_err(failed())?
        {
            copies.release(&kept).await.map_err(failed())?;
        }
        Ok(())
    }

    pub async fn objection(&self, object: &Terraform) -> Result<Objection, Problem> {
        let Some(origin) = StateSecret::of(object) else { return Ok(Objection::default()) };
        let key = Key::of(object);
        let gone = |resources: i64, place: &str, version: &str| {
            let message = format!(
                "The state is gone: an earlier object of this name had {resources} resources, and {place} \
                 has a copy. If they are yours, an administrator brings it back with \
                 `nigari state restore {} {version} -n {}`",
                key.name, key.namespace
            );
            Ok(Objection { message, is_unsure: false })
        };
        if let Some(copies) = self.copies() {
            match copies.find(&origin).await {
                Ok(Some(kept)) => return gone(kept.note.resources, "the trust namespace", "kept"),
                // A manager without this right has never kept one, and warns of that after each run.
                Err(error) if !is_status(&error, 403) => {
                    return Err(Problem::api(
                        Reason::StorageFailed,
                        "look for a copy of the state",
                    )(error));
                }
                _ => {}
            }
        }
        let Some(archiver) = &self.archiver else { return Ok(Objection::default()) };
        match archiver.latest_state(&key).await {
            Ok(Some(latest)) if latest.resources > 0 => {
                gone(latest.resources, "the archive", "archived")
            }
            Ok(_) => Ok(Objection::default()),
            Err(Unlisted) => {
                let message = "the state is empty, and the archive, which may have an earlier one, has \
                               not answered since the manager started";
                Ok(Objection { message: message.to_owned(), is_unsure: true })
            }
        }
    }

    /// Copies the states that have had no run since there has been a place for their copies.
    pub async fn catch_up(
        &self,
        heavy: &HeavyWork,
        objects: Vec<Key>,
        for_archive: bool,
    ) -> Result<(), Problem> {
        let kept = match self.copies().filter(|_| !for_archive) {
            Some(copies) => {
                copies.list(self.cluster.namespace.as_deref()).await.map_err(failed())?
            }
            None if for_archive => Vec::new(),
            None => return Ok(()),
        };
        let kept: HashSet<_> = kept
            .into_iter()
            .map(|it| Key { namespace: it.note.origin.namespace, name: it.note.object })
            .collect();
        for key in objects.into_iter().filter(|key| !kept.contains(key)) {
            let Ok(object) = self.cluster.api::<Terraform>(&key.namespace).get(&key.name).await
            else {
                continue;
            };
            let Some(status) = object.status.as_ref().filter(|_| may_apply(&object.spec)) else {
                continue;
            };
            if let Some(known) =
                status.state.as_ref().filter(|_| object.metadata.deletion_timestamp.is_none())
                && status.active_run.is_none()
                && let Err(problem) =
                    self.keep(&heavy.turn(&key.namespace), &object, known, true).await
            {
                tracing::warn!(object = %key, "{problem}");
            }
        }
        Ok(())
    }

    /// Deletes the copies whose time is over.
    pub async fn expire(&self) -> Result<(), kube::Error> {
        let Some(retention) = self.settings.behaviour.state_retention else { return Ok(()) };
        let copies = KeptStates::of(&self.cluster.client, &self.settings.trust_namespace);
        for kept in copies.list(self.cluster.namespace.as_deref()).await? {
            if kept.note.released_at.is_some_and(|at| at + retention < Timestamp::now()) {
                copies.delete(&kept).await?;
            }
        }
        Ok(())
    }
}

/// `None` if the Secret is missing, or holds a state with another lineage than `known`.
pub(crate) async fn read_state(
    cluster: &ClusterScope,
    turn: &Turn,
    secret: &StateSecret,
    known: &StateIdentity,
) -> Result<Option<(StoredState, StateHeader)>, Problem> {
    let Some(head) = secret.head(&cluster.client).await? else { return Ok(None) };
    if is_sliced(&head) {
        turn.take().await;
    }
    let stored = secret.join(&cluster.client, head).await?;
    let parsed =
        blocking(move || Ok(StateHeader::of(&stored.packed).map(|header| (stored, header)))).await;
    let parsed = parsed.map_err(Problem::of(Reason::StorageFailed, "read the state"))?;
    Ok(parsed.filter(|(_, header)| header.lineage == known.lineage))
}
