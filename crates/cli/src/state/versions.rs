//! A state's versions, wherever they are, under one set of ids.

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::Terraform;
use nigari_archive::{flags::Access, records::ListedState};
use nigari_base::{
    digest::sha256,
    output::{age, print, say, table},
};
use nigari_kube_ext::errors::is_status;
use nigari_store::{
    kept::{Kept, KeptStates},
    state_secret::{StateHeader, StateSecret, unpack_state},
};
use serde::Serialize;
use serde_json::json;

use super::backups;
use crate::{
    context::{CommandContext, failed},
    paint::{Format, print_data, row},
};

pub const CURRENT: &str = "current";
/// The copy in the trust namespace. Those that were set aside have a suffix.
const KEPT: &str = "kept";
/// The archive's latest version. The others have a suffix.
const ARCHIVED: &str = "archived";

pub struct Versions<'a> {
    pub context: &'a CommandContext,
    pub trust_namespace: &'a str,
    pub access: &'a Access,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    id: String,
    kind: String,
    serial: i64,
    resources: Option<i64>,
    made_at: Option<Timestamp>,
}

pub fn secret_of(object: &Terraform, remedy: &str) -> Result<StateSecret> {
    StateSecret::of(object).with_context(|| {
        format!("the state of {} is not in a Secret of its namespace; {remedy}", object.name_any())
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
    pub async fn text(&self, name: &str, id: &str) -> Result<String> {
        unpack_state(&self.packed(name, id).await?).context("failed to unpack the state")
    }

    /// The gzipped state.
    pub async fn packed(&self, name: &str, id: &str) -> Result<Vec<u8>> {
        let (client, see) =
            (&self.context.cluster.client, format!("see `nigari state versions {name}`"));
        if id == CURRENT {
            let remedy = format!("use `tofu state`, for example in `nigari break-glass {name}`");
            let secret = secret_of(&self.context.get(name).await?, &remedy)?;
            let stored = secret.read(client).await?.filter(|it| !it.packed.is_empty());
            let absent = || format!("there is no state in Secret {}; {see}", secret.name());
            return Ok(stored.with_context(absent)?.packed);
        }
        // First, since a backup's id starts with its object's name, which may be any.
        let own = backups(self.context, name);
        if let Some(backup) = own.list().await?.iter().find(|it| it.id == id) {
            return Ok(own.read(backup).await?);
        }
        if id.starts_with(KEPT) {
            let action = format!(
                "read the copies in {}, as only an administrator may",
                self.trust_namespace
            );
            let all = self.kept(name, self.origin(name).await?).await.map_err(failed(action))?;
            if let Some((_, kept)) = all.iter().find(|it| it.0 == id) {
                return Ok(self.copies().read(kept).await?);
            }
        } else if id.starts_with(ARCHIVED) {
            let archive = crate::history::open(&self.access.location)?;
            let keys = self
                .access
                .archive_key_file
                .as_ref()
                .context("give its key with --archive-key-file")?;
            let all = archive.states(&self.context.namespace, name).await?;
            if let Some(listed) = all.iter().rfind(|it| id == ARCHIVED || archived_id(it) == id) {
                return Ok(archive.state(keys, &listed.path).await?.packed);
            }
        }
        bail!("{name} has no version {id}; {see}")
    }

    pub async fn print(&self, name: &str, output: Format) -> Result<()> {
        let (origin, mut all) = (self.origin(name).await?, Vec::new());
        all.extend(backups(self.context, name).list().await?.into_iter().map(|it| Version {
            id: it.id,
            kind: format!("{:?}", it.kind),
            serial: it.serial,
            resources: None,
            made_at: Some(it.made_at),
        }));
        match self.kept(name, origin.clone()).await {
            Err(error) if is_status(&error, 403) => {
                say("Only an administrator sees the copy in the trust namespace.")
            }
            kept => all.extend(kept.map_err(failed("list the kept copies"))?.into_iter().map(
                |(id, it)| Version {
                    id,
                    kind:
                        if it.note.released_at.is_some() { "Expiring" } else { "Kept" }.to_owned(),
                    serial: it.note.serial,
                    resources: Some(it.note.resources),
                    made_at: Some(it.note.made_at),
                },
            )),
        }
        if let Some(archive) = self.access.location.open()? {
            all.extend(archive.states(&self.context.namespace, name).await?.iter().map(|it| {
                Version {
                    id: archived_id(it),
                    kind: "Archived".to_owned(),
                    serial: it.version.serial,
                    resources: Some(it.version.resources),
                    made_at: Some(it.at),
                }
            }));
        }
        all.sort_by_key(|it| it.made_at);
        // A state that cannot be read is what people look for its versions for.
        if let Some(origin) = origin
            && let Ok(Some(stored)) = origin.read(&self.context.cluster.client).await
            && let Some(StateHeader { serial, .. }) = StateHeader::of(&stored.packed)
        {
            all.push(Version {
                id: CURRENT.into(),
                kind: "Current".into(),
                serial,
                resources: None,
                made_at: None,
            });
        }
        if output != Format::Table {
            return print_data(&json!(all), output);
        }
        let cells = |it: &Version| {
            let optional = [it.resources.map(|it| it.to_string()), it.made_at.map(age)];
            let [resources, age] = optional.map(|cell| cell.unwrap_or("-".to_owned()));
            row([&it.id, &it.kind, &it.serial.to_string(), &resources, &age])
        };
        let header = row(["VERSION", "KIND", "SERIAL", "RESOURCES", "AGE"]);
        print(&table(&Vec::from_iter([header].into_iter().chain(all.iter().map(cells)))))
    }

    fn copies(&self) -> KeptStates {
        KeptStates::of(&self.context.cluster.client, self.trust_namespace)
    }

    /// `None` also if the object has gone.
    async fn origin(&self, name: &str) -> Result<Option<StateSecret>> {
        let object = self.context.api::<Terraform>().get_opt(name).await;
        Ok(object.map_err(failed(format!("read {name}")))?.as_ref().and_then(StateSecret::of))
    }

    async fn kept(
        &self,
        name: &str,
        origin: Option<StateSecret>,
    ) -> kube::Result<Vec<(String, Kept)>> {
        let mut all = self.copies().list(Some(&self.context.namespace)).await?;
        all.retain(|it| it.note.object == name || Some(&it.note.origin) == origin.as_ref());
        let id = |kept: &Kept| match origin.as_ref().is_some_and(|it| kept.is_latest_of(it)) {
            true => KEPT.to_owned(),
            false => format!("{KEPT}-{}", &sha256(kept.name().as_bytes())[..8]),
        };
        Ok(all.into_iter().map(|kept| (id(&kept), kept)).collect())
    }
}
