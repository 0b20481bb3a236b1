//! `nigari manager`.

mod behaviour;
mod pull_requests;
mod tasks;
pub mod terminal;
mod terraform;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use kube::{Api, Client};
use nigari_base::{
    lease::{Candidate, Timing},
    probes::Readiness,
    process::{Process, when},
    sharding::{Member, Shard},
    shutdown::Shutdown,
};
use nigari_dev::SetHost;
use nigari_kube_ext::cluster::{client, configure, paced};
use nigari_terminal_controller::config::Embedding;
use nigari_terraform_controller::Controller;
use prometheus_client::registry::Registry;
use tokio::{net::TcpListener, time::timeout};

use crate::flags::{Endpoint, GoBool, Logging, duration, endpoint};

/// tofu-controller's Lease name, so that the two never lead at once.
const LEASE: &str = "1953de50.contrib.fluxcd.io";
/// The chart's list of the values that it ignores. With a HelmRelease, the log is where people look.
const IGNORED_VALUES: &str = "NIGARI_IGNORED_VALUES";
const START_LIMIT: Duration = Duration::from_mins(1);

#[derive(clap::Args)]
pub struct Args {
    /// The controllers to run
    #[arg(long, value_delimiter = ',', default_value = "terraform")]
    controllers: Vec<ControllerName>,
    /// The manager's own namespace [default: the kubeconfig's, or the pod's]
    #[arg(long, env = "RUNTIME_NAMESPACE")]
    runtime_namespace: Option<String>,
    /// Where to serve /metrics; 0 for nowhere
    #[arg(long, default_value = ":8080", value_parser = endpoint)]
    metrics_addr: Endpoint,
    /// Where to serve /healthz and /readyz; 0 for nowhere
    #[arg(long, default_value = ":9440", value_parser = endpoint)]
    health_addr: Endpoint,
    /// The most requests a second to the API server [default: no limit]
    #[arg(long, value_parser = rate)]
    kube_api_qps: Option<Duration>,
    /// How many requests may come at once under that limit
    #[arg(long, default_value_t = 300, requires = "kube_api_qps")]
    kube_api_burst: u16,
    /// Where people reach the console, for the links that Notifiers and Flux send
    #[arg(long, value_name = "URL")]
    console_url: Option<url::Url>,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten, next_help_heading = "Terraform")]
    terraform: terraform::Flags,
    #[command(flatten, next_help_heading = "Pull requests")]
    pull_requests: pull_requests::Flags,
    #[command(flatten, next_help_heading = "Terminals")]
    terminal: terminal::Flags,
    #[command(flatten, next_help_heading = "Leader election")]
    election: Election,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ControllerName {
    Terraform,
    Terminal,
}

#[derive(clap::Args)]
struct Election {
    /// Act only while holding the leader Lease
    #[arg(long, go_bool = "false")]
    enable_leader_election: bool,
    /// Divide the namespaces among all replicas with this flag, so that none stands by. It implies
    /// --enable-leader-election
    #[arg(long, go_bool = "false")]
    auto_shard: bool,
    /// How long a standby waits for a silent leader
    #[arg(long, default_value = "35s", value_parser = duration)]
    leader_election_lease_duration: Duration,
    /// How long a leader goes on without renewing
    #[arg(long, default_value = "30s", value_parser = duration)]
    leader_election_renew_deadline: Duration,
    /// The time between tries
    #[arg(long, default_value = "5s", value_parser = duration)]
    leader_election_retry_period: Duration,
    /// Give the Lease up when stopping, so that a standby need not wait
    #[arg(long, go_bool = "true")]
    leader_election_release_on_cancel: bool,
}

pub async fn run(args: Args) -> Result<()> {
    args.logging.start();
    for line in std::env::var(IGNORED_VALUES).unwrap_or_default().lines() {
        tracing::warn!("ignoring the Helm value {line}");
    }
    args.terraform.check()?;
    let runs = |name| args.controllers.contains(&name);
    ensure!(
        runs(ControllerName::Terminal) || !args.terminal.are_given(),
        "the flags for Terminals need --controllers to include terminal"
    );
    ensure!(
        runs(ControllerName::Terraform) || !args.pull_requests.are_given(),
        "the flags for pull requests need --controllers to include terraform"
    );
    ensure!(
        runs(ControllerName::Terraform) || !args.election.auto_shard,
        "--auto-shard needs --controllers to include terraform"
    );
    let stop = Shutdown::on_signals()?.requested;
    let config = configure(None).await?;
    let client = client(config.clone())?;
    let namespace = args.runtime_namespace.clone().unwrap_or(config.default_namespace.clone());

    let (mut registry, readiness) = (Registry::default(), Readiness::default());
    registry.register_collector(Box::new(tasks::Tasks));
    let (member, shard) = match args.election.auto_shard {
        true => {
            let (member, shard) = Member::new(identity()?, &mut registry);
            (Some(member), shard)
        }
        false => (None, Shard::default()),
    };
    let starting = async {
        let (mut terraform, mut terminals) = (None, None);
        if runs(ControllerName::Terraform) {
            let mut settings = args.terraform.settings(&namespace)?;
            ensure!(
                settings.namespace.is_none() || member.is_none(),
                "--auto-shard divides namespaces, and --watch-all-namespaces=false leaves only \
                 one; remove either flag"
            );
            settings.behaviour.shard = shard.clone();
            settings.behaviour.console_url.clone_from(&args.console_url);
            settings.behaviour.plans_pull_requests = args.pull_requests.branch_planner;
            // The Lease must not wait behind other requests, so only the controller is paced.
            let paced = args
                .kube_api_qps
                .map_or(client.clone(), |gap| paced(client.clone(), gap, args.kube_api_burst));
            let pull_requests =
                args.pull_requests.settings(&namespace, &settings, args.console_url.clone());
            let new = Controller::new(paced.clone(), settings, &mut registry, readiness.clone());
            let controller =
                timeout(START_LIMIT, new).await.context("the API server did not answer")??;
            let sets = nigari_sets::Metrics::register(&mut registry);
            terraform = Some((controller, paced, pull_requests, sets));
        }
        if runs(ControllerName::Terminal) {
            let embedding = Embedding {
                elect: args.election.enable_leader_election || args.election.auto_shard,
                namespace: &namespace,
                trust_namespace: args.terraform.trust_namespace(),
            };
            terminals
                .insert(
                    args.terminal.start(config, Some(embedding), args.terraform.archive()).await?,
                )
                .register(&mut registry);
        }
        anyhow::Ok((terraform, terminals))
    };
    let Some(started) = stop.run_until_cancelled(starting).await else { return Ok(()) };
    let (terraform, terminals) = started?;
    let push_listener = listen("push", args.pull_requests.push_addr).await?;
    let push_listener = push_listener.zip(
        terraform
            .as_ref()
            .map(|(_, client, pull_requests, _)| (client.clone(), pull_requests.clone())),
    );
    let pushes = when(push_listener, |(listener, (client, pull_requests))| {
        nigari_pull_requests::serve_pushes(listener, client, pull_requests)
    });
    let process = Process {
        candidate: args
            .election
            .candidate(&client, &namespace, &lease(args.terraform.label_selector()), member)?
            .filter(|_| terraform.is_some()),
        release_on_stop: args.election.leader_election_release_on_cancel,
        health: listen("health", args.health_addr).await?,
        metrics: listen("metrics", args.metrics_addr).await?,
        client,
        registry,
        readiness,
    };
    // Box the large futures, or an unoptimised build copies them on the stack at each level.
    // Terminals have an election of their own, shared with terminal-controller-manager.
    let terminals = async {
        match terminals {
            Some(terminals) => Box::pin(terminals.run(&stop)).await,
            None => Ok(()),
        }
    };
    let handle = terraform.as_ref().map(|(controller, ..)| controller.handle());
    let lead = when(terraform, async |(controller, client, pull_requests, sets)| {
        let handle = controller.handle();
        tokio::select! {
            () = Box::pin(controller.run()) => {}
            () = Box::pin(SetHost::serve(handle.clone(), sets)) => {}
            () = Box::pin(nigari_dev::serve_notifiers(handle.clone(), args.console_url.clone())) => {}
            () = Box::pin(args.pull_requests.lead(client, pull_requests, handle, &shard)) => {}
        }
    });
    // A replica that can start no run must not take namespaces from one that can.
    let able = async {
        if let Some(handle) = handle.as_ref().filter(|_| args.election.auto_shard) {
            handle.until_usable().await;
        }
    };
    let terraform = async {
        tokio::select! {
            led = Box::pin(process.run_once_able(able, lead, &stop)) => Ok(led?),
            served = pushes => served.context("failed to take webhooks"),
        }
    };
    let ended = tokio::try_join!(terraform, terminals).map(drop);
    if let Some(handle) = handle {
        handle.flush_archive().await;
    }
    ended
}

/// The Lease's name. Each label has its own, and the manager of unlabelled objects uses the default.
fn lease(selector: Option<&str>) -> String {
    match selector.filter(|it| *it != "!sharding.fluxcd.io/key") {
        Some(selector) => {
            format!("{}.{LEASE}", &nigari_base::digest::sha256(selector.as_bytes())[..8])
        }
        None => LEASE.to_owned(),
    }
}

/// This process's name in an election. It differs between two starts of one pod.
fn identity() -> Result<String> {
    let host = std::env::var("HOSTNAME").unwrap_or("nigari".into());
    Ok(format!("{host}_{}", nigari_base::digest::random_hex(8)?))
}

impl Election {
    fn candidate(
        &self,
        client: &Client,
        namespace: &str,
        lease: &str,
        member: Option<Member>,
    ) -> Result<Option<Candidate>> {
        let timing = Timing {
            duration: self.leader_election_lease_duration,
            renew_deadline: self.leader_election_renew_deadline,
            retry: self.leader_election_retry_period,
        };
        ensure!(
            timing.duration > timing.renew_deadline && timing.renew_deadline > timing.retry,
            "the leader election's lease duration must exceed \
             its renew deadline, and that its retry period"
        );
        let (api, identity) = (Api::namespaced(client.clone(), namespace), identity()?);
        Ok(match member {
            Some(member) => Some(Candidate::sharing(api, lease, member, timing)),
            None => {
                self.enable_leader_election.then(|| Candidate::new(api, lease, identity, timing))
            }
        })
    }
}

/// Parses requests per second into the time between requests.
fn rate(text: &str) -> Result<Duration, &'static str> {
    let rate = text.parse::<f64>().ok().filter(|rate| (1.0..=1e6).contains(rate));
    rate.map(|rate| Duration::from_secs_f64(rate.recip())).ok_or("write a number from 1 to 1000000")
}

async fn listen(what: &str, endpoint: Endpoint) -> Result<Option<TcpListener>> {
    let Some(address) = endpoint.0 else { return Ok(None) };
    let listener = nigari_runner::server::listen(address)
        .await
        .with_context(|| format!("cannot use --{what}-addr"))?;
    tracing::info!(address = %listener.local_addr()?, "serving {what}");
    Ok(Some(listener))
}
