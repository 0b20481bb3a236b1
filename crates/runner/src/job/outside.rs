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
    let places = Vec::from_iter(temporary_dirs().into_iter().chain(env::home_dir()));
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

/// The first saved file that [`restore`] would write where it could act as a setting: under a name
/// in `home` that starts with a dot, or outside `home` and the temporary directories.
pub(super) fn first_setting(root: &Path, home: Option<&Path>) -> Option<PathBuf> {
    let (home, temporary) = (home.map(real), temporary_dirs().map(|it| real(&it)));
    let is_harmless = |path: &Path| match home.as_ref().and_then(|it| path.strip_prefix(it).ok()) {
        Some(inside) => !inside.as_os_str().as_encoded_bytes().starts_with(b"."),
        None => temporary.iter().any(|place| path.starts_with(place)),
    };
    let mut waiting = vec![(root.join(RUN_DIR).join(COPIES), PathBuf::from("/"))];
    while let Some((from, to)) = waiting.pop() {
        let Ok(found) = from.symlink_metadata() else { continue };
        if found.is_dir() {
            let names =
                fs::read_dir(&from).into_iter().flatten().flatten().map(|it| it.file_name());
            waiting.extend(names.map(|name| (from.join(&name), to.join(name))));
        } else if to.symlink_metadata().is_err() && !is_harmless(&real(&to)) {
            return Some(to);
        }
    }
    None
}

/// Where `path` leads through the links that exist, such as `/proc/self/root`.
fn real(path: &Path) -> PathBuf {
    let through =
        |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    path.ancestors().find_map(through).unwrap_or_else(|| path.to_owned())
}

fn temporary_dirs() -> [PathBuf; 3] {
    [env::temp_dir(), "/tmp".into(), "/var/tmp".into()]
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
    fn only_a_new_file_that_could_be_a_setting_is_found_among_the_copies() {
        let (home, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (home, link) = (home.path(), elsewhere.path().join("link"));
        std::os::unix::fs::symlink(home, &link).unwrap();
        fs::write(home.join(".present"), "").unwrap();
        for (path, is_setting) in [
            (home.join("build/.hidden/lambda.zip"), false),
            (home.join(".present"), false),
            (elsewhere.path().join(".lambda.zip"), false),
            (home.join(".aws/config"), true),
            (link.join(".aws/config"), true),
            ("/etc/nigari-absent.conf".into(), true),
        ] {
            let root = tempfile::tempdir().unwrap();
            let copy = root.path().join(RUN_DIR).join(COPIES).join(path.strip_prefix("/").unwrap());
            private_dir(copy.parent().unwrap()).unwrap();
            fs::write(copy, "").unwrap();
            assert_eq!(first_setting(root.path(), Some(home)), is_setting.then_some(path));
        }
    }
}
