//! `nigari crds`.

use anyhow::Result;
use nigari_api::{crds, vouching};

#[derive(clap::Args)]
pub struct Args {
    /// Create or update them on the cluster instead, with the admission policies
    #[arg(long)]
    apply: bool,
    /// The CRDs for Terminals, in place of those for Terraform
    #[arg(long)]
    terminals: bool,
    /// Also print the admission policies without which no Approval or Promotion counts
    #[arg(long, conflicts_with_all = ["apply", "terminals"])]
    with_policy: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let crds = if args.terminals { crds::for_terminals() } else { crds::all() };
    if !args.apply {
        let policy = args.with_policy.then(nigari_install::policies_yaml).transpose()?;
        return crate::print(&(policy.unwrap_or_default() + &nigari_install::yaml_of(crds)?));
    }
    let client = nigari_kube_ext::cluster::connect(None).await?;
    let policies =
        if args.terminals { vouching::shell_policies().into() } else { vouching::policies() };
    if !nigari_kube_ext::crds::apply_policies(&client, policies).await? {
        crate::say(
            "warning: you may not create admission policies, so no Approval will count, and no shell can be granted or watched",
        );
    }
    nigari_kube_ext::crds::apply_these(&client, crds).await?;
    crate::say("The CRDs are up to date.");
    Ok(())
}
