//! What a binary is made of, in CycloneDX.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result};
use nigari_testbed::{
    images::Arch,
    process::{command, quiet},
};
use serde_json::{Value, json};

use crate::{dist::VERSION, licences::npm_packages, workspace::cargo};

pub async fn of(binary: &Path, arch: Arch) -> Result<Value> {
    let sum = quiet(command("sha256sum").arg(binary)).await?;
    let mut nigari = component("cargo", "nigari", VERSION, env!("CARGO_PKG_LICENSE"));
    nigari["type"] = "application".into();
    nigari["hashes"] = json!([{ "alg": "SHA-256", "content": sum.split(' ').next() }]);
    let components = [crates(arch).await?, bundled()?, runtime(arch).await?].concat();
    Ok(json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": { "component": nigari },
        "components": components,
    }))
}

fn component(ecosystem: &str, name: &str, version: &str, licence: &str) -> Value {
    let escaped = |part: &str| part.replace('@', "%40").replace('+', "%2B");
    let purl = format!("pkg:{ecosystem}/{}@{}", escaped(name), escaped(version));
    let mut component = json!({ "type": "library", "bom-ref": purl, "name": name, "version": version, "purl": purl });
    if !licence.is_empty() {
        // Older crates write a choice with a slash.
        let choices = Vec::from_iter(licence.split('/').map(str::trim));
        component["licenses"] = json!([{ "expression": choices.join(" OR ") }]);
    }
    component
}

/// Other makers' crates that are linked in. `cargo metadata` would add those of tests and builds.
async fn crates(arch: Arch) -> Result<Vec<Value>> {
    let mut tree = cargo();
    tree.args(["tree", "--package=nigari", "--edges=normal,no-proc-macro", "--prefix=none"]);
    let listed = quiet(tree.args(["--format={p}|{l}|", "--target", &arch.triple()])).await?;
    let packages = listed.lines().filter_map(|line| {
        let mut fields = line.split('|');
        let (name, version) = fields.next()?.split_once(" v")?;
        // One of ours has its path after its version.
        (!version.contains(' ')).then_some((name, version, fields.next()?))
    });
    let packages = BTreeSet::from_iter(packages).into_iter();
    Ok(packages
        .map(|(name, version, licence)| component("cargo", name, version, licence))
        .collect())
}

/// The console's packages, without the bundler that joins them.
fn bundled() -> Result<Vec<Value>> {
    let packages = npm_packages()?.into_iter().filter(|(dir, _)| !dir.contains("esbuild"));
    let components = packages.map(|(dir, package)| {
        let name = dir.rsplit("node_modules/").next().unwrap_or_default();
        component("npm", name, &package.version, &package.license)
    });
    Ok(components.collect())
}

/// Rust's standard library and glibc, which are linked statically.
async fn runtime(arch: Arch) -> Result<Vec<Value>> {
    let rustc = quiet(command("rustc").arg("--version")).await?;
    let rust = rustc.split(' ').nth(1).context("rustc has not said its version")?;
    let compiler = if arch == Arch::HOST { "cc".to_owned() } else { arch.cross_compiler() };
    let macros = ["-dM", "-E", "-include", "features.h", "-xc", "/dev/null"];
    let macros = quiet(command(compiler).args(macros)).await?;
    let number = |name: &str| {
        let value = macros.lines().find_map(|line| line.strip_prefix(&format!("#define {name} ")));
        value.context("the C compiler does not use glibc")
    };
    let glibc = format!("{}.{}", number("__GLIBC__")?, number("__GLIBC_MINOR__")?);
    Ok(vec![
        component("generic", "rust-std", rust, "MIT OR Apache-2.0"),
        component("generic", "glibc", &glibc, "LGPL-2.1-or-later"),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn it_lists_what_is_linked_once_and_nothing_that_only_builds_or_tests() {
        let bill = of(Path::new("Cargo.toml"), Arch::HOST).await.unwrap();
        let components = bill["components"].as_array().unwrap();
        let purls = BTreeSet::from_iter(components.iter().map(|it| it["purl"].as_str().unwrap()));
        assert_eq!(purls.len(), components.len());
        let has = |name| purls.iter().any(|purl| purl.starts_with(&format!("pkg:{name}@")));
        for name in ["cargo/rustls", "npm/%40xterm/xterm", "generic/glibc", "generic/rust-std"] {
            assert!(has(name), "{name}");
        }
        for name in ["cargo/proptest", "cargo/protox", "cargo/nigari-api", "npm/esbuild"] {
            assert!(!has(name), "{name}");
        }
    }
}
