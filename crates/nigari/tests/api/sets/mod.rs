//! Sets. Stacks are `envs/ENV/NAME`, and each apply adds `ENV TEXT` to the ledger.

mod console;
pub mod guide;
mod init;
mod members;
mod stages;

use nigari_api::{TerraformSet, set::TerraformSetStatus};
use nigari_kube_ext::conditions::find;
use serde_json::{Value, json};
use tokio::time::{Duration, Instant, sleep};

use crate::{
    support::{LIMIT, space::Stack},
    world::{LEDGER, World, shared_kubeconfig},
};

/// A module that writes `apply TEXT` to the ledger.
pub fn saying(text: &str) -> String {
    LEDGER.replace("\"one\"", &format!("{text:?}"))
}

/// A world with these files, and a manager.
pub async fn world_with(files: &[(&str, &str)], flags: &str) -> World {
    let mut world = World::without_manager(shared_kubeconfig().await).await;
    world.scratch.remove("repo/main.tf");
    world.scratch.commit(files).await;
    world.start_manager(flags).await;
    world
}

/// The stages `dev` and `prod`, over the world's repository.
pub fn two_stages(world: &World, prod: Value) -> Value {
    let mut stages = json!([{ "name": "dev" }, prod]);
    for (index, env) in ["dev", "prod"].into_iter().enumerate() {
        stages[index]["name"] = env.into();
        stages[index]["selector"] = json!({ "matchLabels": { "env": env } });
    }
    json!({
        "git": { "url": world.scratch.url(), "interval": "1s" },
        "generators": [{ "directories": { "include": ["envs/*/*"] } }],
        "template": {
            "metadata": { "name": "<< index .segments 1 >>-<< .name >>", "labels": { "env": "<< index .segments 1 >>" } },
            // The ledger's provisioner would make every file count.
            "spec": { "interval": "1h", "path": "<< .path >>", "approvePlan": "auto", "changeDetection": { "skip": "Always" } },
        },
        "stages": stages,
    })
}

pub async fn put_set(world: &World, spec: &Value) {
    world.put::<TerraformSet>("platform", json!({ "spec": spec })).await;
}

pub fn member(world: &World, name: &str) -> Stack {
    Stack { space: world.space.clone(), name: name.to_owned() }
}

pub fn message(status: &TerraformSetStatus) -> &str {
    &find(&status.conditions, "Ready").unwrap().message
}

/// Waits until `Ready` has `reason`, for the present spec and with `revision` as the source's latest.
pub async fn until_set(world: &World, reason: &str, revision: &str) -> TerraformSetStatus {
    until_set_has(world, reason, revision, "").await
}

/// The same, until its message has `part` too.
pub async fn until_set_has(
    world: &World,
    reason: &str,
    revision: &str,
    part: &str,
) -> TerraformSetStatus {
    let began = Instant::now();
    loop {
        let set: TerraformSet = world.api().get("platform").await.unwrap();
        let status = set.status.unwrap_or_default();
        if status.observed_generation == set.metadata.generation
            && status.latest.as_ref().map_or("", |it| &it.revision) == revision
            && find(&status.conditions, "Ready")
                .is_some_and(|it| it.reason == reason && it.message.contains(part))
        {
            return status;
        }
        assert!(
            began.elapsed() < 2 * LIMIT,
            "timed out waiting for {reason} at {revision}: {:#}",
            json!(status)
        );
        sleep(Duration::from_millis(100)).await;
    }
}
