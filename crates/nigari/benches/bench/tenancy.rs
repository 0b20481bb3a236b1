//! A quiet namespace that commits once a second: alone, and beside one that does its worst.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use kube::runtime::{WatchStreamExt, watcher};
use nigari_api::{Run, Terraform, names::RECONCILE_REQUEST};
use nigari_base::digest::random_hex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::time::interval;

use crate::{
    Args, compare, median, memory,
    support::{
        eventually,
        flux::{Artifact, Flux, source_ref},
    },
    world::{LEDGER, World, started_by},
};

const COMMITS: usize = 100;
const OBJECTS: usize = 1000;
const SECRETS: usize = 9;
const ENDLESS: usize = 7;
/// Each run has a change, and a plan and a state of half a MiB when compressed.
const FLOOD: &str =
    r#"resource "terraform_data" "large" { triggers_replace = [file("noise"), timestamp()] }"#;
const LOUD: &str = r#"resource "terraform_data" "loud" {
  provisioner "local-exec" { command = "while :; do seq -f %01000g 100; sleep 0.1; done" }
}"#;

/// The seconds from each commit until a run of it, or of a later one, has its runner.
async fn delays(quiet: &World, flux: &Flux, round: &str) -> Vec<f64> {
    let mut runs = pin!(watcher(quiet.api::<Run>(), Default::default()).applied_objects());
    let (mut ticks, mut commits, mut delays) =
        (interval(Duration::from_secs(1)), Vec::new(), Vec::new());
    while delays.len() < COMMITS {
        tokio::select! {
            _ = ticks.tick(), if commits.len() < COMMITS => {
                let artifact = Artifact::of(&[("main.tf", &format!("# {round} {}", commits.len()))]);
                commits.push((artifact.revision.clone(), Instant::now()));
                flux.publish(quiet, "GitRepository", "infra", &artifact).await;
            }
            Some(Ok(run)) = runs.next() => {
                let position = commits.iter().position(|(revision, _)| *revision == run.spec.revision);
                if let Some(last) = position.filter(|_| run.status.is_some_and(|it| it.runner.is_some())) {
                    let started = commits.iter().take(last + 1).skip(delays.len());
                    delays.extend(started.map(|(_, at)| at.elapsed().as_secs_f64()));
                }
            }
        }
    }
    delays.sort_by(f64::total_cmp);
    delays
}

/// What the noisy namespace's object of this number does. The first [`ENDLESS`] keep their runners,
/// and the others take turns in the two slots that are left.
fn abuse(number: usize, silent: &str) -> Value {
    let secrets = (0..SECRETS).map(|it| json!({ "kind": "Secret", "name": format!("large-{it}") }));
    let slow_rule = (0..6)
        .fold("true".to_owned(), |rule, depth| format!("{:?}.all(x{depth}, {rule})", [0; 40]));
    let mut spec = match (number, number % 20) {
        (0, _) => {
            json!({ "webhooks": [{ "stage": "post-planning", "url": silent, "testExpression": "true" }] })
        }
        (1, _) => {
            json!({ "healthChecks": [{ "name": "a", "type": "http", "url": silent, "timeout": "10m" }] })
        }
        (2, _) => return json!({ "path": "loud" }),
        (3..ENDLESS, _) => return json!({ "varsFrom": Vec::from_iter(secrets) }),
        (_, 1) => {
            json!({ "guard": { "rules": [{ "name": "slow", "effect": "warn", "plan": slow_rule, "message": "" }] } })
        }
        (_, 3) => json!({ "varsFrom": Vec::from_iter(secrets) }),
        (_, 4) => {
            json!({ "values": { "a": "${{ range 9999 }}${{ range 9999 }}${{ end }}${{ end }}" } })
        }
        (_, 5 | 6) => json!({ "git": { "url": format!("{silent}/{number}.git") } }),
        _ => json!({}),
    };
    spec["path"] = "flood".into();
    spec
}

pub async fn measure(args: &Args) {
    let (mut quiet, flux) = (args.world().await, Flux::serve([127, 0, 0, 1].into()).await);
    // In a cluster, the noisy runners would have other nodes' processors.
    let engine =
        quiet.scratch.wrap_engine("[ -z \"$NICE\" ] || renice $NICE -g $PPID >/dev/null").await;
    let shares = "--concurrent=10 --backup-budget=8 --plan-budget=8 --log-budget=1";
    quiet
        .start_manager(&format!(
            "--log-level={} --watch-all-namespaces {shares} {engine}",
            args.log_level()
        ))
        .await;
    flux.publish(&quiet, "GitRepository", "infra", &Artifact::of(&[("main.tf", "")])).await;
    let spec = json!({ "approvePlan": "auto" });
    quiet.stack("app", source_ref("GitRepository", "infra"), spec).await.until_ready().await;
    let alone = delays(&quiet, &flux, "alone").await;
    let memory_alone = memory(&quiet.managers[0], "VmHWM");

    let (noisy, listener) =
        (quiet.neighbour().await, std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let silent = format!("http://{}", listener.local_addr().unwrap());
    noisy.scratch.write("hold", "");
    noisy
        .scratch
        .commit(&[("main.tf", &LEDGER.replace("0.05", "1")), ("loud/main.tf", LOUD)])
        .await;
    let flood =
        Artifact::of(&[("flood/main.tf", FLOOD), ("flood/noise", &random_hex(500_000).unwrap())]);
    flux.publish(&noisy, "GitRepository", "infra", &flood).await;
    for number in 0..SECRETS {
        let name = format!("large-{number}");
        noisy
            .put_secret(&name, json!({ name.replace('-', "_"): random_hex(500_000).unwrap() }))
            .await;
    }
    let create = async |number: usize| {
        let mut spec = noisy.with_own_ledger(abuse(number, &silent));
        let environment =
            spec.pointer_mut("/runnerPodTemplate/spec/env").and_then(Value::as_array_mut);
        environment.unwrap().push(json!({ "name": "NICE", "value": "19" }));
        if number >= ENDLESS && number.is_multiple_of(2) {
            spec["approvePlan"] = "".into();
        }
        // Its hanging hosts take all of its polls, so a flood from Git would never begin.
        let name = format!("noisy-{number}");
        match spec["path"] == "flood" && spec["git"].is_null() {
            true => noisy.stack(&name, source_ref("GitRepository", "infra"), spec).await,
            false => noisy.named(&name, spec).await,
        };
    };
    stream::iter(0..ENDLESS).for_each(create).await;
    eventually("the large variables are being applied", async || {
        (noisy.scratch.ledger().len() >= 4).then_some(())
    })
    .await;
    let applies = |runner: &Pid| started_by(*runner).iter().any(|it| it.1.contains("/hold"));
    kill_process(quiet.runners().into_iter().find(applies).unwrap(), Signal::STOP).unwrap();
    stream::iter(ENDLESS..OBJECTS).for_each_concurrent(8, create).await;
    let churn = async {
        let mut ticks = interval(Duration::from_millis(50));
        for number in (ENDLESS..OBJECTS).cycle() {
            ticks.tick().await;
            let request = json!({ "metadata": { "annotations": { RECONCILE_REQUEST: random_hex(4).unwrap() } } });
            noisy.merge::<Terraform>(&format!("noisy-{number}"), request).await;
        }
    };
    let beside = tokio::select! {
        delays = delays(&quiet, &flux, "beside") => delays,
        () = churn => unreachable!("it cycles"),
    };
    let at_99 = |delays: &[f64]| delays[delays.len() * 99 / 100 - 1];
    compare(
        "commit to runner, median",
        "s",
        median(beside.clone()),
        ("alone", median(alone.clone())),
    );
    compare("the same, 99th percentile", "s", at_99(&beside), ("alone", at_99(&alone)));
    compare(
        "the manager's peak memory",
        "MiB",
        memory(&quiet.managers[0], "VmHWM"),
        ("alone", memory_alone),
    );
    args.keep_log(&quiet, "tenancy");
}
