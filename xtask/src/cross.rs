//! What a build for another processor needs of this machine.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use nigari_testbed::{
    images::Arch,
    process::{command, quiet},
};

/// Builds and runs an empty program, so that a missing part is named before the long build.
pub async fn check(arch: Arch) -> Result<()> {
    if arch == Arch::HOST {
        return Ok(());
    }
    let (triple, compiler) = (arch.triple(), arch.cross_compiler());
    let libraries =
        quiet(command("rustc").args(["--print=target-libdir", "--target", &triple])).await?;
    ensure!(Path::new(libraries.trim()).is_dir(), "run `rustup target add {triple}`");

    let dir = tempfile::tempdir()?;
    std::fs::write(dir.path().join("empty.c"), "int main(void) { return 0; }")?;
    let mut compile = command(&compiler);
    quiet(compile.current_dir(&dir).args(["-static", "-o", "empty", "empty.c"]))
        .await
        .with_context(|| {
            format!("{arch} needs {compiler}; on Debian, install crossbuild-essential-{arch}")
        })?;
    quiet(&mut command(dir.path().join("empty"))).await.map(drop).with_context(|| {
        format!("this machine does not run programs for {arch}; on Debian, install qemu-user-static and binfmt-support")
    })
}
