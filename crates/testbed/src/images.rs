//! The static `nigari` binary, and the images that the Dockerfile makes from it.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::process::Command;

use crate::{
    cache,
    process::{LONG_LIMIT, cargo, command, quiet, read},
};

/// The Dockerfile's targets, and what each adds to the repository's name.
pub const TARGETS: [(&str, &str); 3] =
    [("manager", ""), ("runner", "-runner"), ("shell", "-shell")];
/// Where in a build context the Dockerfile looks for its inputs.
const STAGED: &str = "target/image";
/// The loader's path comes right after the ELF headers.
const HEADER_BYTES: u64 = 4096;
const ELF: &[u8] = b"\x7fELF";

/// A processor that releases are made for. Each is named as in an image's platform.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Arch {
    /// x86-64.
    Amd64,
    /// AArch64.
    Arm64,
}

impl Arch {
    /// Every one.
    pub const ALL: [Self; 2] = [Self::Amd64, Self::Arm64];
    /// This machine's.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };

    /// Its name in `uname -m`.
    pub fn machine(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    /// Rust's target.
    pub fn triple(self) -> String {
        format!("{}-unknown-linux-gnu", self.machine())
    }

    /// The C compiler that builds for it on another processor, as Debian names it.
    pub fn cross_compiler(self) -> String {
        format!("{}-linux-gnu-gcc", self.machine())
    }

    /// Its number in an ELF header.
    fn elf_machine(self) -> u16 {
        match self {
            Self::Amd64 => 62,
            Self::Arm64 => 183,
        }
    }
}

/// A directory to give `docker build`, with the binary in place.
#[derive(Debug)]
pub struct BuildContext {
    root: PathBuf,
    dockerfile: PathBuf,
}

impl BuildContext {
    /// Builds the static binary of `workspace` for this machine in a cargo profile, and stages it
    /// under `root`. The images get each of `programs`, by its name, in place of a download.
    pub async fn stage(
        workspace: &Path,
        profile: &str,
        root: &Path,
        programs: &[(&str, &Path)],
    ) -> Result<Self> {
        let built = build_static(workspace, profile, "symbols", Arch::HOST).await?;
        Self::of(&built, Arch::HOST, workspace, root, programs).await
    }

    /// Stages a binary that [`build_static`] has made.
    pub async fn of(
        binary: &Path,
        arch: Arch,
        workspace: &Path,
        root: &Path,
        programs: &[(&str, &Path)],
    ) -> Result<Self> {
        let context = Self { root: root.to_owned(), dockerfile: workspace.join("Dockerfile") };
        cache::remove_dir(&root.join(STAGED))?;
        cache::create_dir(&context.programs())?;
        for (name, program) in programs {
            ensure!(runs_on(&header(program)?, arch), "{} is not for {arch}", program.display());
            cache::copy(program, &context.programs().join(name))?;
        }
        cache::copy(&workspace.join("images/shell/bashrc.sh"), &context.bashrc())?;
        cache::copy(binary, &context.binary())?;
        cache::make_executable(&context.binary())?;
        ensure!(
            is_static(&header(&context.binary())?),
            "{} is not a static Linux binary; if another cargo has just replaced it, try again",
            binary.display()
        );
        let version = quiet(command(context.binary()).arg("--version")).await?;
        ensure!(
            !version.contains("without the console"),
            "the console could not be built; see cargo's warning"
        );
        Ok(context)
    }

    /// The staged directory for other makers' programs, and for the keys that check their downloads.
    pub fn programs(&self) -> PathBuf {
        self.root.join(STAGED).join("programs")
    }

    /// The staged binary.
    pub fn binary(&self) -> PathBuf {
        self.root.join(STAGED).join("nigari")
    }

    /// The shell image's staged `bashrc`.
    pub fn bashrc(&self) -> PathBuf {
        self.root.join(STAGED).join("bashrc")
    }

    /// The Dockerfile that [`Self::build`] uses.
    pub fn dockerfile(&self) -> &Path {
        &self.dockerfile
    }

    /// Makes `docker` build one of the Dockerfile's targets as the image `name`.
    pub fn build(
        &self,
        mut docker: Command,
        target: &str,
        name: &str,
        arguments: &[(&str, &str)],
    ) -> Command {
        docker
            .args(["build", "--target", target, "--tag", name])
            .args(arguments.iter().map(|(name, value)| format!("--build-arg={name}={value}")))
            .arg("--file")
            .args([&self.dockerfile, &self.root]);
        docker
    }
}

/// Builds the static binary, and returns its path. `strip` is a value of rustc's option of that name.
pub async fn build_static(
    workspace: &Path,
    profile: &str,
    strip: &str,
    arch: Arch,
) -> Result<PathBuf> {
    // Flags after `--` reach only the last crate. That is enough to link glibc statically, and
    // all else is shared with an ordinary build.
    let mut rustc = cargo();
    rustc
        .current_dir(workspace)
        .args(["rustc", "--package=nigari", "--bin=nigari", "--profile", profile])
        .arg("--message-format=json-render-diagnostics");
    let triple = arch.triple();
    if arch != Arch::HOST {
        rustc.arg(format!("--config=target.{triple}.linker={:?}", arch.cross_compiler()));
    }
    if arch == Arch::Arm64 {
        // The static glibc reaches only 4,096 entries of the global offset table, which
        // position-independent code of this size outgrows.
        rustc.arg(format!("--config=target.{triple}.rustflags=['-Crelocation-model=static']"));
    }
    // With a target named, build scripts and macros get none of its flags.
    if arch != Arch::HOST || arch == Arch::Arm64 {
        rustc.args(["--target", &triple]);
    }
    rustc.args(["--", "-Ctarget-feature=+crt-static", &format!("-Cstrip={strip}")]);
    let messages = read(&mut rustc, LONG_LIMIT).await?;
    let mut messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let executable = messages.find_map(|message| message["executable"].as_str().map(Into::into));
    executable.context("cargo reported no executable")
}

fn header(program: &Path) -> Result<Vec<u8>> {
    let mut header = Vec::new();
    File::open(program)
        .and_then(|file| file.take(HEADER_BYTES).read_to_end(&mut header))
        .with_context(|| format!("failed to read {}", program.display()))?;
    Ok(header)
}

fn is_static(header: &[u8]) -> bool {
    header.starts_with(ELF) && !header.windows(4).any(|bytes| bytes == b"/ld-")
}

/// An emulated build would also run this machine's programs, and so hide the mistake.
fn runs_on(header: &[u8], arch: Arch) -> bool {
    let machine = header.get(18..20) == Some(&arch.elf_machine().to_le_bytes());
    header.starts_with(b"#!") || (header.starts_with(ELF) && machine)
}

#[cfg(test)]
mod tests {
    use nigari_tools::tools::{Set, Tools};

    use super::*;

    #[tokio::test]
    async fn only_a_binary_without_a_loader_counts_as_static() {
        let tools = Tools::ensure(Set::Test, &crate::progress).await.unwrap();
        assert!(is_static(&header(&tools.path("etcd").unwrap()).unwrap()));
        assert!(!is_static(&header(&std::env::current_exe().unwrap()).unwrap()));
        assert!(!is_static(b"[package]"));
    }

    #[test]
    fn a_program_for_another_processor_is_told_apart() {
        let ours = header(&std::env::current_exe().unwrap()).unwrap();
        for arch in Arch::ALL {
            assert_eq!(runs_on(&ours, arch), arch == Arch::HOST);
            assert!(runs_on(b"#!/bin/sh", arch));
            assert!(!runs_on(b"<html>", arch));
        }
    }
}
