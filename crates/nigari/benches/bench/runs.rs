//! One object at a time, with runner processes: its time beside the bare engine's, and its storage.

use k8s_openapi::api::core::v1::Secret;
use nigari_api::Run;
use serde_json::{Value, json};

use crate::{
    Args, compare, median, memory, module, seconds,
    support::{
        attempt,
        flux::{Artifact, Flux, source_ref},
        kubectl,
        space::{Space, Stack},
        tools,
    },
    workload::{Workload, backend},
    world::World,
};

const ROUNDS: usize = 11;
const APPLIES: usize = 20;
const FLAGS: &str = "--log-level=info";

async fn bare(
    world: &World,
    workload: &Workload,
    name: &str,
    round: usize,
    commands: &[&str],
) -> f64 {
    let backend = backend(&format!("config_path = {:?}", world.kubeconfig), &world.name, name);
    world.scratch.write(&format!("{name}/main.tf"), &(workload.module(round) + &backend));
    world.scratch.write("bare.tfrc", &workload.bare_configuration());
    let tofu = tools().await.path("tofu").unwrap();
    seconds(async {
        for line in commands {
            let mut engine = world.scratch.command(&tofu);
            engine.envs(workload.environment()).env("TF_VAR_name", name);
            engine.env("TF_CLI_CONFIG_FILE", world.scratch.path("bare.tfrc"));
            attempt(engine.current_dir(world.scratch.path(name)).args(line.split(' ')), "")
                .await
                .unwrap();
        }
    })
    .await
}

/// How many calls the API server has answered, without its own components' leases and watches.
async fn calls(world: &World) -> f64 {
    let metrics = kubectl(&world.kubeconfig, "get --raw /metrics", "").await.unwrap();
    let counted = metrics.lines().filter(|line| {
        let resources = [
            "terraforms",
            "runs",
            "secrets",
            "leases",
            "gitrepositories",
            "pods",
            "events",
            "configmaps",
        ];
        line.starts_with("apiserver_request_total{")
            && !line.contains("verb=\"WATCH\"")
            && resources.iter().any(|it| line.contains(&format!(",resource=\"{it}\"")))
    });
    counted.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

pub async fn automatic(space: &Space, name: &str, mut spec: Value) -> Stack {
    spec["approvePlan"] = "auto".into();
    space.stack(name, source_ref("GitRepository", "infra"), spec).await
}

/// Where the time of the runs went: the median of each phase.
pub fn print_phases(runs: &[Run]) {
    let phases = Vec::from_iter(runs.iter().map(|run| &run.status.as_ref().unwrap().phases));
    let spans = phases[0].iter().zip(&phases[0][1..]).map(|(phase, _)| {
        let spent =
            phases.iter().filter_map(|it| it.windows(2).find(|pair| pair[0].name == phase.name));
        let spent = spent
            .map(|pair| pair[1].started_at.0.duration_since(pair[0].started_at.0).as_secs_f64());
        format!("{:?} {:.3}", phase.name, median(spent))
    });
    println!("    {}", Vec::from_iter(spans).join(", "));
}

pub async fn measure(args: &Args) {
    let loopback = [127, 0, 0, 1].into();
    let (mut world, flux) = (args.world().await, Flux::serve(loopback).await);
    let workload = Workload::start(args, loopback).await;
    // Without a CLI configuration, providers come through the manager.
    let registry =
        workload.registry().map(|it| format!("--provider-registries={it}")).unwrap_or_default();
    let flags = format!(
        "--log-level={} TF_CLI_CONFIG_FILE=/absent HOME=/absent {registry}",
        args.log_level()
    );
    world.start_manager(&flags).await;
    flux.publish(&world, "GitRepository", "infra", &workload.artifact(0)).await;
    let whole = ["init", "plan -out=plan", "apply plan"];

    let (mut ours, mut floor, mut runs) = (Vec::new(), Vec::new(), Vec::new());
    let (mut our_calls, mut bare_calls) = (Vec::new(), Vec::new());
    for round in 0..workload.rounds(ROUNDS) {
        let (name, before) = (format!("new-{round}"), calls(&world).await);
        floor.push(bare(&world, &workload, &format!("bare-{round}"), 0, &whole).await);
        let (mut app, between) = (None, calls(&world).await);
        let create = async {
            app.insert(automatic(&world, &name, workload.spec(&name)).await).until_ready().await
        };
        ours.push(seconds(create).await);
        bare_calls.push(between - before);
        our_calls.push(calls(&world).await - between);
        let app = app.unwrap();
        runs.extend(app.runs().await);
        app.delete().await;
        app.until_gone().await;
    }
    compare("created to Ready", "s", median(ours), ("bare init, plan and apply", median(floor)));
    print_phases(&runs);
    compare("API calls", "", median(our_calls), ("bare", median(bare_calls)));

    // Only a module with a lock file keeps what `init` has made.
    let lock_file = world.scratch.read("bare-0/.terraform.lock.hcl");
    let artifact = |round| {
        let module = workload.module(round);
        let files = [("main.tf", &*module), (".terraform.lock.hcl", &lock_file)];
        Artifact::of(&files[..if lock_file.is_empty() { 1 } else { 2 }])
    };
    flux.publish(&world, "GitRepository", "infra", &artifact(0)).await;
    let mut spec = workload.spec("warm");
    spec["alwaysCleanupRunnerPod"] = false.into();
    let app = automatic(&world, "warm", spec).await;
    app.until_ready().await;
    let (mut ours, mut floor) = (Vec::new(), Vec::new());
    for round in 1..=workload.rounds(APPLIES) {
        app.runs().await;
        floor.push(bare(&world, &workload, "bare-0", round, &whole[1..]).await);
        let next = artifact(round);
        flux.publish(&world, "GitRepository", "infra", &next).await;
        ours.push(seconds(app.until_ready_at(&next.revision)).await);
    }
    compare(
        "new revision to applied, warm",
        "s",
        median(ours),
        ("bare plan and apply", median(floor)),
    );
    print_phases(&app.runs().await);
    args.keep_log(&world, "runs");
    if args.aws {
        return;
    }

    let mut secrets = world.list::<Secret>("!tfstate").await;
    secrets.retain(|it| it.metadata.name.as_ref().unwrap().contains("warm"));
    let bytes = json!([app.get().await, app.runs().await, secrets]).to_string().len();
    println!(
        "  stored after {APPLIES} applies: {bytes} bytes; for 10,000 objects: {} MiB",
        (bytes * 10_000) >> 20
    );

    let [small, large] = [source_of(args, &flux, 10).await, source_of(args, &flux, 100).await];
    compare("created to Ready, 100 MB source", "s", large.0, ("10 MB", small.0));
    compare("the manager's peak memory, 100 MB source", "MiB", large.1, ("10 MB", small.1));
}

/// The time to `Ready` and the manager's peak memory, with a source that does not compress.
async fn source_of(args: &Args, flux: &Flux, megabytes: usize) -> (f64, f64) {
    let mut world = args.world().await;
    world.scratch.write("tree/main.tf", &module(0));
    let (mut chance, mut noise) = (fastrand::Rng::with_seed(1), vec![0; 1_000_000]);
    for number in 0..megabytes {
        chance.fill(&mut noise);
        std::fs::write(world.scratch.path(&format!("tree/{number}.bin")), &noise).unwrap();
    }
    let file = world.scratch.path("archive");
    nigari_source::archive::pack(&world.scratch.path("tree"), &["".into()], &file).unwrap();
    flux.publish(
        &world,
        "GitRepository",
        "infra",
        &Artifact::from_bytes(std::fs::read(file).unwrap()),
    )
    .await;
    world.start_manager(FLAGS).await;
    world.until_logged(0, "starting the controllers").await;
    let time =
        seconds(async { automatic(&world, "app", json!({})).await.until_ready().await }).await;
    (time, memory(&world.managers[0], "VmHWM"))
}
