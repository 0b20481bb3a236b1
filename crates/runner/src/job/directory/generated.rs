//! The configuration files that a job adds to its module, under names that the module does not use.

use std::{
    ffi::{OsStr, OsString},
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use nigari_source::Backend;
use tempfile::TempDir;

/// tofu-controller's name for the file. It is used unless an override of the module's sorts later.
pub(super) const BACKEND_FILE: &str = "backend_override.tf";
pub(super) const IMPORTS_FILE: &str = "nigari_import.tf";

/// The entries of `module`, in the order in which the engine reads them.
pub(super) fn names(module: &Path) -> io::Result<Vec<OsString>> {
    let entries = fs::read_dir(module)?.map(|entry| entry.map(|it| it.file_name()));
    let mut names = entries.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

/// Whether this is an override file. `None` if it is not a configuration file.
fn is_override(name: &OsStr) -> Option<bool> {
    let name = name.to_string_lossy();
    let name = name.strip_suffix(".json").unwrap_or(&name);
    let stem = name.strip_suffix(".tf").or_else(|| name.strip_suffix(".tofu"))?;
    (!stem.starts_with('.')).then(|| stem == "override" || stem.ends_with("_override"))
}

pub(super) fn is_configuration(name: &OsStr) -> bool {
    is_override(name).is_some()
}

/// Overrides are merged in the order of their names, so this one comes after all of the module's.
pub(super) fn backend_name(names: &[OsString]) -> OsString {
    match names.iter().rfind(|name| is_override(name) == Some(true)) {
        Some(last) if last.as_os_str() > OsStr::new("backend_override.") => {
            OsString::from_iter([last.as_os_str(), OsStr::new("_nigari_override.tf")])
        }
        _ => BACKEND_FILE.into(),
    }
}

/// A name whose stem no file has, since OpenTofu skips `NAME.tf` if `NAME.tofu` exists.
pub(super) fn imports_name(names: &[OsString]) -> String {
    let mut stem = IMPORTS_FILE.trim_end_matches(".tf").to_owned();
    while names.iter().any(|name| name.to_string_lossy().starts_with(&format!("{stem}."))) {
        stem.push('_');
    }
    stem + ".tf"
}

/// Describes the module's overrides that layout 1 overwrote, or whose backend won over the spec's.
pub(super) fn backend_upgrade_notes(module: &Path, names: &[OsString]) -> io::Result<Vec<String>> {
    let mut upgrade_notes = Vec::new();
    for name in names.iter().filter(|name| is_override(name) == Some(true)) {
        let shown = name.display();
        if name == BACKEND_FILE || name == "backend_override.tofu" {
            upgrade_notes.push(format!("the module's own {shown} is now used"));
        } else if name.as_os_str() > OsStr::new(BACKEND_FILE)
            && !matches!(Backend::declared_in(gather([module.join(name)])?.path()), Ok(None))
        {
            upgrade_notes.push(format!("the spec's backend now wins over that in {shown}"));
        }
    }
    Ok(upgrade_notes)
}

/// A temporary directory of links to `files`, for parsers that take a directory.
pub(super) fn gather(files: impl IntoIterator<Item = PathBuf>) -> io::Result<TempDir> {
    let dir = nigari_base::files::private_temp_dir()?;
    for file in files {
        symlink(&file, dir.path().join(file.file_name().unwrap_or_default()))?;
    }
    Ok(dir)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_names_are_free_and_the_override_comes_last() {
        let sorted = |names: &[&str]| Vec::from_iter(names.iter().map(OsString::from));
        assert_eq!(backend_name(&sorted(&["a_override.tf", "main.tf"])), BACKEND_FILE);
        for last in [BACKEND_FILE, "backend_override.tofu", "override.tf.json", "é_override.tf"] {
            let name = backend_name(&sorted(&["a_override.tf", last]));
            assert!(name.as_os_str() > OsStr::new(last) && is_override(&name) == Some(true));
        }
        let taken = sorted(&["nigari_import.tofu", "nigari_import_.tf"]);
        assert_eq!(imports_name(&taken), "nigari_import__.tf");
    }
}
