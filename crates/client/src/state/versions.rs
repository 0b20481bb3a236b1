//! A state's versions, wherever they are, under one set of ids.

use jiff::Timestamp;
use kube::{Api, Client, ResourceExt};
use nigari_api::{Reason, Terraform};
use nigari_archive::{Archive, Keys, records::ListedState};
use nigari_base::digest::sha256;
use nigari_kube_ext::{errors::is_status, problem::Problem};
use nigari_store::{
    backups::Backups,
    kept::{Kept, KeptStates},
    state_secret::{StateHeader, StateSecret, unpack_state},
};
use serde::Serialize;

use super::unreadable;

/// The id of the state that runs use.
pub const CURRENT: &str = "current";
/// The copy in the trust namespace. Those that were set aside have a suffix.
const KEPT: &str = "kept";
/// The archive's latest version. The others have a suffix.
const ARCHIVED: &str = "archived";

/// Where to look for the states of one namespace's objects.
pub struct Versions<'a> {
    /// The user's client. Every version in the cluster needs the right to read Secrets.
    pub client: &'a Client,
    /// The objects' namespace.
    pub namespace: &'a str,
    /// The manager's trust namespace, which has each state's latest copy.
    pub trust_namespace: &'a str,
    /// The archive, if there is one. It knows nothing of the user's rights.
    pub archive: Option<&'a Archive>,
    /// Its keys. Listing needs none.
    pub archive_keys: Option<&'a Keys>,
}

/// One version of a state.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    /// What [`Versions::text`] takes.
    pub id: String,
    /// Why it was kept, or where.
    pub kind: String,
    /// The number of its latest write.
    pub serial: i64,
    /// How many resources it holds, where that is recorded.
    pub resources: Option<i64>,
    /// Absent for the current one.
    pub made_at: Option<Timestamp>,
}

/// An object's versions.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    /// Oldest first.
    pub versions: Vec<Version>,
    /// True if the user may not see the copies in the trust namespace.
    pub hides_kept: bool,
}

/// The Secret with the object's state. If it has none, the problem ends with `remedy`.
pub fn secret_of(object: &Terraform, remedy: &str) -> Result<StateSecret, Problem> {
    StateSecret::of(object).ok_or_else(|| {
        let name = object.name_any();
        unreadable(format!("the state of {name} is not in a Secret of its namespace; {remedy}"))
    })
}

fn archived_id(listed: &ListedState) -> String {
    format!(
        "{ARCHIVED}-{}-{}",
        listed.at.strftime("%Y%m%d-%H%M%S"),
        &sha256(listed.path.as_bytes())[..4]
    )
}

impl Versions<'_> {
    /// The state, secret values included.
    pub async fn text(&self, name: &str, id: &str) -> Result<String, Problem> {
        unpack_state(&self.packed(name, id).await?)
            .map_err(Problem::of(Reason::StateUnreadable, "unpack the state"))
    }

    /// The gzipped state.
    pub async fn packed(&self, name: &str, id: &str) -> Result<Vec<u8>, Problem> {
        let see = format!("see `nigari state versions {name}`");
        if id == CURRENT {
            let object = self.object(name).await?;
            let object = object.ok_or_else(|| unreadable(format!("{name} is not found; {see}")))?;
            let remedy = format!("use `tofu state`, for example in `nigari break-glass {name}`");
            let secret = secret_of(&object, &remedy)?;
            let stored = secret.read(self.client).await?.filter(|it| !it.packed.is_empty());
            let absent = || format!("there is no state in Secret {}; {see}", secret.name());
            return Ok(stored.ok_or_else(|| unreadable(absent()))?.packed);
        }
        // First, since a backup's id starts with its object's name, which may be any.
        let own = Backups::of(self.client, self.namespace, name);
        if let Some(backup) = own.list().await?.iter().find(|it| it.id == id) {
            return own.read(backup).await;
        }
        if id.starts_with(KEPT) {
            let action = format!(
                "read the copies in {}, as only an administrator may",
                self.trust_namespace
            );
            let all = self.kept(name, self.origin(name).await?).await;
            let all = all.map_err(Problem::api(Reason::StorageFailed, action))?;
            if let Some((_, kept)) = all.iter().find(|it| it.0 == id) {
                return self.copies().read(kept).await;
            }
        } else if id.starts_with(ARCHIVED) {
            let archive =
                self.archive.ok_or_else(|| unreadable("name the archive with --archive-url"))?;
            let keys = self
                .archive_keys
                .ok_or_else(|| unreadable("give its key with --archive-key-file"))?;
            let all = self.archived(name).await?;
            if let Some(listed) = all.iter().rfind(|it| id == ARCHIVED || archived_id(it) == id) {
                let state = archive.state(keys, &listed.path).await;
                return Ok(state.map_err(Problem::of(Reason::StorageFailed, "read it"))?.packed);
            }
        }
        Err(unreadable(format!("{name} has no version {id}; {see}")))
    }

    /// The versions of an object, which may have been deleted.
    pub async fn list(&self, name: &str) -> Result<Listing, Problem> {
        let (origin, mut all) = (self.origin(name).await?, Vec::new());
        let backups = Backups::of(self.client, self.namespace, name).list().await?;
        all.extend(backups.into_iter().map(|it| Version {
            id: it.id,
            kind: format!("{:?}", it.kind),
            serial: it.serial,
            resources: None,
            made_at: Some(it.made_at),
        }));
        let kept = match self.kept(name, origin.clone()).await {
            Err(error) if is_status(&error, 403) => None,
            kept => {
                Some(kept.map_err(Problem::api(Reason::StorageFailed, "list the kept copies"))?)
            }
        };
        let hides_kept = kept.is_none();
        all.extend(kept.into_iter().flatten().map(|(id, it)| Version {
            id,
            kind: if it.note.released_at.is_some() { "Expiring" } else { "Kept" }.to_owned(),
            serial: it.note.serial,
            resources: Some(it.note.resources),
            made_at: Some(it.note.made_at),
        }));
        all.extend(self.archived(name).await?.iter().map(|it| Version {
            id: archived_id(it),
            kind: "Archived".to_owned(),
            serial: it.version.serial,
            resources: Some(it.version.resources),
            made_at: Some(it.at),
        }));
        all.sort_by_key(|it| it.made_at);
        // A state that cannot be read is what people look for its versions for.
        if let Some(origin) = origin
            && let Ok(Some(stored)) = origin.read(self.client).await
            && let Some(StateHeader { serial, .. }) = StateHeader::of(&stored.packed)
        {
            let (id, kind) = (CURRENT.into(), "Current".into());
            all.push(Version { id, kind, serial, resources: None, made_at: None });
        }
        Ok(Listing { versions: all, hides_kept })
    }

    async fn archived(&self, name: &str) -> Result<Vec<ListedState>, Problem> {
        let Some(archive) = self.archive else { return Ok(Vec::new()) };
        let listed = archive.states(self.namespace, name).await;
        listed.map_err(Problem::of(Reason::StorageFailed, "list the archive's versions"))
    }

    fn copies(&self) -> KeptStates {
        KeptStates::of(self.client, self.trust_namespace)
    }

    async fn object(&self, name: &str) -> Result<Option<Terraform>, Problem> {
        let found = Api::namespaced(self.client.clone(), self.namespace).get_opt(name).await;
        found.map_err(Problem::api(Reason::StorageFailed, format!("read {name}")))
    }

    /// `None` also if the object has gone.
    async fn origin(&self, name: &str) -> Result<Option<StateSecret>, Problem> {
        Ok(self.object(name).await?.as_ref().and_then(StateSecret::of))
    }

    async fn kept(
        &self,
        name: &str,
        origin: Option<StateSecret>,
    ) -> kube::Result<Vec<(String, Kept)>> {
        let mut all = self.copies().list(Some(self.namespace)).await?;
        all.retain(|it| it.note.object == name || Some(&it.note.origin) == origin.as_ref());
        let id = |kept: &Kept| match origin.as_ref().is_some_and(|it| kept.is_latest_of(it)) {
            true => KEPT.to_owned(),
            false => format!("{KEPT}-{}", &sha256(kept.name().as_bytes())[..8]),
        };
        Ok(all.into_iter().map(|kept| (id(&kept), kept)).collect())
    }
}
