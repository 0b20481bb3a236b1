//! `nigari terminal list`.

use anyhow::Result;
use kube::{Api, ResourceExt, api::ListParams};
use nigari_api::terminal::{CREATED_BY, LAST_HEARTBEAT, READY, Terminal};
use nigari_base::output::{age, print, say, table};
use nigari_client::{Connected, terminals::entry::is_closing};
use nigari_kube_ext::conditions::find;
use serde_json::json;

use crate::context::failed;

#[derive(clap::Args)]
#[group(id = "list")]
pub struct Args {
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// The output's format
    #[arg(short, long, default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Yaml,
}

pub async fn run(garden: &Connected, api: Api<Terminal>, args: &Args) -> Result<()> {
    let api = if args.all_namespaces { Api::all(garden.client.clone()) } else { api };
    let items = api.list(&ListParams::default()).await.map_err(failed("list Terminals"))?.items;
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": items });
    match args.output {
        Format::Json => print(&format!("{list:#}\n")),
        Format::Yaml => print(&serde_saphyr::to_string(&list)?),
        Format::Table if items.is_empty() => {
            say(&format!("No Terminals in {}", api.namespace().unwrap_or("any namespace")));
            Ok(())
        }
        Format::Table => {
            let head =
                ["NAMESPACE", "NAME", "USER", "TARGET", "ROLES", "AGE", "HEARTBEAT", "STATUS"];
            let rows = std::iter::once(head.map(str::to_owned)).chain(items.iter().map(row));
            let first = usize::from(!args.all_namespaces);
            print(&table(&rows.map(|row| row[first..].to_vec()).collect::<Vec<_>>()))
        }
    }
}

fn row(terminal: &Terminal) -> [String; 8] {
    let annotation = |name| terminal.annotations().get(name).cloned().unwrap_or_default();
    let status = terminal.status.clone().unwrap_or_default();
    let ready = find(&status.conditions, READY).map(|ready| ready.message.clone());
    [
        terminal.namespace().unwrap_or_default(),
        terminal.name_any(),
        annotation(CREATED_BY),
        terminal.spec.workplace().to_owned(),
        terminal.spec.target.roles().join(", "),
        terminal.creation_timestamp().map(|time| age(time.0)).unwrap_or_default(),
        annotation(LAST_HEARTBEAT).parse().map_or("none".to_owned(), |time| age(time) + " ago"),
        is_closing(terminal)
            .then(|| "Closing. Its access has not gone yet".to_owned())
            .or(ready)
            .or(status.last_operation.map(|it| it.description))
            .unwrap_or("Not taken up yet".into()),
    ]
}
