//! Writes the `.git` directory that a run sees: one commit, as in a shallow clone.
//!
//! It is written from scratch, so it holds no credential or setting of the fetch.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{Repository, Tip, repository::output};
use crate::Error;

/// The start of each pack's name, by what it holds.
const COMMIT_PACK: &str = "objects/pack/commit";
const TREE_PACK: &str = "objects/pack/trees";
const BLOB_PACK: &str = "objects/pack/blobs";

/// What the engine and the runner add to a module, which must not make the work tree dirty.
const EXCLUDED: &str = "/.nigari-run/\n.terraform/\n.terraform.lock.hcl\n*_override.tf\n\
    *_override.tofu\n*_override.tf.json\n*_override.tofu.json\n*.auto.tfvars\n*.auto.tfvars.json\n\
    nigari_*\n/.break-glass\n";

/// The parts of a `.git` directory. Each needs those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GitPart {
    /// The settings, the refs and the commit itself: a few hundred bytes.
    Commit,
    /// The commit's trees.
    Trees,
    /// The index, the blobs and anything else.
    Rest,
}

impl GitPart {
    /// `None` for a path that is neither a `.git` nor inside one.
    pub fn of(path: &Path) -> Option<Self> {
        let mut names = path.iter();
        names.find(|name| *name == ".git")?;
        let inside = names.as_path().to_string_lossy();
        let exact = ["", "HEAD", "config", "shallow", "packed-refs", "objects", "objects/pack"];
        let is_commit = exact.contains(&&*inside)
            || ["refs", "info", COMMIT_PACK].iter().any(|start| inside.starts_with(start));
        Some(match () {
            () if is_commit => Self::Commit,
            () if inside.starts_with(TREE_PACK) => Self::Trees,
            () => Self::Rest,
        })
    }
}

/// The ids of a commit's objects, each on a line.
#[derive(Default)]
pub(super) struct Objects {
    pub trees: String,
    pub blobs: String,
}

/// Fills `git_dir` with `tip` and its `objects`, as if it had been cloned from `url`. Blocks.
pub(super) fn write(
    repository: &Repository,
    tip: &Tip,
    url: &str,
    objects: &Objects,
    git_dir: &Path,
) -> Result<(), Error> {
    for name in ["objects/pack", "refs", "info"] {
        fs::create_dir_all(git_dir.join(name)).map_err(Error::io("create", git_dir))?;
    }
    let (commit, format) = (&tip.commit, "--format=%(objectname) %(refname)");
    let tags = repository.command(&["for-each-ref", format, "--points-at", commit, "refs/tags"]);
    let mut refs = String::from_utf8_lossy(&output(tags, b"")?).into_owned();
    let tagged = refs.lines().filter_map(|line| line.split(' ').next());
    let commits: String = tagged.chain([commit.as_str()]).flat_map(|id| [id, "\n"]).collect();
    for (name, ids) in
        [(COMMIT_PACK, &commits), (TREE_PACK, &objects.trees), (BLOB_PACK, &objects.blobs)]
    {
        if !ids.is_empty() {
            let mut pack = repository.command(&["pack-objects", "--quiet", "--window=0"]);
            pack.arg(git_dir.join(name));
            output(pack, ids.as_bytes())?;
        }
    }

    let mut config = match tip.object_format() {
        "sha1" => "[core]\nrepositoryformatversion = 0\n".to_owned(),
        other => {
            format!("[extensions]\nobjectformat = {other}\n[core]\nrepositoryformatversion = 1\n")
        }
    };
    config += &format!(
        "bare = false\n[submodule]\nactive = .\n[remote \"origin\"]\nurl = {}\n\
         fetch = +refs/heads/*:refs/remotes/origin/*\n",
        quote(url)
    );
    let mut head = commit.clone();
    if let Some(branch) = tip.name.as_ref().and_then(|name| name.strip_prefix("refs/heads/")) {
        let name = format!("refs/heads/{branch}");
        refs += &format!("{commit} {name}\n{commit} refs/remotes/origin/{branch}\n");
        config +=
            &format!("[branch {}]\nremote = origin\nmerge = {}\n", quote(branch), quote(&name));
        head = format!("ref: {name}");
    }
    for (name, text) in [
        ("HEAD", &*format!("{head}\n")),
        ("shallow", &format!("{commit}\n")),
        ("packed-refs", &refs),
        ("config", &config),
        ("info/exclude", EXCLUDED),
    ] {
        fs::write(git_dir.join(name), text).map_err(Error::io("write", git_dir))?;
    }
    Ok(())
}

/// Keeps `git status` from reporting `paths`, whose content we have replaced. Blocks.
pub(super) fn assume_unchanged(git_dir: &Path, paths: &[PathBuf]) -> Result<(), Error> {
    let names = paths.iter().flat_map(|path| [path.as_os_str().as_encoded_bytes(), b"\0"]);
    let repository = Repository::at(git_dir.to_owned());
    let mut git = repository.command(&["update-index", "--assume-unchanged", "-z", "--stdin"]);
    git.current_dir(git_dir.parent().unwrap_or(git_dir));
    output(git, &Vec::from_iter(names).concat()).map(drop)
}

fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}
