//! Checks one commit out as a clone would, with its attributes. Everything here blocks.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsStr,
    fs,
    io::{self, BufRead, BufReader, Read},
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

use super::{
    Repository, Tip, import,
    metadata::{self, Objects},
    process::Piped,
    repository::{output, paths_in},
};
use crate::{Error, archive::Tally, lfs::Pointer, snapshot::SnapshotDir, tree};

/// For a line of a tree's listing.
const MAX_RECORD_BYTES: u64 = 8 << 10;
const MAX_LINK_BYTES: u64 = 3 << 10;
/// For the commit, `.gitmodules` and `.lfsconfig`.
const MAX_TEXT_BYTES: u64 = 1 << 20;
/// A larger commit's `.git` omits the blobs, which would double what every runner is sent.
const MAX_BLOB_PACK_BYTES: u64 = 64 << 20;
/// Expanding `$Id$` with a SHA-256 makes it this many times as long.
const IDENT_GROWTH: u64 = 18;
/// A line break becomes two characters, of up to four bytes each.
const ENCODING_GROWTH: u64 = 8;
/// Git converts most files in memory, and gives up on one that needs more than this.
const MAX_ALLOCATION: &str = "256m";
const NO_CONVERSION: &str = "* -text !eol -ident -filter !working-tree-encoding\n";

/// A commit, and where in a snapshot it belongs.
pub(super) struct WorkTree {
    pub repository: Repository,
    pub tip: Tip,
    pub url: String,
    pub home: SnapshotDir,
    pub path: PathBuf,
}

/// What a checkout found, and what remains to fetch. Paths are relative to the snapshot's root.
#[derive(Default)]
pub(super) struct Findings {
    pub submodules: Vec<Submodule>,
    pub pointers: Vec<(PathBuf, Pointer)>,
    /// The server that `.lfsconfig` names.
    pub lfs_url: Option<String>,
    /// The files that attributes have rewritten.
    pub converted: Vec<PathBuf>,
    /// An estimate of what it adds to the archive.
    pub packed_bytes: u64,
}

pub(super) struct Submodule {
    pub path: PathBuf,
    pub commit: String,
    /// Absent if `.gitmodules` gives none.
    pub url: Option<String>,
}

#[derive(Default)]
struct Contents {
    objects: Objects,
    /// Of regular files.
    sizes: HashMap<PathBuf, u64>,
    gitlinks: Vec<(PathBuf, String)>,
}

impl WorkTree {
    /// After an error its directory is empty again.
    pub fn check_out(&self, tally: &mut Tally) -> Result<Findings, Error> {
        let (files, git_dir) = (self.files(), self.git_dir());
        if !tree::resolve(&self.home.tree(), &self.path)?.links.is_empty() {
            return Err(Error::UnsafeEntry { path: self.path.clone(), problem: "is below a link" });
        }
        for dir in [&files, &git_dir] {
            fs::create_dir_all(dir).map_err(Error::io("create", dir))?;
        }
        self.fill(tally).or_else(|error| {
            let emptied = fs::remove_dir_all(&files).and_then(|()| fs::create_dir(&files));
            emptied.and(fs::remove_dir_all(&git_dir)).map_err(Error::io("clear", &files))?;
            Err(error)
        })
    }

    fn fill(&self, tally: &mut Tally) -> Result<Findings, Error> {
        let Contents { mut objects, sizes, gitlinks } = self.list(tally)?;
        let commit = self.commit_object()?;
        let is_import = import::is_import(&commit);
        if is_import {
            let info = self.repository.path().join("info");
            fs::create_dir_all(&info)
                .and_then(|()| fs::write(info.join("attributes"), NO_CONVERSION))
                .map_err(Error::io("write in", &info))?;
        }
        self.git(&["read-tree", &self.tip.commit])?;
        let has_attributes = sizes.keys().any(|path| path.ends_with(".gitattributes"));
        let matching = |pathspec: &str| match has_attributes {
            true => self.git(&["ls-files", "-z", pathspec]).map(|it| paths_in(&it)),
            false => Ok(Vec::new()),
        };
        let size_of = |pathspec: &str| -> Result<u64, Error> {
            Ok(matching(pathspec)?.iter().filter_map(|path| sizes.get(path)).sum())
        };
        // Other conversions at most double a file. A pathspec cannot match "any value", so subtract
        // the files that have no encoding.
        let encoded = size_of(":/")?.saturating_sub(size_of(":(attr:!working-tree-encoding)")?);
        tally.clone().grow(size_of(":(attr:ident)")? * IDENT_GROWTH + encoded * ENCODING_GROWTH)?;
        self.git(&["checkout-index", "--all"])?;

        let mut findings = Findings::default();
        for (path, size) in sizes.iter().filter(|_| has_attributes) {
            let written = tree::inspect(&self.files().join(path))?.map_or(*size, |it| it.len());
            if written != *size {
                tally.grow(written.saturating_sub(*size))?;
                findings.converted.push(self.path.join(path));
            }
        }
        for path in matching(":(attr:filter=lfs)")? {
            if tree::resolve(&self.files(), &path)?.links.is_empty()
                && let Some(pointer) = Pointer::in_file(&self.files().join(&path))?
            {
                findings.pointers.push((self.path.join(path), pointer));
            }
        }
        if !findings.pointers.is_empty() {
            let mut settings = self.settings(".lfsconfig", &sizes)?;
            findings.lfs_url =
                settings.remove("lfs.url").or(settings.remove("remote.origin.lfsurl"));
        }
        if !gitlinks.is_empty() {
            findings.submodules = self.submodules(gitlinks, &self.settings(".gitmodules", &sizes)?);
        }

        findings.packed_bytes = self.repository.packed_bytes();
        if is_import {
            // The commit is synthetic, so the run gets no `.git`.
            let all = self.home.metadata().join(&self.path);
            fs::remove_dir_all(&all).map_err(Error::io("remove", &all))?;
            return Ok(findings);
        }
        // The runner unpacks the metadata within the same limits.
        let has_room = tally.clone().grow(2 * findings.packed_bytes).is_ok();
        if has_room && findings.packed_bytes <= MAX_BLOB_PACK_BYTES {
            findings.packed_bytes *= 2;
        } else {
            objects.blobs.clear();
        }
        let root_tree = commit.split_whitespace().nth(1).unwrap_or_default();
        objects.trees.extend([root_tree, "\n"]);
        metadata::write(&self.repository, &self.tip, &self.url, &objects, &self.git_dir())?;
        let mut written = tree::Listing::new();
        tree::walk(&self.git_dir(), Path::new(""), &|_| true, &mut written)?;
        written.values().try_for_each(|it| tally.add(if it.is_file() { it.len() } else { 0 }))?;
        Ok(findings)
    }

    /// Counts and checks every entry, before any is written.
    fn list(&self, tally: &mut Tally) -> Result<Contents, Error> {
        let failed = |error| Error::io("read a commit from", self.repository.path())(error);
        let args = ["ls-tree", "-r", "-t", "-l", "-z", &self.tip.commit];
        let mut lister = Piped::start(self.repository.command(&args))?;
        let mut listing = BufReader::new(lister.pipes().map_err(failed)?.1);
        let mut contents = Contents::default();
        let (mut listed, mut directories) = (HashSet::new(), HashSet::from([PathBuf::new()]));
        while let Some(Entry { mode, id, size, path }) =
            Entry::read(&mut listing).map_err(failed)?
        {
            let refuse = |problem| Err(Error::UnsafeEntry { path: self.path.join(&path), problem });
            if !path.components().all(|part| matches!(part, Component::Normal(_))) {
                return refuse("has a path that leaves the source");
            }
            if path.iter().any(|name| name.eq_ignore_ascii_case(".git")) {
                return refuse("has a name that Git does not check out");
            }
            tally.add(size)?;
            // Only a crafted tree does this, and it could make a later write follow a link.
            if !path.parent().is_some_and(|it| directories.contains(it))
                || !listed.insert(path.clone())
            {
                return refuse("is listed twice, or outside its directory");
            }
            match mode.as_str() {
                "040000" => {
                    contents.objects.trees.extend([&id, "\n"]);
                    directories.insert(path);
                }
                "160000" => contents.gitlinks.push((path, id)),
                "120000" if size == 0 || size > MAX_LINK_BYTES => {
                    return refuse("is a link without a usable target");
                }
                _ => {
                    contents.objects.blobs.extend([&id, "\n"]);
                    contents.sizes.extend((mode != "120000").then_some((path, size)));
                }
            }
        }
        lister.finish().map_err(failed)?;
        Ok(contents)
    }

    /// The commit object's text, up to `MAX_TEXT_BYTES`.
    fn commit_object(&self) -> Result<String, Error> {
        let mut git =
            Piped::start(self.repository.command(&["cat-file", "commit", &self.tip.commit]))?;
        let mut text = Vec::new();
        git.pipes()
            .and_then(|(_, printed)| printed.take(MAX_TEXT_BYTES).read_to_end(&mut text))
            .map_err(Error::io("read a commit from", self.repository.path()))?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    }

    /// Parses a committed file in Git's configuration syntax. An unreadable one counts as empty, as
    /// it does for a clone.
    fn settings(
        &self,
        name: &str,
        sizes: &HashMap<PathBuf, u64>,
    ) -> Result<HashMap<String, String>, Error> {
        if sizes.get(Path::new(name)).is_none_or(|size| *size > MAX_TEXT_BYTES) {
            return Ok(HashMap::new());
        }
        let blob = format!("{}:{name}", self.tip.commit);
        let listed = match self.git(&["config", "--no-includes", "--list", "-z", "--blob", &blob]) {
            Err(Error::Git { .. }) => Vec::new(),
            listed => listed?,
        };
        let listed = String::from_utf8_lossy(&listed);
        let pairs = listed.split('\0').filter_map(|setting| setting.split_once('\n'));
        Ok(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
    }

    /// The submodules that a recursive clone would fetch.
    fn submodules(
        &self,
        gitlinks: Vec<(PathBuf, String)>,
        settings: &HashMap<String, String>,
    ) -> Vec<Submodule> {
        let sections: HashMap<&Path, &str> = settings
            .iter()
            .filter_map(|(key, path)| Some((Path::new(path), key.strip_suffix(".path")?)))
            .collect();
        let describe = |(path, commit): (PathBuf, String)| {
            let setting =
                |name: &str| settings.get(&format!("{}.{name}", sections.get(path.as_path())?));
            setting("update").is_none_or(|update| update != "none").then(|| Submodule {
                path: self.path.join(&path),
                commit,
                url: setting("url").cloned(),
            })
        };
        gitlinks.into_iter().filter_map(describe).collect()
    }

    fn git(&self, args: &[&str]) -> Result<Vec<u8>, Error> {
        let mut git = self.repository.command(args);
        git.current_dir(self.files()).env("GIT_WORK_TREE", self.files());
        git.env("GIT_INDEX_FILE", self.git_dir().join("index"));
        git.env("GIT_ALLOC_LIMIT", MAX_ALLOCATION);
        output(git, b"")
    }

    fn files(&self) -> PathBuf {
        self.home.tree().join(&self.path)
    }

    fn git_dir(&self) -> PathBuf {
        self.home.metadata().join(&self.path).join(".git")
    }
}

/// A record of `git ls-tree -l -z`: `MODE TYPE ID SIZE\tPATH`.
struct Entry {
    mode: String,
    id: String,
    size: u64,
    path: PathBuf,
}

impl Entry {
    fn read(listing: &mut impl BufRead) -> io::Result<Option<Self>> {
        let mut record = Vec::new();
        if listing.take(MAX_RECORD_BYTES).read_until(0, &mut record)? == 0 {
            return Ok(None);
        }
        let parse = || {
            let mut parts = record.strip_suffix(&[0])?.splitn(2, |byte| *byte == b'\t');
            let mut fields = str::from_utf8(parts.next()?).ok()?.split_whitespace();
            let (mode, id) = (fields.next()?.to_owned(), fields.nth(1)?.to_owned());
            // Only a blob has a size.
            let size = fields.next()?.parse().unwrap_or(0);
            Some(Self { mode, id, size, path: OsStr::from_bytes(parts.next()?).into() })
        };
        parse().map(Some).ok_or_else(|| io::Error::other("a path in it is too long"))
    }
}
