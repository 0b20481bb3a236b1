//! The user's directories, by the XDG conventions.

use std::{env::var_os, ffi::OsString, path::PathBuf};

use crate::Error;

/// Where downloads go: `$XDG_CACHE_HOME/nigari`, or `~/.cache/nigari`. It may not exist yet.
pub fn cache_dir() -> Result<PathBuf, Error> {
    user_dir("XDG_CACHE_HOME", ".cache", var_os)
}

/// Where lasting data goes: `$XDG_DATA_HOME/nigari`, or `~/.local/share/nigari`. It may not exist
/// yet.
pub fn data_dir() -> Result<PathBuf, Error> {
    user_dir("XDG_DATA_HOME", ".local/share", var_os)
}

fn user_dir(
    variable: &'static str,
    under_home: &str,
    lookup: impl Fn(&'static str) -> Option<OsString>,
) -> Result<PathBuf, Error> {
    // A relative value would move the directory with every `cd`.
    let absolute = |name| lookup(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = absolute(variable).or_else(|| Some(absolute("HOME")?.join(under_home)));
    Ok(base.ok_or(Error::NoHome { variable })?.join("nigari"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cache(xdg: Option<&str>, home: Option<&str>) -> Result<PathBuf, Error> {
        user_dir("XDG", ".cache", |name| if name == "XDG" { xdg } else { home }.map(Into::into))
    }

    #[test]
    fn the_xdg_variable_wins_only_when_it_is_absolute() {
        assert_eq!(cache(Some("/x"), Some("/h")).unwrap(), PathBuf::from("/x/nigari"));
        for ignored in [None, Some(""), Some("relative")] {
            assert_eq!(cache(ignored, Some("/h")).unwrap(), PathBuf::from("/h/.cache/nigari"));
        }
    }

    #[test]
    fn without_a_home_the_error_names_the_variable() {
        assert!(matches!(cache(None, None), Err(Error::NoHome { variable: "XDG" })));
    }
}
