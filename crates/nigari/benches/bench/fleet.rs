//! Many settled objects: a commit to one of them, and what a restart costs as they grow in number.

use std::{
    collections::BTreeMap,
    ops::Range,
    time::{Duration, Instant},
};

use futures::{StreamExt, future::join_all, stream};
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, ResourceExt,
    api::{ListParams, ObjectMeta, PostParams},
};
use nigari_api::{Run, Terraform, terraform::TerraformStatus};
use nigari_kube_ext::{key::Key, paging};
use nigari_terraform_controller::{Controller, Handle, ProcessSettings, Settings};
use serde_json::{Value, json};
use tokio::process::Child;

use crate::{
    Args, compare, memory, module,
    runs::automatic,
    seconds,
    support::{
        command, eventually,
        flux::{Artifact, Flux, source_ref},
        space::{Kind, Space},
    },
    world::World,
};

const FLAGS: &str = "--log-level=info --watch-all-namespaces";
/// Short tries, so that the time is not that of waiting for the other replica's next look.
const SHARDED: &str = "--auto-shard --leader-election-retry-period=200ms";
/// Shards divide namespaces, so the objects are dealt over this many.
const NAMESPACES: usize = 50;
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
pub struct Seeder {
    controller: Handle,
    applied: TerraformStatus,
    spaces: Vec<Space>,
}

impl Seeder {
    pub async fn new(world: &World, applied: TerraformStatus) -> Self {
        let runner = ProcessSettings {
            program: world.program.clone(),
            engine: None,
            // The default backend names the manager's copy, and so it is in the fingerprint.
            kubeconfig: Some(world.scratch.path("data/runner-kubeconfig")),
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
        Self {
            controller: controller.unwrap().handle(),
            applied,
            spaces: vec![world.space.clone()],
        }
    }

    /// Later objects go into new namespaces. Their names are fixed, so every run divides them alike.
    async fn spread(&mut self, world: &World, flux: &Flux, source: &Artifact) {
        self.spaces.clear();
        for number in 0..NAMESPACES {
            let space = Space { client: world.client.clone(), name: format!("fleet-{number}") };
            let metadata = ObjectMeta { name: Some(space.name.clone()), ..ObjectMeta::default() };
            let namespace = Namespace { metadata, ..Namespace::default() };
            Api::all(world.client.clone())
                .create(&PostParams::default(), &namespace)
                .await
                .unwrap();
            flux.publish(&space, "GitRepository", "infra", source).await;
            self.spaces.push(space);
        }
    }

    async fn seed(&self, numbers: Range<usize>) {
        let one = async |number: usize| {
            let space = &self.spaces[number % self.spaces.len()];
            let mut spec = source_ref("GitRepository", "infra");
            json_patch::merge(
                &mut spec,
                &json!({
                    "interval": "24h", "approvePlan": "auto", "path": (1 + number % (DIRECTORIES - 1)).to_string(),
                    "backendConfig": { "customConfiguration": "backend \"kubernetes\" {}" },
                }),
            );
            self.put(space, &format!("seeded-{number}"), spec).await;
        };
        stream::iter(numbers).for_each_concurrent(16, one).await;
    }

    pub async fn put(&self, space: &Space, name: &str, spec: Value) {
        let metadata = json!({ "finalizers": [nigari_api::names::TERRAFORM_FINALIZER] });
        let mut object: Terraform =
            space.put(name, json!({ "metadata": metadata, "spec": spec })).await;
        let due = eventually("its source has arrived", async || {
            self.controller.due_run(object.clone()).await.unwrap()
        })
        .await;
        object.status.insert(self.applied.clone()).last_run.as_mut().unwrap().spec = due;
        space
            .api()
            .replace_status(&object.name_any(), &PostParams::default(), &object)
            .await
            .unwrap();
    }
}

/// The resourceVersion of each object of one kind, in all namespaces.
async fn versions<K: Kind>(world: &World) -> BTreeMap<Key, Option<String>> {
    let api = &Api::<K>::all(world.client.clone());
    let list = |page| async move { api.list_metadata(&page).await };
    let version = |it: kube::api::PartialObjectMeta<K>| Some((Key::of(&it), it.resource_version()));
    BTreeMap::from_iter(paging::collect(ListParams::default(), list, version).await.unwrap())
}

/// The requests for resources that the API server has answered. Leases are left out, since their
/// renewals follow the time and not the objects.
pub async fn api_calls(world: &World) -> f64 {
    let request = axum::http::Request::get("/metrics").body(Vec::new()).unwrap();
    let metrics = world.client.request_text(request).await.unwrap();
    let counts = metrics.lines().filter(|line| {
        line.starts_with("apiserver_request_total{")
            && !line.contains(r#",resource="","#)
            && !line.contains(r#",resource="leases","#)
    });
    counts.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// The seconds until `process` has come to use under a tenth of a core.
pub async fn until_quiet(process: &Child) -> f64 {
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
        assert!(started.elapsed() < Duration::from_hours(1), "it does not come to rest");
    }
    (busy_at - started).as_secs_f64()
}

/// What it takes to look at every object after a restart.
struct Restart {
    objects: usize,
    seconds: f64,
    /// Of all replicas together.
    calls: f64,
    /// Of the largest replica, in MiB.
    resident: f64,
}

impl Restart {
    async fn measure(world: &mut World, replicas: usize) -> Self {
        let (before, runs) = (versions::<Terraform>(world).await, versions::<Run>(world).await);
        let (earlier_calls, started) = (api_calls(world).await, Instant::now());
        let managers = world.managers.len()..world.managers.len() + replicas;
        for _ in managers.clone() {
            world
                .start_manager(&format!("{FLAGS} {}", if replicas > 1 { SHARDED } else { "" }))
                .await;
        }
        // A manager is quiet too while the API server prepares a list, so the objects are counted.
        let (mut seconds, mut shares) = (0.0, Vec::new());
        while shares.iter().sum::<usize>() != before.len() || shares.contains(&0) {
            assert!(started.elapsed() < Duration::from_hours(1), "only {shares:?} were looked at");
            let since = started.elapsed().as_secs_f64();
            let quiet = join_all(world.managers[managers.clone()].iter().map(until_quiet)).await;
            seconds = since + quiet.into_iter().fold(0.0, f64::max);
            let count = async |it| world.http(it, "/metrics").await.1.matches(PASSES).count();
            shares = join_all(managers.clone().map(count)).await;
        }
        let calls = api_calls(world).await - earlier_calls;
        let after = versions::<Terraform>(world).await;
        let written = after.iter().filter(|(key, version)| before[*key] != **version).count();
        let runs = versions::<Run>(world).await.keys().filter(|it| !runs.contains_key(it)).count();
        println!(
            "  restart with {} objects: {seconds:.1} s, {calls} API calls, {written} written, {runs} runs",
            before.len()
        );
        let mut resident = 0.0;
        for (manager, share) in world.managers[managers].iter_mut().zip(shares) {
            let [whole, binary] = ["VmRSS", "RssFile"].map(|line| memory(manager, line));
            println!(
                "    {share} objects in {whole:.1} MiB, of which {binary:.1} are pages of the binary"
            );
            resident = whole.max(resident);
            manager.kill().await.unwrap();
        }
        Self { objects: before.len(), seconds, calls, resident }
    }

    fn compare(&self, what: &str, (name, other): (&str, &Self)) {
        compare(&format!("time, {what}"), "s", self.seconds, (name, other.seconds));
        compare(&format!("API calls, {what}"), "calls", self.calls, (name, other.calls));
        compare(&format!("memory, {what}"), "MiB", self.resident, (name, other.resident));
    }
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

    let tenth = args.objects / 10;
    let beside_real = DIRECTORIES.min(tenth / 2);
    seeder.seed(1..beside_real).await;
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
        "  {beside_real} objects, one directory edited: {runs} runs; all at the revision in {time:.1} s"
    );
    let mut seeder = Seeder { applied: real.get().await.status.unwrap(), ..seeder };
    world.kill_manager().await;

    seeder.spread(&world, &flux, &edited).await;
    seeder.seed(beside_real..tenth).await;
    let few = Restart::measure(&mut world, 1).await;
    seeder.seed(tenth..args.objects).await;
    let many = Restart::measure(&mut world, 1).await;
    let sharded = Restart::measure(&mut world, 2).await;
    many.compare(&format!("{} objects", many.objects), (&few.objects.to_string(), &few));
    sharded.compare("two shards", ("one manager", &many));

    if let Some(directory) = &args.tofu_controller {
        let mut peer = command(directory.join("tofu-controller"));
        peer.args([
            "--watch-all-namespaces=true",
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
            &format!("memory, {} objects", many.objects),
            "MiB",
            many.resident,
            ("tofu-controller", memory(&peer, "VmRSS")),
        );
    }
}
