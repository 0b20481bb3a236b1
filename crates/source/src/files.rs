//! Looking through a source's directories and files, for a set's generators. Every method blocks.

use std::collections::BTreeSet;
use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use crate::{
    Backend, Error, Snapshot,
    gaps::Gaps,
    module::{self, Trace, unit},
    tree::{self, Listing},
};

/// The files below one root. Paths are relative to it, and no link is followed out of it.
pub struct Files {
    root: PathBuf,
    /// The submodules that could not be fetched.
    submodules: Gaps,
}

impl Snapshot {
    /// Its files, for as long as it lasts.
    pub fn files(&self) -> Files {
        Files { root: self.tree().to_owned(), submodules: self.gaps().submodules() }
    }
}

impl Files {
    /// The files of a directory on this machine.
    pub fn at(root: &Path) -> Self {
        Self { root: root.to_owned(), submodules: Gaps::default() }
    }

    /// The directories, or else the files, that `glob` matches, sorted. A wildcard matches no
    /// directory whose name starts with a dot.
    pub fn find(&self, glob: &str, directories: bool) -> Result<Vec<String>, Error> {
        let (matcher, start) = module::compile_glob(glob)?;
        if self.submodules.iter().any(|(submodule, _)| start.starts_with(submodule)) {
            let problem = "is in a Git submodule that could not be fetched";
            return Err(Error::BadPath { path: glob.to_owned(), problem });
        }
        let depth = if glob.contains("**") { usize::MAX } else { glob.split('/').count() };
        self.submodules.refuse_search(&start, depth)?;
        let is_directory = |path: &Path| {
            let real = tree::resolve(&self.root, path).ok().and_then(|it| it.target);
            real.is_some_and(|real| self.root.join(real).is_dir())
        };
        let keep = |path: &Path| {
            let is_hidden = path.file_name().is_some_and(|it| it.as_encoded_bytes()[0] == b'.');
            path.iter().count() <= depth && (path == start || !is_hidden || !is_directory(path))
        };
        let mut listing = Listing::new();
        if !tree::resolve(&self.root, start.parent().unwrap_or(&start))?.links.is_empty() {
            let problem = "leads through a link; name the directory that the link leads to";
            return Err(Error::BadPath { path: glob.to_owned(), problem });
        }
        tree::walk(&self.root, &start, &keep, &mut listing)?;
        listing.retain(|path, found| {
            let is_found_directory = found.is_dir() || (found.is_symlink() && is_directory(path));
            matcher.is_match(path) && path != Path::new("") && is_found_directory == directories
        });
        Ok(listing.into_keys().map(|path| path.to_string_lossy().into_owned()).collect())
    }

    /// A test of whether `glob` matches a path, or a directory above it.
    pub fn covered_by(glob: &str) -> Result<impl Fn(&str) -> bool + use<>, Error> {
        let (matcher, _) = module::compile_glob(glob)?;
        Ok(move |path: &str| Path::new(path).ancestors().any(|it| matcher.is_match(it)))
    }

    /// The text of a file of up to `max_mib`.
    pub fn read(&self, path: &str, max_mib: u64) -> io::Result<String> {
        let real = tree::resolve(&self.root, Path::new(path)).map_err(io::Error::other)?.target;
        let real = real.ok_or_else(|| io::Error::other("it is a link that leaves the source"))?;
        nigari_base::text::read_text(File::open(self.root.join(real))?, max_mib)
    }

    /// Fails unless `path` is what an object runs: a Terragrunt unit, or else a module.
    pub fn require(&self, path: &str, is_unit: bool) -> Result<(), Error> {
        if is_unit { self.require_unit(path) } else { self.require_module(path) }
    }

    /// Fails unless `path` is a directory with a module.
    pub fn require_module(&self, path: &str) -> Result<(), Error> {
        self.directory(path).map(drop)
    }

    /// Fails unless `path` is a Terragrunt unit, or a stack may generate one there.
    pub fn require_unit(&self, path: &str) -> Result<(), Error> {
        unit::require(&self.root, &module::normalise(path)?)
    }

    /// The directories below `start` that Terragrunt would run as units, or else as stacks. Patterns
    /// for stacks, and files that units only include, are left out.
    pub fn terragrunt_dirs(&self, start: &str, of_stacks: bool) -> Result<Vec<String>, Error> {
        let name = if of_stacks { unit::STACK_FILE } else { unit::UNIT_FILE };
        let start = globset::escape(start);
        let mut files = Vec::from_iter(
            self.find(&format!("{start}/**/{name}"), false)?.into_iter().map(PathBuf::from),
        );
        files.retain(|file| !self.is_pattern(file));
        let mut dirs = BTreeSet::from_iter(files.iter().filter_map(|file| file.parent()));
        // Only a file above a unit can be its root, so most units need not be read.
        let has_one_above = |dir: &&&Path| dir.ancestors().skip(1).any(|it| dirs.contains(it));
        for nested in
            Vec::from_iter(dirs.iter().filter(has_one_above).filter(|_| !of_stacks).copied())
        {
            let includes = unit::UnitTrace::of(&self.root, nested)?.includes;
            dirs.retain(|dir| !includes.contains(&dir.join(name)));
        }
        Ok(dirs.into_iter().map(|dir| dir.to_string_lossy().into_owned()).collect())
    }

    /// The directories that the stacks in `dirs` copy from this source.
    pub fn copied_by_stacks(&self, dirs: &[String]) -> Result<BTreeSet<String>, Error> {
        let sources = dirs.iter().map(|dir| unit::sources_of_stack(&self.root, dir.as_ref()));
        let sources = sources.collect::<Result<Vec<_>, _>>()?.concat();
        Ok(sources.iter().map(|it| it.to_string_lossy().into_owned()).collect())
    }

    /// Whether `file` is a pattern that a stack copies, and cannot run where it is.
    pub fn is_pattern(&self, file: &Path) -> bool {
        unit::is_pattern(&self.root, file)
    }

    /// The directories of the local modules that the module at `path` calls, directly or not.
    pub fn called_modules(&self, path: &str) -> Result<Vec<String>, Error> {
        let modules = Trace::of(&self.root, Path::new(path))?.modules.into_iter();
        Ok(modules.map(|it| it.to_string_lossy().into_owned()).filter(|it| it != path).collect())
    }

    /// The backend that the module at `path` declares, and those whose states it reads.
    pub fn backends(&self, path: &str) -> Result<(Option<Backend>, Vec<Backend>), Error> {
        let directory = self.directory(path)?;
        Ok((Backend::declared_in(&directory)?, Backend::read_in(&directory)?))
    }

    fn directory(&self, path: &str) -> Result<PathBuf, Error> {
        Ok(self.root.join(module::locate(&self.root, &module::normalise(path)?)?))
    }
}
