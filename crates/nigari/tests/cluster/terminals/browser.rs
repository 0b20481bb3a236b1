//! Shells in the browser, through the chart's console, and their recordings.

use std::net::Ipv4Addr;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{relay::Relay, shells::until_admitting};
use crate::{
    site::{MANAGER_NAMESPACE, Site},
    support::{
        NIGARI, assert_has, attempt,
        browser::{Browser, ENTER},
        command, eventually,
        plane::Plane,
        tools,
    },
};

#[tokio::test]
async fn a_browser_shell_runs_a_command_and_its_recording_replays() {
    let values = "console.enabled=true allowBreakTheGlass=true terminals.enabled=true terminals.config.recording.enabled=true \
                  terminals.config.recording.maxMiB=1 terminals.config.recording.endTerminalWhenFull=true";
    let site = Site::installed(values).await;
    let Some(browser) = Browser::start().await else { return };
    let (cluster, here) = (Plane::at(&site.env.kubeconfig).await, &site.name);
    let app = site.app("app", json!({})).await;
    cluster.kubectl(&format!("create serviceaccount person -n {here}")).await;
    cluster.kubectl(&format!("create clusterrolebinding {here} --clusterrole cluster-admin --serviceaccount {here}:person")).await;
    let mut forward = command(tools().await.path("kubectl").unwrap());
    let mut forward = forward
        .args([
            "port-forward",
            "-n",
            MANAGER_NAMESPACE,
            "--address=127.0.0.1",
            "service/nigari-console",
            ":80",
        ])
        .spawn()
        .unwrap();
    let mut said = BufReader::new(forward.stdout.take().unwrap()).lines();
    let address = said.next_line().await.unwrap().unwrap().split(' ').nth(2).unwrap().to_owned();
    let relay = Relay::start(address, Ipv4Addr::LOCALHOST.into()).await;
    let run = async |line: &str, answer: &str| {
        browser.press(&format!("{line}{ENTER}")).await;
        browser.until(answer).await
    };

    until_admitting(&cluster).await;
    browser.visit(&format!("http://{}/terminals", relay.address)).await;
    browser.fill("token", &(cluster.token(here, "person").await + ENTER)).await;
    browser.click("Open a terminal").await;
    browser.fill("targetNamespace", &format!("{here}{ENTER}")).await;
    browser.until(&format!("/{here}")).await;
    run("k get serviceaccounts; kept=yes", "tf-runner").await;
    browser.resize(700, 600).await;
    run(
        "until (( $(stty size | cut -d' ' -f2) < 90 )); do sleep 0.1; done; echo narrow-$kept",
        "narrow-yes",
    )
    .await;
    browser.resize(1400, 900).await;
    let watch = "new MutationObserver(() => { window.hasDropped ||= document.body.innerText.includes('Reconnecting') })";
    browser
        .evaluate(&format!(
            "{watch}.observe(document.body, {{ subtree: true, characterData: true }})"
        ))
        .await;
    relay.cut();
    browser.until_true("window.hasDropped && document.body.innerText.includes('Connected')").await;

    // What is printed while no manager runs is recorded all the same.
    let managers = "-n terminal-system deployment/nigari-terminals";
    cluster.kubectl(&format!("scale --replicas=0 {managers}")).await;
    cluster.kubectl("wait --for=delete pods --all -n terminal-system").await;
    run("echo unseen-$kept", "unseen-yes").await;
    cluster.kubectl(&format!("scale --replicas=1 {managers}")).await;
    until_admitting(&cluster).await;
    run("echo last-$kept", "last-yes").await;
    let name = browser
        .evaluate("document.querySelector('h1').innerText")
        .await
        .as_str()
        .unwrap()
        .to_owned();
    browser.click("Close Terminal").await;
    cluster
        .until_gone(&format!(
            "/apis/dashboard.gardener.cloud/v1alpha1/namespaces/terminals/terminals/{name}"
        ))
        .await;

    let nigari =
        async |line: &str| attempt(command(NIGARI).args(line.split(' ')), "").await.unwrap();
    let replayed = nigari(&format!("terminal replay {name}")).await;
    for once in ["narrow-yes", "unseen-yes", "last-yes"] {
        assert_eq!(replayed.matches(once).count(), 1, "{replayed}");
    }
    browser.until("Recordings").await;
    browser.click(&name).await;
    browser.click("1×").await;
    assert_has(&browser.until("last-yes").await, "tf-runner");

    browser.press("gt").await;
    browser.click("Open a terminal").await;
    browser.click("Open").await;
    browser.until("/default").await;
    run("seq 100000", "the Terminal has ended").await;
    eventually("the recording is marked", async || {
        nigari("terminal recordings").await.contains(" no ").then_some(())
    })
    .await;

    app.until_ready().await;
    browser.visit(&format!("http://{}/objects/{here}/app/shell", relay.address)).await;
    browser.click("Break the glass").await;
    browser.until("Connected").await;
    run("tofu state list", "terraform_data.it").await;
    browser.click("End session").await;
    app.until("the session has ended", |status| status.last_session.is_some()).await;
    browser.finish("glass").await;
    nigari("uninstall --force").await;
}
