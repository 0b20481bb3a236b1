//! `state`: reading a state that is kept in the cluster, and its backups.

mod restore;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use nigari_api::Terraform;
use nigari_base::output::{age, print, say, table};
use nigari_store::{
    backups::{Backup, Backups},
    state_secret::{StateSecret, unpack_state},
};
use serde_json::{Value, json};

use crate::{
    paint::{Format, print_data, print_lines, row},
    place::{Place, name},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Print the address of each resource in the state
    List(Which),
    /// Print the state, secret values included
    Pull(Which),
    /// List the backups, oldest first
    Backups {
        /// The Terraform object, which may have been deleted
        #[arg(value_parser = name)]
        name: String,
        /// The output's format
        #[arg(short, long, default_value = "table")]
        output: Format,
    },
    /// Put a backup in the state's place, and ask for a run
    Restore(restore::Args),
}

#[derive(clap::Args)]
struct Which {
    /// The Terraform object
    #[arg(value_parser = name)]
    name: String,
    /// Read this backup in the state's place
    #[arg(long, value_name = "ID")]
    backup: Option<String>,
}

pub async fn run(place: &Place, args: Args) -> Result<ExitCode> {
    match args.verb {
        Verb::List(which) => {
            print_lines(&addresses(&read(place, &which).await?)?.join("\n"), |_, _| None)?
        }
        Verb::Pull(which) => print(&read(place, &which).await?)?,
        Verb::Backups { name, output } => list_backups(place, &name, output).await?,
        Verb::Restore(args) => restore::run(place, args).await?,
    }
    Ok(ExitCode::SUCCESS)
}

fn backups(place: &Place, name: &str) -> Backups {
    Backups::of(&place.cluster.client, &place.namespace, name)
}

async fn backup(place: &Place, name: &str, id: &str) -> Result<(Backup, Vec<u8>)> {
    let backups = backups(place, name);
    let found = backups.list().await?.into_iter().find(|backup| backup.id == id);
    let found = found
        .with_context(|| format!("{name} has no backup {id}; see `nigari state backups {name}`"))?;
    let packed = backups.read(&found).await?;
    Ok((found, packed))
}

fn secret_of(object: &Terraform, remedy: &str) -> Result<StateSecret> {
    StateSecret::of(object).with_context(|| {
        format!("the state of {} is not in a Secret of its namespace; {remedy}", object.name_any())
    })
}

async fn read(place: &Place, Which { name, backup: id }: &Which) -> Result<String> {
    let packed = match id {
        Some(id) => backup(place, name, id).await?.1,
        None => {
            let remedy = format!("use `tofu state`, for example in `nigari break-glass {name}`");
            let secret = secret_of(&place.get(name).await?, &remedy)?;
            let stored =
                secret.read(&place.cluster.client).await?.filter(|it| !it.packed.is_empty());
            stored
                .with_context(|| {
                    format!(
                        "there is no state in Secret {}; see `nigari state backups {name}`",
                        secret.name()
                    )
                })?
                .packed
        }
    };
    unpack_state(&packed).context("failed to unpack the state")
}

fn addresses(state: &str) -> Result<Vec<String>> {
    // The parser's own message could quote a value.
    let state: Value = serde_json::from_str(state).ok().context("the state is not valid JSON")?;
    ensure!(
        state.get("encrypted_data").is_none(),
        "the state is encrypted; use `tofu state list`, with its key"
    );
    let mut addresses = Vec::new();
    for resource in state["resources"].as_array().into_iter().flatten() {
        let data = (resource["mode"] == "data").then_some("data");
        let parts = [
            resource["module"].as_str(),
            data,
            resource["type"].as_str(),
            resource["name"].as_str(),
        ];
        let name = Vec::from_iter(parts.into_iter().flatten()).join(".");
        let instances = resource["instances"].as_array().into_iter().flatten();
        addresses
            .extend(instances.map(|it| {
                it.get("index_key").map_or(name.clone(), |key| format!("{name}[{key}]"))
            }));
    }
    addresses.dedup();
    Ok(addresses)
}

async fn list_backups(place: &Place, name: &str, output: Format) -> Result<()> {
    let backups = backups(place, name).list().await?;
    if output != Format::Table {
        return print_data(&json!(backups), output);
    }
    if backups.is_empty() {
        say(&format!("{name} has no backup."));
        return Ok(());
    }
    let cells = |it: &Backup| {
        row([
            &it.id,
            &format!("{:?}", it.kind),
            &it.serial.to_string(),
            &it.lineage,
            &age(it.made_at),
        ])
    };
    let header = row(["BACKUP", "KIND", "SERIAL", "LINEAGE", "AGE"]);
    print(&table(&Vec::from_iter([header].into_iter().chain(backups.iter().map(cells)))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_written_as_the_engine_writes_them() {
        let state = json!({ "resources": [
            { "mode": "data", "type": "a", "name": "b", "instances": [{}] },
            { "module": "module.m[0]", "type": "c", "name": "d", "instances": [{ "index_key": "k" }, { "index_key": 1 }] },
        ] });
        assert_eq!(
            addresses(&state.to_string()).unwrap(),
            ["data.a.b", "module.m[0].c.d[\"k\"]", "module.m[0].c.d[1]"]
        );
    }
}
