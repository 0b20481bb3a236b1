//! The judgement, from the ledger, the stored state, the process table and the cluster's objects.

use std::collections::HashSet;

use k8s_openapi::api::{coordination::v1::Lease, core::v1::Secret};
use serde_json::Value;

use super::{
    faults::{Fault, Rig},
    people::{MANUAL, People},
};
use crate::{support::eventually, world::processes};

/// One line of the ledger.
#[derive(Debug)]
struct Deed<'a> {
    verb: &'a str,
    stamp: &'a str,
    id: &'a str,
    runner: i32,
}

impl<'a> Deed<'a> {
    fn read(line: &'a str) -> Self {
        let [verb, stamp, id, runner] = Vec::from_iter(line.split(' '))[..] else {
            panic!("{line}")
        };
        Self { verb, stamp, id, runner: runner.parse().unwrap() }
    }

    fn object(&self) -> &str {
        self.stamp.split('/').next().unwrap()
    }
}

/// Panics at a broken promise, and otherwise says what was done.
pub async fn judge(rig: &Rig, people: &People) -> String {
    let ledger = rig.world.scratch.ledger();
    let deeds = Vec::from_iter(ledger.iter().map(|line| Deed::read(line)));
    let created = Vec::from_iter(deeds.iter().filter(|deed| deed.verb == "create"));
    assert!(
        created.len() >= people.stacks.len() && people.shells_opened > 0,
        "too little happened"
    );

    let mut stamps = HashSet::new();
    for deed in &created {
        assert!(stamps.insert(deed.stamp), "a plan was applied twice: {deed:?}");
        let is_allowed = !MANUAL.contains(&deed.object()) || people.approved.contains(deed.stamp);
        assert!(is_allowed, "a plan was applied without approval: {deed:?}");
    }

    let mut tracked = HashSet::new();
    for stack in &people.stacks {
        let (id, stamp) = stored_thing(rig, &stack.name).await;
        assert!(
            stamp.starts_with(&people.wanted(&stack.name)),
            "the last edit was not applied: {stamp}"
        );
        assert!(
            created.iter().any(|deed| deed.id == id),
            "the state tracks {id}, which nobody created"
        );
        tracked.insert(id);
    }
    let did = |verb, id| deeds.iter().any(|deed| deed.verb == verb && deed.id == id);
    let untracked =
        created.iter().filter(|deed| !tracked.contains(deed.id) && !did("destroy", deed.id));
    let mut cut_off = Vec::new();
    for deed in untracked {
        // A killed engine takes its unwritten changes along, and a tainted resource goes silently.
        match rig.harmed.get(&deed.runner) {
            Some(Fault::StopRunner) if !did("linger", deed.id) => continue,
            Some(Fault::KillRunner | Fault::KillEngine) => cut_off.push(deed.object()),
            _ => panic!("state was lost: {deed:?}"),
        }
        let warnings = people.warned_of.iter().filter(|run| run.starts_with(deed.object())).count();
        let losses = cut_off.iter().filter(|object| **object == deed.object()).count();
        assert!(warnings >= losses, "nobody was told of {deed:?}");
    }

    nothing_is_left(rig, people).await;
    format!(
        "{} applies, of which {} were cut off by a kill; {} approvals; {} rescued states restored; {} shells",
        created.len(),
        cut_off.len(),
        people.approved.len(),
        people.states_restored,
        people.shells_opened
    )
}

/// The id and the stamp of an object's resource.
async fn stored_thing(rig: &Rig, name: &str) -> (String, String) {
    let secret = rig.world.api::<Secret>().get(&format!("tfstate-default-{name}")).await.unwrap();
    let state = nigari_terraform::unpack_state(&secret.data.unwrap()["tfstate"].0).unwrap();
    let state: Value = serde_json::from_str(&state).unwrap();
    let thing = state["resources"].as_array().unwrap().iter().find(|it| it["name"] == "thing");
    let attributes = &thing.unwrap()["instances"][0]["attributes"];
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    (text(&attributes["id"]), text(&attributes["input"]["value"]))
}

async fn nothing_is_left(rig: &Rig, people: &People) {
    let homes = rig.world.scratch.path("data/runners").display().to_string();
    eventually("no runner is left", async || {
        let is_running = processes().iter().any(|(_, line)| line.contains(&homes));
        (!is_running && rig.world.runners().is_empty()).then_some(())
    })
    .await;
    for lease in rig.world.list::<Lease>("").await {
        assert_eq!(
            lease.spec.and_then(|it| it.holder_identity),
            None,
            "a lock is stranded: {:?}",
            lease.metadata
        );
    }
    // A Terminal that went before it had its finalizer is the sweep's to finish.
    eventually("no Terminal's record is left", async || {
        let records = "get configmaps -A -o name -l nigari.dev/terminal-record";
        people.project.kubectl(records).await.is_empty().then_some(())
    })
    .await;
    let kinds = "clusterrolebindings,rolebindings,roles,serviceaccounts,secrets,pods";
    let listing = format!("get {kinds} -A -o name -l terminal.dashboard.gardener.cloud/identifier");
    assert_eq!(people.project.kubectl(&listing).await, "", "a Terminal's objects have leaked");
}
