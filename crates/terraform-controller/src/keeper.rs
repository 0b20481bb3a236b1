//! Keeping each state where its namespace's deletion does not reach it: in the trust namespace, and
//! in the archive if there is one.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use kube::{ResourceExt, api::ListParams, core::DeserializeGuard};
use nigari_api::{Reason, Terraform, terraform::StateIdentity};
use nigari_archive::{layout::Version, records::StateRecord};
use nigari_base::files::blocking;
use nigari_kube_ext::{
    errors::is_status, key::Key, objects::is_active, paging, problem::Problem, scope::ClusterScope,
};
use nigari_protocol::StateCopy;
use nigari_store::{
    kept::{Kept, KeptStates, Note},
    state_file::{is_sliced, value},
    state_secret::{PART_BYTES, StateHeader, StateSecret, StoredState, manages_resources},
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

fn version_of(state: &StateIdentity) -> Version {
    Version::new(&state.lineage, state.serial, state.resources)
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

    /// Brings the copies up to date with the state, if that is `known` or a later version of it.
    /// With `is_exact`, it is not read if the copies are of `known`.
    pub async fn keep(
        &self,
        turn: &Turn,
        object: &Terraform,
        known: &StateIdentity,
        is_exact: bool,
    ) -> Result<(), Problem> {
        let Some(origin) = StateSecret::seen_as(object, Some(known)) else { return Ok(()) };
        // Both come before the state is read, so that an older state never replaces a newer copy.
        let (kept, as_of) = (self.find(&origin).await, self.next_time(object));
        if is_exact
            && kept
                .as_ref()
                .is_ok_and(|it| self.is_current(object, it.as_ref().map(|it| &it.note), known))
        {
            return Ok(());
        }
        let found = read_state(&self.cluster, turn, &origin, known).await?;
        let Some((stored, header)) = found.filter(|it| it.1.serial >= known.serial) else {
            return Ok(());
        };
        // A state whose resources no trusted run has counted is taken to have some.
        let is_counted =
            header.serial == known.serial && !is_wrongly_empty(object, known, &stored).await;
        let resources = if is_counted { known.resources } else { known.resources.max(1) };
        let state = StateIdentity { serial: header.serial, resources, ..known.clone() };
        let record =
            StateRecord { origin, labels: stored.secret.labels().clone(), packed: stored.packed };
        self.store(turn, object, &state, record, kept, as_of).await
    }

    /// For a state that an apply could not write, which is newer than any that is stored.
    pub async fn keep_rescued(
        &self,
        turn: &Turn,
        object: &Terraform,
        run: &str,
        state: &StateIdentity,
        packed: Vec<u8>,
    ) -> Result<(), Problem> {
        let Some(origin) = StateSecret::seen_as(object, Some(state)) else { return Ok(()) };
        let (kept, as_of) = (self.find(&origin).await, self.next_time(object));
        // Another manager has kept it, and perhaps a later state. If that is unknown, it is kept.
        if is_active(&self.cluster.client, object, run).await.is_ok_and(|is_active| !is_active) {
            return Ok(());
        }
        let record = StateRecord { labels: origin.labels(), origin, packed };
        self.store(turn, object, state, record, kept, as_of).await
    }

    fn next_time(&self, object: &Terraform) -> Timestamp {
        self.archiver.as_ref().map_or_else(Timestamp::now, |it| it.next_time(&Key::of(object)))
    }

    async fn find(&self, origin: &StateSecret) -> Result<Option<Kept>, Problem> {
        let Some(copies) = self.copies() else { return Ok(None) };
        copies.find(origin).await.map_err(failed())
    }

    fn is_current(&self, object: &Terraform, kept: Option<&Note>, state: &StateIdentity) -> bool {
        self.is_copied(kept, state) && self.archiver_that_lacks(object, state).is_none()
    }

    fn is_copied(&self, kept: Option<&Note>, state: &StateIdentity) -> bool {
        let Some(note) = kept else { return self.copies().is_none() || state.resources == 0 };
        let is_same = (&note.lineage, note.serial, note.resources)
            == (&state.lineage, state.serial, state.resources);
        match note.released_at {
            None => is_same,
            Some(_) => state.resources == 0 && note.lineage != state.lineage,
        }
    }

    fn archiver_that_lacks(&self, object: &Terraform, state: &StateIdentity) -> Option<&Archiver> {
        let archiver = self.archiver.as_deref()?;
        let latest = archiver.known_state(&Key::of(object));
        latest.map_or(state.resources > 0, |it| it != version_of(state)).then_some(archiver)
    }

    /// A failure in one place does not keep the state from the other.
    async fn store(
        &self,
        turn: &Turn,
        object: &Terraform,
        state: &StateIdentity,
        record: StateRecord,
        kept: Result<Option<Kept>, Problem>,
        as_of: Timestamp,
    ) -> Result<(), Problem> {
        let note = Note {
            origin: record.origin.clone(),
            object: object.name_any(),
            lineage: state.lineage.clone(),
            serial: state.serial,
            resources: state.resources,
            bytes: record.packed.len() as u64,
            made_at: Timestamp::now(),
            released_at: None,
        };
        let copied = match (self.copies(), kept) {
            (Some(copies), Ok(kept))
                if !self.is_copied(kept.as_ref().map(|it| &it.note), state) =>
            {
                self.copy(turn, &copies, kept, &note, &record.packed).await
            }
            (_, kept) => kept.map(drop),
        };
        if let Some(archiver) = self.archiver_that_lacks(object, state) {
            archiver.state(&Key::of(object), version_of(state), record, as_of).await?;
        }
        copied
    }

    async fn copy(
        &self,
        turn: &Turn,
        copies: &KeptStates,
        earlier: Option<Kept>,
        note: &Note,
        packed: &[u8],
    ) -> Result<(), Problem> {
        // A copy that the new state does not follow from has something that it lacks.
        let other = earlier
            .as_ref()
            .filter(|it| it.note.lineage != note.lineage || it.note.serial > note.serial);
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
        if let Some((copies, origin)) = self.copies().zip(StateSecret::of(object))
            && is_on_purpose
            && may_apply(&object.spec)
        {
            let release = async {
                let Some(kept) = copies.find(&origin).await? else { return Ok(()) };
                copies.release(&kept).await
            };
            // A manager without this right has never kept one, and warns of that after each run.
            release
                .await
                .or_else(|error| if is_status(&error, 403) { Ok(()) } else { Err(error) })
                .map_err(failed())?;
        }
        let key = Key::of(object);
        if let Some(archiver) =
            self.archiver.as_ref().filter(|_| object.spec.pull_request_commit().is_none())
            && let Err(problem) = archiver.forget(&key, is_on_purpose || state.resources == 0).await
        {
            tracing::error!(object = %key, "{problem}");
        }
        Ok(())
    }

    /// The copy that an object which has never read its state must not fall behind.
    pub async fn earlier_copy(&self, object: &Terraform) -> Result<Option<StateCopy>, Problem> {
        let Some(origin) = StateSecret::of(object) else { return Ok(None) };
        let key = Key::of(object);
        let found = |Version { serial, resources, lineage }, place: &str, id: &str| {
            let objection = format!(
                "The state is gone or older: an earlier object of this name had {resources} resources, and \
                 {place} has a copy. If they are yours, an administrator brings it back with \
                 `nigari state restore {} {id} -n {}`",
                key.name, key.namespace
            );
            Some(StateCopy { objection, lineage_hash: lineage, serial, is_unsure: false })
        };
        if let Some(copies) = self.copies() {
            match copies.find(&origin).await {
                Ok(Some(Kept { note, .. })) => {
                    let version = Version::new(&note.lineage, note.serial, note.resources);
                    return Ok(found(version, "the trust namespace", "kept"));
                }
                Err(error) if !is_status(&error, 403) => {
                    return Err(Problem::api(
                        Reason::StorageFailed,
                        "look for a copy of the state",
                    )(error));
                }
                _ => {}
            }
        }
        let Some(archiver) = &self.archiver else { return Ok(None) };
        Ok(match archiver.latest_state(&key).await {
            Ok(latest) => latest
                .filter(|it| it.resources > 0)
                .and_then(|it| found(it, "the archive", "archived")),
            Err(Unlisted) => {
                let objection = "the state is empty, and the archive, which may have an earlier one, has \
                                 not answered this manager yet";
                Some(StateCopy {
                    objection: objection.to_owned(),
                    is_unsure: true,
                    ..StateCopy::default()
                })
            }
        })
    }

    /// Copies the states whose copy has failed, or that have had no run since copies are made.
    pub async fn catch_up(&self, heavy: &HeavyWork) -> Result<(), kube::Error> {
        let kept = match self.copies() {
            Some(copies) => copies.list(self.cluster.namespace.as_deref()).await?,
            None if self.archiver.is_some() => Vec::new(),
            None => return Ok(()),
        };
        let shard = &self.settings.behaviour.shard;
        let latest =
            kept.into_iter().filter(|it| it.is_latest_of(&it.note.origin)).map(|it| it.note);
        let kept: HashMap<_, _> =
            latest.map(|it| ((it.origin.namespace.clone(), it.origin.name()), it)).collect();
        let is_behind = |object: DeserializeGuard<Terraform>| {
            let object = object.0.ok().filter(|it| shard.serves(&Key::of(it).namespace))?;
            let origin = StateSecret::of(&object)?;
            let note = kept.get(&(origin.namespace.clone(), origin.name()));
            (!self.is_current(&object, note, resting_state(&object)?)).then(|| Key::of(&object))
        };
        let objects = &self.cluster.watched::<DeserializeGuard<Terraform>>();
        let label_selector = self.settings.behaviour.label_selector.clone();
        let own = ListParams { label_selector, ..ListParams::default() };
        for key in
            paging::collect(own, |page| async move { objects.list(&page).await }, is_behind).await?
        {
            if let Ok(object) = self.cluster.api::<Terraform>(&key.namespace).get(&key.name).await
                && let Some(known) = resting_state(&object)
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

/// The state of an object that may write it, and that no pass is about to copy it for.
fn resting_state(object: &Terraform) -> Option<&StateIdentity> {
    let status = object.status.as_ref().filter(|it| it.active_run.is_none())?;
    status
        .state
        .as_ref()
        .filter(|_| may_apply(&object.spec) && object.metadata.deletion_timestamp.is_none())
}

/// `None` if the Secret is missing, or holds a state with another lineage than `known`.
pub(crate) async fn read_state(
    cluster: &ClusterScope,
    turn: &Turn,
    secret: &StateSecret,
    known: &StateIdentity,
) -> Result<Option<(StoredState, StateHeader)>, Problem> {
    let Some(stored) = read_stored(cluster, turn, secret).await? else { return Ok(None) };
    let parsed =
        blocking(move || Ok(StateHeader::of(&stored.packed).map(|header| (stored, header)))).await;
    let parsed = parsed.map_err(Problem::of(Reason::StorageFailed, "read the state"))?;
    Ok(parsed.filter(|(_, header)| header.lineage == known.lineage))
}

/// The whole state, under a turn if it is in more than one Secret. `None` if there is no Secret.
pub(crate) async fn read_stored(
    cluster: &ClusterScope,
    turn: &Turn,
    secret: &StateSecret,
) -> Result<Option<StoredState>, Problem> {
    let Some(head) = secret.head(&cluster.client).await? else { return Ok(None) };
    if is_sliced(&head) || value(&head).len() >= PART_BYTES {
        turn.take().await;
    }
    secret.join(&cluster.client, head).await.map(Some)
}

/// Whether a runner has called a state empty that is not. Nothing is deleted on its word alone.
///
/// An encrypted state cannot be counted here. It is believed to be empty only where every runner
/// has the right to empty it.
pub(crate) async fn is_wrongly_empty(
    object: &Terraform,
    known: &StateIdentity,
    stored: &StoredState,
) -> bool {
    if known.resources > 0 {
        return false;
    }
    let (packed, if_unreadable) = (stored.packed.clone(), object.spec.has_plan_identity());
    blocking(move || Ok(manages_resources(&packed).unwrap_or(if_unreadable))).await.unwrap_or(true)
}
