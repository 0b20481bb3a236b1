//! Who wrote the commits between two revisions.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fs, io,
};

use nigari_api::review::MAX_COMMITS;

use super::{Access, Repository, is_commit_hash};
use crate::Error;

/// How much history is fetched, at the first and the second try.
pub(super) const DEPTHS: [u32; 2] = [64, MAX_COMMITS];
const FORMAT: &str =
    "--format=%H%x1f%P%x1f%ae%x1f%(trailers:key=Co-authored-by,valueonly,unfold,separator=%x1f)";

struct Commit<'a> {
    parents: Vec<&'a str>,
    authors: Vec<String>,
}

fn parse(log: &str) -> HashMap<&str, Commit<'_>> {
    let commits = log.split('\0').filter_map(|record| {
        let mut fields = record.split('\u{1f}');
        let (hash, parents) = (fields.next()?, fields.next()?.split_whitespace().collect());
        let address = |text: &str| {
            text.rsplit('<').next().unwrap_or(text).trim().trim_end_matches('>').to_lowercase()
        };
        // An author without an address stays in the list, since nobody can be told apart from them.
        let author = address(fields.next()?);
        let others = fields.filter(|it| !it.trim().is_empty()).map(address);
        Some((hash, Commit { parents, authors: others.chain([author]).collect() }))
    });
    commits.collect()
}

fn ancestors<'a>(
    commits: &HashMap<&'a str, Commit<'a>>,
    of: Option<&'a str>,
    outside: &HashSet<&str>,
) -> HashSet<&'a str> {
    let (mut found, mut pending) = (HashSet::new(), Vec::from_iter(of));
    while let Some(hash) = pending.pop() {
        if !outside.contains(hash) && found.insert(hash) {
            pending.extend(commits.get(hash).into_iter().flat_map(|it| &it.parents));
        }
    }
    found
}

impl Repository {
    /// The commits whose parents were not fetched, one on each line.
    fn cut_off_commits(&self) -> Result<String, Error> {
        let path = self.path().join("shallow");
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
            read => read.map_err(Error::io("read", &path)),
        }
    }
}

impl Access {
    /// The authors and co-authors of the commits that `commit` has and `base` lacks. The base
    /// defaults to the first parent. If it is gone, the whole history counts. `None` if those commits
    /// reach further back than is fetched.
    pub async fn authors(
        &self,
        commit: &str,
        base: Option<&str>,
        into: &Repository,
    ) -> Result<Option<BTreeSet<String>>, Error> {
        let mut base = base.filter(|it| is_commit_hash(it));
        let mut is_base_gone = false;
        for depth in DEPTHS {
            self.fetch_commits(commit, depth, into).await?;
            if let Some(hash) = base {
                match self.fetch_commits(hash, depth, into).await {
                    Err(Error::Remote { detail, .. }) if detail.contains("not our ref") => {
                        (base, is_base_gone) = (None, true)
                    }
                    fetched => fetched?,
                }
            }
            let log = into.run(&["log", "-z", "--all", "--no-mailmap", FORMAT]).await?;
            let commits = parse(&log);
            let parent = commits.get(commit).and_then(|it| it.parents.first().copied());
            let old =
                ancestors(&commits, base.or(parent.filter(|_| !is_base_gone)), &HashSet::new());
            let new = ancestors(&commits, Some(commit), &old);
            let is_whole = !into.cut_off_commits()?.lines().any(|it| new.contains(it));
            let new = Vec::from_iter(new.iter().filter_map(|it| commits.get(it)));
            // The base may have a first commit too, further back than was fetched.
            let may_be_old = depth == DEPTHS[0] && new.iter().any(|it| it.parents.is_empty());
            if is_whole && !may_be_old {
                return Ok(Some(new.iter().flat_map(|it| it.authors.clone()).collect()));
            }
        }
        Ok(None)
    }

    /// Without files, if the server can leave them out.
    pub(super) async fn fetch_commits(
        &self,
        tip: &str,
        depth: u32,
        into: &Repository,
    ) -> Result<(), Error> {
        let (depth, refspec) = (format!("--depth={depth}"), format!("+{tip}:refs/history/{tip}"));
        let fetch = [
            "fetch",
            "--quiet",
            "--no-tags",
            "--no-recurse-submodules",
            "--filter=tree:0",
            &depth,
            "--",
            &self.remote.url,
            &refspec,
        ];
        self.bounded(into, self.run(Some(into.path()), &fetch)).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_logs_give_each_commit_an_author_and_their_walk_ends() {
        let log = "c\x1fb a\x1fAnn@x\x1fBo <bo@x>\0b\x1fa\x1f\x1f\0a\x1fc\x1fann@x\x1f\0";
        nigari_testing::text(&[log], |log| {
            let commits = parse(log);
            assert!(commits.values().all(|it| !it.authors.is_empty()));
            let found = ancestors(&commits, Some("c"), &HashSet::from(["b"]));
            assert!(found.contains("c") && !found.contains("b"));
        });
    }
}
