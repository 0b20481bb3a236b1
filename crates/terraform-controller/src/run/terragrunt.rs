//! What a Terragrunt unit's job needs besides a module's, and the job that finds a source's units.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use kube::ResourceExt;
use nigari_api::{
    Reason, Terraform,
    names::{READS_OUTPUTS_OF, is_name},
    run::Trigger,
    terraform::Terragrunt,
};
use nigari_base::{
    digest::{random_hex, sha256},
    errors::error_chain,
    spool::Spool,
};
use nigari_kube_ext::{
    key::{Key, dependency_keys},
    problem::Problem,
};
use nigari_protocol::{
    Artifact, EngineRelease, Job, Parent,
    client::{self, Client},
    event::Kind,
};
use nigari_source::{Snapshot, unit::Unit};
use nigari_tofu::terragrunt::discovery::DISCOVERY_LIMIT;
use serde_json::json;
use tokio::time::timeout;

use super::{RunServices, RunTasks, job, masking::secret_environment};
use crate::{downloads::Programs, inputs::get_terraform, model::Files};

/// Terragrunt evaluates a dependency's own dependencies too, so all of them are looked up.
const MAX_PARENTS: usize = 1000;
/// For a slot and a runner, besides the discovery itself.
const START_LIMIT: Duration = Duration::from_mins(3);

pub(super) fn on_wire(terragrunt: &Terragrunt) -> nigari_protocol::Terragrunt {
    let release = terragrunt.version.clone().map(|version| EngineRelease {
        program: "terragrunt".to_owned(),
        key: sha256(json!([version, terragrunt.sha256]).to_string().as_bytes()),
        version,
    });
    nigari_protocol::Terragrunt {
        release,
        excluded: terragrunt.excluded == Some(true),
        ..Default::default()
    }
}

/// The units in the object's namespace that it depends on, the nearest first.
pub(super) async fn parents(
    services: &RunServices,
    object: &Terraform,
) -> Result<Vec<Parent>, Problem> {
    let look_up = |key: Key| async move { get_terraform(&services.cluster, &key).await };
    let on_wire = |parent: Terraform| Parent {
        path: parent.spec.path.as_deref().unwrap_or_default().trim_start_matches('/').to_owned(),
        state: job::state_lease(services, &parent),
        trace_key: job::trace_key(services, &parent),
        secret_traces: parent.status.map(|it| it.secret_traces).unwrap_or_default(),
    };
    units_above(object, look_up, on_wire).await
}

async fn units_above<F: Future<Output = Result<Option<Terraform>, Problem>>, T>(
    object: &Terraform,
    look_up: impl Fn(Key) -> F,
    keep: impl Fn(Terraform) -> T,
) -> Result<Vec<T>, Problem> {
    let own = Key::of(object);
    let of_copy =
        object.annotations().get(READS_OUTPUTS_OF).into_iter().flat_map(|it| it.split(','));
    let mut pending =
        VecDeque::from_iter(of_copy.map(|name| own.sibling(name)).chain(dependency_keys(object)));
    let (mut seen, mut parents) = (BTreeSet::new(), Vec::new());
    while let Some(key) = pending.pop_front() {
        if key.namespace != own.namespace || !is_name(&key.name) || !seen.insert(key.clone()) {
            continue;
        }
        if seen.len() > MAX_PARENTS {
            let message = format!(
                "The unit depends on over {MAX_PARENTS} objects, directly or through other units. \
                 Take out of dependsOn those whose outputs are not read"
            );
            return Err(Problem::permanent(Reason::InvalidSpec, message));
        }
        let found = look_up(key).await?;
        let Some(parent) = found.filter(|it| it.spec.terragrunt.is_some()) else { continue };
        pending.extend(dependency_keys(&parent));
        parents.push(keep(parent));
    }
    Ok(parents)
}

fn failed(why: impl std::fmt::Display) -> Problem {
    Problem::permanent(Reason::GeneratorFailed, format!("Cannot find the Terragrunt units: {why}"))
}

impl RunTasks {
    /// The units below the path of `object`, which need not be stored. They are found in a runner
    /// like its own, which takes one of its namespace's slots.
    pub async fn discover(
        &self,
        object: &Terraform,
        files: &Files,
        snapshot: &Snapshot,
    ) -> Result<Vec<Unit>, Problem> {
        let (services, key) = (&*self.services, Key::of(object));
        let mut terragrunt = on_wire(&object.spec.terragrunt.clone().unwrap_or_default());
        terragrunt.discover = true;
        let id = random_hex(8).map_err(failed)?;
        let job = Job {
            directory: services.runners.directory(&key).display().to_string(),
            module: object.spec.path.clone().unwrap_or_default(),
            environment: job::environment(services, object),
            secret_environment: secret_environment(&services.cluster, object)
                .await?
                .into_keys()
                .collect(),
            files: job::mapped_on_wire(files),
            cli_config: files.cli_config.0.clone(),
            private_home: services.settings.process().is_some(),
            terragrunt: Some(terragrunt),
            owner: id.clone(),
            run_id: id,
            ..Job::default()
        };
        let mut loan = services.runners.borrow(object).map_err(failed)?;
        let work = async {
            let mut slot = services.queue.join(&key.namespace, Trigger::SourceChanged);
            slot.called().await;
            let client = loan.connect(&services.trust).await.map_err(failed)?;
            let found = converse(services, &client, object, &job, snapshot).await;
            // Without this, the runner is removed all the same.
            let _ = client.acknowledge(&job.run_id, false).await;
            found.map_err(|error| failed(error_chain(&error)))?.map_err(failed)
        };
        let limit = START_LIMIT + DISCOVERY_LIMIT;
        let found = timeout(limit, work).await;
        let found = found.unwrap_or_else(|_| {
            Err(failed(format!("no answer within {limit:?}{}", loan.obstacle())))
        });
        loan.give_back().await;
        found
    }
}

async fn converse(
    services: &RunServices,
    client: &Client,
    object: &Terraform,
    job: &Job,
    snapshot: &Snapshot,
) -> Result<Result<Vec<Unit>, String>, client::Error> {
    let (id, namespace) = (&job.run_id, Key::of(object).namespace);
    let files = client::Files {
        source: snapshot.archive(),
        variables: Spool::default(),
        plan: Spool::default(),
    };
    client.start(job.clone(), files).await?;
    let mut events = client.watch(id, 0).await?;
    while let Some(event) = events.message().await? {
        match event.kind {
            Some(Kind::Wanted(wanted)) => {
                let file = services
                    .downloads
                    .answer(&namespace, &wanted, &Programs::of(&object.spec))
                    .await;
                client.supply(id, event.position, file).await?;
            }
            Some(Kind::Finished(finished)) if let Some(failure) = finished.failure.clone() => {
                return Ok(Err(failure.message));
            }
            _ => {}
        }
    }
    let units = client.fetch(id, Artifact::Units).await?.read()?;
    Ok(serde_json::from_slice(&units).map_err(|error| error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The unit `u-N` depends on `u-(N-1)`.
    fn unit(number: usize) -> Terraform {
        let below =
            Vec::from_iter(number.checked_sub(1).map(|it| json!({ "name": format!("u-{it}") })));
        let spec = json!({ "interval": "1h", "terragrunt": {}, "dependsOn": below });
        let mut unit =
            Terraform::new(&format!("u-{number}"), serde_json::from_value(spec).unwrap());
        unit.metadata.namespace = Some("team".to_owned());
        unit
    }

    #[tokio::test]
    async fn a_unit_gets_all_of_its_dependencies_or_is_refused() {
        let look_up = |key: Key| async move { Ok(Some(unit(key.name[2..].parse().unwrap()))) };
        let found = units_above(&unit(MAX_PARENTS), look_up, drop).await;
        assert_eq!(found.unwrap().len(), MAX_PARENTS);
        let refusal = units_above(&unit(MAX_PARENTS + 1), look_up, drop).await.unwrap_err();
        assert!(refusal.permanent && refusal.message.contains("over 1000 objects"));
    }
}
