//! `state`: reading, comparing and replacing a state that is kept in the cluster.

pub mod replace;

use std::{io::Write, os::unix::fs::OpenOptionsExt, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};
use nigari_api::names::TRUST_NAMESPACE;
use nigari_archive::flags::Access;
use nigari_base::output::{age, print, say, table};
use nigari_client::state::{CURRENT, Kind, Version, Versions, differences};
use nigari_store::backups::{Backup, Backups};
use serde_json::{Value, json};

use crate::{
    context::{CommandContext, name},
    paint::{Colour, Format, print_data, print_lines, row},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    /// The manager's trust namespace, which has each state's latest copy
    #[arg(long, global = true, default_value = TRUST_NAMESPACE, value_parser = name)]
    trust_namespace: String,
    #[command(flatten)]
    archive: Access,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Print the address of each resource in the state
    List(Which),
    /// Print the state, secret values included
    Pull {
        #[command(flatten)]
        which: Which,
        /// Write it to this new file, which only you can read
        #[arg(long)]
        file: Option<PathBuf>,
    },
    /// List the state's versions, oldest first: backups, the kept copy and the archive's
    Versions(Listing),
    /// List only the backups, oldest first
    Backups(Listing),
    /// Compare two versions by resource, without showing any value
    Diff {
        /// The Terraform object
        #[arg(value_parser = name)]
        name: String,
        /// An id from `nigari state versions`
        from: String,
        /// Another
        #[arg(default_value = CURRENT)]
        to: String,
    },
    /// Put a version in the state's place, and ask for a run
    Restore(replace::Restore),
    /// Put a file in the state's place, and ask for a run
    Push(replace::Push),
}

#[derive(clap::Args)]
struct Listing {
    /// The Terraform object, which may have been deleted
    #[arg(value_parser = name)]
    name: String,
    /// The output's format
    #[arg(short, long, default_value = "table")]
    output: Format,
}

#[derive(clap::Args)]
struct Which {
    /// The Terraform object
    #[arg(value_parser = name)]
    name: String,
    /// Read this version in the state's place
    #[arg(long, visible_alias = "backup", value_name = "ID", default_value = CURRENT)]
    version: String,
}

pub async fn run(context: &CommandContext, args: Args) -> Result<ExitCode> {
    let archive = args.archive.location.open()?;
    let versions = Versions {
        client: &context.cluster.client,
        namespace: &context.namespace,
        trust_namespace: &args.trust_namespace,
        archive: archive.as_ref(),
        archive_keys: args.archive.archive_key_file.as_ref(),
    };
    match args.verb {
        Verb::List(Which { name, version }) => {
            print_lines(&addresses(&versions.text(&name, &version).await?)?.join("\n"), |_, _| {
                None
            })?
        }
        Verb::Pull { which: Which { name, version }, file } => {
            let text = versions.text(&name, &version).await?;
            let Some(path) = file else { return print(&text).map(|()| ExitCode::SUCCESS) };
            let file =
                std::fs::File::options().write(true).create_new(true).mode(0o600).open(&path);
            let written = file.and_then(|mut file| file.write_all(text.as_bytes()));
            written.with_context(|| format!("failed to create {}", path.display()))?;
        }
        Verb::Versions(Listing { name, output }) => list_versions(&versions, &name, output).await?,
        Verb::Backups(Listing { name, output }) => list_backups(context, &name, output).await?,
        Verb::Diff { name, from, to } => print_differences(
            &versions.text(&name, &from).await?,
            &versions.text(&name, &to).await?,
        )?,
        Verb::Restore(args) => replace::restore(context, &versions, args).await?,
        Verb::Push(args) => replace::push(context, args).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn list_versions(versions: &Versions<'_>, name: &str, output: Format) -> Result<()> {
    let listing = versions.list(name).await?;
    if listing.hides_kept {
        say("Only an administrator sees the copy in the trust namespace.");
    }
    if output != Format::Table {
        return print_data(&json!(listing.versions), output);
    }
    let cells = |it: &Version| {
        let optional = [it.resources.map(|it| it.to_string()), it.made_at.map(age)];
        let [resources, age] = optional.map(|cell| cell.unwrap_or("-".to_owned()));
        row([&it.id, &it.kind, &it.serial.to_string(), &resources, &age])
    };
    let header = row(["VERSION", "KIND", "SERIAL", "RESOURCES", "AGE"]);
    print(&table(&Vec::from_iter([header].into_iter().chain(listing.versions.iter().map(cells)))))
}

fn print_differences(from: &str, to: &str) -> Result<()> {
    let all = differences(from, to)?;
    if all.is_empty() {
        say("No resource or output differs.");
    }
    let lines = Vec::from_iter(all.iter().map(ToString::to_string));
    print_lines(&lines.join("\n"), |number, _| match all.get(number)?.kind {
        Kind::Added => Some(Colour::Green),
        Kind::Removed => Some(Colour::Red),
        Kind::Changed => Some(Colour::Yellow),
    })
}

fn backups(context: &CommandContext, name: &str) -> Backups {
    Backups::of(&context.cluster.client, &context.namespace, name)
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

async fn list_backups(context: &CommandContext, name: &str, output: Format) -> Result<()> {
    let backups = backups(context, name).list().await?;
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
