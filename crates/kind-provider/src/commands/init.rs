//! `nigari cluster init`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use nigari_base::output::{print, say};

use super::{Module, files, host};

pub async fn run(module: &Module) -> Result<()> {
    let dir = module.dir.display();
    let state = std::fs::read_to_string(module.dir.join("terraform.tfstate")).unwrap_or_default();
    ensure!(
        !state.contains("/tehcyx/kind"),
        "{dir} holds the state of a cluster from tehcyx/kind. Give this module a directory of its \
         own, and follow \"Adopting a cluster\" in docs/cluster.md"
    );
    for name in files::write_module(&module.dir)? {
        say(&format!("Keeping your {name}. For this release's, move it away and run this again."));
    }
    files::link_variables(&module.dir)?;
    files::write_provider(&module.dir)?;
    say(&format!("The module is in {dir}."));

    let init = ["init", "-input=false", "-no-color"];
    if module.tofu(&init, "").await.is_err() {
        // The lock file may be for another provider, or a CLI configuration may hide terraform.d.
        say("OpenTofu did not find the provider. Trying again with -upgrade.");
        let again = [&init[..], &["-upgrade", "-plugin-dir=terraform.d/plugins"]].concat();
        module.tofu(&again, "").await.context("failed to initialise the module")?;
    }
    module.tofu(&["validate", "-no-color"], "").await.context("the module is not valid")?;
    for warning in host::check(module).await? {
        say(&format!("warning: {warning}"));
    }
    let [plan, apply] = ["plan", "apply"].map(|verb| module.line(&[verb]));
    print(&format!("Next, look at the plan and create the cluster:\n  {plan}\n  {apply}\n"))
}

pub fn provider_only(dir: &Path) -> Result<()> {
    files::write_provider(dir)?;
    print(&format!(
        "The provider is in {}/terraform.d. Set its source to \"nigari.local/nigari/kind\" and its \
         version to \"1.0.0\", and run `tofu init -upgrade` in that directory, without -chdir.\n",
        dir.display()
    ))
}
