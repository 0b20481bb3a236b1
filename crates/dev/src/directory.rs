//! The directory in which `dev` keeps everything.

use std::{
    fs,
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use crate::project::Name;

pub const KUBECONFIG: &str = "kubeconfig";
pub const CONSOLE_URL: &str = "console-url";
const FORMAT: &str = "1";
/// Holds the format's version, and is locked while `dev` runs.
const MARKER: &str = "nigari-dev";
pub const CAPTURES: &str = "captures";

/// The parent of each source's default directory.
pub fn defaults() -> Result<PathBuf> {
    Ok(nigari_tools::data_dir()?.join("dev"))
}

pub(crate) struct Directory {
    root: PathBuf,
    _lock: File,
}

impl Directory {
    pub fn claim(given: Option<PathBuf>, source: Option<&Name>) -> Result<Self> {
        let root = match given {
            Some(dir) => dir,
            None => defaults()?.join(source.map_or("default".to_owned(), Name::unique)),
        };
        let unusable = || format!("failed to use {} (--dir)", root.display());
        nigari_base::files::private_dir(&root).with_context(unusable)?;
        let root = root.canonicalize().with_context(unusable)?;

        let marker = root.join(MARKER);
        if !marker.exists() && root.join(KUBECONFIG).exists() {
            bail!(
                "{} holds a kubeconfig that `nigari dev` would replace; choose another --dir",
                root.display()
            );
        }
        let mut lock =
            File::options().append(true).create(true).open(&marker).with_context(unusable)?;
        if lock.try_lock().is_err() {
            bail!(
                "another `nigari dev` is using {}; stop it, or choose another --dir",
                root.display()
            );
        }
        match fs::read_to_string(&marker).with_context(unusable)?.trim() {
            "" => writeln!(lock, "{FORMAT}").with_context(unusable)?,
            FORMAT => {}
            other => bail!(
                "{} has format {other}, from a newer Nigari; upgrade, or choose another --dir",
                root.display()
            ),
        }
        let directory = Self { root, _lock: lock };
        directory.withdraw();
        Ok(directory)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn control_plane(&self) -> PathBuf {
        self.root.join("control-plane")
    }

    pub fn manager(&self) -> PathBuf {
        self.root.join("manager")
    }

    pub fn captures(&self, name: &Name) -> PathBuf {
        self.root.join(CAPTURES).join(name.unique())
    }

    /// Writes a file atomically. Scripts wait for it as a sign that `dev` is ready.
    pub fn publish(&self, name: &str, content: &[u8]) -> Result<PathBuf> {
        let path = self.root.join(name);
        let publish = || -> std::io::Result<File> {
            let mut draft = tempfile::NamedTempFile::new_in(&self.root)?;
            draft.write_all(content)?;
            Ok(draft.persist(&path)?)
        };
        publish().with_context(|| format!("failed to write {}", path.display()))?;
        Ok(path)
    }

    pub fn withdraw(&self) {
        for name in [KUBECONFIG, CONSOLE_URL] {
            // It is not there after a clean stop.
            let _ = fs::remove_file(self.root.join(name));
        }
    }
}
