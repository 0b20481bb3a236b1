//! A shell that stays open through the upgrade, and the recording of one that has ended before it.

use std::ffi::OsStr;

use serde_json::Value;

use super::{earlier, typed};
use crate::{
    site::Site,
    support::{NIGARI, assert_has, command, eventually, plane::Plane, screen::Screen},
    terminals::shells::{TERMINALS, only_terminal, until_admitting},
};

pub struct Shells {
    cluster: Plane,
    /// The earlier command line, which is still attached.
    screen: Screen,
    /// The open Terminal's name and identifier.
    open: (String, String),
    /// The closed Terminal's name, and its recording as the earlier release exported it.
    closed: (String, String),
}

async fn open(program: impl AsRef<OsStr>, site: &Site) -> Screen {
    let mut nigari = command("setsid");
    nigari.arg("--ctty").arg(program).args(["terminal", "open", "--heartbeat=2s", "-t"]);
    nigari.arg(&site.name);
    let mut screen = Screen::of(nigari);
    screen.until(&format!("kind-nigari-testbed/{}", site.name)).await;
    screen
}

async fn until_recorded(program: impl AsRef<OsStr>, terminal: &str, text: &str) -> String {
    let line = format!("terminal replay {terminal} --asciicast");
    let replay = async || typed(&program, &line).await.ok().filter(|it| it.contains(text));
    eventually(&format!("{text} is recorded"), replay).await
}

/// What was printed and when, without the header.
fn output(cast: &str) -> Vec<Value> {
    let events = cast.lines().skip(1).map(|line| serde_json::from_str::<Value>(line).unwrap());
    events.filter(|event| event[1] == "o").collect()
}

impl Shells {
    pub async fn set_up(site: &Site) -> Self {
        let cluster = Plane::at(&site.env.kubeconfig).await;
        until_admitting(&cluster).await;
        site.kubectl("create configmap visible").await.unwrap();

        let mut screen = open(earlier::binary(), site).await;
        let (name, _) = only_terminal(&cluster).await;
        screen.ask("echo closed-$((1 + 1))").await;
        screen.press("exit\r");
        assert_eq!(screen.exit_code().await, Some(0));
        cluster.until_gone(&format!("{TERMINALS}/{name}")).await;
        let cast = until_recorded(earlier::binary(), &name, "closed-2").await;

        let mut screen = open(earlier::binary(), site).await;
        let open = only_terminal(&cluster).await;
        screen.ask("kept=yes; echo before-$((1 + 1))").await;
        until_recorded(earlier::binary(), &open.0, "before-2").await;
        Self { cluster, screen, open, closed: (name, cast) }
    }

    pub async fn judge(mut self, site: &Site) {
        let (cluster, (name, id)) = (&self.cluster, &self.open);
        until_admitting(cluster).await;
        let path = format!("{TERMINALS}/{name}");
        let beat = |terminal: &Value| {
            terminal["metadata"]["annotations"]["dashboard.gardener.cloud/last-heartbeat-at"]
                .clone()
        };
        let last = beat(&cluster.get(&path).await);
        cluster.until(&path, "has a new heartbeat", |it| beat(it).as_str() > last.as_str()).await;
        assert_has(&self.screen.ask("echo is-$kept").await, "is-yes");
        assert_has(&self.screen.ask("k get configmaps").await, "visible");
        let inside = typed(NIGARI, &format!("terminal attach {name} -- k get configmaps")).await;
        assert_has(&inside.unwrap(), "visible");
        until_recorded(NIGARI, name, "is-yes").await;
        self.screen.press("exit 7\r");
        assert_eq!(self.screen.exit_code().await, Some(7));
        cluster.until_gone(&path).await;
        cluster.until_nothing_made_for(id).await;
        let whole = until_recorded(NIGARI, name, "is-yes").await;
        assert_eq!(whole.matches("before-2").count(), 1, "{whole}");

        let (closed, cast) = &self.closed;
        assert_eq!(output(&until_recorded(NIGARI, closed, "closed-2").await), output(cast));
        let verify = async || typed(NIGARI, "recordings verify").await.unwrap();
        let has_ended = async || Some(verify().await).filter(|it| !it.contains(" live"));
        let findings = eventually("the last recording has ended", has_ended).await;
        // The open shell has the earlier release's recording too.
        let counts = ["unsigned", "whole"].map(|it| findings.matches(it).count());
        assert_eq!(counts, [2, 1], "{findings}");

        let mut screen = open(NIGARI, site).await;
        assert_has(&screen.ask("k get configmaps").await, "visible");
        screen.press("exit\r");
        assert_eq!(screen.exit_code().await, Some(0));
    }
}
