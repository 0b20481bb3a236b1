//! Follows a user's directory or Git URL for `nigari dev`.
//!
//! Each state of the source becomes a commit in a private bare repository, which the controller
//! reads like any other: at [`Checkout::url`], pinned to [`Capture::commit`].

mod directory;
mod inputs;
mod mirror;
mod state;
mod whole;

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::sync::Mutex;

pub use self::whole::WorkTree;
use self::{directory::Directory, mirror::Mirror};
use crate::{
    Error,
    git::{Remote, Repository},
    module,
    origin::redact_url,
    scratch::Scratch,
};

const REPOSITORY: &str = "captures.git";
const LOOKUP_LIMIT: Duration = Duration::from_secs(30);
const DIRECTORY_POLL: Duration = Duration::from_millis(500);
const REMOTE_POLL: Duration = Duration::from_secs(10);

/// A source that is being followed. It never writes to that source.
pub struct Checkout {
    url: String,
    repository: PathBuf,
    directory: Option<PathBuf>,
    poll_interval: Duration,
    follower: Mutex<Follower>,
}

enum Follower {
    Directory(Directory),
    Mirror(Box<Mirror>),
}

/// The source at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Capture {
    /// A commit that stays fetchable from [`Checkout::url`].
    pub commit: String,
    /// The module's directory inside the commit; empty for its root.
    pub path: String,
    /// Where the module's state is.
    pub state: StateHome,
    /// The workspace selected in the directory, unless that is the default one.
    pub workspace: Option<String>,
}

/// Where a module's state is. Runs must use it, or they would start a second state.
#[derive(Clone, Debug, PartialEq)]
pub enum StateHome {
    /// A URL's module declares no backend.
    Embedded,
    /// The module declares `cloud` or a backend other than `local`, and keeps it.
    Declared,
    /// The module declares the `local` backend, or lies in a directory and declares none.
    LocalFile {
        /// The default workspace's state file; absolute.
        path: PathBuf,
        /// The directory of the other workspaces; absolute.
        workspace_dir: PathBuf,
    },
}

/// What has happened to a file in a followed directory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    /// A configuration or variables file was added, changed or removed.
    Configuration,
    /// Any other file was changed.
    Rewritten,
    /// Any other file was added or removed.
    AddedOrRemoved,
}

/// Changes, by the files' absolute paths.
pub type Changes = BTreeMap<PathBuf, Change>;

impl Checkout {
    /// Prepares to follow `source`, a directory or a Git URL.
    ///
    /// `reference` is a branch, tag or commit of a Git URL, and `path` the module's directory
    /// inside the source. `store` is a private directory that lasts across starts. Nothing under
    /// `exclude` is ever captured.
    pub async fn open(
        source: &str,
        reference: Option<&str>,
        path: Option<&str>,
        store: &Path,
        exclude: &Path,
    ) -> Result<Self, Error> {
        state::check_environment()?;
        let place = SourceLocation::of(source)?;
        let path = module::normalise(path.unwrap_or_default())?;
        let (store, repository, url) = open_store(store).await?;
        let (repository_path, mut logical) = (repository.path().to_owned(), None);

        let (poll_interval, follower) = match place {
            SourceLocation::Directory(_) if reference.is_some() => {
                let problem = "a directory is followed as it is on disk; drop --ref, or give a URL";
                return Err(Error::BadSource { name: source.to_owned(), problem });
            }
            SourceLocation::Directory(real) => {
                logical = Some(logical_path(source, &real, &path));
                let source = real;
                let exclude = exclude.canonicalize().or_else(|_| std::path::absolute(exclude));
                let excluded = [exclude.map_err(Error::io("resolve", &source))?, store];
                let directory = Directory::new(&source, &path, &excluded, repository)?;
                (DIRECTORY_POLL, Follower::Directory(directory))
            }
            SourceLocation::Remote(remote) => {
                let poll = if remote.local_path().is_some() { DIRECTORY_POLL } else { REMOTE_POLL };
                let mirror = Mirror::open(*remote, reference, &path, store, repository).await?;
                (poll, Follower::Mirror(Box::new(mirror)))
            }
        };
        let follower = Mutex::new(follower);
        Ok(Self { url, repository: repository_path, directory: logical, poll_interval, follower })
    }

    /// The module's directory as `$PWD` would name it, with symlinks unresolved. `None` for a URL.
    pub fn directory(&self) -> Option<&Path> {
        self.directory.as_deref()
    }

    /// How the files of a directory have changed between captures, since this was last called.
    pub async fn take_changes(&self) -> Changes {
        match &mut *self.follower.lock().await {
            Follower::Directory(directory) => std::mem::take(&mut directory.changes),
            Follower::Mirror(_) => Changes::new(),
        }
    }

    /// Whether another `store` has ever captured the same module's files, under any path.
    pub async fn is_known_to(&self, capture: &Capture, store: &Path) -> bool {
        let module = format!("{}:{}", capture.commit, capture.path);
        match git_output(&self.repository, &["rev-parse", "--verify", &module]).await {
            Some(tree) => git_output(&store.join(REPOSITORY), &["cat-file", "-e", tree.trim()])
                .await
                .is_some(),
            None => false,
        }
    }

    /// The `file://` URL of the private repository.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// How often to call [`Self::capture`].
    pub fn poll_interval(&self) -> Duration {
        self.poll_interval
    }

    /// Captures the source as it is now. Equal content gives the same commit, also after a
    /// restart, and costs little. Refuses a module whose state a run might not find.
    pub async fn capture(&self) -> Result<Capture, Error> {
        match &mut *self.follower.lock().await {
            Follower::Directory(directory) => directory.capture().await,
            Follower::Mirror(mirror) => mirror.capture().await,
        }
    }
}

/// The real path of `store`, the repository of captures in it, and that one's URL.
async fn open_store(store: &Path) -> Result<(PathBuf, Repository, String), Error> {
    let store = Scratch::prepare(store)?;
    // Captures include Git-ignored files, which often hold secrets.
    fs::set_permissions(&store, fs::Permissions::from_mode(0o700))
        .map_err(Error::io("protect", &store))?;
    let repository = Repository::init(&store.join(REPOSITORY), "sha1").await?;
    let url = Remote::parse(&repository.path().to_string_lossy(), true)?.url().to_owned();
    Ok((store, repository, url))
}

/// Runs `git` in `repository` and returns its output, or `None` on failure.
async fn git_output(repository: &Path, arguments: &[&str]) -> Option<String> {
    let mut git = tokio::process::Command::new("git");
    git.arg("--git-dir").arg(repository).args(arguments).kill_on_drop(true);
    let output = tokio::time::timeout(LOOKUP_LIMIT, git.output()).await.ok()?.ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The module's path with symlinks unresolved, as the engine reads it from `PWD` for `abspath`.
fn logical_path(source: &str, real_source: &Path, path: &Path) -> PathBuf {
    let real: PathBuf = real_source.iter().chain(path).collect();
    let here = PathBuf::from(std::env::var_os("PWD").unwrap_or_default());
    let logical = inputs::root().join(inputs::from_root(&here.join(source).join(path)));
    let is_same =
        logical.canonicalize().is_ok_and(|it| real.canonicalize().is_ok_and(|real| real == it));
    if is_same { logical } else { real }
}

/// Names a module the same way however its source and path are spelt, and without credentials:
/// an absolute directory, or `HOST/REPOSITORY//PATH`.
pub fn identity(source: &str, path: Option<&str>) -> Result<String, Error> {
    let path = module::normalise(path.unwrap_or_default())?;
    Ok(match SourceLocation::of(source)? {
        SourceLocation::Directory(source) => {
            let module: PathBuf = source.iter().chain(&path).collect();
            module.canonicalize().unwrap_or(module).display().to_string()
        }
        SourceLocation::Remote(remote) if path.as_os_str().is_empty() => {
            remote.identity().to_owned()
        }
        SourceLocation::Remote(remote) => format!("{}//{}", remote.identity(), path.display()),
    })
}

/// What a `SOURCE` argument names.
enum SourceLocation {
    /// A real, absolute path.
    Directory(PathBuf),
    Remote(Box<Remote>),
}

impl SourceLocation {
    fn of(source: &str) -> Result<Self, Error> {
        let remote = |url: &str| Ok(Self::Remote(Box::new(Remote::parse(url, true)?)));
        let refuse = |problem| Err(Error::BadSource { name: redact_url(source), problem });
        if let Ok(path) = Path::new(source).canonicalize() {
            let is_bare_repository = path.join("HEAD").is_file() && path.join("objects").is_dir();
            return match (path.is_dir(), is_bare_repository) {
                (false, _) => refuse("it is a file; name the module's directory"),
                (true, true) => remote(&path.to_string_lossy()),
                (true, false) => Ok(Self::Directory(path)),
            };
        }
        // Module sources are written `git::URL` or `github.com/owner/name`.
        let url = source.strip_prefix("git::").unwrap_or(source);
        let first = url.split('/').next().unwrap_or_default();
        if first.contains(':') || first.starts_with('-') {
            remote(url)
        } else if first.contains('.') && !first.starts_with('.') && url.matches('/').count() >= 2 {
            remote(&format!("https://{url}"))
        } else {
            refuse("there is no such directory, and it is not a Git URL")
        }
    }
}
