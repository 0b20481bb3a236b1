//! Pod mode, as far as an API server without nodes can show it.

use std::{net::Ipv4Addr, path::PathBuf};

use k8s_openapi::api::core::v1::{Container, Pod, Secret, Service, ServiceAccount};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::{
    protocol::spawn_runner,
    support::{
        assert_has, eventually,
        flux::{Artifact, Flux, source_ref},
        space::{Stack, ready},
    },
    world::{LEDGER, World, shared_kubeconfig},
};

pub const RUNNERS: &str = "app.kubernetes.io/name=tf-runner,!nigari.dev/spare";
pub const IN_PODS: &str = "--runner-mode pod --check-networks=127.0.0.0/8";

pub async fn world() -> World {
    let world = World::without_manager(shared_kubeconfig().await).await;
    world.put::<ServiceAccount>("tf-runner", json!({})).await;
    world
}

pub async fn stack(world: &World, name: &str, spec: Value) -> Stack {
    let flux = Flux::serve(Ipv4Addr::LOCALHOST.into()).await;
    flux.publish(world, "GitRepository", "infra", &Artifact::of(&[("main.tf", LEDGER)])).await;
    world.stack(name, source_ref("GitRepository", "infra"), spec).await
}

pub async fn until_pod(world: &World) -> Pod {
    eventually("there is a runner pod", async || world.list::<Pod>(RUNNERS).await.pop()).await
}

/// Writes the state of the runner's container, as a kubelet would.
async fn report(world: &World, pod: &Pod, state: Value) {
    let runner = json!({ "name": "tf-runner", "image": "", "imageID": "", "ready": true, "restartCount": 0, "state": state });
    let status =
        json!({ "status": { "phase": "Running", "podIP": "::1", "containerStatuses": [runner] } });
    world
        .api::<Pod>()
        .patch_status(&pod.name_any(), &PatchParams::default(), &Patch::Merge(status))
        .await
        .unwrap();
}

#[tokio::test]
async fn our_own_image_needs_no_init_container_unless_it_turns_out_to_lack_the_binary() {
    let mut world = world().await;
    world.start_manager(IN_PODS).await;
    let app = stack(&world, "app", json!({})).await;
    let first = until_pod(&world).await;
    let spec = json!(first.spec);
    assert_eq!(
        json!([spec["initContainers"], spec["containers"][0]["command"][0]]),
        json!([null, "/usr/local/bin/nigari"])
    );

    report(&world, &first, json!({ "terminated": { "exitCode": 128, "reason": "StartError" } }))
        .await;
    let replaced =
        async || world.list::<Pod>(RUNNERS).await.pop().filter(|it| it.uid() != first.uid());
    let second = eventually("the pod is replaced", replaced).await;
    // This API server drops image volumes.
    assert_eq!(json!(second.spec)["initContainers"][0]["command"][1], "copy-self");
    assert_eq!(second.labels()["nigari.dev/run-uid"], first.labels()["nigari.dev/run-uid"]);
    assert_eq!(app.get().await.status.unwrap().reconciliation_failures, None);
}

#[tokio::test]
async fn the_pod_has_tofu_controllers_shape_and_all_of_the_template() {
    let mut world = world().await;
    world.start_manager(&format!("{IN_PODS} --runner-image mine:1")).await;
    world.put::<ServiceAccount>("cloud", json!({})).await;
    let hardened = json!({ "runAsUser": 1000, "runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } });
    let copied = json!({
        "nodeSelector": { "pool": "infra" },
        "affinity": { "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [{ "topologyKey": "zone" }] } },
        "hostAliases": [{ "ip": "192.0.2.1", "hostnames": ["git"] }],
        "priorityClassName": "system-cluster-critical",
    });
    let mut spec = json!({
        "env": [{ "name": "HOME", "value": "/tmp" }],
        "envFrom": [{ "secretRef": { "name": "cloud" } }],
        "resources": { "limits": { "cpu": 1 } },
        "securityContext": hardened,
        "tolerations": [{ "key": "infra", "operator": "Exists" }],
        "volumes": [{ "name": "cache", "emptyDir": {} }],
        "volumeMounts": [{ "name": "cache", "mountPath": "/cache" }],
        "initContainers": [{ "name": "warm", "image": "warm:1", "securityContext": hardened }],
    });
    spec.as_object_mut().unwrap().extend(copied.as_object().unwrap().clone());
    let metadata = json!({ "labels": { "team": "x", "nigari.dev/terraform-uid": "forged" }, "annotations": { "note": "y" } });
    let template = json!({ "metadata": metadata, "spec": spec });
    let spec = json!({ "serviceAccountName": "cloud", "runnerTerminationGracePeriodSeconds": 600, "runnerPodTemplate": template });
    let app = stack(&world, "app", spec).await;

    let pod = until_pod(&world).await;
    assert_eq!(
        (pod.name_any().as_str(), pod.owner_references()[0].name.as_str()),
        ("app-tf-runner", "app")
    );
    assert_eq!(pod.labels()["nigari.dev/terraform-uid"], app.get().await.uid().unwrap());
    assert_eq!(pod.labels()["app.kubernetes.io/created-by"], "tofu-controller");
    assert_eq!(pod.labels()["infra.contrib.fluxcd.io/terraform"], world.name);
    assert_eq!((pod.labels()["team"].as_str(), pod.annotations()["note"].as_str()), ("x", "y"));
    let spec = json!(pod.spec);
    for (field, value) in copied.as_object().unwrap() {
        assert_eq!(spec[field], *value);
    }
    let settings = ["restartPolicy", "serviceAccountName", "terminationGracePeriodSeconds"]
        .map(|field| &spec[field]);
    assert_eq!(json!(settings), json!(["Never", "cloud", 600]));
    assert_eq!(
        json!([
            spec["tolerations"][0]["key"],
            spec["initContainers"][1]["name"],
            spec["volumes"][4]["name"]
        ]),
        json!(["infra", "warm", "cache"])
    );

    let runner = &spec["containers"][0];
    assert_eq!(
        json!([runner["name"], runner["image"], runner["securityContext"]]),
        json!(["tf-runner", "mine:1", hardened])
    );
    assert_eq!(
        runner["ports"],
        json!([{ "name": "grpc", "containerPort": 30000, "protocol": "TCP" }])
    );
    assert_eq!(
        runner["args"],
        json!([
            "--grpc-port",
            "30000",
            "--tls-secret-name",
            "terraform-runner.tls",
            "--grpc-max-message-size",
            "4"
        ])
    );
    let homes: Vec<_> = runner["env"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|variable| variable["name"] == "HOME")
        .collect();
    assert_eq!(json!(homes), json!([{ "name": "HOME", "value": "/tmp" }]));
    let rest = json!([
        runner["envFrom"][0]["secretRef"]["name"],
        runner["resources"]["limits"]["cpu"],
        runner["volumeMounts"][4]["mountPath"]
    ]);
    assert_eq!(rest, json!(["cloud", "1", "/cache"]));
}

#[tokio::test]
async fn a_pod_prefers_the_managers_architecture_and_can_leave_its_user_to_the_cluster() {
    let mut world = world().await;
    world.start_manager(&format!("{IN_PODS} --runner-image mine:1")).await;
    let context = json!({ "runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } });
    stack(
        &world,
        "app",
        json!({ "runnerPodTemplate": { "spec": { "securityContext": context } } }),
    )
    .await;
    let spec = json!(until_pod(&world).await.spec);

    let (copier, runner) = (&spec["initContainers"][0], &spec["containers"][0]);
    assert_eq!(copier["command"][1], "copy-self");
    assert_eq!([&copier["securityContext"], &runner["securityContext"]], [&context; 2]);
    assert_eq!(spec["securityContext"]["runAsUser"], Value::Null);

    let own = std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
    let rule = json!({ "key": "kubernetes.io/arch", "operator": "In", "values": [own] });
    let terms = json!([{ "weight": 100, "preference": { "matchExpressions": [rule] } }]);
    assert_eq!(
        spec["affinity"],
        json!({ "nodeAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": terms } })
    );
}

#[tokio::test]
async fn a_pod_trusts_the_managers_authorities_unless_its_template_names_others() {
    let mut world = world().await;
    let file = world.scratch.path("company.pem");
    let flags = format!("{IN_PODS} --runner-pool-size=0 SSL_CERT_FILE={}", file.display());
    let pod_of = async |world: &World, name: &str, env: Value| {
        stack(world, name, json!({ "runnerPodTemplate": { "spec": { "env": env } } })).await;
        let (pods, name) = (world.api::<Pod>(), format!("{name}-tf-runner"));
        let pod = eventually("there is a runner pod", async || pods.get(&name).await.ok()).await;
        pod.spec.unwrap().containers.remove(0)
    };
    let variable = |runner: &Container, name: &str| {
        runner.env.iter().flatten().find(|it| it.name == name).and_then(|it| it.value.clone())
    };
    for name in ["first", "renewed"] {
        let authority = nigari_pki::Authority::generate(jiff::Timestamp::now()).unwrap();
        world.scratch.write("company.pem", &(authority.key() + authority.certificate()));
        world.start_manager(&flags).await;
        let runner = pod_of(&world, name, json!([])).await;
        let file = PathBuf::from(variable(&runner, "SSL_CERT_FILE").unwrap());
        assert_eq!(variable(&runner, "GIT_SSL_CAINFO").as_deref(), file.to_str());
        let mounts = runner.volume_mounts.unwrap();
        let mount = mounts.iter().find(|it| file.starts_with(&it.mount_path)).unwrap();
        assert_eq!(mount.name, "nigari-tls");
        let secret = world.api::<Secret>().get("terraform-runner.tls").await.unwrap();
        let key = file.file_name().unwrap().to_str().unwrap();
        assert_eq!(secret.data.unwrap()[key].0, authority.certificate().as_bytes());
        world.kill_manager().await;
    }

    world.start_manager(&flags).await;
    let own =
        pod_of(&world, "own", json!([{ "name": "SSL_CERT_FILE", "value": "/own.pem" }])).await;
    assert_eq!(
        ["SSL_CERT_FILE", "GIT_SSL_CAINFO"].map(|name| variable(&own, name)),
        [Some("/own.pem".to_owned()), None]
    );
}

#[tokio::test]
async fn subdomain_mode_makes_its_service_and_takes_any_name() {
    let mut world = world().await;
    world.start_manager(&format!("{IN_PODS} --use-pod-subdomain-resolution")).await;
    stack(&world, &format!("{}.{}", "a".repeat(200), "b".repeat(52)), json!({})).await;
    let spec = until_pod(&world).await.spec.unwrap();
    assert_eq!((spec.hostname.unwrap().len(), spec.subdomain.as_deref()), (63, Some("tf-runner")));
    let service = json!(world.api::<Service>().get("tf-runner").await.unwrap().spec);
    assert_eq!(
        json!([service["clusterIP"], service["ports"][0]["name"], service["ports"][0]["port"]]),
        json!(["None", "grpc", 30000])
    );
}

#[tokio::test]
async fn a_pod_that_is_refused_or_never_starts_is_explained_and_removed() {
    let mut world = world().await;
    world.start_manager(&format!("{IN_PODS} --runner-creation-timeout 1s")).await;
    let app =
        stack(&world, "app", json!({ "serviceAccountName": "absent", "retryInterval": "1h" }))
            .await;
    assert_has(
        &ready(&app.until_reason("RunnerFailed").await).message,
        "serviceaccount \"absent\" not found",
    );
    app.edit(json!({ "serviceAccountName": "tf-runner" })).await;
    assert_has(&ready(&app.until_reason("RunnerFailed").await).message, "did not answer within 1s");
    world.until_none::<Pod>(RUNNERS).await;
}

#[tokio::test]
async fn a_runner_pod_whose_run_is_gone_is_swept() {
    let mut world = world().await;
    world.start_manager(IN_PODS).await;
    stack(&world, "app", json!({})).await;
    let live = until_pod(&world).await;
    world.kill_manager().await;
    let metadata = json!({ "labels": { "nigari.dev/run-uid": "gone" }, "annotations": { "nigari.dev/run": "gone" } });
    world.put::<Pod>("orphan", json!({ "metadata": metadata, "spec": live.spec })).await;
    world.start_manager(IN_PODS).await;
    world.until_none::<Pod>("nigari.dev/run-uid=gone").await;
    assert_eq!(until_pod(&world).await.uid(), live.uid());
}

/// The test cluster has no IPv6 pod network, so a real runner on loopback takes the pod's place.
#[tokio::test]
async fn a_pod_with_an_ipv6_address_works_without_a_flag() {
    let mut world = world().await;
    ["ca.crt", "tls.crt", "tls.key"]
        .iter()
        .for_each(|name| world.scratch.write(&format!("tls/{name}"), ""));
    let (_runner, address) = spawn_runner(&world.scratch, "::1", "").await;
    world.start_manager(&format!("{IN_PODS} --runner-grpc-port {}", address.port())).await;
    let backend = json!({ "customConfiguration": format!("backend \"local\" {{ path = {:?} }}", world.scratch.path("state")) });
    let app =
        stack(&world, "app", json!({ "approvePlan": "auto", "backendConfig": backend })).await;

    let pod = until_pod(&world).await;
    for (name, text) in world.secret("terraform-runner.tls").await.unwrap() {
        world.scratch.write(&format!("tls/{name}"), &text);
    }
    report(&world, &pod, json!({ "running": {} })).await;
    app.until_ready().await;
    assert_eq!(world.scratch.ledger(), ["apply one"]);
    app.runs().await;
    std::fs::remove_file(format!("/tmp/.{}-app.lock", world.name)).unwrap();
}

#[tokio::test]
async fn a_run_over_quota_waits_unless_the_administrator_wants_it_to_fail() {
    let mut world = world().await;
    world.start_manager(&format!("{IN_PODS} --quota-retry-delay=100ms")).await;
    world.fill_quota("pods").await;
    let app = stack(&world, "app", json!({})).await;
    assert_has(&world.until_event("RunnerQuotaExhausted").await, "exceeded quota");
    assert_eq!(app.until_reason("Progressing").await.reconciliation_failures, None);

    world.kill_manager().await;
    world.start_manager(&format!("{IN_PODS} --quota-retry-enabled=false")).await;
    app.until_reason("RunnerQuotaExhausted").await;
}
