//! What values make, and which are refused. No cluster is needed.

use std::sync::Mutex;

use serde_json::{Value, json};

use crate::cluster::{export, file, options};

async fn rendered(values: &str, kind: &str) -> Vec<Value> {
    let values = file(values);
    let line = format!("-f {} --set installCRDs=false", values.path().display());
    let objects: Vec<Value> = serde_saphyr::from_multiple(&export(&line).await.unwrap()).unwrap();
    objects.into_iter().filter(|object| object["kind"] == kind).collect()
}

#[tokio::test]
async fn values_that_cannot_be_honoured_are_refused_with_the_reason() {
    for (values, reason) in [
        ("image.repository=mirror.example/flux-iac/tofu-controller", "tofu-controller's image"),
        ("image.tag=v0.16.5", "image.tag is v0.16.5, which is a tofu-controller release"),
        ("runner.image.tag=v0.16.5", "set runner.image.repository too"),
        ("autoShard=true,watchAllNamespaces=false", "autoShard divides namespaces"),
        ("trustNamespace=flux-system", "a namespace that holds nothing else"),
        ("runner.serviceAccount.allowedNamespaces={nigari-trust}", "holds nothing else"),
        ("serviceAccount.create=false", "Set serviceAccount.name"),
        ("rbac.create=false", "Set installCRDs to false"),
        ("extraEnv.NIGARI_IMAGE=x", "the chart sets this"),
        ("awsPackage.install=true", "Set both awsPackage.repository and awsPackage.tag"),
        ("eksSecurityGroupPolicy.create=true", "at least one group"),
        ("namespaceShares.a.wieght=2", "wieght"),
        ("terminals.enabeld=true", "did you mean enabled?"),
        ("concurrency=many", "concurrency"),
        ("runner.creationTimeout=5min", "creationTimeout"),
    ] {
        let error = export(&format!("--set {values}")).await.unwrap_err().to_string();
        assert!(error.contains(reason), "{values}: {error}");
    }
}

/// The warnings that `nigari install` gives for these values, and the objects that it makes.
async fn warned(values: &str) -> (Vec<String>, Vec<Value>) {
    let (values, said) = (file(values), Mutex::new(Vec::new()));
    let line = format!("--export -f {} --set installCRDs=false", values.path().display());
    let note =
        |line: &str| said.lock().unwrap().extend(line.strip_prefix("warning: ").map(str::to_owned));
    let manifests = nigari_install::install(options(&line), &note).await.unwrap().unwrap();
    (said.into_inner().unwrap(), serde_saphyr::from_multiple(&manifests).unwrap())
}

#[tokio::test]
async fn values_that_change_nothing_are_ignored_and_named() {
    let used = "metrics: {enabled: true, serviceMonitor: {enabled: true}}";
    let gathered = "
        concurency: 2
        branchPlanner: {resources: {limits: {cpu: 1}}}
        metrics: {enabled: true, serviceMonitor: {enabled: true, interval: 1m, endpoint: {port: a}}}
        resources: {cpu: 1}
        runner: {serviceAccount: {allowedNamespace: [a]}}
        usePriorityQueue: false
    ";
    let unscraped = "metrics: {serviceMonitor: {enabled: true}}";
    let ((none, plain), (warnings, mut objects), (one, without_service)) =
        tokio::join!(warned(used), warned(gathered), warned(unscraped));
    assert_eq!(none, [""; 0], "run `cargo xtask generate`");
    let named = [
        "branchPlanner.resources",
        "concurency",
        "metrics.serviceMonitor.endpoint.port",
        "metrics.serviceMonitor.interval",
        "resources.cpu",
        "runner.serviceAccount.allowedNamespace",
        "usePriorityQueue",
    ];
    assert_eq!(Vec::from_iter(warnings.iter().map(|it| it.split(' ').next().unwrap())), named);
    assert!(warnings[1].ends_with("no such value; did you mean concurrency?"), "{warnings:?}");
    assert!(warnings[6].ends_with("is not a setting"), "{warnings:?}");

    // Nothing differs but the two places that name them.
    let list = objects.remove(objects.iter().position(|it| it["kind"] == "ConfigMap").unwrap());
    let manager = objects.iter_mut().find(|it| it["kind"] == "Deployment").unwrap();
    let env = manager["spec"]["template"]["spec"]["containers"][0]["env"].as_array_mut().unwrap();
    let told = json!({ "name": "NIGARI_IGNORED_VALUES", "value": list["data"]["ignored"] });
    assert_eq!(env.pop(), Some(told));
    assert_eq!(objects, plain);

    assert!(one[0].ends_with("without metrics.enabled"), "{one:?}");
    assert!(without_service.iter().all(|it| it["kind"] != "ServiceMonitor"));
}

#[tokio::test]
async fn values_mean_what_they_mean_to_tofu_controllers_chart() {
    let values = "
        concurrency: '3'
        replicaCount: '2'
        watchAllNamespaces: 'false'
        allowBreakTheGlass: 'true'
        kubeAPIBurst: 70
        extraEnv: {RUNNER_POD_IMAGE: 'example.com/runner@sha256:00'}
        nodeSelector: []
        tolerations: {}
    ";
    let (warnings, objects) = warned(values).await;
    assert_eq!(warnings, [""; 0]);
    let spec = &objects.iter().find(|it| it["kind"] == "Deployment").unwrap()["spec"];
    assert_eq!(spec["replicas"], 2);
    let manager = &spec["template"]["spec"]["containers"][0];
    for flag in [
        "--concurrent=3",
        "--watch-all-namespaces=false",
        "--allow-break-the-glass=true",
        "--kube-api-qps=50",
        "--kube-api-burst=70",
    ] {
        assert!(manager["args"].as_array().unwrap().contains(&json!(flag)), "{flag}");
    }
    let env = manager["env"].as_array().unwrap().iter();
    let images = env.filter(|it| it["name"] == "RUNNER_POD_IMAGE").map(|it| &it["value"]);
    assert_eq!(Vec::from_iter(images), ["example.com/runner@sha256:00"]);
    let mut everywhere = objects.iter().filter(|it| it["kind"] == "ClusterRole");
    assert!(everywhere.all(|it| !it["rules"].to_string().contains("\"secrets\"")));
}

#[tokio::test]
async fn a_broken_values_file_is_called_by_its_own_name() {
    let values = file("image: [");
    let name = values.path().display().to_string();
    let error = export(&format!("-f {name}")).await.unwrap_err().to_string();
    assert!(error.contains(&format!("failed to parse {name}")), "{error}");
}

#[tokio::test]
async fn values_reach_the_manager_as_they_were_written() {
    let values = "
        image: {repository: example.com/nigari, tag: 1234567}
        runner: {image: {repository: example.com/tf-runner, tag: v0.16.5}}
        concurrency: 3
        concurrencyPerNamespace: 2
        namespaceShares: {prod: {weight: 3, ceiling: 8}}
        tofuMirror: https://mirror.example/tofu
        runnerDnsFallback: false
        extraEnv: {LIMIT: 10000000}
        podLabels: {app.kubernetes.io/component: mine, team: a}
        volumes: [{name: big, emptyDir: {}}]
        volumeMounts: [{name: big, mountPath: /tmp/}]
        kubeAPIQPS: 50
        eventsAddress: http://events.example/
        allowBreakTheGlass: true
        checkNetworks: [10.0.0.0/8]
        quotaRetryEnabled: true
        branchPlanner: {enabled: true, pollingInterval: 1m}
        pushWebhook: {enabled: true}
    ";
    let template = &rendered(values, "Deployment").await[0]["spec"]["template"];
    let manager = &template["spec"]["containers"][0];
    for flag in [
        "--concurrent=3",
        "--namespace-share=prod:ceiling=8,weight=3",
        "--polling-interval=1m",
        "--push-addr=:9292",
        "--concurrent-per-namespace=2",
        "--tofu-mirror=https://mirror.example/tofu",
        "--runner-dns-fallback=false",
        "--kube-api-qps=50",
        "--quota-retry-enabled=true",
        "--events-addr=http://events.example/",
        "--allow-break-the-glass=true",
        "--check-networks=10.0.0.0/8",
    ] {
        assert!(manager["args"].as_array().unwrap().contains(&json!(flag)), "{flag}");
    }
    let env = [
        ("NIGARI_IMAGE", "example.com/nigari:1234567"),
        ("RUNNER_POD_IMAGE", "example.com/tf-runner:v0.16.5"),
        ("LIMIT", "10000000"),
    ];
    let env = env.map(|(name, value)| json!({ "name": name, "value": value }));
    assert_eq!(manager["env"].as_array().unwrap()[1..], env);
    assert_eq!(manager["volumeMounts"], json!([{ "name": "big", "mountPath": "/tmp/" }]));
    let labels = &template["metadata"]["labels"];
    assert_eq!([&labels["app.kubernetes.io/component"], &labels["team"]], ["manager", "a"]);
}

#[tokio::test]
async fn runners_get_the_pull_secrets_and_their_cloud_identity() {
    let values = "
        imagePullSecrets: [{name: registry}]
        serviceAccount: {create: false, name: mine}
        runner: {serviceAccount: {allowedNamespaces: [a], annotations: {role: builder}}}
    ";
    let accounts = rendered(values, "ServiceAccount").await;
    assert_eq!(accounts.len(), 2);
    for (account, namespace) in accounts.iter().zip(["a", "flux-system"]) {
        assert_eq!(account["metadata"]["namespace"], namespace);
        assert_eq!(account["metadata"]["annotations"], json!({ "role": "builder" }));
        assert_eq!(account["imagePullSecrets"], json!([{ "name": "registry" }]));
    }
}

#[tokio::test]
async fn the_service_monitor_selects_the_metrics_service() {
    let values = "metrics: {enabled: true, serviceMonitor: {enabled: true}}";
    let service = &rendered(values, "Service").await[0];
    let monitor = &rendered(values, "ServiceMonitor").await[0]["spec"];
    for (label, value) in monitor["selector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(&service["metadata"]["labels"][label], value);
    }
    assert_eq!(monitor["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);
}

#[tokio::test]
async fn replicas_divide_the_namespaces_only_if_asked() {
    for (values, is_divided) in [("replicaCount: 3", false), ("autoShard: true", true)] {
        let manager = &rendered(values, "Deployment").await[0]["spec"]["template"]["spec"];
        let flags = manager["containers"][0]["args"].as_array().unwrap();
        assert_eq!(flags.contains(&json!("--auto-shard")), is_divided, "{values}");
    }
}

#[tokio::test]
async fn the_console_gets_its_providers_settings_and_only_the_proxy_from_extra_env() {
    let values = "
        extraEnv: {HTTPS_PROXY: 'http://proxy:3128', TOKEN: managers}
        terminals: {config: {checkNetworks: [10.1.0.0/16]}}
        console:
          enabled: true
          url: https://nigari.example.com
          oidc: {issuer: 'https://login.example.com', clientID: a, caConfigMap: ca, useAccessToken: true, parameters: {prompt: consent}}
    ";
    let deployments = rendered(values, "Deployment").await;
    let mut pods = deployments.iter().map(|it| &it["spec"]["template"]["spec"]);
    let pod = pods.find(|it| it["containers"][0]["name"] == "console").unwrap();
    let console = &pod["containers"][0];
    let mounted = console["volumeMounts"][0]["mountPath"].as_str().unwrap();
    for flag in [
        "--check-networks=10.1.0.0/16",
        "--oidc-optional-scopes=groups,offline_access",
        "--oidc-parameter=prompt=consent",
        "--oidc-use-access-token",
        &format!("--oidc-ca-file={mounted}/ca.crt"),
    ] {
        assert!(console["args"].as_array().unwrap().contains(&flag.into()), "{flag}");
    }
    assert_eq!(pod["volumes"][0]["configMap"]["name"], "ca");
    assert_eq!(console["env"], json!([{ "name": "HTTPS_PROXY", "value": "http://proxy:3128" }]));
}

#[tokio::test]
async fn an_export_without_crds_has_none() {
    assert_eq!(rendered("", "CustomResourceDefinition").await, Vec::<Value>::new());
}

#[tokio::test]
async fn network_policies_admit_each_served_port_and_only_the_manager_to_runners() {
    let values = "
        pushWebhook: {enabled: true}
        console: {enabled: true}
        terminals: {enabled: true}
        shards: [a]
        runner: {serviceAccount: {allowedNamespaces: [team]}}
    ";
    let (policies, deployments) =
        (rendered(values, "NetworkPolicy").await, rendered(values, "Deployment").await);
    let selects = |selector: &Value, deployment: &Value| {
        let (wanted, labels) = (
            selector["matchLabels"].as_object(),
            &deployment["spec"]["template"]["metadata"]["labels"],
        );
        wanted.is_some_and(|wanted| wanted.iter().all(|(label, value)| labels[label] == *value))
    };
    let numbers = |ports: &Value, key: &str| {
        Vec::from_iter(ports.as_array().unwrap().iter().map(|it| it[key].clone()))
    };
    assert_eq!(deployments.len(), 4);
    for deployment in &deployments {
        let policy =
            policies.iter().find(|it| selects(&it["spec"]["podSelector"], deployment)).unwrap();
        let served = &deployment["spec"]["template"]["spec"]["containers"][0]["ports"];
        assert_eq!(policy["metadata"]["namespace"], deployment["metadata"]["namespace"]);
        assert_eq!(
            numbers(&policy["spec"]["ingress"][0]["ports"], "port"),
            numbers(served, "containerPort")
        );
    }
    let runners = policies.iter().find(|it| it["metadata"]["namespace"] == "team").unwrap();
    let admitted = deployments
        .iter()
        .filter(|it| selects(&runners["spec"]["ingress"][0]["from"][0]["podSelector"], it));
    assert_eq!(
        Vec::from_iter(admitted.map(|it| &it["metadata"]["name"])),
        ["nigari-manager", "nigari-manager-a"]
    );
    assert_eq!(rendered("networkPolicy: {enabled: false}", "NetworkPolicy").await.len(), 0);
}

#[tokio::test]
async fn the_alert_rules_keep_their_own_templates() {
    let rule = &rendered("metrics: {prometheusRule: {enabled: true}}", "PrometheusRule").await[0];
    let summary = rule["spec"]["groups"][0]["rules"][0]["annotations"]["summary"].as_str().unwrap();
    assert!(summary.contains("{{ or $labels."), "{summary}");
}
