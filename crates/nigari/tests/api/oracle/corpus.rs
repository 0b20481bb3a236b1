//! The features that repositories are put together from.
//!
//! `corpus/FEATURE/1/` holds a feature's files, and each further number what a later commit lays
//! over them. All share the root module `envs/prod`, so that any of them can be combined.

use std::{collections::BTreeMap, net::Ipv4Addr};

use super::{
    inputs::{Inputs, Repository},
    tree::{Tree, fixture},
};
use crate::support::origin::Origin;

pub const LAST_STAGE: usize = 3;
/// The features that work from every source, and that any commit may add or remove.
pub const FEATURES: [&str; 8] = [
    "dialects",
    "lifecycle",
    "nested",
    "packaging",
    "refactoring",
    "remote",
    "secrets",
    "templates",
];
/// A state cannot lose its encryption by a plain commit.
pub const ENCRYPTION: &str = "encryption";
/// It asks Git about the commit, which a Flux artifact cannot answer.
pub const HISTORY: &str = "history";

/// The stage that each feature of a repository is at.
pub type Stages = BTreeMap<&'static str, usize>;

/// Serves the modules in `library/`, as tags of a repository and as archives.
pub struct Corpus {
    library: Repository,
    archives: Origin,
}

fn up_to(stage: usize, dir: &str) -> Tree {
    assert!(fixture(dir).is_dir(), "there is no {dir}");
    let stages = (1..=stage).map(|stage| fixture(&format!("{dir}/{stage}")));
    stages.filter(|dir| dir.is_dir()).map(|dir| Tree::read(&dir)).fold(Tree::default(), Tree::with)
}

pub fn all_at(stage: usize, features: &[&'static str]) -> Stages {
    features.iter().chain(&["base"]).map(|feature| (*feature, stage)).collect()
}

impl Corpus {
    pub async fn serve() -> Self {
        let mut library = Repository::new().await;
        let archives = Origin::start(Ipv4Addr::LOCALHOST.into()).await;
        for version in 1..=2 {
            let files = up_to(version, "library");
            library.push("main", &files).await;
            archives.put(&format!("/library-{version}.tar.gz"), library.artifact().await.bytes);
            library.push("main", &files.with_link("examples/shared", "/home/author/shared")).await;
            library.git(&format!("tag v{version}.0.0")).await;
        }
        Self { library, archives }
    }

    pub fn files(&self, stages: &Stages) -> Tree {
        let features = stages.iter().map(|(name, stage)| up_to(*stage, &format!("corpus/{name}")));
        features
            .fold(Tree::default(), Tree::with)
            .filled("@LIBRARY@", &self.library.url())
            .filled("@ARCHIVES@", &self.archives.url)
    }

    pub fn inputs(&self, stages: &Stages) -> Inputs {
        let secrets = [
            ("password", "correct horse"),
            ("passphrase", "a passphrase for the state"),
            ("token", "short-lived"),
        ];
        Inputs {
            secrets: secrets.map(|(name, value)| (name.into(), value.into())).into(),
            ..Inputs::of(self.files(stages), "envs/prod")
        }
    }
}
