//! Bundles the front end into `OUT_DIR`. Where that cannot be done the build goes on, and the
//! program says what was missing.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::Command,
};

const MANIFESTS: [&str; 4] = ["package.json", "package-lock.json", ".npmrc", "tsconfig.json"];

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    for input in MANIFESTS.iter().chain(&["src"]) {
        println!("cargo::rerun-if-changed=web/{input}");
    }
    let obstacle = bundle(&out).err().map(|error| error.to_string()).unwrap_or_default();
    if !obstacle.is_empty() {
        println!("cargo::rerun-if-env-changed=PATH");
        println!("cargo::warning=nigari is built without its console: {obstacle}");
        ["main.js", "main.css"].iter().try_for_each(|name| fs::write(out.join(name), ""))?;
    }
    fs::write(out.join("obstacle.txt"), obstacle)
}

/// Works in a copy, since a build must not write into its sources.
fn bundle(out: &Path) -> io::Result<()> {
    let (web, work) = (Path::new("web"), out.join("web"));
    let (lock, installed) = (fs::read(web.join("package-lock.json"))?, work.join("installed"));
    let _ = fs::remove_dir_all(work.join("src"));
    copy(&web.join("src"), &work.join("src"))?;
    MANIFESTS.iter().try_for_each(|name| copy(&web.join(name), &work.join(name)))?;
    if fs::read(&installed).ok().as_ref() != Some(&lock) {
        npm(&work, &["ci", "--omit=dev", "--prefer-offline"])?;
        fs::write(installed, lock)?;
    }
    npm(&work, &["run", "bundle", "--", "--outdir=.."])
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        return fs::copy(from, to).map(drop);
    }
    fs::create_dir_all(to)?;
    fs::read_dir(from)?
        .try_for_each(|entry| entry.and_then(|it| copy(&it.path(), &to.join(it.file_name()))))
}

fn npm(dir: &Path, arguments: &[&str]) -> io::Result<()> {
    let ran = Command::new("npm").current_dir(dir).args(arguments).output();
    let ran =
        ran.map_err(|_| io::Error::other("npm was not found. Install Node.js 20 or later"))?;
    let said = String::from_utf8_lossy(&ran.stderr);
    let said = Vec::from_iter(said.split_whitespace().take(40)).join(" ");
    match ran.status.success() {
        true => Ok(()),
        false => Err(io::Error::other(format!("`npm {}` has failed: {said}", arguments.join(" ")))),
    }
}
