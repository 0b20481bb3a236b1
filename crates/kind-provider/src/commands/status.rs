//! `nigari cluster status`.

use std::collections::BTreeSet;

use anyhow::Result;
use nigari_base::{
    output::{print, table},
    text::shell_word,
};
use nigari_tools::ContainerEngine;
use serde::Serialize;
use serde_json::Value;

use super::{Module, module::State};
use crate::{
    nodes::{Nodes, check_engine},
    plugin::value::{items, text},
};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    name: String,
    /// A one-word status for scripts. `summary` is for people.
    condition: &'static str,
    summary: String,
    nodes: Vec<NodeReport>,
    preserve_stateful_data: Option<bool>,
    data_path: Option<String>,
    kubeconfig_path: Option<String>,
    domain: Option<String>,
    next: Vec<String>,
}

#[derive(Serialize)]
struct NodeReport {
    name: String,
    status: &'static str,
}

pub async fn run(module: &Module, format: Format) -> Result<()> {
    let report = report(module, &module.state().await?).await?;
    if format == Format::Json {
        return print(&format!("{}\n", serde_json::to_string_pretty(&report)?));
    }
    let mode = report
        .preserve_stateful_data
        .map(|keeps| if keeps { "kept on destroy" } else { "wiped on destroy" });
    let data = report.data_path.zip(mode).map(|(path, mode)| format!("{path}, {mode}"));
    let cluster = Some(format!("{}: {}", report.name, report.summary));
    let facts = [
        ("Cluster", cluster),
        ("Data", data),
        ("Kubeconfig", report.kubeconfig_path),
        ("Domain", report.domain),
    ];
    let mut rows: Vec<_> =
        facts.into_iter().filter_map(|(title, it)| Some(vec![title.to_owned(), it?])).collect();
    rows.extend(
        report
            .nodes
            .iter()
            .map(|node| vec!["Node".into(), format!("{}: {}", node.name, node.status)]),
    );
    print(&format!("{}\nNext:\n  {}\n", table(&rows), report.next.join("\n  ")))
}

async fn report(module: &Module, state: &State) -> Result<Report> {
    let cluster = state.attributes("kind_cluster");
    let field = |kind, name: &str| Some(state.attributes(kind)?[name].as_str()?.to_owned());
    let mut report = Report {
        name: match cluster {
            Some(cluster) => text(&cluster["name"]).to_owned(),
            None => configured_name(module).await?,
        },
        preserve_stateful_data: state
            .attributes("kind_data_directory")
            .and_then(|it| it["preserve"].as_bool()),
        data_path: field("kind_data_directory", "path"),
        kubeconfig_path: field("kind_cluster", "kubeconfig_path"),
        domain: field("kind_certificates", "domain"),
        ..Report::default()
    };
    let (apply, engine) = (module.line(&["apply"]), ContainerEngine::chosen().await?);
    if let Some(cluster) = cluster.filter(|_| !state.is_foreign()) {
        check_engine(cluster).await?;
    }
    let (condition, summary, next) = match Nodes::of(&report.name).await {
        Err(error) => {
            ("Unknown", format!("{error:#}"), vec![format!("Start {engine}, and ask again.")])
        }
        Ok(nodes) => {
            report.nodes = nodes_of(cluster, &nodes).await;
            let has = |status| report.nodes.iter().any(|node| node.status == status);
            let (condition, summary, next) = match cluster {
                _ if state.is_foreign() => (
                    "Foreign",
                    "its state is another provider's",
                    vec!["Follow \"Adopting a cluster\" in docs/cluster.md.".to_owned()],
                ),
                None if nodes.is_empty() => ("Absent", "not created", vec![apply]),
                None => (
                    "Untracked",
                    "it exists, but is not in this state",
                    vec![module.line(&["import", "kind_cluster.this", &report.name]), apply],
                ),
                Some(_) if nodes.is_empty() => (
                    "Orphaned",
                    "it is in the state, but its nodes are gone",
                    vec![
                        format!("{apply}   # creates it again, and keeps the data"),
                        format!(
                            "{}   # or empties the state, and keeps the data",
                            module.line(&["destroy", "-var=preserve_stateful_data=true"])
                        ),
                    ],
                ),
                Some(_) if has("missing") => (
                    "Incomplete",
                    "a node is gone",
                    vec![format!("{apply}   # replaces the cluster, and keeps the data")],
                ),
                Some(_) if has("stopped") => {
                    ("Stopped", "a node is not running", vec![format!("{apply}   # starts it")])
                }
                Some(_) => {
                    let export = format!(
                        "export KUBECONFIG={}",
                        shell_word(report.kubeconfig_path.as_deref().unwrap_or_default())
                    );
                    match has("not Ready") {
                        true => (
                            "NotReady",
                            "a node is not Ready",
                            vec![export, "kubectl describe nodes".to_owned()],
                        ),
                        false => (
                            "Ready",
                            "every node is Ready",
                            vec![export, "nigari install --load-images --terminals".to_owned()],
                        ),
                    }
                }
            };
            (condition, summary.to_owned(), next)
        }
    };
    Ok(Report { condition, summary, next, ..report })
}

async fn configured_name(module: &Module) -> Result<String> {
    let variables = module.var_file();
    let args: Vec<_> = ["console", "-no-color"].into_iter().chain(variables.as_deref()).collect();
    let answer = module.tofu(&args, "var.cluster_name").await?;
    Ok(serde_json::from_str(answer.lines().last().unwrap_or_default())?)
}

async fn nodes_of(cluster: Option<&Value>, nodes: &Nodes) -> Vec<NodeReport> {
    let ready = nodes.readiness().await.unwrap_or_default();
    let recorded =
        cluster.map_or(&[][..], |cluster| items(&cluster["containers"])).iter().map(text);
    let names: BTreeSet<_> = recorded.chain(nodes.all.iter().map(|node| &*node.name)).collect();
    let status = |name| match nodes.named(name) {
        None => "missing",
        Some(node) if !node.is_running => "stopped",
        Some(_) if ready.get(name) == Some(&true) => "Ready",
        Some(_) if nodes.members().any(|node| node.name == name) => "not Ready",
        Some(_) => "running",
    };
    names
        .into_iter()
        .map(|name| NodeReport { name: name.to_owned(), status: status(name) })
        .collect()
}
