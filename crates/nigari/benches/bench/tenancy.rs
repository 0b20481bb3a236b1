//! A quiet namespace that commits once a second: alone, and beside one that does its worst.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use kube::runtime::{WatchStreamExt, watcher};
use nigari_api::{Run, Terraform, names::RECONCILE_REQUEST};
use nigari_base::digest::random_hex;
use serde_json::{Value, json};
use tokio::time::interval;

use crate::{
    Args, compare, median, memory,
    support::{
        eventually,
        flux::{Artifact, Flux, source_ref},
        tools,
    },
    world::{LEDGER, World},
};

const COMMITS: usize = 100;
const OBJECTS: usize = 1000;
const SECRETS: usize = 9;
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

/// What the noisy namespace's object of this number does. The first seven get the runners.
fn abuse(number: usize, silent: &str) -> Value {
    let secrets = (0..SECRETS).map(|it| json!({ "kind": "Secret", "name": format!("large-{it}") }));
    let slow_rule = (0..6)
        .fold("true".to_owned(), |rule, depth| format!("{:?}.all(x{depth}, {rule})", [0; 40]));
    match if (3..7).contains(&number) { 3 } else { number % 20 } {
        0 => {
            json!({ "webhooks": [{ "stage": "post-planning", "url": silent, "testExpression": "true" }] })
        }
        1 => {
            json!({ "guard": { "rules": [{ "name": "slow", "effect": "warn", "plan": slow_rule, "message": "" }] } })
        }
        2 => json!({ "path": "loud" }),
        3 => json!({ "varsFrom": Vec::from_iter(secrets) }),
        4 => json!({ "values": { "a": "${{ range 9999 }}${{ range 9999 }}${{ end }}${{ end }}" } }),
        5 | 6 => json!({ "git": { "url": format!("{silent}/{number}.git") } }),
        _ => json!({}),
    }
}

pub async fn measure(args: &Args) {
    let (mut quiet, flux) = (args.world().await, Flux::serve([127, 0, 0, 1].into()).await);
    // In a cluster, the noisy engines would have other nodes' processors.
    let (engine, tofu) = (quiet.scratch.path("tofu"), tools().await.path("tofu").unwrap());
    quiet.scratch.write("tofu", &format!("#!/bin/sh\nexec nice -n ${{NICE:-0}} {tofu:?} \"$@\"\n"));
    std::fs::set_permissions(&engine, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let flags = "--log-level=error --watch-all-namespaces --concurrent=8";
    quiet.start_manager(&format!("{flags} --engine={}", engine.display())).await;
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
        noisy.named(&format!("noisy-{number}"), spec).await;
    };
    stream::iter(0..7).for_each(create).await;
    eventually("the large variables are being applied", async || {
        (noisy.scratch.ledger().len() >= 4).then_some(())
    })
    .await;
    stream::iter(7..OBJECTS).for_each_concurrent(8, create).await;
    let churn = async {
        let mut ticks = interval(Duration::from_millis(50));
        for number in (7..OBJECTS).cycle() {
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
}
