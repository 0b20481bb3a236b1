//! `promote`.

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use nigari_api::set::{Pin, PromotionSpec, StageStatus, TerraformSetStatus};
use nigari_base::{output::say, text::suggestion};

use super::read;
use crate::{
    context::{CommandContext, name},
    paint::is_confirmed,
};

const LEAST_DIGITS: usize = 4;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("explained").args(["back", "skip"]).requires("reason"))]
pub struct Promote {
    /// The set
    #[arg(value_parser = name)]
    set: String,
    /// The stage to move
    stage: String,
    /// The revision, or the start of its hash [default: the one that waits for this stage]
    #[arg(long, value_name = "REVISION", conflicts_with = "back")]
    to: Option<String>,
    /// Go back to before the stage's latest change. It stays there until it is promoted again
    #[arg(long)]
    back: bool,
    /// Move to the source's latest revision, or to --to, although the earlier stages have not
    /// proven it. This needs the verb skip-stages on the set
    #[arg(long)]
    skip: bool,
    /// Why, for the record. Going back and skipping need one
    #[arg(long)]
    reason: Option<String>,
}

pub async fn promote(context: &CommandContext, args: Promote) -> Result<ExitCode> {
    let set = read(context, &args.set).await?;
    let status = set.status.clone().unwrap_or_default();
    let Some(stage) = status.stages.iter().find(|stage| stage.name == args.stage) else {
        let known = status.stages.iter().map(|stage| stage.name.as_str());
        bail!("{} has no stage {}{}", args.set, args.stage, suggestion(&args.stage, known));
    };
    let to = target(&args, &status, stage)?;
    let from = stage.pin.as_ref().map(|pin| pin.revision.clone());
    let action = format!(
        "move {} from {} to {}",
        stage.name,
        from.as_deref().unwrap_or("no revision"),
        to.revision
    );
    ensure!(is_confirmed(&action)?, "nothing was promoted");
    let (revision, skip) = (to.revision.clone(), args.skip.then_some(true));
    let spec = PromotionSpec {
        stage: args.stage,
        revision,
        from,
        reason: args.reason,
        skip,
        ..PromotionSpec::default()
    };
    say(&format!("{}.", nigari_client::sets::promote(&context.cluster.client, &set, spec).await?));
    Ok(ExitCode::SUCCESS)
}

fn target<'a>(
    args: &Promote,
    status: &'a TerraformSetStatus,
    stage: &'a StageStatus,
) -> Result<&'a Pin> {
    let name = &stage.name;
    let Some(given) = &args.to else {
        return match () {
            () if args.back => {
                stage.previous().with_context(|| format!("{name} has no earlier revision"))
            }
            () if args.skip => status.latest.as_ref().context("the source has not been read yet"),
            () => stage
                .offered
                .as_ref()
                .with_context(|| format!("no revision waits for {name}. {}", stage.message)),
        };
    };
    let fits = |pin: &&Pin| {
        let hash = nigari_api::names::revision_hash(&pin.revision);
        pin.revision == *given || (given.len() >= LEAST_DIGITS && hash.starts_with(given))
    };
    let mut found = status.pins().filter(fits);
    let first = found.next().with_context(|| {
        format!(
            "the set does not know {given}; `nigari describe set {}` lists its revisions",
            args.set
        )
    })?;
    if let Some(other) = found.find(|other| other.revision != first.revision) {
        bail!(
            "{given} fits both {} and {}; give the whole revision",
            first.revision,
            other.revision
        );
    }
    Ok(first)
}
