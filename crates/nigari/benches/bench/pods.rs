//! Runner pods on kind: beside a bare pod, and beside tofu-controller.

use std::{path::Path, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use nigari_api::{Run, Terraform};
use serde_json::{Value, json};
use tokio::time::{interval, timeout};

use crate::{
    Args, compare, median,
    runs::{automatic, print_phases},
    seconds,
    site::{MANAGER_NAMESPACE, RUNNERS, SPARES, Site},
    support::{attempt, command, eventually, flux::source_ref, kubectl},
    workload::{Workload, as_pod_environment, backend},
};

const ROUNDS: usize = 5;
const CHAIN: usize = 10;
const CONCURRENCY: usize = 4;
const POOL_SIZE: usize = 2;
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
        // A person takes longer to read a plan than a pod to start.
        if prefix == "nigari" {
            site.until_spares(POOL_SIZE).await;
        }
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
                // tofu-controller looks at a dependency again only after this interval.
                let spec = json!({ "dependsOn": Vec::from_iter(before), "retryInterval": "1s" });
                automatic(site, name, spec).await;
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
///
/// Also returns the time of the commands alone.
async fn bare_pod(site: &Site, workload: &Workload, name: &str) -> (f64, f64) {
    let script = "date +%s.%N && cd /tmp && echo \"$MODULE\" >main.tf && echo \"$CONFIGURATION\" >~/.tofurc && \
                  tofu init >log && tofu plan -out=plan >log && tofu apply plan >log && date +%s.%N";
    let mut environment = workload.environment();
    environment.extend([
        ("MODULE", workload.module(0) + &backend("in_cluster_config = true", &site.name, name)),
        ("CONFIGURATION", workload.bare_configuration()),
        ("TF_VAR_name", name.to_owned()),
    ]);
    let security = json!({
        "runAsNonRoot": true, "runAsUser": 65532, "allowPrivilegeEscalation": false,
        "capabilities": { "drop": ["ALL"] }, "seccompProfile": { "type": "RuntimeDefault" },
    });
    let container = json!({
        "name": "bare", "image": site.env.runner_image, "command": ["sh", "-c", script], "securityContext": security,
        "env": as_pod_environment(environment),
    });
    let spec = json!({ "restartPolicy": "Never", "serviceAccountName": "tf-runner", "containers": [container] });
    let created = jiff::Timestamp::now().as_duration().as_secs_f64();
    site.put::<Pod>(name, json!({ "spec": spec })).await;
    eventually("it has ended", async || {
        let phase = site.api::<Pod>().get(name).await.unwrap().status?.phase?;
        ["Succeeded", "Failed"].contains(&&*phase).then_some(())
    })
    .await;
    // The kubelet is slow to report an end, so the times are the pod's own.
    let log = site.kubectl(&format!("logs {name}")).await.unwrap();
    let times = Vec::from_iter(log.lines().map(|line| line.parse::<f64>().expect(&log)));
    site.delete::<Pod>(name).await;
    (times[1] - created, times[1] - times[0])
}

/// The median times of a new object, a bare pod, and that pod's commands.
async fn new_objects(site: &Site, workload: &Workload, is_pooled: bool) -> [f64; 3] {
    let (mut times, mut runs) = ([Vec::new(), Vec::new(), Vec::new()], Vec::new());
    // The first round fills the caches and the pool.
    for round in 0..=workload.rounds(ROUNDS) {
        let name = format!("{}-{round}", if is_pooled { "pooled" } else { "new" });
        let create =
            async { automatic(site, &name, workload.spec(&name)).await.until_ready().await };
        let ours = seconds(create).await;
        site.until_none::<Pod>(RUNNERS).await;
        if is_pooled {
            site.until_spares((round + 1).min(POOL_SIZE)).await;
        }
        if round > 0 {
            let (whole, commands) = bare_pod(site, workload, &format!("bare-{name}")).await;
            times.iter_mut().zip([ours, whole, commands]).for_each(|(all, time)| all.push(time));
            runs.extend(site.list::<Run>(&format!("nigari.dev/terraform={name}")).await);
            site.until_none::<Pod>(&format!("!{SPARES}")).await;
        }
    }
    print_phases(&runs);
    times.map(median)
}

/// Puts tofu-controller in Nigari's place, with the same engine and base image, and with its rate
/// limits out of the way.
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
    run("wait --for=delete pod --selector=app.kubernetes.io/component=manager".to_owned()).await;
    site.kubectl("delete pods --all").await.unwrap();
    run(
        "create clusterrolebinding peer --clusterrole=cluster-admin --group=system:serviceaccounts"
            .to_owned(),
    )
    .await;
    run(format!(
        "run peer --image={PEER_IMAGE} --env=RUNTIME_NAMESPACE={MANAGER_NAMESPACE} --env=RUNNER_POD_IMAGE={PEER_IMAGE} \
         --command -- tofu-controller --concurrent={CONCURRENCY} --cluster-domain={} \
         --kube-api-qps=1000 --kube-api-burst=1000",
        site.env.cluster_domain
    ))
    .await;
    run("wait --for=condition=Ready pod/peer".to_owned()).await;
}

pub async fn measure(args: &Args) {
    let site = Site::empty().await;
    let workload = Workload::start(args, site.env.host_ip).await;
    let registry = workload.registry().map(|it| format!("providerRegistries={{{it}}}"));
    let values = format!("concurrency={CONCURRENCY} {}", registry.unwrap_or_default());
    site.flux.publish(&site, "GitRepository", "infra", &workload.artifact(0)).await;

    site.install(&format!("{values} runner.pool.size=0"), &[]).await;
    let [ours, pod, _] = new_objects(&site, &workload, false).await;
    compare("created to Ready, no pool", "s", ours, ("a bare pod with init, plan and apply", pod));
    site.install(&format!("{values} runner.pool.size={POOL_SIZE}"), &[]).await;
    let [ours, _, commands] = new_objects(&site, &workload, true).await;
    compare("created to Ready, pooled", "s", ours, ("bare init, plan and apply", commands));
    if args.aws {
        return;
    }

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
