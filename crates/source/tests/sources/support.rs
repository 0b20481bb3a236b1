//! A user's files and repository, and a cache to read them with.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use nigari_base::{egress::Egress, shares::Share};
use nigari_source::{
    Availability, Credentials, Error, FingerprintKey, GitRef, Module, Origin, Settings, Snapshot,
    Sources, archive, archive::Limits,
};
use tempfile::TempDir;
use tokio::sync::watch;

pub const PATIENCE: Duration = Duration::from_secs(60);
pub const HOURLY: Duration = Duration::from_secs(3600);

/// A directory with an awkward name, which may become a repository.
pub struct Files {
    _temporary: TempDir,
    pub root: PathBuf,
}

impl Files {
    pub fn new(files: &[(&str, &str)]) -> Self {
        let temporary = tempfile::Builder::new().prefix("café 100% ").tempdir().unwrap();
        let root = temporary.path().canonicalize().unwrap();
        let this = Self { _temporary: temporary, root };
        files.iter().for_each(|(name, content)| this.write(name, content));
        this
    }

    pub fn repository(files: &[(&str, &str)]) -> Self {
        let this = Self::new(files);
        this.git(&["init", "--initial-branch=trunk"]);
        this.commit();
        this
    }

    pub fn at(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Content that starts with `-> ` makes a link.
    pub fn write(&self, name: &str, content: &str) {
        let path = self.at(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match content.strip_prefix("-> ") {
            Some(target) => std::os::unix::fs::symlink(target, path).unwrap(),
            None => fs::write(path, content).unwrap(),
        }
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.at(name)).unwrap()
    }

    /// Every file and link, sorted.
    pub fn names(&self) -> Vec<String> {
        let found =
            run(Command::new("find").args([".", "!", "-type", "d"]).current_dir(&self.root));
        let mut names: Vec<String> = found.lines().map(|line| line[2..].to_owned()).collect();
        names.sort();
        names
    }

    pub fn git(&self, args: &[&str]) -> String {
        let mut git = Command::new("git");
        git.current_dir(&self.root)
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_CONFIG_NOSYSTEM", "1");
        run(git.args(["-c", "user.name=Test", "-c", "user.email=test@example.test"]).args(args))
    }

    pub fn commit(&self) -> String {
        self.git(&["add", "--all"]);
        self.git(&["commit", "--allow-empty", "--message=Change"]);
        self.head()
    }

    /// Commits `commit` of the repository at `url` as a submodule.
    pub fn add_submodule(&self, path: &str, url: &str, commit: &str) {
        for (key, value) in [("path", path), ("url", url)] {
            self.git(&["config", "--file=.gitmodules", &format!("submodule.{path}.{key}"), value]);
        }
        fs::create_dir_all(self.at(path)).unwrap();
        self.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},{path}")]);
        self.commit();
    }

    pub fn head(&self) -> String {
        self.git(&["rev-parse", "HEAD"])
    }

    pub fn url(&self) -> String {
        url::Url::from_file_path(&self.root).unwrap().into()
    }

    pub fn unpacked(snapshot: &Snapshot) -> Self {
        let this = Self::new(&[]);
        archive::unpack(snapshot.archive(), &this.root, &Limits::default()).unwrap();
        this
    }
}

pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

pub struct Cache {
    pub sources: Sources,
    pub dir: Files,
    /// Every subscriber that was woken, in order.
    pub woken: watch::Receiver<Vec<String>>,
}

impl Cache {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(adjust: impl FnOnce(&mut Settings)) -> Self {
        let dir = Files::new(&[]);
        let mut settings = Settings {
            dir: dir.root.clone(),
            allow_file_urls: true,
            limits: Limits::default(),
            egress: Egress { allows_loopback: true, ..Egress::default() },
            share: Share { usual: u64::MAX, ..Share::default() },
        };
        adjust(&mut settings);
        let (sender, woken) = watch::channel(Vec::new());
        let wake = move |name: &str| sender.send_modify(|all| all.push(name.to_owned()));
        Self { sources: Sources::new(settings, wake).unwrap(), dir, woken }
    }

    /// Looks again only when woken, as a controller does.
    pub async fn until<T>(
        &self,
        subscriber: &str,
        origin: &Origin,
        accept: impl Fn(&Availability) -> Option<T>,
    ) -> T {
        let mut woken = self.woken.clone();
        loop {
            let count = |all: &[String]| all.iter().filter(|name| *name == subscriber).count();
            let before = count(&woken.borrow_and_update());
            let availability = self.sources.want(subscriber, origin.clone(), HOURLY);
            if let Some(accepted) = accept(&availability) {
                return accepted;
            }
            let next = tokio::time::timeout(PATIENCE, woken.wait_for(|all| count(all) > before));
            assert!(next.await.is_ok(), "{subscriber} is still at {availability:?}");
        }
    }

    pub async fn outcome(&self, name: &str, origin: &Origin) -> Result<Arc<Snapshot>, Arc<Error>> {
        let settled = |availability: &Availability| match availability {
            Availability::Fetching => None,
            Availability::Ready(snapshot) => Some(Ok(snapshot.clone())),
            Availability::Failed(error) => Some(Err(error.clone())),
        };
        self.until(name, origin, settled).await
    }

    pub async fn ready(&self, origin: &Origin) -> Arc<Snapshot> {
        self.outcome("object", origin).await.unwrap()
    }

    /// Asserts that fetching fails with a message that holds `why`.
    pub async fn refuses(&self, origin: &Origin, why: &str) -> Arc<Error> {
        let error = self.outcome("refused", origin).await.unwrap_err();
        assert!(error.to_string().contains(why), "{origin:?}: {error}");
        error
    }

    pub async fn reaches(&self, origin: &Origin, revision: &str) -> Arc<Snapshot> {
        let arrived = |availability: &Availability| match availability {
            Availability::Ready(snapshot) if snapshot.revision().ends_with(revision) => {
                Some(snapshot.clone())
            }
            _ => None,
        };
        self.until("object", origin, arrived).await
    }
}

pub fn origin(url: &str, reference: GitRef) -> Origin {
    Origin::Git { url: url.to_owned(), reference, credentials: None }
}

pub fn credentials(keys: &[(&str, &str)]) -> Result<Credentials, Error> {
    let data: BTreeMap<_, _> =
        keys.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    Credentials::from_secret(&data)
}

pub fn with_secret(url: &str, keys: &[(&str, &str)]) -> Origin {
    let credentials = Some(credentials(keys).unwrap());
    Origin::Git { url: url.to_owned(), reference: GitRef::Head, credentials }
}

/// The module at `path`, or the error with its causes.
pub async fn module(snapshot: &Snapshot, path: &str) -> Result<Module, String> {
    snapshot.module(path, &FingerprintKey::new(b"key")).await.map_err(|error| {
        let first: &dyn std::error::Error = &error;
        let causes = std::iter::successors(Some(first), |error| (*error).source());
        Vec::from_iter(causes.map(ToString::to_string)).join(": ")
    })
}

/// What Git LFS calls this content.
pub fn oid(content: &str) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, content.as_bytes()))
}

pub fn pointer(content: &str) -> String {
    let (oid, size) = (oid(content), content.len());
    format!("version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {size}\n")
}

pub async fn eventually(what: &str, holds: impl Fn() -> bool) {
    let mut checks = tokio::time::interval(Duration::from_millis(10));
    let wait = async {
        while !holds() {
            checks.tick().await;
        }
    };
    assert!(tokio::time::timeout(PATIENCE, wait).await.is_ok(), "waited in vain until {what}");
}

/// What [`rerun`] passed, if this process is such a second run.
pub fn rerun_argument() -> Option<String> {
    std::env::var("SOURCES_TEST_ARGUMENT").ok()
}

/// Runs the current test again in a process with other environment variables.
pub fn rerun(argument: &str, variables: &[(&str, &Path)]) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]);
    let output =
        run(command.env("SOURCES_TEST_ARGUMENT", argument).envs(variables.iter().copied()));
    assert!(output.contains("1 passed"), "{output}");
}
