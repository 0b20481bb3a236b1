//! Makes a commit from files on disk, with no index, filters or line-ending conversion.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Write},
    path::{Path, PathBuf},
    process::{ChildStdin, ChildStdout},
};

use super::{Repository, process::Piped};
use crate::Error;

/// No parent, time or author of its own, so that the hash depends on the files alone.
const COMMIT: &str = "commit refs/nigari/imported\nmark :1\n\
    committer Nigari <nigari@localhost> 0 +0000\ndata 8\nCapture\n\n";

/// Whether [`Import`] made this commit, so that its files need no conversion.
pub(super) fn is_import(commit: &str) -> bool {
    commit.ends_with("<nigari@localhost> 0 +0000\n\nCapture\n")
}

/// What a path in the commit holds.
pub(crate) enum Content {
    File { on_disk: PathBuf, executable: bool },
    Link(PathBuf),
}

/// A commit under construction in `git fast-import`. Every method blocks.
pub(crate) struct Import {
    git: Piped,
    input: BufWriter<ChildStdin>,
    output: ChildStdout,
    repository: PathBuf,
}

impl Import {
    pub fn start(repository: &Repository) -> Result<Self, Error> {
        let failed = |error| Error::io("write a commit to", repository.path())(error);
        let mut git =
            Piped::start(repository.command(&["fast-import", "--quiet", "--force", "--done"]))?;
        let (input, output) = git.pipes().map_err(failed)?;
        let mut input = BufWriter::new(input);
        input.write_all(COMMIT.as_bytes()).map_err(failed)?;
        Ok(Self { git, input, output, repository: repository.path().to_owned() })
    }

    pub fn add(&mut self, path: &Path, content: &Content) -> Result<(), Error> {
        match content {
            Content::File { on_disk, executable } => {
                let mode = if *executable { "100755" } else { "100644" };
                File::open(on_disk)
                    .and_then(|file| self.write(path, mode, file.metadata()?.len(), file))
                    .map_err(Error::io("capture", on_disk))
            }
            Content::Link(target) => {
                let target = target.as_os_str().as_encoded_bytes();
                self.write(path, "120000", target.len() as u64, target)
                    .map_err(Error::io("capture", path))
            }
        }
    }

    /// Returns the commit's hash.
    pub fn finish(self) -> Result<String, Error> {
        let Self { git, mut input, mut output, repository } = self;
        let mut commit = String::new();
        let finish = || {
            input.write_all(b"\nget-mark :1\ndone\n")?;
            input.flush()?;
            drop(input);
            output.read_to_string(&mut commit)?;
            git.finish()
        };
        finish().map_err(Error::io("write a commit to", &repository))?;
        Ok(commit.trim().to_owned())
    }

    fn write(&mut self, path: &Path, mode: &str, size: u64, content: impl Read) -> io::Result<()> {
        write!(self.input, "M {mode} inline \"")?;
        for &byte in path.as_os_str().as_encoded_bytes() {
            match byte {
                b'"' | b'\\' | ..b' ' => write!(self.input, "\\{byte:03o}")?,
                _ => self.input.write_all(&[byte])?,
            }
        }
        writeln!(self.input, "\"\ndata {size}")?;
        if io::copy(&mut content.take(size), &mut self.input)? < size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        writeln!(self.input)
    }
}
