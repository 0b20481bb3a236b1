//! The served state: a small one's time beside an earlier build's, and a large one's memory.

use std::{fs, time::Duration};

use nigari_base::digest::random_hex;
use serde_json::json;

use crate::{
    Args, artifact, compare, median, memory,
    runs::automatic,
    seconds,
    support::{
        flux::{Artifact, Flux},
        space::ready,
    },
    world::World,
};

const ROUNDS: usize = 21;
const FLAGS: &str = "--log-level=info";

pub async fn measure(args: &Args) {
    let flux = Flux::serve([127, 0, 0, 1].into()).await;
    match &args.earlier {
        Some(earlier) => small(args, &flux, earlier).await,
        None => println!("  a small state: skipped, without --earlier"),
    }
    let (tenth, whole) = (large(args, &flux, 10).await, large(args, &flux, 100).await);
    for (index, (what, unit)) in
        [("created to Ready", "s"), ("the runner's peak memory", "MiB"), ("the manager's", "MiB")]
            .into_iter()
            .enumerate()
    {
        compare(&format!("100 MiB of state, {what}"), unit, whole[index], ("10 MiB", tenth[index]));
    }
}

async fn small(args: &Args, flux: &Flux, earlier: &std::path::Path) {
    let mut worlds = [args.world().await, args.world().await];
    worlds[1].program = earlier.to_owned();
    let (mut apps, mut times) = (Vec::new(), [Vec::new(), Vec::new()]);
    for world in &mut worlds {
        world.start_manager(FLAGS).await;
        flux.publish(world, "GitRepository", "infra", &artifact(0)).await;
        apps.push(automatic(world, "app", json!({})).await);
        apps.last().unwrap().until_ready().await;
    }
    for round in 1..=ROUNDS {
        for ((world, app), times) in worlds.iter().zip(&apps).zip(&mut times) {
            let next = artifact(round);
            let publish = flux.publish(world, "GitRepository", "infra", &next);
            times.push(
                seconds(async { tokio::join!(publish, app.until_ready_at(&next.revision)) }).await,
            );
            app.runs().await;
        }
    }
    let [ours, theirs] = times.map(median);
    compare("a small state, new revision to applied", "s", ours, ("the earlier build", theirs));
}

/// The seconds, and the peak MiB of the runner and the manager, for a state that halves in gzip.
async fn large(args: &Args, flux: &Flux, mebibytes: usize) -> [f64; 3] {
    let mut world = args.world().await;
    world.start_manager(FLAGS).await;
    let module = format!(
        "resource \"terraform_data\" \"it\" {{\n  count = {mebibytes}\n  triggers_replace = file(\"noise\")\n}}\n"
    );
    let files = Artifact::of(&[("main.tf", &module), ("noise", &random_hex(1 << 19).unwrap())]);
    flux.publish(&world, "GitRepository", "infra", &files).await;
    let (app, mut runner) = (automatic(&world, "app", json!({})).await, 0.0_f64);
    let time = seconds(async {
        let mut ticks = tokio::time::interval(Duration::from_millis(100));
        while app.get().await.status.is_none_or(|it| it.last_run.is_none()) {
            runner = runner.max(runner_memory(&world).unwrap_or(0.0));
            ticks.tick().await;
        }
    })
    .await;
    let status = app.get().await.status.unwrap();
    assert_eq!(ready(&status).status, "True", "{}", ready(&status).message);
    assert!(world.exits(0, "state pull app --version kept").await.len() > mebibytes << 20);
    [time, runner, memory(&world.managers[0], "VmHWM")]
}

fn runner_memory(world: &World) -> Option<f64> {
    let status =
        fs::read_to_string(format!("/proc/{}/status", world.runners().first()?.as_raw_pid()))
            .ok()?;
    let kib = status.lines().find(|it| it.starts_with("VmHWM"))?.split_whitespace().nth(1)?;
    Some(kib.parse::<f64>().ok()? / 1024.0)
}
