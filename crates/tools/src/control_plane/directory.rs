//! The control plane's directory: its layout, format version and locks.

use std::{
    fs::{self, File},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use crate::{Error, files};

const FORMAT: &str = "1";

/// A directory that no other control plane can claim while this value lives.
#[derive(Debug)]
pub(super) struct Directory {
    root: PathBuf,
    claim: File,
    pub kubeconfig: PathBuf,
    pub lease: PathBuf,
}

impl Directory {
    /// Creates or reopens the directory. Refuses one that is in use or of another format.
    pub fn claim(dir: &Path) -> Result<Self, Error> {
        let root = std::path::absolute(dir).map_err(Error::io("resolve", dir))?;
        files::restrict_dir(&root)?;
        let Some(claim) = files::try_lock(&root.join("owner.lock"))? else {
            return Err(Error::InUse { dir: root });
        };
        let (kubeconfig, lease) = (root.join("kubeconfig"), root.join("runners.lock"));
        let directory = Self { root, claim, kubeconfig, lease };
        directory.check_format()?;
        files::restrict_dir(&directory.root.join("logs"))?;
        files::create_private(&directory.lease)?;
        Ok(directory)
    }

    fn check_format(&self) -> Result<(), Error> {
        let path = self.root.join("format");
        match fs::read_to_string(&path) {
            Ok(found) if found.trim() == FORMAT => Ok(()),
            Ok(found) => Err(Error::Format {
                dir: self.root.clone(),
                found: found.trim().to_owned(),
                supported: FORMAT,
            }),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                files::write_private(&path, &format!("{FORMAT}\n"))
            }
            Err(error) => Err(Error::io("read", &path)(error)),
        }
    }

    /// Locked while any child process runs, which can outlast the process that started them.
    pub fn children_lock(&self) -> PathBuf {
        self.root.join("children.lock")
    }

    pub fn etcd(&self) -> PathBuf {
        self.root.join("etcd")
    }

    pub fn pki(&self) -> PathBuf {
        self.root.join("pki")
    }

    pub fn log(&self, component: &str) -> PathBuf {
        self.root.join("logs").join(format!("{component}.log"))
    }

    /// The API server's port at the last successful start.
    pub fn last_port(&self) -> Option<u16> {
        fs::read_to_string(self.root.join("port")).ok()?.trim().parse().ok()
    }

    pub fn remember_port(&self, port: u16) -> Result<(), Error> {
        files::write_private(&self.root.join("port"), &format!("{port}\n"))
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // Closing is not enough while another thread is between fork and exec with a copy.
        let _ = self.claim.unlock();
    }
}
