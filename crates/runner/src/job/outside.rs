//! Files that planning wrote outside the source, such as an archive under `/tmp`.
//!
//! The apply may be in another pod. Only the files that the plan names are kept for it, since a
//! runner process shares those directories with others.

use std::{
    collections::BTreeSet,
    env, fs, io,
    path::{Component, Path, PathBuf},
    time::SystemTime,
};

use nigari_base::files::private_dir;
use nigari_tofu::redact::leaves;

use super::files::RUN_DIR;

/// The directory in `.nigari-run` that holds the copies, each under its absolute path.
const COPIES: &str = "outside";

/// The files and directories that `plan`, as JSON, names, and that were written after `since`.
pub(super) fn named_in(plan: &[u8], root: &Path, since: SystemTime) -> BTreeSet<PathBuf> {
    let places = [env::temp_dir(), "/tmp".into(), "/var/tmp".into()];
    let places = Vec::from_iter(places.into_iter().chain(env::home_dir()));
    let is_candidate = |path: &PathBuf| {
        places.iter().any(|place| path.starts_with(place))
            && !path.starts_with(root)
            && !root.starts_with(path)
            && path.components().all(|part| part != Component::ParentDir)
    };
    let is_new = |path: &PathBuf| {
        let written = path
            .symlink_metadata()
            .and_then(|it| if it.is_dir() { it.created() } else { it.modified() });
        written.is_ok_and(|time| time >= since)
    };
    let texts = leaves(&serde_json::from_slice(plan).unwrap_or_default());
    let paths = BTreeSet::from_iter(texts.into_iter().map(PathBuf::from).filter(is_candidate));
    paths.into_iter().filter(is_new).collect()
}

/// Copies them under `root`, from where they are packed with the plan.
pub(super) fn keep(paths: &BTreeSet<PathBuf>, root: &Path) -> io::Result<()> {
    let copies = root.join(RUN_DIR).join(COPIES);
    paths.iter().try_for_each(|path| {
        copy_missing(path, &copies.join(path.strip_prefix("/").unwrap_or(path)))
    })
}

/// The first saved entry of `home` whose name starts with a dot. Programs take their settings from
/// those, and with them commands to run.
pub(super) fn settings_in(root: &Path, home: &Path) -> Option<PathBuf> {
    let copies = root.join(RUN_DIR).join(COPIES).join(home.strip_prefix("/").ok()?);
    let mut names = fs::read_dir(copies).ok()?.flatten().map(|entry| entry.file_name());
    names.find(|name| name.as_encoded_bytes().starts_with(b".")).map(|name| home.join(name))
}

/// Copies the saved files back to their absolute paths, unless they exist.
pub(super) fn restore(root: &Path) -> io::Result<()> {
    copy_missing(&root.join(RUN_DIR).join(COPIES), Path::new("/"))
}

fn copy_missing(from: &Path, to: &Path) -> io::Result<()> {
    match from.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::read_dir(from)?.try_for_each(|entry| {
            let name = entry?.file_name();
            copy_missing(&from.join(&name), &to.join(name))
        }),
        Ok(found) if found.is_file() && to.symlink_metadata().is_err() => {
            private_dir(to.parent().unwrap_or(to))?;
            fs::copy(from, to).map(drop)
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_for_the_home_directory_are_found_among_the_copies() {
        let (root, home) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let found_after = |name: &str| {
            let file = home.path().join(name);
            private_dir(file.parent().unwrap()).unwrap();
            fs::write(&file, "").unwrap();
            keep(&[file].into(), root.path()).unwrap();
            settings_in(root.path(), home.path())
        };
        assert_eq!(found_after("lambda.zip"), None);
        assert_eq!(found_after(".aws/config"), Some(home.path().join(".aws")));
    }
}
