//! Puts the webhooks, the endpoints and the controllers together.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context as _, Result, bail};
use futures::{StreamExt, channel::mpsc};
use jiff::Timestamp;
use kube::Api;
use nigari_base::{
    egress::Egress,
    lease::Candidate,
    probes::{Readiness, metrics_route},
    process::{Process, when},
    shares::KeyedSemaphores,
};
use nigari_kube_ext::crds::{apply_policies, apply_these};
use nigari_kube_ext::garden::credentials::Cluster;
use nigari_pki::Authority;
use nigari_recordings::{RecordingStore, archived::Archived};
use prometheus_client::registry::Registry;
use tokio::{net::TcpListener, sync::Notify};
use tokio_util::sync::CancellationToken;

use crate::{
    accounts, admission,
    config::{Config, Endpoint},
    context::Context,
    ledger::Ledger,
    lifecycle,
    metrics::Metrics,
    recording, requests, serving,
    serving::{Certificates, Registration, WebhookAddress},
    sweep,
};

/// What the command line decides.
pub struct Settings {
    /// The configuration file's content.
    pub config: Config,
    /// Where the webhooks listen.
    pub webhook_listen: SocketAddr,
    /// With an address, the manager keeps the webhook configurations pointed at it. Without one or
    /// a supplied certificate, a loopback `webhook_listen` serves as the address.
    pub webhook_address: Option<WebhookAddress>,
    /// May hold the webhooks' `tls.crt`, `tls.key` and `ca.crt`.
    pub webhook_certificates: Option<PathBuf>,
    /// May hold the metrics endpoint's `tls.crt` and `tls.key`.
    pub metrics_certificates: Option<PathBuf>,
    /// Whether to create or update the CRD.
    pub apply_crd: bool,
    /// Where recordings are copied to.
    pub archive: Option<Archived>,
    /// This process's name in the election. No two may have the same.
    pub identity: String,
}

impl Settings {
    /// The webhooks listen on the port that terminal-controller-manager's do.
    pub fn new(config: Config, identity: String) -> Self {
        Self {
            config,
            webhook_listen: (Ipv6Addr::UNSPECIFIED, 9443).into(),
            webhook_address: None,
            webhook_certificates: None,
            metrics_certificates: None,
            apply_crd: false,
            archive: None,
            identity,
        }
    }
}

/// The Terminal controllers and webhooks, ready to run.
pub struct Manager {
    context: Arc<Context>,
    webhooks: (TcpListener, Certificates),
    metrics: Option<(TcpListener, Certificates)>,
    health: Option<TcpListener>,
    registration: Option<Registration>,
    identity: String,
}

impl Manager {
    /// Binds every port, and brings the garden's webhook configurations and CRD up to date.
    pub async fn new(garden: kube::Config, settings: Settings) -> Result<Self> {
        let Settings { config, webhook_listen, webhook_certificates, .. } = &settings;
        let garden = Cluster::new(garden)?;
        let (client, home) = (&garden.client, &config.leader_election.resource_namespace);
        let listener = listen("webhooks", *webhook_listen).await?;
        let (mut address, mut authority) = (settings.webhook_address.clone(), None);
        let certificates = match Certificates::supplied(webhook_certificates.as_deref())? {
            Some(supplied) => supplied,
            None => {
                let own = format!("https://{}", listener.local_addr()?);
                let own =
                    WebhookAddress::url(&own).ok().filter(|_| webhook_listen.ip().is_loopback());
                address = address.or(own);
                let Some(address) = &address else {
                    bail!(
                        "the webhooks have no certificate; put one in --webhook-server-cert-dir, or \
                         pass --webhook-service or --webhook-url to have one made"
                    )
                };
                let shared =
                    Certificates::shared_authority(&Api::namespaced(client.clone(), home)).await?;
                authority = Some(shared.certificate().to_owned());
                Certificates::issued(shared, &address.host())?
            }
        };
        let metrics = match listen_at("metrics", &config.server.metrics).await? {
            Some(listener) => {
                match Certificates::supplied(settings.metrics_certificates.as_deref())? {
                    Some(supplied) => Some((listener, supplied)),
                    None => {
                        let own = Authority::generate_named("Nigari metrics", Timestamp::now())?;
                        Some((listener, Certificates::issued(own, "localhost")?))
                    }
                }
            }
            None => None,
        };
        let health = listen_at("healthProbes", &config.server.health_probes).await?;

        let registration = address.map(|address| Registration {
            garden: client.clone(),
            address,
            authority,
            authority_file: webhook_certificates.as_ref().map(|dir| dir.join("ca.crt")),
        });
        // Before the CRD, so that no Terminal can be created unchecked.
        if let Some(registration) = &registration {
            registration.ensure().await?;
        }
        if settings.apply_crd {
            apply_these(client, nigari_api::crds::for_terminals()).await?;
            if !apply_policies(client, nigari_api::vouching::shell_policies()).await? {
                tracing::warn!(
                    "the manager may not create admission policies; run `nigari crds --terminals --apply`"
                );
            }
        }
        let recording = nigari_recordings::Settings {
            key_namespace: home.clone(),
            retention: config.recording.retention.0,
            max_mib: config.recording.max_mib,
            namespace_max_mib: config.recording.namespace_max_mib,
            remedy_when_full: "export and delete some, or raise recording.namespaceMaxMiB",
            crd_command: "nigari crds --terminals --apply",
            archive: settings.archive.clone(),
        };
        let recordings = RecordingStore::new(client.clone(), recording);
        let ledger = Ledger::new(client, home);
        // Where the garden is on this machine, as under `nigari dev`, other clusters may be too.
        let host = garden.config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
        let egress = Egress {
            networks: config.check_networks.iter().map(|it| it.0).collect(),
            allows_loopback: host == "localhost"
                || host.parse().is_ok_and(|it: IpAddr| it.is_loopback()),
            trusted_hosts: Vec::new(),
        };
        let context = Context {
            egress,
            ledger,
            claims: KeyedSemaphores::new(1),
            garden,
            config: settings.config,
            metrics: Metrics::default(),
            recordings,
            access_changes: Default::default(),
        };
        Ok(Self {
            context: Arc::new(context),
            webhooks: (listener, certificates),
            metrics,
            health,
            registration,
            identity: settings.identity,
        })
    }

    /// Adds the Terminal metrics to a registry that is served elsewhere.
    pub fn register(&self, registry: &mut Registry) {
        self.context.metrics.register(registry);
    }

    /// Serves until `stop` fires, and runs the controllers for as long as this process leads.
    pub async fn run(self, stop: &CancellationToken) -> Result<()> {
        let mut registry = Registry::default();
        self.register(&mut registry);
        let Self { context, webhooks, metrics, health, registration, identity } = self;
        let (client, election) = (&context.garden.client, &context.config.leader_election);
        let leases = Api::namespaced(client.clone(), &election.resource_namespace);
        let candidate =
            Candidate::new(leases, &election.resource_name, identity, election.timing());
        let process = Process {
            release_on_stop: true,
            client: client.clone(),
            health,
            metrics: None,
            registry: Registry::default(),
            readiness: Readiness::default(),
            candidate: election.leader_elect.then_some(candidate),
        };
        let work = async {
            let ((sender, ended), wake) = (mpsc::unbounded(), Arc::new(Notify::new()));
            let waker = wake.clone();
            let ended = ended.inspect(move |_| waker.notify_one());
            tokio::select! {
                () = lifecycle::run(&context, sender) => {}
                () = accounts::run(&context, ended) => {}
                () = recording::keep_tending(&context) => {}
                // Only a manager that keeps the webhooks can have admitted a request.
                () = requests::run(&context), if registration.is_some() => {}
                () = sweep::run(&context, &wake) => {}
                () = when(registration.as_ref(), Registration::keep) => {}
            }
        };
        let routes =
            crate::access_reviews::with_authorization(metrics_route(registry), client.clone());
        tokio::select! {
            outcome = process.run(work, stop) => Ok(outcome?),
            served = serving::serve(webhooks.0, webhooks.1, admission::routes(context.clone())) => {
                served.context("failed to serve the webhooks")
            }
            served = when(metrics, |(listener, tls)| serving::serve(listener, tls, routes)) => {
                served.context("failed to serve the metrics")
            }
        }
    }
}

async fn listen_at(key: &str, endpoint: &Endpoint) -> Result<Option<TcpListener>> {
    if endpoint.port < 0 {
        return Ok(None);
    }
    let port =
        u16::try_from(endpoint.port).with_context(|| format!("server.{key}.port is no port"))?;
    let host: IpAddr = match endpoint.bind_address.as_str() {
        "" => Ipv6Addr::UNSPECIFIED.into(),
        "localhost" => Ipv4Addr::LOCALHOST.into(),
        text => {
            text.parse().with_context(|| format!("server.{key}.bindAddress is no IP address"))?
        }
    };
    listen(key, SocketAddr::new(host, port)).await.map(Some)
}

async fn listen(what: &str, address: SocketAddr) -> Result<TcpListener> {
    let bound = nigari_base::probes::listen(address).await;
    let listener = bound.with_context(|| format!("failed to listen on {address} for {what}"))?;
    tracing::info!(address = %listener.local_addr()?, "serving terminal {what}");
    Ok(listener)
}
