//! Upgrading an earlier release that is at work, by the changelog's steps alone.

mod earlier;
mod effects;
mod objects;
mod shells;

use std::ffi::OsStr;

use nigari_testbed::progress;
use nigari_tools::tools::{Set, Tools};

use self::{objects::Objects, shells::Shells};
use crate::{
    site::{MANAGER_NAMESPACE, Site},
    support::{NIGARI, attempt, command, eventually, kubectl, manual::checkout},
};

const VALUES: &str = "terminals.enabled=true terminals.config.recording.enabled=true";

async fn typed(program: impl AsRef<OsStr>, line: &str) -> Result<String, String> {
    attempt(command(program).args(line.split_whitespace()), "").await
}

/// The earlier command line, in the site's namespace.
async fn then(site: &Site, line: &str) -> String {
    typed(earlier::binary(), &format!("{line} -n {}", site.name)).await.unwrap()
}

/// Today's.
async fn now(site: &Site, line: &str) -> String {
    typed(NIGARI, &format!("{line} -n {}", site.name)).await.unwrap()
}

/// Whether the cluster's CRDs are those that `program` would apply. Only a failure has a complaint.
async fn has_crds_of(site: &Site, program: impl AsRef<OsStr>) -> bool {
    let mut wanted = typed(&program, "crds").await.unwrap();
    wanted += &typed(&program, "crds --terminals").await.unwrap();
    let diff = "diff --server-side --force-conflicts -f -";
    let complaint = kubectl(&site.env.kubeconfig, diff, &wanted).await.err();
    assert_eq!(complaint.as_deref().unwrap_or_default(), "");
    complaint.is_none()
}

async fn survives(upgrade: impl AsyncFnOnce(&Site)) {
    let site = Site::empty().await;
    earlier::remove_nigari(&site).await;
    progress("Installing the earlier release");
    earlier::install(&site, VALUES).await;
    progress("Giving it work");
    let (objects, shells) = (Objects::set_up(&site).await, Shells::set_up(&site).await);
    assert!(has_crds_of(&site, earlier::binary()).await);
    assert!(!has_crds_of(&site, NIGARI).await);

    progress("Upgrading");
    upgrade(&site).await;
    eventually("only today's managers are left", async || {
        let line = "get pods --all-namespaces -l app.kubernetes.io/component,app.kubernetes.io/name!=tf-runner \
                    -o jsonpath={..spec.containers[*].image}";
        (!site.kubectl(line).await.unwrap().contains(":earlier-")).then_some(())
    })
    .await;
    assert!(has_crds_of(&site, NIGARI).await);

    progress("Judging");
    objects.judge().await;
    shells.judge(&site).await;
    earlier::remove_nigari(&site).await;
}

#[tokio::test]
#[ignore = "needs an earlier binary: cargo xtask upgrade PATH"]
async fn nigari_install_loses_and_repeats_nothing() {
    survives(async |site| site.install(VALUES, &[]).await).await;
}

#[tokio::test]
#[ignore = "needs an earlier binary: cargo xtask upgrade PATH"]
async fn helm_with_its_hook_loses_and_repeats_nothing() {
    survives(async |site| {
        let tools = Tools::ensure(Set::Helm, &|_| ()).await.unwrap();
        let mut helm = command(tools.path("helm").unwrap());
        helm.args(["upgrade", "--install", "nigari", "--wait", "-n", MANAGER_NAMESPACE]);
        helm.arg(checkout().join("charts/nigari")).args(site.values(VALUES, &[]));
        attempt(&mut helm, "").await.unwrap();
    })
    .await;
}
