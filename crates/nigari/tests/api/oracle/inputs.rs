//! All that a person gives to one run, and the repository that holds their files.

use std::{collections::BTreeMap, fs, path::PathBuf};

use serde_json::{Map, Value};
use tempfile::TempDir;

use super::tree::Tree;
use crate::support::{flux::Artifact, git::git};

/// From one step of a trial to the next, only one of the commit, the spec and the Secret may
/// change. Nigari would otherwise be right to run in between.
#[derive(Clone, PartialEq)]
pub struct Inputs {
    pub files: Tree,
    /// A change of branch may come with new files, since nothing follows the branch before.
    pub branch: String,
    pub path: String,
    pub workspace: String,
    pub vars: Map<String, Value>,
    /// Variables from a Secret.
    pub secrets: BTreeMap<String, String>,
    /// From the repository's root.
    pub var_files: Vec<String>,
    pub destroy: bool,
}

impl Inputs {
    pub fn of(files: Tree, path: &str) -> Self {
        Self {
            files,
            branch: "main".into(),
            path: path.into(),
            workspace: "default".into(),
            vars: Map::new(),
            secrets: BTreeMap::new(),
            var_files: Vec::new(),
            destroy: false,
        }
    }

    /// Where the local backend keeps the state, from the repository's root.
    pub fn local_state(&self) -> PathBuf {
        PathBuf::from(&self.path).join(match &*self.workspace {
            "default" => "terraform.tfstate".to_owned(),
            name => format!("terraform.tfstate.d/{name}/terraform.tfstate"),
        })
    }
}

pub struct Repository {
    dir: TempDir,
    head: Option<(String, Tree)>,
}

impl Repository {
    pub async fn new() -> Self {
        let repository = Self { dir: tempfile::tempdir().unwrap(), head: None };
        repository.git("init --quiet --initial-branch main").await;
        repository
    }

    pub async fn git(&self, line: &str) -> String {
        git(self.dir.path(), line).await
    }

    pub fn url(&self) -> String {
        format!("file://{}", self.dir.path().display())
    }

    /// Makes `files` the head of `branch`, which takes in all earlier commits, as a merge would.
    pub async fn push(&mut self, branch: &str, files: &Tree) {
        let head = Some((branch.to_owned(), files.clone()));
        if self.head != head {
            self.git(&format!("checkout --quiet -B {branch}")).await;
            self.git("rm --quiet -r --ignore-unmatch .").await;
            files.write(self.dir.path());
            self.git("add --all --force").await;
            self.git("commit --quiet --allow-empty --message change").await;
            self.head = head;
        }
    }

    pub async fn revision(&self) -> String {
        format!("{}@sha1:{}", self.head.as_ref().unwrap().0, self.git("rev-parse HEAD").await)
    }

    /// The head as Git packs it, so that no code of Nigari's has a say in what it holds.
    pub async fn artifact(&self) -> Artifact {
        // A file of its own, since several routes ask at once.
        let file = tempfile::Builder::new().suffix(".tar.gz").tempfile().unwrap();
        self.git(&format!("archive --output {} HEAD^{{tree}}", file.path().display())).await;
        let bytes = fs::read(file).unwrap();
        Artifact { revision: self.revision().await, ..Artifact::from_bytes(bytes) }
    }

    /// Brings the clone in `dir` to the head, and makes it if it is not there.
    pub async fn pull_into(&self, dir: &std::path::Path) {
        if !dir.exists() {
            git(self.dir.path(), &format!("clone --quiet {} {}", self.url(), dir.display())).await;
        }
        let branch = &self.head.as_ref().unwrap().0;
        git(dir, "fetch --quiet origin").await;
        git(dir, &format!("checkout --quiet --force -B {branch} origin/{branch}")).await;
    }
}
