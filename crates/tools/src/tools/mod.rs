//! The programs that Nigari and its tests run, at pinned versions.
//!
//! They come from conda-forge into the user's cache directory. The programs on `PATH` serve
//! instead, whatever their versions, without a conda client, when it fails, and for a package that
//! conda-forge lacks on this platform.

mod conda;
mod pins;
#[cfg(test)]
mod tests;

use std::{
    env, fs,
    io::ErrorKind,
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

pub use pins::{
    IMAGE_OPENTOFU_VERSION, KUBERNETES_VERSION, OPENTOFU_VERSION, Set, TERRAGRUNT_VERSION,
};

use crate::{Error, Progress, cache_dir};

/// Conda clients, quickest first.
const CLIENTS: [&str; 3] = ["micromamba", "mamba", "conda"];
/// The clients' shell hooks define a function and set these, and may leave `PATH` alone.
const CLIENT_VARIABLES: [&str; 2] = ["MAMBA_EXE", "CONDA_EXE"];

/// A set of tools that is ready to run.
#[derive(Clone, Debug)]
pub struct Tools {
    prefix: PathBuf,
    bin: PathBuf,
}

/// The cache directory, `PATH` and conda client of this machine.
struct Host {
    /// The directory that holds every set.
    root: PathBuf,
    search_path: Vec<PathBuf>,
    hooked_client: Option<PathBuf>,
}

impl Tools {
    /// Installs `set` unless it is already there. Any number of processes may call this at once,
    /// and an install that was interrupted starts again.
    pub async fn ensure(set: Set, progress: Progress<'_>) -> Result<Self, Error> {
        let host = Host {
            root: cache_dir()?.join("tools"),
            search_path: search_path(),
            hooked_client: CLIENT_VARIABLES
                .iter()
                .filter_map(|name| env::var_os(name).map(PathBuf::from))
                .find(|path| is_executable(path)),
        };
        host.ensure(set, progress).await
    }

    /// The directory with the executables. Its path changes whenever a pin of the set does.
    pub fn dir(&self) -> &Path {
        &self.bin
    }

    /// The absolute path of one of the set's executables.
    pub fn path(&self, program: &str) -> Result<PathBuf, Error> {
        Some(self.bin.join(program)).filter(|path| is_executable(path)).ok_or_else(|| {
            Error::MissingTool { program: program.to_owned(), dir: self.bin.clone() }
        })
    }

    /// A `filesystem_mirror` directory that serves the pinned providers to both OpenTofu and
    /// Terraform. Only [`Set::Test`] and [`Set::Aws`] have one, and only from a conda client.
    pub fn provider_mirror(&self) -> Option<PathBuf> {
        Some(self.prefix.join(conda::PROVIDERS)).filter(|dir| dir.is_dir())
    }

    /// The directory with the CNI plugins, on the same terms as [`Self::provider_mirror`].
    pub fn cni_plugins(&self) -> Option<PathBuf> {
        Some(self.prefix.join("lib/cni")).filter(|dir| dir.is_dir())
    }

    fn at(prefix: PathBuf) -> Self {
        Self { bin: prefix.join("bin"), prefix }
    }
}

impl Host {
    async fn ensure(&self, set: Set, progress: Progress<'_>) -> Result<Tools, Error> {
        let key = short_hash(set.specs().join(" ").as_bytes());
        let prefix = self.root.join(format!("{}-{key}", set.name()));
        let lacking = match conda::left_out(&prefix, set) {
            Some(lacking) => lacking,
            None => {
                let on_path = CLIENTS.iter().find_map(|name| self.find(name));
                let Some(client) = on_path.or_else(|| self.hooked_client.clone()) else {
                    let found = locate(set, &self.search_path);
                    return self.link(found.map_err(|missing| Error::NoInstaller { missing })?);
                };
                fs::create_dir_all(&self.root).map_err(Error::io("create", &self.root))?;
                match conda::install(&client, set, &prefix, progress).await {
                    Err(error @ Error::Install { .. }) => {
                        let found = locate(set, &self.search_path).map_err(|_| error)?;
                        progress("The install failed, so the programs on PATH are used");
                        return self.link(found);
                    }
                    installed => installed?,
                }
            }
        };
        if lacking.is_empty() {
            return Ok(Tools::at(prefix));
        }
        let dirs = [&[prefix.join("bin")], &self.search_path[..]].concat();
        let packages = lacking.iter().map(|pin| pin.spec()).collect();
        let found = locate(set, &dirs).map_err(|missing| Error::NoPackage { packages, missing })?;
        // The providers and plugins that were installed stay in the prefix.
        Ok(Tools { prefix, ..self.link(found)? })
    }

    fn find(&self, program: &str) -> Option<PathBuf> {
        find_in(&self.search_path, program)
    }

    /// Gathers links to the programs, so that callers still get a single directory.
    fn link(&self, found: Vec<(&str, PathBuf)>) -> Result<Tools, Error> {
        let targets: Vec<_> = found.iter().map(|(_, path)| path.as_os_str().as_bytes()).collect();
        let tools = Tools::at(self.root.join(format!("path-{}", short_hash(&targets.join(&0)))));
        fs::create_dir_all(&tools.bin).map_err(Error::io("create", &tools.bin))?;
        for (name, target) in found {
            let link = tools.bin.join(name);
            match symlink(target, &link) {
                // The directory is named after the targets, so an existing link is the same one.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                result => result.map_err(Error::io("create", &link))?,
            }
        }
        Ok(tools)
    }
}

/// Each of the set's programs with its path in `dirs`, or else the names of those that are missing.
fn locate(set: Set, dirs: &[PathBuf]) -> Result<Vec<(&'static str, PathBuf)>, Vec<&'static str>> {
    let found: Option<_> = set.programs().map(|name| Some((name, find_in(dirs, name)?))).collect();
    found.ok_or_else(|| set.programs().filter(|name| find_in(dirs, name).is_none()).collect())
}

/// The user's own copy of a program, or else the one in `set`.
pub async fn own_or_pinned(
    program: &str,
    set: Set,
    progress: Progress<'_>,
) -> Result<PathBuf, Error> {
    match on_path(program) {
        Some(path) => Ok(path),
        None => Tools::ensure(set, progress).await?.path(program),
    }
}

/// Where `PATH` has this program.
pub fn on_path(program: &str) -> Option<PathBuf> {
    find_in(&search_path(), program)
}

fn search_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect()
}

fn find_in(dirs: &[PathBuf], program: &str) -> Option<PathBuf> {
    let dirs = dirs.iter().filter(|dir| dir.is_absolute());
    dirs.map(|dir| dir.join(program)).find(|path| is_executable(path))
}

/// Twelve hex digits of the SHA-256 of `inputs`, to name what is cached from them.
pub fn short_hash(inputs: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, inputs);
    digest.as_ref()[..6].iter().map(|byte| format!("{byte:02x}")).collect()
}

fn is_executable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
}
