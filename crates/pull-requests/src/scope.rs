//! Which objects a pull request may affect.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use kube::{ResourceExt, api::DynamicObject};
use nigari_api::names::revision_hash;
use nigari_source::{Files, Snapshot};
use tokio::time::timeout;

use crate::{Context, Error, Result, forge::PullRequest, primaries::Primary};

/// Namespaces that share a repository share its task, so none may keep it waiting for long.
const SOURCE_LIMIT: Duration = Duration::from_mins(2);

/// What an object runs now.
pub struct Base {
    /// The branch that it follows. With a tag or a commit, any pull request may come to matter.
    branch: Option<String>,
    /// The commit that its source is at.
    pub commit: Option<String>,
    /// The paths that count for its fingerprint.
    paths: Vec<PathBuf>,
    /// Globs whose matches count too, also those that a pull request adds.
    globs: Vec<String>,
    /// Absent if its module is not there yet, or its source cannot be read.
    pub fingerprint: Option<String>,
    /// Set if its source cannot be read. It then gets no copy, which could show its namespace the
    /// pull requests of others.
    pub unreadable: Option<Error>,
    /// It cannot read the repository and has never been planned, so no pull request affects it.
    never_had_access: bool,
}

/// Sources by [`Primary::source_key`], so that each is looked up once in a pass.
pub type Snapshots = HashMap<String, Result<Arc<Snapshot>>>;

pub fn counts_named_paths_only(primary: &Primary) -> bool {
    primary.object.spec.branch_planner.as_ref().is_some_and(|it| it.enable_path_scope == Some(true))
}

/// One for each primary. Fails if none can read the repository: a tenant's URL alone must not make
/// the planner post there with its own credentials.
pub async fn bases(context: &Context, primaries: &[Primary]) -> Result<Vec<Base>> {
    let by_source: HashMap<_, _> = primaries.iter().map(|it| (it.source_key(), it)).collect();
    let mut reads = Vec::new();
    for (key, primary) in by_source {
        let late = |_| Err(Error::new(format!("A source was not fetched within {SOURCE_LIMIT:?}")));
        reads.push(async move {
            (key, timeout(SOURCE_LIMIT, read(context, primary)).await.unwrap_or_else(late))
        });
    }
    let (snapshots, mut bases) = (Snapshots::from_iter(join_all(reads).await), Vec::new());
    for primary in primaries {
        let (object, key) = (&primary.object, primary.source_key());
        let snapshot = snapshots.get(&key).and_then(|found| found.as_ref().ok());
        let module = match snapshot {
            Some(snapshot) => context
                .controller
                .module(object, snapshot, counts_named_paths_only(primary))
                .await
                .ok(),
            None => None,
        };
        let path = object.spec.path.as_deref().unwrap_or_default().trim_start_matches(['.', '/']);
        let (paths, fingerprint) =
            module.map_or((vec![path.into()], None), |it| (it.counted, Some(it.fingerprint)));
        let branch = snapshot
            .filter(|_| follows_a_branch(primary))
            .and_then(|it| it.revision().rsplit_once('@'));
        let branch = branch.map(|(name, _)| name.trim_start_matches("refs/heads/").to_owned());
        let unreadable = snapshot.is_none().then(|| Error::new("Its own source cannot be read"));
        let has_run = object.status.as_ref().is_some_and(|it| it.last_planned_revision.is_some());
        let never_had_access = snapshot.is_none() && !has_run;
        let commit = snapshot.map(|it| revision_hash(it.revision()).to_owned());
        let globs =
            object.spec.change_detection.clone().and_then(|it| it.include).unwrap_or_default();
        bases.push(Base {
            commit,
            branch,
            paths,
            globs,
            fingerprint,
            unreadable,
            never_had_access,
        });
    }
    match snapshots.values().all(Result::is_err) {
        true => snapshots.into_values().try_for_each(|failed| failed.map(drop)).map(|()| bases),
        false => Ok(bases),
    }
}

async fn read(context: &Context, primary: &Primary) -> Result<Arc<Snapshot>> {
    // Flux keeps the artifact of an earlier URL for as long as it cannot fetch the present one.
    if let Some(source) = primary.flux.as_ref().filter(|it| !has_fetched_its_spec(it)) {
        let name = source.name_any();
        return Err(Error::new(format!("GitRepository {name} has not been fetched as it is now")));
    }
    Ok(context.controller.snapshot(&primary.object).await?)
}

/// Flux counts a generation as observed once it has succeeded or stalled.
fn has_fetched_its_spec(source: &DynamicObject) -> bool {
    let status = &source.data["status"];
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    status["observedGeneration"].as_i64() == source.metadata.generation
        && !conditions.any(|it| it["type"] == "Stalled" && it["status"] == "True")
}

fn follows_a_branch(primary: &Primary) -> bool {
    match (&primary.flux, &primary.object.spec.git) {
        (Some(source), _) => {
            let followed = &source.data["spec"]["ref"];
            ["tag", "semver", "commit"].iter().all(|field| followed[field].is_null())
                && followed["name"].as_str().is_none_or(|name| name.starts_with("refs/heads/"))
        }
        (None, git) => git
            .iter()
            .flat_map(|git| &git.reference)
            .all(|it| it.tag.is_none() && it.commit.is_none()),
    }
}

impl Base {
    /// Whether the pull request changes a file that the object uses. Only then is its merge fetched.
    pub fn is_touched(&self, pull: &PullRequest, files: Option<&[String]>) -> bool {
        self.is_base_of(pull) && files.is_none_or(|files| self.uses_any(files))
    }

    fn uses_any(&self, files: &[String]) -> bool {
        let globs = Vec::from_iter(self.globs.iter().filter_map(|it| Files::covered_by(it).ok()));
        files.iter().any(|file| {
            let meets =
                |path: &PathBuf| Path::new(file).starts_with(path) || path.starts_with(file);
            self.paths.iter().any(meets) || globs.iter().any(|covers| covers(file))
        })
    }

    /// The commit that a pull request is merged into for its plan.
    pub fn merge_target(&self) -> Option<&String> {
        self.commit.as_ref().filter(|_| self.branch.is_some())
    }

    /// Whether merging the pull request could reach the object.
    pub fn is_base_of(&self, pull: &PullRequest) -> bool {
        !self.never_had_access && self.branch.iter().all(|branch| *branch == pull.base)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_file_counts_if_a_glob_of_the_object_matches_it() {
        let base = Base {
            branch: None,
            commit: None,
            paths: vec!["app".into(), "policies/old.json".into()],
            globs: vec!["policies/**/*.json".into()],
            fingerprint: None,
            unreadable: None,
            never_had_access: false,
        };
        for (file, counts) in
            [("app/a.tf", true), ("policies/new.json", true), ("policies/a.md", false)]
        {
            assert_eq!(base.uses_any(&[file.to_owned()]), counts, "{file}");
        }
    }
}
