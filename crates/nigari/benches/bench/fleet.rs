//! Many settled objects: memory, restarts, and a commit to one of them.

use std::{
    collections::BTreeMap,
    ops::Range,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use kube::{ResourceExt, api::PostParams};
use nigari_api::{Run, Terraform, terraform::TerraformStatus};
use nigari_terraform_controller::{Controller, Handle, ProcessSettings, Settings};
use serde_json::json;
use tokio::process::Child;

use crate::{
    Args, compare, memory, module,
    runs::automatic,
    seconds,
    support::{
        command, eventually,
        flux::{Artifact, Flux, source_ref},
    },
    world::World,
};

const FLAGS: &str = "--log-level=info";
const DIRECTORIES: usize = 500;
/// With one worker, tofu-controller takes longer than this to look at every object.
const PEER_SAMPLED_AFTER: Duration = Duration::from_mins(6);
const PASSES: &str = "gotk_reconcile_duration_seconds_count";
const QUIET: Duration = Duration::from_secs(3);

/// `round` changes only the first directory.
fn repository(round: usize) -> Artifact {
    let files = Vec::from_iter(
        (0..DIRECTORIES)
            .map(|at| (format!("{at}/main.tf"), module(if at == 0 { round } else { 0 }))),
    );
    Artifact::of(&Vec::from_iter(files.iter().map(|(name, text)| (&**name, &**text))))
}

/// Gives objects the status of one that was applied, with their own fingerprints.
struct Seeder {
    controller: Handle,
    applied: TerraformStatus,
}

impl Seeder {
    async fn new(world: &World, applied: TerraformStatus) -> Self {
        let runner = ProcessSettings {
            program: world.program.clone(),
            engine: None,
            kubeconfig: None,
            lifeline: None,
        };
        let settings = Settings::local(world.scratch.path("seeder"), runner);
        let controller = Controller::new(
            world.client.clone(),
            settings,
            &mut Default::default(),
            Default::default(),
        )
        .await;
        Self { controller: controller.unwrap().handle(), applied }
    }

    async fn seed(&self, world: &World, numbers: Range<usize>) {
        let one = async |number: usize| {
            let mut spec = source_ref("GitRepository", "infra");
            json_patch::merge(
                &mut spec,
                &json!({
                    "interval": "24h", "approvePlan": "auto", "path": (1 + number % (DIRECTORIES - 1)).to_string(),
                    "backendConfig": { "customConfiguration": "backend \"kubernetes\" {}" },
                }),
            );
            let metadata = json!({ "finalizers": [nigari_api::names::TERRAFORM_FINALIZER] });
            let mut object: Terraform = world
                .put(&format!("seeded-{number}"), json!({ "metadata": metadata, "spec": spec }))
                .await;
            let due = eventually("its source has arrived", async || {
                self.controller.due_run(object.clone()).await.unwrap()
            })
            .await;
            object.status.insert(self.applied.clone()).last_run.as_mut().unwrap().spec = due;
            world
                .api()
                .replace_status(&object.name_any(), &PostParams::default(), &object)
                .await
                .unwrap();
        };
        stream::iter(numbers).for_each_concurrent(16, one).await;
    }
}

async fn versions(world: &World) -> BTreeMap<String, Option<String>> {
    let listed = world.api::<Terraform>().list_metadata(&Default::default()).await.unwrap();
    listed.into_iter().map(|it| (it.name_any(), it.resource_version())).collect()
}

/// The seconds until `process` has come to use under a tenth of a core.
async fn until_quiet(process: &Child) -> f64 {
    let ticks = || -> u64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/stat", process.id().unwrap())).unwrap();
        status
            .rsplit_once(") ")
            .unwrap()
            .1
            .split(' ')
            .skip(11)
            .take(2)
            .map(|it| it.parse::<u64>().unwrap())
            .sum()
    };
    let (started, mut busy_at, mut looks) =
        (Instant::now(), Instant::now(), tokio::time::interval(Duration::from_millis(200)));
    let mut before = 0;
    while busy_at.elapsed() < QUIET {
        looks.tick().await;
        if std::mem::replace(&mut before, ticks()) + 2 < before {
            busy_at = Instant::now();
        }
        assert!(started.elapsed() < Duration::from_mins(10), "it does not come to rest");
    }
    (busy_at - started).as_secs_f64()
}

/// Returns the time until every object has been looked at, and the memory after that.
async fn restart(world: &mut World) -> (f64, f64) {
    let (before, manager) = (versions(world).await, world.managers.len());
    world.start_manager(FLAGS).await;
    // It is quiet too while the API server prepares its first list.
    let begun = eventually("it has looked at an object", async || {
        world.http(manager, "/metrics").await.1.contains(PASSES).then_some(())
    });
    let time = seconds(begun).await + until_quiet(&world.managers[manager]).await;
    let metrics = world.http(manager, "/metrics").await.1;
    assert_eq!(metrics.matches(PASSES).count(), before.len());
    let resident = memory(&world.managers[manager], "VmRSS");
    println!(
        "  of its memory, {:.1} MiB are pages of the binary",
        memory(&world.managers[manager], "RssFile")
    );
    let written =
        versions(world).await.iter().filter(|(name, version)| before[*name] != **version).count();
    let runs =
        world.list::<Run>("").await.iter().filter(|run| run.spec.terraform != "real").count();
    println!(
        "  restart with {} objects: {time:.1} s, {resident:.1} MiB, {written} written, {runs} runs",
        before.len()
    );
    world.kill_manager().await;
    (time, resident)
}

pub async fn measure(args: &Args) {
    let (mut world, flux) = (args.world().await, Flux::serve([127, 0, 0, 1].into()).await);
    world.start_manager(FLAGS).await;
    until_quiet(&world.managers[0]).await;
    println!("  memory, idle: {:.1} MiB", memory(&world.managers[0], "VmRSS"));
    flux.publish(&world, "GitRepository", "infra", &repository(0)).await;
    let real = automatic(&world, "real", json!({ "path": "0" })).await;
    let seeder = Seeder::new(&world, real.until_ready().await).await;
    real.runs().await;
    world.kill_manager().await;

    seeder.seed(&world, 1..DIRECTORIES).await;
    world.start_manager(FLAGS).await;
    until_quiet(&world.managers[1]).await;
    let edited = repository(1);
    flux.publish(&world, "GitRepository", "infra", &edited).await;
    let time = seconds(async {
        real.until_ready_at(&edited.revision).await;
        until_quiet(&world.managers[1]).await;
    });
    let time = time.await - QUIET.as_secs_f64();
    let mut statuses = world.list::<Terraform>("").await.into_iter().map(|it| it.status.unwrap());
    assert!(statuses.all(|it| it.last_attempted_revision.as_ref() == Some(&edited.revision)));
    let runs = world
        .list::<Run>("")
        .await
        .iter()
        .filter(|run| run.spec.revision == edited.revision)
        .count();
    println!(
        "  {DIRECTORIES} objects, one directory edited: {runs} runs; all at the revision in {time:.1} s"
    );
    let seeder = Seeder { applied: real.get().await.status.unwrap(), ..seeder };
    world.kill_manager().await;

    seeder.seed(&world, DIRECTORIES..1000).await;
    let (few, _) = restart(&mut world).await;
    seeder.seed(&world, 1000..10_000).await;
    let (many, resident) = restart(&mut world).await;
    compare("restart, 10,000 objects", "s", many, ("1,000", few));

    if let Some(directory) = &args.tofu_controller {
        let mut peer = command(directory.join("tofu-controller"));
        peer.args([
            "--watch-all-namespaces=false",
            "--concurrent=1",
            "--metrics-addr=127.0.0.1:0",
            "--health-addr=127.0.0.1:0",
        ]);
        peer.env("KUBECONFIG", &world.kubeconfig).env("RUNTIME_NAMESPACE", &world.name);
        let peer = peer
            .stderr(std::fs::File::create(world.scratch.path("peer.log")).unwrap())
            .spawn()
            .unwrap();
        eventually("it has listed the objects", async || {
            world.scratch.read("peer.log").contains("Starting workers").then_some(())
        })
        .await;
        tokio::time::sleep(PEER_SAMPLED_AFTER).await;
        compare(
            "memory, 10,000 objects",
            "MiB",
            resident,
            ("tofu-controller", memory(&peer, "VmRSS")),
        );
    }
}
