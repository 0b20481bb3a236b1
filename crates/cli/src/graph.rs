//! `graph`.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::ExitCode,
};

use anyhow::Result;
use kube::ResourceExt;
use nigari_api::attention::{next_command, root_blocker};
use nigari_base::output::{print, printable};
use nigari_kube_ext::conditions::find;

use crate::{
    context::{CommandContext, objects},
    get::state_of,
};

#[derive(clap::Args)]
pub struct Args {
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// A tree, with dependants below what they depend on, or Graphviz's language
    #[arg(short, long, default_value = "tree", value_parser = ["tree", "dot"])]
    output: String,
}

#[derive(Default)]
struct Node {
    state: Option<String>,
    has_dependencies: bool,
    dependants: BTreeSet<String>,
}

type Graph = BTreeMap<String, Node>;

pub async fn run(context: &CommandContext, args: Args) -> Result<ExitCode> {
    let label = |namespace: &str, name: &str| match !args.all_namespaces
        && namespace == context.namespace
    {
        true => name.to_owned(),
        false => format!("{namespace}/{name}"),
    };
    let mut graph = Graph::new();
    for object in objects(context, args.all_namespaces).await? {
        let own = label(&object.namespace().unwrap_or_default(), &object.name_any());
        let is_fine = next_command(&object).is_none()
            && object
                .status
                .iter()
                .any(|it| find(&it.conditions, "Ready").is_some_and(|it| it.status == "True"));
        let state = match root_blocker(&object) {
            Some(root) => format!("blocked by {}", label(&root.namespace, &root.name)),
            None if is_fine => "Ready".to_owned(),
            None => state_of(&object),
        };
        let dependencies = nigari_kube_ext::key::dependencies_of(&object);
        let node = graph.entry(own.clone()).or_default();
        (node.state, node.has_dependencies) = (Some(state), !dependencies.is_empty());
        for (namespace, name) in dependencies {
            graph.entry(label(&namespace, &name)).or_default().dependants.insert(own.clone());
        }
    }
    print(&printable(&if args.output == "dot" { dot(&graph) } else { tree(&graph) }))?;
    Ok(ExitCode::SUCCESS)
}

fn caption(name: &str, node: &Node) -> String {
    format!("{name} ({})", node.state.as_deref().unwrap_or("not found here"))
}

fn dot(graph: &Graph) -> String {
    let mut text = "digraph {\n".to_owned();
    for (name, node) in graph {
        text += &format!("  {name:?} [label={:?}]\n", caption(name, node));
        text.extend(
            node.dependants.iter().map(|dependant| format!("  {name:?} -> {dependant:?}\n")),
        );
    }
    text + "}\n"
}

/// Draws each object's dependants once. Cycles, which no root reaches, come last.
fn tree(graph: &Graph) -> String {
    let (mut text, mut drawn) = (String::new(), BTreeSet::new());
    let roots = graph.iter().filter(|(_, node)| !node.has_dependencies).map(|(name, _)| name);
    for root in roots.chain(graph.keys()) {
        let mut pending =
            Vec::from_iter((!drawn.contains(root)).then_some((root, String::new(), "")));
        while let Some((name, margin, branch)) = pending.pop() {
            let (node, is_first) = (&graph[name], drawn.insert(name));
            text += &format!(
                "{margin}{branch}{}{}\n",
                caption(name, node),
                if is_first { "" } else { ", see above" }
            );
            let margin = margin + &branch.replace("├─", "│ ").replace("└─", "  ");
            let below = node.dependants.iter().rev().enumerate().filter(|_| is_first);
            pending.extend(
                below.map(|(index, it)| {
                    (it, margin.clone(), if index == 0 { "└─ " } else { "├─ " })
                }),
            );
        }
    }
    text
}
