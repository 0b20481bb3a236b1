//! An edit to one of many directories: with hand-written objects, and once a set has adopted them.

use std::time::Instant;

use futures::{StreamExt, future::join_all, stream};
use nigari_api::{Run, TerraformSet, terraform::TerraformStatus};
use serde_json::{Value, json};

use crate::{
    Args, compare,
    fleet::{Seeder, api_calls, until_quiet},
    median, memory, module,
    support::{
        eventually,
        flux::{Artifact, Flux, source_ref},
        space::Stack,
    },
    world::World,
};

const DIRECTORIES: usize = 1000;
const STAGES: [&str; 3] = ["dev", "staging", "prod"];
const ROUNDS: usize = 3;

/// `round` changes only the first directory.
fn repository(round: usize) -> Artifact {
    let file = |at| (format!("stacks/s{at}/main.tf"), module(if at == 0 { round } else { 0 }));
    let files = Vec::from_iter((0..DIRECTORIES).map(file));
    Artifact::of(&Vec::from_iter(files.iter().map(|(name, text)| (&**name, &**text))))
}

fn spec(path: &str) -> Value {
    json!({ "interval": "24h", "approvePlan": "auto", "path": path })
}

/// The seconds from each commit until each of `edited` is ready, as medians.
async fn edit(world: &World, flux: &Flux, edited: &[Stack], first: usize) -> Vec<f64> {
    let (mut times, manager) = (Vec::new(), world.managers.last().unwrap());
    for round in first..first + ROUNDS {
        until_quiet(manager).await;
        let (next, calls) = (repository(round), api_calls(world).await);
        flux.announce(world, "GitRepository", "infra", &next).await;
        let started = Instant::now();
        let ready = async |it: &Stack| {
            (it.until_ready_at(&next.revision).await, started.elapsed().as_secs_f64()).1
        };
        times.push(join_all(edited.iter().map(ready)).await);
        let rest = started.elapsed().as_secs_f64() + until_quiet(manager).await;
        let calls = api_calls(world).await - calls;
        let runs = world
            .list::<Run>("")
            .await
            .iter()
            .filter(|it| it.spec.revision == next.revision)
            .count();
        println!(
            "    {runs} runs, ready after {:.2?} s; at rest after {rest:.1} s and {calls} API calls",
            times[round - first]
        );
    }
    (0..edited.len()).map(|at| median(times.iter().map(|all| all[at]))).collect()
}

pub async fn measure(args: &Args) {
    let (mut world, flux) = (args.world().await, Flux::serve([127, 0, 0, 1].into()).await);
    let (flags, source) = ("--log-level=info", || source_ref("GitRepository", "infra"));
    world.start_manager(flags).await;
    flux.publish(&world, "GitRepository", "infra", &repository(0)).await;
    let mut edited = Vec::new();
    for stage in STAGES {
        edited.push(world.stack(&format!("{stage}-s0"), source(), spec("stacks/s0")).await);
    }
    let applied = join_all(edited.iter().map(Stack::until_ready)).await.remove(0);
    join_all(edited.iter().map(Stack::runs)).await;
    world.kill_manager().await;
    let seeder = Seeder::new(&world, TerraformStatus { state: None, ..applied }).await;
    let seed = async |(stage, at): (&str, usize)| {
        let mut spec = spec(&format!("stacks/s{at}"));
        json_patch::merge(&mut spec, &source());
        seeder.put(&world, &format!("{stage}-s{at}"), spec).await;
    };
    let others = STAGES.into_iter().flat_map(|stage| (1..DIRECTORIES).map(move |at| (stage, at)));
    stream::iter(others).for_each_concurrent(16, seed).await;
    world.start_manager(flags).await;
    println!("  {} hand-written objects:", DIRECTORIES * STAGES.len());
    let by_hand = edit(&world, &flux, &edited, 1).await;
    let before = memory(&world.managers[1], "VmRSS");

    let mut set = source();
    json_patch::merge(
        &mut set,
        &json!({
            "adopt": true,
            "generators": [{ "matrix": [{ "directories": { "include": ["stacks/*"] } }, { "list": STAGES.map(|it| json!({ "env": it })) }] }],
            "template": { "metadata": { "name": "<< .env >>-<< .name >>", "labels": { "env": "<< .env >>" } }, "spec": spec("<< .path >>") },
            "stages": STAGES.map(|it| json!({ "name": it, "selector": { "matchLabels": { "env": it } } })),
        }),
    );
    world.put::<TerraformSet>("platform", json!({ "spec": set })).await;
    until_quiet(&world.managers[1]).await;
    eventually("the set is ready", async || {
        let status = world.api::<TerraformSet>().get("platform").await.unwrap().status?;
        status.conditions.iter().find(|it| it.type_ == "Ready" && it.status == "True").map(drop)
    })
    .await;
    println!("  The same in a set:");
    let in_set = edit(&world, &flux, &edited, 1 + ROUNDS).await;
    compare(
        "commit to the first stage",
        "s",
        in_set[0],
        ("to the first by hand", by_hand.iter().copied().fold(f64::MAX, f64::min)),
    );
    compare(
        "commit to the last stage",
        "s",
        in_set[2],
        ("to the last by hand", by_hand.iter().copied().fold(0.0, f64::max)),
    );
    compare("memory", "MiB", memory(&world.managers[1], "VmRSS"), ("by hand", before));
}
