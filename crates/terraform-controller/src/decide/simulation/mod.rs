//! Tests `decide` and `status` under random edits, commits, approvals, crashes and stale reads.
//!
//! Two managers act at once. Each pass is split into reading, acting and writing, and anything can
//! happen in between. `runners` simulates the runners and the cloud, and checks the invariants.

mod managers;
mod runners;

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use jiff::Timestamp;
use nigari_api::{
    Terraform,
    names::{CANCEL, RECONCILE_REQUEST, REPLAN, TERRAFORM_FINALIZER},
    terraform::TerraformStatus,
};
use serde_json::json;

use self::{
    managers::{Manager, Record},
    runners::Cloud,
};

const EVENTS: usize = 600;
const SETTLING_ROUNDS: usize = 200;

struct Simulation {
    chance: Rng,
    now: Timestamp,
    /// Every version of the object. The index is its resourceVersion.
    versions: Vec<Terraform>,
    /// Whether the API server refuses a write that is based on an old version.
    checks_versions: bool,
    runs: BTreeMap<String, Record>,
    managers: [Manager; 2],
    cloud: Cloud,
    commit: u32,
    /// Few values, so that inputs return to earlier ones.
    module: u32,
}

impl Simulation {
    fn new(seed: u64, checks_versions: bool) -> Self {
        let mut chance = Rng::with_seed(seed);
        let is_automatic = chance.u32(..4) == 0;
        let object = json!({
            "metadata": { "name": "app", "generation": 1, "finalizers": [TERRAFORM_FINALIZER] },
            "spec": { "interval": "10m", "approvePlan": if is_automatic { "auto" } else { "" } },
        });
        Self {
            chance,
            now: Timestamp::UNIX_EPOCH,
            versions: vec![serde_json::from_value(object).unwrap()],
            checks_versions,
            runs: BTreeMap::new(),
            managers: Default::default(),
            cloud: Cloud::new(is_automatic),
            commit: 0,
            module: 0,
        }
    }

    fn object(&self) -> &Terraform {
        self.versions.last().unwrap()
    }

    fn status(&self) -> TerraformStatus {
        self.object().status.clone().unwrap_or_default()
    }

    fn fingerprint(&self, object: &Terraform) -> String {
        format!("{} {:?}", self.module, object.spec.path)
    }

    fn edit(&mut self, change: impl FnOnce(&mut Terraform)) {
        let mut object = self.object().clone();
        change(&mut object);
        if json!(object.spec) != json!(self.object().spec) {
            object.metadata.generation = object.metadata.generation.map(|number| number + 1);
        }
        self.versions.push(object);
    }

    fn annotate(&mut self, name: &str, value: Option<String>) {
        let annotations = BTreeMap::from_iter(value.map(|value| (name.to_owned(), value)));
        self.edit(|object| object.metadata.annotations.get_or_insert_default().extend(annotations));
    }

    /// Approves the plan that someone saw in this version of the object.
    fn approve(&mut self, version: usize) {
        let saved = self.versions[version].status.clone().and_then(|status| status.plan.saved);
        if let Some(saved) = saved.filter(|_| !self.cloud.is_automatic) {
            self.cloud.approved.insert(saved.digest);
            self.edit(|object| object.spec.approve_plan = Some(saved.id));
        }
    }

    fn recent_version(&mut self) -> usize {
        let age = if self.chance.u32(..8) == 0 { self.chance.usize(..10) } else { 0 };
        (self.versions.len() - 1).saturating_sub(age)
    }

    fn random_event(&mut self) {
        let (manager, number) = (self.chance.usize(..2), self.chance.u32(..3));
        let version = self.recent_version();
        match self.chance.u32(..400) {
            0..2 => self.edit(|object| object.spec.path = Some(number.to_string())),
            2..4 => (self.commit, self.module) = (number, number),
            4..6 => self.commit = self.chance.u32(3..6) * 3 + self.module,
            6 => self.cloud.drift(),
            7 => self.edit(|object| object.spec.suspend = Some(number == 0)),
            8 => self.annotate(RECONCILE_REQUEST, Some(version.to_string())),
            9 => self.annotate(REPLAN, self.status().plan.pending),
            10 => self.annotate(CANCEL, self.status().active_run.map(|run| run.name)),
            11..16 => self.managers[manager] = Manager::default(),
            16..20 => self.cloud.kill_a_runner(&mut self.chance),
            20..32 => self.approve(version),
            32..42 => self.now += Duration::from_secs(self.chance.u64(..300)),
            42..100 => self.cloud.work(&mut self.chance),
            100..180 => self.attend(manager),
            _ => self.advance_pass(manager, version),
        }
    }

    /// Stops injecting faults, approves every plan, and expects the cloud to converge.
    fn settle(&mut self) -> Result<(), String> {
        self.edit(|object| object.spec.suspend = None);
        for round in 0..SETTLING_ROUNDS {
            // A cancelled run waits for a new request, and one in flight may still be cancelled.
            if round % 50 == 0 {
                self.annotate(RECONCILE_REQUEST, Some(format!("settle {round}")));
            }
            if self.status().plan.pending != self.object().spec.approve_plan {
                self.approve(self.versions.len() - 1);
            }
            for manager in 0..2 {
                (0..3).for_each(|_| self.advance_pass(manager, self.versions.len() - 1));
                self.attend(manager);
            }
            self.cloud.work(&mut self.chance);
            self.now += Duration::from_secs(5);
            let status = self.status();
            if self.cloud.is_at_rest_with(&self.fingerprint(self.object()))
                && status.active_run.is_none()
                && status.conditions.iter().any(|it| it.type_ == "Ready" && it.status == "True")
            {
                return Ok(());
            }
        }
        Err(format!("it does not converge: {:#}", json!(self.object())))
    }
}

/// The number of applies, or the invariants that were violated.
fn simulate(seed: u64, checks_versions: bool) -> Result<usize, String> {
    let mut simulation = Simulation::new(seed, checks_versions);
    (0..EVENTS).for_each(|_| simulation.random_event());
    let settled = simulation.settle();
    simulation.cloud.verdict().and_then(|applies| settled.map(|()| applies))
}

#[test]
fn fuzzed_histories_keep_every_invariant() {
    // A history takes far longer than a parser's input.
    let (first, count) = (nigari_testing::seed() << 32, nigari_testing::rounds(3000).div_ceil(10));
    let applies = (first..first + count).map(|seed| {
        simulate(seed, true).unwrap_or_else(|broken| panic!("in history {seed}, {broken}"))
    });
    assert!(applies.sum::<usize>() as u64 >= count);
}

#[test]
fn without_the_check_of_resource_versions_a_plan_is_applied_twice() {
    let mut broken = (0..2000).filter_map(|seed| simulate(seed, false).err());
    assert!(broken.any(|violation| violation.contains("twice")));
}
