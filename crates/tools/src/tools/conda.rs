//! Installing a set with micromamba, mamba or conda.

use std::{fs, io, path::Path, time::Duration};

use tokio::{
    process::Command,
    time::{Instant, timeout},
};

use super::{Set, is_executable};
use crate::{Error, Progress, files};

/// Where in a prefix the provider packages unpack.
pub(super) const PROVIDERS: &str = "plugins";
/// A marker file, written last. An atomic rename would not work: packages record their prefix.
const COMPLETE: &str = ".complete";
/// Enough for the largest set, some 400 MB, at 2 Mbit/s.
const INSTALL_LIMIT: Duration = Duration::from_mins(30);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

pub(super) fn is_complete(prefix: &Path, set: Set) -> bool {
    // Cache cleaners remove single files.
    prefix.join(COMPLETE).exists() && missing_program(prefix, set).is_none()
}

fn missing_program(prefix: &Path, set: Set) -> Option<&'static str> {
    set.programs().find(|name| !is_executable(&prefix.join("bin").join(name)))
}

/// Installs `set` into `prefix`, unless it is there already. The parent of `prefix` must exist.
pub(super) async fn install(
    client: &Path,
    set: Set,
    prefix: &Path,
    progress: Progress<'_>,
) -> Result<(), Error> {
    // One lock for all sets, because they share the client's package cache.
    let lock_path = prefix.with_file_name("install.lock");
    let lock = files::lock(&lock_path, "another install of tools", INSTALL_LIMIT, progress).await?;
    if is_complete(prefix, set) {
        return Ok(());
    }
    files::remove_dir(prefix)?;

    let packages: Vec<_> = set.pins().map(|pin| pin.package).collect();
    progress(&format!("Installing {} from conda-forge (first use only)", packages.join(", ")));
    let log_path = prefix.with_added_extension("log");
    let log = files::create_private(&log_path)?;
    let mut child = Command::new(client)
        .args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args(set.specs())
        // The client inherits the lock, so no second install starts if it outlives us.
        .stdin(lock.try_clone().map_err(Error::io("share", &lock_path))?)
        .stdout(log.try_clone().map_err(Error::io("share", &log_path))?)
        .stderr(log)
        .kill_on_drop(true)
        .spawn()
        .map_err(Error::io("run", client))?;

    let started = Instant::now();
    let status = loop {
        if let Ok(status) = timeout(PROGRESS_INTERVAL, child.wait()).await {
            break status.map_err(Error::io("wait for", client))?;
        }
        if started.elapsed() > INSTALL_LIMIT {
            let what = "the tools to install";
            return Err(Error::Timeout { what, limit: INSTALL_LIMIT, see: log_path });
        }
        progress(&format!("Still installing ({} s)", started.elapsed().as_secs()));
    };
    if !status.success() {
        let output = files::log_tail(&log_path);
        return Err(Error::Install { client: client.to_owned(), status, output });
    }
    if let Some(program) = missing_program(prefix, set) {
        return Err(Error::MissingTool { program: program.to_owned(), dir: prefix.join("bin") });
    }

    // The packages are laid out for Terraform. OpenTofu has another default source for
    // providers, and follows no symbolic link while it searches a mirror.
    let for_terraform = prefix.join(PROVIDERS).join("registry.terraform.io");
    if for_terraform.is_dir() {
        let for_tofu = for_terraform.with_file_name("registry.opentofu.org");
        link_tree(&for_terraform, &for_tofu).map_err(Error::io("create", &for_tofu))?;
    }
    files::write_private(&prefix.join(COMPLETE), "")
}

fn link_tree(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        return fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop));
    }
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        link_tree(&entry.path(), &to.join(entry.file_name()))?;
    }
    Ok(())
}
