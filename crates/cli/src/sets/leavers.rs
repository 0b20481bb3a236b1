//! `set retire`, `set orphan` and `set rename`: for members that a set no longer generates.

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use kube::{
    ResourceExt,
    api::{DeleteParams, Preconditions},
};
use nigari_api::{
    Terraform,
    names::{MEMBERSHIP, RENAMED_TO, RETIRE, SET},
    set::{Membership, Standing},
};
use nigari_base::{output::say, text::suggestion};
use nigari_kube_ext::key::Key;
use serde_json::{Value, json};

use super::{read, warn_of_hidden};
use crate::{
    context::{CommandContext, failed, merge, name},
    edit::refuse_if_destroying,
    paint::is_confirmed,
};

#[derive(Clone, clap::Subcommand)]
pub enum Command {
    /// Destroy a gone member's resources, and then delete it. The plan is approved like any other
    Retire(Leaver),
    /// Delete a gone member, and leave its resources and its state
    Orphan {
        #[command(flatten)]
        leaver: Leaver,
        /// Keep the object, which then follows the source's latest revision
        #[arg(long)]
        keep_object: bool,
    },
    /// Say that a new member is an earlier one, which keeps its object, state and history. With the
    /// names of stacks, it holds for every stage, also those that the rename has yet to reach
    Rename {
        /// The set
        #[arg(value_parser = name)]
        set: String,
        /// The member's or the stack's name until now
        old: String,
        /// Its new name
        new: String,
    },
}

#[derive(Clone, clap::Args)]
pub struct Leaver {
    /// The set
    #[arg(value_parser = name)]
    set: String,
    /// The member, as NAME or NAMESPACE/NAME
    member: String,
}

type Members = Vec<(Terraform, Membership)>;

pub async fn run(context: &CommandContext, command: Command) -> Result<ExitCode> {
    match command {
        Command::Retire(leaver) => {
            let object = gone(context, &leaver).await?;
            let (name, count) = (object.name_any(), resources(&object));
            ensure!(
                is_confirmed(&format!("destroy the {count} resources of {name}"))?,
                "nothing was retired"
            );
            edit(context, &object, json!({ "metadata": { "annotations": { RETIRE: "true" } } }))
                .await?;
            say(&format!(
                "{name} plans to destroy its {count} resources, and is deleted once they are gone."
            ));
        }
        Command::Orphan { leaver, keep_object } => {
            orphan(context, &gone(context, &leaver).await?, keep_object).await?
        }
        Command::Rename { set, old, new } => {
            rename(context, &members(context, &set).await?, &old, &new).await?
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn members(context: &CommandContext, set: &str) -> Result<Members> {
    let (members, hidden) =
        nigari_client::sets::members(&context.cluster.client, &read(context, set).await?).await?;
    warn_of_hidden(&hidden);
    Ok(members)
}

/// By its object's name, or by the one that it has had since a rename.
fn named<'a>(members: &'a Members, given: &str) -> Result<Option<&'a (Terraform, Membership)>> {
    let mut found = members.iter().filter(|(object, place)| {
        [&object.name_any(), &Key::of(object).to_string(), &place.name]
            .iter()
            .any(|it| *it == given)
    });
    let first = found.next();
    ensure!(found.next().is_none(), "several members are named {given}; write NAMESPACE/NAME");
    Ok(first)
}

async fn gone(context: &CommandContext, Leaver { set, member }: &Leaver) -> Result<Terraform> {
    let members = members(context, set).await?;
    let Some((object, place)) = named(&members, member)? else {
        bail!(
            "{set} has no member {member}{}",
            suggestion(member, members.iter().map(|it| it.1.name.as_str()))
        );
    };
    ensure!(
        place.standing == Standing::Gone,
        "{set} still generates {member} in {}; remove or exclude its directory first, and let that reach the stage",
        place.stage
    );
    Ok(object.clone())
}

fn resources(object: &Terraform) -> i64 {
    object
        .status
        .as_ref()
        .and_then(|status| status.state.as_ref())
        .map_or(0, |state| state.resources)
}

async fn edit(
    context: &CommandContext,
    object: &Terraform,
    mut change: Value,
) -> Result<Terraform> {
    let key = Key::of(object);
    change["metadata"]["uid"] = object.uid().into();
    merge(&context.api_in(&key.namespace), &key.name, change)
        .await
        .map_err(failed(format!("update {key}")))
}

async fn orphan(context: &CommandContext, object: &Terraform, keeps_object: bool) -> Result<()> {
    let (key, count) = (Key::of(object), resources(object));
    ensure!(
        is_confirmed(&format!(
            "take {} out of the set, and leave its {count} resources",
            key.name
        ))?,
        "nothing was orphaned"
    );
    // It may be halfway through being retired.
    let mut change = json!({ "metadata": { "annotations": { RETIRE: null } }, "spec": {} });
    if object.annotations().contains_key(RETIRE) {
        change["spec"]["destroy"] = Value::Null;
    }
    if keeps_object {
        change["metadata"]["labels"] = json!({ SET: null });
        change["metadata"]["annotations"][MEMBERSHIP] = Value::Null;
        // It would apply whatever its stage had not been given yet.
        change["spec"]["suspend"] = true.into();
        refuse_if_destroying(&edit(context, object, change).await?)?;
        say(&format!(
            "{0} is on its own, and suspended. Check its spec, and run `nigari resume {0} -n {1}`.",
            key.name, key.namespace
        ));
        return Ok(());
    }
    change["spec"]["destroyResourcesOnDeletion"] = false.into();
    change["spec"]["suspend"] = true.into();
    let edited = edit(context, object, change).await?;
    refuse_if_destroying(&edited)?;
    let same = Preconditions { uid: edited.uid(), resource_version: None };
    let (api, params) =
        (context.api_in::<Terraform>(&key.namespace), DeleteParams::default().preconditions(same));
    api.delete(&key.name, &params).await.map_err(failed(format!("delete {key}")))?;
    say(&format!("{} is being deleted. Its {count} resources and its state stay.", key.name));
    Ok(())
}

async fn rename(context: &CommandContext, members: &Members, old: &str, new: &str) -> Result<()> {
    ensure!(!new.contains([',', '/']), "give the new member's name, or its directory's last part");
    let of_stack = || Vec::from_iter(members.iter().filter(|(_, place)| place.stack == old));
    let chosen =
        named(members, old)?.filter(|it| it.1.stack != old).map_or_else(of_stack, |one| vec![one]);
    let known = members.iter().flat_map(|(_, place)| [place.name.as_str(), &place.stack]);
    ensure!(!chosen.is_empty(), "the set has no member or stack {old}{}", suggestion(old, known));
    for (object, place) in &chosen {
        let is_successor = |(other, there): &&(Terraform, Membership)| {
            let is_same_cell = there.stack == new
                && (&there.stage, &there.variant) == (&place.stage, &place.variant);
            other.namespace() == object.namespace()
                && other.uid() != object.uid()
                && (there.name == new || is_same_cell)
        };
        if let Some((other, _)) = members.iter().find(is_successor) {
            bail!(
                "{} exists already, with a state of its own; retire or orphan {}",
                other.name_any(),
                object.name_any()
            );
        }
    }
    for (object, _) in chosen {
        let earlier = object.annotations().get(RENAMED_TO).into_iter().flat_map(|it| it.split(','));
        let names = Vec::from_iter(earlier.filter(|it| *it != new).chain([new])).join(",");
        edit(context, object, json!({ "metadata": { "annotations": { RENAMED_TO: names } } }))
            .await?;
        say(&format!(
            "{} stands for {new} once its stage has the rename. The object keeps its name.",
            object.name_any()
        ));
    }
    Ok(())
}
