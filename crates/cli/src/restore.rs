//! `restore`: bringing every object and state back from the archive, into a new cluster.
//!
//! It replaces no object, and no state that has resources. It can be repeated after a failure.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{
    Api, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use nigari_api::{
    Terraform,
    names::{RECONCILE_REQUEST, RESTORED_FROM},
};
use nigari_archive::{
    Archive, Keys,
    flags::Access,
    layout::Kind,
    records::{ListedState, ObjectRecord},
};
use nigari_base::output::{print, say, table};
use nigari_kube_ext::{errors::is_status, key::Key};
use nigari_store::state_secret::{StateHeader, StateSecret};
use serde_json::json;

use crate::{
    NEEDS_A_PERSON,
    context::{CommandContext, FIELD_MANAGER, failed, merge},
    paint::row,
    state::replace::{Consent, Replacement, write},
};

/// Annotation: the object is suspended only until its status has been restored.
const RESTORING: &str = "nigari.dev/restoring";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    archive: Access,
    #[command(flatten)]
    consent: Consent,
}

/// What is to be done for one object.
struct Step {
    record: ObjectRecord,
    exists: bool,
    state: StateStep,
}

enum StateStep {
    /// Its state is in a backend of its own, or has never had resources.
    NotArchived,
    IsThere,
    /// The Secret has another state with resources, or an older version.
    Differs,
    Restore(ListedState, StateSecret, Option<Box<Secret>>),
}

pub async fn run(
    context: &CommandContext,
    Args { archive: access, consent }: Args,
) -> Result<ExitCode> {
    let archive = crate::history::open(&access.location)?;
    let keys = access.archive_key_file.context("give the archive's key with --archive-key-file")?;
    let paths =
        archive.list(&Kind::Objects.directory(context.cluster.namespace.as_deref(), None)).await?;
    ensure!(!paths.is_empty(), "the archive has no object; check --archive-url and --namespace");
    let (mut steps, mut problems) = (Vec::new(), Vec::new());
    for path in paths {
        match prepare(context, &archive, &keys, &path).await {
            Ok(step) => steps.push(step),
            Err(error) => problems.push(format!("{error:#}")),
        }
    }
    ensure!(!steps.is_empty(), "{}", problems[0]);
    let header = row(["NAMESPACE", "NAME", "OBJECT", "STATE"]);
    print(&table(&Vec::from_iter([header].into_iter().chain(steps.iter().map(Step::cells)))))?;
    problems.iter().for_each(|problem| say(&format!("warning: {problem}")));
    if !consent.is_given("restore them")? {
        return Ok(ExitCode::SUCCESS);
    }

    let mut left = problems.len();
    for step in &steps {
        if let Err(error) = step.perform(context, &archive, &keys).await {
            say(&format!("warning: {}: {error:#}", Key::of(&step.record.object)));
            left += 1;
        }
    }
    say(&format!(
        "{} objects are restored, and {left} are not.",
        steps.len() + problems.len() - left
    ));
    Ok(if left == 0 { ExitCode::SUCCESS } else { NEEDS_A_PERSON.into() })
}

async fn prepare(
    context: &CommandContext,
    archive: &Archive,
    keys: &Keys,
    path: &str,
) -> Result<Step> {
    let (client, record) = (&context.cluster.client, archive.object(keys, path).await?);
    let key = Key::of(&record.object);
    let found = context.api_in::<Terraform>(&key.namespace).get_metadata_opt(&key.name).await;
    let exists = found.map_err(failed(format!("read {key}")))?.is_some();
    // The archive may also have the states of earlier objects of this name.
    let own = record.object.status.as_ref().and_then(|status| status.state.as_ref());
    let is_own = |it: &ListedState| own.is_some_and(|own| it.version.has_lineage(&own.lineage));
    let latest = archive.states(&key.namespace, &key.name).await?.into_iter().rfind(is_own);
    let Some((latest, secret)) = latest.zip(StateSecret::of(&record.object)) else {
        return Ok(Step { record, exists, state: StateStep::NotArchived });
    };
    let state = match secret.read(client).await? {
        Some(stored) => match StateHeader::of(&stored.packed) {
            Some(it)
                if latest.version.has_lineage(&it.lineage)
                    && it.serial >= latest.version.serial =>
            {
                StateStep::IsThere
            }
            _ if stored.may_have_resources() => StateStep::Differs,
            _ => StateStep::Restore(latest, secret, Some(Box::new(stored.secret))),
        },
        None => StateStep::Restore(latest, secret, None),
    };
    Ok(Step { record, exists, state })
}

impl Step {
    fn cells(&self) -> Vec<String> {
        let state = match &self.state {
            StateStep::NotArchived => "is not in the archive".to_owned(),
            StateStep::IsThere => "is there".to_owned(),
            StateStep::Differs => "differs, so both are left".to_owned(),
            StateStep::Restore(ListedState { version, at, .. }, ..) => {
                format!(
                    "restore serial {} with {} resources, of {at:.0}",
                    version.serial, version.resources
                )
            }
        };
        let key = Key::of(&self.record.object);
        row([&key.namespace, &key.name, if self.exists { "is there" } else { "create" }, &state])
    }

    async fn perform(
        &self,
        context: &CommandContext,
        archive: &Archive,
        keys: &Keys,
    ) -> Result<()> {
        let Key { namespace, name } = Key::of(&self.record.object);
        ensure!(
            !matches!(self.state, StateStep::Differs),
            "its Secret has another state; compare them with `nigari state diff {name} archived -n {namespace}`"
        );
        self.create_namespace(context, &namespace).await?;
        if let StateStep::Restore(listed, secret, seen) = &self.state {
            let stored = archive.state(keys, &listed.path).await?;
            let (labels, packed) = (stored.labels, &stored.packed);
            write(context, None, Replacement { secret, labels, seen: seen.as_deref(), packed })
                .await?;
        }
        self.restore_object(&context.api_in(&namespace), &name)
            .await
            .map_err(failed("restore the object"))
    }

    async fn create_namespace(&self, context: &CommandContext, name: &str) -> Result<()> {
        let labels = Some(self.record.namespace_labels.clone());
        let metadata = ObjectMeta { name: Some(name.to_owned()), labels, ..ObjectMeta::default() };
        let (all, wanted) = (
            Api::all(context.cluster.client.clone()),
            Namespace { metadata, ..Namespace::default() },
        );
        match all.create(&PostParams::default(), &wanted).await {
            Err(error) if !is_status(&error, 409) => Err(failed("create its namespace")(error)),
            _ => Ok(()),
        }
    }

    /// An object that has read a state in this cluster is left as it is.
    async fn restore_object(&self, objects: &Api<Terraform>, name: &str) -> kube::Result<()> {
        let old = &self.record.object;
        let present = match objects.get_opt(name).await? {
            Some(present) => present,
            None => {
                let mut new = old.clone();
                (new.metadata.uid, new.status, new.spec.suspend) = (None, None, Some(true));
                new.annotations_mut().insert(RESTORING.to_owned(), "true".to_owned());
                let params =
                    PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false };
                objects.create(&params, &new).await?
            }
        };
        let is_ours = present.annotations().contains_key(RESTORING);
        if !is_ours && present.status.as_ref().is_some_and(|status| status.state.is_some()) {
            return Ok(());
        }
        // Its Secrets and ConfigMaps may not be back yet, so its first change waits for a person.
        let mut status = json!(old.status);
        status["adopted"] = true.into();
        objects
            .patch_status(name, &PatchParams::default(), &Patch::Merge(json!({ "status": status })))
            .await?;
        let uids = Vec::from_iter(
            old.annotations().get(RESTORED_FROM).cloned().into_iter().chain(old.uid()),
        );
        let annotations = json!({ RESTORED_FROM: uids.join(","), RESTORING: null, RECONCILE_REQUEST: Timestamp::now() });
        let mut change = json!({ "metadata": { "annotations": annotations } });
        if is_ours {
            change["spec"] = json!({ "suspend": old.spec.suspend });
        }
        merge(objects, name, change).await.map(drop)
    }
}
