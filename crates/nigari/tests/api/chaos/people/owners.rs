//! Those who edit, commit, read and approve plans, and promote.
//!
//! They mend only what status asks them to: they restore a rescued state, and look for what is in
//! doubt.

use std::collections::{BTreeSet, HashMap, HashSet};

use fastrand::Rng;
use futures::future::join_all;
use kube::ResourceExt;
use nigari_api::{
    Approval, Promotion, Terraform, TerraformSet, names::CHECKED_RUN, set::PromotionSpec,
};
use serde_json::{Value, json};

use super::person;
use crate::{
    chaos::{
        ledger,
        site::{Site, stored_state, tracked_thing},
    },
    sets::{member, put_set, two_stages},
    state_store::{advice, lose_namespace},
    support::space::{Stack, condition},
    terminals::garden::merged,
    world::World,
};

/// Under `auto`, with a state in slices.
pub const LARGE: &str = "large";
const AUTO: &str = "auto";
const MANUAL: &str = "manual";
/// It has `auto` too, which must not count.
const QUORUM: &str = "quorum";
/// The members of the set's two stages. The second waits for a person.
pub const DEV: &str = "dev";
pub const PROD: &str = "prod";
const APPROVERS: [&str; 2] = ["ann", "bob"];

pub struct Owners<'a> {
    pub stacks: Vec<Stack>,
    /// Who has read and approved the plan with each stamp.
    pub approved: HashMap<String, BTreeSet<&'static str>>,
    /// The versions that someone has asked to have in prod.
    pub promoted: HashSet<u32>,
    pub states_restored: usize,
    site: &'a Site,
    /// The cut-off runs whose doubts someone has looked into.
    looked_into: HashSet<String>,
    /// Whether each plan that has been seen is one that will not get its approvals.
    dislikes: HashMap<String, bool>,
    texts: HashMap<String, u32>,
    /// Each namespace's commits. A commit's version is its index.
    revisions: HashMap<String, Vec<String>>,
    /// How long the ledger was at the last change that may have cancelled a run.
    disturbed_at: usize,
    chance: Rng,
}

fn variables(name: &str, text: u32) -> Value {
    json!([{ "name": "name", "value": name }, { "name": "text", "value": text.to_string() }])
}

impl<'a> Owners<'a> {
    pub async fn arrive(site: &'a Site, chance: Rng) -> Self {
        let Site { vault, office, platform, .. } = site;
        let spec = |name, approval| json!({ "approvePlan": approval, "retryInterval": "1s", "vars": variables(name, 0) });
        let quorum = json!({ "guard": { "approval": { "count": APPROVERS.len() } } });
        let stacks = vec![
            vault.named(LARGE, spec(LARGE, "auto")).await,
            office.named(AUTO, spec(AUTO, "auto")).await,
            office.named(MANUAL, spec(MANUAL, "")).await,
            office.named(QUORUM, merged(spec(QUORUM, "auto"), quorum)).await,
            member(platform, DEV),
            member(platform, PROD),
        ];
        let mut set = two_stages(platform, json!({ "manual": true }));
        set["generators"] = json!([{ "list": [{ "env": DEV }, { "env": PROD }] }]);
        set["template"] = json!({
            "metadata": { "name": "<< .env >>", "labels": { "env": "<< .env >>" } },
            "spec": merged(spec("<< .env >>", "auto"), json!({ "interval": "1h" })),
        });
        put_set(platform, &set).await;
        let mut revisions = HashMap::new();
        for team in [vault, office, platform] {
            revisions.insert(team.name.clone(), vec![team.scratch.revision().await]);
        }
        Self {
            texts: stacks.iter().map(|stack| (stack.name.clone(), 0)).collect(),
            stacks,
            approved: HashMap::new(),
            promoted: HashSet::new(),
            states_restored: 0,
            site,
            looked_into: HashSet::new(),
            dislikes: HashMap::new(),
            revisions,
            disturbed_at: 0,
            chance,
        }
    }

    /// Loses two namespaces, brings the same objects back, and does what their status says.
    pub async fn start_over(&self) {
        let start_over = async |team: &World| {
            let objects = team.list::<Terraform>("").await;
            lose_namespace(team).await;
            let bring_back = async |object: &Terraform| {
                let stack = team.stack(&object.name_any(), json!(object.spec), json!({})).await;
                let message = stack.until_stalled("StateChanged").await;
                stack.runs().await;
                self.site.cli(&stack, advice(&message)).await.unwrap();
                stack.until_reason("TerraformPlannedNoChanges").await;
            };
            join_all(objects.iter().map(bring_back)).await;
        };
        tokio::join!(start_over(&self.site.vault), start_over(&self.site.office));
    }

    /// What the stamp of an object's resource should start with.
    pub fn wanted(&self, stack: &Stack) -> String {
        let version = self.revisions[&stack.space.name].len() - 1;
        format!("{}/{}/{version}@", stack.name, self.texts[&stack.name])
    }

    /// How many people must approve a plan of this object.
    pub fn approvals_needed(name: &str) -> usize {
        match name {
            MANUAL => 1,
            QUORUM => APPROVERS.len(),
            _ => 0,
        }
    }

    fn once_in(&mut self, turns: u32) -> bool {
        self.chance.u32(..turns) == 0
    }

    /// Like `once_in`, but only if something has been applied since the last time. Or else changes
    /// would come faster than a slow machine can plan them.
    fn disturbs(&mut self, turns: u32) -> bool {
        self.once_in(turns) && {
            let lines = self.site.system.scratch.ledger().len();
            std::mem::replace(&mut self.disturbed_at, lines) < lines
        }
    }

    /// Returns whether all has settled.
    pub async fn take_turn(&mut self, is_calm: bool) -> bool {
        let site = self.site;
        let is_restless = !is_calm || ledger::pooled(&site.system.scratch) == 0;
        let (objects, mut settled) = (site.objects().await, HashSet::new());
        for stack in self.stacks.clone() {
            let Some(object) = objects.iter().find(|it| it.name_any() == stack.name) else {
                continue;
            };
            let is_disliked = self.review(&stack, object, is_restless).await;
            self.mend(&stack, object).await;
            let is_settled = self.is_settled(object);
            settled.extend(is_settled.then(|| stack.name.clone()));
            let edits = match &*stack.name {
                DEV | PROD => false,
                LARGE if is_settled => self.once_in(30),
                _ if is_settled => self.once_in(4),
                _ if is_disliked => self.once_in(15),
                _ => self.disturbs(300),
            };
            if is_restless && edits {
                let text = self.texts.get_mut(&stack.name).unwrap();
                *text += 1;
                stack.edit(json!({ "vars": variables(&stack.name, *text) })).await;
            }
        }
        if self.once_in(5) {
            self.promote().await;
        }
        let commits = [
            (&site.vault, self.disturbs(600)),
            (&site.office, self.disturbs(200)),
            (&site.platform, self.disturbs(if settled.contains(DEV) { 25 } else { 300 })),
        ];
        for (team, commits) in commits {
            if is_restless && commits {
                let revisions = self.revisions.get_mut(&team.name).unwrap();
                let version = revisions.len().to_string();
                revisions.push(team.scratch.commit(&[("version", &version)]).await);
            }
        }
        !is_restless && settled.len() == self.stacks.len()
    }

    fn is_settled(&self, object: &Terraform) -> bool {
        let Some(status) = &object.status else { return false };
        let latest = self.revisions[&object.namespace().unwrap()].last();
        status.observed_generation == object.metadata.generation
            && status.last_attempted_revision.as_ref() == latest
            && status.active_run.is_none()
            && condition(status, "Ready").is_some_and(|it| it.status == "True")
    }

    async fn mend(&mut self, stack: &Stack, object: &Terraform) {
        let Some(status) = &object.status else { return };
        let scratch = &self.site.system.scratch;
        if let Some(run) = status.cut_off_run.as_ref().filter(|_| status.plan.pending.is_some())
            && !self.site.is_haunted.get()
            && self.looked_into.insert(run.clone())
        {
            // An untracked thing is deleted only if status lists it.
            if status.in_doubt.iter().any(|doubt| doubt.address == "terraform_data.thing") {
                let (deeds, state) = (ledger::deeds(scratch), stored_state(stack).await);
                let tracked = tracked_thing(&state).map(|it| it.0);
                let thing = ledger::existing(&deeds).remove(&*stack.name);
                thing
                    .filter(|it| Some(&*it.id) != tracked)
                    .inspect(|it| ledger::remove(scratch, it));
            }
            stack.annotate(CHECKED_RUN, run).await;
        }
        if let Some(stalled) =
            condition(status, "Stalled").filter(|it| it.reason == "StateNotWritten")
        {
            let restored = self.site.cli(stack, advice(&stalled.message)).await;
            self.states_restored += usize::from(restored.is_ok());
        }
    }

    /// Returns whether the plan is one that is left an approval short, so that an edit overtakes it.
    async fn review(&mut self, stack: &Stack, object: &Terraform, is_restless: bool) -> bool {
        let needed = Self::approvals_needed(&stack.name);
        let status = object.status.as_ref().filter(|it| needed > 0 && it.cut_off_run.is_none());
        let Some(plan) = status.map(|it| &it.plan) else { return false };
        let Some((id, saved)) = plan.pending.as_ref().zip(plan.saved.as_ref()) else {
            return false;
        };
        let whim = self.once_in(4);
        let is_disliked = *self.dislikes.entry(saved.digest.clone()).or_insert(whim) && is_restless;
        // The same person may well approve again, which must not count.
        let approver = self.chance.choice(&APPROVERS[..needed - usize::from(is_disliked)]);
        let is_approved =
            plan.approved_by.is_some() || object.spec.approve_plan.as_ref() == Some(id);
        let Some(approver) = approver.filter(|_| !is_approved && self.once_in(3)) else {
            return is_disliked;
        };
        // It may have been superseded just now.
        if let Ok(Some(text)) =
            nigari_store::bundle::readable_plan(&stack.space.client, object).await
        {
            for stamp in ledger::stamps_in(&text) {
                self.approved.entry(stamp.to_owned()).or_default().insert(approver);
            }
            match &*stack.name {
                QUORUM => {
                    let approval = json!(Approval::of(object, saved, approver));
                    self.submit(approver, &stack.space.name, "approvals", approval).await;
                }
                _ => stack.approve(id).await,
            }
        }
        is_disliked
    }

    /// Asks for the revision that waits, and now and then for the latest, which may be unproven.
    async fn promote(&mut self) {
        let set: TerraformSet = self.site.platform.api().get("platform").await.unwrap();
        let Some(status) = set.status else { return };
        let Some(prod) = status.stages.last() else { return };
        let wanted = if self.once_in(10) { &status.latest } else { &prod.offered };
        let Some(wanted) = wanted.as_ref().filter(|it| Some(*it) != prod.pin.as_ref()) else {
            return;
        };
        let revisions = &self.revisions[&self.site.platform.name];
        self.promoted
            .insert(revisions.iter().position(|it| *it == wanted.revision).unwrap() as u32);
        self.ask_for(&wanted.revision, prod.pin.as_ref().map(|it| it.revision.clone())).await;
    }

    pub async fn ask_for(&self, revision: &str, from: Option<String>) {
        let spec = PromotionSpec {
            set: "platform".into(),
            stage: PROD.into(),
            revision: revision.into(),
            from,
            promoter: "cy".into(),
            ..PromotionSpec::default()
        };
        let metadata = json!({ "metadata": { "name": null, "generateName": "prod-" } });
        let promotion = merged(json!(Promotion::new("", spec)), metadata);
        self.submit("cy", &self.site.platform.name, "promotions", promotion).await;
    }

    /// A new API server refuses for a moment, until it has loaded the admission policies.
    async fn submit(&self, user: &str, namespace: &str, kind: &str, body: Value) {
        let path = format!("/apis/nigari.dev/v1alpha1/namespaces/{namespace}/{kind}");
        if let Err(refusal) = person(&self.site.admin, user).send("POST", &path, &body).await {
            println!("{user} could not create {kind}: {}", refusal.message);
        }
    }
}
