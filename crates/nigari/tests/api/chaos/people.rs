//! What users do meanwhile: edit, commit, read and approve plans, open and close shells.
//!
//! They mend only what status asks them to: they restore a rescued state, and look for what is in
//! doubt.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io::Write,
};

use fastrand::Rng;
use kube::ResourceExt;
use nigari_api::{
    Terraform,
    names::{CHECKED_RUN, RUN_RESULT},
};
use serde_json::{Value, json};

use super::{faults::Rig, verdict};
use crate::{
    state_store::{advice, lose_namespace},
    support::{
        attempt,
        space::{Stack, condition},
    },
    terminals::garden::{Project, binding, merged, terminals},
};

/// The object under `auto`. Its state is in slices.
pub const LARGE: &str = "auto";
pub const MANUAL: [&str; 2] = ["manual-a", "manual-b"];
const MOST_SHELLS: usize = 2;

pub struct People {
    pub stacks: Vec<Stack>,
    /// The stamps of the plans that someone has read and approved.
    pub approved: HashSet<String>,
    /// The cut-off runs whose doubts someone has looked into.
    pub looked_into: HashSet<String>,
    pub shells_opened: usize,
    pub states_restored: usize,
    pub project: Project,
    /// Whether each plan that has been seen is one that nobody will approve.
    dislikes: HashMap<String, bool>,
    texts: BTreeMap<String, u32>,
    version: u32,
    revision: String,
    chance: Rng,
}

fn variables(name: &str, text: u32) -> Value {
    json!([{ "name": "name", "value": name }, { "name": "text", "value": text.to_string() }])
}

/// Deletes the object's untracked things only if status lists them, and then lets it go on.
async fn delete_what_is_in_doubt(rig: &Rig, object: &Terraform) {
    let (name, status) = (object.name_any(), object.status.as_ref().unwrap());
    if status.in_doubt.iter().any(|doubt| doubt.address == "terraform_data.thing") {
        let lines =
            verdict::untracked(rig, &name).await.into_iter().map(|it| format!("remove {it} 0\n"));
        let ledger = std::fs::File::options()
            .append(true)
            .create(true)
            .open(rig.world.scratch.path("ledger"));
        ledger.unwrap().write_all(String::from_iter(lines).as_bytes()).unwrap();
    }
    let answer = json!({ "metadata": { "annotations": { CHECKED_RUN: status.cut_off_run } } });
    rig.world.merge::<Terraform>(&name, answer).await;
}

impl People {
    pub async fn arrive(rig: &Rig, chance: Rng) -> Self {
        let mut stacks = Vec::new();
        for name in [LARGE].into_iter().chain(MANUAL) {
            let approval = if MANUAL.contains(&name) { "" } else { "auto" };
            let spec = json!({ "approvePlan": approval, "retryInterval": "1s", "vars": variables(name, 0) });
            stacks.push(rig.world.named(name, spec).await);
        }
        Self {
            texts: stacks.iter().map(|stack| (stack.name.clone(), 0)).collect(),
            stacks,
            approved: HashSet::new(),
            looked_into: HashSet::new(),
            shells_opened: 0,
            states_restored: 0,
            project: Project::create(&rig.admin).await,
            dislikes: HashMap::new(),
            version: 0,
            revision: rig.world.scratch.revision().await,
            chance,
        }
    }

    /// Loses the namespace, brings the same objects back, and does what their status says.
    pub async fn start_over(&self, rig: &Rig) {
        let objects = rig.world.list::<Terraform>("").await;
        lose_namespace(&rig.world).await;
        for (stack, object) in self.stacks.iter().zip(objects) {
            let spec = merged(json!(object.spec), json!({ "approvePlan": "auto" }));
            rig.world.put::<Terraform>(&stack.name, json!({ "spec": spec })).await;
            let message = stack.until_stalled("StateChanged").await;
            stack.runs().await;
            rig.world.exits(0, advice(&message)).await;
            stack.until_reason("TerraformPlannedNoChanges").await;
        }
    }

    /// What the stamp of an object's resource should start with.
    pub fn wanted(&self, name: &str) -> String {
        format!("{name}/{}/{}@", self.texts[name], self.version)
    }

    /// Returns whether all is done. People who are not `restless` start nothing new.
    pub async fn take_turn(&mut self, rig: &Rig, restless: bool) -> bool {
        if restless && self.chance.u32(..300) == 0 {
            self.version += 1;
            self.revision =
                rig.world.scratch.commit(&[("version", &self.version.to_string())]).await;
        }
        let mut is_done = self.tend_shells(restless).await;
        for stack in self.stacks.clone() {
            let object = stack.get().await;
            let pending = object.status.as_ref().and_then(|it| it.plan.pending.as_ref());
            let is_refused = restless
                && pending.is_some_and(|id| {
                    *self
                        .dislikes
                        .entry(format!("{} {id}", stack.name))
                        .or_insert(self.chance.u32(..4) == 0)
                });
            let is_in_doubt = object.status.as_ref().is_some_and(|it| it.cut_off_run.is_some());
            let is_ours = MANUAL.contains(&&*stack.name) && !is_in_doubt;
            if is_ours
                && !is_refused
                && pending.is_some()
                && pending != object.spec.approve_plan.as_ref()
            {
                self.review(&stack, &object).await;
            }
            let is_settled = self.tend(rig, &object).await;
            let patience = if is_settled {
                5
            } else if is_refused {
                30
            } else {
                200
            };
            if restless && self.chance.u32(..patience) == 0 {
                let text = self.texts.get_mut(&stack.name).unwrap();
                *text += 1;
                stack.edit(json!({ "vars": variables(&stack.name, *text) })).await;
            }
            is_done &= is_settled;
        }
        is_done
    }

    async fn tend(&mut self, rig: &Rig, object: &Terraform) -> bool {
        let status = object.status.clone().unwrap_or_default();
        if let Some(run) = status.cut_off_run.as_ref().filter(|_| status.plan.pending.is_some())
            && self.looked_into.insert(run.clone())
        {
            delete_what_is_in_doubt(rig, object).await;
        }
        let stalled = condition(&status, "Stalled").filter(|it| it.reason == "StateNotWritten");
        if let Some(advice) = stalled.and_then(|it| it.message.split('`').nth(1)) {
            let mut restore = rig.world.cli(advice.trim_start_matches("nigari"));
            let restored = attempt(restore.env("KUBECONFIG", &rig.admin.kubeconfig), "").await;
            if restored.is_ok() {
                self.states_restored += 1;
            }
        }
        status.observed_generation == object.metadata.generation
            && status.last_attempted_revision.as_ref() == Some(&self.revision)
            && status.active_run.is_none()
            && condition(&status, "Ready").is_some_and(|it| it.status == "True")
    }

    /// Some plans are left waiting for a while, so that edits overtake them.
    async fn review(&mut self, stack: &Stack, object: &Terraform) {
        if self.chance.u32(..4) > 0 {
            return;
        }
        // It may have been superseded just now.
        let Ok(Some(plan)) = nigari_store::bundle::readable_plan(&stack.space.client, object).await
        else {
            return;
        };
        // The new value is the only stamp that is not followed by an arrow.
        let new_values = plan
            .lines()
            .filter(|line| line.contains(" input "))
            .filter_map(|line| line.trim_end().strip_suffix('"'));
        let stamps =
            new_values.filter_map(|line| line.rsplit('"').next()).filter(|it| !it.contains(' '));
        self.approved.extend(stamps.map(str::to_owned));
        stack.approve(object.status.as_ref().unwrap().plan.pending.as_ref().unwrap()).await;
    }

    /// Returns whether none is left. Admission refuses every request while the manager is down.
    async fn tend_shells(&mut self, restless: bool) -> bool {
        if restless && self.chance.u32(..5) > 0 {
            return false;
        }
        let path = terminals(&self.project.name);
        let open = self.project.get(&path).await["items"].as_array().cloned().unwrap_or_default();
        if restless && open.len() < MOST_SHELLS {
            let wide =
                merged(binding("ClusterRoleBinding", "edit"), json!({ "nameSuffix": "wide" }));
            let rights = json!({ "roleBindings": [binding("RoleBinding", "view"), wide] });
            let shell = self.project.manifest(json!({ "target": { "authorization": rights } }));
            self.shells_opened +=
                usize::from(self.project.send("POST", &path, &shell).await.is_ok());
        } else if let Some(shell) = self.chance.choice(&open) {
            let path = format!("{path}/{}", shell["metadata"]["name"].as_str().unwrap());
            let _ = self.project.send("DELETE", &path, &Value::Null).await;
        }
        open.is_empty()
    }

    pub async fn outlook(&self) -> String {
        let space = &self.stacks[0].space;
        let statuses =
            Vec::from_iter(space.list::<Terraform>("").await.into_iter().map(|it| it.status));
        let open = space.list::<nigari_api::Run>(&format!("!{RUN_RESULT}")).await;
        format!(
            "{:#}",
            json!([statuses, open, self.project.get(&terminals(&self.project.name)).await])
        )
    }
}
