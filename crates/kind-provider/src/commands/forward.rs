//! `nigari cluster port-forward`. Each connection looks for a pod afresh.

use std::{net::IpAddr, path::Path, pin::pin, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::{StreamExt, future::try_join_all};
use k8s_openapi::{
    api::core::v1::{Pod, Service, ServicePort},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::{
    Api, Client, ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use nigari_base::{
    errors::api_message,
    output::{print, say},
    shutdown::Shutdown,
};
use nigari_kube_ext::cluster::connect;
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};

use super::Module;

/// How long a connection waits for a pod that is being replaced.
const POD_LIMIT: Duration = Duration::from_mins(1);
const RETRY: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[group(id = "forward")]
pub struct Args {
    /// The Service, with or without svc/ before it
    service: String,
    /// [LOCAL:]PORT, with the Service's port as a number or name. An empty LOCAL picks a free one
    /// [default: each of the Service's]
    ports: Vec<String>,
    /// The Service's namespace
    #[arg(short, long, default_value = "default")]
    namespace: String,
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    address: IpAddr,
}

#[derive(Clone)]
struct Route {
    client: Client,
    namespace: String,
    service: String,
    port: i32,
}

pub async fn run(module: &Module, args: Args) -> Result<()> {
    let state = module.state().await?;
    let kubeconfig = state.attributes("kind_cluster").and_then(|it| it["kubeconfig_path"].as_str());
    let kubeconfig = kubeconfig.context("the state has no cluster; see `nigari cluster status`")?;
    let name = ["svc/", "service/"]
        .iter()
        .find_map(|it| args.service.strip_prefix(it))
        .unwrap_or(&args.service);
    ensure!(
        [name, &args.namespace].into_iter().all(nigari_api::names::is_name),
        "{}/{name} is no Service's name",
        args.namespace
    );
    let client = connect(Some(Path::new(kubeconfig))).await?;
    let route =
        Route { client, namespace: args.namespace.clone(), service: name.to_owned(), port: 0 };
    let (_, ports) =
        timeout(POD_LIMIT, route.service()).await.context("the cluster does not answer")??;
    let all: Vec<_> = ports.iter().map(|port| port.port.to_string()).collect();

    let mut listeners = Vec::new();
    for wanted in if args.ports.is_empty() { &all } else { &args.ports } {
        let (local, remote) =
            wanted.split_once(':').map_or((None, &**wanted), |(local, it)| (Some(local), it));
        let is_meant = |port: &&ServicePort| {
            port.port.to_string() == remote || port.name.as_deref() == Some(remote)
        };
        let port = ports.iter().find(is_meant).map(|port| port.port);
        let port = port.with_context(|| {
            format!("Service {name} has no TCP port {remote}; it has {}", all.join(", "))
        })?;
        let local = match local {
            Some("") => 0,
            Some(local) => local.parse().with_context(|| format!("{local} is no port"))?,
            None => port as u16,
        };
        let listener = TcpListener::bind((args.address, local)).await.with_context(|| {
            format!("failed to listen on port {local}; choose another with LOCAL:{remote}")
        })?;
        print(&format!("Forwarding {} to {name}:{port}\n", listener.local_addr()?))?;
        listeners.push(serve(listener, Route { port, ..route.clone() }));
    }
    let stop = Shutdown::on_signals()?.requested;
    stop.run_until_cancelled(try_join_all(listeners)).await.transpose().map(drop)
}

async fn serve(listener: TcpListener, route: Route) -> Result<()> {
    loop {
        let (stream, _) = listener.accept().await.context("failed to accept a connection")?;
        let route = route.clone();
        tokio::spawn(async move {
            if let Err(error) = route.forward_connection(stream).await {
                say(&format!("A connection failed: {error:#}"));
            }
        });
    }
}

impl Route {
    /// The Service's selector and TCP ports.
    async fn service(&self) -> Result<(String, Vec<ServicePort>)> {
        let found = Api::<Service>::namespaced(self.client.clone(), &self.namespace)
            .get(&self.service)
            .await;
        let found = found
            .map_err(|error| anyhow!("in namespace {}: {}", self.namespace, api_message(&error)))?;
        let spec = found.spec.unwrap_or_default();
        let labels: Vec<_> =
            spec.selector.iter().flatten().map(|(key, it)| format!("{key}={it}")).collect();
        ensure!(
            !labels.is_empty(),
            "Service {} has no selector, so it has no pods to reach",
            self.service
        );
        let is_tcp = |port: &ServicePort| port.protocol.as_deref() == Some("TCP");
        let ports: Vec<_> = spec.ports.into_iter().flatten().filter(is_tcp).collect();
        ensure!(!ports.is_empty(), "Service {} has no TCP port", self.service);
        Ok((labels.join(","), ports))
    }

    async fn forward_connection(&self, mut client_stream: TcpStream) -> Result<()> {
        let mut obstacle = anyhow!("no pod of Service {} is ready", self.service);
        let connected = async {
            loop {
                match self.connect().await {
                    Ok(connection) => return connection,
                    Err(error) => obstacle = error,
                }
                sleep(RETRY).await;
            }
        };
        let Ok((mut tunnel, port)) = timeout(POD_LIMIT, connected).await else {
            return Err(obstacle);
        };
        let mut pod_stream = tunnel.take_stream(port).context("the tunnel has no stream")?;
        // Either end may disconnect at any time, so errors are ignored.
        let _ = tokio::io::copy_bidirectional(&mut client_stream, &mut pod_stream).await;
        tunnel.abort();
        Ok(())
    }

    async fn connect(&self) -> Result<(kube::api::Portforwarder, u16)> {
        let (selector, ports) = self.service().await?;
        let target =
            ports.into_iter().find(|port| port.port == self.port).and_then(|it| it.target_port);
        let target =
            target.with_context(|| format!("the Service no longer has port {}", self.port))?;
        let pods = Api::<Pod>::namespaced(self.client.clone(), &self.namespace);
        let mut seen = pin!(
            watcher(pods.clone(), watcher::Config::default().labels(&selector)).applied_objects()
        );
        while let Some(pod) = seen.next().await.transpose()? {
            if let Some(port) = open_port(&pod, &target) {
                return Ok((pods.portforward(&pod.name_any(), &[port]).await?, port));
            }
        }
        bail!("the watch on pods has ended")
    }
}

fn open_port(pod: &Pod, target: &IntOrString) -> Option<u16> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    if pod.metadata.deletion_timestamp.is_some()
        || !conditions.any(|it| it.type_ == "Ready" && it.status == "True")
    {
        return None;
    }
    let number = match target {
        IntOrString::Int(number) => *number,
        IntOrString::String(name) => {
            let mut ports = pod.spec.as_ref()?.containers.iter().flat_map(|it| &it.ports).flatten();
            ports.find(|port| port.name.as_ref() == Some(name))?.container_port
        }
    };
    number.try_into().ok()
}
