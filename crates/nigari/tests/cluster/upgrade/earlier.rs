//! The earlier release on the cluster: its images, its install, and a cluster without any Nigari.

use std::{fs, path::PathBuf};

use nigari_testbed::process::LONG_LIMIT;
use nigari_tools::tools::short_hash;
use tokio::time::timeout;

use crate::{
    site::Site,
    support::{NIGARI, attempt, command, kubectl},
};

const NAMESPACES: &str = "flux-system nigari-trust terminal-system terminals";
const CLUSTER_KINDS: &str = "mutatingwebhookconfigurations,validatingwebhookconfigurations,\
                             validatingadmissionpolicybindings,validatingadmissionpolicies";

pub fn binary() -> PathBuf {
    std::env::var_os("NIGARI_EARLIER").expect("NIGARI_EARLIER is not set").into()
}

/// Installs it with its own chart and CRDs, on today's images with its binary in them.
pub async fn install(site: &Site, values: &str) {
    let program = fs::read(binary()).unwrap();
    let tag = format!("earlier-{}", short_hash(&program));
    let context = tempfile::tempdir().unwrap();
    fs::copy(binary(), context.path().join("nigari")).unwrap();
    let script = r#"
        cd "$1"
        for base in "$3" "$4"; do
            printf 'FROM %s\nCOPY nigari /usr/local/bin/nigari\n' "$base" >Dockerfile
            docker build --tag "${base%:*}:$2" .
        done
        docker save --output images.tar "${3%:*}:$2" "${4%:*}:$2"
        for node in $(kubectl get nodes --output 'jsonpath={.items[*].metadata.name}'); do
            docker exec --interactive "$node" ctr --namespace=k8s.io images import - <images.tar
        done
    "#;
    let nodes = site.kubectl("get nodes -o jsonpath={..status.images}").await.unwrap();
    // A testbed that is kept up may have both images on its three nodes already.
    if nodes.matches(&tag).count() < 6 {
        let mut shell = command("sh");
        shell.args(["-ec", script, "sh"]).arg(context.path()).arg(&tag);
        let loaded = shell.args([&site.env.manager_image, &site.env.runner_image]).output();
        let loaded = timeout(LONG_LIMIT, loaded).await.unwrap().unwrap();
        assert!(loaded.status.success(), "{loaded:?}");
    }
    let values = site.values(&format!("{values} image.tag={tag} runner.image.tag={tag}"), &[]);
    attempt(command(binary()).args(["install", "--terminals"]).args(values), "").await.unwrap();
}

/// Removes every release's traces, also those of a test that has failed.
pub async fn remove_nigari(site: &Site) {
    let run = async |line: &str| kubectl(&site.env.kubeconfig, line, "").await.unwrap();
    // There may be no release.
    let _ = attempt(command(NIGARI).args(["uninstall", "--force"]), "").await;
    let ours = async |kinds: &str| {
        let names = run(&format!("get {kinds} -o name")).await;
        let is_ours = |name: &&str| name.contains("nigari") || name.contains("terminal");
        Vec::from_iter(names.lines().filter(is_ours).map(str::to_owned))
    };
    for name in ours(CLUSTER_KINDS).await {
        run(&format!("delete {name}")).await;
    }
    let crds = run("get crds -o jsonpath={.items[*].metadata.name}").await;
    for crd in crds.split_whitespace().filter(|it| !it.ends_with(".toolkit.fluxcd.io")) {
        // No manager is left to take the finalizers off.
        let columns = "custom-columns=:.metadata.namespace,:.metadata.name,:.metadata.finalizers";
        let objects = run(&format!("get {crd} --all-namespaces --no-headers -o {columns}")).await;
        for line in objects.lines().filter(|it| !it.trim_end().ends_with("<none>")) {
            let words = Vec::from_iter(line.split_whitespace());
            let patch = r#"--type=merge --patch={"metadata":{"finalizers":null}}"#;
            run(&format!("patch {crd} -n {} {} {patch}", words[0], words[1])).await;
        }
        run(&format!("delete crd {crd}")).await;
    }
    run(&format!("delete namespaces {NAMESPACES} --ignore-not-found")).await;
}
