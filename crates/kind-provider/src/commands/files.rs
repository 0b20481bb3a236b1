//! The module and the provider's launcher, built into the binary.

use std::{
    collections::BTreeMap,
    fs,
    io::ErrorKind,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use anyhow::{Context, Result};
use nigari_tools::tools::short_hash;
use serde::{Deserialize, Serialize};

// `module` is a link to `infra/tofu`, which `cargo package` follows.
macro_rules! embed {
    ($($path:literal,)*) => {
        &[$(($path, include_str!(concat!("../../module/", $path)))),*]
    };
}

const MODULE: &[(&str, &str)] = embed![
    ".gitignore",
    ".terraform.lock.hcl",
    "cluster.tf",
    "locals.tf",
    "outputs.tf",
    "providers.tf",
    "scripts/volume-preserve.sh",
    "scripts/volume-remove.sh",
    "scripts/volume-setup.sh",
    "settings.tf",
    "tofu.tfvars.example",
    "variables.tf",
];
const LAUNCHER: &[(&str, &str)] = embed![
    "terraform.d/plugins/nigari.local/nigari/kind/1.0.0/linux_amd64/terraform-provider-kind",
];
/// The launcher looks here first.
const BINARY_LINK: &str = "terraform.d/nigari";
/// The user's variables. OpenTofu does not load this name by itself.
pub const VARIABLES: &str = "tofu.tfvars";
/// A link to that file, named so that OpenTofu loads it, and after other `.auto.tfvars` files.
pub const VARIABLES_LINK: &str = "zz-tofu.auto.tfvars";
const RECORD: &str = "terraform.d/nigari-module.json";

/// What was written, so that a later release can tell its own files from edited ones.
#[derive(Default, Deserialize, Serialize)]
struct Record {
    version: u32,
    hashes: BTreeMap<String, String>,
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| fs::write(path, text))
        .with_context(|| format!("failed to write {}", path.display()))
}

pub fn write_provider(dir: &Path) -> Result<()> {
    let system = std::env::consts::OS.replace("macos", "darwin");
    let machine = std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
    for (name, script) in LAUNCHER {
        let path = dir.join(name.replace("linux_amd64", &format!("{system}_{machine}")));
        write(&path, script)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
    }
    let link = dir.join(BINARY_LINK);
    let _ = fs::remove_file(&link);
    symlink(std::env::current_exe()?, &link)
        .with_context(|| format!("failed to write {}", link.display()))
}

/// Also creates the variables file, since OpenTofu refuses a dangling link.
pub fn link_variables(dir: &Path) -> Result<()> {
    let (file, link) = (dir.join(VARIABLES), dir.join(VARIABLES_LINK));
    if file.symlink_metadata().is_err() {
        write(&file, "# Your settings. tofu.tfvars.example shows some.\n")?;
    }
    match symlink(VARIABLES, &link) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        linked => linked.with_context(|| format!("failed to write {}", link.display())),
    }
}

/// Returns the files that differ from ours and were left as they are.
pub fn write_module(dir: &Path) -> Result<Vec<&'static str>> {
    let stored = fs::read(dir.join(RECORD)).unwrap_or_default();
    let mut record: Record = serde_json::from_slice(&stored).unwrap_or_default();
    let mut edited = Vec::new();
    for (name, text) in MODULE {
        let (path, ours) = (dir.join(name), short_hash(text.as_bytes()));
        match fs::read(&path).map(|present| short_hash(&present)) {
            Ok(present) if present == ours => {}
            Ok(present) if record.hashes.get(*name) != Some(&present) => {
                edited.push(*name);
                continue;
            }
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(error).with_context(|| format!("failed to read {}", path.display()));
            }
            _ => write(&path, text)?,
        }
        record.hashes.insert(name.to_string(), ours);
    }
    record.version = 1;
    write(&dir.join(RECORD), &serde_json::to_string_pretty(&record)?)?;
    Ok(edited)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_releases_file_is_replaced_and_an_edited_one_is_not() {
        let dir = tempfile::tempdir().unwrap();
        let hashes = ["cluster.tf", "locals.tf"].map(|name| (name.to_owned(), short_hash(b"old")));
        let record = serde_json::to_string(&Record { version: 1, hashes: hashes.into() }).unwrap();
        for (name, text) in [
            (RECORD, &*record),
            ("cluster.tf", "old"),
            ("locals.tf", "mine"),
            ("outputs.tf", "mine"),
        ] {
            write(&dir.path().join(name), text).unwrap();
        }
        assert_eq!(write_module(dir.path()).unwrap(), ["locals.tf", "outputs.tf"]);
        let read = |name| fs::read_to_string(dir.path().join(name)).unwrap();
        assert!(read("cluster.tf").contains("kind_cluster"));
        assert_eq!(read("locals.tf"), "mine");
    }

    /// Every lock file that users have committed holds this script's hash.
    #[test]
    fn the_launcher_never_changes() {
        assert_eq!(short_hash(LAUNCHER[0].1.as_bytes()), "91cd1d873d87");
    }
}
