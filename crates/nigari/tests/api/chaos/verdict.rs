//! The judgement, from the ledger, the stored state, the process table and the cluster's objects.

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::coordination::v1::Lease;
use nigari_store::state_secret::{StateSecret, unpack_state};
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

/// Each object's thing. Panics if one ever had two.
fn existing<'a>(deeds: &'a [Deed<'a>]) -> HashMap<&'a str, &'a Deed<'a>> {
    let mut things = HashMap::<_, &Deed>::new();
    for deed in deeds {
        match deed.verb {
            "create" => {
                let earlier = things.insert(deed.object(), deed);
                assert!(earlier.is_none(), "built twice: {earlier:?} and {deed:?}");
            }
            "destroy" | "remove" => things.retain(|_, thing| thing.id != deed.id),
            _ => {}
        }
    }
    things
}

/// The stamp and the id of an object's thing, if its state does not track that.
pub async fn untracked(rig: &Rig, name: &str) -> Option<String> {
    let (ledger, stored) = (rig.world.scratch.ledger(), stored_thing(rig, name).await);
    let deeds = Vec::from_iter(ledger.iter().map(|line| Deed::read(line)));
    let thing = existing(&deeds).remove(name)?;
    stored.is_none_or(|(id, _)| id != thing.id).then(|| format!("{} {}", thing.stamp, thing.id))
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

    let existing = existing(&deeds);
    for stack in &people.stacks {
        let (id, stamp) = stored_thing(rig, &stack.name).await.unwrap();
        assert!(
            stamp.starts_with(&people.wanted(&stack.name)),
            "the last edit was not applied: {stamp}"
        );
        assert_eq!(existing[&*stack.name].id, id, "the state tracks another thing than exists");
    }
    let removed = Vec::from_iter(deeds.iter().filter(|deed| deed.verb == "remove"));
    for deed in created.iter().filter(|deed| removed.iter().any(|it| it.id == deed.id)) {
        // A killed engine takes its unwritten changes along. An interrupted one taints only what it
        // has not finished.
        let is_finished = deeds.iter().any(|it| it.verb == "linger" && it.id == deed.id);
        match rig.harmed.get(&deed.runner) {
            Some(Fault::StopRunner) if !is_finished => {}
            Some(Fault::KillRunner | Fault::KillEngine | Fault::Zombie) => {}
            _ => panic!("state was lost: {deed:?}"),
        }
    }

    nothing_is_left(rig, people).await;
    format!(
        "{} applies, of which {} left a thing in doubt; {} approvals; {} rescued states restored; {} shells",
        created.len(),
        removed.len(),
        people.approved.len(),
        people.states_restored,
        people.shells_opened
    )
}

/// The id and the stamp of an object's resource, unless that is tainted.
async fn stored_thing(rig: &Rig, name: &str) -> Option<(String, String)> {
    let secret = StateSecret {
        namespace: rig.world.name.clone(),
        workspace: "default".into(),
        suffix: name.into(),
    };
    // A write may come between the reads of two slices.
    let read = async || {
        secret.read(&rig.world.client).await.inspect_err(|it| assert!(!it.permanent, "{it}")).ok()
    };
    let state = unpack_state(&eventually("the state is read", read).await.unwrap().packed).unwrap();
    let state: Value = serde_json::from_str(&state).unwrap();
    let thing = state["resources"].as_array().unwrap().iter().find(|it| it["name"] == "thing");
    let attributes =
        &Some(&thing?["instances"][0]).filter(|it| it["status"].is_null())?["attributes"];
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    Some((text(&attributes["id"]), text(&attributes["input"]["value"])))
}

async fn nothing_is_left(rig: &Rig, people: &People) {
    let certificates = rig.world.scratch.path("data/tls").display().to_string();
    eventually("no runner is left, but for the spares of one pool", async || {
        let spares = Some(rig.world.spares()).filter(|spares| spares.len() <= 2)?;
        let is_running = processes()
            .iter()
            .any(|(pid, line)| line.contains(&certificates) && !spares.contains(pid));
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
