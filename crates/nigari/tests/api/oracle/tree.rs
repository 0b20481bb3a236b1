//! A repository's files, held in memory.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

/// What a working directory holds besides its source.
const NOT_SOURCE: [&str; 4] = [".git", ".terraform", "terraform.tfstate", "terraform.tfstate.d"];

#[derive(Clone, PartialEq)]
enum Entry {
    File { bytes: Vec<u8>, mode: u32 },
    Link(PathBuf),
}

#[derive(Clone, Default, PartialEq)]
pub struct Tree(BTreeMap<PathBuf, Entry>);

/// A directory beside this file.
pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/api/oracle").join(path)
}

impl Tree {
    pub fn read(root: &Path) -> Self {
        let (mut tree, mut pending) = (Self::default(), vec![PathBuf::new()]);
        while let Some(dir) = pending.pop() {
            for found in fs::read_dir(root.join(&dir)).unwrap().map(Result::unwrap) {
                let (path, meta) = (dir.join(found.file_name()), found.metadata().unwrap());
                if NOT_SOURCE.iter().any(|name| path.ends_with(name)) {
                    continue;
                }
                if meta.is_dir() {
                    pending.push(path);
                } else if meta.is_symlink() {
                    tree.0.insert(path, Entry::Link(found.path().read_link().unwrap()));
                } else {
                    let (bytes, mode) =
                        (fs::read(found.path()).unwrap(), meta.permissions().mode());
                    tree.0.insert(path, Entry::File { bytes, mode });
                }
            }
        }
        tree
    }

    /// Lays `other` over these files.
    pub fn with(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub fn with_file(mut self, path: &str, text: &str) -> Self {
        self.0.insert(path.into(), Entry::File { bytes: text.into(), mode: 0o644 });
        self
    }

    pub fn with_link(mut self, path: &str, target: &str) -> Self {
        self.0.insert(path.into(), Entry::Link(target.into()));
        self
    }

    /// Puts `value` in the place of `placeholder`, in every text file.
    pub fn filled(mut self, placeholder: &str, value: &str) -> Self {
        for entry in self.0.values_mut() {
            if let Entry::File { bytes, .. } = entry
                && let Ok(text) = str::from_utf8(bytes)
            {
                *bytes = text.replace(placeholder, value).into();
            }
        }
        self
    }

    pub fn texts(&self) -> BTreeMap<String, String> {
        let text = |entry: &Entry| match entry {
            Entry::File { bytes, .. } => String::from_utf8_lossy(bytes).into_owned(),
            Entry::Link(target) => format!("a link to {}", target.display()),
        };
        self.0.iter().map(|(path, entry)| (path.display().to_string(), text(entry))).collect()
    }

    pub fn write(&self, root: &Path) {
        for (path, entry) in &self.0 {
            let path = root.join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            match entry {
                Entry::Link(target) => symlink(target, path).unwrap(),
                Entry::File { bytes, mode } => {
                    fs::write(&path, bytes).unwrap();
                    fs::set_permissions(path, Permissions::from_mode(*mode)).unwrap();
                }
            }
        }
    }
}
