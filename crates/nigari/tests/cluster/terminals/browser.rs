//! Shells in the browser, through the chart's console, and their recordings.

use std::net::Ipv4Addr;

use serde_json::json;
use tokio::process::Child;

use super::{relay::Relay, shells::until_admitting};
use crate::{
    site::{MANAGER_NAMESPACE, Site},
    support::{
        NIGARI, assert_has, attempt,
        browser::{Browser, ENTER, announced},
        command, eventually, output,
        plane::Plane,
        tools,
    },
};

/// A port on loopback that leads to the console's Service, or to one of its pods.
pub async fn forward(target: &str) -> (Child, String) {
    let port = if target.starts_with("service/") { ":80" } else { ":8080" };
    let mut forward = command(tools().await.path("kubectl").unwrap());
    forward.args(["port-forward", "-n", MANAGER_NAMESPACE, "--address=127.0.0.1", target, port]);
    let mut forward = forward.spawn().unwrap();
    let address = announced(&mut forward, "127.0.0.1:").await.split(' ').next().unwrap().to_owned();
    (forward, address)
}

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
    let (_forward, address) = forward("service/nigari-console").await;
    let relay = Relay::start(address, Ipv4Addr::LOCALHOST.into()).await;
    let run = async |line: &str, answer: &str| {
        browser.press(&format!("{line}{ENTER}")).await;
        browser.until(answer).await
    };

    until_admitting(&cluster).await;
    browser.visit(&format!("http://{}/terminals", relay.address)).await;
    browser.fill("token", &(cluster.token(here, "person").await + ENTER)).await;
    browser.click("Open a terminal").await;
    browser.fill("role", "veiw").await;
    browser.fill("targetNamespace", here).await;
    browser.until(&format!("The shell holds veiw in the namespace {here}")).await;
    browser.press(ENTER).await;
    browser.until("did you mean view?").await;
    browser.click("Close").await;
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

    // Where recording is required, what a command prints into a pipe is kept too.
    let mut piped = command(NIGARI);
    piped.args(["terminal", "open", "--", "sh", "-c", "tr a-z A-Z; echo oops >&2; exit 3"]);
    let piped = output(&mut piped, "quiet\n").await;
    assert_eq!((piped.status.code(), piped.stdout), (Some(3), b"QUIET\n".into()));
    eventually("it is recorded", async || {
        nigari("recordings list --text=QUIET").await.contains("QUIET").then_some(())
    })
    .await;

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
    run("kept=still; tofu state list", "terraform_data.it").await;
    browser
        .evaluate(&format!(
            "{watch}.observe(document.body, {{ subtree: true, characterData: true }})"
        ))
        .await;
    relay.cut();
    browser.until_true("window.hasDropped && document.body.innerText.includes('Connected')").await;
    run("echo there-$kept", "there-still").await;
    browser.click("End session").await;
    app.until("the session has ended", |status| status.last_session.is_some()).await;
    assert_has(&nigari(&format!("recordings replay app -n {here}")).await, "there-still");
    browser.finish("glass").await;
    nigari("uninstall --force").await;
}
