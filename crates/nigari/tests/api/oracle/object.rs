//! The side that runs a module as a `Terraform` object, under a manager of its own.

use std::{fs, io::Read, net::Ipv4Addr};

use flate2::read::GzDecoder;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use nigari_api::terraform::TerraformStatus;
use serde_json::{Map, Value, json};

use super::{
    bare::{Plan, Remains},
    inputs::{Inputs, Repository},
    site::{Cloud, Site},
    trial::Approval,
};
use crate::{
    support::{
        attempt, eventually,
        flux::{Flux, source_ref},
        space::{Space, Stack, condition, ready},
    },
    world::{World, shared_kubeconfig},
};

pub struct Object {
    world: World,
    site: Site,
    /// Without it, the source is `spec.git`.
    flux: Option<Flux>,
    approval: Approval,
    /// The inputs of the step before, and the status that it ended with.
    before: Option<Inputs>,
    status: TerraformStatus,
}

/// A runner's environment, as a `runnerPodTemplate`.
pub fn pod_template(environment: &[(&str, String)]) -> Value {
    let entries = environment.iter().map(|(name, value)| json!({ "name": name, "value": value }));
    json!({ "spec": { "env": Vec::from_iter(entries) } })
}

/// The copy of the plan `id` that is kept for other tools under `name`.
pub async fn plan_copy(space: &Space, name: &str, id: &str) -> Vec<u8> {
    let label = format!("infra.contrib.fluxcd.io/plan-name={name}");
    let mut slices = eventually(&format!("plan {id} is copied"), async || {
        let slices = space.list::<Secret>(&label).await;
        let is_current = slices.iter().all(|it| it.annotations()["savedPlan"] == id);
        (is_current && !slices.is_empty()).then_some(slices)
    })
    .await;
    slices.sort_by_key(|it| (it.name_any().len(), it.name_any()));
    let packed =
        Vec::from_iter(slices.into_iter().flat_map(|it| it.data.unwrap()["tfplan"].0.clone()));
    let mut plan = Vec::new();
    GzDecoder::new(&packed[..]).read_to_end(&mut plan).unwrap();
    plan
}

/// An outputs Secret, as `output -json` would print it.
pub async fn outputs(space: &Space, name: &str) -> Value {
    let Some(secret) = space.api::<Secret>().get_opt(name).await.unwrap() else { return json!({}) };
    let marked = secret.annotations().get("nigari.dev/sensitive-outputs").cloned();
    let data = secret.data.unwrap_or_default();
    let parsed = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap();
    let mut outputs = Map::new();
    for (key, value) in data.iter().filter(|(key, _)| !key.ends_with("__type")) {
        let (kind, value) = match data.get(&format!("{key}__type")) {
            Some(kind) => (parsed(&kind.0), parsed(&value.0)),
            None => (json!("string"), json!(str::from_utf8(&value.0).unwrap())),
        };
        let is_sensitive = marked.iter().flat_map(|it| it.split(',')).any(|it| it == key);
        outputs.insert(
            key.clone(),
            json!({ "sensitive": is_sensitive, "type": kind, "value": value }),
        );
    }
    outputs.into()
}

impl Object {
    pub async fn start(uses_flux: bool, approval: Approval, cloud: Cloud) -> Self {
        let mut world = World::without_manager(shared_kubeconfig().await).await;
        let site = Site::prepare(&world.scratch, cloud).await;
        world.start_manager("--log-level=info").await;
        let flux =
            if uses_flux { Some(Flux::serve(Ipv4Addr::LOCALHOST.into()).await) } else { None };
        Self { world, site, flux, approval, before: None, status: TerraformStatus::default() }
    }

    /// Makes the edits, and leaves it to Nigari to notice them.
    pub async fn run(
        &mut self,
        repository: &Repository,
        inputs: &Inputs,
    ) -> Result<Remains, String> {
        let app = self.edit(repository, inputs).await;
        let revision = repository.revision().await;
        // Status does not say which version of a Secret it describes.
        let needs_run = self.before.as_ref().is_some_and(|it| it.secrets != inputs.secrets);
        let mut status = self.until_settled(&app, &revision, needs_run, None).await?;
        if let Some(id) = status.plan.pending.clone() {
            if self.approval == Approval::Auto {
                return Err(ready(&status).message.clone());
            }
            self.lose_runner().await;
            app.approve(&id).await;
            status = self.until_settled(&app, &revision, true, Some(&id)).await?;
        } else if self.approval == Approval::Manual && self.has_applied(&status) {
            return Err("a plan was applied without approval".into());
        }

        let plan = match status.plan.last_applied.as_ref().filter(|_| self.has_applied(&status)) {
            Some(id) => {
                let copy = plan_copy(&self.world, "app.json", id).await;
                Plan::Json(serde_json::from_slice(&copy).unwrap())
            }
            None => Plan::Empty,
        };
        (self.before, self.status) = (Some(inputs.clone()), status);
        Ok(Remains {
            plan,
            state: attempt(&mut self.world.cli("state pull app"), "").await.ok(),
            outputs: outputs(&self.world, "outputs").await,
            effects: self.site.effects(&self.world.scratch),
        })
    }

    fn has_applied(&self, status: &TerraformStatus) -> bool {
        status.plan.last_applied != self.status.plan.last_applied
    }

    /// Each of these writes changes nothing unless its part of the inputs has changed.
    async fn edit(&self, repository: &Repository, inputs: &Inputs) -> Stack {
        self.world.put_secret("variables", json!(inputs.secrets)).await;
        let source = match &self.flux {
            Some(flux) => {
                flux.publish(&self.world, "GitRepository", "infra", &repository.artifact().await)
                    .await;
                source_ref("GitRepository", "infra")
            }
            None => {
                let reference = json!({ "branch": inputs.branch });
                json!({ "git": { "url": repository.url(), "ref": reference, "interval": "1s" } })
            }
        };
        let vars = inputs.vars.iter().map(|(name, value)| json!({ "name": name, "value": value }));
        let mut spec = json!({
            "path": inputs.path,
            "workspace": inputs.workspace,
            "vars": Vec::from_iter(vars),
            "varsFrom": [{ "kind": "Secret", "name": "variables" }],
            "tfVarsFiles": inputs.var_files,
            "destroy": inputs.destroy,
            "runnerPodTemplate": pod_template(&self.site.environment()),
            "storeReadablePlan": "json",
            "writeOutputsToSecret": { "name": "outputs" },
        });
        if self.approval == Approval::Auto {
            spec["approvePlan"] = "auto".into();
        }
        self.world.stack("app", source, spec).await
    }

    /// Waits until the object is ready at `revision`, has a plan that awaits approval, or fails.
    async fn until_settled(
        &self,
        app: &Stack,
        revision: &str,
        needs_run: bool,
        approved: Option<&String>,
    ) -> Result<TerraformStatus, String> {
        let settled = |status: &TerraformStatus| {
            let (ready, has_run) = (ready(status), status.last_run != self.status.last_run);
            match &*ready.status {
                "True" => ready.message.ends_with(revision) && (has_run || !needs_run),
                "False" => has_run || condition(status, "Stalled").is_some(),
                _ => {
                    ready.reason == "TerraformPlannedWithChanges"
                        && status.plan.pending.as_ref().is_some_and(|id| Some(id) != approved)
                }
            }
        };
        let status = app.until(&format!("it has dealt with {revision}"), settled).await;
        match ready(&status) {
            failed if failed.status == "False" => {
                Err(format!("{}: {}", failed.reason, failed.message))
            }
            _ if approved.is_some() && status.plan.last_applied.as_ref() != approved => {
                Err(format!("the approved plan was not applied: {}", ready(&status).message))
            }
            _ => Ok(status),
        }
    }

    /// The apply must get by without the process and the disk that planned, as in a new pod.
    async fn lose_runner(&self) {
        let is_gone = async || {
            let removed = fs::remove_dir_all(self.world.scratch.path("data/work"));
            removed.is_ok() || !self.world.scratch.path("data/work").exists()
        };
        eventually("the runner that planned has gone", async || {
            (self.world.runners().is_empty() && is_gone().await).then_some(())
        })
        .await;
    }
}
