//! A runner process, called directly.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use nigari_base::spool::Spool;
use nigari_pki::{Authority, Identity, RunnerNames};
use nigari_protocol::{
    Job,
    client::{Client, Error, Files},
    event::Kind,
};
use tokio::{process::Child, time::timeout};

use crate::{
    support::{LIMIT, NIGARI, assert_has, eventually, flux::Artifact, tools},
    world::{LEDGER, Scratch},
};

const NAMES: RunnerNames = RunnerNames { namespace: "a", domain: "cluster.local" };
const DAY: Duration = Duration::from_hours(24);

/// A runner that listens on `host`, with the certificates in `scratch`'s directory `tls`.
pub async fn spawn_runner(scratch: &Scratch, host: &str, flags: &str) -> (Child, SocketAddr) {
    let mut runner = scratch.command(NIGARI);
    runner.args(["runner", "--grpc-port=0", "--grpc-host", host]).args(flags.split_whitespace());
    runner
        .arg("--tls-dir")
        .arg(scratch.path("tls"))
        .arg("--address-file")
        .arg(scratch.path("address"));
    runner.arg("--engine").arg(tools().await.path("tofu").unwrap());
    let child =
        runner.stderr(std::fs::File::create(scratch.path("runner.log")).unwrap()).spawn().unwrap();
    (
        child,
        eventually("it listens", async || scratch.read("address").strip_suffix('\n')?.parse().ok())
            .await,
    )
}

struct Rig {
    scratch: Scratch,
    authority: Authority,
    process: Child,
    address: SocketAddr,
}

impl Rig {
    async fn start(flags: &str) -> Self {
        let (scratch, authority) =
            (Scratch::new().await, Authority::generate(Timestamp::now()).unwrap());
        let identity = authority.issue_runner(NAMES, Timestamp::now(), DAY).unwrap();
        for (name, text) in [
            ("ca.crt", identity.authority),
            ("tls.crt", identity.certificate),
            ("tls.key", identity.key),
        ] {
            scratch.write(&format!("tls/{name}"), &text);
        }
        std::fs::write(scratch.path("source"), Artifact::of(&[("main.tf", LEDGER)]).bytes).unwrap();
        let (process, address) = spawn_runner(&scratch, "127.0.0.1", flags).await;
        Self { scratch, authority, process, address }
    }

    fn manager(&self) -> Identity {
        self.authority.issue_manager(Timestamp::now(), DAY).unwrap()
    }

    async fn call_as(&self, identity: &Identity) -> Result<(Client, String), Error> {
        let client = Client::connect(
            self.address,
            &NAMES.by_hostname("x"),
            Arc::new(identity.client_config().unwrap()),
        )
        .await?;
        let instance = client.describe().await?.instance;
        Ok((client, instance))
    }

    async fn start_run(&self, client: &Client, run_id: &str, owner: &str) -> Result<(), Error> {
        let job = Job {
            run_id: run_id.into(),
            owner: owner.into(),
            directory: self.scratch.path("work").display().to_string(),
            backend: format!(
                "terraform {{\n  backend \"local\" {{ path = {:?} }}\n}}\n",
                self.scratch.path("state")
            ),
            workspace: "default".into(),
            ..Job::default()
        };
        client
            .start(
                job,
                Files {
                    source: &self.scratch.path("source"),
                    variables: Spool::of(b"{}").unwrap(),
                    plan: Spool::default(),
                },
            )
            .await
    }

    async fn until_refusals(&self, why: &str) {
        eventually(why, async || self.scratch.read("runner.log").contains(why).then_some(())).await;
    }
}

/// The position of the first event from `from` on that passes `test`.
async fn position(client: &Client, from: u64, test: impl Fn(&Kind) -> bool) -> u64 {
    let mut events = client.watch("run", from).await.unwrap();
    loop {
        let event = timeout(LIMIT, events.message())
            .await
            .unwrap()
            .unwrap()
            .expect("the event should come");
        if test(&event.kind.unwrap()) {
            return event.position;
        }
    }
}

#[tokio::test]
async fn a_runner_refuses_a_client_without_the_managers_certificate() {
    let rig = Rig::start("").await;
    let now = Timestamp::now();
    let own_namespace = rig.authority.issue_runner(NAMES, now, DAY).unwrap();
    let foreign = Authority::generate(now).unwrap().issue_manager(now, DAY).unwrap();
    let foreign = Identity { authority: rig.authority.certificate().into(), ..foreign };
    let expired = rig.authority.issue_manager(now - DAY * 2, DAY).unwrap();
    for (identity, why) in
        [(own_namespace, "extended key usage"), (foreign, "BadSignature"), (expired, "expired")]
    {
        assert!(rig.call_as(&identity).await.is_err());
        rig.until_refusals(why).await;
    }

    let mut anonymous = rig.manager().client_config().unwrap();
    anonymous.client_auth_cert_resolver = Arc::new(NoCertificate);
    let called = async {
        Client::connect(rig.address, &NAMES.by_hostname("x"), Arc::new(anonymous))
            .await?
            .describe()
            .await
    };
    assert!(called.await.is_err());
    rig.until_refusals("peer sent no certificates").await;

    rig.call_as(&rig.manager()).await.unwrap();
}

#[derive(Debug)]
struct NoCertificate;

impl rustls::client::ResolvesClientCert for NoCertificate {
    fn resolve(
        &self,
        _: &[&[u8]],
        _: &[rustls::SignatureScheme],
    ) -> Option<Arc<rustls::sign::CertifiedKey>> {
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}

#[tokio::test]
async fn a_run_starts_once_waits_at_the_gate_and_keeps_its_result() {
    let mut rig = Rig::start("").await;
    let (client, instance) = rig.call_as(&rig.manager()).await.unwrap();
    let refusal = |result: Result<(), Error>| result.unwrap_err().to_string();
    rig.start_run(&client, "run", "owner").await.unwrap();
    rig.start_run(&client, "run", "owner").await.unwrap();
    assert_has(&refusal(rig.start_run(&client, "second", "owner").await), "still holds run run");

    let gate = position(&client, 0, |kind| matches!(kind, Kind::Gate(_))).await;
    assert_has(
        &refusal(client.proceed("run", "another").await),
        "claimed for another runner process",
    );
    assert_eq!(rig.scratch.ledger(), [""; 0]);
    client.proceed("run", &instance).await.unwrap();
    client.proceed("run", &instance).await.unwrap();
    drop(client);
    rig.scratch.until_ledger(&["apply one"]).await;

    let (client, _) = rig.call_as(&rig.manager()).await.unwrap();
    assert_eq!(position(&client, gate, |_| true).await, gate);
    position(&client, gate, |kind| matches!(kind, Kind::Finished(finished) if finished.applied))
        .await;
    client.acknowledge("run", true).await.unwrap();
    rig.start_run(&client, "run", "owner").await.unwrap();
    assert_eq!(client.describe().await.unwrap().run_id, "", "a late repeat starts nothing");
    assert_has(
        &refusal(rig.start_run(&client, "second", "stranger").await),
        "has served another object",
    );

    client.acknowledge("run", false).await.unwrap();
    assert!(timeout(LIMIT, rig.process.wait()).await.unwrap().unwrap().success());
    assert_eq!(rig.scratch.ledger(), ["apply one"]);
}

#[tokio::test]
async fn a_runner_that_nobody_calls_exits() {
    let mut rig = Rig::start("--idle-limit 1s").await;
    assert!(timeout(LIMIT, rig.process.wait()).await.unwrap().unwrap().success());
    assert_has(&rig.scratch.read("runner.log"), "nobody has called");
}
