//! Runner pods on kind: beside a bare pod, and beside tofu-controller.

use std::{path::Path, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use nigari_api::{Run, Terraform};
use serde_json::{Value, json};
use tokio::time::{interval, timeout};

use crate::{
    Args, artifact, compare, median, module,
    runs::{automatic, print_phases},
    seconds,
    site::{MANAGER_NAMESPACE, RUNNERS, Site},
    support::{attempt, command, flux::source_ref, kubectl},
};

const ROUNDS: usize = 5;
const CHAIN: usize = 10;
const CONCURRENCY: usize = 4;
const LONGEST: Duration = Duration::from_mins(30);
const PEER_IMAGE: &str = "nigari.test/tofu-controller:bench";

/// Waits for what both controllers report alike. More objects are looked at less often.
async fn until_all(site: &Site, names: &[String], test: impl Fn(&Value) -> bool) -> Vec<Value> {
    let mut looks = interval(Duration::from_millis(25) * names.len() as u32);
    let wait = async {
        loop {
            looks.tick().await;
            let mut objects = site.list::<Terraform>("").await;
            objects.retain(|it| names.contains(it.metadata.name.as_ref().unwrap()));
            let statuses = Vec::from_iter(objects.iter().map(|it| json!(it.status)));
            if statuses.len() == names.len() && statuses.iter().all(&test) {
                return statuses;
            }
        }
    };
    timeout(LONGEST, wait).await.expect("the objects should get there")
}

fn is_applied(status: &Value) -> bool {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    status["lastAppliedRevision"].is_string()
        && conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
}

/// The times of an approval, a chain and a burst.
async fn contest(site: &Site, prefix: &str, burst: usize) -> [f64; 3] {
    let named = |kind: &str, count| {
        Vec::from_iter((0..count).map(|number| format!("{prefix}-{kind}-{number}")))
    };
    let mut approvals = Vec::new();
    for name in named("manual", 3) {
        let (app, names) =
            (site.stack(&name, source_ref("GitRepository", "infra"), json!({})).await, [name]);
        let status =
            until_all(site, &names, |it| it["plan"]["pending"].is_string()).await.remove(0);
        site.until_none::<Pod>(RUNNERS).await;
        let plan = status["plan"]["pending"].as_str().unwrap();
        approvals.push(
            seconds(async { tokio::join!(app.approve(plan), until_all(site, &names, is_applied)) })
                .await,
        );
    }
    let all_ready = async |names: Vec<String>, are_chained: bool| {
        site.until_none::<Pod>(RUNNERS).await;
        seconds(async {
            for (at, name) in names.iter().enumerate() {
                let before =
                    names[..at].last().filter(|_| are_chained).map(|name| json!({ "name": name }));
                automatic(site, name, json!({ "dependsOn": Vec::from_iter(before) })).await;
            }
            until_all(site, &names, is_applied).await
        })
        .await
    };
    let times = [
        median(approvals),
        all_ready(named("link", CHAIN), true).await,
        all_ready(named("burst", burst), false).await,
    ];
    println!(
        "  {prefix}: approval {:.2} s, chain of {CHAIN} {:.1} s, {burst} objects {:.1} s",
        times[0], times[1], times[2]
    );
    times
}

/// A pod that runs `init`, `plan` and `apply` by itself, until it has said that it is done.
async fn bare_pod(site: &Site, name: &str) -> f64 {
    let backend = format!(
        "terraform {{\n backend \"kubernetes\" {{\n in_cluster_config = true\n namespace = {:?}\n secret_suffix = {name:?}\n}}\n}}\n",
        site.name
    );
    let script = "cd /tmp && echo \"$MODULE\" >main.tf && tofu init && tofu plan -out=plan && tofu apply plan";
    let security = json!({
        "runAsNonRoot": true, "runAsUser": 65532, "allowPrivilegeEscalation": false,
        "capabilities": { "drop": ["ALL"] }, "seccompProfile": { "type": "RuntimeDefault" },
    });
    let container = json!({
        "name": "bare", "image": site.env.runner_image, "command": ["sh", "-c", script], "securityContext": security,
        "env": [{ "name": "MODULE", "value": module(0) + &backend }],
    });
    let spec = json!({ "restartPolicy": "Never", "serviceAccountName": "tf-runner", "containers": [container] });
    // The kubelet is slow to report an end, so the state is watched.
    seconds(async {
        site.put::<Pod>(name, json!({ "spec": spec })).await;
        crate::support::eventually("it has applied", async || {
            let secret = site
                .api::<k8s_openapi::api::core::v1::Secret>()
                .get_opt(&format!("tfstate-default-{name}"))
                .await
                .unwrap()?;
            nigari_store::state_secret::unpack_state(&secret.data?.get("tfstate")?.0)
                .ok()?
                .contains("terraform_data")
                .then_some(())
        })
        .await
    })
    .await
}

/// Puts tofu-controller in Nigari's place, with the same engine and base image.
async fn switch_to_peer(site: &Site, binaries: &Path) {
    let dockerfile = format!(
        "FROM {}\nCOPY tofu-controller tf-runner /usr/local/bin/\nENTRYPOINT [\"tf-runner\"]\n",
        site.env.runner_image
    );
    attempt(
        command("docker").args(["build", "--tag", PEER_IMAGE, "--file=-"]).arg(binaries),
        &dockerfile,
    )
    .await
    .unwrap();
    attempt(
        command("kind").args(["load", "docker-image", "--name=nigari-testbed", PEER_IMAGE]),
        "",
    )
    .await
    .unwrap();
    site.kubectl("delete terraforms --all").await.unwrap();
    let run = async |line: String| {
        kubectl(&site.env.kubeconfig, &format!("-n {MANAGER_NAMESPACE} {line}"), "").await.unwrap()
    };
    run("scale deployment nigari-manager --replicas=0".to_owned()).await;
    run(
        "create clusterrolebinding peer --clusterrole=cluster-admin --group=system:serviceaccounts"
            .to_owned(),
    )
    .await;
    run(format!(
        "run peer --image={PEER_IMAGE} --env=RUNTIME_NAMESPACE={MANAGER_NAMESPACE} --env=RUNNER_POD_IMAGE={PEER_IMAGE} \
         --command -- tofu-controller --concurrent={CONCURRENCY} --cluster-domain={}",
        site.env.cluster_domain
    ))
    .await;
    run("wait --for=condition=Ready pod/peer".to_owned()).await;
}

pub async fn measure(args: &Args) {
    let site = Site::installed(&format!("concurrency={CONCURRENCY}")).await;
    site.flux.publish(&site, "GitRepository", "infra", &artifact(0)).await;

    let (mut ours, mut floor) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        floor.push(bare_pod(&site, &format!("bare-{round}")).await);
        site.delete::<Pod>(&format!("bare-{round}")).await;
        site.until_none::<Pod>("").await;
        ours.push(
            seconds(async {
                automatic(&site, &format!("new-{round}"), json!({})).await.until_ready().await
            })
            .await,
        );
        site.until_none::<Pod>("").await;
    }
    compare(
        "created to Ready",
        "s",
        median(ours),
        ("a bare pod with init, plan and apply", median(floor)),
    );
    print_phases(&site.list::<Run>("").await);

    let ours = contest(&site, "nigari", args.burst).await;
    if let Some(binaries) = &args.tofu_controller {
        switch_to_peer(&site, binaries).await;
        let theirs = contest(&site, "peer", args.burst).await;
        for (at, what) in ["approval to applied", "a chain of dependants", "a burst of objects"]
            .into_iter()
            .enumerate()
        {
            compare(what, "s", ours[at], ("tofu-controller", theirs[at]));
        }
    }
}
