//! `nigari cluster destroy`.

use std::{fmt::Write, fs, path::Path};

use anyhow::{Result, bail, ensure};
use nigari_base::output::{print, printable};

use super::Module;
use crate::{
    data::DataRoot,
    plugin::value::{items, text},
};

const MAX_LISTED: usize = 30;

pub async fn run(module: &Module, preserve_data: bool) -> Result<()> {
    let state = module.state().await?;
    ensure!(
        !state.is_foreign(),
        "this state is another provider's, so what its destroy deletes is not known; see \
         \"Adopting a cluster\" in docs/cluster.md"
    );
    if state.resources().next().is_none() {
        return print("The state is empty, so there is nothing to destroy.\n");
    }
    let mut out = "A destroy loses:\n".to_owned();
    if let Some(cluster) = state.attributes("kind_cluster") {
        let (name, count) = (text(&cluster["name"]), items(&cluster["containers"]).len());
        writeln!(
            out,
            "  the cluster {name}, with its {count} container(s) and every Kubernetes object"
        )?;
    }
    if let Some(certificates) = state.attributes("kind_certificates") {
        writeln!(out, "  the certificate authority for {}", text(&certificates["domain"]))?;
    }
    if let Some(data) = state.attributes("kind_data_directory") {
        let root = DataRoot { root: Path::new(text(&data["root"])), owner: text(&data["owner"]) };
        let shared = root.shared();
        let path = shared.display();
        match (data["preserve"] == true, preserve_data) {
            (true, true) => writeln!(out, "It keeps {path}.")?,
            (true, false) => bail!(
                "the state says to keep {path}. Pass --preserve-data to agree, or to wipe it first run\n  {}",
                module.line(&["apply", "-var=preserve_stateful_data=false"])
            ),
            (false, true) => bail!(
                "the state says to wipe {path}, so a plain destroy would. To keep it, run\n  {}",
                module.line(&["destroy", "-var=preserve_stateful_data=true"])
            ),
            (false, false) => {
                root.check_may_wipe()?;
                writeln!(out, "  everything in {path}:")?;
                list(&shared, &mut out)?;
            }
        }
    }
    print(&printable(&format!("{out}\nTo go ahead:\n  {}\n", module.line(&["destroy"]))))
}

fn list(dir: &Path, out: &mut String) -> std::fmt::Result {
    let mut names: Vec<_> =
        fs::read_dir(dir).into_iter().flatten().flatten().map(|it| it.file_name()).collect();
    names.sort();
    for name in names.iter().take(MAX_LISTED) {
        writeln!(out, "    {}", name.display())?;
    }
    match names.len() {
        0 => writeln!(out, "    (nothing)"),
        1..=MAX_LISTED => Ok(()),
        count => writeln!(out, "    and {} more", count - MAX_LISTED),
    }
}
